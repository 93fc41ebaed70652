"""Launches one function's CUDA kernel on CuPy's current device and stream."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.emit.cuda import ENTRY, PACK_BYTES, THREAD, grid_source, launch_source, pack_size
from poseidon_lab.emit.halves import with_native_halves
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function, has_heap_arrays
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.points import MAX_STEPS, Points, stop_error

# This is a multiple of the warp size that every card takes, whatever registers a kernel needs.
BLOCK = 256
# This is CUDA's limit on a grid's first axis.
_MAX_BLOCKS = 2**31 - 1
# The status starts as this, and each point that stops lowers it to that point's status.
_NO_STOP = np.iinfo(np.uint64).max


@dataclass
class _Arguments:
    """What a kernel is launched with, apart from its first parameter, which says how the points are laid out."""

    values: list[Any]
    # These are the names of the scalars that are passed as numbers.
    by_value: frozenset[str]
    # These are the device arrays among `values` that hold the function's arguments and results.
    arrays: list[Any]


class Launcher:
    """Compiles a function's kernel in whichever variants its launches need, and launches them.

    Usually a thread runs each point. A `grid` is for a function whose one call is a whole launch, such as a kernel
    that was written in CUDA. A scalar on the host is passed by value. With `packed=False`, a thread
    never takes several neighbouring points.
    """

    def __init__(self, xp: Any, function: Function, packed: bool = True) -> None:
        self._xp = xp
        self._function = with_native_halves(function)
        self._stops = Stops(self._function)
        self._uses_heap = has_heap_arrays(function)
        self._can_stop = self._uses_heap or bool(self._stops.instrs)
        self._pack = pack_size(self._function) if packed else 1
        self._kernels: dict[tuple[Any, ...], Any] = {}

    def run(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, grid: Launch | None = None
    ) -> None:
        """Launch the kernel, and raise KernelStopped if a point stops."""
        if not points.count:
            return
        status = self._new_status()
        launch = self._prepare(self._arguments(points, results, steps, status), points.count, grid)
        launch()
        # Reading the status waits for the device, so it is read only where the kernel can stop.
        if self._can_stop:
            code = int(self._xp.asnumpy(status)[0])
            if code != _NO_STOP:
                raise stop_error(self._stops, code, points, steps)

    def bound(
        self, points: Points, results: Sequence[Array], grid: Launch | None = None
    ) -> Callable[[], None]:
        """Compile the kernel and prepare its arguments, and return a function that only launches it, for timing."""
        arguments = self._arguments(points, results, MAX_STEPS, self._new_status())
        return self._prepare(arguments, points.count, grid)

    def _new_status(self) -> Any:
        """Return the word on the device that a stop is reported in, or a null pointer if the kernel cannot stop."""
        if self._can_stop:
            return self._xp.full(1, _NO_STOP, np.uint64)
        return np.uint64(0)

    def _arguments(self, points: Points, results: Sequence[Array], steps: int, status: Any) -> _Arguments:
        """Lay out the arguments in the order of the parameters that `emit.cuda` prints."""
        values: list[Any] = [np.int64(steps), status]
        by_value = set()
        arrays = list(results)
        for param in self._function.params:
            if param.name == THREAD:
                # The kernel computes the thread's number itself.
                continue
            array = points.arrays[param.name]
            if isinstance(array, self._xp.ndarray):
                extents = array.shape[1:]
                # An array with a single row is shared by all points.
                stride = math.prod(extents) if len(array) > 1 else 0
                values += [array, np.int64(stride), *map(np.int64, extents)]
                arrays.append(array)
            else:
                by_value.add(param.name)
                values.append(array[0])
        return _Arguments([*values, *results], frozenset(by_value), arrays)

    def _prepare(self, arguments: _Arguments, count: int, grid: Launch | None) -> Callable[[], None]:
        """Return a function that launches the kernel on `count` points, with a thread or a `grid` for each."""
        if grid is None:
            return self._thread_per_point(arguments, count)
        return self._grid_per_point(arguments, count, grid)

    def _thread_per_point(self, arguments: _Arguments, count: int) -> Callable[[], None]:
        """Return a function that launches a thread for each point, or for each pack of neighbouring points."""
        # A thread can move a pack of points at once only if every array has all the points, and is aligned.
        can_pack = all(len(array) == count and array.data.ptr % PACK_BYTES == 0 for array in arguments.arrays)
        pack = self._pack if can_pack else 1
        kernel = self._kernel(launch_source, arguments.by_value, pack)
        blocks = math.ceil(count / (BLOCK * pack))
        return functools.partial(kernel, (blocks,), (BLOCK,), (np.int64(count), *arguments.values))

    def _grid_per_point(self, arguments: _Arguments, count: int, launch: Launch) -> Callable[[], None]:
        """Return a function that launches a grid for each point. Raise a LabError if that needs too many blocks."""
        # The points' grids follow one another along x, so a block works out its point from `width`.
        width, height, depth = launch.grid
        if width * count > _MAX_BLOCKS:
            raise LabError(f"A GPU takes at most {_MAX_BLOCKS // width:,} points of this kernel in one call.")
        kernel = self._kernel(grid_source, arguments.by_value, math.prod(launch.block))
        whole_grid = (width * count, height, depth)
        return functools.partial(kernel, whole_grid, launch.block, (np.int64(width), *arguments.values))

    def _kernel(self, printer: Callable[..., str], *options: Any) -> Any:
        """Return the kernel of `printer(function, *options)` on the current device, compiling it at first use."""
        key = (printer, *options, self._xp.cuda.Device().id)
        if key not in self._kernels:
            if self._uses_heap:
                runtime.enlarge_heap(self._xp)
            module = runtime.load_kernels(self._xp, printer(self._function, *options))
            self._kernels[key] = module.get_function(ENTRY)
        return self._kernels[key]
