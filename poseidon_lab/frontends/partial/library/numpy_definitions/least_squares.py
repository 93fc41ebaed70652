"""What follows from the singular values of a real matrix, which Jacobi's one-sided method finds."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import inexact
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines

# The method converges quadratically, and takes about ten sweeps. More are a sign that it never will.
_MAX_SWEEPS = 60
_EPSILON = float(np.finfo(np.float64).eps)
# This is NumPy's default for `pinv`: a singular value below this share of the largest counts as zero.
_PINV_CUTOFF = 1e-15


def _matrix(a: Any) -> Any:
    a = inexact(a)
    if a.ndim != 2 or np.iscomplexobj(a) or a.size == 0:
        raise UnsupportedCase("singular values of anything but one real matrix with elements")
    return np.asarray_chkfinite(a)


def _rotate(vectors: Any, first: Any, second: Any, cosine: Any, sine: Any) -> None:
    for position in range(vectors.shape[1]):
        left = vectors[first, position]
        right = vectors[second, position]
        vectors[first, position] = cosine * left - sine * right
        vectors[second, position] = sine * left + cosine * right


def _sweep(columns: Any, rotation: Any, negligible: Any) -> Any:
    """Make each pair of columns orthogonal in turn, and return how many pairs were not.

    A column whose squared length is at most `negligible` counts as zero.
    """
    count = 0
    for second in range(1, len(columns)):
        for first in range(second):
            left = np.sum(columns[first] * columns[first])
            right = np.sum(columns[second] * columns[second])
            overlap = np.sum(columns[first] * columns[second])
            rounding = _EPSILON * np.sqrt(columns.shape[1] * left * right)
            if left > negligible and right > negligible and abs(overlap) > rounding:
                cotangent = (right - left) / (2 * overlap)
                # Either sign will do near zero. Columns of one length are common, and no precision could decide a
                # test against zero itself for them.
                sign = -1.0 if cotangent < -_EPSILON else 1.0
                tangent = sign / (sign * cotangent + np.hypot(1, cotangent))
                cosine = 1 / np.hypot(1, tangent)
                _rotate(columns, first, second, cosine, cosine * tangent)
                _rotate(rotation, first, second, cosine, cosine * tangent)
                count += 1
    return count


def _decompose(a: Any) -> tuple[Any, Any, Any]:
    """Return U.T, the singular values in falling order, and V.T. A row of U.T has its singular value as its length."""
    # Scaling keeps the squares in range.
    scale = max(float(np.max(abs(a))), float(np.finfo(np.float64).tiny))
    columns = (a.T.astype(np.float64) / scale).copy()
    rotation = np.eye(len(columns))
    sweeps = 0
    while _sweep(columns, rotation, _EPSILON**2) > 0:
        sweeps += 1
        if sweeps > _MAX_SWEEPS:
            raise np.linalg.LinAlgError("the singular values do not converge")
    lengths = np.sqrt(np.sum(columns * columns, 1))
    order = np.argsort(-lengths)[: min(a.shape)]
    return columns[order] * scale, lengths[order] * scale, rotation[order]


@defines("numpy.linalg.svdvals")
def svdvals(x: Any, /) -> Any:
    x = _matrix(x)
    return _decompose(x)[1].astype(x.dtype)


@defines("numpy.linalg.svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if compute_uv or hermitian:
        raise UnsupportedCase("singular vectors, whose signs only LAPACK's own steps decide")
    return svdvals(a)


def _pseudoinverse(a: Any, rcond: Any) -> tuple[Any, Any, Any]:
    """Return the pseudoinverse, the rank and the singular values, of which those below the cutoff count as zero."""
    left, values, right = _decompose(a)
    is_kept = values > rcond * values[0]
    divisors = np.where(is_kept, values, 1)[:, None]
    return right.T @ np.where(is_kept[:, None], left / divisors / divisors, 0), np.sum(is_kept), values


@defines("numpy.linalg.pinv")
def pinv(a: Any, rcond: Any = None) -> Any:
    a = _matrix(a)
    if rcond is None:
        rcond = _PINV_CUTOFF
    return _pseudoinverse(a, rcond)[0].astype(a.dtype)


@defines("numpy.linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a = _matrix(a)
    b = inexact(b)
    sides = _matrix(b[:, None] if b.ndim == 1 else b)
    if len(sides) != len(a):
        raise np.linalg.LinAlgError("the right-hand side needs a row for each of the matrix's")
    if rcond is None:
        rcond = _EPSILON * max(a.shape)
    inverse, rank, values = _pseudoinverse(a, _EPSILON / 2 if rcond < 0 else rcond)
    solution = inverse @ sides
    # One step of refinement makes up for the rounding of the pseudoinverse.
    solution = solution + inverse @ (sides - a @ solution)
    residuals = np.sum((sides - a @ solution) ** 2, 0)
    # NumPy gives residuals only for more equations than unknowns, at full rank.
    shown = len(residuals) if len(a) > a.shape[1] and rank == a.shape[1] else 0
    if b.ndim == 1:
        solution = solution[:, 0]
    dtype = np.result_type(a, b)
    return solution.astype(dtype), residuals[:shown].astype(dtype), np.int32(rank), values.astype(dtype)
