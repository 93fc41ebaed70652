"""Runs a nest of loops symbolically for given integers, a whole range of passes at a time.

A pass is one iteration of a loop, and a counter is a symbol for a pass's number.

A pass is run once with a counter in place of its number, and then stands for as many passes as take the same
path. So the work depends on the code and not on the sizes, and an unrolled loop, its remainder and an edge tile
are just further ranges. This is symbolic execution with loop summaries: see Godefroid and Luchaup, "Automatic
partial loop summarization in dynamic test generation" (2011).

An index such as `thread % 16` is affine for only 16 passes at a time. Where that happens, the walk starts again
and takes the loop's passes in groups of 16: an inner counter runs through a group, and an outer one through the
groups. Groups can be grouped in turn, and each such grouping is a level.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Jump, Phi, Tick
from poseidon_lab.ir.nests import Edge, LoopNest
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.products.recognition.affine import Affine
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.pass_ranges import PassRange, increment
from poseidon_lab.products.recognition.state import SymbolicState
from poseidon_lab.products.recognition.stores import SymbolicStore
from poseidon_lab.products.recognition.sums import Sum, Term

# Where no pass can stand for the next, the walk runs every one. This limit bounds the time spent on such a nest.
_MAX_INSTRUCTIONS = 100_000
# No block has this label. It stands for the function's caller, at either end of an edge.
_CALLER = -1


@dataclass(frozen=True)
class NestSummary:
    """What a nest does for one set of integers."""

    stores: list[SymbolicStore]
    # How often each block runs.
    block_visits: Mapping[int, int]
    # The header of the loop whose passes each counter counts.
    loop_of_counter: Mapping[int, int]


def summarise(nest: LoopNest, integers: Mapping[Value, int]) -> NestSummary:
    """Run a nest symbolically, with these values of its integer inputs, and return what it does.

    The nest must have no `obstacle`. Raise `NotAProduct` if it does something that no matrix product does.
    """
    return _Walk(nest, integers).run()


class _Regroup(Exception):
    """A loop's passes turned out to come in groups, as threads do in blocks, so the walk must start again."""


class _RangeEnd(NamedTuple):
    # The last edge that the range took, and how many passes or groups it had.
    edge: Edge
    extent: int


@dataclass(frozen=True)
class _OpenRange:
    """A range whose symbolic pass is being run, and what was set aside when that pass began."""

    header: int
    counter: int
    # For each integer that the loop carries: its form as the pass began, and the step that is guessed for it.
    entered: Mapping[Value, Affine]
    steps: Mapping[Value, int]
    # What each float that the loop carries held before the range.
    initial: Mapping[Value, Sum]
    earlier_stores: list[SymbolicStore]
    earlier_visits: Counter[int]
    first_assumption: int
    start_time: int


