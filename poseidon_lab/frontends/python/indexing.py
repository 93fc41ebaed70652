"""Python's subscripts and slices, with its negative indices and its checks of their range."""

from collections.abc import Sequence

from poseidon_lab.frontends.python import memory, sequences
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.conversions import require_integer
from poseidon_lab.frontends.python.integers import integer_op
from poseidon_lab.frontends.python.logic import compare_integers, select
from poseidon_lab.frontends.python.sequences import as_stream
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    ListSlice,
    ListValue,
    PyValue,
    Scalar,
    Stream,
    int_scalar,
)
from poseidon_lab.ir.values import Const, Operand, integer

_NO_ROW_ASSIGNMENT = "assigning to a row or a slice is not supported; loop over its elements"


def get_item(context: Context, container: PyValue, indices: Sequence[PyValue], name: str) -> PyValue:
    """Lower `container[indices]`. An index is a number, or a `slice` of them. `name` is for error messages."""
    value = container
    for axis, index in enumerate(indices):
        if isinstance(index, slice):
            if axis < len(indices) - 1:
                context.fail("only the last index may be a slice")
            return sliced(context, value, index)
        items = as_stream(context, value)
        value = items.item(_checked_position(context, index, items.length, name))
    return value


def set_item(
    context: Context, container: PyValue, indices: Sequence[PyValue], value: PyValue, name: str
) -> None:
    """Lower `container[indices] = value`, where the indices pick out one number.

    If the container is a number that comes from an argument, lowering starts again with that argument as an array.
    """
    if isinstance(container, ArrayRef) and container.writable:
        _set_array_element(context, container, indices, value, name)
    elif isinstance(container, tuple | Stream | ArrayRef):
        row = get_item(context, container, indices[:-1], name)
        put = sequences.setter(context, row, name)
        if isinstance(indices[-1], slice):
            context.fail(_NO_ROW_ASSIGNMENT)
        put(_checked_position(context, indices[-1], as_stream(context, row).length, name), value)
    else:
        sequences.too_few_axes(context, container.argument if isinstance(container, Scalar) else None)


def _set_array_element(
    context: Context, array: ArrayRef, indices: Sequence[PyValue], value: PyValue, name: str
) -> None:
    """Lower a store into a writable array, which takes one checked index for each axis."""
    if len(indices) > len(array.shape):
        sequences.too_few_axes(context, array.argument)
    if len(indices) < len(array.shape) or any(isinstance(index, slice) for index in indices):
        context.fail(_NO_ROW_ASSIGNMENT)
    for index in indices:
        position = _checked_position(context, index, array.shape[0], name)
        array = memory.subarray(context, array, position)
    memory.store(context, array, value)


def _checked_position(context: Context, index: PyValue, length: Operand, name: str) -> Operand:
    """Return the position that the index means, counted from the start, and check that it is in range.

    The check is made at compile time if it can be, and else at run time. `name` names the sequence in the error.
    """
    message = f"the index is out of range for {name}"

    def require(condition: Operand) -> None:
        if isinstance(condition, Const) and not condition.value:
            context.fail(message)
        context.check(condition, message)

    given = require_integer(context, index, "an index")
    position = _wrap_negative(context, given, length)
    require(compare_integers(context, "lt", position, length))
    if not context.is_nonnegative(given):
        require(compare_integers(context, "ge", position, 0))
    return position


def _wrap_negative(context: Context, index: Operand, length: Operand) -> Operand:
    """Add the length to the index if that is negative, and so counts from the end."""
    if context.is_nonnegative(index):
        return index
    is_negative = compare_integers(context, "lt", index, 0)
    wrapped = integer_op(context, "add", index, length)
    return select(context, is_negative, int_scalar(wrapped), int_scalar(index)).operand


def sliced(context: Context, value: PyValue, part: slice) -> PyValue:
    """Lower `value[part]`. The slice of an array is a view, and that of a tuple or a list stands for a copy.

    A list in memory is not copied yet. Its slice is a `ListSlice`, which `lists` copies if either list is written.
    """
    bounds = _integer_bounds(context, part)
    items = as_stream(context, value)
    positions = _slice_positions(context, bounds, items.length)
    length = positions.length

    def item(index: Operand) -> PyValue:
        return items.item(positions.item(index).operand)

    def put(index: Operand, number: PyValue) -> None:
        put_in_whole = sequences.setter(context, value, "this slice")
        put_in_whole(positions.item(index).operand, number)

    if isinstance(value, tuple):
        if not isinstance(length, Const):
            return Stream(length, item)
        chosen = sequences.unpack(context, Stream(length, item))
        return ListValue(chosen) if isinstance(value, ListValue) else chosen
    if not items.views_a_list:
        return Stream(length, item, put=put, sources=items.sources)
    if all(len(source.shape) == 1 for source in items.sources):
        return ListSlice(length, item, sources=items.sources)
    # The copy of a list of rows shares those rows, and no row can be replaced, so a view will always do.
    return Stream(length, item, sources=items.sources)


def _integer_bounds(context: Context, part: slice) -> slice:
    """Return the slice with integer operands for the bounds that it has, and a constant step."""

    def convert(bound: PyValue) -> Operand | None:
        return None if bound is None else require_integer(context, bound, "a slice's bound")

    start = convert(part.start)
    stop = convert(part.stop)
    step = convert(part.step) or integer(1)
    if not isinstance(step, Const) or step.value == 0:
        context.fail("a slice's step must be a constant other than 0")
    return slice(start, stop, step)


def _slice_positions(context: Context, bounds: slice, length: Operand) -> Stream:
    """Lower `range(*bounds.indices(length))`, the positions that a slice takes from a sequence of this length."""
    is_forward = bounds.step.value > 0
    last = integer_op(context, "sub", length, integer(1))
    lowest = integer(0) if is_forward else integer(-1)
    highest = length if is_forward else last

    def clipped(bound: Operand | None, default: Operand) -> Operand:
        if bound is None:
            return default
        position = _wrap_negative(context, bound, length)
        return sequences.at_most(context, sequences.at_least(context, position, lowest), highest)

    start = clipped(bounds.start, default=lowest if is_forward else highest)
    stop = clipped(bounds.stop, default=highest if is_forward else lowest)
    return sequences.range_stream(context, start, stop, bounds.step)
