"""Reading and writing attributes: of arrays and numbers, and of instances, with their properties and descriptors."""

import functools
import operator
import sys
import types
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays, integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import creation, views
from poseidon_lab.frontends.partial.heap import attributes_of, contents_of
from poseidon_lab.frontends.partial.interpreter import copies, natives
from poseidon_lab.frontends.partial.interpreter.source import is_installed
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library import jax_definitions
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.values import (
    UNKNOWN,
    Array,
    Complex,
    Method,
    RunTime,
    describe,
    stand_in,
    type_of,
)
from poseidon_lab.frontends.python.values import Scalar

# These attributes follow from the type, the dtype and the rank.
_OF_THE_TYPE = ("dtype", "ndim", "itemsize", "device", "__array_priority__", "__array_namespace__")
_JAX_ATTRIBUTES = ("at", "block_until_ready")
_ARRAY_ATTRIBUTES = ("shape", "size", "nbytes", "T", "mT", "flat", "flags")


def get_attribute(context: Interpreter, owner: Any, name: str) -> Any:
    if owner is UNKNOWN:
        return UNKNOWN
    if context.uses_jax and name in _JAX_ATTRIBUTES and issubclass(type_of(owner), np.ndarray | np.generic):
        if name == "at":
            return context.call(jax_definitions.At, owner)
        return Method(jax_definitions.unchanged, owner)
    if isinstance(owner, RunTime | Scalar):
        return _of_run_time_value(context, owner, name)
    if isinstance(owner, super):
        parent: Any = owner
        inherited = natives.class_attribute(parent.__self_class__, name, parent.__thisclass__)
        if isinstance(inherited, property):
            return context.call(inherited.fget, parent.__self__)
    elif not isinstance(owner, type | types.ModuleType):
        _watch_class_attribute(context, owner, name)
        found = _through_python_code(context, owner, name)
        if found is not NotImplemented:
            return found
    if owner not in context.outside or context.frame.source.is_library:
        return natives.run(getattr, owner, name)
    return _of_outside_object(context, owner, name)


def _watch_class_attribute(context: Interpreter, owner: Any, name: str) -> None:
    """Note as a constant what an instance takes from a class of the user's, be it a method or a number."""
    kind = type(owner)
    if name in (attributes_of(owner) or ()) or name.startswith("__"):
        return
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_users = kind.__module__ == "__main__" or (path is not None and not is_installed(path))
    if is_users and natives.class_attribute(kind, name) is not None:
        reader = functools.partial(natives.class_attribute, kind, name)
        if name in vars(kind):
            # A drop-in reads this in each call, and so it is spared the walk through the bases.
            reader = functools.partial(operator.getitem, vars(kind), name)
        value = context.outside.watch(kind, f"{kind.__name__}.{name}", reader, is_installed=False)
        fixed_arrays.note_outside(context, value)


def _of_outside_object(context: Interpreter, owner: Any, name: str) -> Any:
    """Read an attribute of an object that outlives the call, and watch it if it is the user's data."""
    value = natives.run(getattr, owner, name)
    is_computed_anew = value is not getattr(owner, name)
    if is_computed_anew:
        return value
    is_inherited_method = callable(value) and name not in getattr(owner, "__dict__", ())
    if _is_installed_module(owner) or is_inherited_method:
        context.outside.add(value)
    else:
        reader = functools.partial(getattr, owner, name)
        context.outside.watch(owner, name, reader, is_installed=context.frame.source.is_installed)
    fixed_arrays.note_outside(context, value)
    return value


def _is_installed_module(value: Any) -> bool:
    if not isinstance(value, types.ModuleType):
        return False
    # A module without a file is built into Python.
    path = getattr(value, "__file__", None)
    return not path or is_installed(path)


def _through_python_code(context: Interpreter, owner: Any, name: str) -> Any:
    """Return an attribute that a property, a descriptor or `__getattr__` computes, and else NotImplemented."""
    kind = type(owner)
    descriptor = natives.class_attribute(kind, name)
    own = attributes_of(owner) or {}
    if isinstance(descriptor, property) and descriptor.fget:
        return context.call(descriptor.fget, owner)
    if name in own and not hasattr(descriptor, "__set__"):
        return NotImplemented
    if isinstance(descriptor, functools.cached_property) and not context.heap.is_fixed(owner):
        value = context.call(descriptor.func, owner)
        store_attribute(context, owner, name, value)
        return value
    if getter := natives.python_method(descriptor, "__get__"):
        return context.call(getter, descriptor, owner, kind)
    fallback = natives.python_method(owner, "__getattr__")
    is_defined = any(name in vars(base) for base in kind.__mro__)
    if fallback and not is_defined:
        return context.call(fallback, owner, name)
    return NotImplemented


