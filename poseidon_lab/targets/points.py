"""What every compiled program takes, and how it reports a point at which it stopped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import WHILE_TICKS, Function, Instr, integer
from poseidon_lab.ir.instructions import Check, Tick
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array, convert

# What one point may spend on loops: 2**32 passes of a for loop, or 2**28 of a while loop.
MAX_STEPS = 2**32
# Each stop costs a new run of all the points before it.
_MAX_STOPS = 24


@dataclass(frozen=True, eq=False)
class Points:
    """Arguments for `count` calls. Each array's first axis is `count` long, or 1 if all calls share it."""

    count: int
    arrays: Mapping[str, Array]

    def take(self, selection: slice | Array) -> "Points":
        count = len(range(self.count)[selection]) if isinstance(selection, slice) else len(selection)
        arrays = {
            name: np.ascontiguousarray(array[selection]) if len(array) > 1 else array
            for name, array in self.arrays.items()
        }
        return Points(count, arrays)

    def column(self, name: str) -> Array:
        array = self.arrays[name]
        return np.broadcast_to(array, (self.count, *array.shape[1:]))

    def at(self, index: int) -> dict[str, Any]:
        return {name: array[index % len(array)].tolist() for name, array in self.arrays.items()}

    def describe(self, index: int) -> str:
        # Names in parentheses are the lab's own arguments, such as the profiler's tape.
        rows = {name: a[index % len(a)] for name, a in self.arrays.items() if not name.startswith("(")}
        return ", ".join(
            f"{name}={row.tolist()!r}" if row.size <= 9 else f"{name}=<array of shape {row.shape}>"
            for name, row in rows.items()
        )


def concatenate(parts: Sequence[Points]) -> Points:
    arrays = {
        name: first
        if len(first) == 1 and all(part.arrays[name] is first for part in parts)
        else np.concatenate([part.column(name) for part in parts])
        for name, first in parts[0].arrays.items()
    }
    return Points(sum(part.count for part in parts), arrays)


class KernelStopped(LabError):
    """A check failed or a loop ran out of steps. `instr` is where, and `point` the index of the call."""

    def __init__(self, message: str, instr: Instr | None = None, point: int = 0) -> None:
        super().__init__(message)
        self.instr, self.point = instr, point

    @property
    def ran_too_long(self) -> bool:
        return self.instr is not None and self.instr.op == "tick"


def stop_error(stops: Stops, status: int, points: Points, steps: int) -> KernelStopped:
    """The error for the status with which compiled code stopped, when it was allowed `steps` steps."""
    point, instr = stops.decode(status)
    match instr:
        case Tick():
            passes = steps // WHILE_TICKS if instr.steps == integer(WHILE_TICKS) else steps
            cause = f"this loop does not end within the limit of {passes:,} passes"
        case Check():
            cause = instr.message
        case _:
            cause = "an integer overflows 64 bits (start it as a float, such as 1.0)"
    message = f"{cause}, at {points.describe(point)}."
    return KernelStopped(instr.location.explain(message) if instr.location else message, instr, point)


class Program(Protocol):
    """A function compiled for a device."""

    function: Function
    device: str
    # NumPy, or its counterpart for the device's memory.
    xp: Any

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        """Fill `results` and update the buffers among `points`, or raise KernelStopped."""

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        """Launch, and say how long the device took."""

    def to_host(self, array: Any) -> Array: ...


def arguments_for(program: Program, points: Points) -> dict[str, Any]:
    """On the program's device and in its formats, with a copy of each buffer for each point."""
    return {
        p.name: program.xp.array(convert(points.column(p.name), p.type), order="C")
        if p.written
        else program.xp.asarray(convert(points.arrays[p.name], p.type))
        for p in program.function.params
    }


def execute(program: Program, points: Points, steps: int = MAX_STEPS) -> list[Array]:
    """The return values, then the buffers, each as a matrix with a row per point. `points` is not changed."""
    xp, function = program.xp, program.function
    arrays = arguments_for(program, points)
    results = [xp.empty(points.count, type_.dtype) for type_ in function.results]
    program.launch(Points(points.count, arrays), results, steps)
    outputs = [*results, *(arrays[p.name] for p in function.buffers)]
    return [program.to_host(array).reshape(points.count, math.prod(array.shape[1:])) for array in outputs]


def execute_where_possible(program: Program, points: Points, steps: int) -> tuple[Array, list[Array]]:
    """The rows at which the program does not stop, and its outputs there. It gives up after many stops."""
    rows = np.arange(points.count)
    for _ in range(_MAX_STOPS):
        try:
            return rows, execute(program, points.take(rows), steps)
        except KernelStopped as stop:
            rows, first_stop = np.delete(rows, stop.point), stop.point
    rows = rows[:first_stop]
    return rows, execute(program, points.take(rows), steps)
