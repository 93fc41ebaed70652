"""Measures the price of each operation on this machine's CPU, in scalar code and in SIMD code, and three latencies.

Other programs may share the cores meanwhile. So all the microkernels are compiled first, and then take turns, and
each keeps its best time. A busy spell then spoils one turn of many kernels, and not every turn of one.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.progress import progress_bar
from poseidon_lab.targets import microkernels
from poseidon_lab.targets.costs import LATENCY_PREFIX, SIMD_PREFIX, STREAM, WIDE_PREFIX, Rows, is_libm_call
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.microbenchmarks import (
    LEAST_SHARE_OF_ADD,
    STREAMED_BYTES_PER_POINT,
    Microbenchmark,
    common_microbenchmarks,
    price_of_a_copy,
    row_keys,
)
from poseidon_lab.targets.points import Points, Program
from poseidon_lab.targets.timing import STREAMED_ELEMENTS

_TURNS = 12
# There are enough points to hide the cost of the call, and few enough to stay in the cache.
_POINTS = 8192
# A library call is timed on fewer points, which are new in each turn, so that their branches cannot be learnt.
_POINTS_OF_A_CALL = 4096
_POINTS_TO_WARM_UP = 128
# A kernel has this many copies of an operation, which outlast its loads and stores even in the widest vectors.
_COPIES = 64
# A chain for a latency has this many links in each of so many passes, which is far more than a processor looks ahead.
_LINKS = 8
_PASSES = 256
_POINTS_OF_A_CHAIN = 64
_LATENCY_ROWS = {"add": "fadd", "mul": "fmul", "fma": "fma"}

_Key = tuple[str, str]


@dataclass
class _Stopwatch:
    """Keeps a microkernel's best times. Its turns go round the `operands`, `count` points at a time."""

    program: Program
    operands: Mapping[str, Array]
    count: int
    # These are the seconds of a run of all the points, and of one point, which is what calling and timing cost.
    _best: float = math.inf
    _overhead: float = math.inf

    @property
    def nanoseconds(self) -> float:
        """The time per point."""
        return max(self._best - self._overhead, self._best / 2) * 1e9 / self.count

    def take_turn(self, turn: int) -> None:
        start = turn * self.count % len(self.operands["x"])
        arrays = {name: array[start : start + self.count].copy() for name, array in self.operands.items()}
        points = Points(self.count, arrays)
        results = [np.ones(self.count, self.program.function.results[0].dtype)]
        # A first run brings the code into the cache. It is brief if it must not teach the processor the branches.
        is_fresh = len(self.operands["x"]) > self.count
        self.program.seconds(points.take(slice(_POINTS_TO_WARM_UP)) if is_fresh else points, results)
        self._overhead = min(self._overhead, self.program.seconds(points.take(slice(1)), results))
        self._best = min(self._best, self.program.seconds(points, results))


@dataclass(frozen=True)
class _Measurement:
    """The rows that share a price, and how it follows from the rows before it and the stopwatch's nanoseconds."""

    keys: list[_Key]
    stopwatch: _Stopwatch
    price: Callable[[Rows, float], float]


def measure_cpu(*, progress: bool) -> Rows:
    """Return the prices in nanoseconds. A library call has no SIMD price, since it takes one point at a time."""
    measurements = [_streaming(), *map(_latency, _LATENCY_ROWS)]
    for benchmark in progress_bar(common_microbenchmarks(), "Measuring this CPU, once", progress):
        if is_libm_call(benchmark.op):
            measurements += _library_call(benchmark)
        else:
            measure = _access if benchmark.op == "load" else _operation
            measurements += [measure(benchmark, prefix) for prefix in ("", SIMD_PREFIX)]
    for turn in range(_TURNS):
        for measurement in measurements:
            measurement.stopwatch.take_turn(turn)
    rows: dict[_Key, float] = {}
    for measurement in measurements:
        price = measurement.price(rows, measurement.stopwatch.nanoseconds)
        rows |= dict.fromkeys(measurement.keys, price)
    return rows


def _keys(benchmark: Microbenchmark, prefix: str) -> list[_Key]:
    return [(prefix + name, type_) for name, type_ in row_keys(benchmark)]


def _operation(benchmark: Microbenchmark, prefix: str) -> _Measurement:
    """Measure an operation that is no library call, in SIMD code if its rows have a prefix."""
    op = benchmark.op
    program = _compiled(microkernels.repeated(op, benchmark.type, _COPIES), vectorize=bool(prefix))

    def price(rows: Rows, nanoseconds: float) -> float:
        other_sums = microkernels.sums_besides_copies(op)
        if op == "add":
            return nanoseconds / (_COPIES + other_sums)
        add_price = rows[prefix + "fadd", benchmark.type]
        per_copy = (nanoseconds - other_sums * add_price) / _COPIES
        return max(price_of_a_copy(op, per_copy, add_price), LEAST_SHARE_OF_ADD * add_price)

    stopwatch = _Stopwatch(program, microkernels.operands(benchmark.type, _POINTS), _POINTS)
    return _Measurement(_keys(benchmark, prefix), stopwatch, price)


def _access(benchmark: Microbenchmark, prefix: str) -> _Measurement:
    """Measure a load or a store, as a third of a kernel that has two of the one and one of the other."""
    program = _compiled(microkernels.repeated("add", benchmark.type, copies=1), vectorize=bool(prefix))
    stopwatch = _Stopwatch(program, microkernels.operands(benchmark.type, _POINTS), _POINTS)
    return _Measurement(_keys(benchmark, prefix), stopwatch, functools.partial(_share, 3))


def _library_call(benchmark: Microbenchmark) -> Iterator[_Measurement]:
    """Measure a function of libm on narrow operands, and on wide ones. Beside it, a load and a store hardly count."""
    program = _compiled(microkernels.repeated(benchmark.op, benchmark.type, copies=1), vectorize=False)
    count = _TURNS * _POINTS_OF_A_CALL
    by_prefix = {
        "": microkernels.operands(benchmark.type, count),
        WIDE_PREFIX: microkernels.wide_operands(benchmark.op, benchmark.type, count),
    }
    for prefix, operands in by_prefix.items():
        stopwatch = _Stopwatch(program, operands, _POINTS_OF_A_CALL)
        yield _Measurement(_keys(benchmark, prefix), stopwatch, functools.partial(_share, 1))


def _latency(op: str) -> _Measurement:
    program = _compiled(microkernels.chained(op, _LINKS, _PASSES), vectorize=False)
    stopwatch = _Stopwatch(program, microkernels.operands(F64, _POINTS_OF_A_CHAIN), _POINTS_OF_A_CHAIN)
    keys: list[_Key] = [(LATENCY_PREFIX + _LATENCY_ROWS[op], F64)]
    return _Measurement(keys, stopwatch, functools.partial(_share, _LINKS * _PASSES))


def _streaming() -> _Measurement:
    """Measure the nanoseconds per byte of a sum of two arrays, which together are as large as a timed batch."""
    count = STREAMED_ELEMENTS // 2
    program = _compiled(microkernels.repeated("add", F64, copies=1), vectorize=True)
    stopwatch = _Stopwatch(program, microkernels.operands(F64, count), count)
    return _Measurement([STREAM], stopwatch, functools.partial(_share, STREAMED_BYTES_PER_POINT))


def _compiled(kernel: Function, *, vectorize: bool) -> Program:
    program = CpuProgram(kernel, vectorize=vectorize)
    program.native()
    return program


def _share(parts: int, rows: Rows, nanoseconds: float) -> float:
    return nanoseconds / parts
