"""Writes the lines that build what the original returns from a kernel's outputs, and repeat its changes to objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface, Stacked
from poseidon_lab.calls.printing.literals import dict_text, tuple_text
from poseidon_lab.calls.results import is_placeholder
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.patterns import Held
from poseidon_lab.ir.convention import Container, Form, Output
from poseidon_lab.packages.python.literals import is_plain, literal, numpy_type
from poseidon_lab.packages.python.scope import Scope
from poseidon_lab.packages.python.unpacking import Unpacking

PYTHON_TYPES = {"f": "float", "c": "complex", "i": "int", "u": "int", "b": "bool"}


def number_in_form(scope: Scope, parts: list[str], form: Form) -> str:
    """Return the expression for a number of this form, given that of its value or those of its two parts."""
    dtype = np.dtype(form.dtype)
    number = f"{scope.builtin('complex')}({', '.join(parts)})" if form.is_complex else parts[0]
    if form.container is Container.PYTHON:
        return number if form.is_complex else f"{scope.builtin(PYTHON_TYPES[dtype.kind])}({number})"
    if form.container is Container.SCALAR and dtype.kind not in "iu":
        return f"{numpy_type(dtype)}({number})"
    array = f"_support.in_dtype({number}, {numpy_type(dtype)})"
    return f"{array}[()]" if form.container is Container.SCALAR else array


def array_in_form(scope: Scope, array: str, form: Form) -> str:
    """Return the expression for an array of the right dtype, held as the form says."""
    if form.has_numpy_items:
        return f"{scope.builtin('list')}({array})"
    return f"{array}.tolist()" if form.container is Container.LIST else array


class Returning:
    """Builds the result and the updates. It adds the lines that import classes when it is made.

    Those come before the kernel runs, so that a failure leaves the arguments as they were.
    """

    def __init__(self, scope: Scope, unpacking: Unpacking, interface: Interface) -> None:
        self._scope = scope
        self._unpacking = unpacking
        self._interface = interface
        self._outputs: Mapping[Output, str] = {}
        # These have the variable of each class and of each fixed object, by its id.
        self._objects: dict[int, str] = {}
        for template in (interface.result, *(update.value for update in interface.updates)):
            self._find_objects(template, set())

    def finish(self, outputs: Mapping[Output, str]) -> None:
        """Add the updates and the return, given an expression for each output."""
        scope = self._scope
        self._outputs = outputs
        for update in self._interface.updates:
            holder = self._unpacking.holder(update.path[:-1])
            key = self._key(update.path[-1])
            if update.is_removal:
                scope.add(f"_support.remove({holder}, {key})")
            else:
                scope.add(f"_support.put({holder}, {key}, {self._built(update.value)})")
        if self._interface.result is not None:
            scope.add(f"return {self._built(self._interface.result)}")

    def _find_objects(self, template: Any, seen: set[int]) -> None:
        if is_placeholder(template) or id(template) in seen:
            return
        seen.add(id(template))
        if is_leaf(template):
            if not is_plain(template) and id(template) not in self._objects:
                imported = self._scope.imported(template, "a part of its result")
                self._objects[id(template)] = self._scope.assign("fixed", imported)
            return
        kind = type(template)
        if kind not in (tuple, list, dict) and id(kind) not in self._objects:
            self._objects[id(kind)] = self._scope.assign(kind.__name__, self._class(kind))
        for entry in structures.entries(template).values():
            self._find_objects(entry, seen)

    def _class(self, kind: type) -> str:
        """Return the expression for a class. That of an argument needs no import."""
        for path, known in self._unpacking.kinds.items():
            if known is kind:
                return f"{self._scope.builtin('type')}({self._unpacking.holders[path]})"
        if fields := structures.fields_of(kind):
            return f"_support.named_tuple{literal((kind.__module__, kind.__qualname__, fields))}"
        return self._scope.imported(kind, "the class of a result")

    def _key(self, key: Any) -> str:
        return self._scope.constant("key", key) if is_plain(key) else self._scope.imported(key, "a key")

    def _built(self, template: Any) -> str:
        if isinstance(template, Output):
            return self._outputs[template]
        if isinstance(template, Held):
            return self._unpacking.holder(template.path)
        if isinstance(template, Stacked):
            return f"_np.array({self._built(template.rows)}, {numpy_type(template.dtype)})"
        if is_leaf(template):
            return self._fixed(template)
        kind = type(template)
        entries = {self._key(key): self._built(entry) for key, entry in structures.entries(template).items()}
        if kind is tuple:
            return tuple_text(list(entries.values()))
        if kind is list:
            return f"[{', '.join(entries.values())}]"
        if kind is dict:
            return dict_text(entries)
        return f"_support.instance({self._objects[id(kind)]}, {dict_text(entries)})"

    def _fixed(self, value: Any) -> str:
        if not is_plain(value):
            return self._objects[id(value)]
        constant = self._scope.constant("fixed result", value)
        # The caller may change what is returned, and the next call must not see that.
        return f"{constant}.copy()" if isinstance(value, np.ndarray | set) else constant


def is_leaf(template: Any) -> bool:
    """Whether a part of a result is not taken apart. A bound method is not, since a package cannot make one."""
    kind = type(template)
    if is_placeholder(template) or not structures.is_structure(template):
        return True
    if structures.is_container(kind):
        return False
    return structures.is_frozen(kind) or not structures.entries(template)
