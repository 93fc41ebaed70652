"""Python's operators on any values: numbers, whole arrays, sequences and matrices."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from poseidon_lab.frontends.python import arithmetic, columns, lists, logic, matrices, sequences
from poseidon_lab.frontends.python.allocation import MAX_LOCAL_ELEMENTS
from poseidon_lab.frontends.python.builtin_calls import call_builtin
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.interpreter.conditionals import short_circuit
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.promotion import as_scalar
from poseidon_lab.frontends.python.values import Column, Kind, ListValue, PyValue, Scalar, bool_scalar
from poseidon_lab.ir.values import Const

BINARY_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
COMPARISON_OPERATORS = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}


def lower_sign(context: Context, op: ast.unaryop, operand: PyValue) -> PyValue:
    """Lower `-operand` or `+operand`. On a whole array, even the plus makes a new array."""

    def apply(element: PyValue) -> Scalar:
        number = as_scalar(context, element)
        if isinstance(op, ast.USub):
            return arithmetic.negate(context, number)
        return replace(number, is_array=False)

    return columns.elementwise(context, apply, operand)


def lower_binary(context: Context, op: ast.operator, left: PyValue, right: PyValue) -> PyValue:
    """Lower a binary operator on operands that have been evaluated."""
    match op:
        case ast.MatMult():
            return matrices.product(context, left, right)
        case ast.Add() if lists.is_list_or_tuple(left) and lists.is_list_or_tuple(right):
            items = [*sequences.unpack(context, left), *sequences.unpack(context, right)]
            return _sequence_like(left, items)
        case ast.Mult() if lists.is_list_or_tuple(right):
            return _repeated(context, right, left)
        case ast.Mult() if lists.is_list_or_tuple(left):
            return _repeated(context, left, right)
        case ast.Pow() if isinstance(left, Column) and _is_one_half(right):
            # NumPy takes a square root of an array here, which differs from pow at -0.0 and -inf.
            return call_builtin(context, Builtin("numpy", "sqrt"), [left], {})
    return lower_on_numbers(context, BINARY_OPERATORS[type(op)], left, right)


def _repeated(context: Context, sequence: PyValue, count: PyValue) -> PyValue:
    """Lower `sequence * count` for a list or a tuple."""
    items = sequences.unpack(context, sequence)
    times = as_scalar(context, count).constant
    if times is None or times * len(items) > MAX_LOCAL_ELEMENTS:
        context.fail(f"a list needs a constant length of at most {MAX_LOCAL_ELEMENTS}")
    return _sequence_like(sequence, items * times)


def _sequence_like(model: PyValue, items: Sequence[PyValue]) -> PyValue:
    """Return the items as a new list if the model is a list, and otherwise as a tuple."""
    return ListValue(items) if lists.is_list(model) else tuple(items)


def _is_one_half(value: PyValue) -> bool:
    return isinstance(value, Scalar) and isinstance(value.operand, Const) and value.operand.value == 0.5


def _elementwise(
    context: Context,
    lower: Callable[[Context, str, Scalar, Scalar], Scalar],
    op: str,
    left: PyValue,
    right: PyValue,
) -> PyValue:
    """Lower an operator on two numbers with `lower`, where either operand may be a whole array."""

    def apply(left_element: PyValue, right_element: PyValue) -> Scalar:
        return lower(context, op, as_scalar(context, left_element), as_scalar(context, right_element))

    return columns.elementwise(context, apply, left, right)


def lower_on_numbers(context: Context, op: str, left: PyValue, right: PyValue) -> PyValue:
    """Lower one of `BINARY_OPERATORS`, by its name, on numbers or whole arrays. Sequences are refused."""
    return _elementwise(context, arithmetic.binary, op, left, right)


def lower_comparison_chain(
    frame: Frame, left: PyValue, ops: Sequence[ast.cmpop], comparators: Sequence[ast.expr]
) -> PyValue:
    """Lower `left < b <= c ...` as `left < b and b <= c ...`, evaluating each operand once."""
    right = frame.evaluate(comparators[0])
    result = _comparison(frame.context, ops[0], left, right)
    rest = comparators[1:]
    if not rest:
        return result
    return short_circuit(
        frame, ast.And(), result, lambda: lower_comparison_chain(frame, right, ops[1:], rest), rest
    )


def _comparison(context: Context, op: ast.cmpop, left: PyValue, right: PyValue) -> PyValue:
    """Lower one link of a chain of comparisons, on operands that have been evaluated."""
    if isinstance(op, ast.In | ast.NotIn):
        holds = _is_member(context, left, right).operand
        if isinstance(op, ast.NotIn):
            holds = logic.logical_not(context, holds)
        return Scalar(holds, Kind.BOOL)
    # None and strings exist only at compile time, so a comparison with one is decided then.
    if isinstance(right, str | None) and isinstance(op, ast.Is | ast.Eq):
        return bool_scalar(left == right)
    if isinstance(right, str | None) and isinstance(op, ast.IsNot | ast.NotEq):
        return bool_scalar(left != right)
    if type(op) not in COMPARISON_OPERATORS:
        context.fail("`is` can only compare with None here")
    return _elementwise(context, logic.compare, COMPARISON_OPERATORS[type(op)], left, right)


def _is_member(context: Context, value: PyValue, sequence: PyValue) -> Scalar:
    """Lower `value in sequence` as the disjunction of a comparison with each item."""
    result = bool_scalar(False)
    for item in sequences.unpack(context, sequence):
        is_equal = logic.compare(context, "eq", as_scalar(context, value), as_scalar(context, item))
        is_false_so_far = result.constant is False
        result = is_equal if is_false_so_far else arithmetic.binary(context, "or", result, is_equal)
    return result
