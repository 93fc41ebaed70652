"""What the definitions share: reading axes and shapes, and handing back a result."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.table import fixed


def axis_of(axis: Any, rank: int) -> int:
    """Return an axis as a position from 0."""
    position = fixed(axis)
    if not -rank <= position < rank:
        raise np.exceptions.AxisError(position, rank)
    return position % rank


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """Return one axis, several, or all of them for None, as positions from 0."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple([axis_of(each, rank) for each in as_tuple(axis)])
    if len(set(axes)) != len(axes):
        raise ValueError("an axis is repeated")
    return axes


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Return one number, or a sequence whose length is then fixed, as a tuple."""
    if isinstance(value, (tuple, list)):
        return tuple(value)
    if np.ndim(value) == 0:
        return (value,)
    return tuple([value[position] for position in range(fixed(len(value)))])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Return the subscript that applies an index to one axis."""
    return (slice(None),) * axis + (index,)


def laid_along(vector: Any, axis: int, rank: int) -> Any:
    """View a vector as an array of the given rank, whose other axes have length 1."""
    return vector[(None,) * axis + (slice(None),) + (None,) * (rank - axis - 1)]


def array_and_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """Return an array and one of its axes, for the functions in which None means the flattened array."""
    if axis is None:
        return np.ravel(a), 0
    return np.asarray(a), axis_of(axis, np.ndim(a))


def as_rows(a: Any, axes: tuple[int, ...]) -> tuple[Any, tuple[Any, ...]]:
    """Return a matrix with a row for each slice over `axes`, and the extents of the other axes."""
    others = tuple([axis for axis in range(a.ndim) if axis not in axes])
    outer = tuple([a.shape[axis] for axis in others])
    length = math.prod([a.shape[axis] for axis in axes])
    return np.reshape(np.transpose(a, others + axes), (math.prod(outer), length)), outer


def inexact(a: Any) -> Any:
    """Return an array of real or complex floats. Integers and truth values become binary64."""
    a = np.asarray(a)
    if a.dtype.kind in "fc":
        return a
    return a.astype(np.float64)


def is_python_number(value: Any) -> bool:
    """Whether the value takes its precision from the arrays that it meets."""
    return type(value) in (int, float, complex)


def operand(value: Any) -> Any:
    """Return an array, or else one of Python's numbers as it is, so that it does not widen a result."""
    if is_python_number(value):
        return value
    return np.asarray(value)


def squared_magnitude(a: Any) -> Any:
    if np.iscomplexobj(a):
        return a.real * a.real + a.imag * a.imag
    return a * a


def conjugated(a: Any) -> Any:
    if np.iscomplexobj(a):
        return np.conjugate(a)
    return a


def require_same_shape(first: tuple[Any, ...], second: tuple[Any, ...]) -> None:
    if len(first) != len(second):
        raise ValueError("the ranks differ")
    for left, right in zip(first, second):
        if left != right:
            raise ValueError("the shapes differ")


def deliver(result: Any, out: Any) -> Any:
    """Return the result, or write it to `out` and return that."""
    if out is None:
        return result
    require_same_shape(out.shape, np.shape(result))
    np.copyto(out, result)
    return out
