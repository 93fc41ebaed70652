"""Reading and binding variables."""

import builtins
import functools
import operator
from typing import Any

from poseidon_lab.frontends.partial import fixed_arrays, numbers
from poseidon_lab.frontends.partial.heap import Scope
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised, SideEffect
from poseidon_lab.frontends.partial.values import UNBOUND, Array, Complex, MaybeBound
from poseidon_lab.frontends.python.values import Scalar


def _scope_of(context: Interpreter, name: str) -> Scope | None:
    for scope in reversed(context.frame.scopes):
        if name in scope.names:
            return scope
    return None


def read(context: Interpreter, name: str) -> Any:
    scope = _scope_of(context, name)
    if scope is None:
        return _read_from_outside(context, name)
    value = scope.get(name, UNBOUND)
    if isinstance(value, MaybeBound):
        context.check(value.is_bound, f"{name} is read before it is assigned")
        value = value.value
    if value is UNBOUND:
        raise Raised(UnboundLocalError(f"{name} is read before it is assigned"))
    return value


def _read_from_outside(context: Interpreter, name: str) -> Any:
    source = context.frame.source
    owner: Any
    if name in source.cells:
        owner = source.cells[name]
        reader = functools.partial(getattr, owner, "cell_contents")
    elif name in source.globals:
        owner = source.globals
        reader = functools.partial(operator.getitem, owner, name)
    elif hasattr(builtins, name):
        return getattr(builtins, name)
    else:
        raise Raised(NameError(f"the name {name} is not defined"))
    try:
        if source.is_library:
            return reader()
        value = context.outside.watch(owner, name, reader, is_installed=source.is_installed)
    except ValueError:
        raise Raised(NameError(f"{name} is read before it is assigned")) from None
    fixed_arrays.note_outside(context, value)
    return value


def bind(context: Interpreter, name: str, value: Any) -> None:
    scope = _scope_of(context, name)
    if scope is None:
        cause = f"this assigns {name}, a variable from outside the function, which a kernel cannot do"
        raise SideEffect(cause, context.calls)
    context.heap.will_change(scope)
    scope[name] = value
    if not context.frame.source.is_library:
        _name_in_the_ir(context, name, value)


def _name_in_the_ir(context: Interpreter, name: str, value: Any) -> None:
    if isinstance(value, Scalar):
        context.builder.name(value.operand, name)
    elif isinstance(value, Complex):
        for part, suffix in zip(numbers.parts(value), ("real", "imag")):
            context.builder.name(part.operand, f"{name}_{suffix}")
    elif isinstance(value, Array) and value.locate is None:
        value.buffer.name = value.buffer.name or name
        if value.buffer.pointer:
            context.builder.name(value.buffer.pointer, name)
