"""Sums, extremes and moments over axes, and running sums."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    array_and_axis,
    as_rows,
    axes_of,
    axis_of,
    deliver,
    laid_along,
    require_same_shape,
    squared_magnitude,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines


def _reduce(
    ufunc: Any, a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any, initial: Any, where: Any
) -> Any:
    options = {"axis": axis, "dtype": dtype, "keepdims": keepdims}
    if out is not None:
        options["out"] = out
    if initial is not None:
        options["initial"] = initial
    if where is not True:
        options["where"] = where
    return ufunc.reduce(np.asarray(a), **options)


@defines("numpy.sum")
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce(np.add, a, axis, dtype, out, keepdims, initial, where)


@defines("numpy.prod")
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce(np.multiply, a, axis, dtype, out, keepdims, initial, where)


@defines("numpy.min", "numpy.amin")
def min_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return _reduce(np.minimum, a, axis, None, out, keepdims, initial, where)


@defines("numpy.max", "numpy.amax")
def max_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return _reduce(np.maximum, a, axis, None, out, keepdims, initial, where)


@defines("numpy.any")
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return _reduce(np.logical_or, np.asarray(a, dtype=bool), axis, None, out, keepdims, None, where)


@defines("numpy.all")
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return _reduce(np.logical_and, np.asarray(a, dtype=bool), axis, None, out, keepdims, None, where)


@defines("numpy.ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return deliver(max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims), out)


@defines("numpy.count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum_(np.asarray(a, dtype=bool), axis, keepdims=keepdims)


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    """Return how many elements go into each result of a reduction."""
    if where is True:
        return math.prod([a.shape[each] for each in axes_of(axis, a.ndim)])
    return sum_(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)


def _mean_dtype(a: Any, dtype: Any) -> Any:
    if dtype is None and a.dtype.kind not in "fc":
        return np.float64
    return dtype


@defines("numpy.mean")
def mean_(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = np.asarray(a)
    total = sum_(a, axis, _mean_dtype(a, dtype), keepdims=keepdims, where=where)
    return deliver((total / _count(a, axis, keepdims, where)).astype(total.dtype, copy=False), out)


@defines("numpy.var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a = np.asarray(a)
    if correction is not None:
        ddof = correction
    if mean is None:
        mean = mean_(a, axis, dtype, keepdims=True, where=where)
    total = sum_(squared_magnitude(a - mean), axis, _mean_dtype(a, dtype), keepdims=keepdims, where=where)
    freedom = np.maximum(_count(a, axis, keepdims, where) - ddof, 0)
    return deliver((total / freedom).astype(total.dtype, copy=False), out)


@defines("numpy.std")
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    **options: Any,
) -> Any:
    return deliver(np.sqrt(var(a, axis, dtype, None, ddof, keepdims, **options)), out)


@defines("numpy.average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        result = mean_(a, axis, keepdims=keepdims)
        if result.size == 0:
            raise ZeroDivisionError("there is no average to count the elements of")
        total = np.asarray(a.size / result.size).astype(result.dtype)
    else:
        weights = _weights_for(a, np.asarray(weights), axis)
        dtype = np.result_type(_mean_dtype(a, None) or a.dtype, weights.dtype)
        total = sum_(weights, axis, dtype, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("the weights sum to zero")
        result = sum_(a.astype(dtype) * weights, axis, keepdims=keepdims) / total
    if returned:
        return result, np.full(result.shape, total)[()]
    return result


def _weights_for(a: Any, weights: Any, axis: Any) -> Any:
    if weights.ndim == a.ndim:
        require_same_shape(weights.shape, a.shape)
        return weights
    if axis is None:
        raise TypeError("weights of another shape need an axis")
    axes = axes_of(axis, a.ndim)
    if len(axes) != 1:
        raise UnsupportedCase("weights for some of several axes")
    require_same_shape(weights.shape, (a.shape[axes[0]],))
    return laid_along(weights, axes[0], a.ndim)


def _position_of_extreme(a: Any, axis: Any, keepdims: Any, is_better: Any) -> Any:
    """Find the first extreme element of each slice. A NaN beats every number."""
    a = np.asarray(a)
    axes = axes_of(None if axis is None else axis_of(axis, a.ndim), a.ndim)
    rows, outer = as_rows(a, axes)
    count, length = rows.shape
    if length == 0:
        raise ValueError("an empty sequence has no extreme")
    positions = np.zeros(count, np.int64)
    for row in range(count):
        best = rows[row, 0]
        best_position = 0
        for position in range(1, length):
            value = rows[row, position]
            if is_better(value, best) or (value != value and best == best):
                best = value
                best_position = position
        positions[row] = best_position
    result = np.reshape(positions, outer)
    if keepdims:
        result = np.expand_dims(result, axes)
    return result[()]


@defines("numpy.argmin")
def argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return deliver(_position_of_extreme(a, axis, keepdims, np.less), out)


@defines("numpy.argmax")
def argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return deliver(_position_of_extreme(a, axis, keepdims, np.greater), out)


@defines("numpy.cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a, axis = array_and_axis(a, axis)
    return deliver(np.add.accumulate(a, axis=axis, dtype=dtype), out)


@defines("numpy.cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a, axis = array_and_axis(a, axis)
    return deliver(np.multiply.accumulate(a, axis=axis, dtype=dtype), out)


def _cumulative(ufunc: Any, x: Any, axis: Any, dtype: Any, include_initial: Any) -> Any:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("an array with several axes needs an axis")
    x, axis = array_and_axis(x, axis)
    running = ufunc.accumulate(x, axis=axis, dtype=dtype)
    if not include_initial:
        return running
    first = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), ufunc.identity, dtype=running.dtype)
    return np.concatenate([first, running], axis)


@defines("numpy.cumulative_sum")
def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> Any:
    return deliver(_cumulative(np.add, x, axis, dtype, include_initial), out)


@defines("numpy.cumulative_prod")
def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> Any:
    return deliver(_cumulative(np.multiply, x, axis, dtype, include_initial), out)
