"""Deals the passes of a function's loops out to the threads of a grid, which makes them grid-stride loops.

The result is a list of phases, each of them a function that every thread of one launch runs. Together they
make each store of the original exactly once. Whether they may do so in any order is for `races` to find.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from poseidon_lab.emit.cuda import THREAD
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.counted_loops import CountedLoop, counted_loop, deal_out, with_final_values
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Load, Store
from poseidon_lab.ir.nests import LoopNest, skip
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, Value

# Besides its own number, a phase takes how many threads there are, and how many of them form a row.
THREADS = "(threads)"
COLUMNS = "(columns)"
# The threads form rows and columns, so at most two levels of loops are dealt out.
_MAX_LEVELS = 2
# A reduction has one of these numbers of partial results. A larger mask stands for a narrow integer of C.
_PARTIAL_RESULT_COUNTS = (8, 16, 32, 64)

# The loops of one level are dealt out along the same axis of the grid. None of them lies inside another.
_Level: TypeAlias = list[CountedLoop]


class _PlacedStore(NamedTuple):
    block: int
    store: Store


class _Share(NamedTuple):
    """The passes of a loop that one thread takes: number `first`, `first + stride` and so on."""

    first: Operand
    stride: Operand


def launch_phases(function: Function) -> list[Function] | None:
    """Make the phases of a CUDA kernel, or return None if its loops cannot be dealt out.

    The function has an outermost loop that runs through the kernel's threads. Loop fission leaves several such
    loops, and each is then a phase. Every thread gets its own local arrays.
    """
    headers = _outermost_loops(function)
    if not _works_only_in(function, headers):
        return None
    phases = []
    for header in headers:
        loop = _divisible_loop(function, header)
        if not loop:
            return None
        phases.append(_phase(function, [[loop]], skipped=[other for other in headers if other != header]))
    return phases


def product_phases(function: Function) -> list[Function] | None:
    """Make a phase for each nest of loops that stores, with a thread for each element where the loops allow it.

    Returns None if some nest cannot be dealt out, if a local array outlives a pass of the loops that would be, or if
    the code outside the nests returns a value or touches a buffer.
    """
    function = _with_closed_form_inductions(function)
    stores = _buffer_stores(function)
    loops = cfg.loops(function)
    storing_blocks = {placed.block for placed in stores}
    headers = [header for header in _outermost_loops(function) if storing_blocks & loops[header]]
    if not all(_is_self_contained(function, header) for header in headers):
        return None
    if not _works_only_in(function, headers):
        return None
    phases = []
    for header in headers:
        levels = _levels(function, [placed for placed in stores if placed.block in loops[header]])
        levels = list(takewhile(lambda level: _keeps_local_arrays_apart(function, level), levels))
        if not levels:
            return None
        phases.append(_phase(function, levels, skipped=[other for other in headers if other != header]))
    return phases


def is_map(function: Function) -> bool:
    """Say whether the function is one nest of loops that can be dealt out, whose passes fill different elements."""
    stores = _buffer_stores(function)
    (header,) = _outermost_loops(function)
    if not stores or any(header not in _indexing_loops(function, placed) for placed in stores):
        return False
    return _divisible_loop(function, header) is not None and bool(product_phases(function))


def partial_result_count(function: Function) -> int | None:
    """Return L if the function updates partial results at `partial[k & (L - 1)]`, or the least of several such.

    With L threads, each has the passes of one partial result, and takes them in the order that the CPU does.
    """
    counts = []
    for placed in _buffer_stores(function):
        index = function.definition_of(placed.store.index)
        if index and index.op == "iand" and isinstance(mask := index.args[1], Const):
            counts.append(int(mask.value) + 1)
    return min((count for count in counts if count in _PARTIAL_RESULT_COUNTS), default=None)


def repeats(function: Function, inner_headers: Iterable[int]) -> bool:
    """Say whether the function's one outermost loop has one of these inner loops fill the same elements again.

    A time loop does so, and a loop over the rows of its result does not.
    """
    (header,) = _outermost_loops(function)
    loops = cfg.loops(function)
    inside = {label for inner in inner_headers for label in loops[inner]}
    stores = [placed for placed in _buffer_stores(function) if placed.block in inside]
    return any(header not in _indexing_loops(function, placed) for placed in stores)


def _with_closed_form_inductions(function: Function) -> Function:
    """Return the function with closed forms for the final inductions of its outermost counted loops.

    A loop whose inductions are read after it becomes self-contained that way, and can then be dealt out.
    """
    for header in _outermost_loops(function):
        if _is_self_contained(function, header):
            continue
        if loop := counted_loop(function, header):
            function = with_final_values(function, loop)
    return function


def _is_self_contained(function: Function, header: int) -> bool:
    """Say whether a loop has one way in and one way out, and computes no value for the code after it."""
    return not LoopNest(function, header).obstacle


def _stores(function: Function) -> list[_PlacedStore]:
    stores = []
    for block in function.blocks:
        stores += [_PlacedStore(block.label, instr) for instr in block.instrs if isinstance(instr, Store)]
    return stores


def _buffer_stores(function: Function) -> list[_PlacedStore]:
    buffers = {param.value for param in function.buffers}
    return [placed for placed in _stores(function) if placed.store.pointer in buffers]


def _keeps_local_arrays_apart(function: Function, level: _Level) -> bool:
    """Say whether each local array that is written is made anew in a pass of one of these loops.

    A thread has its own local arrays, so it would miss what another thread's passes leave in them.
    """
    loops = cfg.loops(function)
    inside = {label for loop in level for label in loops[loop.blocks.header]}
    arrays = [function.definition_of(placed.store.pointer) for placed in _stores(function)]
    return all(function.home[array.value] in inside for array in arrays if array)


def _works_only_in(function: Function, headers: Sequence[int]) -> bool:
    """Say whether the function returns nothing, and touches its buffers only inside the loops at `headers`.

    Every thread runs the code outside those loops, so that code must have no part in the outputs.
    """
    if function.results:
        return False
    loops = cfg.loops(function)
    inside = {label for header in headers for label in loops[header]}
    outside = [instr for block in function.blocks if block.label not in inside for instr in block.instrs]
    buffers = {param.value for param in function.buffers}
    return not any(isinstance(instr, Load | Store) and instr.pointer in buffers for instr in outside)


def _outermost_loops(function: Function) -> list[int]:
    """List the headers of the loops that lie in no loop but themselves."""
    loops = cfg.loops(function)
    return [header for header in loops if sum(header in body for body in loops.values()) == 1]


def _divisible_loop(function: Function, header: int) -> CountedLoop | None:
    """Describe the loop at `header` if it is counted and self-contained, or else return None."""
    if not _is_self_contained(function, header):
        return None
    return counted_loop(function, header)


def _levels(function: Function, stores: Sequence[_PlacedStore]) -> list[_Level]:
    """Choose up to two levels of loops to deal out: the first to the grid's rows, and the second to its columns.

    Each store must lie in exactly one loop of a level, or it would be made several times or never.
    """
    loops = cfg.loops(function)
    divisible = {}
    for header in loops:
        if loop := _divisible_loop(function, header):
            divisible[header] = loop
    headers_by_store = []
    for placed in stores:
        headers_by_store.append(
            [header for header in _indexing_loops(function, placed) if header in divisible]
        )

    levels = []
    for depth in range(min(_MAX_LEVELS, *map(len, headers_by_store))):
        headers = {indexing[depth] for indexing in headers_by_store}
        enclosing_counts = [sum(placed.block in loops[header] for header in headers) for placed in stores]
        if any(count != 1 for count in enclosing_counts):
            break
        levels.append([divisible[header] for header in sorted(headers)])
    return levels


def _indexing_loops(function: Function, placed: _PlacedStore) -> list[int]:
    """List the headers of the loops round a store on which its index depends, outermost first.

    A loop that only accumulates a sum into one element is therefore not listed.
    """
    sources: set[Operand] = set()
    pending = [placed.store.index]
    while pending:
        operand = pending.pop()
        if isinstance(operand, Value) and operand in function.definition and operand not in sources:
            sources.add(operand)
            pending += function.definition[operand].args
    enclosing = [header for header, body in cfg.loops(function).items() if placed.block in body]
    return [
        header for header in enclosing if any(phi.value in sources for phi in function.block[header].phis)
    ]


def _phase(function: Function, levels: Sequence[_Level], skipped: Sequence[int]) -> Function:
    """Make the function that one thread runs: its share of the loops in `levels`, and none of the `skipped`."""
    builder = Builder.editing(function)
    # A new first block works out which passes are this thread's.
    builder.entry = builder.current
    shares = _emit_shares(builder, len(levels))
    builder.jump(function.entry_block.label)
    for header in skipped:
        skip(builder, LoopNest(function, header))
    for level, share in zip(levels, shares):
        for loop in level:
            deal_out(builder, loop, share.first, share.stride)
    return passes.tidy(builder.finish(function.name, function.results))


def _emit_shares(builder: Builder, level_count: int) -> list[_Share]:
    """Add the parameters that place a thread in the grid, and compute its share of each level of loops."""
    thread, threads, columns = (builder.param(name, I64).value for name in (THREAD, THREADS, COLUMNS))
    if level_count == 1:
        return [_Share(first=thread, stride=threads)]
    rows = builder.operation("idiv", threads, columns)
    row = builder.operation("idiv", thread, columns)
    column = builder.operation("imod", thread, columns)
    return [_Share(first=row, stride=rows), _Share(first=column, stride=columns)]
