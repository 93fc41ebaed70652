"""The functions that take a float apart, or scale it, without rounding on the way.

The lab's IR cannot read a float's bits, so they are built from exact floating-point operations.
"""

from poseidon_lab.frontends.llvm.integers import Integers
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import F32, F64, I64
from poseidon_lab.ir.values import Const, Operand, integer


def emit_formula(builder: Builder, formula: str, *args: Operand) -> Operand:
    """Emit an S-expression in which a and b are the first two `args`, in the type of the first."""
    return lower(builder, template(formula), dict(zip("ab", args)), args[0].type)


def ldexp(builder: Builder, x: Operand, exponent: Operand) -> Operand:
    """Emit `x * 2**exponent`, rounded once even where the power itself would overflow or underflow."""
    ints = Integers(builder)
    # Up to this exponent, a power of two and its reciprocal are both normal.
    limit = -(F64 if x.type is F64 else F32).format.emin

    def clamped(n: Operand) -> Operand:
        n = ints.select(ints.test("gt", n, limit), integer(limit), n)
        return ints.select(ints.test("lt", n, -limit), integer(-limit), n)

    def scaled(value: Operand, n: Operand) -> Operand:
        if isinstance(n, Const):
            return builder.operation("mul", value, Const(2.0**n.value, x.type))
        return emit_formula(builder, "(* a (exp2 b))", value, n)

    def in_three_steps(last: Operand) -> Operand:
        # Three normal powers of two span the range of every float. The power that is furthest from 1 is applied
        # last, so only the last product can round to a subnormal.
        rest = ints.op("isub", exponent, last)
        middle = clamped(rest)
        first = clamped(ints.op("isub", rest, middle))
        return scaled(scaled(scaled(x, first), middle), last)

    step = clamped(exponent)
    if step == exponent:
        # The exponent is a constant within the limit.
        return scaled(x, exponent)
    one_step_suffices = ints.test("eq", step, exponent)
    (result,) = builder.choose(one_step_suffices, lambda: [scaled(x, step)], lambda: [in_three_steps(step)])
    return result


def frexp(builder: Builder, x: Operand) -> list[Operand]:
    """Emit the fraction of `x`, whose magnitude is in [0.5, 1), and its exponent."""
    ints = Integers(builder)
    # Rounded to the nearest integer, log2|x| is the exponent or one less, even if log2 errs near a power of two.
    # Zero, infinity and NaN get the exponent 0.
    logarithm = emit_formula(
        builder, "(if (and (< 0 (fabs a)) (< (fabs a) INFINITY)) (rint (log2 (fabs a))) 0)", x
    )
    estimate = builder.cast(logarithm, I64)
    scaled = ldexp(builder, x, ints.op("isub", 0, estimate))
    is_one_short = emit_formula(builder, "(and (<= 1 (fabs a)) (< (fabs a) 2))", scaled)
    fraction = ints.select(is_one_short, emit_formula(builder, "(* a 0.5)", scaled), scaled)
    exponent = ints.op("iadd", estimate, ints.unsigned(is_one_short, bits=1))
    return [fraction, exponent]


def modf(builder: Builder, x: Operand) -> list[Operand]:
    """Emit the fractional and the integral part of `x`, both with its sign."""
    integral = builder.operation("trunc", x)
    fractional = emit_formula(builder, "(copysign (if (== (fabs a) INFINITY) 0 (- a b)) a)", x, integral)
    return [fractional, integral]


def sign(builder: Builder, x: Operand) -> Operand:
    """Emit the integer 1 or -1, whichever has the sign bit of `x`."""
    return builder.cast(emit_formula(builder, "(copysign 1 a)", x), I64)


# Each of these has a second result, which libm stores through a pointer and an intrinsic returns.
SPLITTING = {"frexp": frexp, "modf": modf}
