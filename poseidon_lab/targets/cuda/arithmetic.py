"""Casts, products and sums of whole device arrays that keep binary32 subnormals.

CuPy compiles all of its own kernels, `astype` included, to flush subnormals to zero. Only copying keeps them.
"""

import functools
from typing import Any

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.targets.cuda.launcher import Launcher
from poseidon_lab.targets.points import Points

_TYPES = {F32.dtype: F32, F64.dtype: F64}


def converted(xp: Any, array: Any, dtype: Any) -> Any:
    """Return `array.astype(dtype, copy=False)` for an array of the module `xp`, with subnormals kept."""
    dtype = np.dtype(dtype)
    if array.dtype == dtype:
        return array
    may_flush = xp is not np and array.dtype in _TYPES and dtype in _TYPES
    if not may_flush:
        return array.astype(dtype)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        # Like astype, this keeps the order of the array's elements in memory.
        return converted(xp, array.T, dtype).T
    return _elementwise(xp, "cast", _TYPES[dtype], array)


def scaled(xp: Any, array: Any, factor: float) -> Any:
    """Multiply a device array by a number, which is first rounded to the array's format, as in NumPy."""
    if factor == 1:
        return array
    with np.errstate(over="ignore"):
        rounded = np.array([factor], array.dtype)
    return _elementwise(xp, "mul", _TYPES[array.dtype], array, rounded)


def added(xp: Any, a: Any, b: Any) -> Any:
    """Add two device arrays of one shape and format."""
    return _elementwise(xp, "add", _TYPES[a.dtype], a, b)


def _elementwise(xp: Any, op: str, type_: Type, *operands: Any) -> Any:
    """Apply one operation to every element, by a kernel from the lab's own compiler.

    The first operand is on the device. Another may be an array of one number on the host.
    """
    arrays = {}
    for position, operand in enumerate(operands):
        if isinstance(operand, xp.ndarray):
            operand = xp.ascontiguousarray(operand).reshape(-1)
        arrays[f"x{position}"] = operand
    result = xp.empty(operands[0].size, type_.dtype)
    launcher = _launcher(xp, op, type_, tuple(_TYPES[operand.dtype] for operand in operands))
    launcher.run(Points(result.size, arrays), [result])
    return result.reshape(operands[0].shape)


@functools.cache
def _launcher(xp: Any, op: str, type_: Type, operand_types: tuple[Type, ...]) -> Launcher:
    """Return the launcher of a function that applies one operation to its arguments x0, x1 and so on."""
    builder = Builder()
    operands = [builder.param(f"x{position}", kind).value for position, kind in enumerate(operand_types)]
    builder.ret(builder.emit(op, type_, *operands))
    return Launcher(xp, builder.finish(op, [type_]))
