"""The loops of a function, and the questions about control flow that raising them to terms asks."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Comparison, Instr, IntegerOperation
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, Value, integer

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_SWAPPED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# An imported comparison of unsigned integers flips this bit of both, and compares them with a sign.
_SIGN_BIT = -(2**63)


class Place(NamedTuple):
    """The point just before an instruction, which is given by its block and its position there."""

    block: int
    position: int


@dataclass(frozen=True)
class CountedLoop:
    """A loop that tests a counter against a fixed limit before each pass, and has no other way out."""

    header: int
    preheader: int
    latch: int
    # This block is reached from the header alone, when the loop ends.
    after: int
    counter: Value
    start: Operand
    step: int
    # The counter plus the offset is compared with the limit. An imported pointer has its array's address as offset.
    offset: int
    limit: Operand
    # Whether a pass is made with the counter at the limit.
    includes_limit: bool
    is_unsigned: bool


class Loops:
    """Knows the loops of one function. A loop is given by the label of its header."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.bodies = cfg.loops(function)
        self.predecessors = cfg.predecessors(function)
        self.dominator = cfg.immediate_dominators(function)
        described = {header: self._described(header) for header in self.bodies}
        self.counted = {header: loop for header, loop in described.items() if loop}

    def around(self, label: int) -> list[int]:
        """Return the loops that hold the block, the outermost first."""
        return self._around[label]

    @cached_property
    def _around(self) -> dict[int, list[int]]:
        around: dict[int, list[int]] = {label: [] for label in self.function.block}
        for header, body in self.bodies.items():
            for label in body:
                around[label].append(header)
        return around

    def place_of(self, instr: Instr) -> Place:
        return self._places[id(instr)]

    @cached_property
    def _places(self) -> dict[int, Place]:
        # Equal instructions may stand in several places, so they are told apart by identity.
        return {
            id(instr): Place(block.label, position)
            for block in self.function.blocks
            for position, instr in enumerate(block.instrs)
        }

    def dominates(self, upper: int, lower: int) -> bool:
        return cfg.dominates(self.dominator, upper, lower)

    def runs_in_every_pass(self, label: int, header: int) -> bool:
        return header in self.counted and self.dominates(label, self.counted[header].latch)

    def leads_to(self, source: Place, target: Place, avoiding: Container[int] = ()) -> bool:
        """Whether a path goes from one place to the other without entering any of the blocks to avoid."""
        if source.block == target.block and source.position < target.position:
            return True
        reached = set()
        pending = list(self.function.block[source.block].successors)
        while pending:
            label = pending.pop()
            if label not in reached and label not in avoiding:
                reached.add(label)
                pending += self.function.block[label].successors
        return target.block in reached

    def is_invariant(self, operand: Operand, header: int) -> bool:
        """Whether the operand is defined outside the loop, or is an integer that is computed from such values."""
        if isinstance(operand, Const) or self.function.home[operand] not in self.bodies[header]:
            return True
        instr = self.function.definition[operand]
        return isinstance(instr, IntegerOperation) and all(
            self.is_invariant(arg, header) for arg in instr.args
        )

    def step_of(self, phi: Value, header: int, latch: int) -> Operand | None:
        """Return what each pass adds to an integer phi of the header, if that is the same in all passes."""
        carried = next(each for each in self.function.block[header].phis if each.result == phi)
        update = self.function.definition_of(carried.operand_from(latch))
        if not update or update.op != "iadd" or phi not in update.args:
            return None
        step = update.args[1] if update.args[0] == phi else update.args[0]
        return step if self.is_invariant(step, header) else None

    def _described(self, header: int) -> CountedLoop | None:
        body = self.bodies[header]
        block = self.function.block[header]
        branch = block.terminator
        exits = [
            (label, to) for label in body for to in self.function.block[label].successors if to not in body
        ]
        if len(exits) != 1 or exits[0][0] != header or len(self.predecessors[header]) != 2:
            return None
        after = exits[0][1]
        preheader, latch = self.predecessors[header]
        assert isinstance(branch, Branch)
        test = self.function.definition_of(branch.condition)
        if len(self.predecessors[after]) != 1 or latch == header or not isinstance(test, Comparison):
            return None

        comparison = _NEGATED[test.op] if branch.if_true == after else test.op
        counter, limit = test.args
        unsigned_counter = self._without_flipped_sign(counter)
        unsigned_limit = self._without_flipped_sign(limit)
        is_unsigned = False
        if unsigned_counter and unsigned_limit:
            counter, limit = unsigned_counter, unsigned_limit
            is_unsigned = True
        if self.is_invariant(counter, header):
            counter, limit = limit, counter
            comparison = _SWAPPED[comparison]
        counter, offset = self._without_offset(counter)
        phi = next((phi for phi in block.phis if phi.result == counter), None)
        if phi is None or not self.is_invariant(limit, header):
            return None
        step = self.step_of(phi.value, header, latch)
        if not isinstance(step, Const) or not _approaches(int(step.value), comparison):
            return None
        start = phi.operand_from(preheader)
        # An unsigned start that has wrapped round makes no pass, although it is negative here. An address cannot wrap.
        if is_unsigned and not offset and not (isinstance(start, Const) and start.value >= 0):
            return None
        return CountedLoop(
            header=header,
            preheader=preheader,
            latch=latch,
            after=after,
            counter=phi.value,
            start=start,
            step=int(step.value),
            offset=offset,
            limit=limit,
            includes_limit=comparison in ("le", "ge"),
            is_unsigned=is_unsigned,
        )

    def _without_offset(self, operand: Operand) -> tuple[Operand, int]:
        addition = self.function.definition_of(operand)
        if addition and addition.op == "iadd" and isinstance(addition.args[1], Const):
            return addition.args[0], int(addition.args[1].value)
        return operand, 0

    def _without_flipped_sign(self, operand: Operand) -> Operand | None:
        if isinstance(operand, Const):
            # Clang makes the test against a constant limit unsigned, and the limit's flip has been folded.
            is_flipped = operand.type is I64 and operand.value < 0
            return integer(int(operand.value) - _SIGN_BIT) if is_flipped else None
        flip = self.function.definition_of(operand)
        if flip and flip.op == "ixor" and isinstance(flip.args[1], Const) and flip.args[1].value == _SIGN_BIT:
            return flip.args[0]
        return None


def _approaches(step: int, comparison: str) -> bool:
    """Whether a counter with this step comes to fail its comparison with the limit."""
    if comparison == "ne":
        return abs(step) == 1
    if comparison in ("lt", "le"):
        return step > 0
    return comparison in ("gt", "ge") and step < 0
