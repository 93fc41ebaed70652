"""Which buffers a pointer may point into."""

from collections.abc import Callable
from typing import Any, TypeVar

from poseidon_lab.frontends.llvm.module import Definition
from poseidon_lab.frontends.llvm.syntax import BINARY, Statement, Typed

MAX_VISITED = 256
_TRANSPARENT = {*BINARY, "bitcast", "addrspacecast", "inttoptr", "ptrtoint", "ptrtoaddr", "freeze", "phi"}
# What these give is a number, even if it has 64 bits.
_NUMBERS = {"zext", "sext", "fptosi", "fptoui"}

T = TypeVar("T")


class Unknown(Exception):
    """The pointer may point anywhere."""


def trace(
    start: Typed, function: Definition, known: Callable[[str], frozenset[T] | None]
) -> frozenset[T] | None:
    """Follows offsets, selects, phis and round trips through integers. None means any buffer.

    `known` gives the buffers of a name whose answer is settled, and None for a name to look into.
    A search that ends early answers None too: part of the set would claim an independence that may not hold.
    """
    found: set[T] = set()
    pending: list[Any] = [start.value]
    visited: set[Any] = set()
    try:
        while pending:
            value = pending.pop()
            if not isinstance(value, str | Statement) or value in visited:
                continue
            visited.add(value)
            if len(visited) > MAX_VISITED:
                raise Unknown
            if isinstance(value, str) and (buffers := known(value)) is not None:
                found |= buffers
            elif isinstance(value, Statement) or value in function.lines:
                pending += _sources(
                    value if isinstance(value, Statement) else function.lines[value].statement
                )
    except Unknown:
        return None
    return frozenset(found)


def _sources(statement: Statement) -> list[Any]:
    values = [operand.value for operand in statement.operands]
    if statement.opcode in _TRANSPARENT:
        return values
    if statement.opcode in ("getelementptr", "select"):
        return values[:1] if statement.opcode == "getelementptr" else values[1:]
    if statement.opcode in _NUMBERS:
        return []
    raise Unknown
