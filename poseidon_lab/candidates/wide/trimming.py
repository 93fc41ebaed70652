"""Finds which of a widening's operations can stay narrow, by trying them.

Adjoints would not tell, since they come from values that have lost their digits. So the kernel is compiled once with a
switch for each operation, and groups of operations are switched to their own format for as long as the results stay
accurate. A group that spoils them is halved, as in delta debugging (Rubio-González and others, "Precimonious", 2013).
"""

import heapq
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.wide.change import Widening
from poseidon_lab.candidates.wide.slices import Slice
from poseidon_lab.candidates.wide.widening import Twinning
from poseidon_lab.candidates.wide.words import words_of
from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Instr, Load, Operation
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import I64, Array
from poseidon_lab.ir.values import Value, integer
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.progress import pulse
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

# This argument has a 1 for each switch that is set to narrow. Names in parentheses cannot be a user's.
_SWITCHES = "(narrow)"
# The search stops after this many runs. More would find a few more narrow operations in a large kernel.
_MOST_RUNS = 64
# A run takes this share of the sample, but at least so many points.
_SHARE_OF_SAMPLE = 1 / 8
_FEWEST_POINTS = 8
# Narrow operations may add this many bits to the mean error, which is about what the last few roundings add.
ALLOWED_BITS = 0.6
# They may also raise the largest error to this many times what it was, or than one ULP.
_ALLOWED_GROWTH_OF_WORST = 4
# A wide function takes about as long as this many wide additions.
_WEIGHT_OF_A_FUNCTION = 20
# Decisions that follow the twins may take more passes of a loop than those as written.
_STEPS_FACTOR = 16


def trimmed(whole: Widening, sample: Sample, metric: Metric, profile: Profile) -> Widening | None:
    """Return a widening of fewer operations that is nearly as accurate, or None if none is found."""
    count = max(_FEWEST_POINTS, int(sample.points.count * _SHARE_OF_SAMPLE))
    sample = sample.take(np.arange(min(count, sample.points.count)))
    probe = _Probe(whole, sample, metric)
    bits, ulps = probe.errors(narrow=())

    def is_accurate(errors: tuple[float, float]) -> bool:
        return errors[0] <= bits + ALLOWED_BITS and errors[1] <= _ALLOWED_GROWTH_OF_WORST * max(ulps, 1)

    def weight(value: Value) -> float:
        instr = whole.function.definition.get(value)
        is_function = isinstance(instr, Operation) and OPERATORS[instr.op].is_libm_call
        visits = visits_per_call(profile, whole.function.home[value])
        return visits * (_WEIGHT_OF_A_FUNCTION if is_function else 1)

    def trim(change: Widening, probe: _Probe) -> Widening:
        narrow = _largest_passing_subset(probe.switches, weight, lambda some: is_accurate(probe.errors(some)))
        return replace(change, narrow=frozenset(narrow))

    found = [whole, trim(whole, probe)]
    if probe.slice.followed:
        unfollowing = replace(whole, follows_decisions=False)
        probe = _Probe(unfollowing, sample, metric)
        if is_accurate(probe.errors(narrow=())):
            found.append(trim(unfollowing, probe))
    # A sample may miss a rare flip of a decision, so the decisions go on following unless that costs wide operations.
    shortest = min(found, key=lambda change: len(change.operations))
    return None if shortest is whole else shortest


def _largest_passing_subset(
    values: Sequence[Value], weight: Callable[[Value], float], passes_with: Callable[[set[Value]], bool]
) -> set[Value]:
    """Gather groups of neighbouring values for as long as the test passes. The heaviest group is tried first."""
    chosen: set[Value] = set()
    queue: list[tuple[float, int, int]] = []

    def enqueue(start: int, stop: int) -> None:
        if start < stop:
            heapq.heappush(queue, (-sum(map(weight, values[start:stop])), start, stop))

    enqueue(0, len(values))
    for _ in range(_MOST_RUNS):
        if not queue:
            break
        _, start, stop = heapq.heappop(queue)
        if passes_with(chosen.union(values[start:stop])):
            chosen.update(values[start:stop])
        elif stop - start > 1:
            middle = (start + stop) // 2
            enqueue(start, middle)
            enqueue(middle, stop)
    return chosen


class _Probe:
    """A widened kernel with a switch for each operation that rounds, and for each array."""

    def __init__(self, change: Widening, sample: Sample, metric: Metric) -> None:
        function = change.function
        self.slice = change.slice_in(function)
        self.switches = [value for value in function.home if _can_be_switched(value, function, self.slice)]
        self._sample = sample
        self._metric = metric
        switched = _Switching(change, self.slice, self.switches).run()
        self._program = CpuProgram(passes.tidy(switched), optimize=False)

    def errors(self, narrow: Collection[Value]) -> tuple[float, float]:
        """Return the mean bits and the most ULPs of error, with these values narrow."""
        pulse()
        sample = self._sample
        # An array argument cannot be empty.
        settings = np.array([[*(value in narrow for value in self.switches), False]], np.int64)
        points = Points(sample.points.count, {**sample.points.arrays, _SWITCHES: settings})
        try:
            outputs = execute(self._program, points, _STEPS_FACTOR * sample.steps)
        except KernelStopped:
            return np.inf, np.inf
        errors = self._metric.errors(outputs, sample.exact.values)
        bits: Array = self._metric.per_point(errors["bits"], sample.exact.values)
        return float(bits.mean()), float(errors["ulps"][:, self._metric.weights > 0].max())


def _can_be_switched(value: Value, function: Function, slice_: Slice) -> bool:
    if value not in slice_.wide or value in slice_.bounded or value in slice_.followed:
        return False
    instr = function.definition.get(value)
    if isinstance(instr, Operation):
        return not OPERATORS[instr.op].is_exact
    is_array = not value.type.is_float
    return is_array or isinstance(instr, Cast)


class _Switching(Twinning):
    """Computes each switched value both wide and narrow, and selects. A narrow array rounds what is loaded from it."""

    def __init__(self, change: Widening, slice_: Slice, switches: Sequence[Value]) -> None:
        super().__init__(change.function, slice_, change.width)
        self._settings = self.builder.param(_SWITCHES, I64, rank=1).value
        self._positions = {value: position for position, value in enumerate(switches)}

    def emit_twin(self, instr: Instr) -> None:
        super().emit_twin(instr)
        switch = instr.pointer if isinstance(instr, Load) else instr.value
        if not isinstance(switch, Value) or switch not in self._positions or not instr.value.type.is_float:
            return
        builder = self.builder
        narrow = self.narrow(instr.value) if isinstance(instr, Load) else self.emit_narrow(instr)
        setting = builder.load(I64, self._settings, integer(self._positions[switch]))
        is_narrow = builder.operation("ne", setting, integer(0))
        arms = zip(self.padded(words_of(builder, narrow, self.width)), self.padded(self.twins[instr.value]))
        self.twins[instr.value] = [builder.operation("select", is_narrow, *pair) for pair in arms]
