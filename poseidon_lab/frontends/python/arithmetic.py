"""Python's operators on scalars."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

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
from poseidon_lab.ir.function import CHECKED, Const, Instr, Operand, Value, integer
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
# Every integer up to this size is a binary64 number.
EXACT_INTEGERS = 2**53
ROUNDINGS = ("floor", "ceil", "trunc", "rint")
# How NumPy's promotion sees a number that has no dtype of its own. Python's numbers yield to NumPy's.
_UNTYPED = {
    Kind.BOOL: True,
    Kind.INT: 0,
    Kind.WHOLE: 0,
    Kind.WEAK: 0.0,
    Kind.SINGLE: "float32",
    Kind.DOUBLE: "float64",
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
    operand, builder = value.operand, context.builder
    if value.kind is Kind.WHOLE and kind > Kind.WHOLE and _may_be_negative_zero(context, operand):
        # Python's integers have one zero. A selection takes no slot, where adding 0.0 would.
        zero = Const(0.0, F64)
        operand = builder.operation("select", builder.operation("eq", operand, zero), zero, operand)
        context.zero_selections.append(operand)
    return Scalar(builder.cast(operand, kind.type), kind, value.origins)


def _may_be_negative_zero(context: Context, whole: Operand) -> bool:
    pending, seen = [whole], set[Operand]()
    while pending:
        operand = pending.pop()
        if not isinstance(operand, Value) or operand in seen:
            continue
        seen.add(operand)
        instr = context.builder.definition[operand]
        if instr.op in ("add", "sub", "mul", "neg") or (instr.op == "cast" and instr.args[0].type.is_float):
            pending += instr.args
        elif instr.op in ROUNDINGS and isinstance(instr.args[0], Const):
            if -1 < instr.args[0].value <= 0:
                return True
        elif instr.op == "load" and _definition(context, instr.args[0]).op == "table":
            continue
        elif instr.op not in ("cast", "pow", "fabs"):
            return True
    return False


def converted(context: Context, value: Scalar, kind: Kind) -> Scalar:
    """The value as an element of a NumPy array of this kind."""
    if kind is Kind.BOOL:
        value = Scalar(truth(context, value), kind)
    elif kind is Kind.INT and value.kind is not Kind.INT:
        value = truncate(context, value)
    return as_numpy(to_kind(context, value, kind))


def as_numpy(value: Scalar) -> Scalar:
    """The value as one of NumPy's scalars. One of Python's numbers becomes 64 bits wide."""
    if value.dtype or value.kind is Kind.WHOLE:
        return value
    kind = Kind.DOUBLE if value.kind is Kind.WEAK else value.kind
    return replace(value, kind=kind, dtype=kind.type.dtype.name)


def numpy_dtype(values: Sequence[Scalar]) -> str:
    """The dtype in which NumPy combines the values, or nothing if none of them is known to be NumPy's."""
    if not any(value.dtype or value.kind is Kind.SINGLE for value in values):
        return ""
    return np.result_type(*(value.dtype or _UNTYPED[value.kind] for value in values)).name  # type: ignore[arg-type]


def typed_like(context: Context, result: Scalar, *operands: Scalar) -> Scalar:
    """The result is NumPy's if an operand is. Overflow of a narrow integer is an error, as that of any is."""
    dtype = numpy_dtype(operands)
    if not dtype:
        return result
    if result.kind is not Kind.INT or np.dtype(dtype).kind not in "iu" or dtype == "int64":
        return as_numpy(result)
    limits = np.iinfo(dtype)
    check_between(context, result, limits.min, limits.max, f"an {dtype} overflows")
    return replace(result, dtype=dtype)


def check_between(context: Context, value: Scalar, least: int, most: int, message: str) -> None:
    for op, limit in (("ge", least), ("le", min(most, 2**63 - 1))):
        context.check(compare(context, op, value, int_scalar(limit)).operand, message)


def float_kind(context: Context, dtype: str) -> Kind:
    if dtype == "float16":
        context.fail("NumPy computes this in float16, which is not supported; convert with float() first")
    return Kind.SINGLE if dtype == "float32" else Kind.DOUBLE


def promote(context: Context, values: Sequence[Scalar], least: Kind) -> tuple[list[Operand], Kind]:
    kind = max(least, *(value.kind for value in values))
    if kind >= Kind.WEAK and (dtype := numpy_dtype(values)):
        kind = float_kind(context, dtype)
    return [to_kind(context, value, kind).operand for value in values], kind


def truncate(context: Context, value: Scalar) -> Scalar:
    """Python's int(value)."""
    if value.kind.type.is_float:
        fits = formula(context, "(< (fabs a) 9223372036854775808)", [value], Kind.WHOLE)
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
    return typed_like(context, Scalar(result, Kind.BOOL if result.type is BOOL else kind), *values)


