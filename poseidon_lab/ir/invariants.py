"""Finds the values that are the same in every pass of the loop that reads them, and so are computed just once."""

from collections.abc import Collection

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Call, Computation, Load, Store
from poseidon_lab.ir.values import Operand, Value


def invariants(function: Function, body: Collection[int]) -> set[Value]:
    """Return the values that a loop computes from what it does not change, such as the scale of the present row."""
    instrs = [instr for block in function.blocks if block.label in body for instr in block.instrs]
    written: set[Operand] = {instr.pointer for instr in instrs if isinstance(instr, Store)}
    written.update(arg for instr in instrs if isinstance(instr, Call) for arg in instr.args)
    found: set[Value] = set()
    for instr in instrs:
        if not isinstance(instr, Computation) or (isinstance(instr, Load) and instr.pointer in written):
            continue
        operands = [arg for arg in instr.args if isinstance(arg, Value)]
        if all(operand in found or function.home[operand] not in body for operand in operands):
            found.add(instr.value)
    return found


def unchanging_at(function: Function, value: Value, operands: Collection[Value]) -> list[Value]:
    """List the operands that the innermost loop round a value does not change. Outside loops there are none."""
    around = [body for body in cfg.loops(function).values() if function.home[value] in body]
    if not around:
        return []
    inside = invariants(function, around[-1])
    return [each for each in operands if each in inside or function.home[each] not in around[-1]]
