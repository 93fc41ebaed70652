"""What a function reads from outside its arguments: globals, closure cells, and their attributes.

These are fixed. The drop-in checks at each call that they still have the values that the kernel was made with.
"""

import array
import collections
import copy
import functools
import sys
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.leaves import is_same

_MISSING = object()
_IMMUTABLE = (int, float, complex, str, bytes, np.generic)


@dataclass(frozen=True, eq=False)
class Constant:
    """A value from outside, and the way to read it again."""

    name: str
    read: Callable[[], Any]
    value: Any
    # This is a copy of an array or a container, which may be changed in place.
    contents: Any

    @property
    def expected(self) -> Any:
        return self.value if self.contents is _MISSING else self.contents

    def is_unchanged(self) -> bool:
        try:
            present = self.read()
        except (LookupError, AttributeError, ValueError):
            return False
        if self.contents is _MISSING:
            return present is self.value or _is_equal(present, self.value)
        return _is_equal(present, self.contents)


def _contents(value: Any) -> Any:
    """Copy the arrays and containers in the value, and share everything else."""
    if isinstance(value, np.ndarray | set):
        return copy.copy(value)
    if type(value) in (list, tuple):
        return type(value)(map(_contents, value))
    if type(value) is dict:
        return {key: _contents(item) for key, item in value.items()}
    return value


def _plain_form(value: Any) -> Callable[[Any], Any] | None:
    """For a container that `_contents` does not look into, return a function that makes a plain one of it."""
    if type(value) in (list, dict):
        return None
    if isinstance(value, dict | collections.UserDict | collections.ChainMap | types.MappingProxyType):
        return dict
    if isinstance(value, list | collections.UserList | collections.deque | array.array | bytearray):
        return list
    # No table exists unless pandas has been imported.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
        return _table_contents
    return None


def _table_contents(table: Any) -> list[Any]:
    return [table.to_numpy(), *(labels.to_numpy() for labels in table.axes)]


def _is_equal(present: Any, earlier: Any) -> bool:
    if present is earlier:
        return True
    if type(present) is not type(earlier):
        return False
    if isinstance(present, np.ndarray):
        is_alike = present.shape == earlier.shape and present.dtype == earlier.dtype
        if is_alike and present.dtype.hasobject:
            return _is_equal(present.tolist(), earlier.tolist())
        return is_alike and present.tobytes() == earlier.tobytes()
    if isinstance(present, list | tuple):
        return len(present) == len(earlier) and all(map(_is_equal, present, earlier))
    if isinstance(present, dict):
        return present.keys() == earlier.keys() and all(_is_equal(present[k], earlier[k]) for k in present)
    return isinstance(present, (*_IMMUTABLE, set)) and is_same(earlier, present)


class Outside:
    """The objects that one pass has taken from outside."""

    def __init__(self) -> None:
        self.constants: dict[Hashable, Constant] = {}
        self._objects: dict[int, Any] = {}

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._objects

    def add(self, value: Any) -> None:
        """Note that the object outlives the call, so that the function must not change it."""
        if not isinstance(value, _IMMUTABLE) and value is not None:
            self._objects[id(value)] = value

    def watch_contents(self, value: Any, name: str) -> None:
        """Note a container or an array as a constant, which only a change in place can alter."""
        self.watch(value, name, lambda: value, is_installed=False)

    def watch(self, owner: Any, name: str, read: Callable[[], Any], *, is_installed: bool) -> Any:
        """Read a variable or an attribute of `owner`, and note it as a constant.

        An installed package's functions and containers are not watched. They are seldom changed, and comparing a
        large table would slow down every call.
        """
        value = read()
        self.add(value)
        key = id(owner), name
        if key in self.constants or isinstance(value, types.ModuleType):
            return value
        if is_installed and not (isinstance(value, _IMMUTABLE) or value is None):
            return value
        contents = _contents(value)
        self.constants[key] = Constant(name, read, value, _MISSING if contents is value else contents)
        if plain := _plain_form(value):
            self.watch(value, f"what {name} holds", functools.partial(plain, value), is_installed=False)
        return value
