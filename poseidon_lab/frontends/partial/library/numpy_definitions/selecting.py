"""Reading and writing the elements that indices or conditions choose."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    along,
    array_and_axis,
    as_rows,
    as_tuple,
    axis_of,
    deliver,
    laid_along,
    operand,
    require_same_shape,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines


def _bounded(indices: Any, length: Any, mode: str) -> Any:
    indices = np.asarray(indices, dtype=np.int64)
    if mode == "raise":
        return indices
    if mode == "wrap":
        return indices % length
    if mode == "clip":
        return np.clip(indices, 0, length - 1)
    raise ValueError("mode is 'raise', 'wrap' or 'clip'")


@defines("numpy.take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = array_and_axis(a, axis)
    taken = a[along(axis, _bounded(indices, a.shape[axis], mode))]
    return deliver(taken.copy(), out)


def _subscript_along(arr: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != arr.ndim:
        raise ValueError("the indices need the rank of the array")
    grids = [laid_along(np.arange(arr.shape[each]), each, arr.ndim) for each in range(arr.ndim)]
    grids[axis] = indices
    return tuple(grids)


@defines("numpy.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = array_and_axis(arr, axis)
    return arr[_subscript_along(arr, indices, axis)]


@defines("numpy.put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        put(arr, indices, np.broadcast_to(values, indices.shape))
    else:
        arr[_subscript_along(arr, indices, axis_of(axis, arr.ndim))] = values


@defines("numpy.put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    positions = _bounded(np.ravel(ind), a.size, mode)
    positions = np.where(positions < 0, positions + a.size, positions)
    _store_flat(a, positions, np.resize(v, positions.shape))


@defines("numpy.putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    if np.ndim(values) > 0:
        values = np.resize(values, a.shape)
    copyto(a, values, "unsafe", _mask_for(a, mask))


@defines("numpy.place")
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask = _mask_for(arr, mask)
    if np.ndim(vals) == 0:
        copyto(arr, vals, "unsafe", mask)
        return
    positions = np.flatnonzero(mask)
    values = np.ravel(vals)
    if values.size == 0 and positions.size > 0:
        raise ValueError("there are no values to place")
    _store_flat(arr, positions, values[np.arange(positions.size) % max(values.size, 1)])


def _store_flat(a: Any, positions: Any, values: Any) -> None:
    """Store the values at positions in the flattened array."""
    view = a if a.ndim else a[None]
    view[unravel_index(positions, view.shape)] = values


def _mask_for(a: Any, mask: Any) -> Any:
    mask = np.asarray(mask, dtype=bool)
    if mask.ndim != a.ndim:
        return np.reshape(mask, a.shape)
    require_same_shape(mask.shape, a.shape)
    return mask


@defines("numpy.copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    if not np.can_cast(np.result_type(src, dst), dst.dtype, casting):
        raise TypeError("the source cannot be cast to the destination's dtype")
    if where is True:
        dst[...] = src
    else:
        dst[...] = np.where(where, np.asarray(src, dtype=dst.dtype), dst)


@defines("numpy.ndarray.fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


@defines("numpy.compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("the condition must be a vector")
    return take(a, np.flatnonzero(condition), axis, out)


@defines("numpy.ndarray.compress")
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@defines("numpy.extract")
def extract(condition: Any, arr: Any) -> Any:
    return compress(np.ravel(condition), arr)


@defines("numpy.choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    choices = [operand(choice) for choice in as_tuple(choices)]
    index = _bounded(a, len(choices), mode)
    if np.any((index < 0) | (index >= len(choices))):
        raise ValueError("an index has no choice")
    chosen = select([index == position for position in range(len(choices))], choices, choices[0])
    return deliver(chosen[()], out)


@defines("numpy.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions = as_tuple(condlist)
    choices = [operand(choice) for choice in as_tuple(choicelist)]
    if not choices or len(conditions) != len(choices):
        raise ValueError("each condition needs one choice")
    result = np.asarray(default, dtype=np.result_type(*choices, operand(default)))
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        if np.asarray(condition).dtype.kind != "b":
            raise TypeError("a condition must hold truth values")
        result = np.where(condition, choice, result)
    return result


@defines("numpy.piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    if not isinstance(condlist, (list, tuple)) and np.ndim(condlist) <= min(x.ndim, 1):
        condlist = [condlist]
    conditions = [np.asarray(condition, dtype=bool) for condition in as_tuple(condlist)]
    if len(funclist) == len(conditions) + 1:
        otherwise = ~conditions[0]
        for condition in conditions[1:]:
            otherwise = otherwise & ~condition
        conditions.append(otherwise)
    if len(funclist) != len(conditions):
        raise ValueError("each condition needs one function, and one more may follow")
    result = np.zeros_like(x)
    for condition, function in zip(conditions, funclist):
        if not callable(function):
            result[condition] = function
        elif x.ndim > 0:
            result[condition] = function(x[condition], *args, **kw)
        elif condition:
            result[None] = function(x[None], *args, **kw)
    return result


@defines("numpy.unravel_index")
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    shape = as_tuple(shape)
    if order == "F":
        return unravel_index(indices, shape[::-1])[::-1]
    indices = np.asarray(indices, dtype=np.int64)
    if np.any((indices < 0) | (indices >= math.prod(shape))):
        raise ValueError("an index is out of bounds")
    # Adding 0 gives a new array, or a scalar where the indices have no axis.
    return _coordinates(indices + 0, shape)


def _coordinates(positions: Any, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    coordinates = []
    for extent in shape[:0:-1]:
        coordinates.append(positions % extent)
        positions = positions // extent
    return (positions, *coordinates[::-1])


@defines("numpy.ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    pairs = list(zip(as_tuple(multi_index), as_tuple(dims), strict=True))
    if order == "F":
        pairs = pairs[::-1]
    position = 0
    for index, extent in pairs:
        index = _bounded(index, extent, mode)
        if np.any((index < 0) | (index >= extent)):
            raise ValueError("an index is out of bounds")
        position = position * extent + index
    return position


@defines("numpy.nonzero")
def nonzero(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim == 0:
        raise ValueError("nonzero needs an array with an axis")
    return _coordinates(np.flatnonzero(a), a.shape)


@defines("numpy.argwhere")
def argwhere(a: Any) -> Any:
    if np.ndim(a) == 0:
        raise UnsupportedCase("argwhere of a number")
    return np.stack(nonzero(a), axis=1)


def _apply_at(ufunc: Any, a: Any, indices: Any, b: Any) -> None:
    """Apply a ufunc in place, once for each time that an element is indexed."""
    subscript = indices if isinstance(indices, tuple) else (indices,)
    for index in subscript:
        is_basic = index is None or index is ... or isinstance(index, slice)
        if is_basic or np.asarray(index).dtype.kind == "b":
            raise UnsupportedCase("ufunc.at with an index that is not made of integers")
    grids = np.broadcast_arrays(*subscript)
    rest = a.shape[len(grids) :]
    coordinates = [np.ravel(grid) for grid in grids]
    count = coordinates[0].size
    values = np.reshape(np.broadcast_to(b, grids[0].shape + rest), (count, *rest)).copy()
    for position in range(count):
        place = tuple([each[position] for each in coordinates])
        a[place] = ufunc(a[place], values[position])


@defines("numpy.add.at")
def add_at(a: Any, indices: Any, b: Any, /) -> None:
    _apply_at(np.add, a, indices, b)


@defines("numpy.subtract.at")
def subtract_at(a: Any, indices: Any, b: Any, /) -> None:
    _apply_at(np.subtract, a, indices, b)


@defines("numpy.multiply.at")
def multiply_at(a: Any, indices: Any, b: Any, /) -> None:
    _apply_at(np.multiply, a, indices, b)


@defines("numpy.maximum.at")
def maximum_at(a: Any, indices: Any, b: Any, /) -> None:
    _apply_at(np.maximum, a, indices, b)


@defines("numpy.minimum.at")
def minimum_at(a: Any, indices: Any, b: Any, /) -> None:
    _apply_at(np.minimum, a, indices, b)


@defines("numpy.apply_along_axis")
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = np.asarray(arr)
    axis = axis_of(axis, arr.ndim)
    rows, outer = as_rows(arr, (axis,))
    if len(rows) == 0:
        raise ValueError("there is no slice to apply the function to")
    first = np.asarray(func1d(rows[0], *args, **kwargs))
    results = np.empty((len(rows), *first.shape), first.dtype)
    results[0] = first
    for row in range(1, len(rows)):
        results[row] = func1d(rows[row], *args, **kwargs)
    results = np.reshape(results, outer + first.shape)
    return np.moveaxis(results, list(range(len(outer), results.ndim)), list(range(axis, axis + first.ndim)))
