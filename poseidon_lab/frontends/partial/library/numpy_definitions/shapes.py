"""The same elements in another shape or order."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    along,
    as_tuple,
    axes_of,
    axis_of,
)
from poseidon_lab.frontends.partial.library.table import (
    UnsupportedCase,
    defines,
    fixed,
    is_fixed,
    rolled,
    windows,
)

# A roll by up to so many places is not stored. The elements that wrap round then cost a division each.
_MOST_PLACES_WRAPPED = 8


def _one_or_all(arrays: list[Any]) -> Any:
    if len(arrays) == 1:
        return arrays[0]
    return tuple(arrays)


def with_rank(a: Any, rank: int) -> Any:
    """View an array with leading axes of length 1 added, until it has at least this rank."""
    a = np.asarray(a)
    if a.ndim >= rank:
        return a
    return a[(None,) * (rank - a.ndim)]


@defines("numpy.atleast_1d")
def atleast_1d(*arys: Any) -> Any:
    return _one_or_all([with_rank(a, 1) for a in arys])


@defines("numpy.atleast_2d")
def atleast_2d(*arys: Any) -> Any:
    return _one_or_all([with_rank(a, 2) for a in arys])


@defines("numpy.atleast_3d")
def atleast_3d(*arys: Any) -> Any:
    matrices = [with_rank(a, 2) for a in arys]
    return _one_or_all([a[:, :, None] if a.ndim == 2 else a for a in matrices])


@defines("numpy.squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    if isinstance(a, np.generic):
        return a
    a = np.asarray(a)
    if axis is None:
        # The result's rank depends on which extents are 1, so the kernel is specialized for that alone.
        axis = [each for each in range(a.ndim) if fixed(a.shape[each] == 1)]
    axes = axes_of(axis, a.ndim)
    if not axes:
        return a
    for each in axes:
        if a.shape[each] != 1:
            raise ValueError("only an axis of length 1 can be squeezed out")
    return a[(*[0 if each in axes else slice(None) for each in range(a.ndim)], ...)]


@defines("numpy.expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    rank = a.ndim + len(as_tuple(axis))
    axes = axes_of(axis, rank)
    return a[(*[None if each in axes else slice(None) for each in range(rank)], ...)]


@defines("numpy.ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    a = np.asarray(a)
    if order == "F":
        return ravel(a.T)
    if order == "C" or a.ndim <= 1:
        return np.ascontiguousarray(a).reshape(a.size)
    return reshape_method(a, a.size, order=order)


@defines("numpy.ndarray.flatten")
def flatten(a: Any, order: Any = "C") -> Any:
    return ravel(a.copy(order), order)


@defines("numpy.ndarray.reshape")
def reshape_method(a: Any, *shape: Any, order: Any = "C") -> Any:
    if len(shape) == 1:
        shape = as_tuple(shape[0])
    if order == "C":
        return np.reshape(a, shape)
    if order == "F":
        return np.reshape(a.T, shape[::-1]).T
    raise UnsupportedCase("an order that depends on how the array lies in memory")


@defines("numpy.resize")
def resize(a: Any, new_shape: Any) -> Any:
    elements = ravel(a)
    if elements.size == 0:
        raise UnsupportedCase("resizing an empty array")
    result = np.empty(new_shape, elements.dtype)
    result[...] = np.reshape(elements[np.arange(result.size) % elements.size], result.shape)
    return result


@defines("numpy.ndarray.transpose")
def transpose_method(a: Any, *axes: Any) -> Any:
    if not axes:
        return np.transpose(a)
    if len(axes) == 1 and not np.isscalar(axes[0]):
        return np.transpose(a, axes[0])
    return np.transpose(a, axes)


@defines("numpy.swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    a = np.asarray(a)
    first = axis_of(axis1, a.ndim)
    second = axis_of(axis2, a.ndim)
    order = list(range(a.ndim))
    order[first] = second
    order[second] = first
    return np.transpose(a, order)


@defines("numpy.matrix_transpose", "numpy.linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


@defines("numpy.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = np.asarray(a)
    sources = axes_of(source, a.ndim)
    destinations = axes_of(destination, a.ndim)
    if len(sources) != len(destinations):
        raise ValueError("each source needs one destination")
    staying = [axis for axis in range(a.ndim) if axis not in sources]
    order = []
    for axis in range(a.ndim):
        if axis in destinations:
            order.append(sources[destinations.index(axis)])
        else:
            order.append(staying.pop(0))
    return np.transpose(a, order)


@defines("numpy.rollaxis")
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis = axis_of(axis, a.ndim)
    start = fixed(start)
    if start != a.ndim:
        start = axis_of(start, a.ndim)
    if axis < start:
        start -= 1
    return moveaxis(a, axis, start)


@defines("numpy.flip")
def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if each in axes else 1) for each in range(m.ndim)])]


@defines("numpy.flipud")
def flipud(m: Any) -> Any:
    return flip(m, 0)


@defines("numpy.fliplr")
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@defines("numpy.rot90")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = np.asarray(m)
    first, second = axes_of(axes, m.ndim)
    for _ in range(fixed(k % 4)):
        m = swapaxes(flip(m, second), first, second)
    return m


@defines("numpy.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return np.reshape(roll(ravel(a), shift, 0), a.shape)
    shifts = as_tuple(shift)
    axes = as_tuple(axis)
    if len(shifts) == 1:
        shifts = shifts * len(axes)
    if len(axes) == 1:
        axes = axes * len(shifts)
    if len(shifts) != len(axes):
        raise ValueError("each shift needs one axis")
    for each_shift, each_axis in zip(shifts, axes):
        a = _roll_along(a, each_shift, axis_of(each_axis, a.ndim))
    return a


def _roll_along(a: Any, shift: Any, axis: int) -> Any:
    if is_fixed(shift) and abs(shift) <= _MOST_PLACES_WRAPPED:
        return rolled(a, shift, axis)
    length = a.shape[axis]
    wrapped = shift % max(length, 1)
    result = np.empty_like(a)
    result[along(axis, slice(wrapped, None))] = a[along(axis, slice(length - wrapped))]
    result[along(axis, slice(wrapped))] = a[along(axis, slice(length - wrapped, None))]
    return result


@defines("numpy.fft.fftshift")
def fftshift(x: Any, axes: Any = None) -> Any:
    x = np.asarray(x)
    axes = axes_of(axes, x.ndim)
    return roll(x, [x.shape[axis] // 2 for axis in axes], axes)


@defines("numpy.fft.ifftshift")
def ifftshift(x: Any, axes: Any = None) -> Any:
    x = np.asarray(x)
    axes = axes_of(axes, x.ndim)
    return roll(x, [-(x.shape[axis] // 2) for axis in axes], axes)


@defines("numpy.broadcast_arrays")
def broadcast_arrays(*args: Any, subok: Any = False) -> Any:
    arrays = [np.asarray(a) for a in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple([np.broadcast_to(a, shape) for a in arrays])


@defines("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    for each, width in zip(axes_of(axis, x.ndim), as_tuple(window_shape), strict=True):
        if not 0 <= width <= x.shape[each]:
            raise ValueError("the window does not fit the array")
        x = windows(x, each, width)
    return x
