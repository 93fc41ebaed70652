"""Finds the generated kernel's fastest variant for a shape, by coordinate descent on times from the device."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.products.cuda import device
from poseidon_lab.products.cuda.schedule import Pipeline
from poseidon_lab.products.cuda.variants import Tiling, Variant, default_variant, tilings
from poseidon_lab.products.schemes import Row, Scheme, Shape
from poseidon_lab.progress import progress_bar

# With fewer multiply-adds a product takes microseconds, and compiling variants would never be repaid.
TUNED_FROM = 2**28
# A neighbour must take less than this share of the best time, so that noise does not choose.
_MARGIN = 0.99
# Each further depth of prefetching takes more shared memory, and is one more variant to compile.
_TILES_IN_FLIGHT = (1, 2, 3, 4)


class _Problem(NamedTuple):
    """What the products that share one tuned variant have in common."""

    device_id: int
    # Schemes with the same row of the cost model run the same kernel.
    scheme_row: Row
    # The logarithms of m, n and k, rounded up.
    size_class: tuple[int, ...]
    dtype: np.dtype[Any]


# This is only a cache, since no variant changes a result.
_TUNED: dict[_Problem, Variant] = {}


def tuned_variant(xp: Any, scheme: Scheme, shape: Shape, dtype: Any) -> Variant:
    """Return the fastest variant for the shape, or the default one if the product is too small to repay tuning.

    Shapes that round up to the same powers of two are tuned only once in a process.
    """
    if math.prod(shape) < TUNED_FROM:
        return default_variant(scheme)
    size_class = tuple((extent - 1).bit_length() for extent in shape)
    problem = _Problem(xp.cuda.Device().id, scheme.row, size_class, np.dtype(dtype))
    if problem not in _TUNED:
        _TUNED[problem] = search(scheme, shared_limit(xp), _timer(xp, scheme, shape, dtype))
    return _TUNED[problem]


def _timer(xp: Any, scheme: Scheme, shape: Shape, dtype: Any) -> Callable[[Variant], float]:
    """Return a function that times a variant on random matrices of this shape, which are packed beforehand."""
    # The operands are drawn on the host, since CuPy's generators would need cuRAND.
    rng = np.random.default_rng(0)
    a = device.pack(xp, scheme, xp.asarray(rng.standard_normal((shape.m, shape.k), dtype=dtype)))
    b = device.pack(xp, scheme, xp.asarray(rng.standard_normal((shape.n, shape.k), dtype=dtype)))
    c = xp.empty((shape.m, shape.n), dtype)

    def time(variant: Variant) -> float:
        return device.median_seconds(xp, lambda: device.run_variant(xp, scheme, variant, a, b, c))

    return time


def shared_limit(xp: Any) -> int:
    """Return how many bytes of shared memory a block may ask for on the current device."""
    return xp.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]


def search(scheme: Scheme, limit: int, time: Callable[[Variant], float]) -> Variant:
    """Return the fastest variant that is found by changing one parameter at a time, until no change helps.

    Only variants that need at most `limit` bytes of shared memory are tried.
    """
    time = functools.cache(time)
    best = default_variant(scheme)
    positions = range(len(_neighbours(scheme, best, limit)))
    for round_number in itertools.count(1):
        before = best
        # Progress is shown because each variant must be compiled first, which takes seconds.
        for position in progress_bar(positions, f"Tuning {scheme}, round {round_number}", show=True):
            # The list is made anew, so that each change starts from the best variant so far.
            neighbour = _neighbours(scheme, best, limit)[position]
            if neighbour.shared_bytes(scheme) <= limit and time(neighbour) < _MARGIN * time(best):
                best = neighbour
        if best == before:
            break
    return best


def _neighbours(scheme: Scheme, variant: Variant, limit: int) -> list[Variant]:
    """List the variants that result from setting one parameter of `variant` to each of its possible values.

    The list has the same length for every `variant`, so that `search` can step through it by position.
    """
    pipeline = variant.pipeline
    one_piece = 1 / variant.tiling.pieces
    pipelines = [replace(pipeline, in_flight=in_flight) for in_flight in _TILES_IN_FLIGHT]
    pipelines += [replace(pipeline, share=share) for share in (one_piece, 0.5, 1.0)]
    pipelines += [replace(pipeline, mixed=mixed) for mixed in (True, False)]
    retiled = [_retiled(scheme, tiling, pipeline, limit) for tiling in tilings(scheme)]
    return retiled + [Variant(variant.tiling, changed) for changed in pipelines]


def _retiled(scheme: Scheme, tiling: Tiling, pipeline: Pipeline, limit: int) -> Variant:
    """Adapt a pipeline to a tiling: keep as many of its loads in flight as still fit, and read one piece ahead."""
    buffer_bytes = Variant(tiling, Pipeline(in_flight=0)).shared_bytes(scheme)
    spare_buffers = limit // buffer_bytes - 1
    in_flight = max(1, min(pipeline.in_flight, spare_buffers))
    return Variant(tiling, Pipeline(in_flight, share=1 / tiling.pieces, mixed=pipeline.mixed))
