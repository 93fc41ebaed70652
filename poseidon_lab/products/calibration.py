"""Measures a cost model's rows for matrix products: each scheme's time over that of a scalar FP64 product.

A row is one price in a cost model, and `xp` is the array module: NumPy or CuPy. Here the baseline is the scalar
product, which computes each entry by a plain loop.
"""

import functools
import math
import timeit
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.products.cuda import device
from poseidon_lab.products.cuda.variants import WARP_THREADS, default_variant
from poseidon_lab.products.multiply import multiply, runs_on
from poseidon_lab.products.operands import ceil_div
from poseidon_lab.products.program import with_schemes
from poseidon_lab.products.recognition.nests import ProductNest
from poseidon_lab.products.schemes import CALL_ROW, CPU_SCHEMES, GPU_SCHEMES, Row, Scheme
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.points import MAX_STEPS, Points

# Matrices of these sizes are timed. Larger ones hide the cost of a call better, but make calibration wait longer
# for the scalar baseline.
_CPU_SIZE = 200
_GPU_SIZE = 4096
# A CPU's time is the least of several runs, since other programs disturb it. A GPU's is the median of a few.
_CPU_REPEATS = 7
_GPU_REPEATS = 3
# Further digits of a measured price would be noise.
_DIGITS = 4
_THREADS_PER_BLOCK = 256

SCALAR_CUDA = f"""\
extern "C" __global__ void scalar_product(const double* a, const double* b, double* c, long long n) {{
    const long long index = blockIdx.x * {_THREADS_PER_BLOCK}LL + threadIdx.x, row = index / n, column = index % n;
    if (row >= n) return;
    double sum = 0;
    for (long long k = 0; k < n; k++) sum = fma(a[row * n + k], b[k * n + column], sum);
    c[index] = sum;
}}
"""


def product_rows(xp: Any, size: int | None = None, fma_price: float = 1.0) -> dict[Row, float]:
    """Time square FP64 products, conversions included, and return the prices by their rows.

    With NumPy these are `CPU_SCHEMES` and the cost of a call, and with CuPy `GPU_SCHEMES`. `fma_price` is the cost
    model's price of an FP64 fma, in which the rows for single tiles are expressed. A scheme that the GPU is too old
    for gets no row. Nor does one that fails, as when cuBLAS is missing, and then a warning says why.
    """
    if xp is np:
        rows = _scheme_rows(np, CPU_SCHEMES, size or _CPU_SIZE, fma_price)
        rows[CALL_ROW] = _call_nanoseconds()
    else:
        schemes = [scheme for scheme in GPU_SCHEMES if runs_on(xp, scheme)]
        rows = _scheme_rows(xp, schemes, size or _GPU_SIZE, fma_price)
    return {row: float(f"{price:.{_DIGITS}g}") for row, price in rows.items()}


def _scheme_rows(xp: Any, schemes: Sequence[Scheme], size: int, fma_price: float) -> dict[Row, float]:
    """Return the prices of the schemes' rows and of their tiles, and warn of the schemes that failed to run.

    Where schemes share a row, only the first is timed. A generated kernel runs in its default variant, which tuning
    can only beat.
    """
    rng = np.random.default_rng(0)
    a, b, c = (xp.asarray(rng.uniform(-1, 1, (size, size))) for _ in range(3))
    baseline = _plain_seconds(a, b, c) if xp is np else _seconds(xp, scalar_product(xp, a, b, c))
    rows: dict[Row, float] = {}
    failures: dict[Row, str] = {}
    for scheme in schemes:
        if scheme.row in rows or scheme.row in failures:
            continue
        variant = default_variant(scheme) if scheme.in_kernel else None
        try:
            rows[scheme.row] = _seconds(xp, functools.partial(multiply, scheme, a, b, xp, variant)) / baseline
        except (LabError, MemoryError) as error:
            failures[scheme.row] = str(error)
            continue
        if scheme.tile_row:
            rows.setdefault(scheme.tile_row, _fmas_per_tile(scheme, rows[scheme.row]) * fma_price)
    for reason, count in Counter(failures.values()).items():
        warn(
            f"{count} of the matrix products got no price, and will not be offered. {reason} "
            "After that, run `poseidon-lab calibrate --target cuda`.",
            stacklevel=3,
        )
    return rows


def _fmas_per_tile(scheme: Scheme, relative_time: float) -> float:
    """Return a thread's share of the time of one tensor-core tile, as a number of scalar FP64 fmas.

    `scheme` is the first that is timed with its tile. Such a scheme makes `parts` products of whole matrices: one
    for each modulus if it is Ozaki-II, and otherwise just one.
    """
    assert scheme.tile
    return relative_time / scheme.parts * math.prod(scheme.tile) / WARP_THREADS


def _plain_seconds(a: Array, b: Array, c: Array) -> float:
    """Time a CPU's product as a scalar triple loop, without the tiles and the vectors that the baseline gets."""
    program = CpuProgram(python_kernel(_triple_loop, None, F64).body, vectorize=False)
    points = Points(1, {"a": a[None], "b": b[None], "c": c[None]})
    return min(program.seconds(points, []) for _ in range(_CPU_REPEATS))


def _call_nanoseconds() -> float:
    """Time a raised product so small that the call is all that it costs."""
    a, b, c = np.ones((3, 2, 2))
    return 1e9 * _seconds(np, _compiled_product(a, b, c, raised_to=CPU_SCHEMES[0]))


def _seconds(xp: Any, run: Callable[[], object]) -> float:
    """Time `run`: the least of several runs on a CPU, or the median of a few on a GPU."""
    if xp is np:
        return min(timeit.repeat(run, number=1, repeat=_CPU_REPEATS))
    return device.median_seconds(xp, run, _GPU_REPEATS)


def scalar_product(xp: Any, a: Any, b: Any, c: Any) -> Callable[[], object]:
    """Return a function that sets `c` to `a @ b` as the baseline does: by a triple loop, or a thread for each entry.

    The matrices must be square, C-contiguous and float64.
    """
    if xp is np:
        return _compiled_product(a, b, c, raised_to=None)
    kernel = runtime.load_kernels(xp, SCALAR_CUDA).get_function("scalar_product")
    blocks = ceil_div(c.size, _THREADS_PER_BLOCK)
    return lambda: device.launch(kernel, blocks, _THREADS_PER_BLOCK, a, b, c, len(c))


def _triple_loop(a: Array, b: Array, c: Array) -> None:
    # The front end turns this into three loops.
    c[:] = a @ b


def _compiled_product(a: Array, b: Array, c: Array, raised_to: Scheme | None) -> Callable[[], object]:
    """Compile the triple loop for the CPU, as it is or raised to a scheme, and return a function that runs it."""
    function = python_kernel(_triple_loop, None, F64).body
    if raised_to:
        function = with_schemes(function, {ProductNest(function, None): raised_to})
    points = Points(1, {"a": a[None], "b": b[None], "c": c[None]})
    run = CpuProgram(function).bind(points, [], MAX_STEPS)
    # The compiled code knows the arrays only by address, so the lambda mentions `points` to keep them alive.
    return lambda: (run(0, 1), points)