def _of_run_time_value(context: Interpreter, value: Any, name: str) -> Any:
    kind = type_of(value)
    if name == "__class__":
        return kind
    if not hasattr(kind, name):
        raise Raised(AttributeError(f"{describe(value)} has no attribute {name}"))
    if name in _OF_THE_TYPE:
        return getattr(stand_in(value), name)
    if name in ("real", "imag"):
        return _part(context, value, name)
    if isinstance(value, Scalar | Complex) and name in ("shape", "size", "nbytes", "T"):
        return value if name == "T" else getattr(stand_in(value), name)
    if isinstance(value, Array) and name in _ARRAY_ATTRIBUTES:
        return _of_array(context, value, name)
    member = getattr(kind, name)
    if not callable(member):
        context.fail(f"the attribute {name} of {describe(value)} is not supported")
    return Method(member, value)


def _of_array(context: Interpreter, array: Array, name: str) -> Any:
    axes = list(range(array.rank))
    match name:
        case "shape":
            return tuple(integers.as_value(context, extent) for extent in array.shape)
        case "size":
            return integers.as_value(context, sizes.product(array.shape))
        case "nbytes":
            return integers.as_value(context, sizes.product(array.shape) * array.dtype.itemsize)
        case "T":
            return views.transpose(context, array, axes[::-1])
        case "mT" if array.rank >= 2:
            return views.transpose(context, array, [*axes[:-2], axes[-1], axes[-2]])
        case "flags":
            return _flags(context, array)
        case "flat":
            return views.flat(array)
    raise Raised(ValueError("a matrix transpose needs two axes"))


def _flags(context: Interpreter, array: Array) -> Any:
    """Return the flags of a fixed array that is laid out alike. An argument is taken to be contiguous."""
    array.buffer.assumed_views[context.site] = True
    example = np.zeros((4,) * array.rank, array.dtype)
    if not array.is_contiguous:
        example = example[..., ::2] if array.rank else example
    elif array.locate:
        example = example[...]
    example.flags.writeable = array.is_writable
    return example.flags


def _part(context: Interpreter, value: Any, name: str) -> Any:
    if isinstance(value, Complex):
        return getattr(value, name)
    if isinstance(value, Array) and value.dtype.kind == "c":
        return replace(value, part=name, is_contiguous=False)
    if name == "real":
        return value
    if isinstance(value, Array):
        return replace(creation.full(context, value.shape, 0, value.dtype), is_writable=False)
    return type_of(value)(0)


def set_attribute(context: Interpreter, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Array) and name in ("real", "imag", "flat"):
        creation.assign(context, _of_run_time_value(context, owner, name), value)
    elif isinstance(owner, Array) and name == "shape":
        _reshape_in_place(context, owner, value)
    elif isinstance(owner, np.ndarray) and not context.heap.is_fixed(value):
        fixed_arrays.make_writable(context, owner)
    elif isinstance(owner, np.ndarray):
        natives.run_with_effects(context, setattr, owner, name, value)
    elif isinstance(owner, RunTime | Scalar) or numbers.is_number(owner):
        context.fail(f"the attribute {name} of {describe(owner)} cannot be assigned")
    elif setter := natives.python_method(owner, "__setattr__"):
        context.call(setter, owner, name, value)
    else:
        set_plainly(context, owner, name, value)


def _reshape_in_place(context: Interpreter, array: Array, shape: Any) -> None:
    """Put a reshaped view in the place of the array, in every variable and container that holds it."""
    reshaped = views.reshape(context, array, creation.as_shape(context, shape))
    for container in copies.live_objects(context):
        if id(container) not in context.heap.labels:
            continue
        for key, item in contents_of(container).items():
            if item is array:
                context.will_change(container)
                container[key] = reshaped
    if reshaped is not array and any(each is array for each in copies.live_objects(context)):
        context.fail("the shape of an argument, or of an array in a tuple, cannot be assigned; use reshape")


def set_plainly(context: Interpreter, owner: Any, name: str, value: Any) -> None:
    """Do what `object.__setattr__` does."""
    descriptor = natives.class_attribute(type(owner), name)
    if isinstance(descriptor, property):
        if descriptor.fset is None:
            raise Raised(AttributeError(f"the property {name} cannot be set"))
        context.call(descriptor.fset, owner, value)
    elif setter := natives.python_method(descriptor, "__set__"):
        context.call(setter, descriptor, owner, value)
    elif isinstance(descriptor, types.MemberDescriptorType):
        slots = context.heap.slots_of(owner)
        context.will_change(slots, owner)
        slots[name] = value
    else:
        store_attribute(context, owner, name, value)


def store_attribute(context: Interpreter, owner: Any, name: str, value: Any) -> None:
    attributes = attributes_of(owner)
    if attributes is None:
        context.fail(f"an attribute of {describe(owner)} cannot be assigned")
    context.will_change(attributes, owner)
    attributes[name] = value
