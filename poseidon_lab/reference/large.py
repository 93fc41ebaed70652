"""Nearly exact results of calls that are too large for Arb: the kernel, compiled in double-double arithmetic.

Unlike in `compiled`, the arrays that the kernel writes are wide too. Otherwise a thousand time steps in place would be
rounded a thousand times, just as in the code that is being judged.
"""

import numpy as np

from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Instr, Load, Return, Store
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.reference.compiled import NOISE, in_double_double
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

# Beyond this many instructions, optimizing the double-double code takes longer than even a long call saves.
_MOST_OPTIMIZED = 5000


class LargeReference:
    """Approximates the exact results of one function."""

    def __init__(self, function: Function) -> None:
        size = sum(len(block.instrs) for block in function.blocks)
        self._updated = _updated_buffers(function)
        widened = in_double_double(_LocalBuffers(function).run())
        self._program = CpuProgram(widened, optimize=size <= _MOST_OPTIMIZED, obeys_steps=True)
        self._program.is_simd = False

    def outputs(self, points: Points, steps: int, *, with_noise: bool = False) -> list[Array]:
        """Return the results and the buffers as `execute` does, or raise KernelStopped.

        With noise, errors of the size of the reference's own are put in, to see how far they move the results.
        """
        arrays = {**points.arrays, NOISE: np.array([float(with_noise)])}
        for buffer in self._updated:
            initial = points.arrays[buffer.name]
            arrays[_initial_name(buffer)] = initial.reshape(len(initial), -1)
        return execute(self._program, Points(points.count, arrays), steps)


def _updated_buffers(function: Function) -> list[Param]:
    """Return the arrays of floats that the function both writes and reads."""
    floats = [buffer for buffer in function.buffers if buffer.type.is_float]
    return [
        buffer for buffer in floats if any(isinstance(user, Load) for user in function.users[buffer.value])
    ]


def _initial_name(buffer: Param) -> str:
    # Names in parentheses cannot be a user's.
    return f"(initial {buffer.name})"


class _LocalBuffers(Rewriter):
    """Makes a function work on local copies of its updated buffers.

    Each copy starts from a flat, read-only argument, since what is loaded from a buffer would get noise.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._initial = {
            buffer.value: self.builder.param(_initial_name(buffer), buffer.type, rank=1)
            for buffer in _updated_buffers(function)
        }
        self._copies: dict[Operand, Value] = {}

    def visit(self, instr: Instr) -> None:
        if not self._copies:
            for buffer, initial in self._initial.items():
                self._copies[buffer] = self.builder.alloca(initial.type, initial.shape[0], zeroed=False)
                self._copy(initial, source=initial.value, target=self._copies[buffer])
        if isinstance(instr, Return):
            for buffer, initial in self._initial.items():
                self._copy(initial, source=self._copies[buffer], target=buffer)
        if isinstance(instr, Load | Store) and instr.pointer in self._copies:
            instr = instr.with_args([self._copies[instr.pointer], *instr.args[1:]])
        self.builder.append(instr)

    def _copy(self, initial: Param, *, source: Value, target: Value) -> None:
        """Emit a loop that copies as many elements as `initial` has."""
        builder = self.builder
        with builder.counting(initial.shape[0]) as index:
            builder.store(target, index, builder.load(initial.type, source, index))