class _Walk:
    """The symbolic run of one nest, for one set of integer inputs."""

    def __init__(self, nest: LoopNest, integers: Mapping[Value, int]) -> None:
        self._nest = nest
        self._function = nest.function
        self._integers = integers
        self._loops = cfg.loops(nest.function)
        # The sizes of each loop's groups, from the innermost level out.
        self._group_sizes: dict[int, list[int]] = {header: [] for header in self._loops}
        phis = [phi for header in self._loops for phi in nest.function.block[header].phis]
        self._guessed_steps = {phi.value: _likely_step(nest.function, phi) for phi in phis}
        self._counters = itertools.count()
        self._loop_of_counter: dict[int, int] = {}
        self._instructions_run = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Forget what has been computed, but keep the groups and the steps that have been learnt."""
        self._state = SymbolicState(self._function, self._integers, self._regroup)
        self._visits: Counter[int] = Counter()
        # These counters run through a loop's highest level, so their passes can still be grouped.
        self._top_level_counters: set[int] = set()

    def run(self) -> NestSummary:
        """Walk through the whole nest, starting again whenever a loop's passes turn out to come in groups."""
        is_whole_function = self._nest.header is None
        entry = Edge(_CALLER, self._function.blocks[0].label) if is_whole_function else self._nest.entry
        while True:
            try:
                self._follow(entry, loop=None)
            except _Regroup:
                self._start_afresh()
            else:
                return NestSummary(self._state.stores, self._visits, self._loop_of_counter)

    def _regroup(self, counter: int, step: int, divisor: int) -> None:
        """Group a loop's passes and raise `_Regroup`, because `divisor` does not divide the `step` of its counter.

        The groups are of the least size for which it divides a whole group's step. Nothing happens if the counter
        already runs within a group.
        """
        if counter in self._top_level_counters:
            group_size = divisor // math.gcd(step, divisor)
            self._group_sizes[self._loop_of_counter[counter]].append(group_size)
            raise _Regroup

    def _follow(self, edge: Edge, loop: int | None) -> Edge:
        """Run the blocks from `edge` on, and return the edge that ends a pass of the loop whose header is `loop`.

        If `loop` is None, run to the edge that leaves the nest. Each edge within the loop or nest sets its target's
        phis.
        """
        blocks = self._nest.blocks if loop is None else self._loops[loop]
        while edge.target in blocks:
            copies = self._function.block[edge.target].edge_copies(edge.source)
            self._state.values |= {phi: self._state.get(source) for phi, source in copies}
            if edge.target == loop:
                break
            label = edge.target
            edge = self._run_loop(label) if label in self._loops else self._run_block(label)
        return edge

    def _run_block(self, label: int) -> Edge:
        """Execute a block whose phis have their values, and return the edge that it leaves by."""
        block = self._function.block[label]
        end = block.terminator
        self._visits[label] += 1
        self._instructions_run += len(block.instrs)
        if self._instructions_run > _MAX_INSTRUCTIONS:
            raise NotAProduct(
                "its bounds or indices do not move in equal steps, as in a triangle", end.location
            )
        for instr in block.instrs[:-1]:
            if not isinstance(instr, Phi | Tick):
                self._state.execute(instr)
        match end:
            case Jump():
                return Edge(label, end.target)
            case Branch():
                return Edge(label, end.if_true if self._state.is_true(end.condition) else end.if_false)
        return Edge(label, _CALLER)

    def _run_loop(self, header: int) -> Edge:
        """Run range after range until the loop is left, and return the edge that leaves it."""
        while True:
            edge, _ = self._run_range(header, level=len(self._group_sizes[header]), limit=None)
            if edge.target != header:
                return edge

    def _run_pass(self, header: int) -> Edge:
        """Run one pass of a loop whose phis have their values, and return the edge that ends it."""
        return self._follow(self._run_block(header), loop=header)

    def _run_group(self, header: int, level: int) -> Edge:
        """Run one group of passes at `level`, as ranges of the level below, and return the last edge taken.

        The group is cut short if the loop ends.
        """
        remaining = self._group_sizes[header][level - 1]
        while True:
            edge, extent = self._run_range(header, level - 1, limit=remaining)
            remaining -= extent
            if not remaining or edge.target != header:
                return edge

    def _run_range(self, header: int, level: int, limit: int | None) -> _RangeEnd:
        """Run one pass symbolically, and let it stand for as many passes as behave alike, up to `limit`.

        Above level 0, whole groups take the place of passes. Only a loop's highest level has no `limit`.
        """
        opened = self._open_range(header, level)
        if limit is None:
            self._top_level_counters.add(opened.counter)
        edge = self._run_group(header, level) if level else self._run_pass(header)
        has_left_loop = edge.target != header
        extent = 1 if has_left_loop else self._extent(opened, level, limit)
        self._close_range(opened, extent, has_left_loop=has_left_loop)
        return _RangeEnd(edge, extent)

    def _open_range(self, header: int, level: int) -> _OpenRange:
        """Give the loop's phis their values in an arbitrary pass, and start to collect that pass's effects apart.

        An integer moves by its guessed step for each value of a new counter. A float becomes an unknown.
        """
        state = self._state
        counter = next(self._counters)
        self._loop_of_counter[counter] = header
        passes_per_group = math.prod(self._group_sizes[header][:level])
        phis = [phi.value for phi in self._function.block[header].phis]
        steps = {phi: self._guessed_steps[phi] * passes_per_group for phi in phis if not phi.type.is_float}
        opened = _OpenRange(
            header=header,
            counter=counter,
            entered={phi: state.integer(phi).advancing(counter, step) for phi, step in steps.items()},
            steps=steps,
            initial={phi: state.sum(phi) for phi in phis if phi.type.is_float},
            earlier_stores=state.stores,
            earlier_visits=self._visits,
            first_assumption=len(state.assumptions.nonnegative),
            start_time=state.clock,
        )
        state.values.update(opened.entered)
        state.values.update({phi: (Term(carried=phi),) for phi in opened.initial})
        state.stores = []
        self._visits = Counter()
        return opened

    def _extent(self, opened: _OpenRange, level: int, limit: int | None) -> int:
        """Return how many passes the symbolic pass that was just run stands for.

        If an integer's step was guessed wrong, that is 1, and at level 0 the guesses are corrected. Raise
        `NotAProduct` if nothing ends the loop.
        """
        moves = {phi: self._state.integer(phi).minus(entered) for phi, entered in opened.entered.items()}
        if any(moves[phi] != Affine(step) for phi, step in opened.steps.items()):
            if level == 0:
                self._guessed_steps |= {phi: move.start for phi, move in moves.items()}
            return 1
        extent = self._state.assumptions.longest(opened.counter, opened.first_assumption, limit)
        if extent is None:
            location = self._function.block[opened.header].terminator.location
            raise NotAProduct("a loop does not count up to a limit", location)
        return extent

    def _close_range(self, opened: _OpenRange, extent: int, *, has_left_loop: bool) -> None:
        """Bring the state to where it is after `extent` passes like the one just run."""
        state = self._state
        passes = PassRange(
            counter=opened.counter,
            extent=extent,
            initial=opened.initial,
            increments={phi: increment(phi, state.sum(phi), opened.initial) for phi in opened.initial},
            start_time=opened.start_time,
            period=state.clock - opened.start_time,
        )
        # The next pass needs only the phis, but the code after the loop may use any of the loop's values.
        if has_left_loop:
            body = self._loops[opened.header]
            live = [value for value in state.values if self._function.home[value] in body]
        else:
            live = [*opened.entered, *opened.initial]
        for value in live:
            self._advance_to_end(value, passes)
        state.assumptions.close(opened.counter, opened.first_assumption, extent)
        state.clock = opened.start_time + passes.period * extent
        state.stores = passes.with_stores(opened.earlier_stores, state.stores)
        repeated = Counter({label: count * extent for label, count in self._visits.items()})
        self._visits = opened.earlier_visits + repeated

    def _advance_to_end(self, value: Value, passes: PassRange) -> None:
        """Replace a value of the symbolic pass by what it is at the end of the range."""
        state = self._state
        if not value.type.is_float:
            state.values[value] = state.integer(value).at(passes.counter, passes.last)
        elif passes.extent == 1:
            state.values[value] = passes.in_last_pass(state.sum(value))
        else:
            state.values[value] = passes.running_sum(value, passes.extent)


def _likely_step(function: Function, phi: Phi) -> int:
    """Guess what each pass adds to a phi. A wrong guess costs one more range, and is then put right."""
    for user in function.users[phi.value]:
        if user.op == "iadd" and user.result in phi.args and isinstance(user.args[1], Const):
            return int(user.args[1].value)
    return 0
