"""Deals the passes of a function's loops out to the threads of a grid.

The result is a list of phases, each of them a function that every thread of one launch runs. Together they
make each store of the original exactly once. Whether they may do so in any order is for `races` to find.
"""

from collections.abc import Sequence

from poseidon_lab.emit.cuda import THREAD
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import IntegerOperation, Jump
from poseidon_lab.ir.types import I64
from poseidon_lab.products.recognition.nests import Nest, skip
from poseidon_lab.targets.cuda.counted_loops import CountedLoop, counted_loop, pass_count, with_final_values

# Besides its own number, a phase takes how many threads there are, and how many of them form a row.
THREADS, COLUMNS = "(threads)", "(columns)"


def launch_phases(function: Function) -> list[Function] | None:
    """For a CUDA kernel, whose outermost loop runs through the threads. Local arrays become a thread's own.

    Loop fission leaves several such loops, and each is then a launch.
    """
    nests = _outermost_loops(function)
    if not _works_only_in(function, nests):
        return None
    phases = []
    for header in nests:
        if not (loop := _divisible(function, header)):
            return None
        phases.append(_phase(function, [[loop]], skipped=[other for other in nests if other != header]))
    return phases


def product_phases(function: Function) -> list[Function] | None:
    """A phase for each nest of loops that stores, with a thread for each element where the loops allow it."""
    for header in _outermost_loops(function):
        if Nest(function, header).obstacle and (loop := counted_loop(function, header)):
            function = with_final_values(function, loop)
    loops = cfg.loops(function)
    buffers = {param.value for param in function.buffers}
    stores = [(b.label, i) for b in function.blocks for i in b.instrs if i.op == "store"]
    if any(store.args[0] not in buffers for _, store in stores):
        return None
    nests = [h for h in _outermost_loops(function) if any(label in loops[h] for label, _ in stores)]
    if any(Nest(function, header).obstacle for header in nests) or not _works_only_in(function, nests):
        return None
    phases = []
    for header in nests:
        levels = _levels(function, [(label, store) for label, store in stores if label in loops[header]])
        if not levels:
            return None
        phases.append(_phase(function, levels, skipped=[other for other in nests if other != header]))
    return phases


def _works_only_in(function: Function, nests: Sequence[int]) -> bool:
    """Every thread of every phase runs what lies outside the nests, so that must leave the results alone."""
    loops = cfg.loops(function)
    inside = {label for header in nests for label in loops[header]}
    outside = [instr for block in function.blocks if block.label not in inside for instr in block.instrs]
    buffers = {param.value for param in function.buffers}
    touches = any(instr.op in ("load", "store") and instr.args[0] in buffers for instr in outside)
    return not touches and not function.results


def _outermost_loops(function: Function) -> list[int]:
    loops = cfg.loops(function)
    return [header for header in loops if sum(header in body for body in loops.values()) == 1]


def _divisible(function: Function, header: int) -> CountedLoop | None:
    """A counted loop that computes nothing for the code after it."""
    return None if Nest(function, header).obstacle else counted_loop(function, header)


def _levels(function: Function, stores: Sequence[tuple[int, Instr]]) -> list[list[CountedLoop]]:
    """The loops to deal out by rows, and then those to deal out by columns, as far as there are any.

    Each store must lie in exactly one loop of a level, or it would be made several times or never.
    """
    loops = cfg.loops(function)
    divisible = {header: loop for header in loops if (loop := _divisible(function, header))}
    moving = [
        [header for header in _moving_loops(function, label, store) if header in divisible]
        for label, store in stores
    ]
    levels = []
    for depth in range(min(2, *map(len, moving))):
        headers = {own[depth] for own in moving}
        if any(sum(label in loops[header] for header in headers) != 1 for label, _ in stores):
            break
        levels.append([divisible[header] for header in sorted(headers)])
    return levels


def _moving_loops(function: Function, label: int, store: Instr) -> list[int]:
    """The loops round a store on which its index depends, outermost first. A sum's loop is not among them."""
    sources: set[Operand] = set()
    pending = [store.args[1]]
    while pending:
        operand = pending.pop()
        if isinstance(operand, Value) and operand in function.definition and operand not in sources:
            sources.add(operand)
            pending += function.definition[operand].args
    return [
        header
        for header, body in cfg.loops(function).items()
        if label in body and any(phi.value in sources for phi in function.block[header].phis)
    ]


def _phase(function: Function, levels: Sequence[Sequence[CountedLoop]], skipped: Sequence[int]) -> Function:
    builder = Builder.editing(function)
    # A new first block works out which passes are this thread's.
    builder.entry = builder.current
    thread, threads, columns = (builder.param(name, I64).value for name in (THREAD, THREADS, COLUMNS))
    # For each level: a thread's first pass, and the distance to its next.
    shares = [(thread, threads)]
    if len(levels) == 2:
        rows = builder.operation("idiv", threads, columns)
        row = builder.operation("idiv", thread, columns)
        column = builder.operation("imod", thread, columns)
        shares = [(row, rows), (column, columns)]
    builder.jump(function.blocks[0].label)

    for header in skipped:
        skip(builder, Nest(function, header))
    for loops, (first, distance) in zip(levels, shares):
        for loop in loops:
            _deal_out(builder, loop, first, distance)
    return passes.tidy(builder.finish(function.name, function.results))


def _deal_out(builder: Builder, loop: CountedLoop, first: Operand, distance: Operand) -> None:
    """Makes the loop run only its passes number `first`, `first + distance` and so on."""
    builder.current = loop.entry
    builder.blocks[loop.entry].pop()
    count = pass_count(builder, loop)
    header = builder.new_block()
    builder.jump(header)

    builder.current = header
    number = builder.phi({loop.entry: first})
    builder.branch_to(builder.operation("lt", number, count), loop.header, loop.after)
    builder.rename_predecessor(loop.after, loop.testing, header)

    # The old header computes its inductions from the pass's number, and the old test goes.
    builder.current = loop.header
    rest = [instr for instr in builder.blocks[loop.header] if instr.op != "phi"]
    builder.blocks[loop.header] = []
    for value, induction in loop.inductions.items():
        growth = builder.operation("imul", number, induction.step)
        builder.append(IntegerOperation("iadd", (induction.start, growth), value))
    builder.blocks[loop.header] += rest
    builder.blocks[loop.testing][-1] = Jump(target=loop.going_on)

    builder.current = builder.new_block()
    builder.blocks[loop.latch][-1] = Jump(target=builder.current)
    builder.extend_phi(header, number, builder.operation("iadd", number, distance))
    builder.jump(header)
