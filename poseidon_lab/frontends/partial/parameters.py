"""A call's inputs as the kernel's parameters, and as the values that the function starts with."""

from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import numbers, sizes
from poseidon_lab.frontends.partial.context import PassContext, Pointwise
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.frontends.partial.sizes import Computed, Given, Size
from poseidon_lab.frontends.partial.values import Array, Buffer, Complex, Number
from poseidon_lab.frontends.python.logic import is_nonzero
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.convention import Container, Input
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Value, integer

# An axis up to this length fills at most a vector or two, and is likely to have the same length in every call.
_LONGEST_SHORT_AXIS = 8
# Without an axis of this length, a call is too small to be worth a second version of its loops.
_SHORTEST_LONG_AXIS = 64


def example_sizes(pattern: Pattern) -> dict[Given, int]:
    """Return the extents and the integers of the example call."""
    examples: dict[Given, int] = {}
    for each in pattern.inputs:
        value = pattern.examples[each.name]
        if each.form.rank:
            examples |= {Given(each.name, axis): extent for axis, extent in enumerate(np.shape(value))}
        elif np.dtype(each.form.dtype).kind in "iu":
            examples[Given(each.name, None)] = int(value)
    return examples


def may_be_pointwise(pattern: Pattern) -> bool:
    """Whether the call has arrays, and all of them have one shape."""
    arrays = [each for each in pattern.inputs if each.form.rank]
    shapes = {np.shape(pattern.examples[each.name]) for each in arrays}
    return len(shapes) == 1 and all(each.form.container is Container.ARRAY for each in arrays)


def begin_pointwise(context: PassContext, pattern: Pattern) -> None:
    """Give all arrays one shape, and one index into it. Neither has a value, so a kernel that needs one is no map."""
    first = next(each for each in pattern.inputs if each.form.rank)
    shape = []
    point = []
    with context.in_block(context.builder.entry):
        for axis in range(first.form.rank):
            atom = Given(first.name, axis)
            shape.append(_declared(context, atom, context.builder.placeholder("extent", I64)))
            point.append(sizes.of(Computed(context.builder.placeholder("index", I64))))
    context.pointwise = Pointwise(tuple(shape), tuple(point))


def declare(context: PassContext, given: Input) -> Any:
    """Add the input's parameters to the kernel, and return the value that stands for it."""
    form = given.form
    dtype = np.dtype(form.dtype)
    with context.in_block(context.builder.entry):
        if form.rank and not context.pointwise:
            return _array(context, given)
        number = _number(context, given)
    if form.container is Container.PYTHON:
        return numbers.as_python(context, number)
    if form.container is Container.SCALAR:
        return number
    shape = context.pointwise.shape if context.pointwise and form.rank else ()
    buffer = Buffer(shape, dtype, formula=lambda index: number, argument=given.name)
    return Array(buffer, shape, is_writable=not form.is_jax)


def _number(context: PassContext, given: Input) -> Number:
    dtype = np.dtype(given.form.dtype)
    kind = numbers.kind_for(context, dtype)
    values = [context.builder.param(name, given.form.type).value for name in given.part_names]
    if kind is Kind.BOOL:
        return Scalar(is_nonzero(context, Scalar(values[0], Kind.INT)).operand, kind, dtype="bool")
    if kind is Kind.INT:
        if not given.form.rank:
            _declared(context, Given(given.name, None), values[0])
        return Scalar(values[0], kind, dtype=dtype.name)
    parts = [Scalar(value, kind, dtype=kind.dtype) for value in values]
    return Complex(*parts) if given.form.is_complex else parts[0]


def _array(context: PassContext, given: Input) -> Array:
    form = given.form
    param = context.builder.param(given.name, form.type, form.rank + (1 if form.is_complex else 0))
    shape = tuple(_declared(context, Given(given.name, axis), param.shape[axis]) for axis in range(form.rank))
    if not form.is_complex:
        context.builder.params[-1] = replace(param, short_axis=_short_axis(context, given))
    else:
        message = f"the last axis of {given.name} must hold a real and an imaginary part"
        _require(context, param.shape[-1], 2, message)
    buffer = Buffer(shape, np.dtype(form.dtype), param.value, argument=given.name)
    return Array(buffer, shape, is_writable=not form.is_jax, is_list=form.container is Container.LIST)


def _short_axis(context: PassContext, given: Input) -> int | None:
    """Return the length of the example's last axis, if it is short and another of the call's axes is long."""
    last = Given(given.name, given.form.rank - 1)
    longest = max(extent for atom, extent in context.examples.items() if atom.axis is not None)
    is_short = 0 < context.examples[last] <= _LONGEST_SHORT_AXIS and longest >= _SHORTEST_LONG_AXIS
    return context.examples[last] if is_short and last not in context.decisions.fixed else None


def _declared(context: PassContext, atom: Given, value: Value) -> Size:
    """Return the size that an extent or an integer parameter stands for: itself, or a constant if it is fixed."""
    context.given_values[atom] = value
    size: Size = sizes.of(atom)
    if atom in context.decisions.fixed and atom.axis is not None:
        size = context.examples[atom]
        message = f"the kernel was made for {size} elements along axis {atom.axis} of {atom.name}"
        _require(context, value, size, message)
    context.known_sizes[value] = size
    return size


def _require(context: PassContext, value: Value, expected: int, message: str) -> None:
    context.builder.check(context.builder.operation("eq", value, integer(expected)), message)
