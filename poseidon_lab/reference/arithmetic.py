"""Two ways to compute over the reals: Arb balls, and mpmath."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS, Operator
from poseidon_lab.ir.types import F64, Type, round_to

# mpmath would need this many bits to reduce an argument, or more memory than there is.
_MAX_MPMATH_MAGNITUDE = 2**16
_MAX_MPMATH_MULTIPLY_ADDS = 2**21
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
# Arb's precision is one setting for the whole process.
_ARB_LOCK = ProcessLock()
# mpmath's contexts share their caches of constants, which it updates in several steps.
_MPMATH_LOCK = ProcessLock()


class Invalid(Exception):
    """The result depends on a value that does not exist."""


class Undecided(Exception):
    """This precision is not enough."""


class _Undefined:
    """What sqrt(-1) and 1/0 give. It spreads like NaN, and matters only if a result or a branch needs it."""

    def _absorb(self, other: Any = None) -> "_Undefined":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb

    def __bool__(self) -> bool:
        raise Invalid


UNDEFINED = _Undefined()


class Balls:
    """Midpoint and radius, so that a result says whether the precision was enough."""

    # Whether + - * may be left to Python's operators.
    native_operators = True

    def __init__(self) -> None:
        import flint

        self.flint = flint
        self.functions: dict[str, Callable[..., Any]] = {
            **{name: self.operation(row) for name, row in OPERATORS.items()},
            **{name: self.comparison(name) for name in COMPARISONS},
            "number": self.number,
            "integer": self.integer,
        }

    @contextmanager
    def precision(self, bits: int) -> Iterator[None]:
        with _ARB_LOCK, self.flint.ctx.workprec(bits):
            yield

    def number(self, value: float) -> Any:
        return self.flint.arb(value) if value == value else UNDEFINED

    def ratio(self, value: Fraction) -> Any:
        return self.flint.arb(self.flint.fmpq(value.numerator, value.denominator))

    def named(self, name: str) -> Any:
        return self.flint.arb.pi() if name == "PI" else self.flint.arb.const_e()

    def constant(self, expr: Expr) -> Any:
        values: dict[Expr, Any] = {}
        for node in walk(expr):
            if node.args:
                values[node] = self.functions[node.op](*(values[arg] for arg in node.args))
            elif node.op in ("INFINITY", "NAN"):
                values[node] = self.number(math.inf if node.op == "INFINITY" else math.nan)
            else:
                values[node] = self.ratio(node.value) if node.op == "num" else self.named(node.op)
        return values[expr]

    def operation(self, row: Operator) -> Callable[..., Any]:
        ball, undefined = row.ball, row.undefined

        def run(*operands: Any) -> Any:
            for operand in operands:
                if operand is UNDEFINED:
                    return UNDEFINED
            return UNDEFINED if undefined and undefined(*operands) else ball(*operands)

        return run

    def comparison(self, name: str) -> Callable[..., Any]:
        holds, fails = getattr(operator, name), getattr(operator, _OPPOSITE[name])

        def run(a: Any, b: Any) -> Any:
            if a is UNDEFINED or b is UNDEFINED:
                return UNDEFINED
            # A ball is not certainly equal to itself, but one and the same value is.
            if a is b:
                return bool(holds(0, 0))
            if holds(a, b):
                return True
            if fails(a, b):
                return False
            raise Undecided

        return run

    def matrix_product(self, a: list[list[Any]], b: list[list[Any]]) -> list[Any]:
        """Of matrices given as rows. Returns the elements, row by row."""
        is_rational = all(type(x) is self.flint.fmpq for row in a + b for x in row)
        matrix = self.flint.fmpq_mat if is_rational else self.flint.arb_mat
        return (matrix(a) * matrix(b)).entries()

    def integer(self, value: Any) -> int:
        """Round towards zero."""
        if (whole := self.functions["trunc"](value)) is UNDEFINED:
            raise Invalid
        if not abs(whole) < 2**63 or (result := self.flint.arb(whole).unique_fmpz()) is None:
            raise Undecided
        return int(result)

    def rounded(self, value: Any, type_: Type) -> float:
        """The one float that every number in the ball rounds to."""
        lower, upper = value.lower(), value.upper()
        lo, hi = float(lower), float(upper)
        if type_ is not F64 and lo == lo and hi == hi:
            # Going through binary64 would round twice; it only spares the exact work on extreme values.
            lo, hi = (
                round_to(_fraction(*map(int, end.man_exp())) if 1e-300 < abs(near) < 1e300 else near, type_)
                for end, near in ((lower, lo), (upper, hi))
            )
        if lo != hi:
            raise Undecided
        return hi


class Mpmath(Balls):
    """Plain multiple precision in a private context. It cannot tell by itself that it is right."""

    def __init__(self) -> None:
        import mpmath

        self.context = mpmath.MPContext()
        super().__init__()

    @contextmanager
    def precision(self, bits: int) -> Iterator[None]:
        with _MPMATH_LOCK:
            self.context.prec = bits
            yield

    def number(self, value: float) -> Any:
        return self.context.mpf(value) if value == value else UNDEFINED

    def ratio(self, value: Fraction) -> Any:
        return self.context.mpf(value.numerator) / value.denominator

    def named(self, name: str) -> Any:
        return +(self.context.pi if name == "PI" else self.context.e)

    def operation(self, row: Operator) -> Callable[..., Any]:
        context, bounded = self.context, row.is_libm_call and not row.name.startswith("log")

        def run(*operands: Any) -> Any:
            if any(operand is UNDEFINED for operand in operands):
                return UNDEFINED
            if bounded and any(math.inf > context.mag(x) > _MAX_MPMATH_MAGNITUDE for x in operands):
                raise Undecided
            try:
                result = row.mp(context, *operands)
            except (ArithmeticError, ValueError):
                return UNDEFINED
            return result if isinstance(result, context.mpf) else UNDEFINED

        return run

    def matrix_product(self, a: list[list[Any]], b: list[list[Any]]) -> list[Any]:
        if len(a) * len(b) * len(b[0]) > _MAX_MPMATH_MULTIPLY_ADDS:
            raise Undecided
        columns = list(zip(*b))
        return [self.context.fdot(row, column) for row in a for column in columns]

    def integer(self, value: Any) -> int:
        if value is UNDEFINED:
            raise Invalid
        return int(value)

    def rounded(self, value: Any, type_: Type) -> float:
        # mpmath's float() misrounds subnormals, and a second rounding to binary32 would be wrong too.
        if not self.context.isfinite(value) or self.context.mag(value) > 2000:
            return math.inf
        if self.context.mag(value) < -2000:
            return 0.0
        sign, mantissa, exponent, _ = value._mpf_
        return round_to(_fraction(-int(mantissa) if sign else int(mantissa), exponent), type_)


def _fraction(mantissa: int, exponent: int) -> Fraction:
    return Fraction(mantissa << exponent) if exponent >= 0 else Fraction(mantissa, 1 << -exponent)
