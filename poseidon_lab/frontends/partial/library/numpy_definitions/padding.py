"""Padding an array at the ends of its axes."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import along, as_tuple
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines


def _pairs(value: Any, rank: int) -> list[tuple[Any, ...]]:
    """Return what goes before and after each axis. One number, or one pair, serves them all."""
    rows = as_tuple(value)
    if np.ndim(rows[0]) == 0:
        rows = (rows,)
    pairs = [as_tuple(row) for row in rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError("each axis needs one number or a pair")
    return [(pair[0], pair[-1]) for pair in pairs] * (rank // len(pairs))


def _sources(positions: Any, length: Any, mode: str) -> Any:
    """Return the element of an axis that each position outside it repeats."""
    if mode == "edge":
        return np.clip(positions, 0, length - 1)
    if mode == "wrap":
        return positions % length
    if mode == "symmetric":
        phase = positions % (2 * length)
        return np.minimum(phase, 2 * length - 1 - phase)
    period = max(2 * length - 2, 1)
    phase = positions % period
    return np.minimum(phase, period - phase)


@defines("numpy.pad")
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
    reflect_type: Any = "even",
) -> Any:
    if mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric") or reflect_type != "even":
        raise UnsupportedCase(f"padding in the mode {mode!r}, with {reflect_type} reflection")
    array = np.asarray(array)
    widths = _pairs(pad_width, array.ndim)
    constants = _pairs(constant_values, array.ndim)
    shape = []
    interior = []
    for length, (before, after) in zip(array.shape, widths):
        if before < 0 or after < 0:
            raise ValueError("a width is negative")
        shape.append(before + length + after)
        interior.append(slice(before, before + length))
    padded = np.empty(shape, array.dtype)
    padded[tuple(interior)] = array
    for axis, (before, after) in enumerate(widths):
        length = array.shape[axis]
        head = along(axis, slice(before))
        tail = along(axis, slice(before + length, None))
        if mode in ("constant", "empty"):
            padded[head] = constants[axis][0]
            padded[tail] = constants[axis][1]
            continue
        if length == 0 and before + after > 0:
            raise ValueError("an empty axis has no elements to repeat")
        padded[head] = padded[along(axis, before + _sources(np.arange(before) - before, length, mode))]
        padded[tail] = padded[along(axis, before + _sources(np.arange(after) + length, length, mode))]
    return padded
