"""Floats near given ones. Distances are counted in floats, by way of ordinals (see `ir.types.to_ordinals`)."""

import functools

import numpy as np

from poseidon_lab.ir.types import Array, Type, convert, from_ordinals, to_ordinals

# Far moves start this many bits below the width of a binade, so that they overlap with the near ones.
_OVERLAP_BITS = 4


def clipped(ordinals: Array, span: tuple[float, float], type_: Type) -> Array:
    """Return the floats that have these ordinals, each moved into `span` and the format's finite range."""
    lo, hi = _ordinals_of_ends(*span, type_)
    return from_ordinals(np.minimum(np.maximum(ordinals, lo), hi), type_)


@functools.lru_cache(maxsize=256)
def _ordinals_of_ends(lo: float, hi: float, type_: Type) -> Array:
    """Return the ordinals of a range's ends. Each step of a bisection asks for them again."""
    largest = type_.format.largest
    return to_ordinals(convert(np.clip([lo, hi], -largest, largest), type_))


def moved(rng: np.random.Generator, values: Array, type_: Type, reach: float) -> Array:
    """Return the ordinal of each value, moved up or down by a log-uniform number of floats.

    Half of the moves are shorter than a binade. The other half are far: with a `reach` of 0 they go up to one binade,
    and with a `reach` of 1 they may arrive at any exponent.
    """
    start = to_ordinals(convert(values, type_))
    precision = type_.format.precision
    widest_bits = precision + reach * (type_.format.bits - 2 - precision)
    is_near = rng.random(start.shape) < 0.5
    near_bits = rng.uniform(0, precision, start.shape)
    far_bits = rng.uniform(precision - _OVERLAP_BITS, widest_bits, start.shape)
    distance = (2.0 ** np.where(is_near, near_bits, far_bits)).astype(np.int64)
    step = distance * rng.choice([-1, 1], start.shape)
    # The start is clipped rather than the sum, which could overflow 64 bits.
    top = to_ordinals(convert([type_.format.largest], type_))
    return np.clip(start, -top - np.minimum(step, 0), top - np.maximum(step, 0)) + step
