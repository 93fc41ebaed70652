"""Comparisons, truth values and selections. Each is folded where its operands are known integers."""

import operator

from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.promotion import as_scalar, combined_origins, numpy_dtype, to_kind
from poseidon_lab.frontends.python.values import (
    Kind,
    PyValue,
    Scalar,
    bool_scalar,
    int_scalar,
    merged_dtype,
    merged_kind,
)
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import Const, Operand

MAX_INT64 = 2**63 - 1


def compare(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    """Lower the comparison `op`, which is one of lt, le, gt, ge, eq and ne."""
    dtype = "bool" if numpy_dtype([left, right]) else ""
    if left.constant is not None and right.constant is not None:
        return bool_scalar(getattr(operator, op)(left.constant, right.constant), dtype)
    type_ = max(Kind.INT, left.kind, right.kind).type
    operands = [context.builder.cast(value.operand, type_) for value in (left, right)]
    return Scalar(context.builder.operation(op, *operands), Kind.BOOL, dtype=dtype)


def compare_integers(context: Context, op: str, left: Operand | int, right: Operand | int) -> Operand:
    """Compare two integers that are IR operands or plain ints, such as an index and a length."""
    return compare(context, op, int_scalar(left), int_scalar(right)).operand


def is_nonzero(context: Context, value: Scalar) -> Scalar:
    return compare(context, "ne", value, int_scalar(0))


def truth(context: Context, value: PyValue) -> Operand:
    """Lower Python's `bool(value)`."""
    if value is None or isinstance(value, tuple | str):
        return Const(bool(value), BOOL)
    number = as_scalar(context, value)
    if number.kind is Kind.BOOL:
        return number.operand
    return is_nonzero(context, number).operand


def logical_not(context: Context, condition: Operand) -> Operand:
    if isinstance(condition, Const):
        return Const(not condition.value, BOOL)
    return context.builder.operation("not", condition)


def select(context: Context, condition: Operand, if_true: Scalar, if_false: Scalar) -> Scalar:
    """Choose between two computed numbers without a branch, in a kind that holds either."""
    if isinstance(condition, Const):
        return if_true if condition.value else if_false
    arms = [if_true, if_false]
    kind = merged_kind(arms)
    operands = [to_kind(context, arm, kind).operand for arm in arms]
    result = context.builder.operation("select", condition, *operands)
    return Scalar(result, kind, combined_origins(*arms), dtype=merged_dtype(arms, kind))


def beats(context: Context, name: str, challenger: Scalar, best: Scalar) -> Scalar:
    """Lower the test of whether `challenger` replaces `best` in Python's `max` or `min`, as `name` says."""
    return compare(context, "gt" if name == "max" else "lt", challenger, best)


def extremum(context: Context, name: str, first: Scalar, second: Scalar) -> Scalar:
    """Lower Python's `max` or `min` of two numbers, which keeps the first if they tie or one is NaN."""
    return select(context, beats(context, name, second, first).operand, second, first)


def check_between(context: Context, value: Scalar, least: int, most: int, message: str) -> None:
    """Emit run-time checks that an integer lies in the closed range."""
    context.check(compare(context, "ge", value, int_scalar(least)).operand, message)
    # The greatest uint64 is beyond the IR's integers.
    context.check(compare(context, "le", value, int_scalar(min(most, MAX_INT64))).operand, message)
