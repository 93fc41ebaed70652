"""The arrays that a call of a compiled kernel fills: new ones, or those that the caller passes as `out=`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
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
                core_shapes[buffer.name] = buffer.made_shape(core_shapes)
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


def writable_in_place(array: Any, in_use: Sequence[Array], xp: Any) -> bool:
    """Tell whether compiled code can write to `array` directly, without a temporary.

    Compiled code needs an output that is in the device's memory, is contiguous, and overlaps no array `in_use`.
    """
    if not isinstance(array, xp.ndarray) or not array.flags.c_contiguous:
        return False
    return not any(overlap(array, other) for other in in_use)
