"""Sorting, searching in sorted arrays, and counting into bins."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    array_and_axis,
    as_rows,
    require_same_shape,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines


def _precedes(left: Any, right: Any) -> Any:
    """Whether one number sorts strictly before another. NaNs come last."""
    return (left < right) | ((right != right) & (left == left))


def _require_real(a: Any) -> None:
    if np.iscomplexobj(a):
        raise UnsupportedCase("ordering complex numbers")


def _merge(values: Any, positions: Any, side: Any, start: Any, middle: Any, end: Any) -> None:
    """Merge the two sorted runs that meet at `middle` into the other side. Any positions move with their values."""
    left = start
    right = middle
    for target in range(start, end):
        if left == middle or (right < end and _precedes(values[side, right], values[side, left])):
            source = right
            right += 1
        else:
            source = left
            left += 1
        values[1 - side, target] = values[side, source]
        if positions is not None:
            positions[1 - side, target] = positions[side, source]


def _merge_sort(rows: Any, wants_positions: bool) -> Any:
    """Sort each row stably, and return the values or else the positions that they came from."""
    count, length = rows.shape
    result = np.empty((count, length), np.int64 if wants_positions else rows.dtype)
    # Each pass merges pairs of runs from one side of these into the other.
    values = np.empty((2, length), rows.dtype)
    positions = np.empty((2, length), np.int64)
    for row in range(count):
        values[0] = rows[row]
        if wants_positions:
            positions[0] = np.arange(length)
        side = 0
        width = 1
        while width < length:
            start = 0
            while start < length:
                middle = min(start + width, length)
                end = min(middle + width, length)
                _merge(values, positions if wants_positions else None, side, start, middle, end)
                start = end
            side = 1 - side
            width *= 2
        result[row] = positions[side] if wants_positions else values[side]
    return result


def _sort_along(a: Any, axis: Any, wants_positions: bool) -> Any:
    _require_real(a)
    a, axis = array_and_axis(a, axis)
    rows, outer = as_rows(a, (axis,))
    result = np.reshape(_merge_sort(rows, wants_positions), (*outer, a.shape[axis]))
    return np.moveaxis(result, -1, axis)


@defines("numpy.sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _sort_along(a, axis, wants_positions=False)


@defines("numpy.ndarray.sort")
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis)


@defines("numpy.argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Equal elements keep their order, which NumPy leaves open unless it is asked for a stable sort."""
    return _sort_along(a, axis, wants_positions=True)


