"""Medians and quantiles, which are read from sorted rows."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    as_rows,
    axes_of,
    deliver,
    inexact,
    is_python_number,
)
from poseidon_lab.frontends.partial.library.table import Unsupported, defines


def _sorted_rows(a: Any, axis: Any, skips_nan: bool) -> tuple[Any, Any]:
    """Return the sorted slices as rows, and for each the position of the last element that counts."""
    rows = np.sort(as_rows(a, axes_of(axis, a.ndim))[0])
    count, length = rows.shape
    if length == 0:
        raise Unsupported("a quantile of no elements")
    if skips_nan:
        return rows, np.maximum(np.sum(rows == rows, 1) - 1, 0)
    return rows, np.full(count, length - 1)


def _at(rows: Any, positions: Any) -> Any:
    return rows[np.arange(len(rows)), positions.astype(np.int64)]


def _finish(result: Any, largest: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """Give the results of the rows their shape. A row whose largest element is a NaN has that as its result."""
    axes = axes_of(axis, a.ndim)
    if keepdims:
        outer = [1 if each in axes else a.shape[each] for each in range(a.ndim)]
    else:
        outer = [a.shape[each] for each in range(a.ndim) if each not in axes]
    if a.dtype.kind == "f":
        result = np.where(np.isnan(largest), largest, result)
    return np.reshape(result, (*result.shape[:-1], *outer))[()]


def _median(a: Any, axis: Any, keepdims: Any, skips_nan: bool) -> Any:
    a = inexact(a)
    rows, last = _sorted_rows(a, axis, skips_nan)
    below = _at(rows, last // 2)
    above = _at(rows, (last + 1) // 2)
    middle = np.where(last % 2 == 0, below, (below + above) / 2)
    return _finish(middle, _at(rows, last), a, axis, keepdims)


@defines("numpy.median")
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return deliver(_median(a, axis, keepdims, False), out)


@defines("numpy.nanmedian")
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return deliver(_median(a, axis, keepdims, True), out)


def _quantile(a: Any, q: Any, axis: Any, method: str, keepdims: Any, skips_nan: bool) -> Any:
    a = np.asarray(a)
    fractions = np.asarray(q)
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile must be between 0 and 1")
    if fractions.dtype.kind != "f" and a.dtype.kind != "f":
        raise Unsupported("an integer quantile of integers")
    rows, last = _sorted_rows(a, axis, skips_nan)
    positions = fractions[..., None] * last
    if method in ("linear", "midpoint"):
        below = _at(rows, np.floor(positions))
        above = _at(rows, np.minimum(np.floor(positions) + 1, last))
        weight = positions - np.floor(positions)
        if method == "midpoint":
            weight = np.where(weight == 0, 0.0, 0.5)
        weight = weight.astype(np.result_type(a, q if is_python_number(q) else fractions))
        # Stepping from the nearer neighbour keeps the result monotonic in the weight.
        gap = above - below
        result = np.where(weight < 0.5, below + gap * weight, above - gap * (1 - weight))
    elif method in ("lower", "higher", "nearest"):
        rounding = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}[method]
        result = _at(rows, rounding(positions))
    else:
        raise Unsupported(f"quantiles by the method {method!r}")
    return _finish(result, _at(rows, last), a, axis, keepdims)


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
    return deliver(_quantile(a, q, axis, method, keepdims, False), out)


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
    return deliver(_quantile(a, q, axis, method, keepdims, True), out)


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
    return deliver(_quantile(a, _fraction(q), axis, method, keepdims, False), out)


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
    return deliver(_quantile(a, _fraction(q), axis, method, keepdims, True), out)
