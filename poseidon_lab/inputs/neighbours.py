"""Floats near given ones, counted in floats."""

import numpy as np

from poseidon_lab.ir.types import Array, Type, convert, from_ordinals, to_ordinals


def clipped(ordinals: Array, span: tuple[float, float], type_: Type) -> Array:
    """The finite floats in `span` that are nearest to those ordinals."""
    largest = type_.format.largest
    lo, hi = to_ordinals(convert(np.clip(span, -largest, largest), type_))
    return from_ordinals(np.clip(ordinals, lo, hi), type_)


def moved(rng: np.random.Generator, values: Array, type_: Type, most: float) -> Array:
    """The ordinal of each value, moved by a log-uniform number. With `most` = 1 it may reach any exponent."""
    start = to_ordinals(convert(values, type_))
    top = to_ordinals(convert([type_.format.largest], type_))
    precision = type_.format.precision
    # Half of the moves stay within a binade, and half change the exponent.
    power = np.where(
        rng.random(start.shape) < 0.5,
        rng.uniform(0, precision, start.shape),
        rng.uniform(precision - 4, precision + most * (type_.format.bits - 2 - precision), start.shape),
    )
    step = (2.0**power).astype(np.int64) * rng.choice([-1, 1], start.shape)
    return np.clip(start, -top - np.minimum(step, 0), top - np.maximum(step, 0)) + step
