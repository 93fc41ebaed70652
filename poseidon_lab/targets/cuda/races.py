"""Finds out whether the threads of a launch interact through memory.

Two threads interact if they touch one element and at least one of them writes it. Until that first happens, a
launch computes just what its threads would compute one after another. So a watched run cannot miss the first race.
"""

from collections.abc import Set

from poseidon_lab.emit.cuda import THREAD
from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Branch, Instr, Load, Phi, Store, Touch
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Operand, integer

# This names an array of one integer, which becomes 1 if threads interact.
RACED = "(raced)"


def shadow_name(buffer: str) -> str:
    """Name the array of zeroed integers that records which thread has touched each element of a buffer."""
    return f"({buffer} shadow)"


def watched(phase: Function) -> Function:
    """Return the phase with race detection: a `Touch` and a check in front of each access to a buffer.

    The new function also takes the array `RACED`, and a shadow array for each buffer.
    """
    builder = Builder.extending(phase)
    thread = next(param.value for param in phase.params if param.name == THREAD)
    raced = builder.param(RACED, I64, rank=1, written=True).value
    shadows: dict[Operand, Operand] = {
        buffer.value: builder.param(shadow_name(buffer.name), I64, rank=1, written=True).value
        for buffer in phase.buffers
    }

    def instrument(instr: Instr) -> None:
        if isinstance(instr, Load | Store) and instr.pointer in shadows:
            operands = (shadows[instr.pointer], instr.index, thread, raced)
            builder.append(Touch(operands, writes=isinstance(instr, Store), location=instr.location))
            # A thread stops at a race, since what it would read next may send it into an endless loop.
            no_race = builder.operation("eq", builder.load(I64, raced, integer(0)), integer(0))
            builder.check(no_race, "threads interact")
        builder.append(instr)

    builder.copy(phase, instrument)
    return builder.finish(phase.name, phase.results)


def accesses_depend_on_data(function: Function) -> bool:
    """Tell whether floats or loaded values decide which elements of its buffers the function touches.

    If not, integer arguments and shapes alone decide it.
    """
    dependence = _DataDependence(function)
    buffers = {param.value for param in function.buffers}
    for block in function.blocks:
        for instr in block.instrs:
            if not isinstance(instr, Load | Store) or instr.pointer not in buffers:
                continue
            if block.label in dependence.blocks or instr.index in dependence.values:
                return True
    return False


class _DataDependence:
    """A taint analysis: it finds what depends on a float or on memory, through operands or through branches."""

    def __init__(self, function: Function) -> None:
        self.values: set[Operand] = {value for value in function.home if value.type.is_float}
        # A branch on one of the `values` decides whether these blocks run.
        self.blocks: set[int] = set()
        # Such a branch decides by which edge these blocks are entered, and so what their phis give.
        self._joins: set[int] = set()
        self._function = function
        self._post_dominators = cfg.post_dominators(function)
        # The sets only grow, so they are complete once a pass adds nothing.
        previous_size = None
        while self._size() != previous_size:
            previous_size = self._size()
            for block in function.blocks:
                self._propagate(block)

    def _size(self) -> int:
        return len(self.values) + len(self.blocks) + len(self._joins)

    def _propagate(self, block: Block) -> None:
        """Taint the block's results, and the blocks that its branch controls, by what is tainted so far."""
        for instr in block.instrs:
            is_chosen_by_data = isinstance(instr, Phi) and block.label in self._joins
            is_tainted = (
                isinstance(instr, Load) or is_chosen_by_data or not self.values.isdisjoint(instr.args)
            )
            if instr.result and is_tainted:
                self.values.add(instr.result)
        terminator = block.terminator
        if isinstance(terminator, Branch) and terminator.condition in self.values:
            reached_anyway = self._post_dominators[block.label] - {block.label}
            reached = _reached(self._function, block.label, reached_anyway)
            self._joins |= reached
            self.blocks |= reached - reached_anyway


def _reached(function: Function, start: int, stops: Set[int]) -> set[int]:
    """Return the blocks after `start`, up to and including the first of `stops` on each path."""
    reached: set[int] = set()
    pending = list(function.block[start].successors)
    while pending:
        label = pending.pop()
        if label not in reached and label not in stops:
            pending += function.block[label].successors
        reached.add(label)
    return reached
