"""The tree of a call pattern. Each node can check a value against itself, and build a value like the example's."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.leaves import INTEGER_RANGE, form_of, is_same, is_series, snapshot
from poseidon_lab.ir.convention import Container, Form, Input

# A path starts with a parameter's name, or with FUNCTION, and goes on with keys, indices and attribute names.
Path = tuple[Any, ...]
FUNCTION = "<function>"
_DOUBLES = (float, np.float64)


class Mismatch(Exception):
    """Raised with the reason why a call does not fit a pattern."""


class Match:
    """What a call that fits a pattern holds: each input's value by name, and each mutable structure by path."""

    __slots__ = ("has_series", "holders", "swapped", "swaps_floats", "values")

    def __init__(self, swaps_floats: bool) -> None:
        self.swaps_floats = swaps_floats
        # These inputs are a float where the pattern has an np.float64, or the other way round.
        self.swapped: tuple[str, ...] = ()
        self.values: dict[str, Any] = {}
        self.holders: dict[Path, Any] = {}
        self.has_series = False


@dataclass
class Construction:
    """The state of building one call."""

    make: Callable[[Input], Any]
    values: dict[str, Any] = field(default_factory=dict)
    holders: dict[Path, Any] = field(default_factory=dict)


def path_text(path: Path) -> str:
    """Spell a path for a message, such as `self.u` or `p[0]`."""
    if path[:2] == (FUNCTION, "__self__"):
        path = ("self", *path[2:])
    steps = [f".{key}" if isinstance(key, str) else f"[{key!r}]" for key in path[1:]]
    return ("the function" if path[0] == FUNCTION else str(path[0])) + "".join(steps)


def form_text(form: Form) -> str:
    if form.container is Container.PYTHON:
        return {"float64": "a float", "complex128": "a complex"}.get(form.dtype, "an int")
    if form.container is Container.SCALAR:
        return f"an np.{form.dtype}"
    return f"a {form.rank}-d {'JAX ' if form.is_jax else ''}{form.container} of {form.dtype}"


def _value_text(value: Any) -> str:
    form = form_of(value)
    return form_text(form) if form else f"of type {type(value).__name__}"


@dataclass(frozen=True)
class Variable:
    """The place of an input. An array that was passed twice has two such places."""

    path: Path
    input: Input

    @cached_property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(self.input.form.dtype)

    @cached_property
    def _number_type(self) -> type | None:
        container = self.input.form.container
        if container is Container.PYTHON:
            return type(self._dtype.type(0).item())
        return self._dtype.type if container is Container.SCALAR else None

    def match(self, value: Any, found: Match) -> None:
        kind = type(value)
        form = self.input.form
        # The first two cases only spare the commonest values the time that `form_of` takes.
        if kind is np.ndarray and not form.is_jax:
            fits = (
                value.dtype == self._dtype and value.ndim == form.rank and form.container is Container.ARRAY
            )
        elif kind is self._number_type:
            fits = kind is not int or value in INTEGER_RANGE
        elif found.swaps_floats and kind in _DOUBLES and self._number_type in _DOUBLES:
            fits = True
            found.swapped += (self.input.name,)
        else:
            fits = form_of(value) == form
            found.has_series |= is_series(value)
        if not fits:
            raise Mismatch(f"{path_text(self.path)} is {_value_text(value)}, not {form_text(form)}")
        if found.values.setdefault(self.input.name, value) is not value:
            raise Mismatch(f"{path_text(self.path)} is not the same array as {self.input.name}")

    def build(self, construction: Construction) -> Any:
        if self.input.name not in construction.values:
            construction.values[self.input.name] = construction.make(self.input)
        return construction.values[self.input.name]


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that every call must repeat."""

    path: Path
    value: Any

    def match(self, value: Any, found: Match) -> None:
        if value is not self.value and not is_same(self.value, value):
            raise Mismatch(f"{path_text(self.path)} is {reprlib.repr(value)}, not {reprlib.repr(self.value)}")

    def build(self, construction: Construction) -> Any:
        return snapshot(self.value)


@dataclass(frozen=True)
class Shared:
    """A second reference to the mutable structure at `first`."""

    path: Path
    first: Path

    def match(self, value: Any, found: Match) -> None:
        if value is not found.holders[self.first]:
            raise Mismatch(f"{path_text(self.path)} is not the same object as {path_text(self.first)}")

    def build(self, construction: Construction) -> Any:
        return construction.holders[self.first]


@dataclass(frozen=True, eq=False)
class Structure:
    """A container or an object, with a node for each entry."""

    path: Path
    kind: type
    children: dict[Any, "Node"]
    # If this is given, an object's other attributes are no part of the pattern.
    attributes: frozenset[str] | None = None

    def match(self, value: Any, found: Match) -> None:
        if type(value) is not self.kind:
            raise Mismatch(
                f"{path_text(self.path)} is {_value_text(value)}, not of type {self.kind.__name__}"
            )
        entries = structures.entries(value)
        if self.attributes is not None:
            entries = {key: entries[key] for key in self.attributes.intersection(entries)}
        if len(entries) > len(self.children) and not structures.is_container(self.kind):
            # A drop-in that has been set over a method does not make it another object.
            entries = {
                key: entry
                for key, entry in entries.items()
                if key in self.children or not isinstance(entry, structures.StandsForFunction)
            }
        # The order of a dict's keys shows in a loop over it. That of an object's attributes hardly ever does.
        is_reordered = isinstance(value, dict) and list(entries) != list(self.children)
        if entries.keys() != self.children.keys() or is_reordered:
            have = reprlib.repr(list(entries))
            had = reprlib.repr(list(self.children))
            raise Mismatch(f"{path_text(self.path)} has the entries {have}, not {had}")
        found.holders[self.path] = value
        for key, child in self.children.items():
            child.match(entries[key], found)

    def build(self, construction: Construction) -> Any:
        if structures.is_frozen(self.kind):
            parts = {key: child.build(construction) for key, child in self.children.items()}
            return structures.assemble(self.kind, parts)
        copy = structures.blank(self.kind)
        construction.holders[self.path] = copy
        for key, child in self.children.items():
            structures.put(copy, key, child.build(construction))
        return copy


Node = Variable | Fixed | Shared | Structure
