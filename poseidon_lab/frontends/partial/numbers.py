"""Single numbers: fixed ones as constants of the IR, conversions between dtypes, and the real numbers they mean."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.values import Complex, DType, Number, describe, dtype_of, is_numpy
from poseidon_lab.frontends.python import logic
from poseidon_lab.frontends.python.conversions import truncate
from poseidon_lab.frontends.python.formulas import check_fits
from poseidon_lab.frontends.python.integers import MAX_EXACT_INTEGER, integer_literal
from poseidon_lab.frontends.python.promotion import to_kind
from poseidon_lab.frontends.python.values import Kind, Scalar, bool_scalar, float_scalar
from poseidon_lab.ir import expr
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand

FIXED_NUMBERS = (int, float, complex, np.number, np.bool_)
_FLOAT_KINDS = {"float32": Kind.SINGLE, "float64": Kind.DOUBLE}
# These are recognized by identity, so a literal with the same digits still means its float.
_NAMED_REALS = {
    id(math.pi): Expr("PI"),
    id(np.pi): Expr("PI"),
    id(math.tau): Expr("PI") * 2,
    id(math.e): Expr("E"),
    id(np.e): Expr("E"),
}
# A fixed float that took more operations than this means itself. Every later stage would have to evaluate them all.
_MAX_OPERATIONS_IN_MEANING = 32


def is_number(value: Any) -> bool:
    return isinstance(value, (Scalar, Complex, *FIXED_NUMBERS))


def as_number(context: PassContext, value: Any) -> Number:
    """Return a number, fixed or not, as a run-time value."""
    if isinstance(value, Scalar | Complex):
        return value
    if not isinstance(value, FIXED_NUMBERS):
        context.fail(f"a number is needed here, but this is {describe(value)}")
    if isinstance(value, complex | np.complexfloating):
        return Complex(as_scalar(context, value.real), as_scalar(context, value.imag))
    dtype = value.dtype.name if isinstance(value, np.generic) else ""
    if isinstance(value, bool | np.bool_):
        return bool_scalar(bool(value), dtype)
    if isinstance(value, int | np.integer):
        literal = integer_literal(int(value))
        return literal if literal.kind is Kind.WHOLE else replace(literal, dtype=dtype)
    kind = kind_for(context, np.dtype(dtype)) if dtype else Kind.WEAK
    return Scalar(Const(float(value), kind.type, _meaning(context, value)), kind, dtype=dtype)


def as_scalar(context: PassContext, value: Any) -> Scalar:
    number = as_number(context, value)
    if isinstance(number, Complex):
        context.fail("a real number is needed here, but this one is complex")
    return number


def _meaning(context: PassContext, value: Any) -> Expr | None:
    if id(value) in context.meanings:
        return context.meanings[id(value)][1]
    return _NAMED_REALS.get(id(value))


def note_meaning(context: PassContext, result: Any, op: str, operands: Sequence[Any]) -> None:
    """Remember that a fixed float is the operator's exact result, and not the float that Python rounded it to."""
    are_real = all(isinstance(each, int | float | np.integer) for each in operands)
    if not are_real or not isinstance(result, float) or any(result is each for each in operands):
        return
    if not all(abs(each) < math.inf for each in (result, *operands)):
        return
    meanings = [_meaning(context, each) or expr.num(_plain(each)) for each in operands]
    meaning = Expr(op, tuple(meanings))
    if _is_exact(result, op, meanings) or expr.size(meaning) > _MAX_OPERATIONS_IN_MEANING:
        return
    context.meanings[id(result)] = result, meaning


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def _is_exact(result: float, op: str, operands: Sequence[Expr]) -> bool:
    """Whether arithmetic on plain numbers has needed no rounding."""
    if any(operand.op != "num" for operand in operands):
        return False
    match op, [operand.value for operand in operands]:
        case "add", [a, b]:
            return bool(a + b == result)
        case "sub", [a, b]:
            return bool(a - b == result)
        case "mul", [a, b]:
            return bool(a * b == result)
        case "div", [a, b]:
            return bool(b and a / b == result)
    return op in ("neg", "fabs")


