"""Masked arrays as arguments: a point is masked if any number in it is."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import Array


def masked_points(value: Any, rank: int) -> Array:
    """It has the axes of `value` but for the last `rank`."""
    mask = np.ma.getmaskarray(value)
    return np.asarray(mask.any(axis=tuple(range(mask.ndim - rank, mask.ndim))))


def unmasked(param: Param, value: Any) -> Any:
    """The data of a masked array, with nothing under the mask that could fail to convert."""
    if not np.ma.isMaskedArray(value):
        return value
    if param.type.is_float and value.dtype.kind == "f":
        return value.data
    return value.filled(0)


def with_nan(param: Param, value: Any) -> Any:
    """NaN in place of what is masked, as pandas has it for what is missing."""
    if not np.ma.isMaskedArray(value):
        return value
    if not param.type.is_float:
        raise LabError(
            f"{param.name} is an integer in the kernel, but has a missing value or lacks a label that "
            "another argument has. Drop those rows, or fill them."
        )
    return np.where(value.mask, np.nan, value.data) if value.dtype.kind in "fiubO" else value.data


def spread_mask(mask: Array, result: Array) -> Array:
    """The mask of the points, for each element of a result."""
    per_point = mask.reshape(mask.shape + (1,) * (result.ndim - mask.ndim))
    return np.broadcast_to(per_point, result.shape).copy()


def masked_like(result: Array, mask: Array, arguments: Iterable[Any]) -> Any:
    """As in NumPy, a result has the fill value of the first masked argument, and a scalar comes bare."""
    alike = (value for value in arguments if value.ndim and value.dtype == result.dtype)
    fill_value = next((value.fill_value for value in alike), None)
    masked = np.ma.masked_array(result, spread_mask(mask, result), fill_value=fill_value)
    return masked if masked.ndim else masked[()]
