"""Watches the variables that a kernel which was read without calls may have built in as constants."""

import functools
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.calls.mentions import names_in
from poseidon_lab.frontends.partial.leaves import is_same, snapshot

_WATCHED_TYPES = (int, float, np.number, np.ndarray, tuple, list, dict, types.FunctionType)


@dataclass(frozen=True, eq=False)
class _Variable:
    """A global variable, a closure's cell or an attribute of either, with the value that it had."""

    name: str
    # This is a namespace that has the name, or a cell.
    holder: Mapping[str, Any] | types.CellType
    expected: Any

    @property
    def read(self) -> Callable[[], Any]:
        if isinstance(self.holder, types.CellType):
            return functools.partial(getattr, self.holder, "cell_contents")
        return functools.partial(operator.getitem, self.holder, self.name)

    def is_unchanged(self) -> bool:
        if isinstance(self.holder, types.CellType):
            return is_same(self.expected, self.holder.cell_contents)
        return is_same(self.expected, self.holder.get(self.name))


def watched_variables(function: Any, seen: set[Any]) -> Iterator[_Variable]:
    """Yield the variables that a function and the functions of its module that it calls may read."""
    if function in seen:
        return
    seen.add(function)
    names = sorted(names_in(function.__code__))
    namespace = function.__globals__
    # Each entry has a name, its holder and its value.
    found: list[tuple[str, Any, Any]] = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        found.append((name, cell, cell.cell_contents))
    found += [(name, namespace, namespace[name]) for name in names if name in namespace]
    for _, _, value in list(found):
        if not callable(value) and getattr(value, "__name__", "") not in ("math", "numpy"):
            attributes = getattr(value, "__dict__", {})
            found += [(name, attributes, attributes[name]) for name in names if name in attributes]
    for name, holder, value in found:
        if isinstance(value, _WATCHED_TYPES):
            yield _Variable(name, holder, snapshot(value))
        if isinstance(value, types.FunctionType) and value.__globals__ is namespace:
            yield from watched_variables(value, seen)
