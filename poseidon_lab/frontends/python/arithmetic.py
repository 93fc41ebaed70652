"""Python's operators on scalars."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from poseidon_lab.frontends.python.values import (
    ArrayRef,
    Context,
    Kind,
    Restart,
    Scalar,
    describe,
    int_scalar,
)
from poseidon_lab.ir.builder import real_constant
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.function import CHECKED, Const, Operand, integer
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import BOOL, F64, I64

_INTEGER = {
    "add": ("iadd", operator.add),
    "sub": ("isub", operator.sub),
    "mul": ("imul", operator.mul),
    "floordiv": ("idiv", operator.floordiv),
    "mod": ("imod", operator.mod),
    "and": ("iand", operator.and_),
    "or": ("ior", operator.or_),
    "xor": ("ixor", operator.xor),
}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}
_WRONG_SIGN = "(and (!= (fmod a b) 0) (!= (< b 0) (< (fmod a b) 0)))"
# CPython's own formulas.
_FLOAT = {
    "mod": f"(if {_WRONG_SIGN} (+ (fmod a b) b) (fmod a b))",
    "floordiv": f"(- (rint (/ (- a (fmod a b)) b)) (if {_WRONG_SIGN} 1 0))",
}


def scalar(context: Context, value: Any) -> Scalar:
    if isinstance(value, ArrayRef):
        context.fail("arithmetic on a whole array is not supported; loop over its elements")
    if not isinstance(value, Scalar):
        context.fail(f"expected a number, but this is {describe(value)}")
    return value


def literal_integer(context: Context, value: int) -> Scalar:
    if abs(value) < 2**63:
        return int_scalar(value)
    return Scalar(real_constant(Fraction(value), F64), Kind.WHOLE)


def to_kind(context: Context, value: Scalar, kind: Kind) -> Scalar:
    return Scalar(context.builder.cast(value.operand, kind.type), kind, value.origins)


def promote(context: Context, values: Sequence[Scalar], least: Kind) -> tuple[list[Operand], Kind]:
    kind = max(least, *(value.kind for value in values))
    return [to_kind(context, value, kind).operand for value in values], kind


def truncate(context: Context, value: Scalar) -> Scalar:
    """Python's int(value)."""
    if value.kind.type.is_float:
        fits = formula(context, "(< (fabs a) 9223372036854775808)", [value])
        context.check(fits.operand, "the value is NaN, or too large for a 64-bit integer")
    return int_scalar(context.builder.cast(value.operand, I64))


def to_integer(context: Context, value: Any, role: str) -> Operand:
    """`value` where Python insists on an int. An argument used so is an integer from then on."""
    number = scalar(context, value)
    if number.kind <= Kind.WHOLE:
        return truncate(context, number).operand
    floats = [name for name in number.origins if context.arguments[name].type is not I64]
    if not floats:
        context.fail(f"{role} must be an integer, but this is a float; use int()")
    for name in floats:
        context.arguments[name] = replace(context.arguments[name], type=I64)
    raise Restart


def truth(context: Context, value: Any) -> Operand:
    if value is None or isinstance(value, tuple | str):
        return Const(bool(value), BOOL)
    number = scalar(context, value)
    return (
        number.operand if number.kind is Kind.BOOL else compare(context, "ne", number, int_scalar(0)).operand
    )


def formula(context: Context, text: str, values: Sequence[Scalar], least: Kind = Kind.WEAK) -> Scalar:
    """A template over the operands a, b and c."""
    operands, kind = promote(context, values, least)
    result = lower(context.builder, template(text), dict(zip("abc", operands)), kind.type)
    return Scalar(result, Kind.BOOL if result.type is BOOL else kind)


