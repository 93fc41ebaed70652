"""Spells values as Python source: written out if they are plain data, and otherwise by where they are defined."""

import enum
import inspect
import pickle
import sys
import types
from typing import Any

import numpy as np

from poseidon_lab.calls.printing import literals
from poseidon_lab.calls.printing.literals import Literals, NoLiteral

# This is NumPy's name in a package's module, where a parameter may be called np.
NUMPY = "_np"


class _PackageLiterals(Literals):
    """Also spells the plain data that a package can compare, although its text need not be the same each time."""

    def further_literal(self, value: Any) -> str:
        kind = type(value)
        if value is ... or kind is range:
            return repr(value)
        if kind is slice:
            return f"slice{self.literal((value.start, value.stop, value.step))}"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(map(self.literal, value)))}])"
        if isinstance(value, np.dtype) and value.kind in "SU":
            return f"{self.numpy}.dtype({self.literal(str(value))})"
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "SU":
            array = f"{self.numpy}.array({self.literal(value.tolist())}, {self.literal(value.dtype)})"
            return f"{array}.reshape({value.shape})" if kind is np.ndarray else f"{array}[()]"
        raise NoLiteral


def literal(value: Any, numpy: str = NUMPY) -> str:
    """Return an expression for plain data, in which NumPy has the given name. Raise NoLiteral for any other value."""
    return _PackageLiterals(numpy).literal(value)


def is_plain(value: Any) -> bool:
    try:
        literal(value)
    except NoLiteral:
        return False
    return True


def numpy_type(dtype: Any) -> str:
    """Return the expression for a dtype's scalar type."""
    return literals.numpy_type(dtype, NUMPY)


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
