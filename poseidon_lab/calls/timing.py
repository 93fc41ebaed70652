"""Times the original, alone on a study's points or beside drop-ins on real calls."""

import functools
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.calls.failures import is_arithmetic
from poseidon_lab.calls.running import copied_call
from poseidon_lab.frontends.partial.jax_arrays import wait_for
from poseidon_lab.frontends.partial.patterns import Built, Pattern
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.original import python
from poseidon_lab.targets.clock import Stopwatch
from poseidon_lab.targets.points import Points

# Rounds are repeated until there are this many, or until they have taken this long for each function that is timed.
_MOST_ROUNDS = 15
_SECONDS = 0.1
# Unless the original alone takes longer than that, there are this many rounds even on a busy machine.
_FEWEST_ROUNDS = 3
# A round is made up to this many calls if they are quick, so that it dwarfs the cost of reading the clock.
_CALLS_PER_ROUND = 128
_SECONDS_PER_ROUND = 2e-3
# The original is timed on columns of this length, which hide NumPy's cost per call and still fit in the cache.
_COLUMN_LENGTH = 2**14


def _seconds(in_place_of: Callable[[Any], Any] | None, calls: Sequence[Built], *, on_cpu: bool) -> float:
    """Return how long the calls take through a drop-in, or with None through the original."""
    functions = [in_place_of(call.function) if in_place_of else call.function for call in calls]
    # Spreading the arguments in the timed loop would take about as long as a drop-in's whole call.
    runs = [
        functools.partial(function, *call.args, **call.kwargs) for function, call in zip(functions, calls)
    ]
    stopwatch = Stopwatch(on_cpu=on_cpu)
    result = None
    for run in runs:
        try:
            result = run()
        except Exception as error:
            # Such a call is one of the study's inputs, and takes the time up to its error.
            if not is_arithmetic(error):
                raise
    wait_for(result)
    return stopwatch.seconds()


def speedups_on_calls(
    pattern: Pattern,
    calls: Sequence[Mapping[str, Any]],
    drop_ins: Sequence[Callable[..., Any]],
    *,
    on_cpu: bool,
) -> list[float]:
    """Return how many times as fast as the original each drop-in is on the calls, which are the inputs' values.

    A drop-in is given as its `in_place_of`. They all take turns, each on fresh copies of the arguments. `on_cpu` says
    that the drop-ins wait for no other device.
    """

    def fresh(count: int) -> list[Built]:
        rows = np.linspace(0, len(calls) - 1, count).astype(int)
        return [copied_call(pattern, calls[row])[0] for row in rows]

    def seconds(function: Callable[..., Any] | None, count: int) -> float:
        return _seconds(function, fresh(count), on_cpu=on_cpu)

    functions = [None, *drop_ins]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        # The first call may compile, or find the caches cold.
        first = [seconds(function, 1) for function in functions]
        is_compiled_by_numba = hasattr(pattern.function, "py_func")
        if first[0] > _SECONDS * _MOST_ROUNDS and not is_compiled_by_numba:
            # The user would wait too long for the original to run again.
            return [first[0] / seconds(function, 1) for function in drop_ins]
        warm = seconds(None, 1) if first[0] < _SECONDS or is_compiled_by_numba else first[0]
        count = int(np.clip(_SECONDS_PER_ROUND / warm, 1, _CALLS_PER_ROUND))
        deadline = time.monotonic() + _SECONDS * len(functions)
        rounds: list[list[float]] = []
        fewest = _FEWEST_ROUNDS if warm < _SECONDS else 1
        while len(rounds) < _MOST_ROUNDS and (len(rounds) < fewest or time.monotonic() < deadline):
            rounds.append([seconds(function, count) for function in functions])
    # A longer round is interrupted more often on a busy machine, which a median would hold against it.
    original, *others = map(min, zip(*rounds))
    return [original / other for other in others]


def nanoseconds_on_points(kernel: Kernel, points: Points) -> float | None:
    """Return the original's time per point: on whole columns if it takes them, and otherwise call by call.

    Return None if it fails at every point that is tried.
    """
    assert kernel.python
    columns = python.columns_of(kernel.python, kernel.body, points)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if columns and (nanoseconds := _on_columns(kernel, points, columns)):
            return nanoseconds
        return _call_by_call(kernel, points)


def _on_columns(kernel: Kernel, points: Points, columns: frozenset[str]) -> float | None:
    seconds: list[float] = []
    deadline = time.monotonic() + _SECONDS
    while len(seconds) < _MOST_ROUNDS and time.monotonic() < deadline:
        arguments = python.arguments_at(kernel.body, points, 0)
        arguments |= {name: np.resize(points.arrays[name], _COLUMN_LENGTH) for name in columns}
        taken = _timed_call(kernel, arguments)
        if taken is None:
            return None
        seconds.append(taken)
    return statistics.median(seconds) * 1e9 / _COLUMN_LENGTH


def _call_by_call(kernel: Kernel, points: Points) -> float | None:
    seconds = []
    deadline = time.monotonic() + _SECONDS
    for row in range(min(points.count, _MOST_ROUNDS * _CALLS_PER_ROUND)):
        if taken := _timed_call(kernel, python.arguments_at(kernel.body, points, row)):
            seconds.append(taken)
        if time.monotonic() > deadline:
            break
    return statistics.median(seconds) * 1e9 if seconds else None


def _timed_call(kernel: Kernel, arguments: Mapping[str, Any]) -> float | None:
    """Return the seconds that one call of the original takes, or None if it raises."""
    original = kernel.python
    assert original
    args, kwargs = python.spelled(original, arguments)
    stopwatch = Stopwatch(on_cpu=True)
    try:
        original(*args, **kwargs)
    except Exception:
        return None
    return stopwatch.seconds()
