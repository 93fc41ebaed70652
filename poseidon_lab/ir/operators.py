"""The operator table: one row holds all that the lab knows about a floating-point operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from poseidon_lab.ir import reals

# The results of these operators jump when an operand crosses a threshold.
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint", "round", "fmod", "remainder"})
# The result of one of these is always a float of its operands' format.
_EXACT = ROUNDINGS | {"neg", "fabs", "copysign", "fmin", "fmax"}


@dataclass(frozen=True)
class Operator:
    """A row of the table. `name` is also the libm, C and FPCore name, unless the operator has a `symbol`."""

    name: str
    # There is one partial derivative for each operand, over the operands a, b and c and the result r.
    partials: tuple[str, ...]
    # These evaluate it over the reals: `ball` on Arb balls, and `mp` in the mpmath context that it is given first.
    ball: Callable[..., Any]
    mp: Callable[..., Any]
    # This is true where the operands are certainly outside the real domain.
    undefined: Callable[..., Any] | None = None
    # This is the sign that it is written with, such as "+".
    symbol: str = ""
    # This is its LLVM instruction or intrinsic. Without one, the operator is a call to libm.
    llvm: str = ""
    # These are its names in Python's libraries, or "" where a library has no such function.
    math: str = ""
    numpy: str = ""
    sympy: str = ""
    # This is its row in a cost model, where that is not `name`.
    priced_as: str = ""
    # This is the row to use if a cost model lacks `cost_row`. Only operators that upstream does not optimize set it.
    priced_like: str = ""

    @property
    def arity(self) -> int:
        return len(self.partials)

    @property
    def optimizable(self) -> bool:
        """Whether upstream gives it a slot. The operators that it does not are marked by having `priced_like`."""
        return not self.priced_like

    @property
    def is_libm_call(self) -> bool:
        return not self.llvm

    @property
    def is_exact(self) -> bool:
        """Whether its result never needs rounding."""
        return self.name in _EXACT

    @property
    def cost_row(self) -> str:
        """The name under which a cost model prices it."""
        return self.priced_as or self.name


def _arithmetic(
    name: str, symbol: str, numpy: str, partials: tuple[str, ...], *, ball: Callable[..., Any], **row: Any
) -> Operator:
    """A row for an operator that is one LLVM instruction. `ball` uses Python's operators, so serves mpmath too."""
    return Operator(
        name,
        partials,
        ball=ball,
        mp=lambda _, *operands: ball(*operands),
        symbol=symbol,
        llvm=f"f{name}",
        numpy=numpy,
        priced_as=f"f{name}",
        **row,
    )


def _function(name: str, *partials: str, **row: Any) -> Operator:
    """A row for a function that has the same name in Arb, mpmath, `math` and NumPy, except as `row` says."""
    defaults: dict[str, Any] = {
        "ball": lambda a: getattr(a, name)(),
        "mp": lambda m, *operands: getattr(m, name)(*operands),
        "math": name,
        "numpy": name,
    }
    return Operator(name, partials, **(defaults | row))


def _piecewise(name: str, *partials: str, exact: Callable[..., Any], **row: Any) -> Operator:
    """A row for a function built on floor. `exact(floor, *operands)` computes it with Arb's or mpmath's floor."""
    return _function(
        name,
        *partials,
        ball=lambda *operands: exact(reals.ball_floor, *operands),
        mp=lambda m, *operands: exact(m.floor, *operands),
        **row,
    )


def _digamma_template() -> str:
    """The digamma function of `a`, which libm lacks, as a prefix expression.

    Below 1/2 the reflection formula psi(a) = psi(1 - a) - pi / tan(pi a) applies. The recurrence
    psi(x) = psi(x + 1) - 1 / x then moves the argument up to where the asymptotic series is accurate
    (Abramowitz and Stegun, "Handbook of Mathematical Functions", 1964, section 6.3).
    """
    # After so many steps, the first term that the series leaves out is about 1e-14.
    shift = 10
    x = "(if (< a 0.5) (- 1 a) a)"
    t = f"(/ 1 (+ {x} {shift}))"
    series = "1/132"
    for coefficient in ("1/240", "1/252", "1/120", "1/12"):
        series = f"(- {coefficient} (* (* {t} {t}) {series}))"
    value = f"(- (- (log {t})) (* {t} (+ 0.5 (* {t} {series}))))"
    for step in range(shift):
        value = f"(- {value} (/ 1 (+ {x} {step})))"
    return f"(- {value} (if (< a 0.5) (/ PI (tan (* PI a))) 0))"


