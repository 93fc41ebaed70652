"""Finds the 64-bit sums that cannot overflow, though LLVM does not say so.

They are mostly indices. Without wrap-around, later stages can read them as affine functions of loop counters.
"""

from poseidon_lab.frontends.llvm.module import Definition, Line
from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue

# A call runs at most 2**32 passes of its loops, so a counter with steps of this size stays below 2**62.
_MAX_SMALL_CONSTANT = 2**29
_EXTENSIONS = ("sext", "zext")


def cannot_overflow(statement: Statement, function: Definition) -> bool:
    """Say whether `statement` is a 64-bit sum or difference of two small integers."""
    if statement.opcode not in ("add", "sub") or statement.type.lane.bits != 64:
        return False
    return all(_is_small(operand, function) for operand in statement.operands)


def _is_small(operand: TypedValue, function: Definition) -> bool:
    """Say whether the operand is a small constant, an extension from up to 32 bits, or a counter with small steps."""
    if isinstance(operand.value, int):
        return abs(operand.value) <= _MAX_SMALL_CONSTANT
    line = function.defining_line(operand.value)
    if line is None:
        return False
    statement = line.statement
    if statement.opcode in _EXTENSIONS:
        return 0 < statement.operands[0].type.bits <= 32
    if statement.opcode == "phi":
        return all(_is_start_or_step(line, incoming, function) for incoming in statement.operands)
    return False


def _is_start_or_step(phi: Line, incoming: TypedValue, function: Definition) -> bool:
    """Say whether `incoming` is a small start of the counter `phi`, or the counter plus a small constant."""
    line = function.defining_line(incoming.value)
    if line is None or line.statement.opcode in _EXTENSIONS:
        return _is_small(incoming, function)
    if line.statement.opcode != "add":
        return False
    counter, step = line.statement.operands
    return counter.value == phi.result and isinstance(step.value, int) and _is_small(step, function)
