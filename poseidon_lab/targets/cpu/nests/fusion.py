"""Fuses neighbouring nests along their outer axes, so that a row is still in the cache when the second needs it.

Innermost loops stay apart: one that carries a sum would keep the other from running as SIMD code. The second nest may
lag some rows behind the first, as the copy of a stencil's results back into its array must.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    CHECKED,
    WHILE_TICKS,
    Call,
    Check,
    Computation,
    Instr,
    Jump,
    Load,
    Operation,
    Phi,
    Store,
    Tick,
)
from poseidon_lab.ir.values import Operand, integer
from poseidon_lab.targets.cpu.nests.integers import Integers, along
from poseidon_lab.targets.cpu.nests.products import plain_products
from poseidon_lab.targets.cpu.nests.ranges import (
    RangeLoop,
    accesses_in,
    following,
    instructions_in,
    is_used_after,
    range_loops,
)

# The second loop may lag, or be longer or shorter, by at most so many passes.
MOST_LAG = 4
# An innermost loop that is fused with a nest runs one pass at a time. That costs little up to this many operations.
_MOST_OPERATIONS_FOR_A_ROW = 8
# Each fusion analyses the function anew, so this bounds the time that a kernel with very many loops takes to compile.
_MOST_FUSIONS = 64


@dataclass(frozen=True)
class _Fusion:
    first: RangeLoop
    second: RangeLoop
    # The code between the two loops goes either ahead of both or behind both.
    ahead: Sequence[Instr]
    behind: Sequence[Instr]
    # The second loop's counter is so much less than the first's, and its limit so much greater.
    lag: int
    excess: int


def with_rows_fused(function: Function, *, may_lag: bool, keeps_sums_apart: bool = False) -> Function:
    """With `keeps_sums_apart`, a loop that threads could divide is not fused with one that carries a value."""
    products = _weight_of_products(function)
    tried: set[tuple[int, int]] = set()
    for _ in range(_MOST_FUSIONS):
        possible = _fusions(function, tried, may_lag=may_lag)
        if keeps_sums_apart:
            possible = filter(functools.partial(_carry_alike, function), possible)
        fusions = (_fused(function, fusion) for fusion in possible)
        # A product's own tiles save far more than fusion would.
        fused = next((each for each in fusions if _weight_of_products(each) >= products), None)
        if fused is None:
            break
        function = fused
    return function


def _weight_of_products(function: Function) -> int:
    """Count the plain products. One of matrices counts twice, since each of its rows is a product with a vector."""
    return sum(1 if product.is_with_vector else 2 for product in plain_products(function))


def _fusions(function: Function, tried: set[tuple[int, int]], *, may_lag: bool) -> Iterator[_Fusion]:
    """Yield the possible fusions among the pairs of headers that have not been tried.

    Later pairs come first, so that the loop which clears a product's result joins the product, and no earlier loop.
    """
    loops = range_loops(function)
    predecessors = cfg.predecessors(function)
    for first in reversed(loops.values()):
        between, second = following(function, first, loops, predecessors)
        if second is None or (first.header, second.header) in tried:
            continue
        tried.add((first.header, second.header))
        moves = _moves(function, between, first, second) if _pays(function, first, second, loops) else None
        if moves is None:
            continue
        integers = Integers(function, loops.values(), second.header)
        excess = integers.of(second.limit) - integers.of(first.limit)
        if is_used_after(function, first) or is_used_after(function, second):
            continue
        if integers.of(first.start) != integers.of(second.start) or not isinstance(excess, int):
            continue
        lag = _least_lag(function, first, second, integers)
        # A body that is skipped in some passes cannot hand a sum from one to the next.
        carry_nothing = all(len(function.block[loop.header].phis) == 1 for loop in (first, second))
        most_apart = MOST_LAG if may_lag and carry_nothing else 0
        if lag is not None and max(lag, abs(excess)) <= most_apart:
            yield _Fusion(first, second, *moves, lag, excess)


def _carry_alike(function: Function, fusion: _Fusion) -> bool:
    """Whether both loops carry more than their counters from pass to pass, or neither does."""
    first, second = (len(function.block[loop.header].phis) > 1 for loop in (fusion.first, fusion.second))
    return first == second


def _pays(function: Function, first: RangeLoop, second: RangeLoop, loops: Mapping[int, RangeLoop]) -> bool:
    """Whether the two share an array, and fusing them takes no important loop away from the vectorizer."""
    arrays = [{access.pointer for access in accesses_in(function, loop)} for loop in (first, second)]
    innermost = [loop for loop in (first, second) if len(loop.blocks & loops.keys()) == 1]
    if arrays[0].isdisjoint(arrays[1]) or len(innermost) == 2:
        return False
    instrs = [instr for loop in innermost for instr in instructions_in(function, loop.blocks)]
    return sum(isinstance(instr, Operation) for instr in instrs) <= _MOST_OPERATIONS_FOR_A_ROW


def _moves(
    function: Function, between: Sequence[Instr], first: RangeLoop, second: RangeLoop
) -> tuple[list[Instr], list[Instr]] | None:
    """Divide the code between the loops into what goes ahead of both and what goes behind both.

    Return None if that cannot be done, or if the second loop cannot start before the first has ended.
    """
    in_first = instructions_in(function, first.blocks)
    in_second = instructions_in(function, second.blocks)
    if any(isinstance(instr, Call) for instr in [*in_first, *between, *in_second]):
        return None
    touched = {access.pointer for access in accesses_in(function, first)}
    written = {instr.pointer for instr in in_first if isinstance(instr, Store)}
    late: set[Operand | None] = {instr.result for instr in in_first}
    ahead: list[Instr] = []
    behind: list[Instr] = []
    for instr in between:
        if isinstance(instr, Phi) or (isinstance(instr, Load) and instr.pointer in written):
            return None
        if isinstance(instr, Store) and instr.pointer in touched:
            return None
        if late.isdisjoint(instr.args):
            ahead.append(instr)
        elif isinstance(instr, Computation) and not isinstance(instr, Load) and not instr.has_effect:
            behind.append(instr)
            late.add(instr.result)
        else:
            return None
    if any(not late.isdisjoint(instr.args) for instr in in_second):
        return None
    # A caller may rely on its arrays being unchanged if the first loop stops the kernel.
    callers = {param.value for param in function.params if not param.made}
    writes_early = any(isinstance(each, Store) and each.pointer in callers for each in [*ahead, *in_second])
    return None if writes_early and any(map(_may_fail, in_first)) else (ahead, behind)


def _may_fail(instr: Instr) -> bool:
    is_endless = isinstance(instr, Tick) and instr.steps == integer(WHILE_TICKS)
    return is_endless or isinstance(instr, Check) or CHECKED in instr.flags


def _least_lag(function: Function, first: RangeLoop, second: RangeLoop, integers: Integers) -> int | None:
    """Return how far the second loop must stay behind, so that it meets nothing that the first is still to touch."""
    lag = 0
    for earlier, later in itertools.product(accesses_in(function, first), accesses_in(function, second)):
        if earlier.pointer != later.pointer or (isinstance(earlier, Load) and isinstance(later, Load)):
            continue
        stride, earlier_rest = along(integers.of(earlier.index), first.counter)
        later_stride, later_rest = along(integers.of(later.index), second.counter)
        if (
            stride != later_stride
            or integers.varies_in(stride, first.blocks)
            or not sizes.is_nonnegative(stride)
        ):
            return None
        # The second loop must stay short of where the next pass of the first begins.
        while not sizes.is_nonnegative(stride * (lag + 1) + earlier_rest - later_rest - 1):
            lag += 1
            if lag > MOST_LAG:
                return None
    return lag


def _fused(function: Function, fusion: _Fusion) -> Function:
    """Let the first loop's header steer both bodies. Each is skipped in the passes that lie outside its own range."""
    first, second = fusion.first, fusion.second
    builder = Builder.editing(function)
    blocks = builder.blocks
    added_passes = fusion.excess + fusion.lag
    builder.current = first.before
    blocks[first.before][-1:] = fusion.ahead
    limit = builder.operation("iadd", first.limit, integer(added_passes)) if added_passes > 0 else first.limit
    builder.jump(first.header)

    def add_body(loop: RangeLoop, conditions: Sequence[Operand]) -> None:
        after = builder.new_block()
        for condition in conditions:
            inside = builder.new_block()
            builder.branch_to(condition, inside, after)
            builder.current = inside
        builder.jump(loop.body)
        builder.rename_predecessor(loop.body, loop.header, builder.current)
        blocks[loop.latch][-1] = Jump(target=after)
        builder.current = after

    body = builder.current = builder.new_block()
    add_body(first, [builder.operation("lt", first.counter, first.limit)] if added_passes > 0 else [])
    counter = builder.operation("isub", first.counter, integer(fusion.lag)) if fusion.lag else first.counter
    conditions = [builder.operation("ge", counter, first.start)] if fusion.lag else []
    if added_passes < 0:
        conditions.append(builder.operation("lt", counter, second.limit))
    add_body(second, conditions)
    latch = builder.current
    following_counter = builder.operation("iadd", first.counter, integer(1))
    builder.jump(first.header)

    builder.current = first.header
    blocks[first.header] = []
    for loop in (first, second):
        for phi in function.block[loop.header].phis:
            update = following_counter if phi.value == first.counter else phi.operand_from(loop.latch)
            builder.append(
                Phi((phi.operand_from(loop.before), update), phi.value, sources=(first.before, latch))
            )
    after = builder.new_block()
    builder.branch_to(builder.operation("lt", first.counter, limit), body, after)
    blocks[after] = [*fusion.behind, Jump(target=second.after)]
    builder.rename_predecessor(second.after, second.header, after)
    return passes.replace_values(builder.finish(function.name, function.results), {second.counter: counter})
