"""Measures the price of each operation on this machine's GPU, in every format that the card has."""

import functools
from collections.abc import Sequence

from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import BF16, F16, F32, F64, FORMATS, Type
from poseidon_lab.progress import progress_bar
from poseidon_lab.targets import microkernels
from poseidon_lab.targets.costs import STREAM, Rows
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.cuda.program import CudaProgram
from poseidon_lab.targets.microbenchmarks import (
    STREAMED_BYTES_PER_POINT,
    Microbenchmark,
    Mode,
    best_nanoseconds,
    common_microbenchmarks,
    measure_rows,
)

# A price is the difference of a short and a long kernel. Only the short one could be packed, so neither is.
_GPU = Mode(
    functools.partial(CudaProgram, packed=False),
    points=2**20,
    calls=4,
    copies=128,
    quickest_add=1e-6,
)
# Even half of these points overflow the largest GPU cache.
_STREAMED_POINTS = 2**24


def measure_gpu(*, progress: bool) -> Rows:
    """Return the prices in nanoseconds per point, with the whole card at work."""
    halves = (F16, BF16) if runtime.is_ampere_or_later(checked_cupy()) else (F16,)
    rows: dict[tuple[str, str], float] = {}
    for benchmark in progress_bar(_microbenchmarks(halves), "Measuring this GPU, once", progress):
        rows |= measure_rows(benchmark, _GPU, rows)
    for half in halves:
        # A measured price takes precedence over an estimated one.
        rows = {**_widened_prices(half, rows), **rows}
    rows[STREAM] = _stream_price()
    return rows


def _microbenchmarks(halves: Sequence[Type]) -> list[Microbenchmark]:
    """List the common operations, the GPU's hardware estimates, and the instructions for 16-bit formats."""
    benchmarks = common_microbenchmarks()
    benchmarks += [Microbenchmark(op, F32) for op, primitive in PRIMITIVES.items() if primitive.ptx]
    for half in halves:
        benchmarks += [Microbenchmark(op, half) for op in sorted(HALF_OPERATIONS - {"sub"})]
        benchmarks += [Microbenchmark("cast", wide, narrow=half) for wide in FORMATS]
    return benchmarks


def _widened_prices(half: Type, rows: Rows) -> Rows:
    """Price every operation of a 16-bit format as its binary32 counterpart between casts.

    That is how most of them run, and Poseidon wants a row for every operation of a format that is listed.
    """
    widen = rows[f"fpext_{half}_to_float", half]
    narrow = rows[f"fptrunc_float_to_{half}", F32]
    prices: dict[tuple[str, str], float] = {("fcmp", half): rows["fcmp", F32] + 2 * widen}
    for operator in OPERATORS.values():
        prices[operator.cost_row, half] = rows[operator.cost_row, F32] + operator.arity * widen + narrow
    return prices


def _stream_price() -> float:
    """Return the nanoseconds that one more byte of memory traffic adds to a launch.

    Two launches of different sizes are timed, so that the latency of launching cancels in their difference.
    """
    program = CudaProgram(microkernels.repeated("add", F64, copies=1))
    count = _STREAMED_POINTS // 2
    short = count * best_nanoseconds([program], count)[0]
    long = 2 * count * best_nanoseconds([program], 2 * count)[0]
    return max(0.0, long - short) / (count * STREAMED_BYTES_PER_POINT)
