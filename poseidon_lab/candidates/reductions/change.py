"""The kind of change that gives a kernel new loops."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.change import Change, Index, Region, Stage
from poseidon_lab.ir import stored
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.values import Value


@dataclass(frozen=True, eq=False)
class Restructuring(Change):
    """Puts another function in the place of the canonical body. What the two have in common has the same ids."""

    tag: ClassVar[str] = "restructure"
    stage: ClassVar[Stage] = Stage.LOOPS
    canonical: Function
    function: Function
    visits: Mapping[int, float]

    @cached_property
    def region(self) -> Region:
        """The values that are gone, or that have other operands."""
        before = self.canonical.definition
        after = self.function.definition
        touched = {
            value for value, instr in before.items() if value not in after or after[value].args != instr.args
        }
        return Region(frozenset(touched), noun="loops")

    @property
    def block_visits(self) -> Mapping[int, float]:
        return self.visits

    def apply(self, function: Function) -> Function:
        return self.function

    def describe_operations(self, remaining: Container[Value]) -> Mapping[Value, str]:
        operations = [instr.value for instr in self.canonical.instructions() if isinstance(instr, Operation)]
        return {
            value: "rewritten with its loop" for value in operations if value not in self.function.definition
        }

    def write(self, index: Index) -> list[Any]:
        return [stored.write_function(self.function), list(self.visits.items())]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        function, visits = fields
        return cls(
            index.function, stored.read_function(function), {int(label): float(n) for label, n in visits}
        )
