"""Finds a library function's entry in the table, under whatever name the user's code has imported it."""

import functools
import sys
import types
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library import table


def name_of(function: Any) -> str | None:
    """Return the function's name in the table, or its public name if it is one of NumPy's ufuncs."""
    entry = _entries(len(sys.modules)).get(id(function))
    if entry:
        return entry[0]
    if isinstance(function, np.ufunc):
        name = function.__name__
        return f"numpy.{name}" if getattr(np, name, None) is function else None
    return None


# The names are looked up again whenever a module has been imported. A library that nobody has imported is left alone.
@functools.lru_cache(maxsize=1)
def _entries(module_count: int) -> dict[int, tuple[str, Any]]:
    """Return each entry's name and function by the function's id. Holding the function keeps that id in use."""
    entries: dict[int, tuple[str, Any]] = {}
    for name in (*table.PRIMITIVES, *table.DEFINITIONS, *table.REAL_ELEMENTS, *table.COMPLEX_ELEMENTS):
        function = _resolved(name)
        if function is None:
            continue
        # A ufunc with several names is known by its own, under which all of its entries stand.
        if id(function) not in entries or name == f"numpy.{getattr(function, '__name__', '')}":
            entries[id(function)] = name, function
    return entries


def _resolved(name: str) -> Any:
    """Return the object with this dotted name, or None if there is none or its module has not been imported."""
    parts = name.split(".")
    # Asking a package for a submodule may import it, so only NumPy is asked, and else only imported modules.
    lengths = [1] if parts[0] == "numpy" else range(len(parts) - 1, 0, -1)
    length = next((each for each in lengths if ".".join(parts[:each]) in sys.modules), 0)
    found: Any = sys.modules.get(".".join(parts[:length]))
    rest = parts[length:]
    is_package = isinstance(found, types.ModuleType) and hasattr(found, "__path__")
    if is_package and found is not np and len(rest) > 1:
        return None
    for part in rest:
        found = getattr(found, part, None)
    return found


def title(function: Any) -> str:
    """Return what a message calls a function."""
    name = name_of(function)
    if name:
        return name.removeprefix("builtins.")
    own_name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if (
        isinstance(function, np.ufunc)
        and getattr(sys.modules.get("scipy.special"), function.__name__, None) is function
    ):
        # SciPy's ufuncs do not know their module.
        return f"scipy.special.{own_name}"
    module = getattr(function, "__module__", None) or ""
    public = [part for part in module.split(".") if not part.startswith("_") and part not in ("", "builtins")]
    return ".".join([*public, own_name or type(function).__name__])
