"""Measures a cost model's rows for matrix products: each scheme's time over that of a scalar FP64 product."""

import functools
import math
import timeit
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.products.calls import Call, with_calls
from poseidon_lab.products.cuda import device
from poseidon_lab.products.cuda.variants import default_variant
from poseidon_lab.products.multiply import multiply, runs_on
from poseidon_lab.products.program import Multiplying
from poseidon_lab.products.recognition.nests import Nest
from poseidon_lab.products.schemes import CALL_ROW, CPU_SCHEMES, GPU_SCHEMES, Row
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import runtime as cuda
from poseidon_lab.targets.points import MAX_STEPS, Points

_CPU_SIZE, _GPU_SIZE, _THREADS, _WARP = 200, 4096, 256, 32

SCALAR_CUDA = f"""\
extern "C" __global__ void scalar_product(const double* a, const double* b, double* c, long long n) {{
    const long long index = blockIdx.x * {_THREADS}LL + threadIdx.x, row = index / n, column = index % n;
    if (row >= n) return;
    double sum = 0;
    for (long long k = 0; k < n; k++) sum = fma(a[row * n + k], b[k * n + column], sum);
    c[index] = sum;
}}
"""


def _triple_loop(a: Array, b: Array, c: Array) -> None:
    c[:] = a @ b


def product_rows(xp: Any, size: int | None = None, fma_price: float = 1.0) -> dict[Row, float]:
    """Times square FP64 products, conversions included: `CPU_SCHEMES` with NumPy, `GPU_SCHEMES` with CuPy.

    A `wmma_mma` row is a thread's share of one tile, in the units in which an FP64 fma costs `fma_price`.
    Generated kernels are timed in their default variant, which tuning can only better. A scheme that cannot
    run here, as when cuBLAS is missing, gets no row, and a warning says why.
    """
    size, rng = size or (_CPU_SIZE if xp is np else _GPU_SIZE), np.random.default_rng(0)
    a, b, c = (xp.asarray(rng.uniform(-1, 1, (size, size))) for _ in range(3))

    def seconds(run: Callable[[], object]) -> float:
        return min(timeit.repeat(run, number=1, repeat=7)) if xp is np else device.median_seconds(xp, run, 3)

    baseline = seconds(scalar_product(xp, a, b, c))
    rows: dict[Row, float] = {}
    failures: dict[Row, str] = {}
    for scheme in CPU_SCHEMES if xp is np else (own for own in GPU_SCHEMES if runs_on(xp, own)):
        if scheme.row in rows or scheme.row in failures:
            continue
        variant = default_variant(scheme) if scheme.in_kernel else None
        try:
            rows[scheme.row] = seconds(functools.partial(multiply, scheme, a, b, xp, variant)) / baseline
        except (LabError, MemoryError) as error:
            failures[scheme.row] = str(error)
            continue
        if scheme.tile and scheme.tile_row:
            # A tile's first scheme has one part, except that Ozaki-II has a product for each modulus.
            share = rows[scheme.row] / scheme.parts * math.prod(scheme.tile) / _WARP
            rows.setdefault(scheme.tile_row, share * fma_price)
    for reason, count in Counter(failures.values()).items():
        warn(
            f"{count} of the matrix products got no price, and will not be offered. {reason} "
            "After that, run `poseidon-lab calibrate --target cuda`.",
            stacklevel=2,
        )
    if xp is np:
        a, b, c = np.ones((3, 2, 2))
        rows[CALL_ROW] = 1e9 * seconds(_on_cpu(a, b, c, Multiplying(CPU_SCHEMES[0])))
    return {row: float(f"{value:.4g}") for row, value in rows.items()}


def scalar_product(xp: Any, a: Any, b: Any, c: Any) -> Callable[[], object]:
    """The baseline, for square C-contiguous float64 matrices: a triple loop, or a thread for each entry."""
    if xp is not np:
        kernel = cuda.load_kernels(xp, SCALAR_CUDA).get_function("scalar_product")
        return lambda: device.launch(kernel, -(-c.size // _THREADS), _THREADS, a, b, c, len(c))
    return _on_cpu(a, b, c)


def _on_cpu(a: Array, b: Array, c: Array, method: Multiplying | None = None) -> Callable[[], object]:
    function = python_kernel(_triple_loop, None, F64).body
    program = CpuProgram(with_calls(function, [Call(Nest(function, None), method)] * bool(method)))
    run = program.bind(Points(1, {"a": a[None], "b": b[None], "c": c[None]}), [], MAX_STEPS)
    # The arrays must outlive the call.
    return lambda: (run(0, 1), a, b, c)
