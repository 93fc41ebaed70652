"""Compiles the CUDA files beside this one, and launches them on CuPy's current device and stream."""

import contextlib
import functools
import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

FOLDER = Path(__file__).parent
PLAN = json.loads((FOLDER / "plan.json").read_text("utf-8"))
SETTINGS = PLAN["settings"]
BLOCK = SETTINGS["block"]
# The status starts as this, and each point that stops lowers it to that point's status.
NO_STOP = 2**64 - 1


class Grid(NamedTuple):
    blocks: Sequence[int]
    threads: Sequence[int]


def is_on_device(value: Any) -> bool:
    return isinstance(value, cupy.ndarray)


def compiled(source: str, architecture: str) -> bytes:
    """Return a cubin. CuPy's RawKernel would flush binary32 subnormals, so this calls NVRTC itself."""
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*SETTINGS["options"], f"--gpu-architecture={architecture}"))
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC cannot compile for {architecture}: {error}\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def loaded(file: str, block_threads: int, device: int) -> Any:
    """Return the kernel in a file, for blocks of so many threads. `device` keys the cache."""
    source = (FOLDER / file).read_text("utf-8")
    source = source.replace(f"__launch_bounds__({BLOCK})", f"__launch_bounds__({block_threads})")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(compiled(source, f"sm_{cupy.cuda.Device().compute_capability}"))
        module = cupy.RawModule(path=str(path))
        module.compile()
        return module.get_function(SETTINGS["entry"])


@functools.cache
def enlarge_heap(device: int) -> None:
    """Make room for the arrays that threads allocate. CUDA refuses once any kernel has used the heap."""
    runtime = cupy.cuda.runtime
    with contextlib.suppress(RuntimeError):
        if runtime.deviceGetLimit(runtime.cudaLimitMallocHeapSize) < SETTINGS["heap_bytes"]:
            runtime.deviceSetLimit(runtime.cudaLimitMallocHeapSize, SETTINGS["heap_bytes"])


def launch(
    kernel: Mapping[str, Any],
    arguments: Mapping[str, Any],
    results: Sequence[Any] = (),
    count: int = 1,
    grid: Grid | None = None,
) -> None:
    """Launch a kernel of the plan with a thread, or else a `grid`, for each of `count` points.

    An argument is one of NumPy's scalars, or a device array with a row for each point or one row for all. If the
    kernel stops, this raises ValueError or MemoryError.
    """
    if not count:
        return
    numbers = {name for name in kernel["params"] if not is_on_device(arguments[name])}
    # The variant that takes the most numbers by value is used. It gets the other numbers as arrays.
    by_value = max((names for names in kernel["by_value"] if numbers.issuperset(names)), key=len)
    can_stop = kernel["uses_heap"] or kernel["stops"]
    status = cupy.asarray(np.array([NO_STOP], np.uint64)) if can_stop else np.uint64(0)
    values = [np.int64(SETTINGS["steps"]), status]
    arrays = list(results)
    for name in kernel["params"]:
        value = arguments[name]
        if name in by_value:
            values.append(value)
            continue
        array = value if is_on_device(value) else cupy.asarray(np.array([value]))
        stride = math.prod(array.shape[1:]) if len(array) > 1 else 0
        values += [array, np.int64(stride), *map(np.int64, array.shape[1:])]
        arrays.append(array)

    device = cupy.cuda.Device().id
    if kernel["uses_heap"]:
        enlarge_heap(device)
    files = kernel["files"][kernel["by_value"].index(by_value)]
    if grid:
        function = loaded(files["single"], math.prod(grid.threads), device)
        # The points' grids follow one another along x, so a block works out its point from the width.
        width, height, depth = grid.blocks
        function((width * count, height, depth), tuple(grid.threads), (np.int64(width), *values))
    else:
        # A thread can move a pack of points at once only if every array has all the points, and is aligned.
        can_pack = all(
            len(array) == count and array.data.ptr % SETTINGS["pack_bytes"] == 0 for array in arrays
        )
        pack = kernel["pack"] if can_pack else 1
        function = loaded(files["packed" if pack > 1 else "single"], BLOCK, device)
        function((math.ceil(count / (BLOCK * pack)),), (BLOCK,), (np.int64(count), *values, *results))
    if can_stop:
        # Reading the status waits for the device.
        raise_if_stopped(kernel, int(cupy.asnumpy(status)[0]), count)


def raise_if_stopped(kernel: Mapping[str, Any], status: int, count: int) -> None:
    if status == NO_STOP:
        return
    point, code = divmod(status, 2 ** SETTINGS["code_bits"])
    if code > len(kernel["stops"]):
        raise MemoryError("there is not enough memory for an array that the kernel makes")
    message = kernel["stops"][code - 1]
    raise ValueError(f"{message}, at point {point}" if count > 1 else message)
