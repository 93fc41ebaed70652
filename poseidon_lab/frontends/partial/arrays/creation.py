"""Making arrays: from Python's values, from other arrays, and from nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays, integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, loops, memory, views
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.sizes import Index, Shape, Size
from poseidon_lab.frontends.partial.values import (
    Array,
    DType,
    IndexedSequence,
    Number,
    Stored,
    describe,
    dtype_of,
)

_RAGGED = "the arrays' shapes do not match"


def as_array(context: PassContext, value: Any, dtype: DType | None = None) -> Array:
    """Return what `np.asarray` gives, as a run-time array. It is the value itself if that is one of this dtype."""
    if isinstance(value, Stored):
        value = value.as_array()
    if isinstance(value, Array):
        # An empty list tells NumPy neither the dtype nor the shape of the items that it might have had.
        differs_if_empty = value.rank > 1 or (dtype is None and value.dtype != np.float64)
        if value.is_list and differs_if_empty:
            message = "an array is made from an empty list"
            if not integers.assume(context, value.shape[0], "gt", 0, message):
                return full(context, (0,), 0.0, dtype)
        if value.is_list or (dtype is not None and dtype != value.dtype):
            return memory.copy(context, value, dtype)
        return value
    if numbers.is_number(value):
        number = numbers.as_number(context, value)
        element = numbers.convert(context, number, dtype_of(number) if dtype is None else dtype)
        return memory.lazy(context, (), dtype_of(element), lambda index: element)
    if isinstance(value, IndexedSequence) and value.type is range:
        return as_array(context, _from_range(context, value), dtype)
    if context.heap.is_fixed(value):
        return fixed_arrays.as_run_time(context, _as_ndarray(value, dtype))
    if not isinstance(value, list | tuple):
        context.fail(f"an array cannot be made from {describe(value)}")
    if all(map(numbers.is_number, value)):
        return _from_numbers(context, [numbers.as_number(context, item) for item in value], dtype)
    rows = [as_array(context, item) for item in value]
    return concatenate(context, [views.reshape(context, row, (1, *row.shape)) for row in rows], 0, dtype)


def _as_ndarray(value: Any, dtype: DType | None) -> Any:
    if isinstance(value, np.ndarray) and dtype in (None, value.dtype):
        return value
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError) as error:
        raise Raised(error) from None


def _from_range(context: PassContext, items: IndexedSequence) -> Array:
    def formula(index: Index) -> Number:
        return numbers.as_numpy(context, numbers.as_number(context, items.item(index[0])))

    return memory.lazy(context, (items.length,), np.dtype(np.int64), formula, cost=0)


def _from_numbers(context: PassContext, items: Sequence[Number], dtype: DType | None) -> Array:
    if dtype is None:
        dtype = np.result_type(*{dtype_of(item) for item in items})
    array = memory.allocate(context, (len(items),), dtype)
    for position, item in enumerate(items):
        memory.write(context, array, (position,), item)
    return array


def as_shape(context: PassContext, value: Any) -> Shape:
    """Return an integer, or a sequence of them, as a shape. An extent may be negative."""
    if isinstance(value, Array):
        if not value.rank:
            return (integers.as_size(context, memory.read(context, value, ())),)
        length = integers.fixed(context, value.shape[0], "the number of axes")
        value = [memory.read(context, value, (position,)) for position in range(length)]
    extents = value if np.iterable(value) else [value]
    return tuple(integers.as_size(context, extent) for extent in extents)


def checked_shape(context: PassContext, value: Any) -> Shape:
    shape = as_shape(context, value)
    message = "negative dimensions are not allowed"
    if not all(integers.assume(context, extent, "ge", 0, message) for extent in shape):
        raise Raised(ValueError(message))
    return shape


def full(context: PassContext, shape: Shape, value: Any, dtype: DType | None) -> Array:
    if not numbers.is_number(value):
        return memory.copy(context, views.broadcast_to(context, as_array(context, value), shape), dtype)
    number = numbers.as_number(context, value)
    element = numbers.convert(context, number, dtype_of(number) if dtype is None else dtype)
    return memory.lazy(context, shape, dtype_of(element), lambda index: element, cost=0)


def concatenate(context: PassContext, arrays: Sequence[Array], axis: int, dtype: DType | None) -> Array:
    """Emit the arrays one after another along an axis, into new memory."""
    first = arrays[0]
    for array in arrays[1:]:
        if array.rank != first.rank:
            raise Raised(ValueError(_RAGGED))
        for other_axis, (extent, expected) in enumerate(zip(array.shape, first.shape)):
            if other_axis != axis and not integers.assume(context, extent, "eq", expected, _RAGGED):
                raise Raised(ValueError(_RAGGED))
    if dtype is None:
        dtype = np.result_type(*{array.dtype for array in arrays})
    length = sum((array.shape[axis] for array in arrays), start=0)
    result = memory.allocate(context, _replaced(first.shape, axis, length), dtype)
    start: Size = 0
    for array in arrays:
        _copy_into(context, array, result, axis, start)
        start = start + array.shape[axis]
    return result


def _copy_into(context: PassContext, source: Array, target: Array, axis: int, start: Size) -> None:
    def body(index: Index) -> None:
        shifted = _replaced(index, axis, start + index[axis])
        memory.write(context, target, shifted, memory.read(context, source, index))

    loops.for_each(context, source.shape, body)


def _replaced(extents: Shape, axis: int, extent: Size) -> Shape:
    return (*extents[:axis], extent, *extents[axis + 1 :])


def assign(context: PassContext, target: Array, value: Any, *, always_copy: bool = False) -> None:
    """Emit `target[...] = value`. As in NumPy, all of the value is read before any of the target is written."""
    memory.will_write(context, target)
    if numbers.is_number(value):
        number = numbers.convert(context, numbers.as_number(context, value), target.dtype)
        memory.fill(context, target, lambda index: number)
    else:
        source = views.broadcast_to(context, as_array(context, value), target.shape)
        overlaps = always_copy and aliasing.depends_on(source.buffer, target.buffer)
        if overlaps or memory.reads_other_elements(context, source, target):
            source = memory.stored_copy(context, source)
        memory.fill(context, target, lambda index: memory.read(context, source, index))
    aliasing.has_written(context, target)


def leading_part(array: Array, shape: Shape) -> Array:
    """Return the view of the first elements along each axis."""
    is_contiguous = shape[1:] == array.shape[1:]
    return views.view(array, shape, lambda index: index, is_contiguous=is_contiguous)


def only_element(context: PassContext, array: Array) -> Number:
    """Return the element of an array that must have just one."""
    message = "only an array with one element can be used as a number"
    if not integers.assume(context, sizes.product(array.shape), "eq", 1, message):
        raise Raised(ValueError(message))
    return memory.read(context, array, (0,) * array.rank)


def unwrapped(context: PassContext, array: Array) -> Array | Number:
    """Return an array without axes as one of NumPy's scalars, as a ufunc does with its result."""
    return array if array.rank else memory.read(context, array, ())


def as_list(context: PassContext, array: Array) -> Array:
    context.decisions.has_run_time_lists = True
    return replace(memory.copy(context, array), is_list=True)
