"""Shortens the code that only fills arrays."""

import itertools
from collections.abc import Container

from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Instr, Store
from poseidon_lab.ir.values import Const, Operand, integer

# Fewer stores take no more lines than a loop.
_LEAST_STORES = 4


def without_unread_arrays(function: Function) -> Function:
    """Remove the local arrays that are only written, of which a compiler would warn."""
    while True:
        arrays = [instr.value for instr in function.instructions() if isinstance(instr, Alloca)]
        unread = {array for array in arrays if all(isinstance(user, Store) for user in function.users[array])}
        if not unread:
            return function
        function = passes.tidy(_without_stores(function, unread))


def _without_stores(function: Function, arrays: Container[Operand]) -> Function:
    return function.map_instructions(
        lambda instr: [] if isinstance(instr, Store) and instr.pointer in arrays else [instr]
    )


def with_fill_loops(function: Function) -> Function:
    """Turn each run of stores that fills an array with one constant into a loop."""
    # Equal instructions may stand in several places, so they are told apart by identity.
    counts: dict[int, int] = {}
    for block in function.blocks:
        for filled, group in itertools.groupby(block.instrs, _array_and_constant):
            stores = list(group)
            is_in_order = filled and all(store.args[1] == integer(i) for i, store in enumerate(stores))
            if is_in_order and len(stores) >= _LEAST_STORES:
                counts |= dict.fromkeys(map(id, stores), len(stores))
    builder = Builder.extending(function)

    def visit(instr: Instr) -> None:
        if id(instr) not in counts or not isinstance(instr, Store):
            builder.append(instr)
        elif instr.index == integer(0):
            with builder.counting(integer(counts[id(instr)])) as index:
                builder.store(instr.pointer, index, instr.stored)

    builder.copy(function, visit)
    return builder.finish(function.name, function.results)


def _array_and_constant(instr: Instr) -> object:
    return (
        (instr.pointer, instr.stored)
        if isinstance(instr, Store) and isinstance(instr.stored, Const)
        else None
    )
