"""Finds the generated kernel's fastest variant for a shape, by timing on the device."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.products.cuda import device
from poseidon_lab.products.cuda.schedule import Pipeline
from poseidon_lab.products.cuda.tensor_kernel import Variant, default_variant, tilings
from poseidon_lab.products.schemes import Scheme
from poseidon_lab.progress import progress_bar

# With fewer multiply-adds a product takes microseconds, and compiling variants would never be repaid.
TUNED_FROM = 2**28
# A rival must win by this much, so that noise does not choose.
_MARGIN = 0.99
_PARAMETERS = ("tiling", "in_flight", "share", "mixed")
# Only a cache: no variant changes a result.
_TUNED: dict[object, Variant] = {}


def tuned_variant(xp: Any, scheme: Scheme, shape: tuple[int, int, int], dtype: Any) -> Variant:
    """For m, n and k. Shapes that round up to the same powers of two are tuned once in a process."""
    if math.prod(shape) < TUNED_FROM:
        return default_variant(scheme)
    sizes = tuple((size - 1).bit_length() for size in shape)
    key = xp.cuda.Device().id, scheme.row, sizes, np.dtype(dtype)
    if key not in _TUNED:
        m, n, k = shape
        # The operands are drawn on the host, since CuPy's generators would need cuRAND.
        random = np.random.default_rng(0).standard_normal
        a, b = (device.pack(xp, scheme, xp.asarray(random((rows, k), dtype=dtype))) for rows in (m, n))
        c = xp.empty((m, n), dtype)

        def time(variant: Variant) -> float:
            return device.median_seconds(xp, lambda: device.run_variant(xp, scheme, variant, a, b, c))

        _TUNED[key] = search(scheme, shared_limit(xp), time)
    return _TUNED[key]


def shared_limit(xp: Any) -> int:
    return xp.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]


def search(scheme: Scheme, limit: int, time: Callable[[Variant], float]) -> Variant:
    """Changes one parameter at a time until none helps, among variants within `limit` bytes of shared memory."""
    time = functools.cache(time)
    best = default_variant(scheme)
    steps = [
        (name, index) for name in _PARAMETERS for index in range(len(_rivals(scheme, best, name, limit)))
    ]
    for round_number in itertools.count(1):
        before = best
        # Each variant must be compiled first, which takes seconds.
        for parameter, index in progress_bar(steps, f"Tuning {scheme}, round {round_number}", show=True):
            rival = _rivals(scheme, best, parameter, limit)[index]
            if rival.shared_bytes(scheme) <= limit and time(rival) < _MARGIN * time(best):
                best = rival
        if best == before:
            break
    return best


def _rivals(scheme: Scheme, best: Variant, parameter: str, limit: int) -> list[Variant]:
    own, pieces = best.pipeline, best.tiling.pieces
    if parameter == "tiling":
        # A larger tile is tried with as many loads in flight as still fit, and one piece read ahead.
        variants = []
        for tiling in tilings(scheme):
            room = limit // Variant(tiling, Pipeline(0)).shared_bytes(scheme) - 1
            variants += [
                Variant(tiling, Pipeline(max(1, min(own.in_flight, room)), 1 / tiling.pieces, own.mixed))
            ]
        return variants
    values: dict[str, list[Any]] = {
        "in_flight": [1, 2, 3, 4],
        "share": [1 / pieces, 0.5, 1.0],
        "mixed": [True, False],
    }
    return [replace(best, pipeline=replace(own, **{parameter: value})) for value in values[parameter]]
