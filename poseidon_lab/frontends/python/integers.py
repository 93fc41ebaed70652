"""Arithmetic on 64-bit integers, folded where it can be, and integers too large for that."""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.logic import MAX_INT64, compare_integers
from poseidon_lab.frontends.python.values import Kind, Scalar, int_scalar
from poseidon_lab.ir.builder import real_constant
from poseidon_lab.ir.instructions import CHECKED
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.ir.values import Const, Operand, integer

# Every integer up to this size is a binary64 number.
MAX_EXACT_INTEGER = 2**53


class IntegerOperator(NamedTuple):
    mnemonic: str
    fold: Callable[[Any, Any], int]
    # With this number as its right operand, the operator gives its left operand.
    identity: int | None = None


INTEGER_OPERATORS = {
    "add": IntegerOperator("iadd", operator.add, identity=0),
    "sub": IntegerOperator("isub", operator.sub, identity=0),
    "mul": IntegerOperator("imul", operator.mul, identity=1),
    "floordiv": IntegerOperator("idiv", operator.floordiv, identity=1),
    "mod": IntegerOperator("imod", operator.mod),
    "and": IntegerOperator("iand", operator.and_),
    "or": IntegerOperator("ior", operator.or_),
    "xor": IntegerOperator("ixor", operator.xor),
}


def integer_op(context: Context, op: str, left: Operand, right: Operand, *, checked: bool = False) -> Operand:
    """Emit one of `INTEGER_OPERATORS`, unless constants or an identity make that needless.

    With `checked`, an overflow stops the kernel. The user's arithmetic needs that check, and address arithmetic
    does not. A division by zero always stops the kernel.
    """
    if op in ("floordiv", "mod"):
        context.check(compare_integers(context, "ne", right, 0), "integer division by zero")
    if simplified := _simplified(op, left, right):
        return simplified
    flags = [CHECKED] if checked and op in ("add", "sub", "mul") else []
    result = context.builder.emit(INTEGER_OPERATORS[op].mnemonic, I64, left, right, flags=flags)
    if _gives_nonnegative(context, op, left, right):
        context.nonnegative.add(result)
    return result


def _simplified(op: str, left: Operand, right: Operand) -> Operand | None:
    """Return the operation's result if that is a constant or one of its operands, and otherwise None."""
    row = INTEGER_OPERATORS[op]
    if isinstance(right, Const):
        divides_by_zero = op in ("floordiv", "mod") and right.value == 0
        if isinstance(left, Const) and not divides_by_zero:
            return integer(row.fold(left.value, right.value))
        if right.value == row.identity:
            return left
    if op in ("add", "mul") and isinstance(left, Const) and left.value == row.identity:
        return right
    return None


def _gives_nonnegative(context: Context, op: str, left: Operand, right: Operand) -> bool:
    """Whether what is known of the operands' signs shows that the result is not negative."""
    if op == "sub":
        return False
    if op == "mod":
        # Python's remainder has the sign of the divisor.
        return context.is_nonnegative(right)
    return context.is_nonnegative(left) and context.is_nonnegative(right)


def element_count(context: Context, shape: Sequence[Operand]) -> Operand:
    """Emit the product of the extents."""
    count = shape[0]
    for extent in shape[1:]:
        count = integer_op(context, "mul", count, extent)
    return count


def integer_literal(value: int) -> Scalar:
    """Return a constant for the integer. One beyond 64 bits is a float that remembers its exact value."""
    if abs(value) <= MAX_INT64:
        return int_scalar(value)
    return Scalar(real_constant(Fraction(value), F64), Kind.WHOLE)


def whole_constant(context: Context, operand: Operand) -> int | None:
    """Return the exact value of an integer that is held as a float, if it is a literal or a product of literals.

    For any other operand the result is None.
    """
    if isinstance(operand, Const):
        meaning = operand.meaning
        return int(meaning.value) if meaning.op == "num" else None
    instr = context.builder.definition[operand]
    if instr.op == "mul" and isinstance(instr.args[1], Const):
        left, right = (whole_constant(context, arg) for arg in instr.args)
        if left is not None and right is not None:
            return left * right
    return None
