"""`lab.strict`, and the marks that it leaves on operations."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import STRICT, Operand, Value
from poseidon_lab.ir.operators import OPERATORS

T = TypeVar("T")


def strict(value: T) -> T:
    """In a kernel, keep every operation that computes `value` exactly as it is written.

    That takes in the variables that the expression reads, back to an argument, an array, or a point
    where branches or a loop's passes meet. In plain Python it returns `value`.
    """
    return value


def mark_strict(builder: Builder, results: Iterable[Operand]) -> None:
    cone: set[Operand] = set()
    pending = list(results)
    while pending:
        operand = pending.pop()
        instr = builder.definition.get(operand) if isinstance(operand, Value) else None
        if instr and operand not in cone and instr.op not in ("phi", "load"):
            cone.add(operand)
            pending += instr.args
    for instrs in builder.blocks.values():
        instrs[:] = [
            replace(i, flags=i.flags | {STRICT}) if i.op in OPERATORS and i.result in cone else i
            for i in instrs
        ]
