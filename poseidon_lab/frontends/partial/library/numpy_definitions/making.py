"""New arrays: constant ones, ranges and grids."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    as_tuple,
    inexact,
    laid_along,
    operand,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines


@defines("numpy.zeros", "numpy.empty")
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Any:
    return np.full(shape, 0, np.dtype(dtype), order)


@defines("numpy.ones")
def ones(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Any:
    return np.full(shape, 1, np.dtype(dtype), order)


@defines("numpy.full_like")
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    a = np.asarray(a)
    if dtype is None:
        dtype = a.dtype
    if shape is None:
        shape = a.shape
    if order in ("C", "F"):
        return np.full(shape, fill_value, dtype, order)
    return np.array(np.full(shape, fill_value, dtype), order="K")


@defines("numpy.zeros_like", "numpy.empty_like")
def zeros_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None, *, device: Any = None
) -> Any:
    return full_like(a, 0, dtype, order, shape=shape)


@defines("numpy.ones_like")
def ones_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None, *, device: Any = None
) -> Any:
    return full_like(a, 1, dtype, order, shape=shape)


@defines("numpy.copy")
def copy(a: Any, order: Any = "K", subok: Any = False) -> Any:
    return np.array(a, order=order)


@defines("numpy.astype")
def astype(x: Any, dtype: Any, /, *, copy: Any = True, device: Any = None) -> Any:
    return x.astype(dtype, copy=copy)


@defines("numpy.asarray_chkfinite")
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = np.asarray(a, dtype=dtype)
    if not np.all(np.isfinite(a)):
        raise ValueError("the array holds an infinity or a NaN")
    return a


@defines("numpy.arange of floats")
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None) -> Any:
    if stop is None:
        stop = start
        start = 0
    if step is None:
        step = 1
    if step == 0:
        raise ZeroDivisionError("the step is zero")
    count = max(math.ceil((stop - start) / step), 0)
    # NumPy rounds the first two elements to the dtype, and steps by their difference.
    first = np.asarray(start).astype(np.dtype(dtype))
    second = np.asarray(start + step).astype(first.dtype)
    return first + np.arange(count).astype(first.dtype) * (second - first)


@defines("numpy.linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    if num < 0:
        raise ValueError("the number of samples is negative")
    working = np.result_type(operand(start), operand(stop), 1.0)
    start = np.asarray(start, dtype=working)
    stop = np.asarray(stop, dtype=working)
    intervals = num
    if endpoint:
        intervals = num - 1
    step = (stop - start) / max(intervals, 1)
    positions = laid_along(np.arange(num), 0, step.ndim + 1)
    samples = positions.astype(working) * step + start
    if endpoint:
        samples = np.where(positions == max(intervals, 1), stop, samples)
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        if np.issubdtype(dtype, np.integer):
            samples = np.floor(samples)
        samples = samples.astype(dtype)
    if not retstep:
        return samples
    if intervals < 1:
        raise UnsupportedCase("the step of a linspace that has no intervals")
    return samples, step


@defines("numpy.logspace")
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if np.ndim(base) > 0:
        raise UnsupportedCase("logspace with an array of bases")
    samples = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return np.asarray(samples, dtype=dtype)


@defines("numpy.geomspace")
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    working = np.result_type(np.asarray(start), np.asarray(stop), np.float64)
    start = inexact(start).astype(working)
    stop = inexact(stop).astype(working)
    if np.any(start == 0) or np.any(stop == 0):
        raise ValueError("a geometric sequence cannot reach zero")
    sign = np.sign(start)
    samples = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    positions = laid_along(np.arange(num), 0, samples.ndim)
    if endpoint:
        samples = np.where(positions == num - 1, stop, samples)
    samples = np.where(positions == 0, start, samples)
    return np.asarray(np.moveaxis(samples, 0, axis), dtype=dtype)


@defines("numpy.meshgrid")
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("indexing is 'xy' or 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes = [1, 0, *axes[2:]]
    grids = [laid_along(np.ravel(x), axis, len(xi)) for x, axis in zip(xi, axes)]
    if not sparse:
        grids = list(np.broadcast_arrays(*grids))
    if copy:
        return tuple([grid.copy() for grid in grids])
    if sparse:
        return grids
    return tuple(grids)


@defines("numpy.ix_")
def ix_(*args: Any) -> Any:
    grids = []
    for axis, sequence in enumerate(args):
        vector = np.asarray(sequence)
        if vector.ndim != 1:
            raise ValueError("each index must be a vector")
        if vector.dtype.kind == "b":
            vector = np.flatnonzero(vector)
        grids.append(laid_along(vector, axis, len(args)))
    return tuple(grids)


@defines("numpy.indices")
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    ranges = [np.arange(extent).astype(dtype) for extent in as_tuple(dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    if sparse:
        return grids
    return np.stack(grids)


@defines("numpy.fromfunction")
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    ranges = [np.arange(extent).astype(dtype) for extent in as_tuple(shape)]
    return function(*meshgrid(*ranges, indexing="ij"), **kwargs)


def range_of_slice(key: slice) -> Any:
    """Return the numbers that a slice stands for in a grid. An imaginary step is a count of samples."""
    start = 0 if key.start is None else key.start
    step = 1 if key.step is None else key.step
    if np.iscomplexobj(step):
        return linspace(start, key.stop, int(abs(step)))
    return np.arange(start, key.stop, step)


def _ranges_of_slices(key: tuple[slice, ...]) -> list[Any]:
    ranges = [range_of_slice(each) for each in key]
    dtype = np.result_type(*ranges)
    return [each.astype(dtype) for each in ranges]


@defines("numpy.mgrid.__getitem__")
def mgrid(key: Any) -> Any:
    if isinstance(key, slice):
        return range_of_slice(key)
    return np.stack(meshgrid(*_ranges_of_slices(key), copy=False, indexing="ij"))


@defines("numpy.ogrid.__getitem__")
def ogrid(key: Any) -> Any:
    if isinstance(key, slice):
        return range_of_slice(key)
    return meshgrid(*_ranges_of_slices(key), sparse=True, indexing="ij")
