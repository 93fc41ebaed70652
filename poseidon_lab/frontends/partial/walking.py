"""Turns the arguments of an example call into the nodes of a pattern."""

import dataclasses
import functools
import re
import types
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.leaves import form_of, is_long, is_series, snapshot
from poseidon_lab.frontends.partial.nodes import (
    FUNCTION,
    Fixed,
    Node,
    Path,
    Shared,
    Structure,
    Variable,
    path_text,
)
from poseidon_lab.ir.convention import Container, Form, Input

# An object may lead to all of an application's state, and each call of a drop-in checks all that was walked. So the
# walk goes through at most this many objects, one inside the other, and this many entries in all.
_DEEPEST_OBJECT = 4
_MOST_ENTRIES = 2000

_SELF_PATHS = ((FUNCTION,), (FUNCTION, "__self__"))


class Walk:
    """One walk over a call. It gathers the inputs and their example values."""

    def __init__(self, attributes: frozenset[str] | None) -> None:
        """Only the `attributes` of objects are walked, or all of them if that is None."""
        self._attributes = attributes
        self.inputs: list[Input] = []
        self.examples: dict[str, Any] = {}
        self._arrays: dict[int, Input] = {}
        self._holders: dict[int, Path] = {}
        self._names: set[str] = set()
        self._entries_left = _MOST_ENTRIES

    def node(self, value: Any, path: Path, name: str, depth: int = 0) -> Node:
        """Return the node for `value`, which lies inside `depth` objects. An input is called after `name`."""
        form = form_of(value)
        if form and (form.container is not Container.LIST or is_long(value, form)):
            return Variable(path, self._input(value, form, name, depth))
        if id(value) in self._holders:
            return Shared(path, self._holders[id(value)])
        # A change to the attributes of a tuple would go unnoticed, since its items cannot change.
        if structures.is_structure(value) and not structures.is_tuple_with_attributes(value):
            return self._structure(value, path, name, depth)
        if depth == 0:
            _refuse_other_arrays(value, path)
        return Fixed(path, snapshot(value))

    def _input(self, value: Any, form: Form, name: str, depth: int) -> Input:
        if id(value) in self._arrays:
            return self._arrays[id(value)]
        may_be_fixed = depth > 0 or np.dtype(form.dtype).kind in "iub"
        stem = re.sub(r"[\W_]+", "_", name).strip("_")
        if not stem.isidentifier():
            stem = f"arg{stem}"
        made = Input(stem, form, may_be_fixed)
        count = 1
        while self._names & {made.name, *made.part_names}:
            count += 1
            made = Input(f"{stem}_{count}", form, may_be_fixed)
        self._names |= {made.name, *made.part_names}
        self.inputs.append(made)
        self.examples[made.name] = value.to_numpy() if is_series(value) else value
        if form.container in (Container.ARRAY, Container.LIST):
            self._arrays[id(value)] = made
        return made

    def _structure(self, value: Any, path: Path, name: str, depth: int) -> Node:
        kind = type(value)
        entries = structures.entries(value)
        is_callable_wrapper = kind in (types.MethodType, functools.partial)
        is_object = not structures.is_container(kind) and not is_callable_wrapper
        is_self = path in _SELF_PATHS or path == ("self",)
        # An object without attributes is most often a marker that the function knows by its identity.
        is_marker = not entries and not is_self
        if is_object and (is_marker or depth >= _DEEPEST_OBJECT):
            return Fixed(path, value)
        attributes = self._attributes if is_object else None
        if attributes is not None:
            entries = {key: entry for key, entry in entries.items() if key in attributes}
        if len(entries) > self._entries_left:
            if depth == 0:
                raise LabError(
                    f"{path_text(path)} has {len(entries)} entries, which is too many. Give it as an array."
                )
            return Fixed(path, snapshot(value))
        self._entries_left -= len(entries)
        if not structures.is_frozen(kind):
            self._holders[id(value)] = path
        # The fields of a dataclass that is an argument count as arguments themselves.
        is_record = depth == 0 and not is_self and dataclasses.is_dataclass(kind)
        if is_object and not is_record:
            depth += 1
        labels = dict(enumerate(getattr(kind, "_fields", ()))) if issubclass(kind, tuple) else {}
        children = {}
        for key, entry in entries.items():
            child_name = f"{name}_{labels.get(key, key)}"
            if is_callable_wrapper:
                child_name = {"args": "stored", "keywords": ""}.get(key, name)
            children[key] = self.node(entry, (*path, key), child_name, depth)
        return Structure(path, kind, children, attributes)


def _refuse_other_arrays(value: Any, path: Path) -> None:
    """Refuse numbers that the kernel cannot read, which the user would not expect to be fixed."""
    kind = type(value)
    if kind is np.ndarray or is_series(value) or isinstance(value, np.generic):
        if getattr(value.dtype, "kind", "") in "fciu" or is_series(value):
            raise LabError(
                f"{path_text(path)} has the dtype {value.dtype}. A call's numbers must be NumPy's float32, float64, "
                "complex64, complex128, integers or truth values, in the machine's byte order."
            )
    elif structures.is_array_like(kind) and not callable(value):
        raise LabError(
            f"{path_text(path)} is a {kind.__name__}, whose arithmetic may differ from an ndarray's. "
            "Give an ndarray or a Series."
        )
