"""The functions that take a float apart, or scale it, without rounding on the way."""

from poseidon_lab.frontends.llvm.integers import Integers
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.function import Const, Operand, integer
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import F64, I64


def _formula(builder: Builder, text: str, *args: Operand) -> Operand:
    return lower(builder, template(text), dict(zip("ab", args)), args[0].type)


def ldexp(builder: Builder, x: Operand, count: Operand) -> Operand:
    ints, limit = Integers(builder), 1022 if x.type is F64 else 126

    def clamped(n: Operand) -> Operand:
        n = ints.select(ints.test("gt", n, limit), integer(limit), n)
        return ints.select(ints.test("lt", n, -limit), integer(-limit), n)

    def scaled(value: Operand, n: Operand) -> Operand:
        if isinstance(n, Const):
            return builder.operation("mul", value, Const(2.0**n.value, x.type))
        return _formula(builder, "(* a (exp2 b))", value, n)

    def in_steps() -> list[Operand]:
        # Three normal powers span every float. The largest comes last, so only it rounds to a subnormal.
        rest = ints.op("isub", count, last)
        middle = clamped(rest)
        return [scaled(scaled(scaled(x, clamped(ints.op("isub", rest, middle))), middle), last)]

    if (last := clamped(count)) == count:
        return scaled(x, count)
    return builder.choose(ints.test("eq", last, count), lambda: [scaled(x, last)], in_steps)[0]


def frexp(builder: Builder, x: Operand) -> list[Operand]:
    ints = Integers(builder)
    # Rounded to nearest, the logarithm is the exponent or one less, however it errs near a power of two.
    near = builder.cast(
        _formula(builder, "(if (and (< 0 (fabs a)) (< (fabs a) INFINITY)) (rint (log2 (fabs a))) 0)", x), I64
    )
    part = ldexp(builder, x, ints.op("isub", 0, near))
    over = _formula(builder, "(and (<= 1 (fabs a)) (< (fabs a) 2))", part)
    return [
        ints.select(over, _formula(builder, "(* a 0.5)", part), part),
        ints.op("iadd", near, ints.unsigned(over, 1)),
    ]


def modf(builder: Builder, x: Operand) -> list[Operand]:
    whole = builder.operation("trunc", x)
    return [_formula(builder, "(copysign (if (== (fabs a) INFINITY) 0 (- a b)) a)", x, whole), whole]


def sign(builder: Builder, x: Operand) -> Operand:
    """An integer with the sign bit of `x`."""
    return builder.cast(_formula(builder, "(copysign 1 a)", x), I64)


# Each has a second result, which libm stores through a pointer and an intrinsic returns.
SPLITTING = {"frexp": frexp, "modf": modf}
