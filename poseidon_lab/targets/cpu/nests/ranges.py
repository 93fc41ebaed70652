"""Loops that count up by one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Instr, Jump, Load, Phi, Store
from poseidon_lab.ir.values import Operand, Value, integer


@dataclass(frozen=True)
class RangeLoop:
    """A loop `for counter in range(start, limit)`, whose header does nothing but test the counter."""

    header: int
    blocks: frozenset[int]
    # These blocks jump to the header, from outside and from inside.
    before: int
    latch: int
    # These are the header's successors, inside and outside.
    body: int
    after: int
    counter: Value
    start: Operand
    limit: Operand


def range_loops(function: Function) -> dict[int, RangeLoop]:
    """Return the function's loops of this form by their headers, with outer loops ahead of those inside them."""
    predecessors = cfg.predecessors(function)
    found = {}
    for header, blocks in cfg.loops(function).items():
        if loop := _range_loop(function, header, frozenset(blocks), predecessors[header]):
            found[header] = loop
    return found


def _range_loop(
    function: Function, header: int, blocks: frozenset[int], sources: list[int]
) -> RangeLoop | None:
    others = [instr for instr in function.block[header].instrs if not isinstance(instr, Phi)]
    if len(sources) != 2 or len(others) != 2:
        return None
    before, latch = sources
    test, branch = others
    if not all(isinstance(function.block[source].terminator, Jump) for source in sources):
        return None
    if not isinstance(branch, Branch) or test.op != "lt" or branch.condition != test.result:
        return None
    exits = [
        target for label in blocks for target in function.block[label].successors if target not in blocks
    ]
    counter, limit = test.args
    phi = function.definition_of(counter)
    if exits != [branch.if_false] or not isinstance(phi, Phi) or function.home[phi.value] != header:
        return None
    step = function.definition_of(phi.operand_from(latch))
    if not step or step.op != "iadd" or step.args != (counter, integer(1)):
        return None
    if (isinstance(limit, Value) and function.home[limit] in blocks) or len(function.users[test.value]) > 1:
        return None
    start = phi.operand_from(before)
    return RangeLoop(header, blocks, before, latch, branch.if_true, branch.if_false, phi.value, start, limit)


def instructions_in(function: Function, labels: Iterable[int]) -> list[Instr]:
    """List the instructions of some blocks, in program order."""
    wanted = set(labels)
    return [instr for block in function.blocks if block.label in wanted for instr in block.instrs]


def accesses_in(function: Function, loop: RangeLoop) -> list[Load | Store]:
    return [instr for instr in instructions_in(function, loop.blocks) if isinstance(instr, Load | Store)]


def following(
    function: Function, loop: RangeLoop, loops: Mapping[int, RangeLoop], predecessors: Mapping[int, list[int]]
) -> tuple[list[Instr], RangeLoop | None]:
    """Return the straight code after a loop, and the one of the `loops` that it leads to, if it leads to one."""
    between: list[Instr] = []
    label = loop.after
    while len(predecessors[label]) == 1:
        *instrs, last = function.block[label].instrs
        if not isinstance(last, Jump):
            break
        between += instrs
        if last.target in loops and loops[last.target].before == label:
            return between, loops[last.target]
        label = last.target
    return between, None


def is_used_after(function: Function, loop: RangeLoop) -> bool:
    """Whether code outside the loop reads its counter."""
    inside = sum(instr.args.count(loop.counter) for instr in instructions_in(function, loop.blocks))
    return inside < len(function.users[loop.counter])