def kind_for(context: PassContext, dtype: DType) -> Kind:
    """Return the kind that holds a real dtype, or each part of a complex one."""
    if dtype.kind == "b":
        return Kind.BOOL
    if dtype.kind in "iu":
        return Kind.INT
    name = np.finfo(dtype).dtype.name if dtype.kind in "fc" else dtype.name
    if name not in _FLOAT_KINDS:
        context.fail(f"the dtype {dtype} is not supported")
    return _FLOAT_KINDS[name]


def convert(context: PassContext, number: Number, dtype: DType) -> Number:
    """Return the number as one of NumPy's scalars of this dtype, as `astype` does.

    Where NumPy would wrap an integer around, the kernel stops.
    """
    kind = kind_for(context, dtype)
    if kind is Kind.BOOL:
        return Scalar(truth(context, number), kind, dtype="bool")
    if dtype.kind == "c":
        real, imag = parts(number) if isinstance(number, Complex) else (number, float_scalar(0.0))
        return Complex(_to_float(context, real, kind), _to_float(context, imag, kind))
    scalar = number.real if isinstance(number, Complex) else number
    if kind is not Kind.INT:
        return _to_float(context, scalar, kind)
    if scalar.kind is Kind.WHOLE:
        message = "an integer is too large to be computed exactly"
        logic.check_between(context, scalar, -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER, message)
    result = truncate(context, scalar)
    if dtype != np.int64 and not np.can_cast(dtype_of(scalar), dtype):
        check_fits(context, result, dtype.name)
    return replace(result, dtype=dtype.name)


def _to_float(context: PassContext, scalar: Scalar, kind: Kind) -> Scalar:
    return Scalar(to_kind(context, scalar, kind).operand, kind, dtype=kind.dtype)


def as_python(context: PassContext, number: Number) -> Number:
    """Return the number as one of Python's, as `item()` does."""
    if isinstance(number, Complex):
        return Complex(as_python_float(context, number.real), as_python_float(context, number.imag))
    if number.kind.is_float:
        return as_python_float(context, number)
    return Scalar(number.operand, number.kind)


def as_python_float(context: PassContext, scalar: Scalar) -> Scalar:
    return Scalar(to_kind(context, scalar, Kind.WEAK).operand, Kind.WEAK)


def as_numpy(context: PassContext, number: Number) -> Number:
    return number if is_numpy(number) else convert(context, number, dtype_of(number))


def parts(number: Number) -> list[Scalar]:
    return [number.real, number.imag] if isinstance(number, Complex) else [number]


def with_operands(model: Number, operands: Sequence[Operand]) -> Number:
    """Return a number of the same type as `model`, with an operand for each of its parts."""
    scalars = [replace(part, operand=operand) for part, operand in zip(parts(model), operands)]
    return Complex(*scalars) if isinstance(model, Complex) else scalars[0]


def truth(context: PassContext, number: Number) -> Operand:
    if isinstance(number, Complex):
        return logical(context, "or", *(logic.truth(context, part) for part in parts(number)))
    if isinstance(number.operand, Const):
        return Const(bool(number.operand.value), BOOL)
    return logic.truth(context, number)


def is_integer_in_python(context: PassContext, value: Any) -> Operand:
    """Return the condition under which the value is an integer or a truth value, though it may be held as a float."""
    if isinstance(value, Scalar) and value.kind.is_float:
        return context.integer_conditions.get(value.operand, FALSE)
    return TRUE if isinstance(value, Scalar | int | np.integer | np.bool_) else FALSE


def logical(context: PassContext, op: str, left: Operand, right: Operand) -> Operand:
    """Emit `and` or `or` of two truth values, unless a constant decides it."""
    for constant, other in ((left, right), (right, left)):
        if isinstance(constant, Const):
            return other if bool(constant.value) == (op == "and") else constant
    return context.builder.operation(op, left, right)


def select(context: PassContext, condition: Operand, if_true: Number, if_false: Number) -> Number:
    """Choose between two numbers of one dtype."""
    pairs = zip(parts(if_true), parts(if_false))
    return with_operands(if_true, [logic.select(context, condition, a, b).operand for a, b in pairs])