def compare(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    dtype = "bool" if numpy_dtype([left, right]) else ""
    if left.constant is not None and right.constant is not None:
        holds = getattr(operator, op)(left.constant, right.constant)
        return Scalar(Const(holds, BOOL), Kind.BOOL, dtype=dtype)
    type_ = max(Kind.INT, left.kind, right.kind).type
    operands = [context.builder.cast(value.operand, type_) for value in (left, right)]
    return Scalar(context.builder.operation(op, *operands), Kind.BOOL, dtype=dtype)


def select(context: Context, condition: Operand, yes: Scalar, no: Scalar) -> Scalar:
    if isinstance(condition, Const):
        return yes if condition.value else no
    kind = merged_kind([yes, no])
    operands = [to_kind(context, value, kind).operand for value in (yes, no)]
    result = context.builder.operation("select", condition, *operands)
    return Scalar(result, kind, _origins(yes, no), dtype=merged_dtype([yes, no], kind))


def merged_dtype(values: Sequence[Scalar], kind: Kind) -> str:
    """The dtype of all `values`, if they have one, and `kind` is theirs."""
    if values and all(value.dtype == values[0].dtype and value.kind is kind for value in values):
        return values[0].dtype
    return ""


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
        negated = Const(-operand.value, operand.type, operand.exact and -operand.exact)
        return Scalar(negated, value.kind, dtype=value.dtype)
    return Scalar(context.builder.operation("neg", operand), value.kind, value.origins, dtype=value.dtype)


def logical_not(context: Context, condition: Operand) -> Operand:
    if isinstance(condition, Const):
        return Const(not condition.value, BOOL)
    return context.builder.operation("not", condition)


def binary(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    if numpy_dtype([left, right]) == "bool":
        op = {"add": "or", "mul": "and"}.get(op, op)
    if op not in ("add", "sub", "mul", "div", "pow") and Kind.BOOL < max(left.kind, right.kind) <= Kind.WHOLE:
        context.needs_exact_integers = True
    result = _binary(context, op, left, right)
    if op == "pow" and result.kind is Kind.WHOLE and "int" in numpy_dtype([left, right]):
        # NumPy's power of integers would wrap around where this float does not fit.
        limits = np.iinfo(numpy_dtype([left, right]))
        check_between(context, result, limits.min, limits.max, f"an {limits.dtype} overflows")
    return typed_like(context, result, left, right)


def _binary(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    kind = max(left.kind, right.kind)
    if op in ("and", "or", "xor") and kind is Kind.BOOL:
        holds = context.builder.operation("ne" if op == "xor" else op, left.operand, right.operand)
        return Scalar(holds, Kind.BOOL)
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
    is_fraction = op == "div" or (op == "pow" and (right.constant or 0) < 0)
    (a, b), kind = promote(context, [left, right], Kind.WEAK if is_fraction else Kind.WHOLE)
    if op == "mod":
        result = _remainder(context, Scalar(a, kind), Scalar(b, kind))
    elif op == "floordiv":
        result = _floor_quotient(context, Scalar(a, kind), Scalar(b, kind))
    else:
        result = context.builder.operation(op, a, b)
    return Scalar(result, kind, frozenset() if op == "div" else _origins(left, right))


def _remainder(context: Context, a: Scalar, b: Scalar) -> Operand:
    """CPython's formula for floats. A remainder of zero has the sign of the divisor."""
    if a.kind is Kind.WHOLE:
        _check_unrounded(context, a)
        _check_unrounded(context, b)
    zero = Const(0.0, a.kind.type)
    negative_zero = Const(-0.0, a.kind.type)
    if isinstance(b.operand, Const):
        signed: Operand = negative_zero if b.operand.value < 0 else zero
    else:
        is_negative = context.builder.operation("lt", b.operand, zero)
        signed = context.builder.operation("select", is_negative, negative_zero, zero)
    text = f"(if {_WRONG_SIGN} (+ (fmod a b) b) (if (== (fmod a b) 0) c (fmod a b)))"
    return formula(context, text, [a, b, Scalar(signed, a.kind)], a.kind).operand


def _check_unrounded(context: Context, whole: Scalar) -> None:
    """A remainder depends on the last digits of an integer, which a float may have rounded away."""
    message = "this integer is too large for an exact remainder"
    if (known := whole_constant(context, whole.operand)) is not None:
        if known.bit_length() > 1023 or float(known) != known:
            context.fail(message)
    elif _definition(context, whole.operand).op in ("add", "sub", "mul", "pow"):
        check_between(context, whole, 1 - EXACT_INTEGERS, EXACT_INTEGERS - 1, message)


def _definition(context: Context, operand: Operand) -> Instr:
    assert isinstance(operand, Value)
    return context.builder.definition[operand]


def whole_constant(context: Context, operand: Operand) -> int | None:
    """The value of an integer that is held as a float, if it is a literal or a product of literals."""
    if isinstance(operand, Const):
        meaning = operand.meaning
        return int(meaning.value) if meaning.op == "num" else None
    instr = _definition(context, operand)
    if instr.op == "mul" and isinstance(instr.args[1], Const):
        left, right = (whole_constant(context, arg) for arg in instr.args)
        if left is not None and right is not None:
            return left * right
    return None


def _floor_quotient(context: Context, a: Scalar, b: Scalar) -> Operand:
    """CPython's formula for floats. With an operand of zero it is a / b, and any other zero is positive."""
    if isinstance(b.operand, Const) and b.operand.value > 0:
        builder = context.builder
        text = f"(- (rint (/ (- a (fmod a b)) b)) (if {_WRONG_SIGN} 1 0))"
        unmended = formula(context, text, [a, b], a.kind).operand
        is_zero = builder.operation("eq", a.operand, Const(0.0, a.kind.type))
        context.zero_selections.append(builder.operation("select", is_zero, a.operand, unmended))
        return context.zero_selections[-1]
    multiple = "(if (or (== a 0) (== b 0)) a (- a (fmod a b)))"
    text = f"(- (rint (/ {multiple} b)) (if {_WRONG_SIGN} 1 0))"
    quotient = formula(context, text, [a, b], a.kind)
    return formula(context, "(if (and (== a 0) (!= b 0)) 0 a)", [quotient, a], a.kind).operand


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
