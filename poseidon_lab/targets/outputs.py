"""The arrays that a call of a compiled kernel fills: new ones, or those that the caller passes as `out=`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.emit.llvm.heap import memory_bytes
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.cuda.memory import overlap
from poseidon_lab.targets.points import Program


@dataclass(slots=True)
class Batch:
    """A call's arguments after broadcasting. Each array has a row for each point, or one that all share."""

    # The points have this shape in the caller's arrays, and `count` is its product.
    shape: tuple[int, ...]
    count: int
    arrays: Mapping[str, Array]


@dataclass(slots=True)
class _Layout:
    """The dtype and the shape of one output."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    # An array from `out=` must agree with `shape` in this many leading axes. Its other axes may have any length.
    fixed_axes: int


class Outputs:
    """Allocates or checks a program's outputs, which are its results followed by its buffers.

    `output_shapes` has the shape at one point of each buffer that is no input.
    """

    def __init__(self, program: Program, output_shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._xp = program.xp
        self._result_dtypes = [type_.dtype for type_ in program.function.results]
        self._buffers = program.function.buffers
        self._output_shapes = output_shapes

    def allocate(self, batch: Batch) -> list[Array]:
        return [self._xp.empty(layout.shape, layout.dtype) for layout in self._layouts(batch)]

    def check(self, out: Sequence[Any], batch: Batch) -> None:
        """Raise a LabError unless `out` has a fitting array for each output."""
        layouts = self._layouts(batch)
        if len(out) != len(layouts):
            raise LabError(f"out= needs {len(layouts)} array(s), one per result, but has {len(out)}.")
        for array, layout in zip(out, layouts):
            if not self._fits(array, layout):
                raise LabError(f"out= needs a writable {layout.dtype} array of shape {layout.shape}.")
            if not isinstance(array, np.ndarray):
                self._require_current_device(array)

    def _layouts(self, batch: Batch) -> list[_Layout]:
        """Return the dtype and the shape that each output has for this batch."""
        point_axes = len(batch.shape)
        layouts = [_Layout(dtype, batch.shape, point_axes) for dtype in self._result_dtypes]
        if not self._buffers:
            return layouts
        # A core shape is an array's shape at one point. A `made` buffer is one that the kernel creates and returns.
        core_shapes = {**self._output_shapes, **{name: a.shape[1:] for name, a in batch.arrays.items()}}
        for buffer in self._buffers:
            if buffer.made:
                core_shapes[buffer.name] = made_shape(buffer, core_shapes, batch.arrays)
            shape = batch.shape + core_shapes[buffer.name]
            is_sized_by_inputs = buffer.made or buffer.name in batch.arrays
            layouts.append(
                _Layout(buffer.type.dtype, shape, len(shape) if is_sized_by_inputs else point_axes)
            )
        return layouts

    def _fits(self, array: Any, layout: _Layout) -> bool:
        """Tell whether `array` is a writable array, on the host or the device, with the layout's dtype and shape."""
        return (
            isinstance(array, np.ndarray | self._xp.ndarray)
            and array.dtype == layout.dtype
            and array.ndim == len(layout.shape)
            and array.shape[: layout.fixed_axes] == layout.shape[: layout.fixed_axes]
            # CuPy's arrays lack this flag, and are always writable.
            and getattr(array.flags, "writeable", True)
        )

    def _require_current_device(self, array: Any) -> None:
        """Raise a LabError if a GPU array is on another GPU than the current one."""
        current = self._xp.cuda.Device().id
        if array.device.id != current:
            raise LabError(
                f"out= is on GPU {array.device.id}, and the current one is {current}. "
                f"Call the kernel inside `with cupy.cuda.Device({array.device.id}):`."
            )


def made_shape(
    buffer: Param, shapes: Mapping[str, tuple[int, ...]], arguments: Mapping[str, Array]
) -> tuple[int, ...]:
    """Return the shape of an array that the kernel makes, or raise a LabError if it can have none.

    `shapes` has the shape of each argument at one point, and `arguments` the values of the integer ones at all points.
    """
    integers = {}
    for name in buffer.sizing_arguments:
        values = arguments[name]
        least, greatest = (int(values.min()), int(values.max())) if values.size else (0, 0)
        if least != greatest:
            raise LabError(
                f"{name} sets the shape of {buffer.name}, so it needs one value for all points, "
                f"but it ranges from {least} to {greatest}."
            )
        integers[name] = least
    shape = buffer.made_shape(shapes, integers)
    # NumPy refuses an enormous extent even beside one of 0.
    elements = math.prod(max(extent, 1) for extent in shape)
    if elements * buffer.type.dtype.itemsize > memory_bytes():
        raise LabError(f"There is not enough memory for {buffer.name}, which would have the shape {shape}.")
    return shape


def writable_in_place(array: Any, in_use: Sequence[Array], xp: Any) -> bool:
    """Tell whether compiled code can write to `array` directly, without a temporary.

    Compiled code needs an output that is in the device's memory, is contiguous, and overlaps no array `in_use`.
    """
    if not isinstance(array, xp.ndarray) or not array.flags.c_contiguous:
        return False
    return not any(overlap(array, other) for other in in_use)
