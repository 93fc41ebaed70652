"""Tests at run time that arrays lie apart, where the new code relies on it and the signature does not promise it.

A C function is not told its arrays' lengths. They are found by a dry run, which only works out the indices.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.frontends.llvm.llvm_types import scalar_type
from poseidon_lab.frontends.llvm.rereading import Place
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.dead_branches import without_dead_branches
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Instr, Load, Return, Store
from poseidon_lab.ir.scalar_replacement import without_small_arrays
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, integer
from poseidon_lab.patches.c import places
from poseidon_lab.patches.c.slots import variables_of
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.tokens import CannotPatch


def pairs_that_may_overlap(source: Source) -> list[tuple[Param, Param]]:
    """Return the pairs of arrays, of which at least one is written, for which a caller may pass the same memory."""
    where = source.reading.places
    body = passes.without_checks(source.reading.body)
    arrays = [
        param for param in body.params if param.rank and param.name in where and body.users[param.value]
    ]
    return [
        (first, second)
        for first, second in itertools.combinations(arrays, 2)
        if (first.written or second.written) and places.may_overlap(where[first.name], where[second.name])
    ]


def keeps_accesses(source: Source, function: Function) -> bool:
    """Whether the function reads and writes its arguments' arrays in the order in which the source does."""
    return _accesses(function) == _accesses(passes.without_checks(source.reading.body))


def _accesses(function: Function) -> list[tuple[str, Operand, int]]:
    """List the accesses to arguments, each with the number of the innermost loop that holds it."""
    arrays = {param.value for param in function.params}
    loops = list(cfg.loops(function).values())
    accesses: list[tuple[str, Operand, int]] = []
    for block in function.blocks:
        loop = max((number for number, body in enumerate(loops) if block.label in body), default=-1)
        for instr in block.instrs:
            if isinstance(instr, Load | Store) and instr.pointer in arrays:
                accesses.append((instr.op, instr.pointer, loop))
    return accesses


def dry_run(function: Function, arrays: Sequence[Param]) -> Function:
    """Return a function that gives, for each array, one more than the highest index that `function` uses in it."""
    held = {value.id: variables_of(function, value) for value in function.home}
    names = {number: variables[0][0] for number, variables in held.items() if variables}
    function = passes.without_checks(replace(function, names=names))
    builder = Builder.extending(function)
    values = {param.name: param.value for param in function.params}
    fixed: dict[Operand, Operand] = {}
    for array in arrays:
        indices = [
            user.index for user in function.users[values[array.name]] if isinstance(user, Load | Store)
        ]
        constants = [int(index.value) for index in indices if isinstance(index, Const)]
        if len(constants) == len(indices):
            fixed[values[array.name]] = integer(max(constants, default=-1) + 1)
    cells: dict[Operand, Operand] = {}

    def visit(instr: Instr) -> None:
        for array in arrays:
            if values[array.name] not in cells and values[array.name] not in fixed:
                cells[values[array.name]] = builder.alloca(I64, 1)
                builder.name(cells[values[array.name]], f"{array.name}_used")
        if isinstance(instr, Load | Store) and instr.pointer in cells:
            longest = builder.load(I64, cells[instr.pointer], integer(0))
            is_inside = builder.operation("lt", instr.index, longest)
            longer = builder.operation("iadd", instr.index, integer(1))
            builder.store(
                cells[instr.pointer], integer(0), builder.operation("select", is_inside, longest, longer)
            )
        if isinstance(instr, Return):
            pointers = [values[array.name] for array in arrays]
            builder.ret(*(fixed.get(each) or builder.load(I64, cells[each], integer(0)) for each in pointers))
        elif not isinstance(instr, Store) or instr.pointer not in values.values():
            builder.append(instr)

    builder.copy(function, visit)
    result = without_dead_branches(without_small_arrays(builder.finish(function.name, [I64] * len(arrays))))
    if any(result.users[buffer.value] for buffer in result.buffers):
        raise CannotPatch(
            "it is right only for arrays that do not overlap, and their lengths depend on what the function writes. "
            "If they never overlap, declare the pointers restrict"
        )
    return result


def overlap_test(first: Place, first_length: str, second: Place, second_length: str) -> str:
    """Spell the condition that two arrays of these lengths share memory."""

    def starts_inside(one: Place, other: Place, length: str) -> str:
        start, other_start = (f"(uintptr_t){places.address(place)}" for place in (one, other))
        return f"{start} - {other_start} < (uintptr_t){length} * {scalar_type(other.view).size}"

    return f"{starts_inside(first, second, second_length)} || {starts_inside(second, first, first_length)}"
