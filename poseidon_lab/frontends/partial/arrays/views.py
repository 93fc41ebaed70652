"""Views, which share a buffer with the array that they are made from, and broadcasting."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.frontends.partial import integers, sizes
from poseidon_lab.frontends.partial.arrays import memory, orders
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.sizes import Index, Shape, Size
from poseidon_lab.frontends.partial.values import Array, Flat, Number

_NO_BROADCAST = "the operands' shapes cannot be broadcast together"
_NO_RESHAPE = "the array cannot be reshaped to this size"


def view(array: Array, shape: Shape, index_of: Callable[[Index], Index], *, is_contiguous: bool) -> Array:
    """Return the view whose element at an index is that of `array` at `index_of(index)`."""
    inner = array.locate

    def locate(index: Index) -> Index | Flat:
        return inner(index_of(index)) if inner else index_of(index)

    return replace(array, shape=shape, locate=locate, is_contiguous=array.is_contiguous and is_contiguous)


def transpose(context: PassContext, array: Array, axes: Sequence[int]) -> Array:
    if list(axes) == list(range(array.rank)):
        return array
    shape = tuple(array.shape[axis] for axis in axes)
    positions = [axes.index(axis) for axis in range(array.rank)]
    long_axes = [axis for axis in axes if array.shape[axis] != 1]
    keeps_order = long_axes == sorted(long_axes)
    context.has_reordered_axes |= not keeps_order

    def index_of(index: Index) -> Index:
        return tuple(index[position] for position in positions)

    return view(array, shape, index_of, is_contiguous=keeps_order)


def broadcast_shapes(context: PassContext, shapes: Sequence[Shape]) -> Shape:
    """Return the shape that the shapes broadcast to.

    Which extents are 1 is taken from the example call, and checked at run time.
    """
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, start=rank - len(shape)):
            result[axis] = _broadcast_extents(context, result[axis], extent)
    return tuple(result)


def _broadcast_extents(context: PassContext, first: Size, second: Size) -> Size:
    if _is_stretched(context, second, first):
        return first
    if _is_stretched(context, first, second):
        return second
    if not integers.assume(context, first, "eq", second, _NO_BROADCAST):
        raise Raised(ValueError(_NO_BROADCAST))
    # The extent that says most is kept: a constant, or else one that is known before the kernel runs.
    if isinstance(second, int) or not sizes.is_given(first):
        return second
    return first


def _is_stretched(context: PassContext, extent: Size, other: Size) -> bool:
    """Whether `extent` is 1, and is to be repeated along an axis of the length `other`."""
    if extent == 1:
        return True
    if other == 1 or context.example_of(extent) != 1 or context.example_of(other) == 1:
        return False
    return integers.assume(context, extent, "eq", 1)


def broadcast_to(context: PassContext, array: Array, shape: Shape) -> Array:
    """Return the array as one of the shape. Unlike `np.broadcast_to`, it drops leading axes of length 1."""
    if array.shape == shape:
        return array
    added = len(shape) - array.rank
    # This has the axis of the result that each of the array's axes follows, or None for one that stays at 0.
    followed: list[int | None] = []
    for axis, extent in enumerate(array.shape, start=added):
        target = shape[axis] if axis >= 0 else 1
        is_stretched = _is_stretched(context, extent, target)
        if not is_stretched and not integers.assume(context, extent, "eq", target, _NO_BROADCAST):
            raise Raised(ValueError(_NO_BROADCAST))
        followed.append(None if is_stretched or axis < 0 else axis)

    def index_of(index: Index) -> Index:
        return tuple(0 if axis is None else index[axis] for axis in followed)

    return view(array, shape, index_of, is_contiguous=followed == list(range(len(shape))))


def reshape(context: PassContext, array: Array, requested: Shape) -> Array:
    """Return the elements in row-major order under another shape, in which one extent may be -1."""
    shape = _completed(context, requested, sizes.product(array.shape))
    if shape == array.shape:
        return array
    old_axes = [axis for axis, extent in enumerate(array.shape) if extent != 1]
    new_axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    if [array.shape[axis] for axis in old_axes] == [shape[axis] for axis in new_axes]:
        followed = dict(zip(old_axes, new_axes))

        def without_units(index: Index) -> Index:
            return tuple(index[followed[axis]] if axis in followed else 0 for axis in range(array.rank))

        return view(array, shape, without_units, is_contiguous=True)

    def unravelled(index: Index) -> Index:
        return memory.unravel(memory.ravel(index, shape), array.shape)

    if len(old_axes) <= 1:
        return view(array, shape, unravelled, is_contiguous=True)
    site = context.new_array_site()
    if array.is_contiguous and site not in context.decisions.copied:
        array.buffer.assumed_views[site] = True
    else:
        array = orders.possible_copy(context, array)
    start = orders.offset_of(array, (0,) * array.rank)
    return replace(array, shape=shape, locate=lambda index: Flat(start + memory.ravel(index, shape)))


def _completed(context: PassContext, requested: Shape, count: Size) -> Shape:
    """Return the shape with its extent of -1 worked out, and check that it holds `count` elements."""
    is_open = [not integers.assume(context, extent, "ge", 0) for extent in requested]
    known = sizes.product(extent for extent, left_open in zip(requested, is_open) if not left_open)
    shape = requested
    if any(is_open):
        if sum(is_open) > 1 or not integers.assume(context, known, "gt", 0, _NO_RESHAPE):
            raise Raised(ValueError(_NO_RESHAPE))
        missing = sizes.quotient(count, known)
        shape = tuple(missing if left_open else extent for extent, left_open in zip(requested, is_open))
    if not integers.assume(context, sizes.product(shape), "eq", count, _NO_RESHAPE):
        raise Raised(ValueError(_NO_RESHAPE))
    return shape


def normalized_axis(context: PassContext, axis: object, rank: int) -> int:
    position = integers.fixed(context, integers.as_size(context, axis), "an axis")
    if not -rank <= position < rank:
        raise Raised(np.exceptions.AxisError(position, rank))
    return position % rank


def windows(array: Array, axis: int, width: Size) -> Array:
    """Return the view whose new last axis runs through the window at each position along `axis`."""
    shape = (*array.shape[:axis], array.shape[axis] - width + 1, *array.shape[axis + 1 :], width)

    def index_of(index: Index) -> Index:
        return (*index[:axis], index[axis] + index[-1], *index[axis + 1 : -1])

    return replace(view(array, shape, index_of, is_contiguous=False), is_writable=False)


def rolled(context: PassContext, array: Array, shift: int, axis: int) -> Array:
    """Return the elements moved along an axis by `shift` places, as a formula."""
    length = array.shape[axis]

    def wrapped(position: Size) -> Size:
        if isinstance(position, int) and isinstance(length, int):
            return position % length
        # The length is not 0, since an element is asked for.
        operands = integers.emit(context, position), integers.emit(context, length)
        return sizes.of(
            integers.bounded(context, context.builder.operation("imod", *operands), 0, length - 1)
        )

    def formula(index: Index) -> Number:
        return memory.read(context, array, (*index[:axis], wrapped(index[axis] - shift), *index[axis + 1 :]))

    return memory.lazy(context, array.shape, array.dtype, formula, [array])


def flat(array: Array) -> Array:
    """Return the view with one axis that `array.flat` stands for. Unlike `ravel`, it is never a copy."""
    shape = (sizes.product(array.shape),)
    return view(array, shape, lambda index: memory.unravel(index[0], array.shape), is_contiguous=True)
