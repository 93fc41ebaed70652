"""What is known of a function's blocks and loops, for all records alike."""

from dataclasses import dataclass

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Phi, Store
from poseidon_lab.ir.values import Operand, Value, integer


@dataclass(frozen=True)
class Filling:
    """A loop whose `counter` runs from 0 up to `count`, and which in each pass stores that element of an array."""

    header: int
    counter: Value
    count: Operand
    store: Store


class Structure:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.loops = cfg.loops(function)
        self.dominator = cfg.immediate_dominators(function)
        # This has, for each block, the block at which all paths from it meet.
        self.meeting = cfg.immediate_post_dominators(function)

    def values_in(self, labels: set[int]) -> list[Value]:
        return [value for value, home in self.function.home.items() if home in labels]

    def arrays_written_in(self, labels: set[int]) -> set[Operand]:
        return {store.pointer for store, _ in self._stores_in(labels)}

    def _stores_in(self, labels: set[int]) -> list[tuple[Store, int]]:
        blocks = (block for block in self.function.blocks if block.label in labels)
        return [
            (instr, block.label) for block in blocks for instr in block.instrs if isinstance(instr, Store)
        ]

    def fillings(self, header: int) -> list[Filling]:
        """Return a filling for each array that the loop fills and does not otherwise write."""
        body = self.loops[header]
        counted = self._counter_and_count(header)
        if counted is None:
            return []
        counter, count = counted
        (latch,) = body.intersection(counter.sources)
        stores = self._stores_in(body)
        fillings = []
        for store, label in stores:
            is_only_store = sum(other.pointer == store.pointer for other, _ in stores) == 1
            runs_once_a_pass = cfg.dominates(self.dominator, label, latch) and not self._is_nested(
                label, header
            )
            if store.index == counter.value and is_only_store and runs_once_a_pass and label != header:
                fillings.append(Filling(header, counter.value, count, store))
        return fillings

    def _is_nested(self, label: int, header: int) -> bool:
        """Whether the block lies in a loop inside the header's."""
        return any(label in body and body < self.loops[header] for body in self.loops.values())

    def _counter_and_count(self, header: int) -> tuple[Phi, Operand] | None:
        """Return the phi that counts a loop's passes from 0, and its limit, unless the loop has another way out."""
        function = self.function
        body = self.loops[header]
        branch = function.block[header].terminator
        exits = [label for label in body if not body.issuperset(function.block[label].successors)]
        if exits != [header] or not isinstance(branch, Branch) or branch.if_true not in body:
            return None
        test = function.definition_of(branch.condition)
        if test is None or test.op != "lt":
            return None
        phi = function.definition_of(test.args[0])
        count = test.args[1]
        is_invariant = not isinstance(count, Value) or function.home[count] not in body
        if (
            not isinstance(phi, Phi)
            or function.home[phi.value] != header
            or len(phi.args) != 2
            or not is_invariant
        ):
            return None
        first, following = sorted(phi.sources, key=lambda source: source in body)
        step = function.definition_of(phi.operand_from(following))
        counts_by_one = step is not None and step.op == "iadd" and set(step.args) == {phi.value, integer(1)}
        return (phi, count) if counts_by_one and phi.operand_from(first) == integer(0) else None
