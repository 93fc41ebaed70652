"""Where a new body leaves for the user's own statements: at a failed guard, and on an error path."""

from dataclasses import replace

from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.dead_branches import without_dead_branches, without_lost_edges
from poseidon_lab.ir.function import Function, has_heap_arrays
from poseidon_lab.ir.instructions import (
    CHECKED,
    RESTARTS,
    Branch,
    Check,
    Instr,
    Jump,
    Tick,
)
from poseidon_lab.ir.scalar_replacement import without_small_arrays
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import FALSE, Operand, Value, integer
from poseidon_lab.patches.c.source import is_error
from poseidon_lab.patches.c.tokens import CannotPatch

# This label stands in front of those statements.
AS_WRITTEN = "as_written"


def with_jumps(function: Function, last_kept_line: int, *, for_restart: bool) -> Function:
    """Return the function with a `Check` wherever the user's own statements must take over, and with no other."""
    exits = {}
    for block in function.blocks:
        error = next((instr for instr in block.instrs if is_error(instr)), None)
        if error:
            is_kept = error.location is not None and error.location.line <= last_kept_line
            exits[block.label] = "" if is_kept else "an error path is taken"
    for block in reversed(function.blocks):
        if len(block.instrs) == 1 and isinstance(block.terminator, Jump) and block.successors[0] in exits:
            exits[block.label] = exits[block.successors[0]]
    for block in function.blocks:
        if for_restart and isinstance(block.terminator, Branch) and RESTARTS in block.terminator.flags:
            exits[block.terminator.if_false] = "a guard fails"
    builder = Builder.extending(function)

    def visit(instr: Instr) -> None:
        if isinstance(instr, Branch) and (instr.if_true in exits) != (instr.if_false in exits):
            leaves_if_true = instr.if_true in exits
            leaving, staying = instr.targets if leaves_if_true else instr.targets[::-1]
            if exits[leaving]:
                holds = builder.operation("not", instr.condition) if leaves_if_true else instr.condition
                builder.check(holds, exits[leaving])
            builder.jump(staying)
        elif is_error(instr):
            builder.check(FALSE, "an error path is taken")
        elif not isinstance(instr, Check | Tick):
            builder.append(replace(instr, flags=instr.flags - {CHECKED}))

    builder.copy(function, visit)
    draft = without_lost_edges(builder.finish(function.name, function.results))
    return without_dead_branches(without_small_arrays(passes.tidy(draft)))


def with_exits(function: Function) -> tuple[Function, Value]:
    """The printer drops checks, so each becomes a store into a new array, which is then spelled as a jump."""
    if has_heap_arrays(function) and any(isinstance(instr, Check) for instr in function.instructions()):
        raise CannotPatch("the new code would lose its memory on an error path")
    builder = Builder.extending(function)
    leaving = builder.param("(leaving)", I64, rank=1, written=True).value

    def leave() -> list[Operand]:
        builder.store(leaving, integer(0), integer(0))
        return []

    def visit(instr: Instr) -> None:
        if isinstance(instr, Check):
            builder.choose(instr.condition, list, leave)
        else:
            builder.append(instr)

    builder.copy(function, visit)
    return builder.finish(function.name, function.results), leaving
