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
        widened = in_double_double(_LocalBuffers(function).run())
        self._program = CpuProgram(widened, optimize=size <= _MOST_OPTIMIZED, obeys_steps=True)
        self._program.is_simd = False

    def outputs(self, points: Points, steps: int, *, with_noise: bool = False) -> list[Array]:
        """Return the results and the buffers as `execute` does, or raise KernelStopped.

        With noise, errors of the size of the reference's own are put in, to see how far they move the results.
        """
        noise = np.array([float(with_noise)])
        return execute(self._program, Points(points.count, {**points.arrays, NOISE: noise}), steps)


class _LocalBuffers(Rewriter):
    """Makes a function work on local copies of the arrays of floats that it both writes and reads."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._buffers = [
            buffer
            for buffer in function.buffers
            if buffer.type.is_float and any(isinstance(user, Load) for user in function.users[buffer.value])
        ]
        self._copies: dict[Operand, Value] = {}
        self._lengths: dict[Operand, Operand] = {}

    def visit(self, instr: Instr) -> None:
        if self._buffers and not self._copies:
            self._copy_in()
        if isinstance(instr, Return):
            for buffer in self._buffers:
                self._copy(buffer, source=self._copies[buffer.value], target=buffer.value)
        if isinstance(instr, Load | Store) and instr.pointer in self._copies:
            instr = instr.with_args([self._copies[instr.pointer], *instr.args[1:]])
        self.builder.append(instr)

    def _copy_in(self) -> None:
        builder = self.builder
        for buffer in self._buffers:
            length: Operand = buffer.shape[0]
            for extent in buffer.shape[1:]:
                length = builder.operation("imul", length, extent)
            self._lengths[buffer.value] = length
            self._copies[buffer.value] = builder.alloca(buffer.type, length, zeroed=False)
            self._copy(buffer, source=buffer.value, target=self._copies[buffer.value])

    def _copy(self, buffer: Param, *, source: Value, target: Value) -> None:
        builder = self.builder
        with builder.counting(self._lengths[buffer.value]) as index:
            builder.store(target, index, builder.load(buffer.type, source, index))
