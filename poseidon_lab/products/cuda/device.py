"""Launches the lab's own kernels on CuPy matrices."""

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.products.cuda import conversions
from poseidon_lab.products.cuda.conversions import DEPTH, MEASURED_DEPTH, ROWS, THREADS, prelude
from poseidon_lab.products.cuda.tensor_kernel import ENTRY, PADDED_ROWS, PIECE_BYTES, Variant, tensor_kernel
from poseidon_lab.products.schemes import Scheme
from poseidon_lab.targets.cuda import runtime as cuda


@dataclass(frozen=True)
class Packed:
    """`words` has the axes part, row and K, all but the first padded. Only Ozaki-II has `shifts`."""

    words: Any
    rows: int
    shifts: Any


@functools.lru_cache(maxsize=256)
def module_source(scheme: Scheme, dtype: np.dtype[Any], variant: Variant | None = None) -> str:
    """A variant of the generated kernel, or without one the conversions."""
    if variant is None:
        return prelude(scheme, dtype) + conversions.conversion_kernels(scheme)
    return prelude(scheme, dtype) + tensor_kernel(scheme, variant.tiling, variant.schedule)


def launch(kernel: Any, blocks: int, threads: int, *args: Any, shared: int = 0) -> None:
    """Python's integers are passed as long long."""
    if shared:
        kernel.max_dynamic_shared_size_bytes = shared
    args = tuple(np.int64(arg) if isinstance(arg, int) else arg for arg in args)
    kernel((blocks,), (threads,), args, shared_mem=shared)


def pack(xp: Any, scheme: Scheme, x: Any) -> Packed:
    """The rows of `x`, which may have any strides, in the scheme's operand format."""
    kernel = cuda.load_kernels(xp, module_source(scheme, x.dtype)).get_function
    size = conversions.word_bytes(scheme)
    row_step, k_step = (
        (PADDED_ROWS, max(DEPTH, 4 * PIECE_BYTES // size)) if scheme.in_kernel else (ROWS, DEPTH)
    )
    rows, depth = row_step * _count(x.shape[0], row_step), k_step * _count(x.shape[1], k_step)
    matrix = (x, *x.shape, *(stride // x.itemsize for stride in x.strides))
    words, shifts = xp.empty((scheme.parts, rows, depth), f"i{size}"), xp.empty(rows, np.int32)
    if scheme.family == "ozaki-ii":
        slices = _count(depth, MEASURED_DEPTH)
        squares = xp.empty((slices, 3, rows), np.float64)
        launch(kernel("measure"), slices * rows // ROWS, THREADS, *matrix, squares, rows)
        launch(kernel("choose_shifts"), _count(rows, THREADS), THREADS, squares, slices, rows, shifts)
    launch(kernel("pack"), rows // ROWS * depth // DEPTH, THREADS, *matrix, words, rows, depth, shifts)
    return Packed(words, x.shape[0], shifts)


def reconstruct(xp: Any, scheme: Scheme, products: Any, a: Packed, b: Packed, c: Any) -> None:
    """Fills `c` from Ozaki-II's products, one for each modulus."""
    kernel = cuda.load_kernels(xp, module_source(scheme, c.dtype)).get_function("reconstruct")
    blocks = a.rows * _count(b.rows, THREADS)
    launch(kernel, blocks, THREADS, products, *products.shape[1:], a.shifts, b.shifts, c, *c.shape)


def run_variant(xp: Any, scheme: Scheme, variant: Variant, a: Packed, b: Packed, c: Any) -> None:
    """Fills `c` by the generated kernel."""
    kernel = cuda.load_kernels(xp, module_source(scheme, c.dtype, variant)).get_function(ENTRY)
    (height, width), threads = variant.tiling.block, variant.tiling.threads
    strides = a.words.strides[1], a.words.strides[0], b.words.strides[0]
    blocks = _count(a.rows, height) * _count(b.rows, width)
    launch(
        kernel, blocks, threads, a.words, b.words, c, *c.shape, *strides, shared=variant.shared_bytes(scheme)
    )


def median_seconds(xp: Any, run: Callable[[], object], repeats: int = 5) -> float:
    """The median time on the device, after one run that compiles and allocates."""
    events = [xp.cuda.Event() for _ in range(repeats + 1)]
    for event in events:
        run()
        event.record()
    events[-1].synchronize()
    return statistics.median(map(xp.cuda.get_elapsed_time, events, events[1:])) / 1e3


def _count(size: int, step: int) -> int:
    return -(-size // step)