_DIGAMMA = _digamma_template()
_ERF_SLOPE = "(* (/ 2 (sqrt PI)) (exp (- (* a a))))"
_ASIN_SLOPE = "(/ 1 (sqrt (* (- 1 a) (+ 1 a))))"

# fmt: off
_ROWS = (
    _arithmetic("neg", "-", "negative", ("-1",), ball=lambda a: -a),
    _arithmetic("add", "+", "add", ("1", "1"), ball=lambda a, b: a + b),
    _arithmetic("sub", "-", "subtract", ("1", "-1"), ball=lambda a, b: a - b),
    _arithmetic("mul", "*", "multiply", ("b", "a"), ball=lambda a, b: a * b),
    _arithmetic("div", "/", "divide", ("(/ 1 b)", "(- (/ r b))"), ball=lambda a, b: a / b,
                undefined=lambda a, b: b == 0),
    _function("fma", "b", "a", "1", ball=lambda a, b, c: a * b + c, mp=lambda m, a, b, c: a * b + c,
              llvm="llvm.fma", numpy=""),
    _function("sqrt", "(/ 0.5 r)", undefined=lambda a: a < 0, llvm="llvm.sqrt"),
    _function("cbrt", "(/ 1 (* 3 (* r r)))", ball=reals.ball_cbrt,
              mp=lambda m, a: m.sign(a) * m.cbrt(abs(a))),
    _function("hypot", "(/ a r)", "(/ b r)", ball=lambda a, b: (a * a + b * b).nonnegative_part().sqrt()),
    _function("pow", "(if (== b 0) 0 (* b (pow a (- b 1))))", "(if (> a 0) (* r (log a)) 0)",
              ball=reals.ball_pow, mp=lambda m, a, b: m.power(a, b), undefined=reals.pow_undefined,
              numpy="power", sympy="Pow"),
    _function("exp", "r", sympy="exp"),
    _function("exp2", "(* r (log 2))", ball=lambda a: reals.ball_pow(type(a)(2), a),
              mp=lambda m, a: m.power(2, a), sympy="exp2"),
    _function("expm1", "(exp a)", sympy="expm1"),
    _function("log", "(/ 1 a)", undefined=lambda a: a <= 0, sympy="log"),
    _function("log2", "(/ 1 (* a (log 2)))", ball=lambda a: a.log_base(2), mp=lambda m, a: m.log(a, 2),
              undefined=lambda a: a <= 0, sympy="log2"),
    _function("log10", "(/ 1 (* a (log 10)))", ball=lambda a: a.log_base(10), undefined=lambda a: a <= 0,
              sympy="log10"),
    _function("log1p", "(/ 1 (+ 1 a))", undefined=lambda a: a <= -1, sympy="log1p"),
    _function("sin", "(cos a)", sympy="sin"),
    _function("cos", "(- (sin a))", sympy="cos"),
    _function("tan", "(+ 1 (* r r))", sympy="tan"),
    _function("asin", _ASIN_SLOPE, undefined=lambda a: abs(a) > 1, numpy="arcsin", sympy="asin"),
    _function("acos", f"(- {_ASIN_SLOPE})", undefined=lambda a: abs(a) > 1, numpy="arccos", sympy="acos"),
    _function("atan", "(/ 1 (+ 1 (* a a)))", numpy="arctan", sympy="atan"),
    _function("atan2", "(/ (/ b (hypot a b)) (hypot a b))", "(- (/ (/ a (hypot a b)) (hypot a b)))",
              ball=lambda a, b: type(a).atan2(a, b), numpy="arctan2", sympy="atan2"),
    _function("sinh", "(cosh a)", sympy="sinh"),
    _function("cosh", "(sinh a)", sympy="cosh"),
    _function("tanh", "(/ 1 (* (cosh a) (cosh a)))", sympy="tanh"),
    _function("asinh", "(/ 1 (hypot a 1))", numpy="arcsinh", sympy="asinh"),
    _function("acosh", "(/ 1 (* (sqrt (- a 1)) (sqrt (+ a 1))))", undefined=lambda a: a < 1,
              numpy="arccosh", sympy="acosh"),
    _function("atanh", "(/ 1 (* (- 1 a) (+ 1 a)))", undefined=lambda a: abs(a) >= 1, numpy="arctanh",
              sympy="atanh"),
    _function("erf", _ERF_SLOPE, numpy="", sympy="erf"),
    _function("erfc", f"(- {_ERF_SLOPE})", mp=reals.mp_erfc, numpy="", sympy="erfc", priced_like="erf"),
    _function("lgamma", _DIGAMMA, ball=reals.ball_lgamma, mp=lambda m, a: m.loggamma(a).real,
              undefined=reals.is_gamma_pole, numpy="", sympy="loggamma"),
    _function("tgamma", f"(* r {_DIGAMMA})", ball=lambda a: a.gamma(), mp=lambda m, a: m.gamma(a),
              undefined=reals.is_gamma_pole, math="gamma", numpy="", sympy="gamma"),
    _function("fabs", "(copysign 1 a)", ball=abs, llvm="llvm.fabs", sympy="Abs"),
    _function("copysign", "(* (copysign 1 a) (copysign 1 b))", "0", ball=reals.ball_copysign,
              mp=lambda m, a, b: -abs(a) if b < 0 else abs(a), llvm="llvm.copysign"),
    _function("fmax", "(if (== r a) 1 0)", "(if (== r a) 0 1)", ball=reals.ball_max,
              mp=lambda m, a, b: max(a, b), llvm="llvm.maxnum", math="", sympy="Max", priced_as="maxnum"),
    _function("fmin", "(if (== r a) 1 0)", "(if (== r a) 0 1)", ball=reals.ball_min,
              mp=lambda m, a, b: min(a, b), llvm="llvm.minnum", math="", sympy="Min", priced_as="minnum"),
    _function("fdim", "(if (> a b) 1 0)", "(if (> a b) -1 0)", ball=lambda a, b: (a - b).max(0),
              mp=lambda m, a, b: max(a - b, m.zero), math="", numpy=""),
    _piecewise("floor", "0", exact=lambda floor, a: floor(a), llvm="llvm.floor", sympy="floor"),
    _piecewise("ceil", "0", exact=lambda floor, a: -floor(-a), llvm="llvm.ceil", sympy="ceiling"),
    _piecewise("trunc", "0", exact=reals.trunc, llvm="llvm.trunc"),
    _piecewise("rint", "0", exact=reals.rint, llvm="llvm.rint", math=""),
    _piecewise("round", "0", exact=reals.round_away, llvm="llvm.round", math="", numpy=""),
    _piecewise("fmod", "1", "(- (rint (/ (- a r) b)))", undefined=lambda a, b: b == 0,
               exact=lambda floor, a, b: a - b * reals.trunc(floor, a / b)),
    _piecewise("remainder", "1", "(- (rint (/ (- a r) b)))", undefined=lambda a, b: b == 0, numpy="",
               exact=lambda floor, a, b: a - b * reals.rint(floor, a / b)),
)
# fmt: on

OPERATORS = {row.name: row for row in _ROWS}

COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
# Each of these holds for the operands in the other order where its key holds.
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# Each of these holds where its key fails, unless an operand of an inequality is NaN.
OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
# Integer division and remainder round towards minus infinity, as Python's do.
INTEGER_OPS = {
    "iadd": "+",
    "isub": "-",
    "imul": "*",
    "idiv": "//",
    "imod": "%",
    "iand": "&",
    "ior": "|",
    "ixor": "^",
}
LOGIC_OPS = ("and", "or", "not")
# `ir.primitives` says what each of these computes.
PRIMITIVE_OPS = (
    "pow2",
    "logb",
    "approx_rcp",
    "approx_rsqrt",
    "approx_exp2",
    "approx_log2",
    "approx_sin",
    "approx_cos",
)
