"""Runs the kernel on arrays of the host or of the device. Those of the host are copied there and back."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from ._grids import run_on_grid
from ._kernels import PLAN, SETTINGS, is_on_device, launch, numbers_from
from ._stages import Run

PARAMS = PLAN["params"]
PROGRAM = PLAN["program"]


def array_module(*values: Any) -> Any:
    """Return CuPy if any of the values is on the device, and otherwise NumPy."""
    return cupy if any(map(is_on_device, values)) else np


def overlap(a: Any, b: Any) -> bool:
    """Tell whether two arrays have an element in common. CuPy's own test would sort all their addresses."""
    if not (is_on_device(a) and is_on_device(b)):
        return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and bool(np.shares_memory(a, b))
    return bool(a.size and b.size and np.shares_memory(_layout(a), _layout(b)))


def _layout(array: Any) -> Any:
    """Return a NumPy array at the addresses of a device array. It must never be read."""
    interface = {
        "version": 3,
        "data": (array.data.ptr, True),
        "typestr": array.dtype.str,
        "shape": array.shape,
        "strides": array.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def run(*operands: Any) -> Any:
    """Take a value for each of the kernel's parameters, and return its result, or a tuple of them."""
    takes_arrays = any(param["rank"] for param in PARAMS)
    results = _run_once(operands) if takes_arrays else _run_elementwise(operands)
    return results[0] if len(results) == 1 else tuple(results)


def _run_elementwise(operands: Sequence[Any]) -> list[Any]:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    count = math.prod(shape)
    arguments = {}
    for param, operand in zip(PARAMS, operands):
        if not operand.ndim and not is_on_device(operand):
            arguments[param["name"]] = operand[()]
            continue
        array = cupy.asarray(operand)
        # All points can share a single element, so that need not be repeated.
        if array.size not in (1, count):
            array = cupy.broadcast_to(array, shape)
        arguments[param["name"]] = cupy.ascontiguousarray(array).reshape(array.size)
    kernel = PROGRAM["kernel"]
    results = [cupy.empty(count, dtype) for dtype in kernel["results"]]
    launch(kernel, arguments, results, count)
    if array_module(*operands) is cupy:
        return [result.reshape(shape) for result in results]
    return [cupy.asnumpy(result).reshape(shape)[()] for result in results]


def _run_once(operands: Sequence[Any]) -> list[Any]:
    arguments = {}
    for param, operand in zip(PARAMS, operands):
        arguments[param["name"]] = (
            cupy.asarray(operand).reshape(1, *operand.shape) if param["rank"] else operand
        )
    largest = max(operand.size for operand in operands)
    if "phases" in PROGRAM:
        numbers = run_on_grid(PROGRAM, arguments)
    elif "stages" in PROGRAM and largest >= SETTINGS["min_elements"]:
        numbers = Run(PROGRAM["stages"], arguments).results()
    else:
        numbers = numbers_from(PROGRAM["kernel"], arguments)
    for param, operand in zip(PARAMS, operands):
        if param["is_written"] and not is_on_device(operand):
            operand[...] = cupy.asnumpy(arguments[param["name"]])[0]
    return [np.dtype(dtype).type(number) for dtype, number in zip(PROGRAM["kernel"]["results"], numbers)]
