"""Measures the price of each operation on this machine's CPU, in scalar code and in SIMD code."""

import functools
from dataclasses import replace

from poseidon_lab.ir.types import F64
from poseidon_lab.progress import progress_bar
from poseidon_lab.targets import microkernels
from poseidon_lab.targets.costs import SIMD_PREFIX, STREAM, Rows, is_libm_call
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.microbenchmarks import (
    STREAMED_BYTES_PER_POINT,
    Mode,
    best_nanoseconds,
    common_microbenchmarks,
    measure_rows,
)
from poseidon_lab.targets.timing import STREAMED_ELEMENTS

_SCALAR = Mode(
    functools.partial(CpuProgram, vectorize=False), points=8192, calls=1, copies=8, quickest_add=0.004
)
_SIMD = replace(_SCALAR, compile=CpuProgram, row_prefix=SIMD_PREFIX)


def measure_cpu(*, progress: bool) -> Rows:
    """Return the prices in nanoseconds. A library call has no SIMD price, since it takes one point at a time."""
    rows: dict[tuple[str, str], float] = {}
    for benchmark in progress_bar(common_microbenchmarks(), "Measuring this CPU, once", progress):
        rows |= measure_rows(benchmark, _SCALAR, rows)
        if not is_libm_call(benchmark.op):
            rows |= measure_rows(benchmark, _SIMD, rows)
    rows[STREAM] = _stream_price()
    return rows


def _stream_price() -> float:
    """Return the nanoseconds per byte of a sum of two arrays, which together are as large as a timed batch."""
    program = CpuProgram(microkernels.repeated("add", F64, copies=1))
    (nanoseconds,) = best_nanoseconds([program], STREAMED_ELEMENTS // 2)
    return nanoseconds / STREAMED_BYTES_PER_POINT
