"""Finds the attributes that a function may use, so that the rest of an object's state is no part of its pattern.

A model keeps a log, a counter or a label beside its numbers. Those change from call to call, and a pattern that held
them would fit only one. The names come from the code that can be reached from the function. If one is missed, the
copy lacks the attribute, and the AttributeError sends the call to the original.
"""

import functools
import types
from collections.abc import Iterator
from typing import Any

from poseidon_lab.frontends.partial.nodes import Fixed, Node, Structure
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir.kernel import Kernel

# Code with one of these names may use an attribute that it does not spell, or go on without one that is missing.
_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "dir", "__dict__", "__slots__", "eval", "AttributeError"}
)
# These mention every attribute, and are not called on an object that exists already, or only for a message.
_UNCALLED_METHODS = (
    "__init__",
    "__post_init__",
    "__repr__",
    "__str__",
    "__eq__",
    "__hash__",
    "__getstate__",
    "__setstate__",
    "__reduce__",
)


def names_in(code: types.CodeType) -> set[str]:
    """Return the global names and the attribute names in the code, and in the functions that it defines."""
    nested = [names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*nested)


def mentioned_names(pattern: Pattern) -> frozenset[str] | None:
    """Return the names in all the code that a call may run, or None if it may use attributes that it does not name."""
    nodes = [node for root in (pattern.callee, *pattern.arguments) for node in _descendants(root)]
    kinds = {node.kind for node in nodes if isinstance(node, Structure)}
    names: set[str] = set()
    # These are kept by id, since not every value can be hashed.
    reached = {id(node.value): node.value for node in nodes if isinstance(node, Fixed)}
    while True:
        before = len(names), len(reached)
        found = [member for kind in kinds for member in _members(kind, names, _UNCALLED_METHODS)]
        for value in reached.values():
            if _is_followed(value):
                found += _referents(value, names)
        reached |= {id(value): value for value in found}
        if names & _REFLECTION:
            return None
        if (len(names), len(reached)) == before:
            return frozenset(names)


def _descendants(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Structure):
        for child in node.children.values():
            yield from _descendants(child)


def _is_followed(value: Any) -> bool:
    """Whether the value may lead to code that is handed the user's objects. NumPy is handed only their arrays."""
    module = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return str(module).partition(".")[0] not in ("numpy", "builtins", "warnings", "logging")


def _members(kind: type, names: set[str], skipped: tuple[str, ...] = ()) -> list[Any]:
    """Return the members of a class that have one of the names, or that Python calls by itself."""
    members = [member for base in kind.__mro__ for member in vars(base).items()]
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        # These only raise, and they hold the class, whose `__init__` would be taken to be called.
        skipped += ("__setattr__", "__delattr__")
    return [
        value for name, value in members if name in names or (name.startswith("__") and name not in skipped)
    ]


def _referents(value: Any, names: set[str]) -> list[Any]:
    """Return what a value may call or hold under one of the names, and add the names in a function's code."""
    if isinstance(value, types.FunctionType):
        own = names_in(value.__code__)
        names |= own
        closure = dict(zip(value.__code__.co_freevars, value.__closure__ or ()))
        if "super" in own:
            # The cell is there for `super()`, which makes no new object of the class.
            closure.pop("__class__", None)
        # The cell of a variable that has not been assigned equals a new one, and has no contents.
        cells = [cell.cell_contents for cell in closure.values() if cell != types.CellType()]
        return [*cells, *(value.__globals__[name] for name in own & value.__globals__.keys())]
    if isinstance(value, types.ModuleType):
        return [vars(value)[name] for name in names & vars(value).keys()]
    if isinstance(value, type):
        return _members(value, names)
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, staticmethod | classmethod | types.MethodType):
        return [value.__func__]
    if isinstance(value, functools.partial | functools.cached_property):
        return [value.func]
    if isinstance(value, Kernel):
        return [value.python]
    if callable(value):
        return [getattr(value, name, None) for name in ("py_func", "pyfunc", "__wrapped__")]
    return []
