"""Arrays, tuples and ranges: making, indexing and iterating over them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from poseidon_lab.frontends.python import columns
from poseidon_lab.frontends.python.arithmetic import (
    EXACT_INTEGERS,
    binary,
    check_between,
    compare,
    converted,
    integer_op,
    merged_dtype,
    scalar,
    select,
    to_integer,
    to_kind,
)
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    Column,
    Context,
    Elements,
    Held,
    Kind,
    ListSlice,
    ListValue,
    Relearn,
    Restart,
    Scalar,
    Stream,
    describe,
    int_scalar,
    like,
)
from poseidon_lab.ir.function import Const, Operand, Value, integer
from poseidon_lab.ir.naming import unused
from poseidon_lab.ir.types import Array

MAX_LOCAL_ELEMENTS = 4096
MAX_TABLE_ELEMENTS = 65536
MAX_RANK = 8


def table(context: Context, values: Array, kind: Kind) -> ArrayRef:
    if not 0 < values.size <= MAX_TABLE_ELEMENTS:
        context.fail(f"a constant array must have 1 to {MAX_TABLE_ELEMENTS} elements; pass it as an argument")
    contents = tuple(values.astype(kind.type.dtype).ravel().tolist())
    pointer = context.builder.table(kind.type, contents)
    return ArrayRef(pointer, kind, tuple(map(integer, values.shape)), writable=False)


def constant_array(context: Context, values: Array) -> ArrayRef:
    if values.dtype.kind == "b":
        return replace(table(context, values, Kind.INT), kind=Kind.BOOL, stored=Kind.INT)
    if values.dtype.kind == "f":
        kind = Kind.SINGLE if values.itemsize == 4 else Kind.DOUBLE
    elif values.max(initial=0) >= 2**63:
        context.fail("an array of integers must hold values below 2**63; convert it to floats")
    else:
        kind = Kind.INT
    # The lab has nothing wider than binary64, so an extended float is rounded to it.
    return replace(table(context, values, kind), dtype=values.dtype.name if values.itemsize <= 8 else "")


def local_array(context: Context, shape: Sequence[int], kind: Kind, fill: Sequence[Any] = ()) -> ArrayRef:
    """Zeros, but for the leading elements that `fill` gives."""
    if kind is Kind.BOOL:
        return replace(local_array(context, shape, Kind.INT, fill), kind=kind, stored=Kind.INT)
    if min(shape, default=0) <= 0 or math.prod(shape) > MAX_LOCAL_ELEMENTS:
        context.fail(f"a local array must have 1 to {MAX_LOCAL_ELEMENTS} elements; use lab.output for more")
    pointer = context.builder.alloca(kind.type, math.prod(shape))
    for position, value in enumerate(fill):
        operand = to_kind(context, scalar(context, value), kind).operand
        if operand != context.builder.cast(integer(0), kind.type):
            context.builder.store(pointer, integer(position), operand)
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
    if kind is Kind.BOOL:
        context.fail("an array of bool needs a constant shape; use dtype=int")
    name = unused("result", {param.name for param in builder.params})
    param = builder.param(name, kind.type, len(shape), written=True)
    builder.params[-1] = replace(param, made=tuple(filter(None, made)))
    context.made[param.value] = builder.location
    # It may be made again in each pass of a loop.
    size = functools.reduce(lambda a, b: integer_op(context, "mul", a, b), shape)
    with builder.counting(size) as index:
        builder.store(param.value, index, builder.cast(integer(0), kind.type))
    return ArrayRef(param.value, kind, tuple(shape))


def cells(context: Context, items: Any) -> tuple[tuple[int, ...], list[Scalar]]:
    """The shape of nested sequences, and their numbers row by row."""
    nested = np.array(_nested(context, items), dtype=object)
    return nested.shape, [scalar(context, cell) for cell in nested.flat]


def _nested(context: Context, value: Any) -> Any:
    if isinstance(value, Column):
        context.fail("whole arrays cannot be the elements of an array, or of a list that is written")
    return value if isinstance(value, Scalar) else [_nested(context, item) for item in unpack(context, value)]


def stream(context: Context, value: Any) -> Stream:
    if isinstance(value, Stream):
        return value
    if isinstance(value, tuple):
        return Stream(integer(len(value)), lambda index: _tuple_item(context, value, index))
    if isinstance(value, ArrayRef):

        def put(index: Operand, number: Any) -> None:
            write(context, _row(context, value, index), number)

        return Stream(
            value.shape[0],
            lambda index: _read(context, _row(context, value, index)),
            put=put if value.writable and len(value.shape) == 1 else None,
            sources=(value,),
        )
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
    stored = array.kind if array.stored is None else array.stored
    loaded = context.builder.load(stored.type, array.pointer, array.offset)
    value = Scalar(loaded, stored)
    if array.elements:
        context.lists_read.add(array.elements)
        held = array.elements.at(_position(array))
        if held.kind is Kind.BOOL:
            value = compare(context, "ne", value, int_scalar(0))
        return Scalar(context.builder.cast(value.operand, held.kind.type), held.kind, dtype=held.dtype)
    if array.stored is not None:
        return replace(converted(context, value, array.kind), argument=array.argument)
    origins = frozenset([array.argument] if array.argument else [])
    return Scalar(loaded, stored, origins, array.argument, array.dtype or stored.type.dtype.name)


def _position(element: ArrayRef) -> int | None:
    return int(element.offset.value) if isinstance(element.offset, Const) else None


def _tuple_item(context: Context, items: tuple[Any, ...], index: Operand) -> Any:
    if isinstance(index, Const):
        return items[int(index.value)]
    if items and all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        return like(items, [_tuple_item(context, column, index) for column in zip(*items)])
    if any(isinstance(item, ArrayRef | Stream) for item in items):
        return _chosen_row(context, items, index)
    if arrays := [item for item in items if isinstance(item, Column)]:
        chosen = _tuple_item(context, tuple(columns.element(context.variables, i) for i in items), index)
        always = len(arrays) == len(items) and all(array.always for array in arrays)
        return columns.new_column(context, context.variables, chosen, always, arrays)
    numbers = [scalar(context, item) for item in items or [int_scalar(0)]]
    constants = [n.operand.value for n in numbers if isinstance(n.operand, Const) and not n.operand.exact]
    if len(constants) == len(numbers):
        kind = max(number.kind for number in numbers)
        array = table(context, np.array(constants), max(kind, Kind.INT))
        value = scalar(context, _read(context, _row(context, array, index)))
        if kind is Kind.BOOL:
            value = compare(context, "ne", value, int_scalar(0))
        return replace(value, dtype=merged_dtype(numbers, kind))
    result = numbers[-1]
    for position, number in enumerate(numbers[:-1]):
        here = compare(context, "eq", int_scalar(index), int_scalar(position))
        result = select(context, here.operand, number, result)
    return result


def _chosen_row(context: Context, items: tuple[Any, ...], index: Operand) -> Stream:
    """One of several sequences, each in memory of its own. An access goes to all, and one counts."""
    rows = [stream(context, item) for item in items]
    if any(row.length != rows[0].length for row in rows):
        context.fail("rows of different lengths need a constant index")

    def put(column: Operand, value: Any) -> None:
        for position, (item, row) in enumerate(zip(items, rows)):
            here = compare(context, "eq", int_scalar(index), int_scalar(position))
            kept = scalar(context, row.item(column))
            new = select(context, here.operand, scalar(context, value), kept)
            _writer(context, item, "this row")(column, new)

    return Stream(
        rows[0].length,
        lambda column: _tuple_item(context, tuple(row.item(column) for row in rows), index),
        put=put,
        sources=tuple(source for row in rows for source in row.sources),
    )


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

    def item(index: Operand) -> Any:
        return items.item(positions.item(index).operand)

    def put(index: Operand, number: Any) -> None:
        _writer(context, value, "this slice")(positions.item(index).operand, number)

    if isinstance(value, tuple) and not isinstance(positions.length, Const):
        return Stream(positions.length, item)
    if isinstance(value, tuple):
        chosen = unpack(context, Stream(positions.length, item))
        return ListValue(chosen) if isinstance(value, ListValue) else chosen
    if any(source.elements for source in items.sources):
        if all(len(source.shape) == 1 for source in items.sources):
            return ListSlice(positions.length, item, sources=items.sources)
        # The copy of a list of rows shares those rows, and no row can be replaced.
        return Stream(positions.length, item, sources=items.sources)
    return Stream(positions.length, item, put=put, sources=items.sources)


def reverse(context: Context, value: Any) -> Any:
    """Unlike a slice, `reversed` reads a list as it goes."""
    view = _sliced(context, value, slice(None, None, int_scalar(-1)))
    return tuple(view) if isinstance(view, tuple) else Stream(view.length, view.item)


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
    is_view = isinstance(array, tuple | Stream)
    if is_view or (isinstance(array, ArrayRef) and not array.writable):
        row = subscript(context, array, indices[:-1], name)
        put = _writer(context, row, name)
        if isinstance(indices[-1], slice):
            context.fail("assigning to a row or a slice is not supported; loop over its elements")
        put(_checked(context, indices[-1], stream(context, row).length, name), value)
        return
    if not isinstance(array, ArrayRef) or len(indices) > len(array.shape):
        not_an_array(context, Scalar(integer(0), Kind.INT, argument=getattr(array, "argument", None)))
    if len(indices) < len(array.shape) or any(isinstance(index, slice) for index in indices):
        context.fail("assigning to a row or a slice is not supported; loop over its elements")
    for index in indices:
        array = _row(context, array, _checked(context, index, array.shape[0], name))
    write(context, array, value)


def _writer(context: Context, sequence: Any, name: str) -> Callable[[Operand, Any], None]:
    if isinstance(sequence, ListValue):
        context.need_memory(origin.site for origin in sequence.origins)
    if isinstance(sequence, ListSlice):
        context.need_memory([sequence.site])
    put = stream(context, sequence).put
    if put is None:
        context.fail(f"{name} cannot be written here; use an array argument, a list of numbers, or np.zeros")
    return put


def write(context: Context, element: ArrayRef, value: Any) -> None:
    """Store `value` in an array of no axes."""
    number = scalar(context, value)
    context.need_memory(context.uncopied.get(element.pointer, ()))
    if element.pointer in context.converted:
        context.fail("this array is written after np.asarray has copied it to another dtype")
    if element.elements:
        _note_list_element(context, element, element.elements, number)
    elif element.kind is Kind.INT and element.argument and number.origins:
        number = int_scalar(to_integer(context, number, "an element of an integer array"))
    else:
        number = converted(context, number, element.kind)
    stored = element.kind if element.stored is None else element.stored
    context.builder.store(element.pointer, element.offset, to_kind(context, number, stored).operand)
    if element.argument:
        context.written.add(element.argument)


def _note_list_element(context: Context, element: ArrayRef, elements: Elements, number: Scalar) -> None:
    context.record(elements, _position(element), Held.of(number))
    if elements.storage is not element.kind:
        raise Relearn
    check_list_element(context, elements, _position(element), number)
    if number.kind is Kind.INT and isinstance(number.operand, Value):
        instr = context.builder.definition.get(number.operand)
        adds_variables = instr and instr.op == "iadd" and all(isinstance(arg, Value) for arg in instr.args)
        if instr and (instr.op == "imul" or adds_variables):
            context.growing.add(elements)
            context.lists_read.add(elements)


def check_list_element(context: Context, elements: Elements, position: int | None, number: Scalar) -> None:
    """In a list that also holds floats, an integer is kept as one, and must come back unchanged."""
    if elements.storage is not Kind.INT and elements.at(position).kind is Kind.INT:
        message = "an integer beyond 2**53 cannot share a written list with floats"
        check_between(context, number, -EXACT_INTEGERS, EXACT_INTEGERS, message)
