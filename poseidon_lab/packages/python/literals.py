"""Spells values as Python source: written out if they are plain data, and otherwise by where they are defined."""

import enum
import inspect
import math
import pickle
import sys
import types
from typing import Any

import numpy as np


class NotPlain(Exception):
    """The value cannot be written out."""


def literal(value: Any, numpy: str = "_np") -> str:
    """Return an expression for plain data, in which NumPy has the given name. Raise NotPlain for any other value."""
    kind = type(value)
    if value is None or value is ... or kind in (bool, int, bytes, range):
        return repr(value)
    if kind is str:
        return string(value)
    if kind is float and math.isfinite(value):
        return repr(value)
    if kind is float:
        return f"-{numpy}.inf" if value < 0 else f"{numpy}.{value}"
    if kind is complex:
        return f"complex({literal(value.real, numpy)}, {literal(value.imag, numpy)})"
    if kind is slice:
        return f"slice{literal((value.start, value.stop, value.step), numpy)}"
    if kind is tuple:
        return tuple_of([literal(entry, numpy) for entry in value])
    if kind is list:
        return f"[{', '.join(literal(entry, numpy) for entry in value)}]"
    if kind in (set, frozenset):
        return f"{kind.__name__}([{', '.join(sorted(literal(entry, numpy) for entry in value))}])"
    if kind is dict:
        return dict_of({literal(key, numpy): literal(entry, numpy) for key, entry in value.items()})
    if isinstance(value, np.dtype) and _is_plain_dtype(value):
        return f"{numpy}.dtype({string(str(value))})"
    if (kind is np.ndarray or isinstance(value, np.generic)) and _is_plain_dtype(value.dtype):
        array = f"{numpy}.array({literal(value.tolist(), numpy)}, {string(str(value.dtype))})"
        if kind is not np.ndarray:
            return f"{array}[()]"
        return array if value.size else f"{array}.reshape({value.shape})"
    raise NotPlain


def is_plain(value: Any) -> bool:
    try:
        literal(value)
    except NotPlain:
        return False
    return True


def _is_plain_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether Python's own numbers or strings hold the dtype's values exactly."""
    return dtype.kind in "fciubSU" and dtype.type not in (np.longdouble, np.clongdouble)


def string(text: str) -> str:
    spelled = repr(text)
    return spelled if '"' in text or "'" in text else f'"{spelled[1:-1]}"'


def tuple_of(entries: list[str]) -> str:
    return f"({entries[0]},)" if len(entries) == 1 else f"({', '.join(entries)})"


def dict_of(entries: dict[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {entry}" for key, entry in entries.items()) + "}"


def docstring(text: str, indent: str = "") -> str:
    """Return a docstring's source. Text that triple quotes would change is written with escapes."""
    lines = inspect.cleandoc(text).split("\n")
    if "\\" in text or '"""' in text or lines[-1].endswith('"') or not all(map(str.isprintable, lines)):
        return repr("\n".join(lines))
    if len(lines) == 1:
        return f'"""{lines[0]}"""'
    rest = [f"{indent}{line}".rstrip() for line in lines[1:]]
    return "\n".join([f'"""{lines[0]}', *rest, f'{indent}"""'])


def home_of(value: Any) -> tuple[str, str] | None:
    """Return the module and the qualified name under which this very object can be imported, if it has them."""
    if isinstance(value, types.ModuleType):
        return value.__name__, ""
    if isinstance(value, enum.Enum):
        home = home_of(type(value))
        return (
            (home[0], f"{home[1]}.{value.name}") if home and value.name in type(value).__members__ else None
        )
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(name, str) or "<" in name:
        return None
    module = getattr(value, "__module__", None) or _module_that_has(value, name)
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return (module, name) if found is value else None


def _module_that_has(value: Any, name: str) -> str:
    """Search the imported modules, for an object such as a ufunc that does not know its own."""
    try:
        return pickle.whichmodule(value, name)  # type: ignore[attr-defined]
    except pickle.PicklingError:
        return ""
