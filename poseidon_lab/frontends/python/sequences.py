"""Arrays, tuples and ranges: making, indexing and iterating over them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from poseidon_lab.frontends.python.arithmetic import (
    binary,
    compare,
    integer_op,
    scalar,
    select,
    to_integer,
    to_kind,
)
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    Context,
    Kind,
    Restart,
    Scalar,
    Stream,
    describe,
    int_scalar,
)
from poseidon_lab.ir.function import Const, Operand, integer
from poseidon_lab.ir.naming import unused
from poseidon_lab.ir.types import PTR, Array

MAX_LOCAL_ELEMENTS = 4096
MAX_TABLE_ELEMENTS = 65536
MAX_RANK = 8


def table(context: Context, values: Array, kind: Kind) -> ArrayRef:
    if not 0 < values.size <= MAX_TABLE_ELEMENTS:
        context.fail(f"a constant array must have 1 to {MAX_TABLE_ELEMENTS} elements; pass it as an argument")
    contents = tuple(values.astype(kind.type.dtype).ravel().tolist())
    pointer = context.builder.emit("table", PTR, attr=(kind.type, contents))
    return ArrayRef(pointer, kind, tuple(map(integer, values.shape)), writable=False)


def local_array(context: Context, shape: Sequence[int], kind: Kind, fill: Sequence[Any] = ()) -> ArrayRef:
    """Zeros, but for the leading elements that `fill` gives."""
    if min(shape, default=0) <= 0 or math.prod(shape) > MAX_LOCAL_ELEMENTS:
        context.fail(f"a local array must have 1 to {MAX_LOCAL_ELEMENTS} elements; use lab.output for more")
    pointer = context.builder.emit("alloca", PTR, attr=(kind.type, math.prod(shape)))
    for position, value in enumerate(fill):
        operand = to_kind(context, scalar(context, value), kind).operand
        if operand != Const(0.0, kind.type):
            context.builder.effect("store", pointer, integer(position), operand)
    return ArrayRef(pointer, kind, tuple(map(integer, shape)))


def zeros(context: Context, shape: Sequence[Operand], kind: Kind) -> ArrayRef:
    """With an extent of an argument in its shape, it is one more buffer, which the caller provides."""
    builder = context.builder
    axes: dict[Operand, tuple[str, int]] = {
        extent: (param.name, axis) for param in builder.params for axis, extent in enumerate(param.shape)
    }
    made = [int(n.value) if isinstance(n, Const) else axes.get(n) for n in shape]
    if all(isinstance(n, int) for n in made):
        return local_array(context, [n for n in made if isinstance(n, int)], kind)
    if None in made or any(isinstance(n, int) and n < 1 for n in made):
        context.fail(
            "each extent of a new array must be a positive constant or an extent of an argument; "
            "for another, take the array as a lab.output argument"
        )
    name = unused("result", {param.name for param in builder.params})
    param = builder.param(name, kind.type, len(shape), written=True)
    builder.params[-1] = replace(param, made=tuple(filter(None, made)))
    context.written.add(name)
    context.unreturned[param.value] = builder.location
    # It may be made again in each pass of a loop.
    size = functools.reduce(lambda a, b: integer_op(context, "mul", a, b), shape)
    with builder.counting(size) as index:
        builder.effect("store", param.value, index, builder.cast(integer(0), kind.type))
    return ArrayRef(param.value, kind, tuple(shape))


def array_of(context: Context, items: Any, least: Kind) -> ArrayRef:
    """A local array with the contents of nested tuples."""
    cells = np.array(_nested(context, items), dtype=object)
    kind = max([least, *(scalar(context, cell).kind for cell in cells.flat)])
    return local_array(context, cells.shape, kind, list(cells.flat))


def _nested(context: Context, value: Any) -> Any:
    return value if isinstance(value, Scalar) else [_nested(context, item) for item in unpack(context, value)]


def stream(context: Context, value: Any) -> Stream:
    if isinstance(value, Stream):
        return value
    if isinstance(value, tuple):
        return Stream(integer(len(value)), lambda index: _tuple_item(context, value, index))
    if isinstance(value, ArrayRef):
        return Stream(value.shape[0], lambda index: _read(context, _row(context, value, index)))
    not_an_array(context, value)


def not_an_array(context: Context, value: Any) -> NoReturn:
    """An argument that is indexed has one more axis than was assumed; anything else is an error."""
    if isinstance(value, Scalar) and value.argument:
        known = context.arguments[value.argument]
        if known.rank < MAX_RANK:
            context.arguments[value.argument] = replace(known, rank=known.rank + 1)
            raise Restart
    context.fail(f"expected an array or a tuple, but this is {describe(value)}")


def unpack(context: Context, value: Any, count: int | None = None) -> tuple[Any, ...]:
    if isinstance(value, tuple) and count in (None, len(value)):
        return value
    items = stream(context, value)
    if isinstance(items.length, Const):
        if count not in (None, items.length.value):
            context.fail(f"{items.length.value} values cannot be unpacked into {count}")
        count = int(items.length.value)
    elif count is None:
        context.fail("this needs a length that is known when the kernel is compiled; write a for loop")
    same = compare(context, "eq", int_scalar(items.length), int_scalar(count))
    context.check(same.operand, f"expected {count} values to unpack")
    if count > MAX_LOCAL_ELEMENTS:
        context.fail(f"this makes {count} values, and the limit is {MAX_LOCAL_ELEMENTS}; write a for loop")
    return tuple(items.item(integer(i)) for i in range(count))


def range_stream(context: Context, start: Operand, stop: Operand, step: Operand) -> Stream:
    def value(index: Operand) -> Scalar:
        return int_scalar(integer_op(context, "add", start, integer_op(context, "mul", index, step)))

    length = binary(context, "sub", int_scalar(stop), int_scalar(start)).operand
    if step != integer(1):
        # The ceiling of span / step.
        quotient = integer_op(context, "floordiv", integer_op(context, "sub", integer(0), length), step)
        length = integer_op(context, "sub", integer(0), quotient)
    return Stream(
        _clamp(context, length, integer(0), "lt") if not context.is_nonnegative(length) else length, value
    )


def _clamp(context: Context, value: Operand, limit: Operand, beyond: str) -> Operand:
    outside = compare(context, beyond, int_scalar(value), int_scalar(limit))
    return select(context, outside.operand, int_scalar(limit), int_scalar(value)).operand


def _from_end(context: Context, index: Operand, length: Operand) -> Operand:
    if context.is_nonnegative(index):
        return index
    negative = compare(context, "lt", int_scalar(index), int_scalar(0))
    wrapped = int_scalar(integer_op(context, "add", index, length))
    return select(context, negative.operand, wrapped, int_scalar(index)).operand


def _checked(context: Context, index: Any, length: Operand, name: str) -> Operand:
    given = to_integer(context, index, "an index")
    position = _from_end(context, given, length)
    tests = [("lt", length)] + [("ge", integer(0))] * (not context.is_nonnegative(given))
    for op, limit in tests:
        inside = compare(context, op, int_scalar(position), int_scalar(limit))
        if inside.constant is False:
            context.fail(f"the index is out of range for {name}")
        context.check(inside.operand, f"the index is out of range for {name}")
    return position


def _row(context: Context, array: ArrayRef, index: Operand) -> ArrayRef:
    for extent in array.shape[1:]:
        index = integer_op(context, "mul", index, extent)
    return replace(array, shape=array.shape[1:], offset=integer_op(context, "add", array.offset, index))


def _read(context: Context, array: ArrayRef) -> ArrayRef | Scalar:
    if array.shape:
        return array
    value = context.builder.emit("load", array.kind.type, array.pointer, array.offset)
    return Scalar(value, array.kind, frozenset([array.argument] if array.argument else []), array.argument)


def _tuple_item(context: Context, items: tuple[Any, ...], index: Operand) -> Any:
    if isinstance(index, Const):
        return items[int(index.value)]
    if items and all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        return tuple(_tuple_item(context, column, index) for column in zip(*items))
    numbers = [scalar(context, item) for item in items or [int_scalar(0)]]
    constants = [n.operand.value for n in numbers if isinstance(n.operand, Const) and not n.operand.exact]
    if len(constants) == len(numbers):
        kind = max(Kind.INT, *(number.kind for number in numbers))
        return _read(context, _row(context, table(context, np.array(constants), kind), index))
    result = numbers[-1]
    for position, number in enumerate(numbers[:-1]):
        here = compare(context, "eq", int_scalar(index), int_scalar(position))
        result = select(context, here.operand, number, result)
    return result


def _sliced(context: Context, value: Any, part: slice) -> Any:
    start, stop, step = (
        None if bound is None else to_integer(context, bound, "a slice's bound")
        for bound in (part.start, part.stop, part.step)
    )
    step = step or integer(1)
    if not isinstance(step, Const) or not step.value:
        context.fail("a slice's step must be a constant other than 0")
    items = stream(context, value)
    last = integer_op(context, "sub", items.length, integer(1))
    lowest, highest = (integer(0), items.length) if step.value > 0 else (integer(-1), last)

    def resolve(bound: Operand) -> Operand:
        return _clamp(
            context, _clamp(context, _from_end(context, bound, items.length), lowest, "lt"), highest, "gt"
        )

    first, end = (lowest, highest) if step.value > 0 else (highest, lowest)
    positions = range_stream(
        context, resolve(start) if start else first, resolve(stop) if stop else end, step
    )
    view = Stream(positions.length, lambda index: items.item(positions.item(index).operand))
    return unpack(context, view) if isinstance(value, tuple) else view


def subscript(context: Context, value: Any, indices: Sequence[Any], name: str) -> Any:
    for position, index in enumerate(indices):
        if isinstance(index, slice):
            if position + 1 < len(indices):
                context.fail("only the last index may be a slice")
            return _sliced(context, value, index)
        items = stream(context, value)
        value = items.item(_checked(context, index, items.length, name))
    return value


def store(context: Context, array: Any, indices: Sequence[Any], value: Any, name: str) -> None:
    if isinstance(array, tuple | Stream) or (isinstance(array, ArrayRef) and not array.writable):
        context.fail(f"{name} cannot be written here; use an array argument, or make it with np.zeros")
    if not isinstance(array, ArrayRef) or len(indices) > len(array.shape):
        not_an_array(context, Scalar(integer(0), Kind.INT, argument=getattr(array, "argument", None)))
    if len(indices) < len(array.shape) or any(isinstance(index, slice) for index in indices):
        context.fail("assigning to a row or a slice is not supported; loop over its elements")
    for index in indices:
        array = _row(context, array, _checked(context, index, array.shape[0], name))
    number = scalar(context, value)
    if array.kind is Kind.INT:
        number = int_scalar(to_integer(context, number, "an element of an integer array"))
    context.builder.effect("store", array.pointer, array.offset, to_kind(context, number, array.kind).operand)
    if array.argument:
        context.written.add(array.argument)
