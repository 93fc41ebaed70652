"""Layouts, which say what phis a variable needs where several paths meet.

A number needs one phi, and a tuple one for each number in it. An array needs none, because it must be the same
array on every path.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from poseidon_lab.frontends.python.values import (
    UNBOUND,
    ArrayRef,
    Column,
    Kind,
    PyValue,
    Scalar,
    merged_kind,
    merged_sequence,
)
from poseidon_lab.ir.values import Const


@dataclass(frozen=True)
class ColumnLayout:
    """The layout of a variable that is a whole array on some path. Its phi merges the element."""

    kind: Kind
    is_always_array: bool


@dataclass(frozen=True)
class SameArray:
    """The layout of an array that is the same one on every path, and so needs no phi."""


# A leaf is a part of a layout that has one phi.
Leaf: TypeAlias = Kind | ColumnLayout
Layout: TypeAlias = Leaf | SameArray | tuple["Layout", ...]


def common_layout(values: Sequence[PyValue]) -> Layout | None:
    """Return the layout that holds each of the values, or None if phis cannot merge them.

    Each value is a variable's on one path, and is UNBOUND if that path does not assign the variable.
    """
    bound = [value for value in values if value is not UNBOUND]
    if not bound:
        return None
    if isinstance(values[0], ArrayRef | Column) and all(value == values[0] for value in values):
        return SameArray()
    if all(isinstance(value, Scalar) for value in bound):
        return merged_kind(bound)
    if all(isinstance(value, Scalar | Column) for value in bound):
        scalars = [value if isinstance(value, Scalar) else undefined(value.kind) for value in bound]
        is_always_array = all(isinstance(value, Column) and value.is_always_array for value in bound)
        return ColumnLayout(merged_kind(scalars), is_always_array)
    if all(isinstance(value, tuple) and len(value) == len(bound[0]) for value in bound):
        return _tuple_layout(values, len(bound[0]))
    return None


def _tuple_layout(values: Sequence[PyValue], length: int) -> Layout | None:
    """Return the common layout of tuples of one length, or None if some position has none."""
    parts = []
    for position in range(length):
        part = common_layout([_item(value, position) for value in values])
        if part is None:
            return None
        parts.append(part)
    return tuple(parts)


def _item(value: PyValue, position: int) -> PyValue:
    return UNBOUND if value is UNBOUND else value[position]


def undefined(kind: Kind) -> Scalar:
    """Return what a variable holds on a path that did not assign it: NaN, 0 or False."""
    if kind is Kind.BOOL:
        return Scalar(Const(False, kind.type), kind)
    if kind is Kind.INT:
        return Scalar(Const(0, kind.type), kind)
    return Scalar(Const(math.nan, kind.type), kind)


def leaves(value: PyValue, layout: Layout) -> Iterator[tuple[PyValue, Kind]]:
    """Yield each part of the value that needs a phi, with the kind of that phi."""
    if isinstance(layout, tuple):
        for position, part in enumerate(layout):
            yield from leaves(_item(value, position), part)
    elif isinstance(layout, ColumnLayout):
        yield value, layout.kind
    elif isinstance(layout, Kind):
        yield value, layout


def assemble(
    layout: Layout, sources: Sequence[PyValue], make_leaf: Callable[[Leaf, list[PyValue]], PyValue]
) -> PyValue:
    """Build a value of the layout that stands for any of `sources`.

    `make_leaf` is called for each leaf, in the order of `leaves`. It gets the leaf, and the corresponding part of
    each source that is not UNBOUND.
    """
    if isinstance(layout, tuple):
        items = []
        for position, part in enumerate(layout):
            items.append(assemble(part, [_item(source, position) for source in sources], make_leaf))
        return merged_sequence(sources, items)
    if isinstance(layout, SameArray):
        return sources[0]
    return make_leaf(layout, [source for source in sources if source is not UNBOUND])


def representative(layout: Layout, start: PyValue) -> PyValue:
    """Return a dummy value of the layout. Passing it to `common_layout` with other values widens the layout.

    `start` is the variable's value before its loop. It supplies the arrays, which a layout does not record.
    """

    def make_leaf(leaf: Leaf, _: list[PyValue]) -> Scalar | Column:
        if isinstance(leaf, Kind):
            return undefined(leaf)
        return Column(0, leaf.kind, leaf.is_always_array, roots=frozenset())

    return assemble(layout, [start], make_leaf)
