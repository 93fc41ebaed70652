"""The variables that a loop of a tree carries, among them those that hand values to the code after a break."""

from collections.abc import Mapping
from typing import NamedTuple

from poseidon_lab.emit.numpy.tree import Carried, Node, Values, defined_in
from poseidon_lab.ir.instructions import (
    Select,
)
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import FALSE, TRUE, Operand, Value


class Exit(NamedTuple):
    """A way to go on: the truth value that says whether it is taken, and what it hands to its target's variables."""

    is_taken: Operand
    values: Mapping[Value, Operand | None]


class LoopVariables:
    """Gathers a loop's variables: its phis, and whatever its breaks hand to the code after it."""

    def __init__(
        self,
        values: Values,
        starts: Mapping[Value, Operand | None],
        following: Mapping[Value, Operand | None],
        head: list[Node],
        body: list[Node],
    ) -> None:
        self._values = values
        self._starts = dict(starts)
        self._following = dict(following)
        self._body = body
        self._inside = defined_in([*head, *body]) | starts.keys()
        self.finals = {value: values.new(value) for value in starts}
        # These phis hold a value for a break already, and can hold no other.
        self._claimed: set[Value] = set()
        self._flags: dict[Operand, Value] = {}

    def carried(self) -> list[Carried]:
        return [
            Carried(value, start, self._following[value], self.finals[value])
            for value, start in self._starts.items()
        ]

    def flag(self, condition: Operand) -> Value:
        """Return a value that says after the loop whether the condition held in its last pass."""
        if condition not in self._flags:
            self._flags[condition] = self._added(self._values.new(TRUE, "stopped"), FALSE, condition)
        return self._flags[condition]

    def exit_for(self, taken: Exit, at_end: Exit | None) -> Exit:
        """Return a break as seen after the loop. `at_end` is the test's exit, if that has the same target."""
        values = {}
        for key, operand in taken.values.items():
            partner = at_end.values[key] if at_end else None
            values[key] = self._handed_out(key, operand, partner, taken.is_taken)
        return Exit(self.flag(taken.is_taken), values)

    def _handed_out(
        self, key: Value, operand: Operand | None, partner: Operand | None, is_taken: Operand
    ) -> Operand | None:
        """Return what has the operand's value after a break. If it can, that is the phi that the test's exit gives."""
        if operand is None or operand not in self._inside:
            return operand
        for phi, following in self._following.items():
            if following == operand:
                self._claimed.add(phi)
                return self.finals[phi]
        # An integer is left alone, since it may be a counter.
        is_free = isinstance(partner, Value) and partner in self._starts and partner not in self._claimed
        if isinstance(partner, Value) and is_free and partner.type is not I64:
            self._claimed.add(partner)
            chosen = self._values.new(partner)
            self._body.append(Select((is_taken, operand, self._following[partner] or operand), chosen))
            self._following[partner] = chosen
            return self.finals[partner]
        return self._added(self._values.new(key), None, operand)

    def _added(self, value: Value, start: Operand | None, following: Operand) -> Value:
        self._starts[value] = start
        self._following[value] = following
        self.finals[value] = self._values.new(value)
        return self.finals[value]
