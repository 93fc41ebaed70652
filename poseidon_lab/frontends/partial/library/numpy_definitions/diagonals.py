"""The diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import deliver, require_same_shape
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines


def _offsets(rows: Any, columns: Any) -> Any:
    """Return the matrix that says how far each element lies above the main diagonal."""
    if columns is None:
        columns = rows
    if rows < 0 or columns < 0:
        raise ValueError("an extent is negative")
    return np.arange(columns) - np.arange(rows)[:, None]


@defines("numpy.eye")
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None
) -> Any:
    return (_offsets(N, M) == k).astype(np.dtype(dtype))


@defines("numpy.identity")
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@defines("numpy.tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_offsets(N, M) <= k).astype(dtype)


@defines("numpy.tril")
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_offsets(m.shape[-2:][0], m.shape[-1]) <= k, m, m.dtype.type(0))


@defines("numpy.triu")
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_offsets(m.shape[-2:][0], m.shape[-1]) >= k, m, m.dtype.type(0))


@defines("numpy.tril_indices")
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(_offsets(n, m) <= k)


@defines("numpy.triu_indices")
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(_offsets(n, m) >= k)


@defines("numpy.tril_indices_from")
def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = arr.shape
    return tril_indices(rows, k, columns)


@defines("numpy.triu_indices_from")
def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = arr.shape
    return triu_indices(rows, k, columns)


@defines("numpy.diag_indices")
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


@defines("numpy.diag_indices_from")
def diag_indices_from(arr: Any) -> Any:
    require_same_shape(arr.shape, arr.shape[:1] * max(arr.ndim, 2))
    return diag_indices(len(arr), arr.ndim)


@defines("numpy.diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a = np.moveaxis(np.asarray(a), (axis1, axis2), (-2, -1))
    corner = a[..., max(-offset, 0) :, max(offset, 0) :]
    length = min(corner.shape[-2], corner.shape[-1])
    return np.einsum("...ii->...i", corner[..., :length, :length])


@defines("numpy.linalg.diagonal")
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(x, offset, -2, -1)


@defines("numpy.trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return deliver(np.sum(diagonal(a, offset, axis1, axis2), -1, dtype), out)


@defines("numpy.linalg.trace")
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@defines("numpy.diag")
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("diag needs a vector or a matrix")
    size = len(v) + abs(k)
    matrix = np.zeros((size, size), v.dtype)
    for position in range(len(v)):
        matrix[position + max(-k, 0), position + max(k, 0)] = v[position]
    return matrix


@defines("numpy.diagflat")
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(np.ravel(v), k)


@defines("numpy.fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if wrap:
        raise UnsupportedCase("a diagonal that wraps")
    if a.ndim != 2:
        require_same_shape(a.shape, a.shape[:1] * max(a.ndim, 2))
    values = np.ravel(val).copy()
    for position in range(min(a.shape)):
        a[(position,) * a.ndim] = values[position % values.size]
