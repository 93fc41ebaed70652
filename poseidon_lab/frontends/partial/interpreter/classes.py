"""Making an instance from arguments that are not all fixed."""

import dataclasses
import operator
import types
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

from poseidon_lab.frontends.partial.heap import attributes_of
from poseidon_lab.frontends.partial.interpreter import attributes, inlining, natives
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library import names
from poseidon_lab.frontends.partial.obstacles import Obstacle
from poseidon_lab.frontends.partial.structures import is_named_tuple
from poseidon_lab.frontends.partial.values import RUN_TIME_TEXT


def instantiate(context: Interpreter, kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if issubclass(kind, BaseException):
        texts = [each if context.heap.is_fixed(each) else RUN_TIME_TEXT for each in args]
        return kind.__new__(kind, *texts)
    allocator = natives.class_attribute(kind, "__new__")
    new = allocator.__func__ if isinstance(allocator, staticmethod) else allocator
    if kind is types.SimpleNamespace:
        return _noted_as_made(context, natives.run(kind, *args, **kwargs))
    if is_named_tuple(kind) and not inlining.body_of(new):
        instance = _noted_as_made(context, natives.run(new, kind, *args, **kwargs))
    elif isinstance(new, types.FunctionType):
        instance = context.call(new, kind, *args, **kwargs)
    elif new is object.__new__ or new is dict.__new__:
        instance = allocate(context, kind)
    else:
        cause = f"{names.title(kind)} cannot be made from run-time values"
        raise Obstacle(cause, context.calls, stands_alone=True)
    if isinstance(instance, kind) and kind.__init__ is not object.__init__:
        context.call(kind.__init__, instance, *args, **kwargs)
    return instance


def allocate(context: Interpreter, kind: type) -> Any:
    instance = natives.run(dict.__new__ if issubclass(kind, dict) else object.__new__, kind)
    return _noted_as_made(context, instance)


def _noted_as_made(context: Interpreter, instance: Any) -> Any:
    own = attributes_of(instance)
    if own is not None:
        context.made(own)
    return instance


def is_named_tuple_setter(function: Any, args: Sequence[Any]) -> bool:
    """Whether the call is of a method that a factory of named tuples has generated to store attributes."""
    stores = getattr(function, "__name__", "") in ("__init__", "__setattr__")
    return stores and bool(args) and is_named_tuple(type(args[0]))


def run_named_tuple_setter(
    context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    own = attributes_of(args[0])
    if own is not None:
        context.will_change(own, args[0])
    natives.run(function, *args, **kwargs)


def is_dataclass_comparison(function: Any, args: Sequence[Any]) -> bool:
    """Whether the call is of a comparison that `dataclass` has written, for which Python keeps no text."""
    is_comparison = getattr(function, "__name__", "") in ("__eq__", "__lt__", "__le__", "__gt__", "__ge__")
    return is_comparison and len(args) == 2 and dataclasses.is_dataclass(args[0])


def compare_dataclasses(context: Interpreter, function: Any, left: Any, right: Any) -> Any:
    if type(left) is not type(right):
        return NotImplemented
    compared = [field.name for field in dataclasses.fields(left) if field.compare]
    rows = [
        tuple(attributes.get_attribute(context, each, name) for name in compared) for each in (left, right)
    ]
    return context.call(getattr(operator, function.__name__), *rows)


def is_dataclass_initializer(function: Any, args: Sequence[Any]) -> bool:
    """Whether the call is of the `__init__` that `dataclass` has written, for which Python keeps no text."""
    return (
        getattr(function, "__name__", "") == "__init__" and bool(args) and dataclasses.is_dataclass(args[0])
    )


def initialize_dataclass(
    context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    instance = args[0]
    given = dict(natives.run(signature(function).bind, *args, **kwargs).arguments)
    stored = {field.name for field in dataclasses.fields(instance)}
    parameters = signature(function).parameters
    passed_on = []
    for name, field in type(instance).__dataclass_fields__.items():
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = context.call(field.default_factory)
        elif field.default is not dataclasses.MISSING:
            value = field.default
        else:
            continue
        if name in stored:
            attributes.set_plainly(context, instance, name, value)
        elif name in parameters:
            # This is an InitVar.
            passed_on.append(value)
    if finish := natives.python_method(instance, "__post_init__"):
        context.call(finish, instance, *passed_on)
