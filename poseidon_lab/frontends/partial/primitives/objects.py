"""Python's functions that ask about objects or copy them, and those that only produce text or messages."""

import copy
import dataclasses
import functools
import inspect
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.arrays import memory
from poseidon_lab.frontends.partial.heap import attributes_of
from poseidon_lab.frontends.partial.interpreter import (
    attributes,
    branches,
    classes,
    iteration,
    natives,
    variables,
)
from poseidon_lab.frontends.partial.interpreter.inlining import Closure
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library.table import primitive
from poseidon_lab.frontends.partial.obstacles import Obstacle, SideEffect
from poseidon_lab.frontends.partial.values import (
    RUN_TIME_TEXT,
    UNBOUND,
    Array,
    Method,
    RunTime,
    describe,
    stand_in,
    type_of,
)
from poseidon_lab.frontends.python.values import Scalar


@primitive("builtins.type", always=True)
def type_of_value(context: Interpreter, value: Any) -> type:
    return type(lambda: None) if isinstance(value, Closure) else type_of(value)


@primitive("builtins.isinstance", always=True)
def is_instance(context: Interpreter, value: Any, kinds: Any) -> Any:
    if isinstance(value, Scalar) and value.operand in context.integer_conditions:
        if_integer, if_float = (natives.run(isinstance, each, kinds) for each in (1, stand_in(value)))
        if if_integer != if_float:
            is_integer = context.integer_conditions[value.operand]
            return branches.choose(context, is_integer, lambda: if_integer, lambda: if_float)
    if isinstance(value, RunTime | Scalar | Closure) and stand_in(value) is value:
        return bool(natives.run(issubclass, type_of_value(context, value), kinds))
    if isinstance(value, RunTime | Scalar):
        value = stand_in(value)
    return bool(natives.run(isinstance, value, kinds))


def _question_about_the_type(function: Any) -> Any:
    def answer(context: Interpreter, value: Any, *args: Any, **kwargs: Any) -> Any:
        return natives.run(function, stand_in(value), *args, **kwargs)

    return answer


primitive("builtins.dir")(_question_about_the_type(dir))
primitive("inspect.getattr_static")(_question_about_the_type(inspect.getattr_static))


@primitive("builtins.callable")
def is_callable(context: Interpreter, value: Any) -> bool:
    return isinstance(value, Method) or callable(value)


@primitive("builtins.id")
def identity(context: Interpreter, value: Any) -> int:
    return id(value)


@primitive("builtins.hasattr")
def has_attribute(context: Interpreter, value: Any, name: str) -> Any:
    if isinstance(value, RunTime | Scalar):
        return hasattr(type_of(value), name)

    def read() -> bool:
        attributes.get_attribute(context, value, name)
        return True

    return branches.catching(context, read, [(AttributeError, lambda error: False)])


@primitive("builtins.getattr", always=True)
def get_attribute(context: Interpreter, value: Any, name: str, *default: Any) -> Any:
    if not default:
        return attributes.get_attribute(context, value, name)
    clauses = [(AttributeError, lambda error: default[0])]
    return branches.catching(context, lambda: attributes.get_attribute(context, value, name), clauses)


@primitive("builtins.setattr", always=True)
def set_attribute(context: Interpreter, owner: Any, name: str, value: Any) -> None:
    attributes.set_attribute(context, owner, name, value)


@primitive("builtins.object.__setattr__", always=True)
def set_plainly(context: Interpreter, owner: Any, name: str, value: Any) -> None:
    attributes.set_plainly(context, owner, name, value)


@primitive("builtins.object.__getattribute__")
def get_plainly(context: Interpreter, owner: Any, name: str) -> Any:
    return natives.run(object.__getattribute__, owner, name)


@primitive("builtins.object.__new__", always=True)
def allocate(context: Interpreter, kind: type, *args: Any) -> Any:
    return classes.allocate(context, kind)


@primitive("builtins.tuple.__new__")
def new_tuple(context: Interpreter, kind: type, items: Any = ()) -> Any:
    return natives.run(tuple.__new__, kind, iteration.unpack(context, items))


@primitive("builtins.vars")
def own_attributes(context: Interpreter, owner: Any) -> Any:
    return natives.run(vars, owner)


@primitive("builtins.locals", always=True)
def local_variables(context: Interpreter) -> dict[str, Any]:
    scope = context.frame.scopes[-1]
    return context.made(
        {name: variables.read(context, name) for name, value in scope.items() if value is not UNBOUND}
    )


@primitive("builtins.globals", always=True)
def global_variables(context: Interpreter) -> dict[str, Any]:
    context.outside.add(context.frame.source.globals)
    return context.frame.source.globals


@primitive("builtins.eval", "builtins.exec", always=True)
def run_text(context: Interpreter, *args: Any) -> None:
    context.fail("eval and exec are not supported")


@primitive("builtins.super", always=True)
def parent(context: Interpreter, *args: Any) -> Any:
    if not args:
        frame = context.frame
        first = [*frame.tree.args.posonlyargs, *frame.tree.args.args][0]
        args = frame.source.cells["__class__"].cell_contents, variables.read(context, first.arg)
    return natives.run(super, *args)


@primitive("functools.partial")
def partial(context: Interpreter, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, Method):
        return functools.partial(function.function, function.receiver, *args, **kwargs)
    return natives.run(functools.partial, function, *args, **kwargs)


@primitive("functools.update_wrapper", always=True)
def update_wrapper(context: Interpreter, wrapper: Any, wrapped: Any, *args: Any, **kwargs: Any) -> Any:
    return wrapper


@primitive("numpy.vectorize")
def vectorize(context: Interpreter, *args: Any, **kwargs: Any) -> Any:
    vectorized = natives.run(np.vectorize, *args, **kwargs)
    context.made(vars(vectorized))
    return vectorized


@primitive("copy.copy")
def shallow_copy(context: Interpreter, value: Any) -> Any:
    return _copied(context, value, is_deep=False)


@primitive("copy.deepcopy")
def deep_copy(context: Interpreter, value: Any, memo: Any = None) -> Any:
    return _copied(context, value, is_deep=True)


def _copied(context: Interpreter, value: Any, *, is_deep: bool) -> Any:
    def part(item: Any) -> Any:
        return context.call(copy.deepcopy, item) if is_deep else item

    if numbers.is_number(value):
        return value
    if isinstance(value, Array):
        return dataclasses.replace(memory.copy(context, value), is_list=value.is_list)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(part, value))
    if type(value) is list:
        return context.made([part(item) for item in value])
    if type(value) is dict:
        return context.made({key: part(item) for key, item in value.items()})
    own = attributes_of(value)
    if own is None or isinstance(value, RunTime):
        context.fail(f"{describe(value)} cannot be copied")
    duplicate = classes.allocate(context, type(value))
    vars(duplicate).update({name: part(item) for name, item in own.items()})
    return duplicate


@primitive("builtins.str", "builtins.repr", "builtins.format")
def text(context: Interpreter, *args: Any) -> str:
    return RUN_TIME_TEXT


@primitive("warnings.warn", always=True)
def warn(context: Interpreter, *args: Any, **kwargs: Any) -> None:
    """A call that would warn goes to the original, unless the example calls warn too. Then the kernel is silent."""
    if context.is_unlikely:
        context.stop(Obstacle("the function warns here", context.calls))


@primitive("builtins.print", always=True)
def print_text(context: Interpreter, *args: Any, **kwargs: Any) -> None:
    raise SideEffect(
        "print is not supported: a kernel has no output but its results", context.calls, stands_alone=True
    )
