"""Determinants, inverses and linear systems, by elimination with partial pivoting, on stacks of matrices.

As NumPy does, these compute in binary64 and round the result to the arguments' format.
"""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    conjugated,
    inexact,
    squared_magnitude,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines, fixed


def _square(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError("the last two axes must make a square matrix")
    return a


def _working_copy(a: Any, dtype: Any) -> Any:
    """Copy a matrix or a stack, with one axis before those of the matrices."""
    wide = np.result_type(dtype, np.float64)
    return np.reshape(a, (math.prod(a.shape[:-2]), *a.shape[-2:])).astype(wide)


def _swap_rows(matrix: Any, first: Any, second: Any) -> None:
    for column in range(matrix.shape[1]):
        kept = matrix[first, column]
        matrix[first, column] = matrix[second, column]
        matrix[second, column] = kept


def _subtract_row(matrix: Any, target: Any, factor: Any, source: Any, start: Any) -> None:
    for column in range(start, matrix.shape[1]):
        matrix[target, column] -= factor * matrix[source, column]


def _eliminate(matrix: Any, sides: Any) -> Any:
    """Make the upper triangle that of an equivalent system, in place, and return the sign of the rows' permutation.

    `sides` has the right-hand sides as its columns, or is None. What is left below the diagonal means nothing.
    """
    size = len(matrix)
    sign = 1
    for step in range(size):
        pivot = step
        for row in range(step + 1, size):
            if abs(matrix[row, step]) > abs(matrix[pivot, step]):
                pivot = row
        if pivot != step:
            sign = -sign
            _swap_rows(matrix, step, pivot)
            if sides is not None:
                _swap_rows(sides, step, pivot)
        if matrix[step, step] != 0:
            _clear_below(matrix, sides, step)
    return sign


def _clear_below(matrix: Any, sides: Any, step: Any) -> None:
    """Eliminate one unknown from the rows below its pivot."""
    for row in range(step + 1, len(matrix)):
        factor = matrix[row, step] / matrix[step, step]
        _subtract_row(matrix, row, factor, step, step + 1)
        if sides is not None:
            _subtract_row(sides, row, factor, step, 0)


def _substitute_back(matrix: Any, sides: Any) -> None:
    size = len(matrix)
    for row in range(size - 1, -1, -1):
        if matrix[row, row] == 0:
            raise np.linalg.LinAlgError("the matrix is singular")
        for known in range(row + 1, size):
            _subtract_row(sides, row, matrix[row, known], known, 0)
        for column in range(sides.shape[1]):
            sides[row, column] /= matrix[row, row]


def _pivots(a: Any) -> tuple[Any, Any]:
    """Return the sign of each matrix's permutation, and its pivots along the last axis."""
    matrices = _working_copy(a, a.dtype)
    signs = np.empty(len(matrices))
    for position in range(len(matrices)):
        signs[position] = _eliminate(matrices[position], None)
    return np.reshape(signs, a.shape[:-2]), np.reshape(np.diagonal(matrices, 0, 1, 2), a.shape[:-1])


@defines("numpy.linalg.det")
def det(a: Any) -> Any:
    a = inexact(_square(a))
    signs, pivots = _pivots(a)
    return (signs * np.prod(pivots, -1)).astype(a.dtype)


# This is the named pair that NumPy returns, which has no public name.
_SlogdetResult: Any = type(np.linalg.slogdet(np.ones((1, 1))))


@defines("numpy.linalg.slogdet")
def slogdet(a: Any) -> Any:
    a = inexact(_square(a))
    signs, pivots = _pivots(a)
    sign = signs * np.prod(np.sign(pivots), -1)
    logarithm = np.sum(np.log(abs(pivots)), -1)
    return _SlogdetResult(sign.astype(a.dtype), logarithm.astype(a.real.dtype))


@defines("numpy.linalg.solve")
def solve(a: Any, b: Any) -> Any:
    a = inexact(_square(a))
    b = inexact(b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if b.ndim == 0 or b.shape[-2] != a.shape[-1]:
        raise ValueError("the right-hand side needs a row for each of the matrix's")
    dtype = np.result_type(a, b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    matrices = _working_copy(np.broadcast_to(a, stack + a.shape[-2:]), dtype)
    sides = _working_copy(np.broadcast_to(b, stack + b.shape[-2:]), dtype)
    for position in range(len(matrices)):
        _eliminate(matrices[position], sides[position])
        _substitute_back(matrices[position], sides[position])
    return np.reshape(sides, stack + b.shape[-2:]).astype(dtype, copy=False)


@defines("numpy.linalg.inv")
def inv(a: Any) -> Any:
    a = _square(a)
    return solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@defines("numpy.linalg.cholesky")
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    a = inexact(_square(a))
    if upper:
        return cholesky(a.mT).mT
    factors = _working_copy(np.tril(a), a.dtype)
    for position in range(len(factors)):
        lower = factors[position]
        for row in range(len(lower)):
            for column in range(row):
                known = np.sum(lower[row, :column] * conjugated(lower[column, :column]))
                lower[row, column] = (lower[row, column] - known) / lower[column, column].real
            square = lower[row, row].real - np.sum(squared_magnitude(lower[row, :row]))
            if not square > 0:
                raise np.linalg.LinAlgError("the matrix is not positive definite")
            lower[row, row] = np.sqrt(square)
    return np.reshape(factors, a.shape).astype(a.dtype, copy=False)


@defines("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    a = _square(a)
    n = fixed(n)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    if n == 1:
        return a
    root = matrix_power(a, n // 2)
    if n % 2 == 0:
        return root @ root
    return root @ root @ a


def _checked(a: Any, check_finite: Any) -> Any:
    return np.asarray_chkfinite(a) if check_finite else np.asarray(a)


@defines("scipy.linalg.det")
def scipy_det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    a = _checked(a, check_finite)
    return det(a.astype(np.result_type(a, np.float64)))


@defines("scipy.linalg.inv")
def scipy_inv(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return inv(_checked(a, check_finite))


@defines("scipy.linalg.solve")
def scipy_solve(
    a: Any,
    b: Any,
    *,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
) -> Any:
    if assume_a not in (None, "gen", "general"):
        raise UnsupportedCase("a solver that reads only part of the matrix")
    return solve(_checked(a, check_finite), _checked(b, check_finite))


@defines("scipy.linalg.cholesky")
def scipy_cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return cholesky(_checked(a, check_finite), upper=not lower)


@defines("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    a = inexact(_square(_checked(a, check_finite)))
    b = inexact(_checked(b, check_finite))
    if a.ndim != 2 or b.ndim not in (1, 2) or unit_diagonal:
        raise UnsupportedCase("a stack of triangular systems, or an implied diagonal")
    if len(a) != len(b):
        raise ValueError("the right-hand side needs a row for each of the matrix's")
    if not isinstance(trans, str):
        trans = "NTC"[fixed(trans)]
    if trans != "N":
        a = conjugated(a.T) if trans == "C" else a.T
        lower = not lower
    solution = b.astype(np.result_type(a, b))
    sides = solution[:, None] if b.ndim == 1 else solution
    if lower:
        _substitute_back(a[::-1, ::-1], sides[::-1])
    else:
        _substitute_back(a, sides)
    return solution
