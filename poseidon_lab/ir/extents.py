"""The extents of the arrays that a kernel makes, as small expression trees of plain data.

An extent is one of these:

    3                   a fixed number
    ("a", 1)            the extent of the argument `a` along its axis 1
    ("n", None)         the value of the integer argument `n`
    ("+", left, right)  an operation from `OPERATIONS` on two other extents
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Extent: TypeAlias = "int | tuple[str, int | None] | tuple[str, Extent, Extent]"


def _floor_division(dividend: int, divisor: int) -> int:
    """Divide, but give 0 for a divisor of 0. The kernel's own check then stops it, and says where."""
    return dividend // divisor if divisor else 0


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": _floor_division,
    "min": min,
    "max": max,
}


def evaluate(extent: Extent, shapes: Mapping[str, tuple[int, ...]], integers: Mapping[str, int]) -> int:
    """Return the extent's value, which may be negative, given the arguments' shapes and values by their names."""
    if isinstance(extent, int):
        return extent
    if len(extent) == 2:
        argument, axis = extent
        return integers[argument] if axis is None else shapes[argument][axis]
    op, left, right = extent
    return OPERATIONS[op](evaluate(left, shapes, integers), evaluate(right, shapes, integers))


def integer_arguments(extent: Extent) -> list[str]:
    """Name the integer arguments whose values the extent depends on."""
    if isinstance(extent, int):
        return []
    if len(extent) == 2:
        argument, axis = extent
        return [argument] if axis is None else []
    _, left, right = extent
    return [*integer_arguments(left), *integer_arguments(right)]


def read_extent(data: Any) -> Extent:
    """Read an extent from JSON data, in which its tuples are lists."""
    if isinstance(data, int):
        return data
    if len(data) == 2:
        argument, axis = data
        return str(argument), None if axis is None else int(axis)
    op, left, right = data
    if op not in OPERATIONS:
        raise ValueError(f"An extent has the unknown operation {op!r}.")
    return str(op), read_extent(left), read_extent(right)
