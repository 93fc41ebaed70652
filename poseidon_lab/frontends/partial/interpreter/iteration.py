"""The items of an iterable: one by one if their number is fixed, or by a run-time position."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays, integers
from poseidon_lab.frontends.partial.arrays import indexing
from poseidon_lab.frontends.partial.interpreter import iterators, natives, stored_lists
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.frontends.partial.values import (
    UNKNOWN,
    Array,
    Complex,
    Deferred,
    IndexedSequence,
    ItemIterator,
    Stored,
    describe,
)
from poseidon_lab.frontends.python.values import Scalar

_END = object()
# This ends the unpacking of an iterator that has no end.
_MAX_UNPACKED = 2**20


def length_of(context: Interpreter, value: Any) -> Size:
    """Return `len(value)`."""
    if isinstance(value, Scalar | Complex | ItemIterator) or (isinstance(value, Array) and not value.rank):
        raise Raised(TypeError(f"{describe(value)} has no len()"))
    if isinstance(value, Array | Stored | IndexedSequence):
        sequence = as_indexed(context, value)
        assert sequence
        return sequence.length
    if method := natives.python_method(value, "__len__"):
        return integers.as_size(context, context.call(method, value))
    return int(natives.run(len, value))


def as_indexed(context: Interpreter, value: Any) -> IndexedSequence | None:
    """Return the iterable as a sequence that a run-time loop can go through, or None if it is no such thing."""
    if isinstance(value, IndexedSequence):
        return value
    if isinstance(value, range):
        return integer_range(context, value.start, len(value), value.step)
    if isinstance(value, Stored):
        value = value.as_array()
    if type(value) is np.ndarray and value.ndim and value.dtype.kind in "biufc":
        return IndexedSequence(len(value), lambda position: _fixed_row(context, value, position), np.ndarray)
    if not isinstance(value, Array):
        return None
    if not value.rank:
        raise Raised(TypeError("iteration over a 0-d array"))
    get = stored_lists.item_of if value.is_list else indexing.get_item
    return IndexedSequence(
        value.shape[0], lambda at: get(context, value, integers.as_value(context, at)), list
    )


def _fixed_row(context: Interpreter, array: Any, position: Size) -> Any:
    if isinstance(position, int):
        return array[position]
    return indexing.get_item(
        context, fixed_arrays.as_run_time(context, array), integers.as_value(context, position)
    )


def integer_range(context: Interpreter, start: Size, count: Size, step: Size) -> IndexedSequence:
    return IndexedSequence(count, lambda position: integers.as_value(context, start + step * position), range)


def iterate(context: Interpreter, value: Any) -> Iterator[Any]:
    """Return an iterator over the items. The kernel is specialized for their number if that is not fixed."""
    iterators.use(context, value)
    if isinstance(value, ItemIterator):
        return value.items
    if isinstance(value, Scalar | Complex) or value is UNKNOWN:
        raise Raised(TypeError(f"{describe(value)} is not iterable"))
    if isinstance(value, Array | Stored | IndexedSequence):
        sequence = as_indexed(context, value)
        assert sequence
        example = context.example_of(sequence.length)
        if example is not None and example > integers.MAX_UNROLLED:
            context.fail(
                f"this takes {example:,} items one by one, and the limit is {integers.MAX_UNROLLED:,}"
            )
        return map(sequence.item, range(integers.fixed(context, sequence.length, "the number of items")))
    if not context.heap.is_fixed(value) and (method := natives.python_method(value, "__iter__")):
        return iterate(context, context.call(method, value))
    return _items(context, natives.run(iter, value), is_outside=value in context.outside)


def _items(context: Interpreter, iterator: Iterator[Any], *, is_outside: bool) -> Iterator[Any]:
    while (item := natives.run(next, iterator, _END)) is not _END:
        if isinstance(item, Deferred):
            item.on_read()
        if is_outside:
            context.outside.add(item)
        yield item


def unpack(context: Interpreter, value: Any, count: int | None = None) -> list[Any]:
    """Return all the items. With a `count`, the user's code raises unless there are just so many."""
    if count is None:
        items = list(itertools.islice(iterate(context, value), _MAX_UNPACKED + 1))
        if len(items) > _MAX_UNPACKED:
            context.fail(f"this has more than {_MAX_UNPACKED:,} items")
        return items
    mismatch = Raised(ValueError(f"{count} values are expected"))
    sequence = as_indexed(context, value)
    if sequence is not None and not isinstance(sequence.length, int):
        if context.example_of(sequence.length) == count and not context.is_unlikely:
            integers.fixed(context, sequence.length, "the number of items")
        if not integers.assume(context, sequence.length, "eq", count):
            raise mismatch
        return [sequence.item(position) for position in range(count)]
    items = list(itertools.islice(iterate(context, value), count + 1))
    if len(items) != count:
        raise mismatch
    return items
