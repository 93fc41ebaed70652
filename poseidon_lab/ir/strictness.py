"""`lab.strict`, and the marks that it leaves on operations."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.instructions import STRICT, Load, Operation, Phi
from poseidon_lab.ir.values import Operand, Value

T = TypeVar("T")


def strict(value: T) -> T:
    """In a kernel, keep every operation that computes `value` exactly as it is written.

    This includes the operations behind the variables that the expression reads, back to an argument, an
    array, or a place where branches or a loop's passes meet. In plain Python, `strict` returns `value`.

    >>> def lost_in_sum(a, b):
    ...     return lab.strict(b - ((a + b) - a))
    >>> lab.explore(lost_in_sum, {"a": (1, 2), "b": (0, 1e-3)}, atol=1e-20).candidates.empty
    True
    """
    return value


def mark_strict(builder: Builder, results: Iterable[Operand]) -> None:
    """Flag as strict the operations that have been emitted to compute these results."""
    cone = _cone(builder, results)
    for instrs in builder.blocks.values():
        for position, instr in enumerate(instrs):
            if isinstance(instr, Operation) and instr.result in cone:
                instrs[position] = replace(instr, flags=instr.flags | {STRICT})


def _cone(builder: Builder, results: Iterable[Operand]) -> set[Value]:
    """The results and the values that they are computed from, up to but without arguments, phis and loads."""
    cone: set[Value] = set()
    pending = list(results)
    while pending:
        operand = pending.pop()
        if not isinstance(operand, Value) or operand in cone:
            continue
        instr = builder.definition.get(operand)
        if instr and not isinstance(instr, Phi | Load):
            cone.add(operand)
            pending += instr.args
    return cone
