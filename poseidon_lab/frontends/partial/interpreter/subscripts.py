"""Reading and writing `container[key]`, for every kind of container."""

import operator
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays, integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import creation, indexing, memory, views
from poseidon_lab.frontends.partial.interpreter import branches, comparisons, edges, natives, stored_lists
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library.table import DEFINITIONS
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.values import (
    UNKNOWN,
    Array,
    Complex,
    IndexedSequence,
    Stored,
    describe,
    is_numpy,
    type_of,
)
from poseidon_lab.frontends.python.values import Scalar

_INDEX_TRICKS = {
    id(getattr(np, name)): f"numpy.{name}.__getitem__" for name in ("r_", "c_", "mgrid", "ogrid")
}
# A run-time key chooses among at most this many items by a chain of branches.
_MOST_ALTERNATIVES = 64


def get_item(context: Interpreter, container: Any, key: Any) -> Any:
    if container is UNKNOWN or key is UNKNOWN:
        return UNKNOWN
    if isinstance(container, Stored):
        container = container.as_array()
    if isinstance(container, Array):
        get = stored_lists.item_of if container.is_list else indexing.get_item
        item = get(context, container, key)
        if isinstance(item, Array) and edges.is_caught(context, IndexError):
            # A gather checks only the indices of the elements that are computed.
            memory.stored_copy(context, item)
        return item
    if isinstance(container, Scalar | Complex):
        if not is_numpy(container):
            raise Raised(TypeError(f"{describe(container)} is not subscriptable"))
        return indexing.get_item(context, creation.as_array(context, container), key)
    if isinstance(container, IndexedSequence):
        return _item_of_range(context, container, key)

    is_computed = context.site in context.decisions.computed
    is_key_fixed = context.heap.is_fixed(key) and not is_computed
    if not is_key_fixed and id(container) in _INDEX_TRICKS:
        return context.call(DEFINITIONS[_INDEX_TRICKS[id(container)]], key)
    if method := natives.python_method(container, "__getitem__"):
        return context.call(method, container, key)
    if not is_key_fixed:
        return _item_at_run_time_key(context, container, key)
    return _item_at_fixed_key(context, container, key)


def _item_at_fixed_key(context: Interpreter, container: Any, key: Any) -> Any:
    item = natives.run(operator.getitem, container, key)
    if type(container) is list and isinstance(key, slice):
        return stored_lists.new_list(context, item)
    if container in context.outside and not isinstance(container, np.ndarray):
        context.outside.add(item)
        fixed_arrays.note_outside(context, item)
    return item


def _item_of_range(context: Interpreter, sequence: IndexedSequence, key: Any) -> Any:
    if not isinstance(key, slice):
        return sequence.item(
            indexing.checked_position(context, integers.as_size(context, key), sequence.length)
        )
    start, step, length = indexing.slice_range(context, key, sequence.length)
    return IndexedSequence(length, lambda position: sequence.item(start + step * position), sequence.type)


def _item_at_run_time_key(context: Interpreter, container: Any, key: Any) -> Any:
    """Load the item from a table, or choose it by branches, or else specialize the kernel for the key."""
    if isinstance(container, np.ndarray):
        return indexing.get_item(context, fixed_arrays.as_run_time(context, container), key)
    if isinstance(container, np.flatiter):
        return indexing.get_item(context, views.flat(fixed_arrays.as_run_time(context, container.base)), key)
    if isinstance(key, Array) and not key.rank:
        key = creation.unwrapped(context, key)
    is_position = isinstance(container, list | tuple) and integers.is_integer(key)
    if is_position and container and not sizes.is_given(position := integers.as_size(context, key)):
        if _is_table(context, container):
            # The table has copies of the rows, which would not see a change.
            context.merged_containers.update(id(row) for row in container if isinstance(row, list))
            return stored_lists.item_of(context, creation.as_array(context, container), key)
        counters = {loop.counter for loop in context.loops}
        if not sizes.leaves(position) & counters and len(container) <= _MOST_ALTERNATIVES:
            position = indexing.checked_position(context, position, len(container))
            return _choose_item(context, list(enumerate(container)), integers.as_value(context, position))
    is_small_dict = isinstance(container, dict) and len(container) <= _MOST_ALTERNATIVES
    is_given = integers.is_integer(key) and sizes.is_given(integers.as_size(context, key))
    if is_small_dict and isinstance(key, Scalar) and not is_given:
        return _choose_item(context, list(container.items()), key)
    return _item_at_fixed_key(context, container, fixed_key(context, key))


def _is_table(context: Interpreter, items: Any) -> bool:
    """Whether an array can hold the items without a change that the user's code would see."""
    if all(map(numbers.is_number, items)):
        return True
    is_rectangular = all(isinstance(row, list | tuple) and len(row) == len(items[0]) for row in items)
    if not is_rectangular or not context.heap.is_fixed(items):
        return False
    return _is_table(context, [item for row in items for item in row])


def _choose_item(context: Interpreter, entries: list[tuple[Any, Any]], key: Any) -> Any:
    if not entries:
        raise Raised(KeyError("the key is not in the dict"))
    (candidate, item), *others = entries
    matches = comparisons.equals(context, key, candidate)
    return branches.choose(context, matches, lambda: item, lambda: _choose_item(context, others, key))


def fixed_key(context: Interpreter, key: Any) -> Any:
    """Return the key with each run-time integer in it as a constant, for which the kernel is then specialized."""
    if context.heap.is_fixed(key):
        return key
    if isinstance(key, slice):
        return slice(*(fixed_key(context, bound) for bound in (key.start, key.stop, key.step)))
    if type(key) in (tuple, list):
        return type(key)(fixed_key(context, each) for each in key)
    if isinstance(key, Scalar) and integers.is_integer(key):
        return type_of(key)(integers.fixed(context, integers.as_size(context, key), "this index"))
    context.fail(f"{describe(key)} that is computed at run time cannot be a key here")


def set_item(context: Interpreter, container: Any, key: Any, value: Any) -> None:
    if isinstance(container, stored_lists.StoredList) and not isinstance(key, slice):
        container.set_item(key, value)
    elif type_of(container) is list and not isinstance(container, list):
        context.fail("a list that is an argument, or is made from an array, cannot be written; use an array")
    elif isinstance(container, Array):
        indexing.set_item(context, container, key, value)
    elif isinstance(container, np.ndarray | np.flatiter):
        array = container.base if isinstance(container, np.flatiter) else container
        if not context.heap.is_fixed(key, value) or not fixed_arrays.can_write_now(context, array):
            fixed_arrays.make_writable(context, array)
        natives.run(operator.setitem, container, key, value)
    elif method := natives.python_method(container, "__setitem__"):
        context.call(method, container, key, value)
    elif isinstance(container, list | dict):
        _set_entry(context, container, key, value)
    elif numbers.is_number(container) or isinstance(container, tuple | str):
        raise Raised(TypeError(f"{describe(container)} does not support item assignment"))
    else:
        context.fail(f"an item of {describe(container)} cannot be assigned")


def _set_entry(context: Interpreter, container: Any, key: Any, value: Any) -> None:
    context.will_change(container)
    is_run_time_position = (
        isinstance(container, list) and isinstance(key, Scalar) and integers.is_integer(key)
    )
    if is_run_time_position and not sizes.is_given(integers.as_size(context, key)):
        stored_lists.try_storing(context, id(container), [dict(enumerate([*container, value]))])
    if isinstance(key, slice):
        value = context.call(tuple, value)
    natives.run(operator.setitem, container, fixed_key(context, key), value)
