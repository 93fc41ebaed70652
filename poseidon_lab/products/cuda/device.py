"""Launches the kernels of `conversions` and `tensor_kernel` on CuPy matrices."""

import functools
import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.products.cuda import conversions
from poseidon_lab.products.cuda.conversions import DEPTH, MEASURED_DEPTH, MEASURED_SCALES, ROWS, THREADS
from poseidon_lab.products.cuda.tensor_kernel import ENTRY, tensor_kernel
from poseidon_lab.products.cuda.variants import PADDED_BYTES, PADDED_ROWS, Variant
from poseidon_lab.products.operands import ceil_div, round_up
from poseidon_lab.products.schemes import Scheme
from poseidon_lab.targets.cuda import runtime

# Every launch looks its text up. This holds all the schemes' texts, and the variants that tuning tries.
_CACHED_SOURCES = 256


@dataclass(frozen=True)
class Packed:
    """The rows of a matrix, converted to a scheme's operand format on the device."""

    # The axes are the part, the row and K. The last two are padded with zeros.
    words: Any
    # How many rows there are without the padding.
    rows: int
    # The exponent by which Ozaki-II scaled each row. Other schemes leave this array unwritten.
    shifts: Any


@functools.lru_cache(maxsize=_CACHED_SOURCES)
def module_source(scheme: Scheme, dtype: np.dtype[Any], variant: Variant | None = None) -> str:
    """Return the CUDA text of a variant of the generated kernel, or without a variant that of the conversions."""
    prelude = conversions.prelude(scheme, dtype)
    if variant is None:
        return prelude + conversions.conversion_kernels(scheme)
    return prelude + tensor_kernel(scheme, variant.tiling, variant.schedule)


def launch(kernel: Any, blocks: int, threads: int, *args: Any, shared: int = 0) -> None:
    """Launch a kernel with `shared` bytes of dynamic shared memory. Python's integers are passed as long long."""
    if shared:
        kernel.max_dynamic_shared_size_bytes = shared
    args = tuple(np.int64(arg) if isinstance(arg, int) else arg for arg in args)
    kernel((blocks,), (threads,), args, shared_mem=shared)


def pack(xp: Any, scheme: Scheme, x: Any) -> Packed:
    """Convert the rows of `x`, which may have any strides, to the scheme's operand format."""
    module = runtime.load_kernels(xp, module_source(scheme, x.dtype))
    rows, depth = _padded_shape(scheme, *x.shape)
    words = xp.empty((scheme.parts, rows, depth), f"i{conversions.word_bytes(scheme)}")
    shifts = xp.empty(rows, np.int32)
    if scheme.family == "ozaki-ii":
        _choose_shifts(xp, module, x, depth, shifts)
    blocks = (rows // ROWS) * (depth // DEPTH)
    launch(module.get_function("pack"), blocks, THREADS, *_matrix_arguments(x), words, rows, depth, shifts)
    return Packed(words, x.shape[0], shifts)


def _padded_shape(scheme: Scheme, rows: int, depth: int) -> tuple[int, int]:
    """Round a shape up to whole blocks of `pack`, and of the generated kernel if the scheme uses that."""
    if not scheme.in_kernel:
        return round_up(rows, ROWS), round_up(depth, DEPTH)
    tile_depth = PADDED_BYTES // conversions.word_bytes(scheme)
    return round_up(rows, PADDED_ROWS), round_up(depth, max(DEPTH, tile_depth))


def _choose_shifts(xp: Any, module: Any, x: Any, padded_depth: int, shifts: Any) -> None:
    """Fill `shifts` with the exponent by which Ozaki-II scales each row of `x`, which its 2-norm decides."""
    rows = len(shifts)
    slices = ceil_div(padded_depth, MEASURED_DEPTH)
    squares = xp.empty((slices, MEASURED_SCALES, rows), np.float64)
    launch(
        module.get_function("measure"), slices * rows // ROWS, THREADS, *_matrix_arguments(x), squares, rows
    )
    launch(
        module.get_function("choose_shifts"), ceil_div(rows, THREADS), THREADS, squares, slices, rows, shifts
    )


def _matrix_arguments(x: Any) -> list[Any]:
    """Return the arguments by which a kernel takes a matrix: the array, its extents and its strides in elements."""
    strides = [stride // x.itemsize for stride in x.strides]
    return [x, *x.shape, *strides]


def reconstruct(xp: Any, scheme: Scheme, products: Any, a: Packed, b: Packed, c: Any) -> None:
    """Fill `c` from Ozaki-II's integer `products`, of which there is one for each modulus."""
    kernel = runtime.load_kernels(xp, module_source(scheme, c.dtype)).get_function("reconstruct")
    blocks = a.rows * ceil_div(b.rows, THREADS)
    launch(kernel, blocks, THREADS, products, *products.shape[1:], a.shifts, b.shifts, c, *c.shape)


def run_variant(xp: Any, scheme: Scheme, variant: Variant, a: Packed, b: Packed, c: Any) -> None:
    """Fill `c` by the generated kernel. `b` holds the transpose of the right-hand matrix."""
    kernel = runtime.load_kernels(xp, module_source(scheme, c.dtype, variant)).get_function(ENTRY)
    height, width = variant.tiling.block
    blocks = ceil_div(a.rows, height) * ceil_div(b.rows, width)
    a_part_bytes, row_bytes, _ = a.words.strides
    b_part_bytes = b.words.strides[0]
    arguments = [a.words, b.words, c, *c.shape, row_bytes, a_part_bytes, b_part_bytes]
    launch(kernel, blocks, variant.tiling.threads, *arguments, shared=variant.shared_bytes(scheme))


def median_seconds(xp: Any, run: Callable[[], object], repeats: int = 5) -> float:
    """Return the median time of `run` on the device, after one untimed run that compiles and allocates."""
    events = [xp.cuda.Event() for _ in range(repeats + 1)]
    for event in events:
        run()
        event.record()
    events[-1].synchronize()
    milliseconds = [xp.cuda.get_elapsed_time(start, end) for start, end in itertools.pairwise(events)]
    return statistics.median(milliseconds) / 1e3
