"""Operations that give a view or a copy, depending on the order in which NumPy holds the elements in memory.

The kernel holds every array in row-major order. NumPy lets a result follow the order of its operands, so that of
`A.T * 2` is column-major, and `reshape(-1)` copies it. Only a write can tell a view from a copy. So such an operation
gives a view, until `memory.will_write` finds that this is not certain to be right.
"""

from typing import Any

from poseidon_lab.frontends.partial import integers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, memory
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.sizes import Index, Size
from poseidon_lab.frontends.partial.values import Array, Flat, Order


def in_order(context: PassContext, array: Array, order: Any) -> Array:
    """Note the `order=` with which a new array is made, and return the array."""
    if order == "C":
        array.buffer.order = Order.ROW_MAJOR
    elif order == "F":
        array.buffer.order = Order.UNKNOWN
        context.has_reordered_axes = True
    return array


def contiguous(context: PassContext, array: Array) -> Array:
    """Return what `np.ascontiguousarray` gives: the array itself if it is contiguous, and otherwise a copy."""
    site = context.new_array_site()
    if site not in context.decisions.copied:
        array.buffer.assumed_views[site] = array.is_contiguous
        return array
    if array.buffer.order is not Order.UNKNOWN and _has_gaps(context, array):
        aliasing.rely_on_order(context, array.buffer)
        return in_order(context, memory.copy(context, array), "C")
    return possible_copy(context, array)


def possible_copy(context: PassContext, array: Array) -> Array:
    """Return a copy in place of what may be a view in NumPy. Once either is written, the other must not be read."""
    copied = memory.stored_copy(context, array)
    aliasing.may_alias(copied.buffer, array.buffer, context.clock())
    return in_order(context, copied, "C")


def offset_of(array: Array, index: Index) -> Size:
    """Return the position of an element in the array's buffer."""
    position = array.locate(index) if array.locate else index
    return position.offset if isinstance(position, Flat) else memory.ravel(position, array.buffer.shape)


def stride_of(array: Array, axis: int) -> Size:
    """Return how far the second element along an axis lies from the first, in the array's buffer."""
    origin = (0,) * array.rank
    return offset_of(array, (*origin[:axis], 1, *origin[axis + 1 :])) - offset_of(array, origin)


def _has_gaps(context: PassContext, array: Array) -> bool:
    """Whether the elements are not consecutive in the example call. The kernel then checks that they never are."""
    for axis, extent in enumerate(array.shape):
        stride = stride_of(array, axis)
        expected = sizes.product(array.shape[axis + 1 :])
        if context.example_of(stride - expected) and (context.example_of(extent) or 0) > 1:
            is_long = integers.assume(context, extent, "gt", 1)
            return is_long and integers.assume(context, stride, "ne", expected)
    return False
