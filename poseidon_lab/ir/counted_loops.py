"""Recognises loops whose number of passes is known on entry, and computes that number.

Such a loop carries only basic induction variables from pass to pass, and compares one of them with a limit
that it does not change. See Allen and Kennedy, "Optimizing Compilers for Modern Architectures" (2001).
"""

from collections.abc import Mapping
from dataclasses import dataclass

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Instr, IntegerOperation, Jump, Phi, Tick
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.values import Const, Operand, Value, integer

# A loop that stops when a key's comparison holds goes on while its value's comparison holds.
_NEGATED = {"ge": "lt", "eq": "ne"}


@dataclass(frozen=True)
class Induction:
    """A value that is `start` in a loop's first pass, and grows by `step` in each."""

    start: Operand
    step: Operand
    # The operand that holds its value for the next pass.
    following: Operand


@dataclass(frozen=True)
class LoopBlocks:
    """The labels of the blocks that steer a loop with one way in, one way out and one jump back."""

    header: int
    # The block that jumps to the header from outside, and the one that jumps back to it.
    preheader: int
    latch: int
    # The block that tests whether to leave, and its successors inside and outside the loop.
    exiting: int
    staying: int
    after: int


@dataclass(frozen=True)
class ExitTest:
    """The comparison of a counter, before or after its step, with a limit."""

    instr: Instr
    counter: Induction
    # The loop goes on while this holds between the counter and the limit: "lt" or "ne".
    comparison: str


@dataclass(frozen=True)
class CountedLoop:
    """A loop whose number of passes is known on entry, and that carries only inductions from pass to pass."""

    blocks: LoopBlocks
    inductions: dict[Value, Induction]
    test: ExitTest
    # Whether the test ends each pass, as in do-while. If not, it starts each pass.
    tests_last: bool


def counted_loop(function: Function, header: int, *, may_carry: bool = False) -> CountedLoop | None:
    """Describe the loop at `header`, or return None if it is not a counted loop.

    With `may_carry`, it may hand other values from pass to pass beside its inductions, such as a sum.
    """
    nest = LoopNest(function, header)
    blocks = _loop_blocks(nest, header)
    if not blocks:
        return None
    inductions = {}
    for phi in function.block[header].phis:
        induction = _induction(nest, phi, blocks)
        if induction:
            inductions[phi.value] = induction
        elif not may_carry:
            return None
    tests_last = _tests_last(function, blocks)
    if not tests_last and not _tests_first(function, blocks):
        return None
    test = _exit_test(nest, blocks, inductions)
    if not test:
        return None
    return CountedLoop(blocks, inductions, test, tests_last=tests_last)


def _loop_blocks(nest: LoopNest, header: int) -> LoopBlocks | None:
    """Find the blocks that steer a loop, or return None if the loop is not of the simple form.

    It must have one entry, one exit and one latch. The preheader must end in a plain jump, and so must the latch,
    unless the latch holds the exit test.
    """
    block = nest.function.block
    latches = [label for label in nest.blocks if header in block[label].successors]
    if len(nest.entries) != 1 or len(nest.exits) != 1 or len(latches) != 1:
        return None
    preheader = nest.entry.source
    exiting, after = nest.exit
    (latch,) = latches
    if not all(isinstance(block[label].terminator, Jump) for label in {preheader, latch} - {exiting}):
        return None
    (staying,) = set(block[exiting].successors) - {after}
    return LoopBlocks(
        header=header, preheader=preheader, latch=latch, exiting=exiting, staying=staying, after=after
    )


def _induction(nest: LoopNest, phi: Phi, blocks: LoopBlocks) -> Induction | None:
    """Describe a phi of the header to which each pass adds the same amount. Return None for any other phi."""
    following = phi.operand_from(blocks.latch)
    update = nest.function.definition_of(following)
    if not update or update.op != "iadd":
        return None
    updated, step = update.args
    if updated != phi.value or step in nest.values:
        return None
    return Induction(phi.operand_from(blocks.preheader), step, following)


def _tests_last(function: Function, blocks: LoopBlocks) -> bool:
    """Say whether nothing is left of a pass after its test but the jump back."""
    latch_only_jumps = len(function.block[blocks.latch].instrs) == 1
    return blocks.staying == blocks.header or (blocks.staying == blocks.latch and latch_only_jumps)


def _tests_first(function: Function, blocks: LoopBlocks) -> bool:
    """Say whether a pass makes its test before it has any effect, other than counting steps."""
    effects = [instr for instr in function.block[blocks.header].instrs if instr.has_effect]
    return blocks.exiting == blocks.header and all(isinstance(instr, Tick | Branch) for instr in effects)


