"""Measures the work of one call in compiled code, and stops the call once that passes a limit.

Work is a weighted count of the instructions that run. It does not depend on the machine's speed.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Alloca, Instr, Operation, Terminator
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import I64, Array
from poseidon_lab.ir.values import integer
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

# In wide arithmetic an operation on floats takes about this many times as long as other instructions, and a call of
# the math library this many times.
_WORK_PER_OPERATION = 8
_WORK_PER_LIBRARY_CALL = 64
# Each element of an argument is converted, copied and compared, even if no instruction reads it.
_WORK_PER_ELEMENT = 4
# In double-double, an array of this many elements takes 512 MiB. A call that writes a longer one is beyond any limit.
_MOST_ELEMENTS = 2**25
_TOO_LONG = "a local array is too long to be measured"
# Names in parentheses cannot be a user's.
VISITS = "(visits)"


@dataclass(frozen=True, eq=False)
class Metered:
    """A call that has ended within its limit."""

    work: int
    # This many of the kernel's loops made at least one pass.
    loops_run: int
    # These are the results and then the buffers, as `execute` gives them.
    outputs: list[Array]

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(output).all() for output in self.outputs)


class Meter:
    """Runs single calls of one function. With `optimize` it compiles more slowly, which pays for long calls."""

    def __init__(self, function: Function, *, optimize: bool) -> None:
        self._buffers = [buffer.name for buffer in function.buffers]
        self._work_of_blocks = np.array([work_of(block) for block in function.blocks])
        position = {block.label: index for index, block in enumerate(function.blocks)}
        # A loop has made a pass if a block of its body has jumped back to its header.
        self._latches = [
            [position[label] for label in body if header in function.block[label].successors]
            for header, body in cfg.loops(function).items()
        ]
        self._program = CpuProgram(counting(function), optimize=optimize, obeys_steps=True)
        self._program.is_simd = False

    def run(self, point: Points, most_work: int) -> Metered | None:
        """Run one point, and return None if it needs more work or memory than allowed. A failed check is raised."""
        elements = sum(array.size for array in point.arrays.values())
        for_elements = _WORK_PER_ELEMENT * elements
        written = sum(point.arrays[name].size for name in self._buffers)
        if written > _MOST_ELEMENTS or for_elements >= most_work:
            return None
        counters = np.zeros((1, len(self._work_of_blocks)), np.int64)
        arguments = Points(1, {**point.arrays, VISITS: counters})
        try:
            *outputs, (visits,) = execute(self._program, arguments, most_work - for_elements)
        except KernelStopped as stop:
            if stop.ran_too_long or getattr(stop.instr, "message", "") == _TOO_LONG:
                return None
            raise
        loops_run = sum(bool(visits[latches].any()) for latches in self._latches)
        return Metered(for_elements + int(visits @ self._work_of_blocks), loops_run, outputs)


def work_of(block: Block) -> int:
    work = 0
    for instr in block.instrs:
        if not isinstance(instr, Operation):
            work += 1
        elif OPERATORS[instr.op].is_libm_call and not OPERATORS[instr.op].is_exact:
            work += _WORK_PER_LIBRARY_CALL
        else:
            work += _WORK_PER_OPERATION
    return work


def is_within_work(function: Function, calls: Iterable[Points], most_work: int) -> bool:
    """Whether the calls, of one point each, end within so much work in all. A failed check is raised."""
    meter = Meter(function, optimize=False)
    for call in calls:
        metered = meter.run(call, most_work)
        if metered is None:
            return False
        most_work -= metered.work
    return True


def counting(function: Function) -> Function:
    """Return the function with a last buffer, `VISITS`, in which each block counts its visits by its position."""
    return _Counting(function).run()


class _Counting(Rewriter):
    """Makes each block count its visits, and spend its work as steps."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._visits = self.builder.param(VISITS, I64, rank=1, written=True).value
        self._position = {block.label: index for index, block in enumerate(function.blocks)}

    def visit(self, instr: Instr) -> None:
        builder = self.builder
        if isinstance(instr, Alloca) and instr.count is None:
            builder.check(builder.operation("le", instr.length, integer(_MOST_ELEMENTS)), _TOO_LONG)
        if isinstance(instr, Terminator):
            position = self._position[builder.current]
            builder.tick(integer(work_of(self.function.blocks[position])))
            before = builder.load(I64, self._visits, integer(position))
            builder.store(self._visits, integer(position), builder.operation("iadd", before, integer(1)))
        builder.append(instr)
