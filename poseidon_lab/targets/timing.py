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
# A timing that the user did not ask for has this long for each program.
_BRIEF_SECONDS_PER_PROGRAM = 0.02
# A run of this length dwarfs the cost of the call.
_SECONDS_PER_RUN = 5e-3
# A run of this length gains nothing from finding its arrays in the cache.
_LONG_RUN_SECONDS = 0.02
# A run reads at most this many numbers on a CPU, which are 1 MiB in binary64 and so stay near the core.
STREAMED_ELEMENTS = 2**17
# A GPU needs far more numbers to keep its threads busy. These take 128 MiB in binary64.
_MAX_DEVICE_ELEMENTS = 2**24
# Two timings of the same code differ by about this factor.
_NOISE = 1.08
# A predicted cost is held to be right if the measured one is within this factor of it.
_TOLERANCE = 1.2


@dataclass(frozen=True)
class Timing:
    """Nanoseconds per point: the median of repeated runs, and the distance between their quartiles.

    `speedup_over_baseline` says how many times as fast as the baseline it ran, in turns with it.
    `speedup_over_original` says the same of the user's Python function, if that was timed.
    """

    median: float
    spread: float
    device: str
    speedup_over_original: float | None = None
    speedup_over_baseline: float = 1.0

    @property
    def speedups(self) -> str:
        """The speed-ups in words, each with what it is against."""
        text = times_as_fast(self.speedup_over_baseline, "the baseline")
        if self.speedup_over_original is None:
            return text
        return f"{text}, and {times_as_fast(self.speedup_over_original, 'your function')}"

    def __str__(self) -> str:
        return f"{self.median:.3g} ± {self.spread / 2:.2g} ns per point on {self.device}, {self.speedups}"


def times_as_fast(speedup: float, other: str) -> str:
    """Spell a speed-up with two significant digits, as in "3.1 times as fast as your function"."""
    rounded = float(f"{speedup:.2g}")
    return f"{rounded:,.10g} times as fast as {other}"


def is_no_faster(predicted_cost: float, speedup: float) -> bool:
    """Whether code that is predicted to save time was timed, and saved none. It is False for a speed-up of NaN."""
    is_slower = speedup * _NOISE < 1
    gains_nothing = speedup < _NOISE and speedup * predicted_cost * _TOLERANCE < 1
    return predicted_cost < 1 and (is_slower or gains_nothing)


class Timer(Protocol):
    """Times programs in such a way that they can be compared with one baseline."""

    def time(self, programs: Sequence[Program], *, briefly: bool = False) -> list[Timing]:
        """Return the baseline's timing, followed by that of each program. `briefly` takes fewer runs."""


@dataclass(eq=False)
class InterleavedTimer:
    """Times the baseline anew each time, in turns with the programs, since a CPU's speed drifts with its load."""

    baseline: Program
    points: Points

    def time(self, programs: Sequence[Program], *, briefly: bool = False) -> list[Timing]:
        return time_programs([self.baseline, *programs], self.points, self._batch_size, briefly=briefly)

    @cached_property
    def _batch_size(self) -> int:
        return batch_size(self.baseline, self.points)


@dataclass(eq=False)
class BaselineOnceTimer:
    """Times the baseline once and remembers it, which suits a device whose speed is steady."""

    baseline: Program
    points: Points

    def time(self, programs: Sequence[Program], *, briefly: bool = False) -> list[Timing]:
        timings = time_programs(programs, self.points, self._batch_size, briefly=briefly)
        return [self._baseline_timing, *timings]

    @cached_property
    def _batch_size(self) -> int:
        return batch_size(self.baseline, self.points)

    @cached_property
    def _baseline_timing(self) -> Timing:
        return time_programs([self.baseline], self.points, self._batch_size)[0]


def most_points(points: Points, elements: int) -> int:
    """Return how many such points hold that many numbers, or 1 if a single point holds more."""
    elements_per_point = max(1, sum(array[0].size for array in points.arrays.values()))
    return max(1, elements // elements_per_point)


def batch_size(program: Program, points: Points) -> int:
    """Return how many points make one timed run: enough to hide the call's cost, as far as memory allows."""
    most = most_points(points, STREAMED_ELEMENTS if program.xp is np else _MAX_DEVICE_ELEMENTS)
    if most == 1:
        return 1
    run = _timed_run(program, points)
    # The first run may include compilation, or find the caches cold.
    seconds = min(run(), run())
    return min(most, math.ceil(_SECONDS_PER_RUN / seconds * points.count))


def time_programs(
    programs: Sequence[Program], points: Points, count: int, *, briefly: bool = False
) -> list[Timing]:
    """Time each program on `count` points, made by repeating `points` as often as needed.

    The programs take turns, so that a busy spell slows all of them alike.
    """
    batch = points.take(np.arange(count) % points.count)
    runs = [_timed_run(program, batch) for program in programs]
    # The first run of each compiles what it needs, and has its memory mapped.
    latest = [run() for run in runs]
    nanoseconds: list[list[float]] = [[] for _ in programs]
    seconds_left = (_BRIEF_SECONDS_PER_PROGRAM if briefly else _SECONDS_PER_PROGRAM) * len(programs)
    for repeat in range(_REPEATS):
        if repeat >= _FEWEST_REPEATS and seconds_left < 0:
            break
        for position, run in enumerate(runs):
            if latest[position] < _LONG_RUN_SECONDS:
                # This run only brings the program's arrays back into the cache.
                run()
            latest[position] = run()
            nanoseconds[position].append(latest[position] * 1e9 / count)
        seconds_left -= sum(latest)
    return [_summary(times, program.device) for times, program in zip(nanoseconds, programs)]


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
