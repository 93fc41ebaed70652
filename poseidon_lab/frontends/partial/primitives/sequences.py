"""Python's functions that make or measure a sequence."""

import operator
import os
from collections.abc import Sequence
from typing import Any

from poseidon_lab.frontends.partial import integers, sizes
from poseidon_lab.frontends.partial.interpreter import (
    iteration,
    iterators,
    natives,
    stored_lists,
    subscripts,
    surroundings,
)
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library.table import DEFINITIONS, primitive
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.frontends.partial.values import Array, IndexedSequence, ItemIterator, Stored


@primitive("builtins.len")
def length(context: Interpreter, value: Any) -> Any:
    return integers.as_value(context, iteration.length_of(context, value))


@primitive("builtins.range", "numba.prange", always=True)
def make_range(context: Interpreter, *args: Any, always_indexed: bool = False) -> Any:
    bounds = [integers.as_size(context, context.call(operator.index, each)) for each in args]
    if all(isinstance(bound, int) for bound in bounds) and not always_indexed:
        return natives.run(range, *bounds)
    if len(bounds) == 1:
        bounds = [0, *bounds]
    start, stop = bounds[:2]
    step = bounds[2] if len(bounds) > 2 else 1
    is_forward = integers.assume(context, step, "gt", 0)
    if not is_forward and not integers.assume(context, step, "lt", 0):
        raise Raised(ValueError("the step of a range must not be zero"))
    distance = stop - start if is_forward else start - stop
    stride = step if is_forward else -step
    count = sizes.maximum(sizes.quotient(distance + stride - 1, stride), 0)
    return iteration.integer_range(context, start, count, step)


def _all_indexed(context: Interpreter, values: Sequence[Any]) -> list[IndexedSequence] | None:
    """Return the iterables as sequences for a run-time loop, if some of them may need one and all of them allow it."""
    sequences = [iteration.as_indexed(context, value) for value in values]
    if not sequences or not all(sequences):
        return None
    for value in values:
        iterators.use(context, value)
    return [each for each in sequences if each]


@primitive("builtins.zip")
def zipped(context: Interpreter, *iterables: Any, strict: bool = False) -> Any:
    sequences = _all_indexed(context, iterables)
    if sequences is None:
        items = zip(*(iteration.iterate(context, each) for each in iterables), strict=strict)
        return ItemIterator(iteration.iterate(context, items))
    count = sequences[0].length
    for other in sequences[1:]:
        if strict and not integers.assume(context, count, "eq", other.length, "the lengths in zip() differ"):
            raise Raised(ValueError("the lengths in zip() differ"))
        count = count if strict else sizes.minimum(count, other.length)
    return IndexedSequence(count, lambda position: tuple(each.item(position) for each in sequences), zip)


@primitive("builtins.enumerate")
def enumerated(context: Interpreter, iterable: Any, start: Any = 0) -> Any:
    first = integers.as_size(context, start)
    sequence = iteration.as_indexed(context, iterable)
    if sequence is None:
        pairs = enumerate(iteration.iterate(context, iterable))
        return ItemIterator((integers.as_value(context, first + at), item) for at, item in pairs)

    iterators.use(context, iterable)

    def pair(position: Size) -> tuple[Any, Any]:
        return integers.as_value(context, first + position), sequence.item(position)

    return IndexedSequence(sequence.length, pair, enumerate)


@primitive("builtins.reversed")
def backwards(context: Interpreter, iterable: Any) -> Any:
    sequence = iteration.as_indexed(context, iterable)
    if sequence is None:
        return ItemIterator(natives.run(reversed, iterable))
    last = sequence.length - 1
    return IndexedSequence(sequence.length, lambda position: sequence.item(last - position), reversed)


@primitive("builtins.iter")
def iterator(context: Interpreter, iterable: Any) -> Any:
    if isinstance(iterable, Array | Stored | IndexedSequence):
        sequence = iteration.as_indexed(context, iterable)
        assert sequence
        if not isinstance(sequence.length, int) and context.decisions.may_grow_lists:
            context.decisions.has_run_time_lists = True
            return IndexedSequence(sequence.length, sequence.item, type(iter(())))
    return ItemIterator(iteration.iterate(context, iterable))


@primitive("builtins.next", always=True)
def following(context: Interpreter, iterator: Any, *default: Any) -> Any:
    iterators.require_no_effects(context, iterator)
    iterators.use(context, iterator)
    if isinstance(iterator, IndexedSequence | Stored):
        # This is its first use, since a second one is refused.
        sequence = iteration.as_indexed(context, iterator)
        return context.call(DEFINITIONS["builtins.next of a run-time length"], sequence, *default)
    return natives.run(next, iterator.items if isinstance(iterator, ItemIterator) else iterator, *default)


@primitive("builtins.tuple")
def as_tuple(context: Interpreter, iterable: Any) -> tuple[Any, ...]:
    return tuple(iteration.unpack(context, iterable))


@primitive("builtins.list", always=True)
def as_list(context: Interpreter, iterable: Any = ()) -> Any:
    if isinstance(iterable, Array | Stored | IndexedSequence) and context.decisions.may_grow_lists:
        sequence = iteration.as_indexed(context, iterable)
        assert sequence
        if not isinstance(sequence.length, int):
            return context.call(DEFINITIONS["builtins.list of a run-time length"], sequence)
    return stored_lists.new_list(context, iteration.unpack(context, iterable))


@primitive("builtins.dict", always=True)
def as_dict(context: Interpreter, source: Any = (), /, **entries: Any) -> dict[Any, Any]:
    if source is os.environ:
        surroundings.watch_environment(context, [])
    if hasattr(source, "keys"):
        return context.made(natives.run(dict, source, **entries))
    pairs = [iteration.unpack(context, pair, 2) for pair in iteration.unpack(context, source)]
    return context.made({subscripts.fixed_key(context, key): value for key, value in pairs} | entries)


@primitive("builtins.set", "builtins.frozenset")
def as_set(context: Interpreter, iterable: Any) -> set[Any]:
    items = subscripts.fixed_key(context, as_tuple(context, iterable))
    return context.made(natives.run(set, items))


@primitive("builtins.slice")
def as_slice(context: Interpreter, *bounds: Any) -> slice:
    return slice(*bounds)


@primitive("operator.getitem")
def get_item(context: Interpreter, container: Any, key: Any) -> Any:
    return subscripts.get_item(context, container, key)
