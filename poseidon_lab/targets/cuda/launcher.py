"""Launches one function's CUDA kernel on CuPy's current device and stream."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poseidon_lab.emit.cuda import ENTRY, PACK_BYTES, THREAD, grid_source, launch_source, pack_size
from poseidon_lab.emit.halves import with_native_halves
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.cuda import runtime as cuda
from poseidon_lab.targets.points import MAX_STEPS, Points, stop_error

# A multiple of the warp size that every card takes, whatever registers a kernel needs.
BLOCK = 256
# CUDA's limit on a grid's first axis.
_MAX_BLOCKS = 2**31 - 1
_NO_STOP = np.iinfo(np.uint64).max


class Launcher:
    """A thread runs each point, or with a `grid`, a whole grid does. A scalar on the host is passed by value.

    With `packed=False` a thread never takes several neighbouring points.
    """

    def __init__(self, xp: Any, function: Function, packed: bool = True) -> None:
        self._xp = xp
        self._function = with_native_halves(function)
        self._stops = Stops(self._function)
        self._pack = pack_size(self._function) if packed else 1
        self._kernels: dict[tuple[Any, ...], Any] = {}

    def run(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, grid: Launch | None = None
    ) -> None:
        if not points.count:
            return
        status = self._status()
        self._bind(points, results, steps, status, grid)()
        # Reading the status waits for the device, so it is read only where the kernel can stop.
        if self._stops.instrs:
            code = int(self._xp.asnumpy(status)[0])
            if code != _NO_STOP:
                raise stop_error(self._stops, code, points, steps)

    def bound(
        self, points: Points, results: Sequence[Array], grid: Launch | None = None
    ) -> Callable[[], None]:
        """The launch alone, compiled and with its arguments ready, to be timed."""
        return self._bind(points, results, MAX_STEPS, self._status(), grid)

    def _status(self) -> Any:
        return self._xp.full(1, _NO_STOP, np.uint64) if self._stops.instrs else np.uint64(0)

    def _bind(
        self, points: Points, results: Sequence[Array], steps: int, status: Any, grid: Launch | None
    ) -> Callable[[], None]:
        args: list[Any] = [np.int64(steps), status]
        by_value: set[str] = set()
        arrays: list[Any] = list(results)
        for param in self._function.params:
            if param.name == THREAD:
                continue
            array = points.arrays[param.name]
            if isinstance(array, self._xp.ndarray):
                stride = math.prod(array.shape[1:]) if len(array) > 1 else 0
                args += [array, *map(np.int64, (stride, *array.shape[1:]))]
                arrays.append(array)
            else:
                by_value.add(param.name)
                args.append(array[0])
        args += results

        if grid is None:
            aligned = all(len(array) == points.count and array.data.ptr % PACK_BYTES == 0 for array in arrays)
            pack = self._pack if aligned else 1
            kernel = self._kernel(launch_source, frozenset(by_value), pack)
            blocks = math.ceil(points.count / (BLOCK * pack))
            return functools.partial(kernel, (blocks,), (BLOCK,), (np.int64(points.count), *args))

        # The points' grids lie side by side along x.
        across, *others = grid.grid
        if across * points.count > _MAX_BLOCKS:
            raise LabError(
                f"A GPU takes at most {_MAX_BLOCKS // across:,} points of this kernel in one call."
            )
        kernel = self._kernel(grid_source, frozenset(by_value), math.prod(grid.block))
        return functools.partial(
            kernel, (across * points.count, *others), grid.block, (np.int64(across), *args)
        )

    def _kernel(self, printer: Callable[..., str], *options: Any) -> Any:
        key = (printer, *options, self._xp.cuda.Device().id)
        if key not in self._kernels:
            module = cuda.load_kernels(self._xp, printer(self._function, *options))
            self._kernels[key] = module.get_function(ENTRY)
        return self._kernels[key]
