"""Taking Python's containers and plain objects apart, and building copies of them without running any of their code."""

import argparse
import dataclasses
import enum
import functools
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

Entries = dict[Any, Any]

_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__")


class StandsForFunction:
    """The base of a drop-in. An object that has been given one as an attribute, over its method, is still the same."""


def is_array_like(kind: type) -> bool:
    return any(hasattr(kind, protocol) for protocol in _ARRAY_PROTOCOLS)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def fields_of(kind: Any) -> tuple[str, ...]:
    """Return the fields of a named tuple's class. Any other class has none."""
    return tuple(kind._fields) if is_named_tuple(kind) else ()


def is_frozen(kind: type) -> bool:
    """Whether a structure of this type gets its entries when it is made, and so cannot be filled in later."""
    return issubclass(kind, tuple) or kind in (types.MethodType, functools.partial)


def is_container(kind: type) -> bool:
    """Whether the entries of this type are items, and not attributes."""
    return issubclass(kind, (tuple, list, dict))


@functools.lru_cache(maxsize=1024)
def _is_plain_class(kind: Any) -> bool:
    """Whether all the state of an instance is in its attributes, so that a copy of those is a copy of it."""
    if kind in _NAMESPACES:
        return True
    if issubclass(kind, enum.Enum) or hasattr(kind, "__del__") or is_array_like(kind):
        return False
    # The standard library's objects, such as loggers and paths, hold nothing that a kernel computes with.
    package = str(kind.__module__).partition(".")[0]
    if package in sys.stdlib_module_names and not dataclasses.is_dataclass(kind):
        return False
    try:
        object.__new__(kind)
    except TypeError:
        return False
    return True


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> dict[str, Any]:
    """Return the descriptors of the slots that a class and its bases declare, by name."""
    declaring = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    members = [member for base in declaring for member in vars(base).items()]
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


def has_slots(kind: type) -> bool:
    return bool(_slots(kind))


def _attributes(value: Any) -> Entries:
    kind: Any = type(value)
    found = dict(object.__getattribute__(value, "__dict__")) if kind.__dictoffset__ else {}
    for name, slot in _slots(kind).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            # A slot that was never set is no attribute.
            continue
    return found


def is_structure(value: Any) -> bool:
    """Whether `entries` can take `value` apart, and `assemble` or `blank` can make its like."""
    kind: Any = type(value)
    if kind in (tuple, list, dict, types.MethodType, functools.partial):
        return True
    if issubclass(kind, tuple):
        return is_named_tuple(kind)
    if issubclass(kind, dict):
        return not issubclass(kind, defaultdict) and not _attributes(value)
    if not _is_plain_class(kind):
        return False
    # An object that stands for a function, as those of np.vectorize and Numba do, is taken as that function is.
    return not (callable(value) and _attributes(value).keys() & {"__wrapped__", "__name__", "pyfunc"})


def is_tuple_with_attributes(value: Any) -> bool:
    """Whether this is a tuple that holds more than its items, as the results of SciPy's tests do."""
    return isinstance(value, tuple) and bool(_attributes(value))


def entries(value: Any) -> Entries:
    """Return the items and attributes of a structure, in a new dict."""
    kind = type(value)
    if is_named_tuple(kind):
        return dict(enumerate(value)) | _attributes(value)
    if issubclass(kind, (tuple, list)):
        return dict(enumerate(value))
    if issubclass(kind, dict):
        return dict(value)
    if kind is types.MethodType:
        return {"__func__": value.__func__, "__self__": value.__self__}
    if kind is functools.partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    return _attributes(value)


def assemble(kind: type, parts: Entries) -> Any:
    """Make a frozen structure from its entries."""
    if issubclass(kind, tuple):
        made = tuple.__new__(kind, [part for key, part in parts.items() if isinstance(key, int)])
        for key, part in parts.items():
            if isinstance(key, str):
                put(made, key, part)
        return made
    if kind is types.MethodType:
        return types.MethodType(parts["__func__"], parts["__self__"])
    return functools.partial(parts["func"], *parts["args"], **parts["keywords"])


def blank(kind: type) -> Any:
    """Make a structure that is not frozen, with no entries."""
    bases: tuple[Any, ...] = (OrderedDict, dict, list, types.SimpleNamespace)
    for base in bases:
        if issubclass(kind, base):
            return base.__new__(kind)
    return object.__new__(kind)


def put(holder: Any, key: Any, value: Any) -> None:
    """Set an entry. In a list, the key may be its length."""
    kind: Any = type(holder)
    if isinstance(holder, list):
        holder[key : key + 1] = [value]
    elif isinstance(holder, OrderedDict):
        OrderedDict.__setitem__(holder, key, value)
    elif isinstance(holder, dict):
        dict.__setitem__(holder, key, value)
    elif key in _slots(kind):
        _slots(kind)[key].__set__(holder, value)
    else:
        object.__getattribute__(holder, "__dict__")[key] = value


def remove(holder: Any, key: Any) -> None:
    """Remove an entry. A list loses all that follow it too."""
    if isinstance(holder, list):
        del holder[key:]
    elif isinstance(holder, dict):
        del holder[key]
    else:
        object.__delattr__(holder, key)


def map_leaves(
    value: Any, convert: Callable[[Any], Any], is_leaf: Callable[[Any], bool] = lambda _: False
) -> Any:
    """Return a copy of `value` in which `convert` has replaced all but the structures.

    A structure for which `is_leaf` holds is converted too. So is an object without attributes, whose identity is all
    that it has. Structures that were shared are shared in the copy.
    """
    copies: dict[int, Any] = {}

    def visit(part: Any) -> Any:
        if id(part) in copies:
            return copies[id(part)]
        if is_leaf(part) or not is_structure(part):
            return convert(part)
        kind = type(part)
        parts = entries(part)
        if not parts and not is_container(kind):
            return convert(part)
        if is_frozen(kind):
            return assemble(kind, {key: visit(entry) for key, entry in parts.items()})
        copy = blank(kind)
        copies[id(part)] = copy
        for key, entry in parts.items():
            put(copy, key, visit(entry))
        return copy

    return visit(value)
