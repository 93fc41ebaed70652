"""Measured time per point."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.targets.points import Points, Program, arguments_for

_REPEATS = 15
# A run is made long enough to dwarf the cost of the call, within this many numbers of input.
_SECONDS_PER_RUN, STREAMED_ELEMENTS = 5e-3, 2**17
_MAX_DEVICE_ELEMENTS = 2**24


@dataclass(frozen=True)
class Timing:
    """Nanoseconds per point: the median of repeated runs, and the distance between their quartiles."""

    median: float
    spread: float
    device: str

    def __str__(self) -> str:
        return f"{self.median:.3g} ± {self.spread / 2:.2g} ns per point on {self.device}"


def batch_size(program: Program, points: Points) -> int:
    """How many points make one timed run of this program."""
    elements = max(1, sum(array[0].size for array in points.arrays.values()))
    most = max(1, (STREAMED_ELEMENTS if program.xp is np else _MAX_DEVICE_ELEMENTS) // elements)
    timer = _timer(program, points)
    return min(most, math.ceil(_SECONDS_PER_RUN / min(timer(), timer()) * points.count))


def time_programs(programs: Sequence[Program], points: Points, count: int) -> list[Timing]:
    """On `count` points, which repeat those given. The programs take turns, so a busy spell slows all alike."""
    batch = points.take(np.arange(count) % points.count)
    timers = [_timer(program, batch) for program in programs]
    # Each turn's first run brings the program's own arrays back into the cache.
    rounds = [[(timer(), timer())[1] * 1e9 / count for timer in timers] for _ in range(_REPEATS + 1)]
    quartiles = (statistics.quantiles(times[1:]) for times in zip(*rounds))
    return [
        Timing(median, high - low, program.device)
        for (low, median, high), program in zip(quartiles, programs)
    ]


def _timer(program: Program, points: Points) -> Callable[[], float]:
    arrays = arguments_for(program, points)
    results = [program.xp.ones(points.count, type_.dtype) for type_ in program.function.results]
    fresh = {p.name: arrays[p.name].copy() for p in program.function.buffers}

    def seconds() -> float:
        for name, contents in fresh.items():
            arrays[name][...] = contents
        return program.seconds(Points(points.count, arrays), results)

    return seconds
