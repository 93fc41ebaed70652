"""Python's lists.

A list is a tuple of values until something writes an element. Lowering then starts again, and the
expression that makes the list puts it in memory, where every alias sees each write.
"""

import ast
from dataclasses import replace
from typing import Any

from poseidon_lab.frontends.python import sequences
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    Column,
    Context,
    Elements,
    Held,
    Kind,
    ListOrigin,
    ListSlice,
    ListValue,
    Relearn,
    Scalar,
    Unusable,
    Variables,
)
from poseidon_lab.ir.function import Const, Value
from poseidon_lab.ir.instructions import Alloca

_MAYBE_CHANGED = Unusable("it may have been changed in place under another name; write a = a + b for a += b")


def is_list(value: Any) -> bool:
    return isinstance(value, ListValue | ListSlice) or (isinstance(value, ArrayRef) and bool(value.elements))


def placed(context: Context, value: Any, site: ast.AST) -> Any:
    """The value of the expression `site`. If that is a new list, it gets its identity, and maybe memory."""
    is_written = site in context.learned.written_lists
    if isinstance(value, ListValue) and not value.origins:
        context.lists_made += 1
        value.origins.add(ListOrigin(site, context.lists_made))
        if is_written and value and all(isinstance(item, Scalar | Column) for item in value):
            return in_memory(context, value, site)
    if isinstance(value, ListSlice) and value.site is None:
        if is_written:
            return _copied(context, value, site)
        # Until either list is written, the copy need not be made.
        for source in value.sources:
            context.uncopied.setdefault(source.pointer, []).append(site)
        return replace(value, site=site)
    return value


def owns_its_rows(value: ListValue, made_before: int) -> bool:
    """Whether nested lists can be one block of memory: rows of one shape that nothing else refers to."""
    seen: set[ListOrigin] = set()
    level: list[Any] = [value]
    while all(isinstance(row, ListValue) and len(row) == len(level[0]) > 0 for row in level):
        for row in level:
            if any(origin in seen or origin.number <= made_before for origin in row.origins):
                return False
            seen |= row.origins
        level = [item for row in level for item in row]
    return all(isinstance(item, Scalar) for item in level)


def in_memory(context: Context, value: ListValue, site: ast.AST) -> ArrayRef:
    shape, cells = sequences.cells(context, value)
    elements = context.learned.elements.setdefault(site, Elements())
    for position, cell in enumerate(cells):
        context.record(elements, position, Held.of(cell))
    for position, cell in enumerate(cells):
        sequences.check_list_element(context, elements, position, cell)
    return replace(sequences.local_array(context, shape, elements.storage, cells), elements=elements)


def _copied(context: Context, part: ListSlice, site: ast.AST) -> Any:
    if isinstance(part.length, Const):
        return placed(context, ListValue(sequences.unpack(context, part)), site)
    elements = context.learned.elements.setdefault(site, Elements())
    for source in part.sources:
        if source.elements:
            context.record(elements, None, source.elements.at(None))
    pointers = [source.pointer for source in part.sources if isinstance(source.pointer, Value)]
    arrays = [context.builder.definition[pointer] for pointer in pointers]
    longest = max(array.count for array in arrays if isinstance(array, Alloca))
    copy = sequences.local_array(context, [longest], elements.storage)
    copy = replace(copy, shape=(part.length,), elements=elements)
    with context.builder.counting(part.length) as index:
        sequences.write(context, replace(copy, shape=(), offset=index), part.item(index))
    return copy


def extend(context: Context, old: ListValue, new: Any) -> None:
    """After `+=` or `*=`, every name of the list `old` refers to `new`."""
    if any(origin.site is None for origin in old.origins):
        context.fail("a list from outside the kernel cannot be changed; copy it with list()")
    rebind_aliases(context, old, new)


def rebind_aliases(context: Context, old: ListValue | Scalar, new: Any) -> None:
    """Every variable that holds `old` gets `new`, and one that only may hold it becomes unusable."""
    is_certain = True
    for frame in reversed(context.frames):
        _rebind(frame.variables, old, new if is_certain else _MAYBE_CHANGED)
        # A caller's variables do not follow the branches and loops of the function that it calls.
        is_certain = is_certain and frame.entry == context.builder.current


def _rebind(variables: Variables, old: ListValue | Scalar, new: Any) -> None:
    def changed(value: Any) -> Any:
        if value is old:
            return new
        if isinstance(value, ListValue) and isinstance(old, ListValue) and value.origins & old.origins:
            return _MAYBE_CHANGED
        if not isinstance(value, tuple):
            return value
        items = [changed(item) for item in value]
        if any(item is _MAYBE_CHANGED for item in items):
            return _MAYBE_CHANGED
        if all(item is before for item, before in zip(items, value)):
            return value
        return ListValue(items, value.origins) if isinstance(value, ListValue) else tuple(items)

    variables.update({name: changed(value) for name, value in variables.items()})


def settle(context: Context) -> None:
    """At the end of a pass, start again if a list was read as a narrower kind than it holds."""
    if not context.needs_exact_integers:
        # A table of factorials outgrows 64 bits, and floats hold its sums and products to within rounding.
        for elements in context.growing:
            context.record(elements, None, Held(Kind.WHOLE, needs_double=True))
    if context.misread_lists:
        raise Relearn
