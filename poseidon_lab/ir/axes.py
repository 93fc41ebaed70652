"""Flat arrays that take their inputs with several axes, as C's `double a[3][4]` does."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

from poseidon_lab.ir.function import Block, Function, Value
from poseidon_lab.ir.instructions import IntegerOperation
from poseidon_lab.ir.types import I64


def with_axes(function: Function, ranks: Mapping[str, int]) -> Function:
    """Indices are flat already, so only each array's length changes: to the product of its new extents."""
    ids, params, lengths = itertools.count(function.next_id), [], []
    names = dict(function.names)
    for param in function.params:
        if param.rank == 1 and not param.extent and ranks.get(param.name, 0) > 1:
            shape = tuple(Value(next(ids), I64) for _ in range(ranks[param.name]))
            products = [shape[0], *(Value(next(ids), I64) for _ in shape[2:]), param.shape[0]]
            lengths += [
                IntegerOperation("imul", (a, b), result)
                for a, b, result in zip(products, shape[1:], products[1:])
            ]
            names |= {extent.id: f"{param.name}_len{axis}" for axis, extent in enumerate(shape)}
            param = replace(param, shape=shape)
        params.append(param)
    if not lengths:
        return function
    entry, *rest = function.blocks
    return replace(
        function,
        names=names,
        params=tuple(params),
        blocks=(Block(entry.label, (*lengths, *entry.instrs)), *rest),
    )
