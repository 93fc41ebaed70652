"""Runs the instrumented kernel over points, one tape at a time, so that memory stays bounded.

A routine is library code that stands in for a nest of loops: see `routines`. `sweep` is the module of the reverse
pass, and has nothing to do with the precision candidate of that name.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Check
from poseidon_lab.ir.nests import with_calls
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling import instrument, sweep
from poseidon_lab.profiling.routines import TapedCall, TapingRoutine
from poseidon_lab.reference.admission import MAX_EXPLORED_STEPS
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points

# A tape starts with this many rows, which take 5.5 MiB. It doubles whenever a single point does not fit.
_TAPE_ROWS = 2**16
# It stops doubling at this many rows, which take 704 MiB.
MAX_OPERATIONS_PER_POINT = 2**23
# These bound the memory for the copies of one tape's buffers, and for their shadows.
_POINTS_PER_TAPE = 8192
_BUFFER_ELEMENTS_PER_TAPE = 2**20
# The next tape is planned to be this full, since the points of one that overflows must be run again.
_PLANNED_FILL = 0.9


@dataclass(frozen=True, eq=False)
class Tape:
    """The operations that a kernel ran at some consecutive points. The next tape overwrites its rows."""

    points: slice
    # A row for each operation that ran, in the columns of `instrument`.
    rows: Array
    # For each point, the rows that produced the elements of its results.
    result_rows: Array
    # How often each block ran, in the order of the function's blocks.
    block_visits: Array
    # The calls in which a routine did the work of a nest.
    calls: Sequence[TapedCall]

    def reverse_pass(self, totals: Array, relative_seeds: Array | float) -> Array:
        """Make the reverse pass, which adds to the operations' `totals`, and return each row's two adjoints.

        Every result's plain adjoint is 1, and its relative adjoint is in `relative_seeds`.
        """
        adjoints = np.zeros((len(self.rows), 2))
        np.add.at(adjoints[:, sweep.PLAIN], self.result_rows, 1.0)
        end = len(self.rows)
        with np.errstate(all="ignore"):
            np.add.at(adjoints[:, sweep.RELATIVE], self.result_rows, relative_seeds)
            # A call carries the adjoints across its own rows, so only the rows between calls are swept.
            for call in reversed(self.calls):
                sweep.sweep(self.rows[:end], adjoints, totals, first=call.rows.stop)
                call.pull_back(adjoints)
                end = call.rows.start
        sweep.sweep(self.rows[:end], adjoints, totals)
        return adjoints


class TapingProgram:
    """A function that has been instrumented and compiled."""

    def __init__(self, function: Function, routines: Sequence[TapingRoutine]) -> None:
        self._function = function
        self._routines = routines
        self._with_calls = with_calls(function, routines)
        self._program = CpuProgram(instrument.instrument(self._with_calls), optimize=False)

    def tapes(self, points: Points) -> Iterator[Tape]:
        """Run all the points in order, and yield a tape for as many at a time as are likely to fit.

        If a tape overflows, it is recorded again with fewer points, or with more rows if not even one point fitted.
        """
        rows = np.empty((_TAPE_ROWS, instrument.WIDTH))
        most_points = self._most_points_per_tape(points)
        count = most_points
        start = 0
        while start < points.count:
            try:
                tape = self._record(points, slice(start, min(start + count, points.count)), rows)
            except KernelStopped as stop:
                if not _is_tape_full(stop):
                    raise
                points_that_fitted = stop.point
                if points_that_fitted == 0:
                    rows = self._longer_tape(rows, points, start)
                count = max(1, points_that_fitted)
                continue
            yield tape
            start = tape.points.stop
            fitting = int(_PLANNED_FILL * count * len(rows) / len(tape.rows))
            count = min(most_points, max(1, fitting))

    def _most_points_per_tape(self, points: Points) -> int:
        """Return how many points may share a tape, so that the copies of their buffers stay small."""
        elements = 1 + sum(points.arrays[buffer.name][0].size for buffer in self._function.buffers)
        return max(1, min(_POINTS_PER_TAPE, _BUFFER_ELEMENTS_PER_TAPE // elements))

    def _longer_tape(self, rows: Array, points: Points, index: int) -> Array:
        """Return an empty tape of twice as many rows, or raise a `LabError` if `rows` is already at the limit.

        `index` is the point that did not fit, which the message names.
        """
        if len(rows) >= MAX_OPERATIONS_PER_POINT:
            raise LabError(
                f"{self._function.name} runs more than {MAX_OPERATIONS_PER_POINT:,} operations in one "
                f"call, at {points.describe(index)}, the limit. Explore it at a smaller size."
            ) from None
        return np.empty((2 * len(rows), instrument.WIDTH))

    def _record(self, points: Points, part: slice, rows: Array) -> Tape:
        """Run a part of the points, writing into `rows`, and return their tape. Raise `KernelStopped` if it fills."""
        calls: list[TapedCall] = []
        for routine in self._routines:
            routine.start_tape(rows, calls)
        arguments = self._arguments(points.take(part), rows)
        results = [np.empty(arguments.count, np.int64) for _ in self._program.function.results]
        self._program.launch(arguments, results, MAX_EXPLORED_STEPS)
        *result_shadows, cursors = results
        buffer_shadows = [
            arguments.arrays[instrument.shadow_name(buffer.name)] for buffer in self._function.buffers
        ]
        return Tape(
            points=part,
            rows=rows[: cursors[-1]],
            result_rows=np.column_stack([*result_shadows, *buffer_shadows]),
            block_visits=self._block_visits(arguments.arrays[instrument.VISITS][0], calls),
            calls=calls,
        )

    def _arguments(self, points: Points, rows: Array) -> Points:
        """Return the points with the arrays added that the instrumented function needs.

        The buffers are copied, so that the run leaves `points` as it is.
        """
        arrays = dict(points.arrays)
        arrays[instrument.TAPE] = rows[None]
        arrays[instrument.CURSOR] = np.full((1, 1), instrument.FIRST_ROW, np.int64)
        arrays[instrument.VISITS] = np.zeros((1, len(self._with_calls.blocks)), np.int64)
        for buffer in self._function.buffers:
            copy = np.array(points.column(buffer.name), order="C")
            arrays[buffer.name] = copy
            arrays[instrument.shadow_name(buffer.name)] = np.zeros((points.count, copy[0].size), np.int64)
        return Points(points.count, arrays)

    def _block_visits(self, counted: Array, calls: Sequence[TapedCall]) -> Array:
        """Return how often each of the function's blocks ran, or would have run but for the routines."""
        visits = Counter(dict(zip(self._with_calls.block, counted.tolist())))
        for call in calls:
            visits.update(call.block_visits)
        return np.array([visits[label] for label in self._function.block])


def _is_tape_full(stop: KernelStopped) -> bool:
    return isinstance(stop.instr, Check) and stop.instr.message == instrument.TAPE_FULL
