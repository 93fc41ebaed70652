"""Arrays that do not depend on a run-time number. They are real ndarrays, until the kernel reads or writes one.

Reading at a run-time index makes a table. Writing at run time starts the pass again, with the array in the
kernel's memory from the place where it is made.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import SideEffect
from poseidon_lab.frontends.partial.values import Array, Buffer, Site
from poseidon_lab.ir.types import Array as NDArray
from poseidon_lab.ir.values import Operand

# A table is spelled out in the IR, in saved studies and in printed source. This bounds their size.
_MAX_TABLE_ELEMENTS = 65536


@dataclass
class _Origin:
    """Where a fixed array was made. It holds the array, so that no other takes its id."""

    array: NDArray
    site: Site
    # This is `PassContext.forks` at that time, or None once the kernel has a view of the array.
    forks: int | None


def owner(array: NDArray) -> NDArray:
    """Return the array whose memory this one views."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def note_origin(context: PassContext, array: NDArray) -> bool:
    """Note that the present expression gave this array, and return whether it has made the array's memory."""
    base = owner(array)
    if id(base) in context.array_origins or array in context.outside or base in context.outside:
        return False
    context.array_origins[id(base)] = _Origin(base, context.site, context.forks)
    return True


def note_outside(context: PassContext, value: Any) -> None:
    if isinstance(value, np.ndarray) and id(owner(value)) not in context.array_origins:
        context.outside.add(owner(value))


def can_write_now(context: PassContext, array: NDArray) -> bool:
    """Whether a write of fixed values can simply be done, since every path that knows the array passes here."""
    origin = context.array_origins.get(id(owner(array)))
    return origin is not None and origin.forks == context.forks


def make_writable(context: PassContext, array: NDArray) -> NoReturn:
    origin = context.array_origins.get(id(owner(array)))
    if origin:
        context.decide(context.decisions.writable, origin.site)
    raise SideEffect(
        "this writes to an array from outside the function; pass the array as an argument", context.calls
    )


def as_run_time(context: PassContext, array: NDArray) -> Array:
    """Return a run-time array with the elements that the fixed one has now."""
    if type(array) is not np.ndarray:
        context.fail(f"a {type(array).__name__} cannot be combined with run-time numbers")
    numbers.kind_for(context, array.dtype)
    origin = context.array_origins.get(id(owner(array)))
    if origin:
        origin.forks = None
    buffer = Buffer(
        array.shape, array.dtype, original=array, contents=array.flatten(), made_at=context.clock()
    )
    assert buffer.contents is not None
    raw = buffer.contents.view(np.uint8).reshape(array.size, array.itemsize)
    if (raw == raw[:1]).all():
        number = numbers.as_number(context, buffer.contents[0] if array.size else array.dtype.type(0))
        buffer.formula = lambda index: number
    context.has_reordered_axes |= array.ndim > 1 and not array.flags.c_contiguous
    return Array(buffer, array.shape)


def element(buffer: Buffer, offset: int) -> Any:
    assert buffer.contents is not None
    return buffer.contents[offset]


def table(context: PassContext, buffer: Buffer) -> Operand:
    """Emit the table of a fixed array's elements in the entry block, and return its pointer."""
    contents = buffer.contents
    assert contents is not None and buffer.original is not None
    if contents.size > _MAX_TABLE_ELEMENTS:
        origin = context.array_origins.get(id(owner(buffer.original)))
        if origin:
            context.decide(context.decisions.computed, origin.site)
        context.fail(f"a constant array may have {_MAX_TABLE_ELEMENTS:,} elements; pass it as an argument")
    if contents.dtype.kind == "c":
        contents = contents.view(np.finfo(contents.dtype).dtype)
    elif contents.dtype.kind != "f":
        contents = contents.astype(np.int64)
    type_ = numbers.kind_for(context, contents.dtype).type
    with context.in_block(context.builder.entry):
        buffer.pointer = context.builder.table(type_, contents.tolist())
    return buffer.pointer
