"""A variable that holds different kinds of thing on different paths, such as one of two strings, or None or a number.

Where the paths meet it becomes a `OneOf`, which has each alternative and a run-time integer that selects one. From the
statement that reads it to the end of that block, the code is emitted once for each alternative.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.heap import Holder
from poseidon_lab.frontends.partial.interpreter.layouts import OnPath
from poseidon_lab.frontends.partial.interpreter.state import Edge, Interpreter
from poseidon_lab.frontends.partial.values import UNBOUND, MaybeBound, RunTime, Site
from poseidon_lab.frontends.python.values import Scalar, int_scalar
from poseidon_lab.ir.values import Operand, integer

# Each alternative takes a copy of the code that follows.
_MOST_ALTERNATIVES = 16


class Alternative(NamedTuple):
    value: Any
    is_unlikely: bool


@dataclass(frozen=True, eq=False)
class OneOf(RunTime, Holder):
    selector: Operand
    alternatives: Sequence[Alternative]
    # This is where the paths have met.
    site: Site

    def held(self) -> list[Any]:
        return [each.value for each in self.alternatives]

    def give_up(self, context: PassContext) -> NoReturn:
        """Start again without it, since it is used where no alternative can be chosen."""
        context.decide(context.decisions.without_alternatives, self.site)
        context.fail("which kind of thing this is depends on a run-time condition")


class Grouping:
    """Sorts the values that a slot has on several edges into groups that can each be merged."""

    def __init__(
        self, edges: Sequence[Edge], values: Sequence[OnPath], can_merge: Callable[..., Any]
    ) -> None:
        self._edges = edges
        self._values = values
        # Each group has, by the edge's position, the value and whether it is unlikely there.
        self._groups: list[dict[int, tuple[OnPath, bool]]] = []
        # This has, for each edge, the group of each of its alternatives.
        self._numbers: list[list[int]] = []
        for position, (edge, each) in enumerate(zip(edges, values)):
            alternatives: Sequence[Alternative] = [Alternative(each.value, is_unlikely=False)]
            if isinstance(each.value, OneOf):
                alternatives = each.value.alternatives
            self._numbers.append([])
            for value, is_unlikely in alternatives:
                member = OnPath(value, each.snapshot)
                number = self._group_for(position, member, can_merge)
                self._groups[number][position] = member, is_unlikely or edge.is_unlikely
                self._numbers[-1].append(number)

    def _group_for(self, position: int, value: OnPath, can_merge: Callable[..., Any]) -> int:
        for number, group in enumerate(self._groups):
            if position not in group and can_merge([*(each for each, _ in group.values()), value]):
                return number
        self._groups.append({})
        return len(self._groups) - 1

    @property
    def is_small(self) -> bool:
        return len(self._groups) <= _MOST_ALTERNATIVES

    def as_tuples(self, context: Interpreter) -> list[OnPath]:
        """Return, for each edge, a tuple of its selector and its value for each group, which may be UNBOUND."""
        tuples = []
        for position, each in enumerate(self._values):
            members = [group[position][0].value if position in group else UNBOUND for group in self._groups]
            tuples.append(OnPath((self._selector(context, position), *members), each.snapshot))
        return tuples

    def _selector(self, context: Interpreter, position: int) -> Scalar:
        builder = context.builder
        builder.current = self._edges[position].label
        first, *others = self._numbers[position]
        selector: Operand = integer(first)
        for inner, number in enumerate(others, start=1):
            is_selected = builder.operation("eq", self._values[position].value.selector, integer(inner))
            selector = builder.operation("select", is_selected, integer(number), selector)
        return int_scalar(selector)

    def one_of(self, merged: tuple[Any, ...], site: Site) -> OneOf:
        """Return the value for which the merged tuple stands."""
        selector, *members = merged
        alternatives = []
        for member, group in zip(members, self._groups):
            value = member.value if isinstance(member, MaybeBound) else member
            alternatives.append(Alternative(value, all(is_unlikely for _, is_unlikely in group.values())))
        return OneOf(selector.operand, alternatives, site)
