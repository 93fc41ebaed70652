"""Which buffers a pointer may point into, found by walking back from it through its definitions."""

from collections.abc import Callable

from poseidon_lab.frontends.llvm.addresses import Buffer, Targets
from poseidon_lab.frontends.llvm.module import Definition
from poseidon_lab.frontends.llvm.syntax import BINARY, Statement, TypedValue

# This bounds the time of one search. Giving up costs only speed: the access then tests for every buffer.
MAX_VISITED = 256
# The result of these instructions may be derived from a pointer in any of their operands.
_TRANSPARENT = {*BINARY, "bitcast", "addrspacecast", "inttoptr", "ptrtoint", "ptrtoaddr", "freeze", "phi"}
# The result of these is a plain number, even if it has 64 bits.
_NUMBERS = {"zext", "sext", "fptosi", "fptoui"}


class PointsAnywhere(Exception):
    """The search has met a value that may point into any buffer."""


def trace(
    pointer: TypedValue, function: Definition, settled: Callable[[str], frozenset[Buffer] | None]
) -> Targets:
    """Return the buffers that `pointer` may point into, or None if it may point into any.

    The search follows offsets, selects, phis and round trips through integers. `settled` gives the buffers of a name
    whose answer is known, and None for a name whose definition must be followed. A search that gives up returns None,
    since a partial set could wrongly show two pointers to be independent.
    """
    targets: set[Buffer] = set()
    pending = [pointer]
    visited: set[str | Statement] = set()
    try:
        while pending:
            value = pending.pop().value
            if not isinstance(value, str | Statement) or value in visited:
                continue
            visited.add(value)
            if len(visited) > MAX_VISITED:
                return None
            if isinstance(value, Statement):
                pending += _pointer_sources(value)
                continue
            buffers = settled(value)
            if buffers is not None:
                targets |= buffers
            elif line := function.defining_line(value):
                pending += _pointer_sources(line.statement)
    except PointsAnywhere:
        return None
    return frozenset(targets)


def _pointer_sources(statement: Statement) -> tuple[TypedValue, ...]:
    """Return the operands from which the result may derive a pointer. Raise `PointsAnywhere` if that is unknown."""
    if statement.opcode in _TRANSPARENT:
        return statement.operands
    if statement.opcode == "getelementptr":
        return statement.operands[:1]
    if statement.opcode == "select":
        return statement.operands[1:]
    if statement.opcode in _NUMBERS:
        return ()
    raise PointsAnywhere