def _exit_test(nest: LoopNest, blocks: LoopBlocks, inductions: Mapping[Value, Induction]) -> ExitTest | None:
    """Describe the loop's test, if it compares an induction that counts up with a limit that does not change."""
    branch = nest.function.block[blocks.exiting].terminator
    assert isinstance(branch, Branch)
    condition = branch.condition
    if not isinstance(condition, Value) or condition not in nest.values:
        return None
    test = nest.function.definition[condition]
    comparison = test.op if branch.if_true == blocks.staying else _NEGATED.get(test.op)
    if comparison not in ("lt", "ne"):
        return None
    tested, limit = test.args
    if limit in nest.values:
        return None
    for value, induction in inductions.items():
        counts_up = isinstance(induction.step, Const) and induction.step.value > 0
        if counts_up and tested in (value, induction.following):
            return ExitTest(test, induction, comparison)
    return None


def pass_count(builder: Builder, loop: CountedLoop) -> Operand:
    """Emit code that computes the loop's number of passes, and return that number.

    The builder's current block must come just before the loop. A loop that runs while `counter != limit` never ends
    if the counter misses the limit. For such a loop this also emits a check that stops the kernel in that case, and
    leaves `builder.location` set to the location of the loop's test.
    """
    counter = loop.test.counter
    tested, limit = loop.test.instr.args
    gap = builder.operation("isub", limit, counter.start)
    is_tested_after_step = tested == counter.following
    if is_tested_after_step:
        gap = builder.operation("isub", gap, counter.step)
    limit_is_ahead = builder.operation("ge", gap, integer(0))
    if loop.test.comparison == "ne":
        meets_limit = builder.operation("eq", builder.operation("imod", gap, counter.step), integer(0))
        builder.location = loop.test.instr.location
        builder.check(builder.operation("and", limit_is_ahead, meets_limit), "this loop does not end")
    # The test holds ceil(gap / step) times. The IR's division rounds down.
    padded = builder.operation("iadd", gap, builder.operation("isub", counter.step, integer(1)))
    quotient = builder.operation("idiv", padded, counter.step)
    times_held = builder.operation("select", limit_is_ahead, quotient, integer(0))
    if loop.tests_last:
        return builder.operation("iadd", times_held, integer(1))
    return times_held


def with_final_values(function: Function, loop: CountedLoop) -> Function:
    """Return the function with the inductions' final values computed in front of the loop, for the code after it.

    That code, such as the remainder of an unrolled loop, then needs no induction from the loop itself.
    """
    builder = Builder.editing(function)
    builder.current = loop.blocks.preheader
    jump = builder.blocks[loop.blocks.preheader].pop()
    count = pass_count(builder, loop)
    # A loop that tests first takes all its steps before it leaves. The other kind leaves within its last pass.
    steps = builder.operation("isub", count, integer(1)) if loop.tests_last else count
    final: dict[Operand, Operand] = {}
    for value, induction in loop.inductions.items():
        growth = builder.operation("imul", steps, induction.step)
        final[value] = builder.operation("iadd", induction.start, growth)
        final[induction.following] = builder.operation("iadd", final[value], induction.step)
    builder.append(jump)
    for label in function.block.keys() - LoopNest(function, loop.blocks.header).blocks:
        instrs = builder.blocks[label]
        builder.blocks[label] = [
            instr.with_args(final.get(arg, arg) for arg in instr.args) for instr in instrs
        ]
    return builder.finish(function.name, function.results)


def deal_out(
    builder: Builder, loop: CountedLoop, first: Operand, stride: Operand, stop: Operand | None = None
) -> None:
    """Rewrite the loop so that it runs only pass `first`, `first + stride` and so on, up to `stop` or its end.

    A new header counts the passes and decides when to leave, in place of the old exit test.
    """
    blocks = loop.blocks
    builder.current = blocks.preheader
    # Drop the preheader's jump to the old header.
    builder.blocks[blocks.preheader].pop()
    count = pass_count(builder, loop) if stop is None else stop
    new_header = builder.new_block()
    builder.jump(new_header)

    builder.current = new_header
    pass_number = builder.phi({blocks.preheader: first})
    builder.branch_to(builder.operation("lt", pass_number, count), blocks.header, blocks.after)
    builder.rename_predecessor(blocks.after, blocks.exiting, new_header)

    _derive_inductions(builder, loop, pass_number)
    # A block's last instruction is its terminator.
    builder.blocks[blocks.exiting][-1] = Jump(target=blocks.staying)

    new_latch = builder.new_block()
    builder.blocks[blocks.latch][-1] = Jump(target=new_latch)
    builder.current = new_latch
    builder.extend_phi(new_header, pass_number, builder.operation("iadd", pass_number, stride))
    builder.jump(new_header)


def _derive_inductions(builder: Builder, loop: CountedLoop, pass_number: Operand) -> None:
    """Replace the phis of the loop's old header by `start + pass_number * step`."""
    header = loop.blocks.header
    rest = [instr for instr in builder.blocks[header] if not isinstance(instr, Phi)]
    builder.current = header
    builder.blocks[header] = []
    for value, induction in loop.inductions.items():
        growth = builder.operation("imul", pass_number, induction.step)
        builder.append(IntegerOperation("iadd", (induction.start, growth), value))
    builder.blocks[header] += rest
