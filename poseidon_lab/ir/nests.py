"""Loop nests as regions of a function, which can be jumped round or have a call put in front of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Instr, Jump, Phi
from poseidon_lab.ir.routines import DECLINED, Routine
from poseidon_lab.ir.subgraphs import inputs_of
from poseidon_lab.ir.values import Location, Value, integer


class Edge(NamedTuple):
    """An edge of the control-flow graph, by the labels of its two blocks."""

    source: int
    target: int


@dataclass(frozen=True)
class Obstacle:
    """Why a nest cannot be cut out of its function. The reason is a clause in which "it" is the nest."""

    reason: str
    location: Location | None = None


@dataclass(frozen=True, eq=False)
class LoopNest:
    """The loop at `header` with all the loops inside it. If `header` is None, it is the whole function."""

    function: Function
    header: int | None

    def __reduce__(self) -> tuple[type[Self], tuple[Function, int | None]]:
        # The cached properties are left out of a pickle.
        return type(self), (self.function, self.header)

    @cached_property
    def blocks(self) -> frozenset[int]:
        """The labels of the nest's blocks."""
        if self.header is None:
            return frozenset(self.function.block)
        return frozenset(cfg.loops(self.function)[self.header])

    @cached_property
    def instrs(self) -> list[Instr]:
        """The nest's instructions, in program order."""
        blocks = [block for block in self.function.blocks if block.label in self.blocks]
        return [instr for block in blocks for instr in block.instrs]

    @cached_property
    def values(self) -> frozenset[Value]:
        """The values that the nest defines."""
        return frozenset(instr.result for instr in self.instrs if instr.result)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The values that the nest uses and does not define."""
        return inputs_of(self.instrs)

    @cached_property
    def entries(self) -> list[Edge]:
        """The edges that lead into the nest."""
        return [edge for edge in self._crossing_edges() if edge.target in self.blocks]

    @cached_property
    def exits(self) -> list[Edge]:
        """The edges that lead out of the nest."""
        return [edge for edge in self._crossing_edges() if edge.source in self.blocks]

    @property
    def entry(self) -> Edge:
        """The edge into a loop that is known to have only one, as a loop with no obstacle has."""
        (edge,) = self.entries
        return edge

    @property
    def exit(self) -> Edge:
        """The edge out of a loop that is known to have only one, as a loop with no obstacle has."""
        (edge,) = self.exits
        return edge

    def _crossing_edges(self) -> list[Edge]:
        """The edges that have one end inside the nest and the other outside."""
        edges = [Edge(block.label, target) for block in self.function.blocks for target in block.successors]
        return [edge for edge in edges if (edge.source in self.blocks) != (edge.target in self.blocks)]

    @cached_property
    def obstacle(self) -> Obstacle | None:
        """Why other code could not stand in for the nest, or None if it could.

        It could if the nest has one way in and one way out, and leaves all its results in memory.
        """
        function = self.function
        if self.header is None:
            return Obstacle("it also returns a number") if function.results else None
        if len(self.exits) != 1:
            return Obstacle("its loop can be left early")
        if len(self.entries) != 1 or not isinstance(function.block[self.entry.source].terminator, Jump):
            return Obstacle("its loop can be entered in several ways")
        if escaping := self._first_used_outside():
            name = function.names.get(escaping.value.id, "a value")
            return Obstacle(f"its loops also compute {name}, which is used after them", escaping.location)
        return None

    def _first_used_outside(self) -> Instr | None:
        """Find the first of the nest's instructions whose result is used outside the nest."""
        # Equal instructions may stand inside and outside the nest, so they are told apart by identity.
        inside = {id(instr) for instr in self.instrs}
        for instr in self.instrs:
            if instr.result and any(id(user) not in inside for user in self.function.users[instr.result]):
                return instr
        return None


class NestRoutine(Routine, Protocol):
    """A routine that takes a nest's inputs, and either does the nest's work or declines to."""

    @property
    def nest(self) -> LoopNest: ...

    @property
    def location(self) -> Location | None:
        """The line of source that the call stands for."""

    @property
    def failure_message(self) -> str:
        """The message with which the kernel stops if the routine fails."""


def skip(builder: Builder, nest: LoopNest) -> None:
    """Jump round a loop that has no obstacle, in a builder that is editing the loop's function."""
    before = nest.entry.source
    last, after = nest.exit
    builder.blocks[before][-1] = Jump(target=after)
    builder.rename_predecessor(after, last, before)


def with_calls(function: Function, routines: Sequence[NestRoutine]) -> Function:
    """Call each routine in front of its nest, which then runs only if the routine declines.

    None of the nests may have an obstacle. The function's blocks and values keep their labels and ids.
    """
    if not routines:
        return function
    builder = Builder.editing(function)
    new_entry = builder.current
    layout = list(function.block)
    for routine in routines:
        nest = routine.nest
        if nest.header is None:
            # The routine stands for the whole function: it is called in a new entry, and skips to the return.
            old_entry = layout[0]
            old_exit = layout[-1]
            after = _split_off_return(builder, old_exit)
            _emit_call(builder, routine, Edge(new_entry, old_entry), after)
            layout = [new_entry, *layout, after]
        else:
            _open_bypass(builder, nest)
            _emit_call(builder, routine, nest.entry, nest.exit.target)
    return replace(function, blocks=tuple(Block(label, tuple(builder.blocks[label])) for label in layout))


def _split_off_return(builder: Builder, label: int) -> int:
    """Move the return that ends a block into a new block of its own, and return the new block's label."""
    returning = builder.new_block()
    builder.blocks[returning].append(builder.blocks[label].pop())
    builder.blocks[label].append(Jump(target=returning))
    return returning


def _open_bypass(builder: Builder, nest: LoopNest) -> None:
    """Take away the jump into a loop, and let the phis after the loop accept an edge that goes round it."""
    before = nest.entry.source
    last, after = nest.exit
    builder.blocks[before].pop()
    instrs = builder.blocks[after]
    for position, instr in enumerate(instrs):
        if isinstance(instr, Phi):
            instrs[position] = instr.with_incoming(before, instr.operand_from(last))


def _emit_call(builder: Builder, routine: NestRoutine, entry: Edge, after: int) -> None:
    """End the block `entry.source` with a call of the routine, and a branch on the routine's status.

    The kernel stops if the routine fails. It goes on to the block `after` if the work is done, and into the nest at
    `entry.target` if the routine declines.
    """
    builder.current = entry.source
    builder.location = routine.location
    status = builder.call(routine, *routine.nest.inputs)
    builder.check(builder.operation("ge", status, integer(DECLINED)), routine.failure_message)
    builder.branch_to(builder.operation("gt", status, integer(DECLINED)), after, entry.target)
