"""Measured time per point."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.backends.points import Points, Program

_REPEATS = 15
# A run is made long enough to dwarf the cost of the call, within this many numbers of input.
_SECONDS_PER_RUN, _MAX_ELEMENTS = 5e-3, 2**17
_MAX_DEVICE_ELEMENTS = 2**24


@dataclass(frozen=True)
class Timing:
    """Nanoseconds per point: the median of repeated runs, and the distance between their quartiles."""

    median: float
    spread: float
    device: str

    def __str__(self) -> str:
        return f"{self.median:.3g} ± {self.spread / 2:.2g} ns per point on {self.device}"


def time_programs(programs: Sequence[Program], points: Points) -> list[Timing]:
    """The programs take turns, so that a busy spell slows all alike. They share one signature and device."""
    elements = max(1, sum(array[0].size for array in points.arrays.values()))
    most = max(1, (_MAX_ELEMENTS if programs[0].xp is np else _MAX_DEVICE_ELEMENTS) // elements)
    _run(programs[0], points)
    count = min(most, math.ceil(_SECONDS_PER_RUN / _run(programs[0], points) * points.count))
    batch = points.take(np.arange(count) % points.count)
    rounds = [[_run(program, batch) * 1e9 / count for program in programs] for _ in range(_REPEATS + 1)]
    quartiles = (statistics.quantiles(times[1:]) for times in zip(*rounds))
    return [
        Timing(median, high - low, program.device)
        for (low, median, high), program in zip(quartiles, programs)
    ]


def _run(program: Program, points: Points) -> float:
    xp, function = program.xp, program.function
    arrays = {name: xp.asarray(array) for name, array in points.arrays.items()}
    arrays |= {p.name: xp.array(points.column(p.name), order="C") for p in function.buffers}
    # Filled, so that first touching their pages is not timed.
    results = [xp.ones(points.count, type_.dtype) for type_ in function.results]
    last = (*results, *arrays.values())[0].ravel()[:1]
    program.to_host(last)  # Copying from a device waits for it.
    began = time.perf_counter()
    program.launch(Points(points.count, arrays), results)
    program.to_host(last)
    return time.perf_counter() - began
