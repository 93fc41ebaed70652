"""Fuses neighbouring nests along their outer axes, so that a row is still in the cache when the second needs it.

Innermost loops stay apart: one that carries a sum would keep the other from running as SIMD code.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    CHECKED,
    WHILE_TICKS,
    Call,
    Check,
    Instr,
    Jump,
    Load,
    Operation,
    Phi,
    Store,
    Tick,
)
from poseidon_lab.ir.values import Operand, integer
from poseidon_lab.targets.cpu.nests.products import plain_products
from poseidon_lab.targets.cpu.nests.ranges import Integers, RangeLoop, along, instructions_in, range_loops

# An innermost loop that is fused with a nest runs one pass at a time. That costs little up to this many operations.
_MOST_OPERATIONS_FOR_A_ROW = 8
# Each fusion analyses the function anew, so this bounds the time that a kernel with very many loops takes to compile.
_MOST_FUSIONS = 64


def with_rows_fused(function: Function) -> Function:
    products = len(plain_products(function))
    tried: set[tuple[int, int]] = set()
    for _ in range(_MOST_FUSIONS):
        # A product's own tiles save far more than fusion would.
        keeping = (each for each in _fusions(function, tried) if len(plain_products(each)) >= products)
        fused = next(keeping, None)
        if fused is None:
            break
        function = fused
    return function


def _fusions(function: Function, tried: set[tuple[int, int]]) -> Iterator[Function]:
    """Yield the function with one more pair of loops fused, for each pair of headers that has not been tried.

    Later pairs come first, so that the loop which clears a product's result joins the product, and no earlier loop.
    """
    loops = range_loops(function)
    predecessors = cfg.predecessors(function)
    for first in reversed(loops.values()):
        between = _straight_path(function, first.after, predecessors)
        last = function.block[between[-1]].terminator if between else None
        if not isinstance(last, Jump) or last.target not in loops or (first.header, last.target) in tried:
            continue
        second = loops[last.target]
        if second.before != between[-1]:
            continue
        tried.add((first.header, second.header))
        moved = [instr for label in between for instr in function.block[label].instrs[:-1]]
        is_wanted = _pays(function, first, second, loops) and _may_go_ahead(function, moved, first, second)
        if is_wanted and _keeps_dependences(function, first, second, loops):
            yield _fused(function, first, second, moved)


def _straight_path(function: Function, label: int, predecessors: Mapping[int, list[int]]) -> list[int]:
    """List the blocks from this one on, up to a branch or to a block in which paths meet."""
    path = []
    while len(predecessors[label]) == 1:
        path.append(label)
        last = function.block[label].terminator
        if not isinstance(last, Jump):
            break
        label = last.target
    return path


def _accesses(function: Function, loop: RangeLoop) -> list[Load | Store]:
    return [instr for instr in instructions_in(function, loop.blocks) if isinstance(instr, Load | Store)]


def _pays(function: Function, first: RangeLoop, second: RangeLoop, loops: Mapping[int, RangeLoop]) -> bool:
    """Whether the two share an array, and fusing them takes no important loop away from the vectorizer."""
    arrays = [{access.pointer for access in _accesses(function, loop)} for loop in (first, second)]
    innermost = [loop for loop in (first, second) if len(loop.blocks & loops.keys()) == 1]
    if arrays[0].isdisjoint(arrays[1]) or len(innermost) == 2:
        return False
    instrs = [instr for loop in innermost for instr in instructions_in(function, loop.blocks)]
    return sum(isinstance(instr, Operation) for instr in instrs) <= _MOST_OPERATIONS_FOR_A_ROW


def _may_go_ahead(function: Function, moved: Sequence[Instr], first: RangeLoop, second: RangeLoop) -> bool:
    """Whether the code between the loops may run before the first, and the second may start before the first ends."""
    in_first = instructions_in(function, first.blocks)
    in_second = instructions_in(function, second.blocks)
    if any(isinstance(instr, Call) for instr in [*in_first, *moved, *in_second]):
        return False
    defined: set[Operand | None] = {instr.result for instr in in_first}
    if any(not defined.isdisjoint(instr.args) for instr in [*moved, *in_second]):
        return False
    touched = {access.pointer for access in _accesses(function, first)}
    written = {instr.pointer for instr in in_first if isinstance(instr, Store)}
    for instr in moved:
        if isinstance(instr, Phi) or (isinstance(instr, Load) and instr.pointer in written):
            return False
        if isinstance(instr, Store) and instr.pointer in touched:
            return False
    # A caller may rely on its arrays being unchanged if the first loop stops the kernel.
    callers = {param.value for param in function.params if not param.made}
    writes_early = any(isinstance(each, Store) and each.pointer in callers for each in [*moved, *in_second])
    return not (writes_early and any(map(_may_fail, in_first)))


def _may_fail(instr: Instr) -> bool:
    is_endless = isinstance(instr, Tick) and instr.steps == integer(WHILE_TICKS)
    return is_endless or isinstance(instr, Check) or CHECKED in instr.flags


def _keeps_dependences(
    function: Function, first: RangeLoop, second: RangeLoop, loops: Mapping[int, RangeLoop]
) -> bool:
    """Whether the ranges agree, and no pass of the second loop has a conflict with a later pass of the first."""
    integers = Integers(function, loops.values(), second.header)
    for ours, theirs in ((first.start, second.start), (first.limit, second.limit)):
        if integers.of(ours) != integers.of(theirs):
            return False
    for earlier, later in itertools.product(_accesses(function, first), _accesses(function, second)):
        if earlier.pointer != later.pointer or (isinstance(earlier, Load) and isinstance(later, Load)):
            continue
        stride, earlier_rest = along(integers.of(earlier.index), first.counter)
        later_stride, later_rest = along(integers.of(later.index), second.counter)
        if stride != later_stride or integers.varies_in(stride, first.blocks):
            return False
        if not _goes_forward(stride, earlier_rest):
            return False
        # The second loop stays short of where the next pass of the first begins.
        if not sizes.is_nonnegative(stride + earlier_rest - later_rest - 1):
            return False
    return True


def _goes_forward(stride: Size, rest: Size) -> bool:
    """Whether the stride is not negative. One such as n - 2 is not, once a place within the row is accessed."""
    return sizes.is_nonnegative(stride) or (
        sizes.is_nonnegative(rest) and sizes.is_nonnegative(stride - rest)
    )


def _fused(function: Function, first: RangeLoop, second: RangeLoop, moved: Sequence[Instr]) -> Function:
    """Let the first loop's header steer both bodies."""
    builder = Builder.editing(function)
    blocks = builder.blocks
    blocks[first.before][-1:-1] = moved
    blocks[first.latch][-1] = Jump(target=second.body)
    blocks[second.latch][-1] = Jump(target=first.header)
    builder.rename_predecessor(first.header, first.latch, second.latch)
    builder.rename_predecessor(second.body, second.header, first.latch)
    builder.rename_predecessor(second.after, second.header, first.header)
    header = blocks[first.header]
    header[:0] = [phi.relabelled({second.before: first.before}) for phi in function.block[second.header].phis]
    header[-1] = header[-1].relabelled({first.after: second.after})
    fused = builder.finish(function.name, function.results)
    return passes.replace_values(fused, {second.counter: first.counter})
