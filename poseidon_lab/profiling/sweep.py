"""The reverse pass over a tape, which carries adjoints back and adds up each operation's totals.

Here "sweep" means this reverse pass, and not the precision candidate of that name. An operation's totals are its
ranges and sums over all its executions.

A tape has millions of rows, so the pass is a kernel itself, which the lab's own JIT compiles. `_reverse_pass` and
its helpers must therefore stay within the Python that the front end accepts.
"""

import functools
import math

import numpy as np

from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.profiling.instrument import FIRST_ROW, OPERANDS, OPERATION, PARENTS, PARTIALS, RESULT
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points

# These are the columns of an operation's totals, which are the fields of a record in upstream's profiles.
MIN = 0
MAX = 1
SUM_VALUE = 2
SUM_SENS = 3  # The sum of |adjoint * result|.
SUM_GRAD = 4  # The sum of the adjoints.
SUM_ABS_GRAD = 5
EXEC = 6  # The number of executions.
ARITY = 7
# Each of these is the first of three columns, one for each operand.
OPERAND_MIN = 8
OPERAND_MAX = 11
OPERAND_LEAST = 14  # The least magnitude other than zero, or 0 if there was none.
COLUMNS = 17

# Each row of a tape has two adjoints: that of the plain sum of the results, and that of their relative error.
PLAIN = 0
RELATIVE = 1


def empty_totals(arities: list[int]) -> Array:
    """Return a row of totals for each arity, as for operations that have not run: with empty ranges."""
    totals = np.zeros((len(arities), COLUMNS))
    largest = F64.format.largest
    totals[:, ARITY] = arities
    totals[:, MIN] = largest
    totals[:, MAX] = -largest
    totals[:, OPERAND_MIN:OPERAND_MAX] = largest
    totals[:, OPERAND_MAX:OPERAND_LEAST] = -largest
    return totals


def sweep(tape: Array, adjoints: Array, totals: Array, first: int = FIRST_ROW) -> None:
    """Carry the seeds in `adjoints` back from the tape's end to the row `first`, and add those rows to `totals`."""
    arrays = {
        "tape": tape[None],
        "adjoints": adjoints[None],
        "totals": totals[None],
        "first": np.array([first]),
    }
    _program().launch(Points(1, arrays), [])


@functools.cache
def _program() -> CpuProgram:
    """Compile `_reverse_pass`, once for the process."""
    return CpuProgram(python_kernel(_reverse_pass, None, F64).body, vectorize=False)


def _reverse_pass(tape: Array, adjoints: Array, totals: Array, first: int) -> None:
    """Visit the rows from the last down to `first`: add each to `totals`, and pass its adjoints to its parents.

    A row's parents are the rows that produced its operands. A parent of 0 means that no row did.
    """
    for row in range(len(tape) - 1, first - 1, -1):
        op = int(tape[row, OPERATION])
        _add_result(totals, op, tape[row, RESULT], adjoints[row, PLAIN])
        for position in range(int(totals[op, ARITY])):
            _add_operand(totals, op, position, tape[row, OPERANDS + position])
            parent = int(tape[row, PARENTS + position])
            if parent:
                _pass_back(adjoints, row, parent, tape[row, PARTIALS + position])


def _add_result(totals: Array, op: int, result: float, adjoint: float) -> None:
    """Count one execution of the operation `op` in `totals`. Sums that use the adjoint take only finite numbers."""
    totals[op, MIN] = min(totals[op, MIN], result)
    totals[op, MAX] = max(totals[op, MAX], result)
    totals[op, SUM_VALUE] += result
    totals[op, EXEC] += 1
    if math.isfinite(adjoint) and math.isfinite(result):
        totals[op, SUM_SENS] += abs(adjoint * result)
        totals[op, SUM_GRAD] += adjoint
        totals[op, SUM_ABS_GRAD] += abs(adjoint)


def _add_operand(totals: Array, op: int, position: int, operand: float) -> None:
    """Widen the range and the least magnitude that `totals` holds for one operand of the operation `op`."""
    totals[op, OPERAND_MIN + position] = min(totals[op, OPERAND_MIN + position], operand)
    totals[op, OPERAND_MAX + position] = max(totals[op, OPERAND_MAX + position], operand)
    least = totals[op, OPERAND_LEAST + position]
    if abs(operand) > 0 and (least == 0 or abs(operand) < least):
        totals[op, OPERAND_LEAST + position] = abs(operand)


def _pass_back(adjoints: Array, row: int, parent: int, partial: float) -> None:
    """Add the adjoints of `row`, times `partial`, to the adjoints of `parent`, as the chain rule says.

    A zero adjoint means an unused value, so it adds nothing even if `partial` is infinite.
    """
    if adjoints[row, PLAIN] != 0:
        adjoints[parent, PLAIN] += adjoints[row, PLAIN] * partial
    if adjoints[row, RELATIVE] != 0:
        adjoints[parent, RELATIVE] += adjoints[row, RELATIVE] * partial
