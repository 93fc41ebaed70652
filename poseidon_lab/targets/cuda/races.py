"""Finds out whether the threads of a launch interact through memory.

They do if two of them touch one element and at least one of the two writes it. Until the first such pair a
launch computes just what its threads would in turn, so a run that is watched for one cannot miss it.
"""

from poseidon_lab.emit.cuda import THREAD
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, Instr, Operand, integer
from poseidon_lab.ir.instructions import Touch
from poseidon_lab.ir.types import I64

# An array of one integer, which becomes 1 if threads interact.
RACED = "(raced)"


def shadow_name(buffer: str) -> str:
    """Of an array of zeroed integers, which records who has touched each element of the buffer."""
    return f"({buffer} shadow)"


def watched(phase: Function) -> Function:
    """With a `touch` in front of each load from a buffer and each store to one. Only CUDA can print that."""
    builder = Builder.extending(phase)
    thread = next(param.value for param in phase.params if param.name == THREAD)
    raced = builder.param(RACED, I64, rank=1, written=True).value
    shadows: dict[Operand, Operand] = {
        buffer.value: builder.param(shadow_name(buffer.name), I64, rank=1, written=True).value
        for buffer in phase.buffers
    }

    def visit(instr: Instr) -> None:
        if instr.op in ("load", "store") and instr.args[0] in shadows:
            buffer, index = instr.args[:2]
            operands = shadows[buffer], index, thread, raced
            builder.append(Touch(operands, writes=instr.op == "store", location=instr.location))
            # A thread stops at a race, since what it would read next may send it into an endless loop.
            calm = builder.operation("eq", builder.load(I64, raced, integer(0)), integer(0))
            builder.check(calm, "threads interact")
        builder.append(instr)

    builder.copy(phase, visit)
    return builder.finish(phase.name, phase.results)


def accesses_depend_on_data(function: Function) -> bool:
    """False if integer arguments and shapes alone decide which elements of its buffers it touches."""
    data, steered = _data_flow(function)
    buffers = {param.value for param in function.buffers}
    return any(
        block.label in steered or instr.args[1] in data
        for block in function.blocks
        for instr in block.instrs
        if instr.op in ("load", "store") and instr.args[0] in buffers
    )


def _data_flow(function: Function) -> tuple[set[Operand], set[int]]:
    """The values that depend on a float or on memory, and the blocks whose running depends on such a value."""
    data: set[Operand] = {value for value in function.home if value.type.is_float}
    post_dominators = _post_dominators(function)
    steered: set[int] = set()
    # These are the steered blocks, and those in which steered paths meet again.
    merging: set[int] = set()
    size = None
    while size != (len(data), len(merging), len(steered)):
        size = (len(data), len(merging), len(steered))
        for block in function.blocks:
            for instr in block.instrs:
                chosen = instr.op == "phi" and block.label in merging
                if instr.result and (instr.op == "load" or chosen or not data.isdisjoint(instr.args)):
                    data.add(instr.result)
            end = block.instrs[-1]
            if end.op == "branch" and end.args[0] in data:
                certain = post_dominators[block.label] - {block.label}
                reached = _reached(function, block.label, certain)
                merging |= reached
                steered |= reached - certain
    return data, steered


def _reached(function: Function, start: int, stops: set[int]) -> set[int]:
    """The blocks after `start`, up to and including the first of `stops` on each path."""
    reached: set[int] = set()
    pending = list(function.block[start].successors)
    while pending:
        label = pending.pop()
        if label not in reached and label not in stops:
            pending += function.block[label].successors
        reached.add(label)
    return reached


def _post_dominators(function: Function) -> dict[int, set[int]]:
    """For each block, those that every path from it to the end passes through."""
    found = {label: set(function.block) for label in function.block}
    changed = True
    while changed:
        changed = False
        for block in reversed(function.blocks):
            later = [found[label] for label in block.successors] or [set()]
            own = set.intersection(*later) | {block.label}
            if own != found[block.label]:
                found[block.label] = own
                changed = True
    return found
