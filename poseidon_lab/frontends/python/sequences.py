"""Tuples, arrays and ranges behind one interface, the `Stream`: a length, and the item at an index."""

from typing import NoReturn

import numpy as np

from poseidon_lab.frontends.python import allocation, columns, memory
from poseidon_lab.frontends.python.allocation import MAX_LOCAL_ELEMENTS
from poseidon_lab.frontends.python.arithmetic import binary
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.integers import integer_op
from poseidon_lab.frontends.python.logic import compare_integers, is_nonzero, select
from poseidon_lab.frontends.python.promotion import as_scalar
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    Column,
    Kind,
    ListSlice,
    ListValue,
    PyValue,
    Scalar,
    Setter,
    Stream,
    describe,
    int_scalar,
    merged_dtype,
    merged_sequence,
)
from poseidon_lab.ir.values import Const, Operand, integer


def as_stream(context: Context, value: PyValue) -> Stream:
    """Return any sequence as a stream, which emits nothing until an item is asked for.

    Any other value goes to `not_an_array`, which raises.
    """
    if isinstance(value, Stream):
        return value
    if isinstance(value, tuple):
        return Stream(integer(len(value)), lambda index: _tuple_item(context, value, index))
    if not isinstance(value, ArrayRef):
        not_an_array(context, value)

    def put(index: Operand, number: PyValue) -> None:
        memory.store(context, memory.subarray(context, value, index), number)

    is_writable_vector = value.writable and len(value.shape) == 1
    return Stream(
        value.shape[0],
        lambda index: memory.item(context, value, index),
        put=put if is_writable_vector else None,
        sources=(value,),
    )


def not_an_array(context: Context, value: PyValue) -> NoReturn:
    """Raise `Restart` or a LabError for a value that is used as a sequence and is none.

    If the value is a number from an argument, lowering starts again with one more axis on that argument.
    """
    if isinstance(value, Scalar):
        too_few_axes(context, value.argument)
    context.fail(f"expected an array or a tuple, but this is {describe(value)}")


def too_few_axes(context: Context, argument: str | None) -> NoReturn:
    """Start lowering again with one more axis on the argument, or refuse the kernel if that cannot be done.

    A number has been indexed. `argument` is the argument that it comes from, or None.
    """
    context.restart_with_more_axes(argument, 1)
    context.fail("expected an array or a tuple, but this is a number")


def setter(context: Context, sequence: PyValue, name: str) -> Setter:
    """Return the function that stores an item of the sequence, or refuse a sequence that cannot be written.

    For a list that is not in memory yet, lowering starts again.
    """
    if isinstance(sequence, ListValue):
        context.restart_unless_in_memory(origin.site for origin in sequence.origins)
    if isinstance(sequence, ListSlice):
        context.restart_unless_in_memory([sequence.site])
    put = as_stream(context, sequence).put
    if put is None:
        context.fail(f"{name} cannot be written here; use an array argument, a list of numbers, or np.zeros")
    return put


def unpack(context: Context, value: PyValue, count: int | None = None) -> tuple[PyValue, ...]:
    """Return all the items of a sequence.

    Its length must be a constant, unless `count` says how many items there are. That is then checked at run time.
    """
    if isinstance(value, tuple) and count in (None, len(value)):
        return value
    items = as_stream(context, value)
    if isinstance(items.length, Const):
        if count not in (None, items.length.value):
            context.fail(f"{items.length.value} values cannot be unpacked into {count}")
        count = int(items.length.value)
    elif count is None:
        context.fail("this needs a length that is known when the kernel is compiled; write a for loop")
    context.check(compare_integers(context, "eq", items.length, count), f"expected {count} values to unpack")
    if count > MAX_LOCAL_ELEMENTS:
        context.fail(f"this makes {count} values, and the limit is {MAX_LOCAL_ELEMENTS}; write a for loop")
    return tuple(items.item(integer(position)) for position in range(count))


def shape_and_numbers(context: Context, value: PyValue) -> tuple[tuple[int, ...], list[Scalar]]:
    """Return the shape that NumPy gives to nested sequences, and their numbers in row-major order."""
    nested = np.array(_as_nested_lists(context, value), dtype=object)
    return nested.shape, [as_scalar(context, cell) for cell in nested.flat]


def _as_nested_lists(context: Context, value: PyValue) -> PyValue:
    if isinstance(value, Column):
        context.fail("whole arrays cannot be the elements of an array, or of a list that is written")
    if isinstance(value, Scalar):
        return value
    return [_as_nested_lists(context, item) for item in unpack(context, value)]


