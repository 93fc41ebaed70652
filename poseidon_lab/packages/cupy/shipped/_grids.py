"""Runs loops with a whole grid of threads, unless the threads would touch each other's elements."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import numpy as np

from ._kernels import BLOCK, SETTINGS, Grid, launch

NAMES = SETTINGS["names"]
# This records whether threads interact, by the program's identity and a call's shapes and integers.
_verdicts: dict[tuple[Any, ...], bool] = {}


def run_on_grid(
    program: Mapping[str, Any], arguments: Mapping[str, Any], results: Sequence[Any], count: int
) -> None:
    """Launch the program's phases in turn, or else run each point in one thread."""
    reason = "its loops cannot be divided among threads"
    if program["phases"]:
        grid, columns = _grid(program, arguments)
        threads = math.prod([*grid.blocks, *grid.threads])
        extended = {**arguments, NAMES["threads"]: np.int64(threads), NAMES["columns"]: np.int64(columns)}
        if not _threads_interact(program, extended, count, grid):
            for phase in program["phases"]:
                launch(phase, extended, (), count, grid)
            return
        reason = "its threads would write elements that others read or write"
    warnings.warn(
        f"One GPU thread runs {program['name']}, since {reason}. That is right, but slow.", stacklevel=2
    )
    launch(program["kernel"], arguments, results, count)


def _grid(program: Mapping[str, Any], arguments: Mapping[str, Any]) -> tuple[Grid, int]:
    """Return the launch, and the number of threads in each of its rows."""
    if program["grid"]:
        return Grid(*program["grid"]), 1
    shape = max((arguments[name].shape[1:] for name in program["buffers"]), key=math.prod)
    if len(shape) != 2:
        side = math.ceil(math.sqrt(math.prod(shape)))
        shape = (side, side)
    # With powers of two, whole rows fill whole blocks.
    rows, columns = (1 << max(0, extent - 1).bit_length() for extent in shape)
    block = min(BLOCK, rows * columns)
    return Grid((rows * columns // block, 1, 1), (block, 1, 1)), columns


def _threads_interact(
    program: Mapping[str, Any], arguments: Mapping[str, Any], count: int, grid: Grid
) -> bool:
    """Tell whether a call has a data race. Shapes and integers decide that, unless the accesses depend on data."""
    if program["watch_every_call"]:
        return _watch(program, arguments, count, grid)
    shapes = [value.shape[1:] for value in arguments.values()]
    integers = [value for value in arguments.values() if value.ndim <= 1 and value.dtype.kind != "f"]
    key = (id(program), *shapes, *(cupy.asnumpy(value).tobytes() for value in integers))
    if key not in _verdicts:
        _verdicts[key] = _watch(program, arguments, count, grid)
    return _verdicts[key]


def _watch(program: Mapping[str, Any], arguments: Mapping[str, Any], count: int, grid: Grid) -> bool:
    """Run the call on copies of the arrays that it writes, and tell whether threads interacted."""
    raced = cupy.zeros((1, 1), np.int64)
    copies = {**arguments, NAMES["raced"]: raced}
    copies |= {name: arguments[name].copy() for name in program["buffers"]}
    for watcher in program["watchers"]:
        # Threads of different phases cannot race, so each phase starts with fresh shadow arrays.
        for name, shadow in program["buffers"].items():
            copies[shadow] = cupy.zeros((count, copies[name].size // count), np.int64)
        try:
            launch(watcher, copies, (), count, grid)
        except ValueError:
            # A race stops the threads that see it. Without one, the kernel itself has failed.
            if cupy.asnumpy(raced).any():
                return True
            raise
    return False
