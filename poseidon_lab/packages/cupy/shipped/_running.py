"""Runs the kernel on arrays of the host or of the device. Those of the host are copied there and back."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from ._grids import run_on_grid
from ._kernels import PLAN, SETTINGS, is_on_device, launch
from ._stages import Run

PARAMS = PLAN["params"]
PROGRAM = PLAN["program"]
_EXTENT_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    # The kernel itself reports a divisor of 0.
    "//": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
}


def array_module(*values: Any) -> Any:
    """Return CuPy if any of the values is on the device, and otherwise NumPy."""
    return cupy if any(map(is_on_device, values)) else np


def converted(name: str, value: Any, dtype: Any, casting: Any) -> Any:
    """Return an argument as an array of the dtype, where it is. Python's own numbers take any precision."""
    if is_on_device(value):
        # CuPy's conversions flush binary32 subnormals, so only integers are converted.
        casting = casting if value.dtype.kind in "iub" else "no"
    elif hasattr(value, "__cuda_array_interface__") or isinstance(value, np.ma.MaskedArray | np.matrix):
        raise TypeError(f"{name} must be a plain array of CuPy or NumPy, not a {type(value).__name__}")
    elif isinstance(value, int | float | complex | list | tuple):
        casting = "same_kind"
    array = array_module(value).asarray(value)
    if not np.can_cast(array.dtype, dtype, casting):
        raise TypeError(f"{name} must hold {np.dtype(dtype)}, not {array.dtype}")
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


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


def _core_shape(param: Mapping[str, Any], operand: Any) -> tuple[int, ...]:
    """Return the shape that the kernel sees. Any axes in front of those count points."""
    if operand.ndim < param["rank"]:
        raise ValueError(
            f"{param['name']} needs at least {param['rank']} axes, and has the shape {operand.shape}"
        )
    return operand.shape[operand.ndim - param["rank"] :]


def _points_shape(param: Mapping[str, Any], operand: Any) -> tuple[int, ...]:
    return operand.shape[: operand.ndim - param["rank"]]


def _rows(param: Mapping[str, Any], operand: Any, points: tuple[int, ...]) -> Any:
    """Return an operand as a number on the host, or as a device array with a row for each point or one for all."""
    if not operand.ndim and not is_on_device(operand):
        return operand[()]
    core = _core_shape(param, operand)
    rows = math.prod(_points_shape(param, operand))
    array = cupy.asarray(operand)
    if rows not in (1, math.prod(points)):
        array = cupy.broadcast_to(array, points + core)
        rows = math.prod(points)
    return cupy.ascontiguousarray(array).reshape(rows, *core)


def results_of(operands: Sequence[Any]) -> list[Any]:
    """Run the kernel on a value for each parameter. An array that it writes is C-contiguous, and has all the points."""
    points = np.broadcast_shapes(*map(_points_shape, PARAMS, operands))
    count = math.prod(points)
    arguments = {param["name"]: _rows(param, operand, points) for param, operand in zip(PARAMS, operands)}
    results = [cupy.empty(count, dtype) for dtype in PROGRAM["kernel"]["results"]]
    if count:
        _launch_all(arguments, results, count)
    for param, operand in zip(PARAMS, operands):
        if param["is_written"] and not is_on_device(operand):
            operand[...] = cupy.asnumpy(arguments[param["name"]]).reshape(operand.shape)
    is_one_call = not points and any(param["rank"] for param in PARAMS)
    if array_module(*operands) is cupy and not is_one_call:
        return [result.reshape(points) for result in results]
    return [cupy.asnumpy(result).reshape(points)[()] for result in results]


def _launch_all(arguments: Mapping[str, Any], results: Sequence[Any], count: int) -> None:
    largest = max((math.prod(argument.shape[1:]) for argument in arguments.values()), default=0)
    if "phases" in PROGRAM:
        run_on_grid(PROGRAM, arguments, results, count)
    elif "stages" in PROGRAM and largest >= SETTINGS["min_elements"] * count:
        for point in range(count):
            for result, number in zip(results, Run(PROGRAM["stages"], arguments, point).results()):
                result[point : point + 1] = cupy.asarray(np.array([number], result.dtype))
    else:
        launch(PROGRAM["kernel"], arguments, results, count)


def run(*operands: Any) -> Any:
    """Return the kernel's result, or a tuple of them."""
    results = results_of(operands)
    return results[0] if len(results) == 1 else tuple(results)


def run_on_copies(*arguments: Any) -> Any:
    """Run the kernel on its inputs, which do not change. Return its results, and then the arrays that it writes."""
    inputs = [param for param in PARAMS if not param["extents"]]
    operands = {}
    cores = {}
    for param, argument in zip(inputs, arguments):
        casting = "same_kind" if np.dtype(param["dtype"]).kind == "f" else "safe"
        operand = converted(param["name"], argument, param["dtype"], casting)
        operands[param["name"]] = operand
        cores[param["name"]] = _core_shape(param, operand)
    points = np.broadcast_shapes(*map(_points_shape, inputs, operands.values()))
    xp = array_module(*operands.values())
    given = dict(operands)
    buffers = []
    for param in PARAMS:
        name = param["name"]
        if param["extents"]:
            cores[name] = tuple(max(0, _extent(extent, cores, given)) for extent in param["extents"])
            operands[name] = xp.zeros(points + cores[name], param["dtype"])
        elif param["is_written"]:
            if any(
                overlap(given[name], given[each["name"]])
                for each in inputs
                if each is not param and each["rank"]
            ):
                raise ValueError(f"{name} is updated, so it must not overlap another argument")
            operands[name] = xp.broadcast_to(xp.asarray(given[name]), points + cores[name]).copy()
        else:
            continue
        buffers.append(operands[name])
    outputs = [*results_of([operands[param["name"]] for param in PARAMS]), *buffers]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _extent(extent: Any, cores: Mapping[str, tuple[int, ...]], operands: Mapping[str, Any]) -> int:
    """Evaluate an extent: a number, an argument's extent or value, or an operation on two extents."""
    if isinstance(extent, int):
        return extent
    if len(extent) == 3:
        op, left, right = extent
        return _EXTENT_OPERATIONS[op](_extent(left, cores, operands), _extent(right, cores, operands))
    name, axis = extent
    if axis is not None:
        return cores[name][axis]
    values = np.unique(cupy.asnumpy(operands[name]))
    if len(values) > 1:
        raise ValueError(f"{name} sets the shape of a result, so it needs one value for all points")
    return int(values.sum())
