"""Cuts the loops over long vectors into strips, which fusion can then treat as it does the rows of a matrix."""

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.values import integer
from poseidon_lab.targets.cpu.nests.integers import Integers, along, emit, emit_extreme
from poseidon_lab.targets.cpu.nests.ranges import (
    RangeLoop,
    accesses_in,
    following,
    is_used_after,
    range_loops,
)

# A few strips of this length fit the first-level cache, and each is long enough to hide the start of its loop.
_LENGTH = 512


def with_strips(function: Function) -> Function:
    """Cut each pair of neighbouring maps over vectors of which the second touches an array that the first does."""
    loops = range_loops(function)
    bodies = cfg.loops(function)
    predecessors = cfg.predecessors(function)
    innermost = [loop for loop in loops.values() if len(loop.blocks & bodies.keys()) == 1]
    maps = {loop.header: loop for loop in innermost if _maps_vectors(function, loop)}
    chosen: dict[int, None] = {}
    for first in maps.values():
        _, second = following(function, first, maps, predecessors)
        if second and not _arrays(function, first).isdisjoint(_arrays(function, second)):
            chosen |= dict.fromkeys([first.header, second.header])
    for header in chosen:
        function = _in_strips(function, range_loops(function)[header])
    return function


def _arrays(function: Function, loop: RangeLoop) -> set[object]:
    return {access.pointer for access in accesses_in(function, loop)}


def _maps_vectors(function: Function, loop: RangeLoop) -> bool:
    """Whether the loop carries nothing, may be long, and writes consecutive elements that are no row of a matrix."""
    if len(function.block[loop.header].phis) > 1 or loop.start != integer(0) or is_used_after(function, loop):
        return False
    integers = Integers(function, (), loop.header)
    if isinstance(limit := integers.of(loop.limit), int) and limit <= _LENGTH:
        return False
    lines = [along(integers.of(access.index), loop.counter) for access in accesses_in(function, loop)]
    return all(stride in (0, 1) and isinstance(rest, int) for stride, rest in lines)


def _in_strips(function: Function, loop: RangeLoop) -> Function:
    builder = Builder.editing(function)
    length = integer(_LENGTH)
    builder.current = loop.before
    builder.blocks[loop.before].pop()
    # Loops whose limits are known to be equal get one count of strips, once equal values have been shared.
    limit = Integers(function, (), loop.header).of(loop.limit)
    strips = builder.operation("idiv", emit(builder, limit + _LENGTH - 1), length)

    outer = builder.enter_new_block()
    strip = builder.phi({loop.before: integer(0)})
    body = builder.new_block()
    builder.branch_to(builder.operation("lt", strip, strips), body, loop.after)
    builder.rename_predecessor(loop.after, loop.header, outer)
    builder.current = body
    offset = builder.operation("imul", strip, length)
    count = emit_extreme(builder, "lt", builder.operation("isub", loop.limit, offset), length)
    builder.jump(loop.header)

    latch = builder.current = builder.new_block()
    builder.extend_phi(outer, strip, builder.operation("iadd", strip, integer(1)))
    builder.jump(outer)

    builder.current = loop.header
    builder.blocks[loop.header] = []
    place = builder.phi({body: integer(0)})
    inner_body = builder.new_block()
    builder.branch_to(builder.operation("lt", place, count), inner_body, latch)
    builder.current = inner_body
    position = builder.operation("iadd", offset, place)
    builder.jump(loop.body)
    builder.current = loop.latch
    jump = builder.blocks[loop.latch].pop()
    builder.extend_phi(loop.header, place, builder.operation("iadd", place, integer(1)))
    builder.append(jump)
    builder.rename_predecessor(loop.body, loop.header, inner_body)
    return passes.replace_values(builder.finish(function.name, function.results), {loop.counter: position})
