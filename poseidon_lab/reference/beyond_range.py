"""Exact results of large calls whose values leave the range of binary64, and so of double-double too.

An overflow shows in the results. A running product that underflows leaves no such trace: it ends at zero or among the
subnormals in the reference just as in the kernel, which then seems exact. Arb takes seconds on such a call, so it is
asked only in these two cases.
"""

from collections.abc import Sequence

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation, Phi
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Const
from poseidon_lab.reference.exact import Reference
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

_OUT_OF_RANGE = "a running product leaves the range of normal numbers"


def product_leaves_range(function: Function, calls: Points, steps: int) -> bool:
    """Whether a product that a loop carries underflows or overflows within so many steps of a call."""
    if not any(_is_running_product(instr, function) for instr in function.instructions()):
        return False
    try:
        execute(CpuProgram(_RangeChecks(function).run(), optimize=False), calls, steps)
    except KernelStopped as stop:
        return getattr(stop.instr, "message", "") == _OUT_OF_RANGE
    return False


def exact_outputs(function: Function, calls: Sequence[Points], steps: int) -> list[list[Array]] | None:
    """Return each call's exact outputs as `execute` lays them out, or None unless every call has finite ones."""
    reference = Reference(function)
    outputs = []
    for call in calls:
        exact = reference.certify(call, steps)
        if not exact.valid[0]:
            return None
        sizes = [1] * len(function.results) + [call.arrays[buffer.name].size for buffer in function.buffers]
        types = [*function.results, *(buffer.type for buffer in function.buffers)]
        parts = np.split(exact.values, np.cumsum(sizes)[:-1], axis=1)
        outputs.append([part.astype(type_.dtype) for part, type_ in zip(parts, types)])
    return outputs


def _is_running_product(instr: Instr, function: Function) -> bool:
    """Whether the instruction multiplies or divides a phi, and hands the result to a phi."""
    if not isinstance(instr, Operation) or instr.op not in ("mul", "div"):
        return False
    reads_phi = any(isinstance(function.definition_of(arg), Phi) for arg in instr.args)
    return reads_phi and any(isinstance(user, Phi) for user in function.users[instr.value])


class _RangeChecks(Rewriter):
    """Makes a function stop where a running product of numbers other than zero is no normal number."""

    def visit(self, instr: Instr) -> None:
        self.builder.append(instr)
        if not _is_running_product(instr, self.function):
            return
        emit = self.builder.operation
        type_ = instr.value.type
        size = emit("fabs", instr.value)
        is_large_enough = emit("ge", size, Const(type_.format.smallest_normal, type_))
        is_normal = emit("and", is_large_enough, emit("lt", size, Const(np.inf, type_)))
        has_zero = emit("or", *(emit("eq", arg, Const(0.0, type_)) for arg in instr.args))
        self.builder.check(emit("or", is_normal, has_zero), _OUT_OF_RANGE)
