"""Layouts, which say how one value can stand for the values that a variable has on several paths.

A number takes a phi. An array is copied into one buffer on each path, since no phi can hold a pointer. A tuple, a
list, a dict or an instance is merged item by item.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.heap import Container, Contents, Snapshot, attributes_of, contents_of
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.values import (
    UNBOUND,
    Array,
    Complex,
    DType,
    MaybeBound,
    RunTime,
    Stored,
    dtype_of,
    is_numpy,
)
from poseidon_lab.frontends.python.values import Kind, Scalar, merged_kind


class OnPath(NamedTuple):
    """A value, and the snapshot in which the contents of its containers are to be looked up."""

    value: Any
    snapshot: Snapshot


@dataclass(frozen=True)
class Unchanged:
    """The value is the same on all paths."""


@dataclass(frozen=True)
class NumberLayout:
    kind: Kind
    dtype: str
    is_complex: bool


@dataclass(frozen=True)
class ArrayLayout:
    dtype: DType
    rank: int
    is_list: bool
    # The extents differ between paths, so each takes a phi, and the buffer has room for the largest.
    is_resized: bool = False


@dataclass(frozen=True)
class StructureLayout:
    type: type
    parts: tuple[tuple[Any, "Layout"], ...]


@dataclass(frozen=True)
class MaybeLayout:
    """Some paths leave the variable unassigned, so a truth value goes with it."""

    inner: "Layout"


Leaf: TypeAlias = NumberLayout | ArrayLayout
Layout: TypeAlias = Unchanged | Leaf | StructureLayout | MaybeLayout
_COMPARED_BY_VALUE = (int, float, complex, str, bytes, range, np.generic, np.dtype)
# Structures are merged to this depth, which also ends the search in one that contains itself.
_MAX_DEPTH = 8


def is_same(context: Interpreter, first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, Scalar):
        return bool(first == second)
    has_meaning = id(first) in context.meanings or id(second) in context.meanings
    # The texts are compared, so that the two zeros differ and NaN equals itself.
    return isinstance(first, _COMPARED_BY_VALUE) and not has_meaning and repr(first) == repr(second)


def common_layout(
    context: Interpreter, values: Sequence[OnPath], *, is_partial: bool = False, depth: int = 0
) -> Layout | None:
    """Return the layout that holds all the values, or None if there is none.

    With `is_partial`, other paths lack the value, so even one that is the same on all of these needs its phis.
    """
    first = values[0].value
    are_same = all(is_same(context, first, each.value) for each in values)
    if are_same and (not is_partial or not _may_hold_instructions(context, values[0])):
        return Unchanged()
    if any(each.value is UNBOUND or isinstance(each.value, MaybeBound) for each in values):
        bound = [if_bound(each) for each in values if each.value is not UNBOUND]
        inner = common_layout(context, bound, is_partial=True, depth=depth)
        return inner and MaybeLayout(inner)
    plain = [each.value for each in values]
    if all(is_array(each) for each in plain):
        layouts = {_array_layout(each) for each in plain}
        if len(layouts) == 1:
            return layouts.pop()
    if all(map(_is_single, plain)):
        return _number_layout(context, plain)
    return _structure_layout(context, values, is_partial=is_partial, depth=depth)


def _may_hold_instructions(context: Interpreter, each: OnPath) -> bool:
    if each.value is UNBOUND:
        return False
    return isinstance(each.value, RunTime | Scalar) or _items(context, each) is not None


def if_bound(each: OnPath) -> OnPath:
    return OnPath(each.value.value, each.snapshot) if isinstance(each.value, MaybeBound) else each


def is_array(value: Any) -> bool:
    return isinstance(value, Array) or (type(value) is np.ndarray and value.dtype.kind in "biufc")


def _is_single(value: Any) -> bool:
    return numbers.is_number(value) or (is_array(value) and not value.shape)


def _array_layout(value: Any) -> ArrayLayout:
    return ArrayLayout(value.dtype, len(value.shape), isinstance(value, Array) and value.is_list)


def _number_layout(context: Interpreter, values: Sequence[Any]) -> NumberLayout:
    examples = [numbers.as_number(context, each.dtype.type(0) if is_array(each) else each) for each in values]
    kind = merged_kind([part for example in examples for part in numbers.parts(example)])
    is_complex = any(isinstance(example, Complex) for example in examples)
    dtypes = {dtype_of(example).name for example in examples if is_numpy(example)}
    if kind in (Kind.WEAK, Kind.WHOLE) or not dtypes:
        dtype = ""
    elif kind is Kind.INT and len(dtypes) == 1 and all(map(is_numpy, examples)):
        (dtype,) = dtypes
    else:
        dtype = kind.dtype
    return NumberLayout(kind, dtype, is_complex)


def container_of(context: Interpreter, value: Any) -> Container | None:
    if type(value) in (list, dict):
        return value
    attributes = attributes_of(value)
    is_followed = attributes is not None and id(attributes) in context.heap.containers
    return attributes if is_followed and not isinstance(value, Stored | dict | list) else None


def _items(context: Interpreter, each: OnPath) -> Contents | None:
    if isinstance(each.value, tuple):
        # An instance of a subclass may have attributes beside its items.
        attributes = _followed_items(context, each) or attributes_of(each.value) or {}
        return dict(enumerate(each.value)) | attributes
    return _followed_items(context, each)


def _followed_items(context: Interpreter, each: OnPath) -> Contents | None:
    container = container_of(context, each.value)
    if container is None:
        return None
    return each.snapshot[id(container)] if id(container) in each.snapshot else contents_of(container)


def _structure_layout(
    context: Interpreter, values: Sequence[OnPath], *, is_partial: bool, depth: int
) -> Layout | None:
    kind = type(values[0].value)
    all_items = [_items(context, each) for each in values]
    keys = list(all_items[0] or ())
    if depth > _MAX_DEPTH or any(type(each.value) is not kind for each in values):
        return None
    if any(items is None or list(items) != keys for items in all_items):
        return None
    parts = []
    for key in keys:
        children = [child_of(context, each, key) for each in values]
        part = common_layout(context, children, is_partial=is_partial, depth=depth + 1)
        if part is None:
            return None
        parts.append((key, part))
    return StructureLayout(kind, tuple(parts))


def child_of(context: Interpreter, each: OnPath, key: Any) -> OnPath:
    if each.value is UNBOUND:
        return each
    items = _items(context, each)
    assert items is not None
    return OnPath(items[key], each.snapshot)


def has_arrays(layout: Layout) -> bool:
    match layout:
        case StructureLayout():
            return any(has_arrays(part) for _, part in layout.parts)
        case MaybeLayout():
            return has_arrays(layout.inner)
    return isinstance(layout, ArrayLayout)


def with_resized_arrays(layout: Layout) -> Layout:
    match layout:
        case StructureLayout():
            return replace(
                layout, parts=tuple((key, with_resized_arrays(part)) for key, part in layout.parts)
            )
        case MaybeLayout():
            return MaybeLayout(with_resized_arrays(layout.inner))
        case ArrayLayout():
            return replace(layout, is_resized=True)
    return layout


def fits(context: Interpreter, layout: Layout, each: OnPath) -> bool:
    """Whether the layout can hold the value."""
    value = each.value
    match layout:
        case MaybeLayout():
            return value is UNBOUND or fits(context, layout.inner, if_bound(each))
        case NumberLayout():
            own = _number_layout(context, [value]) if _is_single(value) else None
            if own is None or (own.is_complex and not layout.is_complex):
                return False
            return own.kind <= layout.kind
        case ArrayLayout():
            return is_array(value) and _array_layout(value) == replace(layout, is_resized=False)
        case StructureLayout():
            items = _items(context, each)
            if type(value) is not layout.type or list(items or ()) != [key for key, _ in layout.parts]:
                return False
            return all(fits(context, part, child_of(context, each, key)) for key, part in layout.parts)
    return True
