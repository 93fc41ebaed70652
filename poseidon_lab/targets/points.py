"""Batches of points, the `Program` protocol that runs them, and the error for a point at which a kernel stops."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WHILE_TICKS, Check, Instr, Tick
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array, convert
from poseidon_lab.ir.values import integer

# One point may spend this many steps on loops: 2**32 passes of a for loop, or 2**28 of a while loop.
MAX_STEPS = 2**32
# Each stop costs a new run of all the points before it, so `execute_where_possible` skips only this many.
_MAX_STOPS = 24
# A message spells out an array up to the size of a 3 by 3 matrix.
_MAX_SHOWN_ELEMENTS = 9


@dataclass(frozen=True, eq=False)
class Points:
    """Arguments for `count` calls. Each array's first axis is `count` long, or 1 if all calls share it."""

    count: int
    arrays: Mapping[str, Array]

    def take(self, selection: slice | Array) -> "Points":
        """Return the points in a slice, or at an array of indices. What all points share is not copied."""
        count = len(range(self.count)[selection]) if isinstance(selection, slice) else len(selection)
        arrays = {
            name: np.ascontiguousarray(array[selection]) if len(array) > 1 else array
            for name, array in self.arrays.items()
        }
        return Points(count, arrays)

    def passed_to(self, function: Function) -> "Points":
        """Return the points without the arrays that the function makes, which no caller passes."""
        made = {param.name for param in function.params if param.made}
        return Points(self.count, {name: array for name, array in self.arrays.items() if name not in made})

    def column(self, name: str) -> Array:
        """Return a read-only view of an argument with a row for each point, even if they all share it."""
        array = self.arrays[name]
        return np.broadcast_to(array, (self.count, *array.shape[1:]))

    def at(self, index: int) -> dict[str, Any]:
        """Return the arguments of one point, as Python's numbers and lists."""
        return {name: self._row(name, index).tolist() for name in self.arrays}

    def describe(self, index: int) -> str:
        """Spell one point for a message, such as "x=0.5, n=3"."""
        arguments = []
        for name in self.arrays:
            # Names in parentheses are the lab's own arguments, such as the profiler's tape.
            if name.startswith("("):
                continue
            row = self._row(name, index)
            if row.size <= _MAX_SHOWN_ELEMENTS:
                arguments.append(f"{name}={row.tolist()!r}")
            else:
                arguments.append(f"{name}=<array of shape {row.shape}>")
        return ", ".join(arguments)

    def _row(self, name: str, index: int) -> Any:
        """Return one point's value of an argument."""
        array = self.arrays[name]
        # An array that all points share has a single row.
        return array[index % len(array)]


def concatenate(parts: Sequence[Points]) -> Points:
    """Join batches of points. An argument stays shared only if all batches share the very same array."""
    arrays = {}
    for name, first in parts[0].arrays.items():
        if len(first) == 1 and all(part.arrays[name] is first for part in parts):
            arrays[name] = first
        else:
            arrays[name] = np.concatenate([part.column(name) for part in parts])
    return Points(sum(part.count for part in parts), arrays)


class KernelStopped(LabError):
    """A check failed or a loop ran out of steps. `instr` is where, and `point` the index of the call."""

    def __init__(self, message: str, instr: Instr | None = None, point: int = 0) -> None:
        super().__init__(message)
        self.instr = instr
        self.point = point

    @property
    def ran_too_long(self) -> bool:
        return isinstance(self.instr, Tick)


def stop_error(stops: Stops, status: int, points: Points, steps: int) -> KernelStopped:
    """Return the error for the status with which compiled code stopped, when it was allowed `steps` steps."""
    point, instr = stops.decode(status)
    return stopped_at(instr, points.passed_to(stops.function), point, steps)


def stopped_at(instr: Instr | None, points: Points, point: int, steps: int) -> KernelStopped:
    """Return the error for a point that this instruction stopped. With None, it ran out of memory."""
    message = f"{cause_of_stop(instr, steps)}, at {points.describe(point)}."
    if instr and instr.location:
        message = instr.location.explain(message)
    return KernelStopped(message, instr, point)


def cause_of_stop(instr: Instr | None, steps: int) -> str:
    """Return a clause on why this instruction stops a kernel that is allowed `steps` steps."""
    match instr:
        case Tick():
            is_while_loop = instr.steps == integer(WHILE_TICKS)
            passes = steps // WHILE_TICKS if is_while_loop else steps
            return f"this loop does not end within the limit of {passes:,} passes"
        case Check():
            return instr.message
        case None:
            return "there is not enough memory for an array that the kernel makes"
        case _:
            # The only other instruction that can stop a kernel is a checked integer operation.
            return "an integer overflows 64 bits (start it as a float, such as 1.0)"


class Program(Protocol):
    """A function compiled for a device."""

    function: Function
    device: str
    # This is NumPy, or its counterpart for the device's memory.
    xp: Any

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        """Fill `results` and update the buffers among `points`, or raise KernelStopped."""

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        """Run the program on the points, and return the seconds that the device took."""

    def to_host(self, array: Any) -> Array:
        """Return an array in the device's memory as a NumPy array."""


def arguments_for(program: Program, points: Points) -> dict[str, Any]:
    """Return the points' arrays on the program's device and in its formats.

    Each point gets its own copy of each buffer, so a launch on these arrays does not change `points`.
    """
    arrays = {}
    for param in program.function.params:
        if param.written:
            arrays[param.name] = program.xp.array(convert(points.column(param.name), param.type), order="C")
        else:
            arrays[param.name] = program.xp.asarray(convert(points.arrays[param.name], param.type))
    return arrays


def execute(program: Program, points: Points, steps: int = MAX_STEPS) -> list[Array]:
    """Run the program, and return its results and then its buffers, each as a matrix with a row per point."""
    function = program.function
    arrays = arguments_for(program, points)
    results = [program.xp.empty(points.count, type_.dtype) for type_ in function.results]
    program.launch(Points(points.count, arrays), results, steps)
    outputs = [*results, *(arrays[buffer.name] for buffer in function.buffers)]
    return [program.to_host(array).reshape(points.count, math.prod(array.shape[1:])) for array in outputs]


def execute_where_possible(program: Program, points: Points, steps: int) -> tuple[Array, list[Array]]:
    """Return the indices of the points at which the program does not stop, and its outputs at those.

    After `_MAX_STOPS` stops, all the points past the latest stop are left out too.
    """
    rows = np.arange(points.count)
    for _ in range(_MAX_STOPS):
        try:
            return rows, execute(program, points.take(rows), steps)
        except KernelStopped as stop:
            stopped = stop.point
            rows = np.delete(rows, stopped)
    rows = rows[:stopped]
    return rows, execute(program, points.take(rows), steps)
