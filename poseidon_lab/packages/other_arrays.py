"""Finds whether an elementwise function means the same for arrays of another rank or dtype, which a ufunc takes."""

import functools
import inspect
import types
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from poseidon_lab.calls.interface import Interface, interface_of
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.errors import LabError
from poseidon_lab.frontends import partial
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.values import Operand, Value

# A function that tells ranks apart does so among vectors, matrices and images. No extent is 1, which broadcasts.
_SHAPES = ((2,), (2, 3), (2, 3, 4))


def depends_on_rank(body: Function, interface: Interface) -> bool:
    """Whether the function is known to do something else at another rank, as one with `x.T` or `x.ndim` may."""
    pattern = interface.pattern
    if pattern.function is None or not interface.is_pointwise:
        return False
    explored_rank = max(one.form.rank for one in pattern.inputs)
    shapes = [shape for shape in _SHAPES if len(shape) != explored_rank]
    return not all(_is_the_same_map(body, interface, shape) for shape in shapes)


def _is_the_same_map(body: Function, interface: Interface, shape: tuple[int, ...]) -> bool:
    """Read the function with arrays of this shape, and tell whether it maps the same kernel over them."""
    try:
        again = partial.specialize(interface.pattern.resizing(shape), interface.covered)
    except LabError:
        return False
    if not again.is_pointwise or _steps(again.function) != _steps(body):
        return False
    outputs = outputs_of(interface_of(again, interface.covered))
    forms = [output.form for output in outputs_of(interface)]
    expected = [replace(form, rank=len(shape)) if form.rank else form for form in forms]
    return [output.form for output in outputs] == expected


def _steps(function: Function) -> list[str]:
    """Return text for the parameters and the instructions, without the ids of values, which follow the rank."""
    values = (*function.argument_values, *function.definition)
    numbered: dict[Operand, Value] = {value: Value(at, value.type) for at, value in enumerate(values)}
    labels = {label: at for at, label in enumerate(function.block)}
    steps = [param.name for param in function.params]
    for instr in function.instructions():
        args = tuple(numbered.get(arg, arg) for arg in instr.args)
        result = numbered[instr.result] if instr.result else None
        steps.append(repr(replace(instr.relabelled(labels), args=args, result=result)))
    return steps


def reads_dtypes(interface: Interface) -> bool:
    """Whether the function, or one that it calls by a global name, asks for a `.dtype`."""
    functions = [interface.pattern.function, *(constant.expected for constant in interface.constants)]
    return any("dtype" in code.co_names for function in functions for code in _codes_of(function))


def _codes_of(function: Any) -> Iterator[types.CodeType]:
    """Yield the code of a Python function, of those that it wraps, and of those that are defined inside it."""
    if isinstance(function, functools.partial):
        yield from _codes_of(function.func)
    elif inspect.isfunction(function) or inspect.ismethod(function):
        yield from _nested(function.__code__)
        yield from _codes_of(getattr(function, "__wrapped__", None))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
