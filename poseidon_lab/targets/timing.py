"""Measures how long compiled programs take for each point."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from poseidon_lab.targets.points import Points, Program, arguments_for

# This many runs give a median and quartiles that a few disturbed runs do not move.
_REPEATS = 15
# Where runs are long, there are only so many once they have taken this long for each program.
_FEWEST_REPEATS = 3
_SECONDS_PER_PROGRAM = 1.0
# A run of this length dwarfs the cost of the call.
_SECONDS_PER_RUN = 5e-3
# A run reads at most this many numbers on a CPU, which are 1 MiB in binary64 and so stay near the core.
STREAMED_ELEMENTS = 2**17
# A GPU needs far more numbers to keep its threads busy. These take 128 MiB in binary64.
_MAX_DEVICE_ELEMENTS = 2**24


@dataclass(frozen=True)
class Timing:
    """Nanoseconds per point: the median of repeated runs, and the distance between their quartiles.

    `speedup_over_original` says how many times as fast as the user's Python function it is, if that was timed.
    """

    median: float
    spread: float
    device: str
    speedup_over_original: float | None = None

    def __str__(self) -> str:
        text = f"{self.median:.3g} ± {self.spread / 2:.2g} ns per point on {self.device}"
        if self.speedup_over_original is None:
            return text
        return f"{text}, {against_original(self.speedup_over_original)}"


def against_original(speedup: float) -> str:
    """Spell a speed-up with two significant digits, as in "3.1 times as fast as your function"."""
    rounded = float(f"{speedup:.2g}")
    return f"{rounded:,.10g} times as fast as your function"


class Timer(Protocol):
    """Times programs in such a way that they can be compared with one baseline."""

    def time(self, programs: Sequence[Program]) -> list[Timing]:
        """Return the baseline's timing, followed by that of each program."""


@dataclass(eq=False)
class InterleavedTimer:
    """Times the baseline anew each time, in turns with the programs, since a CPU's speed drifts with its load."""

    baseline: Program
    points: Points

    def time(self, programs: Sequence[Program]) -> list[Timing]:
        count = batch_size(self.baseline, self.points)
        return time_programs([self.baseline, *programs], self.points, count)


@dataclass(eq=False)
class BaselineOnceTimer:
    """Times the baseline once and remembers it, which suits a device whose speed is steady."""

    baseline: Program
    points: Points

    def time(self, programs: Sequence[Program]) -> list[Timing]:
        return [self._baseline_timing, *time_programs(programs, self.points, self._batch_size)]

    @cached_property
    def _batch_size(self) -> int:
        return batch_size(self.baseline, self.points)

    @cached_property
    def _baseline_timing(self) -> Timing:
        return time_programs([self.baseline], self.points, self._batch_size)[0]


def batch_size(program: Program, points: Points) -> int:
    """Return how many points make one timed run: enough to hide the call's cost, as far as memory allows."""
    elements_per_point = max(1, sum(array[0].size for array in points.arrays.values()))
    most_elements = STREAMED_ELEMENTS if program.xp is np else _MAX_DEVICE_ELEMENTS
    most_points = max(1, most_elements // elements_per_point)
    run = _timed_run(program, points)
    # The first run may include compilation, or find the caches cold.
    seconds = min(run(), run())
    return min(most_points, math.ceil(_SECONDS_PER_RUN / seconds * points.count))


def time_programs(programs: Sequence[Program], points: Points, count: int) -> list[Timing]:
    """Time each program on `count` points, made by repeating `points` as often as needed.

    The programs take turns, so that a busy spell slows all of them alike.
    """
    batch = points.take(np.arange(count) % points.count)
    runs = [_timed_run(program, batch) for program in programs]
    nanoseconds: list[list[float]] = [[] for _ in programs]
    seconds_left = _SECONDS_PER_PROGRAM * len(programs)
    for repeat in range(_REPEATS + 1):
        if repeat > _FEWEST_REPEATS and seconds_left < 0:
            break
        for run, times in zip(runs, nanoseconds):
            # The first run of a turn only brings the program's arrays back into the cache.
            seconds_left -= run()
            times.append(run() * 1e9 / count)
    # The first round is a warm-up.
    return [_summary(times[1:], program.device) for times, program in zip(nanoseconds, programs)]


def _summary(nanoseconds: Sequence[float], device: str) -> Timing:
    lower_quartile, median, upper_quartile = statistics.quantiles(nanoseconds)
    return Timing(median, upper_quartile - lower_quartile, device)


def _timed_run(program: Program, points: Points) -> Callable[[], float]:
    """Return a function that resets the program's buffers, runs it, and returns the seconds that it took."""
    arrays = arguments_for(program, points)
    results = [program.xp.ones(points.count, type_.dtype) for type_ in program.function.results]
    initial = {buffer.name: arrays[buffer.name].copy() for buffer in program.function.buffers}

    def run() -> float:
        for name, contents in initial.items():
            arrays[name][...] = contents
        return program.seconds(Points(points.count, arrays), results)

    return run
