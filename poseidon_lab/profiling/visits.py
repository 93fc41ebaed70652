"""Counts how often each block runs, without running the arithmetic on which no branch depends."""

from collections.abc import Mapping

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.dead_loops import without_unread_stores
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Branch, Instr, Return, Terminator, Tick
from poseidon_lab.ir.nests import LoopNest, skip
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, integer
from poseidon_lab.profiling.metering import VISITS, work_of
from poseidon_lab.targets.cpu.nests.hoisting import with_integers_hoisted
from poseidon_lab.targets.cpu.nests.ranges import RangeLoop, range_loops
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute


def mean_visits(function: Function, points: Points, most_work: int = 2**62) -> tuple[dict[int, float], float]:
    """Return how often each block runs in an average call, and that call's work. Past the limit, the kernel stops."""
    program = CpuProgram(_counting(function), optimize=False, obeys_steps=True)
    counters = np.zeros((1, len(function.blocks)), np.int64)
    *_, counts = execute(program, Points(points.count, {**points.arrays, VISITS: counters}), most_work)
    visits = counts.mean(axis=0)
    work = float(visits @ [work_of(block) for block in function.blocks])
    return dict(zip(function.block, visits.tolist())), work


def _counting(function: Function) -> Function:
    """Return the function's branches and checks, with a last buffer in which each block's visits are counted."""
    steering = _steering(function)
    builder = Builder.editing(steering)
    counters = builder.param(VISITS, I64, rank=1, written=True).value
    loops = range_loops(steering)
    positions = {label: position for position, label in enumerate(function.block)}

    def count(label: int, visits: Operand) -> None:
        builder.tick(builder.operation("imul", visits, integer(work_of(function.block[label]))))
        place = integer(positions[label])
        builder.store(counters, place, builder.operation("iadd", builder.load(I64, counters, place), visits))

    def count_nest(loop: RangeLoop, entries: Operand) -> None:
        length = builder.operation("isub", loop.limit, loop.start)
        length = builder.operation("select", builder.operation("gt", length, integer(0)), length, integer(0))
        passes = builder.operation("imul", entries, length)
        count(loop.header, builder.operation("iadd", passes, entries))
        left = set(loop.blocks) - {loop.header}
        for label in steering.block:
            if label in left and label in loops:
                count_nest(loops[label], passes)
                left -= loops[label].blocks
            elif label in left:
                count(label, passes)

    idle = _idle_nests(steering, loops)
    for label in steering.block:
        builder.current = label
        terminator = builder.blocks[label].pop()
        count(label, integer(1))
        for loop in idle:
            if loop.before == label:
                count_nest(loop, integer(1))
        builder.append(terminator)
    for loop in idle:
        skip(builder, LoopNest(steering, loop.header))
    return builder.finish(function.name, function.results)


def _steering(function: Function) -> Function:
    """Return the function with the same blocks, and only the instructions that its branches and checks need."""

    def returning_zeros(instr: Instr) -> list[Instr]:
        if isinstance(instr, Return):
            return [instr.with_args(Const(0.0, result.type) for result in instr.args)]
        return [instr]

    arrays = [instr.value for instr in function.instructions() if isinstance(instr, Alloca)]
    arrays += [buffer.value for buffer in function.buffers]
    return with_integers_hoisted(without_unread_stores(function.map_instructions(returning_zeros), arrays))


def _idle_nests(function: Function, loops: Mapping[int, RangeLoop]) -> list[RangeLoop]:
    """List the outermost nests that do nothing but count, over ranges that are known as they begin."""
    found: list[RangeLoop] = []
    for outer in loops.values():
        if any(outer.header in each.blocks for each in found):
            continue
        nest = LoopNest(function, outer.header)
        inner = [loop for loop in loops.values() if loop.header in outer.blocks]
        has_effect = any(each.has_effect and not isinstance(each, Tick | Terminator) for each in nest.instrs)
        has_other_branches = sum(isinstance(each, Branch) for each in nest.instrs) > len(inner)
        is_rectangular = nest.values.isdisjoint(bound for loop in inner for bound in (loop.start, loop.limit))
        if is_rectangular and not has_effect and not has_other_branches and not nest.obstacle:
            found.append(outer)
    return found
