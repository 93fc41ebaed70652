"""Calls a kernel that has arrays and no Python original, as a generalized ufunc is called.

An argument's last axes are the array that the kernel sees. Any axes before those count points, and are broadcast.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._support import Shape, allocate, describe, refuse


def converted(name: str, value: Any, dtype: type, rank: int) -> Any:
    """Return real numbers as an array of the kernel's dtype."""
    if type(value) is np.ndarray and value.dtype == dtype and value.ndim >= rank:
        return value
    if isinstance(value, np.ma.MaskedArray):
        refuse(f"{name} is a masked array")
    try:
        given = np.asarray(value)
    except ValueError:
        refuse(f"{name} is not rectangular")
    if given.dtype.kind not in "fiub":
        refuse(f"{name} is {describe(value)}, which cannot be taken as {np.dtype(dtype)}")
    if given.ndim < rank:
        refuse(f"{name} is {describe(value)}, where the kernel takes a {rank}-d array")
    if given.dtype == dtype:
        return given
    with np.errstate(all="ignore"):
        array: Any = given.astype(dtype)
    if array.dtype.kind != "f" and (array != given).any():
        refuse(f"{name} has a value that {array.dtype} cannot hold")
    return array


def require_aligned(*arguments: Any) -> None:
    """Refuse pandas' objects whose labels differ, since they are matched here by position."""
    indexes = [each.index for each in arguments if hasattr(each, "iloc")]
    if indexes and not all(index.equals(indexes[0]) for index in indexes):
        refuse("the arguments have different indexes, which pandas aligns")


def points_of(*arguments: tuple[Any, int]) -> Shape:
    """Return the shape of the points, given each argument with its rank in the kernel."""
    shapes = [array.shape[: array.ndim - rank] for array, rank in arguments]
    if not any(shapes):
        return ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        refuse(f"the arguments' numbers of points do not match: {shapes}")


def spread(array: Any, rank: int, points: Shape) -> Any:
    """Return an argument as the one value of all points, or with a value for each."""
    if array.ndim == rank:
        return array
    core = array.shape[array.ndim - rank :]
    if all(extent == 1 for extent in array.shape[: array.ndim - rank]):
        return array.reshape(core)
    return np.broadcast_to(array, points + core)


def one_integer(name: str, array: Any) -> int:
    """Return the value of an argument that sets the shape of a result."""
    if array.size and array.min() != array.max():
        refuse(f"{name} sets the shape of a result, so it needs one value for all points")
    return int(array.max()) if array.size else 0


class Outputs:
    """The arrays that a call fills, which are its results and then the arrays that the kernel writes."""

    def __init__(self, out: Any, dtypes: Sequence[type], points: Shape, inputs: Sequence[Any]) -> None:
        self._given = out if out is None or isinstance(out, tuple | list) else [out]
        self._dtypes = dtypes
        self._points = points
        self._in_use = list(inputs)
        if self._given is not None and len(self._given) != len(dtypes):
            refuse(f"out= needs {len(dtypes)} array(s), one for each result")
        for array, dtype in zip(self._given or (), dtypes):
            if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.writeable:
                refuse(
                    f"out= needs a writable array of {np.dtype(dtype)}, and has one that is {describe(array)}"
                )

    def buffer(self, position: int, core: Shape, start: Any = 0, *, has_any_size: bool = False) -> Any:
        """Return an array for the kernel to write, which holds `start`. It is the one from `out=` if it can be."""
        array = None
        if self._given is not None:
            array = self._given[position]
            if has_any_size and array.ndim == len(self._points + core):
                core = array.shape[len(self._points) :]
            self._require_shape(array, self._points + tuple(max(0, extent) for extent in core))
        if array is None or any(np.may_share_memory(array, other) for other in self._in_use):
            array = allocate(self._points + core, self._dtypes[position])
        array[...] = start
        self._in_use.append(array)
        return array

    def deliver(self, *outputs: Any) -> Any:
        """Return the outputs, which are copied into `out=` if that is given. A single one is returned alone."""
        if self._given is None:
            outputs = tuple(np.asarray(output, dtype)[()] for output, dtype in zip(outputs, self._dtypes))
        else:
            for array, output in zip(self._given, outputs):
                self._require_shape(array, np.shape(output))
            for array, output in zip(self._given, outputs):
                if array is not output:
                    array[...] = output
            outputs = tuple(self._given)
        return outputs[0] if len(outputs) == 1 else outputs

    def _require_shape(self, array: Any, shape: Shape) -> None:
        if array.shape != shape:
            refuse(f"out= needs an array of the shape {shape}, and has one of {array.shape}")
