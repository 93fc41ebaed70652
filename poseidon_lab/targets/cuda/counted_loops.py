"""Recognises loops whose number of passes is known on entry."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value, integer
from poseidon_lab.ir.instructions import Phi
from poseidon_lab.products.recognition.nests import Nest

# What a loop's test must be for it to go on, by the comparison on which it stops.
_NEGATED = {"ge": "lt", "eq": "ne"}


@dataclass(frozen=True)
class Induction:
    """A value that is `start` in a loop's first pass, and grows by `step` in each."""

    start: Operand
    step: Operand
    # Its value in the next pass.
    following: Operand


@dataclass(frozen=True)
class CountedLoop:
    """A loop whose number of passes is known on entry, and whose passes hand on only inductions."""

    header: int
    # The blocks that enter it, that jump back, that test, and to which the test goes on and leaves.
    entry: int
    latch: int
    testing: int
    going_on: int
    after: int
    inductions: dict[Value, Induction]
    counter: Induction
    # It compares the counter, before or after its step, with a limit.
    test: Instr
    # What must hold between the two for the loop to go on: "lt" or "ne".
    comparison: str
    tests_last: bool


def counted_loop(function: Function, header: int) -> CountedLoop | None:
    nest = Nest(function, header)
    latches = [label for label in nest.blocks if header in function.block[label].successors]
    entries, exits = nest.edges
    if len(entries) != 1 or len(exits) != 1 or len(latches) != 1:
        return None
    ((entry, _),) = entries
    ((testing, after),) = exits
    (latch,) = latches
    if any(function.block[label].instrs[-1].op != "jump" for label in {entry, latch} - {testing}):
        return None
    inductions = {}
    for phi in function.block[header].phis:
        if not (induction := _induction(function, phi, entry, nest.values)):
            return None
        inductions[phi.value] = induction

    branch = function.block[testing].terminator
    (going_on,) = set(branch.targets) - {after}
    latch_is_empty = len(function.block[latch].instrs) == 1
    tests_last = going_on == header or (going_on == latch and latch_is_empty)
    effects = {instr.op for instr in function.block[header].instrs if instr.has_effect}
    tests_first = testing == header and effects <= {"tick", "branch"}
    if not (tests_first or tests_last):
        return None
    condition = branch.args[0]
    if not isinstance(condition, Value) or condition not in nest.values:
        return None

    test = function.definition[condition]
    comparison = test.op if branch.targets[0] == going_on else _NEGATED.get(test.op)
    if comparison not in ("lt", "ne") or test.args[1] in nest.values:
        return None
    counter = _counter(inductions, test.args[0])
    if not counter:
        return None
    return CountedLoop(
        header, entry, latch, testing, going_on, after, inductions, counter, test, comparison, tests_last
    )


def _counter(inductions: Mapping[Value, Induction], tested: Operand) -> Induction | None:
    """The induction that is tested, before or after its step, if it grows by a constant."""
    for value, induction in inductions.items():
        counts_up = isinstance(induction.step, Const) and induction.step.value > 0
        if counts_up and tested in (value, induction.following):
            return induction
    return None


def _induction(function: Function, phi: Phi, entry: int, varying: Collection[Value]) -> Induction | None:
    first = phi.sources.index(entry)
    start = phi.args[first]
    following = phi.args[1 - first]
    update = function.definition.get(following) if isinstance(following, Value) else None
    if not update or update.op != "iadd" or update.args[0] != phi.value or update.args[1] in varying:
        return None
    return Induction(start, update.args[1], following)


def pass_count(builder: Builder, loop: CountedLoop) -> Operand:
    """Emits it into the current block, which must come just before the loop."""
    counter = loop.counter
    value, limit = loop.test.args
    gap = builder.operation("isub", limit, counter.start)
    if value == counter.following:
        gap = builder.operation("isub", gap, counter.step)
    ahead = builder.operation("ge", gap, integer(0))
    if loop.comparison == "ne":
        lands = builder.operation("eq", builder.operation("imod", gap, counter.step), integer(0))
        builder.location = loop.test.location
        builder.check(builder.operation("and", ahead, lands), "this loop does not end")
    # The test holds ceil(gap / step) times. The IR's division rounds down.
    padded = builder.operation("iadd", gap, builder.operation("isub", counter.step, integer(1)))
    holds = builder.operation("select", ahead, builder.operation("idiv", padded, counter.step), integer(0))
    return builder.operation("iadd", holds, integer(1)) if loop.tests_last else holds


def with_final_values(function: Function, loop: CountedLoop) -> Function:
    """What reads an induction after the loop, as an unrolled loop's remainder does, gets it in closed form."""
    builder = Builder.editing(function)
    builder.current = loop.entry
    jump = builder.blocks[loop.entry].pop()
    count = pass_count(builder, loop)
    # A loop that tests first takes all its steps before it leaves. The other kind leaves within its last pass.
    steps = builder.operation("isub", count, integer(1)) if loop.tests_last else count
    final: dict[Operand, Operand] = {}
    for value, induction in loop.inductions.items():
        growth = builder.operation("imul", steps, induction.step)
        final[value] = builder.operation("iadd", induction.start, growth)
        final[induction.following] = builder.operation("iadd", final[value], induction.step)
    builder.append(jump)
    for label in function.block.keys() - Nest(function, loop.header).blocks:
        instrs = builder.blocks[label]
        builder.blocks[label] = [i.with_args(final.get(arg, arg) for arg in i.args) for i in instrs]
    return builder.finish(function.name, function.results)
