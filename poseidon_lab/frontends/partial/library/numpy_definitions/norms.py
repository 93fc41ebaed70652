"""The norms of vectors and matrices."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    axes_of,
    inexact,
    squared_magnitude,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines, fixed


@defines("numpy.linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = inexact(x)
    if isinstance(ord, str):
        raise ValueError("a vector's norm has a number as its order")
    if ord is None or fixed(ord == 2):
        return np.sqrt(np.sum(squared_magnitude(x), axis, keepdims=keepdims))
    sizes = abs(x)
    if fixed(ord == np.inf):
        return np.max(sizes, axis, keepdims=keepdims, initial=0)
    if fixed(ord == -np.inf):
        return np.min(sizes, axis, keepdims=keepdims)
    if fixed(ord == 0):
        return np.sum(x != 0, axis, sizes.dtype, keepdims=keepdims)
    if fixed(ord == 1):
        return np.sum(sizes, axis, keepdims=keepdims)
    power = sizes.dtype.type(ord)
    return np.sum(sizes**power, axis, keepdims=keepdims) ** (1 / power)


def _matrix_norm(x: Any, ord: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    if ord is None or ord in ("fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord == "nuc" or fixed(abs(ord) == 2):
        values = np.linalg.svdvals(x)
        result = np.sum(values) if ord == "nuc" else values[0 if ord > 0 else -1]
        return np.full((1, 1), result) if keepdims else result
    if abs(ord) != 1 and abs(ord) != np.inf:
        raise ValueError("no matrix norm has this order")
    summed = axes[0] if fixed(abs(ord) == 1) else axes[1]
    sums = np.sum(abs(x), summed, keepdims=True)
    if fixed(ord > 0):
        return np.max(sums, axes, keepdims=keepdims, initial=0)
    return np.min(sums, axes, keepdims=keepdims)


@defines("numpy.linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@defines("numpy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = inexact(x)
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("a norm is taken over one axis or two")
    return _matrix_norm(x, ord, axes, keepdims)


@defines("scipy.linalg.norm")
def scipy_norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    a = np.asarray_chkfinite(a) if check_finite else np.asarray(a)
    is_plain_vector = a.dtype.kind in "fc" and a.ndim == 1 and axis is None and not keepdims
    if not is_plain_vector or not (ord is None or fixed(ord == 2)):
        return norm(a, ord, axis, keepdims)
    # SciPy hands this case to the BLAS, whose squares neither overflow nor underflow, and gets a Python float.
    if a.size == 0:
        raise UnsupportedCase("SciPy's norm of an empty vector")
    largest = np.max(abs(a))
    if not 0 < largest < np.inf:
        return float(largest)
    return float(largest * vector_norm(a / largest))
