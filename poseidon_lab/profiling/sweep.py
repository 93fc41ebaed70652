"""The reverse pass over a tape. It is a kernel itself, compiled by the lab's own JIT."""

import functools
import math

import numpy as np

from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.profiling.instrument import OPERANDS, OPERATION, PARENTS, PARTIALS, RESULT
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points

# The columns of an operation's totals. The last three come once per operand.
MIN, MAX, SUM_VALUE, SUM_SENS, SUM_GRAD, SUM_ABS_GRAD, EXEC, ARITY = range(8)
OPERAND_MIN, OPERAND_MAX, OPERAND_LEAST, COLUMNS = 8, 11, 14, 17
# The columns of a row's adjoints: with every result seeded 1, and for the results' relative error.
PLAIN, RELATIVE = 0, 1


def empty_totals(arities: list[int]) -> Array:
    totals, largest = np.zeros((len(arities), COLUMNS)), F64.format.largest
    totals[:, ARITY] = arities
    totals[:, MIN] = totals[:, OPERAND_MIN:OPERAND_MAX] = largest
    totals[:, MAX] = totals[:, OPERAND_MAX:OPERAND_LEAST] = -largest
    return totals


def _reverse_pass(tape: Array, adjoints: Array, totals: Array, first: int) -> None:
    for i in range(len(tape) - 1, first - 1, -1):
        op, value, adjoint = int(tape[i, OPERATION]), tape[i, RESULT], adjoints[i, PLAIN]
        totals[op, MIN] = min(totals[op, MIN], value)
        totals[op, MAX] = max(totals[op, MAX], value)
        totals[op, SUM_VALUE] += value
        totals[op, EXEC] += 1
        if math.isfinite(adjoint) and math.isfinite(value):
            totals[op, SUM_SENS] += abs(adjoint * value)
            totals[op, SUM_GRAD] += adjoint
            totals[op, SUM_ABS_GRAD] += abs(adjoint)
        for j in range(int(totals[op, ARITY])):
            operand, parent = tape[i, OPERANDS + j], int(tape[i, PARENTS + j])
            totals[op, OPERAND_MIN + j] = min(totals[op, OPERAND_MIN + j], operand)
            totals[op, OPERAND_MAX + j] = max(totals[op, OPERAND_MAX + j], operand)
            least = totals[op, OPERAND_LEAST + j]
            if abs(operand) > 0 and (least == 0 or abs(operand) < least):
                totals[op, OPERAND_LEAST + j] = abs(operand)
            # A zero adjoint stays zero even through an infinite derivative: the value was not used.
            if parent and adjoint != 0:
                adjoints[parent, PLAIN] += adjoint * tape[i, PARTIALS + j]
            if parent and adjoints[i, RELATIVE] != 0:
                adjoints[parent, RELATIVE] += adjoints[i, RELATIVE] * tape[i, PARTIALS + j]


@functools.cache
def _program() -> CpuProgram:
    return CpuProgram(python_kernel(_reverse_pass, None, F64).body, vectorize=False)


def sweep(tape: Array, adjoints: Array, totals: Array, first: int = 1) -> None:
    """Carry the seeds in `adjoints` back as far as the row `first`, and add what is seen to `totals`."""
    arrays = {
        "tape": tape[None],
        "adjoints": adjoints[None],
        "totals": totals[None],
        "first": np.array([first]),
    }
    _program().launch(Points(1, arrays), [])
