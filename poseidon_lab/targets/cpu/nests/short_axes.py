"""Makes a version of a kernel for the short last axes that its example had, such as the coordinates of points.

A loop along such an axis is too short for SIMD code, and keeps the loop round it from being the innermost. In this
version it is unrolled. A test at the entry sends all other calls to the general code.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Instr, Jump, Load, Store
from poseidon_lab.ir.scalar_replacement import without_small_arrays
from poseidon_lab.ir.values import Operand, Value, integer
from poseidon_lab.targets.cpu.nests.copying import copied
from poseidon_lab.targets.cpu.nests.integers import Integers
from poseidon_lab.targets.cpu.nests.ranges import RangeLoop, instructions_in, range_loops

# A loop is unrolled up to so many passes, and up to so many instructions in all.
_MOST_PASSES = 8
_MOST_INSTRUCTIONS = 400


def short_extents(function: Function) -> dict[Value, Operand]:
    """Return the example's length for each last axis that was short."""
    return {param.shape[-1]: integer(param.short_axis) for param in function.params if param.short_axis}


def unrolled(function: Function) -> Function:
    """Unroll the innermost loops that have a few passes, and keep small local arrays in variables."""
    while found := _short_loop(function):
        function = _without_loop(function, *found)
    integers = Integers(function, (), function.entry_block.label)

    def with_constants(instr: Instr) -> list[Instr]:
        if isinstance(instr, Load | Store) and isinstance(index := integers.of(instr.index), int):
            return [instr.with_args([instr.pointer, integer(index), *instr.args[2:]])]
        if isinstance(instr, Alloca) and isinstance(length := integers.of(instr.length), int):
            return [replace(instr, args=(), count=max(length, 1))]
        return [instr]

    return passes.simplify(without_small_arrays(function.map_instructions(with_constants)))


def _short_loop(function: Function) -> tuple[RangeLoop, range] | None:
    bodies = cfg.loops(function)
    integers = Integers(function, (), function.entry_block.label)
    for loop in range_loops(function).values():
        start, limit = integers.of(loop.start), integers.of(loop.limit)
        if len(loop.blocks & bodies.keys()) > 1 or not isinstance(start, int) or not isinstance(limit, int):
            continue
        instrs = instructions_in(function, loop.blocks)
        is_short = limit - start <= _MOST_PASSES and (limit - start) * len(instrs) <= _MOST_INSTRUCTIONS
        if is_short and not any(isinstance(instr, Alloca) for instr in instrs):
            return loop, range(start, limit)
    return None


def _without_loop(function: Function, loop: RangeLoop, counters: range) -> Function:
    builder = Builder.editing(function)
    phis = function.block[loop.header].phis
    carried: dict[Operand, Operand] = {phi.value: phi.operand_from(loop.before) for phi in phis}
    last = loop.before
    for counter in counters:
        carried[loop.counter] = integer(counter)
        copy = copied(builder, function, loop.blocks - {loop.header}, {loop.header: last}, carried)
        builder.blocks[last][-1] = Jump(target=copy.labels[loop.body])
        carried = {phi.value: copy.of(phi.operand_from(loop.latch)) for phi in phis}
        last = copy.labels[loop.latch]
    builder.blocks[last][-1] = Jump(target=loop.after)
    builder.rename_predecessor(loop.after, loop.header, last)
    final = {phi.value: carried[phi.value] for phi in phis}
    return passes.replace_values(builder.finish(function.name, function.results), final)


def either(special: Function, general: Function, extents: Mapping[Value, Operand]) -> Function:
    """Return the function that runs `special` if the extents have these values, and `general` otherwise."""
    builder = Builder.editing(general)
    builder.entry = builder.current
    tests = [builder.operation("eq", extent, length) for extent, length in extents.items()]
    copy = copied(builder, special, special.block, {}, {})
    all_hold = functools.reduce(lambda left, right: builder.operation("and", left, right), tests)
    builder.branch_to(all_hold, copy.labels[special.entry_block.label], general.entry_block.label)

    builder.current = builder.new_block()
    exits = [copy.labels[special.exit_block.label], general.exit_block.label]
    for label in exits:
        builder.blocks[label][-1] = Jump(target=builder.current)
    results = zip(map(copy.of, special.returned), general.returned)
    builder.ret(*[builder.phi(dict(zip(exits, pair))) for pair in results])
    return builder.finish(general.name, general.results)
