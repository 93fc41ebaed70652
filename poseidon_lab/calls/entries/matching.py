"""Writes an entry's checks that a call fits a pattern, and that the values built into the kernel still hold."""

import functools
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Constant
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.leaves import is_same
from poseidon_lab.frontends.partial.nodes import Fixed, Node, Path, Shared, Structure, Variable
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.targets.cpu.entries import arrays, numbers
from poseidon_lab.targets.cpu.entries.writer import NULL, EntryWriter, Unsupported, word

# Each entry of a fixed container is compared by code of its own, so a larger container is left to Python.
_MOST_COMPARED_ENTRIES = 64


class Matching:
    """The native counterpart of a `Match`. The forms of the inputs are left for its user to check."""

    def __init__(self, out: EntryWriter, pattern: Pattern, count: int, keywords: tuple[str, ...]) -> None:
        """Match the calls that have `count` positional arguments and these keywords."""
        self._out = out
        self.values: dict[str, Typed] = {}
        self.holders: dict[Path, Typed] = {}
        given = out.arguments(count, keywords)
        self._match(pattern.callee, out.constant_object(pattern.function), pattern.function)
        for node, position, default in pattern.binding(count, keywords):
            if position is None:
                self._match(node, out.constant_object(default), default)
            else:
                self._match(node, given[position])

    def _match(self, node: Node, value: Typed, known: Any = NotImplemented) -> None:
        """`known` is the object itself, if it is the same in every call."""
        out = self._out
        match node:
            case Variable():
                out.require_equal(value, self.values.setdefault(node.input.name, value))
            case Fixed() if known is not node.value:
                out.either(
                    lambda: _require_same(out, value, node.value),
                    lambda: out.require_true(is_same, out.constant_object(node.value), value),
                )
            case Shared():
                out.require_equal(value, self.holders[node.first])
            case Structure():
                out.require_type(value, node.kind)
                self.holders[node.path] = value
                for child, entry in zip(node.children.values(), self._entries(node, value)):
                    self._match(child, entry)

    def _entries(self, node: Structure, value: Typed) -> list[Typed]:
        """Return a structure's entries in the order of the node's children. Miss if it has other ones."""
        out = self._out
        kind: Any = node.kind
        if kind is types.MethodType:
            names = map(out.constant_object, node.children)
            return [out.owned(out.api("ptr", "PyObject_GetAttr", value, name)) for name in names]
        if kind in (list, dict) or (issubclass(kind, tuple) and not kind.__dictoffset__):
            return _items(out, value, kind, list(node.children))
        if structures.is_container(kind) or kind is functools.partial:
            raise Unsupported
        if not kind.__dictoffset__ or structures.has_slots(kind):
            raise Unsupported
        attributes = out.owned(out.api("ptr", "PyObject_GenericGetDict", value, NULL))
        entries = [out.borrowed(out.dict_item(attributes, name)) for name in node.children]
        has_others = out.compare("ne", out.api("i64", "PyDict_Size", attributes), word(len(entries)))
        with out.only_if(has_others):
            out.require(Typed("i1", "false" if node.attributes is None else "true"))
            for name in sorted(set(node.attributes or ()) - node.children.keys()):
                self._require_absent(attributes, name)
        return entries

    def _require_absent(self, attributes: Typed, name: str) -> None:
        """Miss if an object has this attribute, unless that is a drop-in which has been set over a method."""
        out = self._out
        entry = out.dict_item(attributes, name)
        with out.only_if(out.compare("ne", entry, NULL)):
            base = out.constant_object(structures.StandsForFunction)
            out.require_equal(out.api("i32", "PyType_IsSubtype", out.type_of(entry), base), word(1))


def _items(out: EntryWriter, container: Typed, kind: type, keys: Sequence[Any]) -> list[Typed]:
    """Return the items of a tuple, a list or a dict. Miss unless it has just these keys, in this order."""
    if issubclass(kind, tuple):
        return out.tuple_items(container, len(keys))
    if kind is list:
        return out.tuple_items(out.owned(out.api("ptr", "PyList_AsTuple", container)), len(keys))
    out.require_equal(out.api("i64", "PyDict_Size", container), word(len(keys)))
    position = out.spilled(word(0))
    key = out.local("ptr")
    item = out.local("ptr")
    items = []
    for expected in keys:
        out.require_equal(out.api("i32", "PyDict_Next", container, position, key, item), word(1))
        items.append(out.borrowed(out.load("ptr", item)))
        found = out.borrowed(out.load("ptr", key))
        out.require_type(found, type(expected))
        out.require_equal_objects(found, expected)
    return items


def _require_same(out: EntryWriter, value: Typed, expected: Any) -> None:
    """Miss unless it is plain to see that the value may stand for the expected one."""
    kind = type(expected)
    if kind is float:
        bits = out.cast("bitcast", numbers.unboxed(out, value, float), "i64")
        out.require_equal(bits, word(int(np.float64(expected).view(np.int64))))
    elif kind in (tuple, list, dict) and _entry_count(expected) <= _MOST_COMPARED_ENTRIES:
        out.require_type(value, kind)
        entries = structures.entries(expected)
        for item, entry in zip(_items(out, value, kind, list(entries)), entries.values()):
            _require_same(out, item, entry)
    elif kind is np.ndarray and expected.flags.c_contiguous and expected.dtype.kind in "fciub":
        array = arrays.checked_array(out, value, expected.dtype, expected.ndim)
        copy = arrays.checked_array(out, out.constant_object(expected), expected.dtype, expected.ndim)
        arrays.require_shape(out, array, copy.shape)
        out.require_equal(out.intrinsic("i32", "memcmp", array.data, copy.data, copy.byte_count), word(0))
    else:
        out.require_equal(value, out.constant_object(expected))


def _entry_count(value: Any, depth: int = 0) -> int:
    """Count the entries of nested containers. One that holds itself counts as too large."""
    if depth > _MOST_COMPARED_ENTRIES or type(value) not in (tuple, list, dict):
        return 0
    count = len(value)
    for entry in value.values() if type(value) is dict else value:
        if count > _MOST_COMPARED_ENTRIES:
            break
        count += _entry_count(entry, depth + 1)
    return count


def require_unchanged(out: EntryWriter, constant: Constant) -> None:
    def compare_natively() -> None:
        read = constant.read
        if (
            isinstance(read, functools.partial)
            and read.func is operator.getitem
            and type(read.args[0]) is dict
        ):
            namespace, name = read.args
            present = out.dict_item(out.constant_object(namespace), name)
            if callable(constant.expected):
                # Only its address is looked at, so no reference is needed.
                out.require_equal(present, out.constant_object(constant.expected))
                return
            present = out.borrowed(present)
        else:
            present = out.owned_or_miss(out.api("ptr", "PyObject_CallNoArgs", out.constant_object(read)))
        _require_same(out, present, constant.expected)

    out.either(compare_natively, lambda: out.require_true(constant.is_unchanged))
