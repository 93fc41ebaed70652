"""Buffers that are apart in the kernel and may be one array in Python, and what a write to one of them means.

After such a write the other's elements are in doubt, and reading them is an obstacle.
"""

from typing import NoReturn

from poseidon_lab.frontends.partial import integers
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import Restart
from poseidon_lab.frontends.partial.values import Array, Buffer, Order

_DOUBTFUL_ALIAS = (
    "an array is written, and whether another name shares its memory depends on the path taken or on its strides; "
    "copy it first"
)


def check_is_known(context: PassContext, buffer: Buffer) -> None:
    if buffer.is_in_doubt:
        write = f"line {buffer.doubted_at.line}" if buffer.doubted_at else "an earlier line"
        cause = (
            f"whether this reads the array that {write} writes depends on the path taken or on its strides"
        )
        integers.needs_fixed_values(context, f"{cause}; copy that array first")


def rely_on_order(context: PassContext, buffer: Buffer) -> None:
    """Have the drop-in check whatever makes NumPy hold the buffer in row-major order."""
    if buffer.argument:
        context.contiguous_arguments.add(buffer.argument)
    elif buffer.order is Order.AS_ARGUMENTS:
        context.needs_row_major_arguments = True


def has_written(context: PassContext, array: Array) -> None:
    """Note a write, after which formulas that read the array are out of date, and its possible aliases unknown."""
    array.buffer.written_at = context.clock()
    for alias, since in array.buffer.possible_aliases.items():
        # Code that has been emitted may read the alias in a later iteration of a loop, and so may the caller.
        is_in_newer_loop = any(loop.opened_at >= since for loop in context.loops)
        if alias.argument or is_in_newer_loop:
            refuse_alias(context)
        alias.is_in_doubt = True
        alias.doubted_at = context.builder.location


def refuse_alias(context: PassContext) -> NoReturn:
    """Fail because a possible alias is written, unless running a loop's first iteration ahead of it may help."""
    for loop in reversed(context.loops):
        if loop.plan and not loop.plan.peeled:
            loop.plan.peeled = 1
            raise Restart
    integers.needs_fixed_values(context, _DOUBTFUL_ALIAS)


def may_alias(first: Buffer, second: Buffer, since: int) -> None:
    """Note that from this time on, two buffers of the kernel may be one array in Python."""
    for other in [second, *second.possible_aliases]:
        if other is not first:
            first.possible_aliases.setdefault(other, since)
            other.possible_aliases.setdefault(first, since)


def depends_on(buffer: Buffer, source: Buffer) -> bool:
    """Whether an element of `buffer` may be read from `source`."""
    seen = set()
    pending = [buffer]
    while pending:
        each = pending.pop()
        if each not in seen:
            seen.add(each)
            pending += each.sources
    return source in seen
