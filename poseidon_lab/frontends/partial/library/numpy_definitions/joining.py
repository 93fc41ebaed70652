"""Joining, splitting and repeating arrays."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    along,
    array_and_axis,
    as_tuple,
    axis_of,
    deliver,
    operand,
    require_same_shape,
)
from poseidon_lab.frontends.partial.library.numpy_definitions.making import range_of_slice
from poseidon_lab.frontends.partial.library.numpy_definitions.shapes import with_rank
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines, fixed


def _join(arrays: list[Any], axis: Any, dtype: Any) -> Any:
    return np.asarray(np.concatenate(arrays, axis), dtype=dtype)


@defines("numpy.stack")
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if isinstance(arrays, np.ndarray):
        if len(arrays) == 0:
            raise ValueError("there is no array to stack")
        return deliver(np.array(np.moveaxis(arrays, 0, axis), dtype=dtype), out)
    parts = [np.asarray(a) for a in arrays]
    for part in parts[1:]:
        require_same_shape(part.shape, parts[0].shape)
    return deliver(_join([np.expand_dims(part, axis) for part in parts], axis, dtype), out)


@defines("numpy.hstack")
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [with_rank(a, 1) for a in as_tuple(tup)]
    return _join(parts, min(parts[0].ndim - 1, 1), dtype)


@defines("numpy.vstack")
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return _join([with_rank(a, 2) for a in as_tuple(tup)], 0, dtype)


@defines("numpy.dstack")
def dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(a) for a in as_tuple(tup)], 2)


def _as_columns(a: Any) -> Any:
    if np.ndim(a) < 2:
        return with_rank(a, 2).T
    return np.asarray(a)


@defines("numpy.column_stack")
def column_stack(tup: Any) -> Any:
    return np.concatenate([_as_columns(a) for a in as_tuple(tup)], 1)


@defines("numpy.block")
def block(arrays: Any) -> Any:
    if not isinstance(arrays, list):
        return np.array(arrays)
    depth = 0
    first = arrays
    while isinstance(first, list):
        first = first[0]
        depth += 1
    parts = [block(each) for each in arrays]
    rank = max(depth, *[part.ndim for part in parts])
    return np.concatenate([with_rank(part, rank) for part in parts], -depth)


def _pieces(key: Any) -> list[Any]:
    """Return the arrays between the brackets of `r_` or `c_`, in their common dtype."""
    pieces = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, str):
            raise UnsupportedCase("a directive in r_ or c_")
        pieces.append(range_of_slice(item) if isinstance(item, slice) else operand(item))
    dtype = np.result_type(*pieces)
    return [np.asarray(piece, dtype=dtype) for piece in pieces]


@defines("numpy.r_.__getitem__")
def r_(key: Any) -> Any:
    return np.concatenate([with_rank(piece, 1) for piece in _pieces(key)])


@defines("numpy.c_.__getitem__")
def c_(key: Any) -> Any:
    return np.concatenate([_as_columns(piece) for piece in _pieces(key)], -1)


@defines("numpy.append")
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.concatenate([np.ravel(arr), np.ravel(values)])
    return np.concatenate([np.asarray(arr), np.asarray(values)], axis)


def _position(index: Any, length: Any, last: Any) -> Any:
    """Count an index from the start. It may be `last` at most."""
    if index < -length or index > last:
        raise IndexError("the index is out of bounds")
    return index + length if index < 0 else index


@defines("numpy.insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = array_and_axis(arr, axis)
    length = arr.shape[axis]
    values = with_rank(np.asarray(values, dtype=arr.dtype), arr.ndim)
    if isinstance(obj, slice) or np.asarray(obj).dtype.kind == "b":
        raise UnsupportedCase("inserting at a slice or a mask")
    if np.ndim(obj) == 0:
        return _insert_at(arr, _position(obj, length, length), np.moveaxis(values, 0, axis), axis)
    places = np.asarray(obj)
    if fixed(places.size == 1):
        return _insert_at(arr, _position(places[0], length, length), values, axis)
    places = np.where(places < 0, places + length, places)
    # Each new element is pushed along by those that come before it.
    places[np.argsort(places, kind="stable")] += np.arange(places.size)
    is_old = np.ones(length + places.size, bool)
    is_old[places] = False
    result = np.empty((*arr.shape[:axis], is_old.size, *arr.shape[axis + 1 :]), arr.dtype)
    result[along(axis, places)] = values
    result[along(axis, np.flatnonzero(is_old))] = arr
    return result


def _insert_at(arr: Any, position: Any, values: Any, axis: int) -> Any:
    shape = (*arr.shape[:axis], values.shape[axis], *arr.shape[axis + 1 :])
    before = arr[along(axis, slice(position))]
    after = arr[along(axis, slice(position, None))]
    return np.concatenate([before, np.broadcast_to(values, shape), after], axis)


@defines("numpy.delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = array_and_axis(arr, axis)
    length = arr.shape[axis]
    if not isinstance(obj, slice):
        if np.ndim(obj) == 0:
            position = _position(obj, length, length - 1)
            kept = np.arange(length - 1)
            return arr[along(axis, np.where(kept < position, kept, kept + 1))]
        obj = np.asarray(obj)
    is_kept = np.ones(length, bool)
    is_kept[obj] = False
    return arr[along(axis, np.flatnonzero(is_kept))]


@defines("numpy.array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    ary = np.asarray(ary)
    axis = axis_of(axis, ary.ndim)
    length = ary.shape[axis]
    if np.ndim(indices_or_sections) == 0:
        count = fixed(indices_or_sections)
        if count <= 0:
            raise ValueError("the number of sections must be positive")
        cuts = [part * (length // count) + min(part, length % count) for part in range(count + 1)]
    else:
        cuts = [0, *as_tuple(indices_or_sections), length]
    return [ary[along(axis, slice(cuts[part], cuts[part + 1]))] for part in range(len(cuts) - 1)]


@defines("numpy.split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.ndim(indices_or_sections) == 0 and ary.shape[fixed(axis)] % indices_or_sections != 0:
        raise ValueError("the array cannot be split into equal parts")
    return array_split(ary, indices_or_sections, axis)


@defines("numpy.hsplit")
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


@defines("numpy.vsplit")
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if ary.ndim < 2:
        raise ValueError("vsplit needs two axes or more")
    return split(ary, indices_or_sections, 0)


@defines("numpy.unstack")
def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return as_tuple(np.moveaxis(x, axis, 0))


def _repeat_axis(a: Any, axis: int, count: Any, new_axis: int) -> Any:
    """Repeat each element along an axis if `new_axis` follows it, and the whole axis if `new_axis` is the same."""
    if count < 0:
        raise ValueError("the count is negative")
    spread = np.broadcast_to(np.expand_dims(a, new_axis), (*a.shape[:new_axis], count, *a.shape[new_axis:]))
    return np.reshape(spread.copy(), (*a.shape[:axis], a.shape[axis] * count, *a.shape[axis + 1 :]))


@defines("numpy.tile")
def tile(A: Any, reps: Any) -> Any:
    counts = as_tuple(reps)
    tiled = with_rank(A, len(counts))
    for axis, count in zip(range(tiled.ndim - len(counts), tiled.ndim), counts):
        tiled = _repeat_axis(tiled, axis, count, axis)
    return tiled


@defines("numpy.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = array_and_axis(with_rank(a, 1), axis)
    if np.ndim(repeats) == 0:
        return _repeat_axis(a, axis, repeats, axis + 1)
    counts = np.broadcast_to(np.asarray(repeats), (a.shape[axis],))
    if np.any(counts < 0):
        raise ValueError("a count is negative")
    ends = np.cumsum(counts)
    sources = np.searchsorted(ends, np.arange(np.sum(counts)), side="right")
    return a[along(axis, sources)]
