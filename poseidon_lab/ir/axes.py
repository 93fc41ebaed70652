"""Gives several axes to a flat array argument whose inputs have them, as the inputs of C's `double a[3][4]` do."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Instr, IntegerOperation
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Value


def with_axes(function: Function, ranks: Mapping[str, int]) -> Function:
    """Give each flat array of unknown length the number of axes that `ranks` has for its name.

    Indices are flat already, so only the array's length changes: it becomes the product of the new extents.
    """
    new_integers = (Value(number, I64) for number in itertools.count(function.next_id))
    names = dict(function.names)
    params = []
    prologue: list[Instr] = []
    for param in function.params:
        rank = ranks.get(param.name, 0)
        is_flat_of_unknown_length = param.rank == 1 and not param.extent
        if is_flat_of_unknown_length and rank > 1:
            (length,) = param.shape
            extents = tuple(next(new_integers) for _ in range(rank))
            prologue += _multiplications(extents, length, new_integers)
            names |= {extent.id: f"{param.name}_len{axis}" for axis, extent in enumerate(extents)}
            param = replace(param, shape=extents)
        params.append(param)
    if not prologue:
        return function
    entry, *other_blocks = function.blocks
    entry = Block(entry.label, (*prologue, *entry.instrs))
    return replace(function, names=names, params=tuple(params), blocks=(entry, *other_blocks))


def _multiplications(factors: Sequence[Value], result: Value, new_integers: Iterator[Value]) -> list[Instr]:
    """The instructions that define `result` as the product of two or more factors."""
    product, *middle, last = factors
    instrs: list[Instr] = []
    for factor in middle:
        instrs.append(IntegerOperation("imul", (product, factor), next(new_integers)))
        product = instrs[-1].value
    return [*instrs, IntegerOperation("imul", (product, last), result)]