@defines("numpy.unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    if axis is not None:
        raise UnsupportedCase("unique slices along an axis")
    order = argsort(ar, None)
    values = np.ravel(ar)[order]
    is_first = np.ones(values.size, bool)
    is_first[1:] = _precedes(values[:-1], values[1:])
    if not equal_nan:
        is_first |= values != values
    starts = np.flatnonzero(is_first)
    results = [values[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = np.empty(values.size, np.int64)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(np.reshape(inverse, np.shape(ar)))
    if return_counts:
        results.append(np.diff(starts, append=values.size))
    return results[0] if len(results) == 1 else tuple(results)


@defines("numpy.isin")
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    element = np.asarray(element)
    members = sort(test_elements, None)
    is_member = searchsorted(members, element, "right") > searchsorted(members, element)
    return np.asarray((is_member & (element == element)) != invert)


def bisect(a: Any, value: Any, side: str) -> Any:
    """Return where a number belongs in a sorted vector, on the left or the right of its equals."""
    low = 0
    high = len(a)
    while low < high:
        middle = (low + high) // 2
        if side == "left":
            is_above = _precedes(a[middle], value)
        else:
            is_above = not _precedes(value, a[middle])
        if is_above:
            low = middle + 1
        else:
            high = middle
    return low


@defines("numpy.searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a = np.asarray(a)
    v = np.asarray(v)
    _require_real(a)
    _require_real(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs a vector, and 'left' or 'right'")
    if sorter is not None:
        a = a[np.asarray(sorter)]
    if v.ndim == 0:
        return np.int64(bisect(a, v[()], side))
    values = np.ravel(v)
    places = np.empty(values.size, np.int64)
    for position in range(values.size):
        places[position] = bisect(a, values[position], side)
    return np.reshape(places, v.shape)


@defines("numpy.digitize")
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins = np.asarray(bins)
    side = "left" if right else "right"
    rises = np.all(bins[:-1] <= bins[1:])
    if not rises and not np.all(bins[:-1] >= bins[1:]):
        raise ValueError("the bins must rise or fall")
    places = searchsorted(np.where(rises, bins, bins[::-1]), x, side)
    return np.where(rises, places, len(bins) - places)[()]


@defines("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = np.asarray(x)
    if x.dtype.kind not in "biu":
        raise TypeError("only integers can be counted")
    x = x.astype(np.int64)
    if x.ndim != 1 or minlength < 0 or np.any(x < 0):
        raise ValueError("bincount needs a vector of integers that are not negative")
    length = max(int(np.max(x, initial=-1)) + 1, minlength)
    if weights is None:
        return _totals(x, np.ones(x.shape, np.int64), length)
    if x.size == 0:
        raise UnsupportedCase("weighted counts of nothing, which NumPy gives as integers")
    return _totals(x, np.asarray(weights, dtype=np.float64), length)


def _totals(bins: Any, weights: Any, length: Any) -> Any:
    """Add each weight to its bin. Those whose bin is out of range are left out."""
    require_same_shape(bins.shape, weights.shape)
    totals = np.zeros(length, weights.dtype)
    for position in range(bins.size):
        index = bins[position]
        if 0 <= index < length:
            totals[index] += weights[position]
    return totals


@defines("numpy.histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise UnsupportedCase("estimating the number of bins")
    if np.ndim(bins) == 1:
        edges = np.asarray(bins)
        if edges.size == 0:
            raise UnsupportedCase("a histogram without edges")
        if np.any(edges[:-1] > edges[1:]):
            raise ValueError("the edges must rise")
        return edges
    a = np.asarray(a)
    if range is None and a.size == 0:
        raise UnsupportedCase("a histogram of no values, without a range")
    low, high = (np.min(a), np.max(a)) if range is None else range
    if bins < 1 or not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError("a histogram needs a bin and a finite range")
    dtype = np.result_type(low, high, a)
    if dtype.kind != "f":
        dtype = np.dtype(np.float64)
    margin = 0.5 if low == high else 0.0
    edges = np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)
    if np.any(edges[:-1] >= edges[1:]):
        raise ValueError("the range is too narrow for so many bins")
    return edges


def _equal_bins(values: Any, edges: Any) -> Any:
    """Return the bin of each value, or -1. A division finds it, but for rounding, which the edges then settle."""
    last = len(edges) - 2
    scale = (last + 1) / (edges[-1] - edges[0])
    bins = np.full(values.size, -1)
    for position in range(values.size):
        value = values[position]
        if edges[0] <= value <= edges[-1]:
            index = min(int((value - edges[0]) * scale), last)
            if value < edges[index]:
                index -= 1
            elif index < last and value >= edges[index + 1]:
                index += 1
            bins[position] = index
    return bins


@defines("numpy.histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    values = np.ravel(a)
    edges = histogram_bin_edges(values, bins, range)
    if np.ndim(bins) == 0:
        places = _equal_bins(values, edges)
    else:
        # The last bin includes its right edge.
        places = searchsorted(edges, values, "right") - np.where(values == edges[-1], 2, 1)
    if weights is None:
        weights = np.ones(np.shape(a), np.int64)
    require_same_shape(np.shape(weights), np.shape(a))
    weights = np.ravel(weights)
    wide = weights.astype(np.result_type(weights, np.int64))
    totals = _totals(places, wide, len(edges) - 1).astype(weights.dtype)
    if density:
        return totals / np.diff(edges).astype(np.float64) / np.sum(totals), edges
    return totals, edges
