"""A function on large arrays, run on a GPU as a series of launches that the host steers.

The host follows the function's control flow and allocates its local arrays. A loop that fills an array gets a thread
for each element, and one that updates partial results a thread for each of those. A loop that repeats such work, as a
time loop does, is followed by the host. Any other code runs in one thread, so that every sum keeps its order and the
results have the bits that the CPU gives.
"""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from poseidon_lab.emit.halves import with_native_halves
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Branch, Jump
from poseidon_lab.ir.nests import Edge, LoopNest
from poseidon_lab.ir.stages import Stage, block_steps, loop_stage
from poseidon_lab.ir.types import PTR, Array
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import loops
from poseidon_lab.targets.cuda.grids import GridProgram
from poseidon_lab.targets.cuda.program import CudaProgram
from poseidon_lab.targets.points import MAX_STEPS, KernelStopped, Points, Program, stopped_at

# One thread fills about this many elements in the time that a launch takes.
MIN_ELEMENTS = 1024


class Plan:
    """A function's stages, and the program for each."""

    def __init__(self, function: Function) -> None:
        self.function = function
        bodies = cfg.loops(function)
        stages = {header: loop_stage(LoopNest(function, header)) for header in bodies}
        self.loop_stages = {header: stage for header, stage in stages.items() if stage}
        # The passes of these loops are dealt out to threads.
        self.divided = {header for header, stage in self.loop_stages.items() if loops.is_map(stage.function)}
        # These loops go over the same elements in each pass, with a divided loop inside.
        self.repeating = {
            header
            for header, stage in self.loop_stages.items()
            if loops.repeats(stage.function, self.divided & bodies[header])
        }
        self._steps: dict[int, list[Stage | Alloca]] = {}
        self._programs: dict[Stage, Program] = {}

    def steps(self, label: int) -> list[Stage | Alloca]:
        if label not in self._steps:
            self._steps[label] = block_steps(self.function, label)
        return self._steps[label]

    def program(self, stage: Stage) -> Program:
        if stage not in self._programs:
            self._programs[stage] = _compiled(stage)
        return self._programs[stage]


def runs_on_host(stage: Stage) -> bool:
    """Tell whether a stage has nothing but integers and truth values, and so needs no launch."""
    return not any(value.type is PTR or value.type.is_float for value in stage.function.home)


def runs_on_grid(stage: Stage) -> bool:
    return bool(stage.exits) and loops.is_map(stage.function)


def _compiled(stage: Stage) -> Program:
    function = stage.function
    if runs_on_host(stage):
        return CpuProgram(function, optimize=False)
    if runs_on_grid(stage):
        return GridProgram(function, None)
    return CudaProgram(function, packed=False)


class StagedProgram(CudaProgram):
    """A `Program` that runs a few points with large arrays one after another, each of them in stages.

    With many points or small arrays, or if no loop can be divided, each point has one thread.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return StagedProgram, (self.function,)

    @cached_property
    def _plan(self) -> Plan:
        return Plan(with_native_halves(self.function))

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        if not self._runs_in_stages(points):
            super().launch(points, results, steps)
            return
        for point in range(points.count):
            try:
                returned = _Run(self._plan, self.xp, steps).call(points, point)
            except KernelStopped as stop:
                raise stopped_at(stop.instr, points.passed_to(self.function), point, steps) from None
            for result, number in zip(results, returned):
                result[point : point + 1] = self.xp.asarray(np.array([number], result.dtype))

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        """Time a launch. A run in stages is timed by the host's clock, since the host does a part of it."""
        if not self._runs_in_stages(points):
            return super().seconds(points, results)
        began = time.perf_counter()
        self.launch(points, results)
        self.xp.cuda.get_current_stream().synchronize()
        return time.perf_counter() - began

    def _runs_in_stages(self, points: Points) -> bool:
        largest = max((math.prod(array.shape[1:]) for array in points.arrays.values()), default=0)
        return largest >= MIN_ELEMENTS * points.count and bool(self._plan.divided)


class _Run:
    """One point's way through the function. Its numbers are on the host, and its arrays on the device."""

    def __init__(self, plan: Plan, xp: Any, steps: int) -> None:
        self._plan = plan
        self._xp = xp
        self._steps = steps
        # An array is kept as a matrix with a single row.
        self._values: dict[Operand, Any] = {}

    def call(self, points: Points, point: int) -> list[Any]:
        """Run the function for one of the points, and return its results."""
        function = self._plan.function
        for param in function.params:
            column = points.arrays[param.name]
            # An argument that all the points share has one row.
            row = point % len(column)
            if param.rank:
                self._values[param.value] = column[row].reshape(1, math.prod(column.shape[1:]))
                self._values.update(zip(param.shape, column.shape[1:]))
            else:
                self._values[param.value] = self._xp.asnumpy(column[row : row + 1])[0]
        label = function.entry_block.label
        while edge := self._run_from(label):
            copies = function.block[edge.target].edge_copies(edge.source)
            self._values |= {phi: self._read(operand) for phi, operand in copies}
            label = edge.target
        return [self._read(operand) for operand in function.returned]

    def _read(self, operand: Operand) -> Any:
        return operand.value if isinstance(operand, Const) else self._values[operand]

    def _run_from(self, label: int) -> Edge | None:
        """Run a block, or the whole loop that it heads. Return the edge that is taken next, or None at the end."""
        loop = self._plan.loop_stages.get(label)
        if loop and not self._is_followed_by_host(label, loop):
            exit_numbers = self._run_stage(loop)
            return loop.exits[exit_numbers[0] if exit_numbers else 0]
        for step in self._plan.steps(label):
            if isinstance(step, Alloca):
                self._allocate(step)
            else:
                self._run_stage(step)
        match self._plan.function.block[label].terminator:
            case Jump() as jump:
                return Edge(label, jump.target)
            case Branch() as branch:
                return Edge(label, branch.if_true if self._read(branch.condition) else branch.if_false)
        return None

    def _is_followed_by_host(self, header: int, loop: Stage) -> bool:
        """Tell whether a loop repeats work on an array that is large enough to be worth a launch in each pass."""
        if header not in self._plan.repeating:
            return False
        written = [value for value, param in zip(loop.inputs, loop.function.params) if param.written]
        return any(self._values[array].size >= MIN_ELEMENTS for array in written)

    def _allocate(self, array: Alloca) -> None:
        shape = (1, max(1, int(self._read(array.length))))
        allocate = self._xp.zeros if array.zeroed else self._xp.empty
        # The last buffer goes back to CuPy's pool first, so that it can be used again.
        self._values.pop(array.value, None)
        try:
            self._values[array.value] = allocate(shape, array.element_type.dtype)
        except (MemoryError, OverflowError, ValueError):
            raise KernelStopped("There is not enough memory.") from None

    def _run_stage(self, stage: Stage) -> list[Any]:
        """Run a stage and keep its outputs. Return the results that come after those."""
        program = self._plan.program(stage)
        arrays = {}
        for param, value in zip(stage.function.params, stage.inputs):
            held = self._values[value]
            arrays[param.name] = held if param.rank else np.array([held], param.type.dtype)
        results = [program.xp.empty(1, type_.dtype) for type_ in stage.function.results]
        program.launch(Points(1, arrays), results, self._steps)
        numbers = [program.to_host(result)[0] for result in results]
        self._values.update(zip(stage.outputs, numbers))
        return numbers[len(stage.outputs) :]
