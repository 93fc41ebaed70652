"""What a kernel returns: its numbers, then the arguments that it writes, then the arrays that it makes."""

from dataclasses import replace
from typing import Any

from poseidon_lab.frontends.python import columns, sequences
from poseidon_lab.frontends.python.arithmetic import scalar, to_kind
from poseidon_lab.frontends.python.values import UNBOUND, ArrayRef, Context, Kind, Stream
from poseidon_lab.ir.function import Operand, Param
from poseidon_lab.ir.naming import unused


def returned_numbers(context: Context, value: Any) -> list[Operand]:
    """It also puts the arrays that the kernel makes in the order in which `value` holds them."""
    builder = context.builder
    made: list[Param] = []
    numbers = _flatten(context, value, made)
    for param in builder.params:
        if param.made and param not in made:
            builder.location = context.made[param.value]
            context.fail(
                "an array of a run-time shape must be returned; or else take it as a lab.output argument"
            )
    builder.params = [param for param in builder.params if not param.made]
    for param in made:
        name = unused("result", {other.name for other in builder.params})
        builder.params.append(replace(param, name=name))
        for own in (param.value, *param.shape):
            builder.names[own.id] = name + builder.names[own.id].removeprefix(param.name)
    return numbers


def _flatten(context: Context, value: Any, made: list[Param]) -> list[Operand]:
    if value is None or value is UNBOUND:
        return []
    if isinstance(value, ArrayRef) and value.argument in context.written and value.stored is None:
        return []  # Every buffer is returned anyway.
    if isinstance(value, ArrayRef) and value.pointer in context.made and value.stored is None:
        param = next(param for param in context.builder.params if param.value == value.pointer)
        if param in made:
            context.fail("an array of a run-time shape is returned twice; return a copy of it")
        if len(value.shape) == param.rank:
            made.append(param)
            return []
    if isinstance(value, tuple | ArrayRef | Stream):
        return [leaf for item in sequences.unpack(context, value) for leaf in _flatten(context, item, made)]
    number = scalar(context, columns.element(context.variables, value))
    return [to_kind(context, number, max(number.kind, Kind.WEAK)).operand]
