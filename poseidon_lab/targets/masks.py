"""Masked arrays as the arguments of a compiled kernel. A point is masked if any number in it is."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.points import Points, Program


def masked_points(value: Any, rank: int) -> Array:
    """Return which points of `value` are masked. Its last `rank` axes hold the elements of one point."""
    mask = np.ma.getmaskarray(value)
    element_axes = tuple(range(mask.ndim - rank, mask.ndim))
    return np.asarray(mask.any(axis=element_axes))


def unmasked(param: Param, value: Any) -> Any:
    """Return a masked array's data, with nothing under the mask that could fail to convert for `param`.

    Any other value comes back as it is.
    """
    if not np.ma.isMaskedArray(value):
        return value
    if param.type.is_float and value.dtype.kind == "f":
        return value.data
    return value.filled(0)


def with_nan(param: Param, value: Any) -> Any:
    """Return a masked array's data with NaN where it is masked, which is how pandas shows what is missing.

    An integer parameter has no NaN, so a masked array for one raises a LabError. Any other value comes back as it is.
    """
    if not np.ma.isMaskedArray(value):
        return value
    if not param.type.is_float:
        raise LabError(
            f"{param.name} is an integer in the kernel, but has a missing value or lacks a label that "
            "another argument has. Drop those rows, or fill them."
        )
    if value.dtype.kind not in "fiubO":
        # These are not numbers, and they are refused when the argument is converted.
        return value.data
    return np.where(value.mask, np.nan, value.data)


def launch_unmasked(
    program: Program, points: Points, results: Sequence[Array], mask: Array, threads: int
) -> None:
    """Run the program at the points that are not masked, and leave zeros in the results at the others.

    A value under the mask could stop the kernel, so the unmasked points are gathered, run and scattered back.
    """
    for result in results:
        result[...] = 0
    if mask.all():
        return
    rows = np.flatnonzero(~mask)
    # An array with a single row is shared by all points.
    arrays = {name: array[rows] if len(array) > 1 else array for name, array in points.arrays.items()}
    gathered_results = [program.xp.empty(len(rows), result.dtype) for result in results]
    program.launch(Points(len(rows), arrays), gathered_results, threads=threads)
    for result, gathered in zip(results, gathered_results):
        result[rows] = gathered
    for buffer in program.function.buffers:
        points.arrays[buffer.name][rows] = arrays[buffer.name]


def set_masks(outputs: Iterable[Any], mask: Array | None) -> None:
    """Give the points' mask to each output that is a masked array. If `mask` is None, clear those outputs' masks."""
    for output in outputs:
        if isinstance(output, np.ma.MaskedArray):
            output.mask = False if mask is None else _element_mask(mask, output)


def masked_like(result: Array, mask: Array, arguments: Iterable[Any]) -> Any:
    """Return `result` as a masked array with the points' mask.

    As in NumPy, it has the fill value of the first masked argument of its dtype, and a result without axes is a scalar.
    """
    alike = (value for value in arguments if value.ndim and value.dtype == result.dtype)
    fill_value = next((value.fill_value for value in alike), None)
    masked = np.ma.masked_array(result, _element_mask(mask, result), fill_value=fill_value)
    return masked if masked.ndim else masked[()]


def _element_mask(mask: Array, result: Array) -> Array:
    """Repeat each point's mask for all the elements that `result` has at that point."""
    element_axes = tuple(range(mask.ndim, result.ndim))
    return np.broadcast_to(np.expand_dims(mask, element_axes), result.shape).copy()
