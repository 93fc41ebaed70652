"""A function on a GPU with a whole grid of threads for each point: a CUDA kernel, or a product's loops."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.cuda import loops, races, runtime
from poseidon_lab.targets.cuda.launcher import BLOCK, Launcher
from poseidon_lab.targets.cuda.program import CudaProgram
from poseidon_lab.targets.points import MAX_STEPS, KernelStopped, Points

# On every card, CUDA sets these limits on a block's threads, its depth, and a grid's second and third axes.
_MAX_BLOCK_THREADS = 1024
_MAX_BLOCK_DEPTH = 64
_MAX_GRID_SIDE = 65535


class GridProgram(CudaProgram):
    """A `Program` that divides the work of each point among a grid of GPU threads.

    `source_launch` is the launch that a CUDA kernel was written for. Without one, there is a thread for each
    element that a matrix product's loops fill, or for each partial result of a reduction. The function is cut into
    phases, which are launched in turn.

    The CPU runs the same work in order, and the GPU must give its bits. So a call is first watched for data
    races, and if it has one, a single thread runs all of a point.
    """

    def __init__(self, function: Function, source_launch: Launch | None) -> None:
        super().__init__(function)
        self._source_launch = source_launch
        phases = phases_of(function, source_launch)
        self._partial_results = loops.partial_result_count(function)
        self._phases = [Launcher(self.xp, phase) for phase in phases]
        self._watchers = [Launcher(self.xp, races.watched(phase)) for phase in phases]
        self._watch_every_call = any(map(races.accesses_depend_on_data, phases))
        # This records whether threads interact, by the digest of a call's integers and shapes.
        self._verdicts: dict[bytes, bool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return GridProgram, (self.function, self._source_launch)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        if not self._runs_in_parallel(points, steps):
            super().launch(points, results, steps)
            return
        grid, arguments = self._grid(points)
        for phase in self._phases:
            phase.run(arguments, [], steps, grid)

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        if not self._runs_in_parallel(points, MAX_STEPS):
            return super().seconds(points, results)
        grid, arguments = self._grid(points)
        launches = [phase.bound(arguments, [], grid) for phase in self._phases]

        def launch_all() -> None:
            for launch in launches:
                launch()

        return runtime.device_seconds(self.xp, launch_all)

    def _runs_in_parallel(self, points: Points, steps: int) -> bool:
        """Tell whether this call can be divided among threads, and warn if it cannot.

        This also sets `self.device`, the label of timings, so that it says when a single thread runs each point.
        """
        self.device = runtime.device_name(self.xp)
        if not self._phases:
            reason = "its loops cannot be divided among threads"
        elif self._threads_interact(points, steps):
            reason = "its threads would write elements that others read or write"
        else:
            return True
        self.device += ", one thread for each call"
        warn(
            f"One GPU thread runs each call of {self.function.name}, since {reason}. "
            "Its results are right, but its times say little of a parallel launch.",
            stacklevel=2,
        )
        return False

    def _threads_interact(self, points: Points, steps: int) -> bool:
        """Tell whether this call has a data race.

        The answer is remembered for calls with the same shapes and integers, unless the kernel's accesses depend on
        its data, or the call has no points.
        """
        key = self._digest(points)
        if key in self._verdicts:
            return self._verdicts[key]
        interact = self._watch(points, steps)
        if points.count and not self._watch_every_call:
            self._verdicts[key] = interact
        return interact

    def _digest(self, points: Points) -> bytes:
        """Hash the shapes and the integer arguments of a call, which are what indices are usually made of."""
        digest = hashlib.sha256()
        for param in self.function.params:
            array = points.arrays[param.name]
            if param.rank:
                digest.update(repr(array.shape[1:]).encode())
            elif not param.type.is_float:
                digest.update(repr(len(array)).encode() + self.to_host(array).tobytes())
        return digest.digest()

    def _watch(self, points: Points, steps: int) -> bool:
        """Run the call on copies of its buffers, and tell whether threads interacted."""
        xp = self.xp
        grid, arguments = self._grid(points)
        arrays = dict(arguments.arrays)
        arrays[races.RACED] = xp.zeros((1, 1), np.int64)
        for buffer in self.function.buffers:
            arrays[buffer.name] = arrays[buffer.name].copy()
        for watcher in self._watchers:
            # Threads of different phases cannot race, so each phase starts with fresh shadow arrays.
            for buffer in self.function.buffers:
                elements = math.prod(arrays[buffer.name].shape[1:])
                arrays[races.shadow_name(buffer.name)] = xp.zeros((points.count, elements), np.int64)
            try:
                watcher.run(Points(points.count, arrays), [], steps, grid)
            except KernelStopped:
                # A race stops the threads that see it. Without one, the kernel itself has failed.
                if self.to_host(arrays[races.RACED]).any():
                    return True
                raise
        return False

    def _grid(self, points: Points) -> tuple[Launch, Points]:
        """Return the launch for one point, and the points with the further arguments that a phase takes."""
        if self._source_launch:
            grid = self._source_launch
            columns = 1
        elif self._partial_results:
            grid = Launch((1, 1, 1), (self._partial_results, 1, 1))
            columns = 1
        else:
            shapes = [points.arrays[buffer.name].shape[1:] for buffer in self.function.buffers]
            grid, columns = _grid_for(max(shapes, key=math.prod))
        threads = math.prod([*grid.grid, *grid.block])
        counts = {loops.THREADS: np.array([threads], np.int64), loops.COLUMNS: np.array([columns], np.int64)}
        return grid, Points(points.count, {**points.arrays, **counts})


def phases_of(function: Function, source_launch: Launch | None) -> list[Function]:
    """Return the functions that a grid runs in turn. There are none if the loops cannot be divided among threads."""
    if source_launch:
        _check_limits(source_launch)
        return loops.launch_phases(function) or []
    return loops.product_phases(function) or []


def _grid_for(shape: tuple[int, ...]) -> tuple[Launch, int]:
    """Return a launch that covers an array of this shape, and the number of threads in each of its rows.

    An array that is not a matrix is treated as a square one of about its size. Any launch gives the same result,
    since a thread takes as many passes as it must. Both sides are rounded up to powers of two, so that whole rows
    fill whole blocks.
    """
    if len(shape) != 2:
        side = math.ceil(math.sqrt(math.prod(shape)))
        shape = (side, side)
    rows, columns = map(_next_power_of_two, shape)
    block = min(BLOCK, rows * columns)
    return Launch((rows * columns // block, 1, 1), (block, 1, 1)), columns


def _next_power_of_two(number: int) -> int:
    """Return the least power of two that is no less than `number`."""
    return 1 << max(0, number - 1).bit_length()


def _check_limits(launch: Launch) -> None:
    """Raise a LabError if the launch is larger than CUDA allows."""
    block_fits = math.prod(launch.block) <= _MAX_BLOCK_THREADS and launch.block[2] <= _MAX_BLOCK_DEPTH
    if not block_fits or max(launch.grid[1:]) > _MAX_GRID_SIDE:
        raise LabError(
            f"No GPU can run launch=({launch.grid}, {launch.block}). A block has at most {_MAX_BLOCK_THREADS:,} "
            f"threads and a depth of {_MAX_BLOCK_DEPTH}, and a grid at most {_MAX_GRID_SIDE:,} blocks along y and z."
        )