def compare(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    if left.constant is not None and right.constant is not None:
        return Scalar(Const(getattr(operator, op)(left.constant, right.constant), BOOL), Kind.BOOL)
    operands, _ = promote(context, [left, right], Kind.INT)
    return Scalar(context.builder.operation(op, *operands), Kind.BOOL)


def select(context: Context, condition: Operand, yes: Scalar, no: Scalar) -> Scalar:
    if isinstance(condition, Const):
        return yes if condition.value else no
    operands, kind = promote(context, [yes, no], merged_kind([yes, no]))
    return Scalar(context.builder.operation("select", condition, *operands), kind, _origins(yes, no))


def merged_kind(values: Sequence[Scalar]) -> Kind:
    """The kind that holds any of `values`. Only a literal is narrowed to binary32 for that."""
    kind = max(value.kind for value in values)
    computed = any(v.kind is Kind.WEAK and not isinstance(v.operand, Const) for v in values)
    return Kind.DOUBLE if kind is Kind.SINGLE and computed else kind


def _origins(*values: Scalar) -> frozenset[str]:
    if any(value.kind > Kind.WHOLE and not value.origins for value in values):
        return frozenset()
    return frozenset().union(*(value.origins for value in values))


def negate(context: Context, value: Scalar) -> Scalar:
    if value.kind <= Kind.INT:
        return binary(context, "sub", int_scalar(0), value)
    if isinstance(operand := value.operand, Const):
        return Scalar(Const(-operand.value, operand.type, operand.exact and -operand.exact), value.kind)
    return Scalar(context.builder.operation("neg", operand), value.kind, value.origins)


def logical_not(context: Context, condition: Operand) -> Operand:
    if isinstance(condition, Const):
        return Const(not condition.value, BOOL)
    return context.builder.operation("not", condition)


def binary(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    kind = max(left.kind, right.kind)
    if op in ("and", "or", "xor") and kind is Kind.BOOL:
        result = context.builder.operation("ne" if op == "xor" else op, left.operand, right.operand)
        return Scalar(result, Kind.BOOL)
    if op in ("lshift", "rshift"):
        bits = int_scalar(to_integer(context, right, "a shift")).constant
        if bits is None or not 0 <= bits < 63:
            context.fail("a shift must be by a constant from 0 to 62")
        shifted = int_scalar(to_integer(context, left, "a shifted value"))
        return binary(context, "mul" if op == "lshift" else "floordiv", shifted, int_scalar(1 << bits))
    if op == "xor" and kind > Kind.WHOLE:
        context.fail("^ is exclusive or in Python. For a power write **; for integers annotate them with int")
    if op in ("and", "or", "xor") or (kind <= Kind.INT and op in _INTEGER):
        a, b = (to_integer(context, value, "an operand of & | ^") for value in (left, right))
        if isinstance(a, Const) and isinstance(b, Const) and b.value:
            return literal_integer(context, _INTEGER[op][1](a.value, b.value))
        return int_scalar(integer_op(context, op, a, b, checked=True))
    if op == "pow" and kind <= Kind.INT and right.constant in range(65):
        power = int_scalar(1)
        for _ in range(right.constant):
            power = binary(context, "mul", power, left)
        return power
    least = Kind.WEAK if op == "div" else Kind.WHOLE
    if op in _FLOAT:
        result_ = formula(context, _FLOAT[op], [left, right], least)
    else:
        operands, kind = promote(context, [left, right], least)
        result_ = Scalar(context.builder.operation(op, *operands), kind)
    return result_ if op == "div" else replace(result_, origins=_origins(left, right))


def integer_op(context: Context, op: str, a: Operand, b: Operand, checked: bool = False) -> Operand:
    name, fold = _INTEGER[op]
    if op in ("floordiv", "mod"):
        context.check(
            compare(context, "ne", int_scalar(b), int_scalar(0)).operand, "integer division by zero"
        )
    if isinstance(a, Const) and isinstance(b, Const) and (b.value or op not in ("floordiv", "mod")):
        return integer(fold(a.value, b.value))
    if isinstance(b, Const) and b.value == _NEUTRAL.get(op):
        return a
    if isinstance(a, Const) and op in ("add", "mul") and a.value == _NEUTRAL[op]:
        return b
    flags = [CHECKED] if checked and op in ("add", "sub", "mul") else []
    result = context.builder.emit(name, I64, a, b, flags=flags)
    if op != "sub" and context.is_nonnegative(b) and (op == "mod" or context.is_nonnegative(a)):
        context.nonnegative.add(result)
    return result
