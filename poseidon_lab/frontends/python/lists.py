"""Python's lists.

A list is a tuple of values until something writes an element. Lowering then starts again, and the expression that
makes the list puts it in memory, where every alias sees each write.

A "site" here is the expression that makes a list, and a list's "origins" say which evaluations of sites it may be.
"""

import ast
from dataclasses import replace

from poseidon_lab.frontends.python import allocation, memory, sequences
from poseidon_lab.frontends.python.context import Context, ListsChanged
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    Column,
    ItemType,
    Kind,
    ListOrigin,
    ListSlice,
    ListType,
    ListValue,
    PyValue,
    Scalar,
    Unusable,
)
from poseidon_lab.ir.instructions import Alloca
from poseidon_lab.ir.values import Const, Value

_MAYBE_CHANGED = Unusable("it may have been changed in place under another name; write a = a + b for a += b")


def is_list(value: PyValue) -> bool:
    if isinstance(value, ArrayRef):
        return value.list_type is not None
    return isinstance(value, ListValue | ListSlice)


def is_list_or_tuple(value: PyValue) -> bool:
    return isinstance(value, tuple) or is_list(value)


def identify_new_list(context: Context, value: PyValue, site: ast.AST) -> PyValue:
    """Return the value of the expression `site`, having recorded `site` in it if it is a new list or list slice.

    If an earlier pass saw the list written, the result is the list in memory. Any other value is returned as it is.
    """
    is_written = site in context.learned.written_lists
    if isinstance(value, ListValue) and not value.origins:
        context.lists.count += 1
        value.origins.add(ListOrigin(site, context.lists.count))
        if is_written and value and all(isinstance(item, Scalar | Column) for item in value):
            return put_in_memory(context, value, site)
    if isinstance(value, ListSlice) and value.site is None:
        if is_written:
            return _copy_slice(context, value, site)
        # Until either list is written, the copy need not be made.
        for source in value.sources:
            context.lists.uncopied_slices.setdefault(source.pointer, []).append(site)
        return replace(value, site=site)
    return value


def can_be_one_block(value: ListValue, earlier_lists: int) -> bool:
    """Whether nested lists can share one block of memory: they are rectangular, and no row has an alias.

    A row has an alias if it occurs twice, or if it is among the first `earlier_lists` lists that were made.
    """
    visited: set[ListOrigin] = set()
    level: list[PyValue] = [value]
    while all(isinstance(row, ListValue) and len(row) == len(level[0]) > 0 for row in level):
        for row in level:
            if any(origin in visited or origin.number <= earlier_lists for origin in row.origins):
                return False
            visited |= row.origins
        level = [item for row in level for item in row]
    return all(isinstance(item, Scalar) for item in level)


def put_in_memory(context: Context, value: ListValue, site: ast.AST) -> ArrayRef:
    """Emit a local array with the items of the list that `site` makes, and return it as a list in memory.

    The array's kind also holds every item that earlier passes saw stored in the list.
    """
    shape, numbers = sequences.shape_and_numbers(context, value)
    list_type = context.learned.list_types.setdefault(site, ListType())
    for position, number in enumerate(numbers):
        context.lists.record_store(list_type, position, ItemType.of(number))
    for position, number in enumerate(numbers):
        memory.check_list_item(context, list_type, position, number)
    array = allocation.local_array(context, shape, list_type.storage, numbers)
    return replace(array, list_type=list_type)


def _copy_slice(context: Context, view: ListSlice, site: ast.AST) -> PyValue:
    """Make the copy that a slice of a list in memory stands for."""
    if isinstance(view.length, Const):
        return identify_new_list(context, ListValue(sequences.unpack(context, view)), site)
    list_type = context.learned.list_types.setdefault(site, ListType())
    for source in view.sources:
        if source.list_type:
            context.lists.record_store(list_type, None, source.list_type.at(None))
    buffer = allocation.local_array(context, [_greatest_length(context, view)], list_type.storage)
    copy = replace(buffer, shape=(view.length,), list_type=list_type)
    with context.builder.counting(view.length) as index:
        memory.store(context, replace(copy, shape=(), offset=index), view.item(index))
    return copy


def _greatest_length(context: Context, view: ListSlice) -> int:
    """Return a bound on the length of a slice: the size of the largest local array that it looks into."""
    pointers = [source.pointer for source in view.sources if isinstance(source.pointer, Value)]
    definitions = [context.builder.definition[pointer] for pointer in pointers]
    return max(instr.count for instr in definitions if isinstance(instr, Alloca) and instr.count)


def resize_in_place(context: Context, old: ListValue, new: PyValue) -> None:
    """Make every name of the list `old` refer to `new`, as `+=` and `*=` do. A list from outside is refused."""
    if any(origin.site is None for origin in old.origins):
        context.fail("a list from outside the kernel cannot be changed; copy it with list()")
    rebind_aliases(context, old, new)


def rebind_aliases(context: Context, old: ListValue | Scalar, new: PyValue) -> None:
    """Give `new` to every variable that holds `old`. A variable that may or may not hold `old` becomes unusable."""
    for frame in reversed(context.frames):
        for name, value in frame.variables.items():
            frame.variables[name] = _substituted(value, old, new)
        if frame.entry != context.builder.current:
            # This call has branched, so the update may not run, and no phi merges the variables of its callers.
            new = _MAYBE_CHANGED


def _substituted(value: PyValue, old: ListValue | Scalar, new: PyValue) -> PyValue:
    """Return the value with `new` in place of `old` at any depth. A value without `old` keeps its identity.

    If the value has a list that may or may not be `old`, the result is `_MAYBE_CHANGED`.
    """
    if value is old:
        return new
    if isinstance(value, ListValue) and isinstance(old, ListValue) and value.origins & old.origins:
        return _MAYBE_CHANGED
    if not isinstance(value, tuple):
        return value
    items = [_substituted(item, old, new) for item in value]
    if any(item is _MAYBE_CHANGED for item in items):
        return _MAYBE_CHANGED
    if all(item is before for item, before in zip(items, value)):
        return value
    return ListValue(items, value.origins) if isinstance(value, ListValue) else tuple(items)


def restart_if_stale(context: Context) -> None:
    """At the end of a pass, start again if a list was read as a narrower type than it turned out to hold.

    First, lists of quickly growing integers are widened to floats, unless the kernel needs its integers exact.
    """
    if not context.needs_exact_integers:
        # A table of factorials outgrows 64 bits, and floats hold its sums and products to within rounding.
        for list_type in context.lists.growing:
            context.lists.record_store(list_type, None, ItemType(Kind.WHOLE, needs_double=True))
    if context.lists.is_stale:
        raise ListsChanged