def range_stream(context: Context, start: Operand, stop: Operand, step: Operand) -> Stream:
    """Lower `range(start, stop, step)`."""

    def item(index: Operand) -> Scalar:
        distance = integer_op(context, "mul", index, step)
        return int_scalar(integer_op(context, "add", start, distance))

    length = binary(context, "sub", int_scalar(stop), int_scalar(start)).operand
    if step != integer(1):
        length = _ceiling_quotient(context, length, step)
    if not context.is_nonnegative(length):
        length = at_least(context, length, integer(0))
    return Stream(length, item)


def _ceiling_quotient(context: Context, dividend: Operand, divisor: Operand) -> Operand:
    """Emit `-(-dividend // divisor)`."""
    negated = integer_op(context, "sub", integer(0), dividend)
    quotient = integer_op(context, "floordiv", negated, divisor)
    return integer_op(context, "sub", integer(0), quotient)


def at_least(context: Context, value: Operand, limit: Operand) -> Operand:
    """Emit the greater of two integers."""
    is_below = compare_integers(context, "lt", value, limit)
    return select(context, is_below, int_scalar(limit), int_scalar(value)).operand


def at_most(context: Context, value: Operand, limit: Operand) -> Operand:
    """Emit the lesser of two integers."""
    is_above = compare_integers(context, "gt", value, limit)
    return select(context, is_above, int_scalar(limit), int_scalar(value)).operand


def _tuple_item(context: Context, items: tuple[PyValue, ...], index: Operand) -> PyValue:
    """Return `items[index]`. A tuple is not in memory, so a run-time index has to choose among all its items."""
    if isinstance(index, Const):
        return items[int(index.value)]
    if items and all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        # Among tuples of one length, each field is chosen separately.
        return merged_sequence(items, [_tuple_item(context, field, index) for field in zip(*items)])
    if any(isinstance(item, ArrayRef | Stream) for item in items):
        return _chosen_row(context, items, index)
    if any(isinstance(item, Column) for item in items):
        return _chosen_column(context, items, index)
    if not items:
        # No index is in range, so the code that uses this item never runs.
        items = (int_scalar(0),)
    numbers = [as_scalar(context, item) for item in items]
    return _table_lookup(context, numbers, index) or _chosen_number(context, numbers, index)


def _table_lookup(context: Context, numbers: list[Scalar], index: Operand) -> Scalar | None:
    """Load `numbers[index]` from a table, or return None if a table cannot hold the numbers.

    Each must be a constant, and not one that stands for a real number other than its float, such as pi.
    """
    constants = []
    for number in numbers:
        if not isinstance(number.operand, Const) or number.operand.exact:
            return None
        constants.append(number.operand.value)
    kind = max(number.kind for number in numbers)
    table = allocation.table(context, np.array(constants), max(kind, Kind.INT))
    loaded = as_scalar(context, memory.item(context, table, index))
    if kind is Kind.BOOL:
        loaded = is_nonzero(context, loaded)
    return Scalar(loaded.operand, kind, dtype=merged_dtype(numbers, kind))


def _chosen_number(context: Context, numbers: list[Scalar], index: Operand) -> Scalar:
    """Emit `numbers[index]` as a chain of selections."""
    result = numbers[-1]
    for position, number in enumerate(numbers[:-1]):
        is_chosen = compare_integers(context, "eq", index, position)
        result = select(context, is_chosen, number, result)
    return result


def _chosen_column(context: Context, items: tuple[PyValue, ...], index: Operand) -> Column:
    """Return `items[index]` as a column that may alias each of the columns among the items."""
    arrays = [item for item in items if isinstance(item, Column)]
    elements = tuple(columns.element(context.variables, item) for item in items)
    chosen = _tuple_item(context, elements, index)
    is_always_array = all(isinstance(item, Column) and item.is_always_array for item in items)
    return columns.new_column(
        context, context.variables, chosen, is_always_array=is_always_array, may_alias=arrays
    )


def _chosen_row(context: Context, items: tuple[PyValue, ...], index: Operand) -> Stream:
    """Return `items[index]` for a run-time index, where the items are rows in separate blocks of memory.

    Pointers are not chosen at run time. So a load reads every row and selects one result, and a store writes every
    row, with its old value if it was not chosen.
    """
    rows = [as_stream(context, item) for item in items]
    if any(row.length != rows[0].length for row in rows):
        context.fail("rows of different lengths need a constant index")

    def item(index_in_row: Operand) -> PyValue:
        return _tuple_item(context, tuple(row.item(index_in_row) for row in rows), index)

    def put(index_in_row: Operand, value: PyValue) -> None:
        for position, row in enumerate(rows):
            is_chosen = compare_integers(context, "eq", index, position)
            old = as_scalar(context, row.item(index_in_row))
            new = select(context, is_chosen, as_scalar(context, value), old)
            setter(context, items[position], "this row")(index_in_row, new)

    sources = tuple(source for row in rows for source in row.sources)
    return Stream(rows[0].length, item, put=put, sources=sources)
