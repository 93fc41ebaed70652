"""The copies by which one array stands for several, where paths meet, and the aliasing that they lose."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays, integers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, creation, memory
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.sizes import Shape
from poseidon_lab.frontends.partial.values import Array, Buffer

# This is a buffer, and the buffers that were copied into it on the different paths.
Copies: TypeAlias = tuple[Buffer, Sequence[Buffer]]
_OTHER_SHAPE = "an array has different shapes on different paths"


def live_objects(context: Interpreter, *values: Any) -> list[Any]:
    """Return all the objects that the values and the variables of the calls in progress can reach."""
    scopes = [scope for frame in context.stack for scope in (*frame.scopes, frame.yielded)]
    return list(context.heap.reachable([*values, *scopes, *context.held]))


def room_for(arrays: Sequence[Any]) -> Shape | None:
    """Return a shape that is known before the kernel runs and that holds each of the arrays, if there is one."""
    room = []
    for extents in zip(*(array.shape for array in arrays)):
        bounds = [sizes.given_bound(extent) for extent in extents]
        if None in bounds:
            return None
        room.append(functools.reduce(sizes.maximum, [bound for bound in bounds if bound is not None]))
    return tuple(room)


def copy_into(context: Interpreter, target: Array, value: Any) -> Buffer:
    """Emit the copy of an array into the one that stands for it, and return the buffer that was copied."""
    source = value if isinstance(value, Array) else creation.as_array(context, value)
    for extent, expected in zip(source.shape, target.shape):
        if extent != expected:
            operands = integers.emit(context, extent), integers.emit(context, expected)
            context.builder.check(context.builder.operation("eq", *operands), _OTHER_SHAPE)
    memory.fill(context, target, lambda index: memory.read(context, source, index))
    target.buffer.merged_from.add(source.buffer)
    return source.buffer


def origins(buffer: Buffer) -> set[Buffer]:
    """Return the buffer, and all those that it may stand for."""
    found = set()
    pending = [buffer]
    while pending:
        each = pending.pop()
        if each not in found:
            found.add(each)
            pending += each.merged_from
    return found


def _note_shared_containers(context: Interpreter, live: Sequence[Any]) -> None:
    """Forbid changes to a merged list or object if Python has another name for it, which would not see them."""
    live_ids = set(map(id, live))
    first_copies: dict[int, int] = {}
    for original, copy in context.rebuilt:
        first_copy = first_copies.setdefault(id(original), id(copy))
        if id(original) in live_ids or id(original) in context.merged_containers or first_copy != id(copy):
            context.merged_containers |= {id(original), id(copy), first_copy}
    context.rebuilt.clear()


def note_aliases(context: Interpreter, copies: Sequence[Copies], live: Sequence[Any]) -> None:
    """Note which merged arrays and containers may, in Python, be one that still has another name."""
    named_owners = {id(fixed_arrays.owner(each)) for each in live if isinstance(each, np.ndarray)}
    named = {each.buffer for each in live if isinstance(each, Array)}

    def is_named(array: Any) -> bool:
        owner = fixed_arrays.owner(array)
        return id(owner) in named_owners or owner in context.outside

    _note_shared_containers(context, live)
    since = context.clock()
    copied_into: dict[Buffer, Buffer] = {}
    for merged, sources in copies:
        for source in sources:
            if source.original is not None and is_named(source.original):
                merged.copied_from.append(source.original)
            merged.copied_from += source.copied_from
            if source.argument or source in named:
                aliasing.may_alias(merged, source, since)
            for alias in list(source.possible_aliases):
                aliasing.may_alias(merged, alias, since)
            if source in copied_into:
                aliasing.may_alias(merged, copied_into[source], since)
            copied_into[source] = merged
