"""Medians and quantiles, by Hoare's selection."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    as_rows,
    axes_of,
    deliver,
    inexact,
    is_python_number,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines

# These are the constants of Park and Miller's generator, which picks the pivots. No order that data have by nature
# then makes the selection slow.
_MULTIPLIER = 48271
_MODULUS = 2**31 - 1


def _numbers_in_rows(a: Any, axis: Any) -> tuple[Any, Any]:
    """Return the slices as rows of a new array, in which the numbers come first, and how many each row has."""
    slices = as_rows(a, axes_of(axis, a.ndim))[0]
    if slices.size == 0:
        raise UnsupportedCase("a quantile of no elements")
    if np.iscomplexobj(a):
        raise UnsupportedCase("a quantile of complex numbers")
    rows = np.empty_like(slices)
    counts = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        count = 0
        for position in range(rows.shape[1]):
            value = slices[row, position]
            rows[row, count] = value
            if value == value:
                count += 1
        counts[row] = count
    return rows, counts


def _select(values: Any, count: Any, rank: Any) -> None:
    """Reorder the first `count` values so that each is on the side of `rank` where sorting would put it."""
    low = 0
    high = count - 1
    seed = 1
    while low < high:
        seed = seed * _MULTIPLIER % _MODULUS
        pivot = values[low + seed % (high - low + 1)]
        left = low
        right = high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < rank:
            low = left
        if rank < left:
            high = right


def _neighbours(rows: Any, counts: Any, ranks: Any) -> tuple[Any, Any]:
    """Return the elements that sorting would put at these ranks, and those after them. The last axis is the rows'."""
    wanted = np.reshape(ranks.astype(np.int64), (math.prod(ranks.shape[:-1]), len(rows)))
    below = np.empty(wanted.shape, rows.dtype)
    above = np.empty(wanted.shape, rows.dtype)
    for row in range(len(rows)):
        count = counts[row]
        for query in range(len(wanted)):
            rank = wanted[query, row]
            _select(rows[row], count, rank)
            following = rows[row, min(rank + 1, max(count - 1, 0))]
            for position in range(rank + 2, count):
                following = min(following, rows[row, position])
            below[query, row] = rows[row, rank]
            above[query, row] = following
    return np.reshape(below, ranks.shape), np.reshape(above, ranks.shape)


def _finish(result: Any, is_nan: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """Give the results of the rows their shape, with a NaN for each row that `is_nan` marks."""
    axes = axes_of(axis, a.ndim)
    if keepdims:
        outer = [1 if each in axes else a.shape[each] for each in range(a.ndim)]
    else:
        outer = [a.shape[each] for each in range(a.ndim) if each not in axes]
    if a.dtype.kind == "f":
        result = np.where(is_nan, np.nan, result)
    return np.reshape(result, (*result.shape[:-1], *outer))[()]


def _median(a: Any, axis: Any, keepdims: Any, skips_nan: bool) -> Any:
    a = inexact(a)
    rows, counts = _numbers_in_rows(a, axis)
    last = np.maximum(counts - 1, 0)
    below, above = _neighbours(rows, counts, last // 2)
    middle = np.where(last % 2 == 0, below, (below + above) / 2)
    fewest_numbers = 1 if skips_nan else rows.shape[1]
    return _finish(middle, counts < fewest_numbers, a, axis, keepdims)


@defines("numpy.median")
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return deliver(_median(a, axis, keepdims, skips_nan=False), out)


@defines("numpy.nanmedian")
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return deliver(_median(a, axis, keepdims, skips_nan=True), out)


def _quantile(a: Any, q: Any, axis: Any, method: str, keepdims: Any, skips_nan: bool) -> Any:
    a = np.asarray(a)
    fractions = np.asarray(q)
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile must be between 0 and 1")
    if fractions.dtype.kind != "f" and a.dtype.kind != "f":
        raise UnsupportedCase("an integer quantile of integers")
    rows, counts = _numbers_in_rows(a, axis)
    positions = fractions[..., None] * np.maximum(counts - 1, 0)
    if method in ("linear", "midpoint"):
        below, above = _neighbours(rows, counts, np.floor(positions))
        weight = positions - np.floor(positions)
        if method == "midpoint":
            weight = np.where(weight == 0, 0.0, 0.5)
        weight = weight.astype(np.result_type(a, q if is_python_number(q) else fractions))
        # Stepping from the nearer neighbour keeps the result monotonic in the weight.
        gap = above - below
        result = np.where(weight < 0.5, below + gap * weight, above - gap * (1 - weight))
    elif method in ("lower", "higher", "nearest"):
        rounding = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}[method]
        result = _neighbours(rows, counts, rounding(positions))[0]
    else:
        raise UnsupportedCase(f"quantiles by the method {method!r}")
    fewest_numbers = 1 if skips_nan else rows.shape[1]
    return _finish(result, counts < fewest_numbers, a, axis, keepdims)


def _fraction(percentage: Any) -> Any:
    if is_python_number(percentage):
        return percentage / 100
    return np.asarray(percentage) / 100


@defines("numpy.quantile")
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    return deliver(_quantile(a, q, axis, method, keepdims, skips_nan=False), out)


@defines("numpy.nanquantile")
def nanquantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    return deliver(_quantile(a, q, axis, method, keepdims, skips_nan=True), out)


@defines("numpy.percentile")
def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    return deliver(_quantile(a, _fraction(q), axis, method, keepdims, skips_nan=False), out)


@defines("numpy.nanpercentile")
def nanpercentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    return deliver(_quantile(a, _fraction(q), axis, method, keepdims, skips_nan=True), out)
