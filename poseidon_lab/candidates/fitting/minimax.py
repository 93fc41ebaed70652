"""Near-minimax polynomials and rationals on a set of points, by Lawson's iteration.

Each step solves a least-squares problem in which each point counts by its emphasis, and then multiplies each
point's emphasis by its error. That drives the fit towards the least maximum error (Lawson, "Contributions to the
Theory of Linear Least Maximum Approximation", 1961). The caller's `weight` is separate and fixed: it defines the
error. Unlike Remez's exchange, the iteration needs no alternating extremes, and every step gives a usable fit.

A rational p / q is fitted by minimising (p - f * q) divided by the previous step's q, which is linear
(Sanathanan and Koerner, "Transfer Function Synthesis as a Ratio of Two Complex Polynomials", 1963).
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.types import Array

# The iteration converges only linearly, but its first steps gain nearly all that there is to gain.
_ITERATIONS = 10
# A fit with this much error will not become a usable one, so the iteration ends.
_HOPELESS_ERROR = 0.1
# It also ends once no fit can be this many times better. One more term gains far more than that.
_NEAR_ENOUGH = 1.15
# This share of the greatest error is added to every error, so that no point's emphasis falls to 0 for good.
_ERROR_FLOOR = 1 / 64


class ChebyshevFit(NamedTuple):
    """A rational function by its Chebyshev coefficients. A polynomial has the denominator [1]."""

    numerator: Array
    denominator: Array
    # The greatest weighted error at the points. It is infinite if no fit was found.
    error: float


def lawson(basis: Array, target: Array, weight: Array, denominator_degree: int) -> ChebyshevFit:
    """Return a fit that nearly minimises the greatest of |fit - target| * weight, and has no pole at the points.

    `basis` has a row for each point, and a column for each Chebyshev polynomial of the numerator. The
    denominator's degree is at most the numerator's, and its constant coefficient is 1.
    """
    count = basis.shape[1]
    denominator_basis = basis[:, 1 : denominator_degree + 1]
    matrix = np.hstack([basis, -target[:, None] * denominator_basis])
    emphasis = np.ones(len(target))
    denominator = np.ones(len(target))
    best = ChebyshevFit(np.zeros(count), np.ones(1), math.inf)
    for _ in range(_ITERATIONS):
        solution = _least_squares(matrix, target, np.sqrt(emphasis) * weight / np.abs(denominator))
        if solution is None:
            break
        denominator = 1 + denominator_basis @ solution[count:]
        errors = np.abs(basis @ solution[:count] / denominator - target) * weight
        worst = float(errors.max())
        has_no_pole = denominator.min() > 0
        if has_no_pole and worst < best.error:
            best = ChebyshevFit(solution[:count], np.concatenate([[1], solution[count:]]), worst)
        if not 0 < worst <= _HOPELESS_ERROR:
            # The fit is exact, hopeless or NaN.
            break
        # No polynomial has a greatest error below the least root mean square, whatever the emphasis.
        if has_no_pole and worst < _NEAR_ENOUGH * math.sqrt(emphasis @ errors**2 / emphasis.sum()):
            break
        emphasis = emphasis * (errors + worst * _ERROR_FLOOR)
        emphasis /= emphasis.max()
    return best


def _least_squares(matrix: Array, target: Array, row_weights: Array) -> Array | None:
    """Return the x that minimises the norm of (matrix @ x - target) * row_weights, or None for a singular matrix."""
    weighted = matrix * row_weights[:, None]
    column_scales = np.abs(weighted).max(axis=0)
    q, r = np.linalg.qr(weighted / column_scales)
    if not (np.isfinite(r).all() and r.diagonal().all()):
        return None

    def solve(right_side: Array) -> Array:
        return np.linalg.solve(r, q.T @ (right_side * row_weights)) / column_scales

    solution = solve(target)
    # One step of iterative refinement wins back the digits that the solver loses.
    return solution + solve(target - matrix @ solution)


def monomial_coefficients(
    chebyshev_coefficients: Array, lo: float | Fraction, hi: float | Fraction
) -> list[Fraction]:
    """Return the coefficients of 1, x, x**2, ... of a Chebyshev series on [lo, hi].

    This change of basis cancels heavily, so it is done exactly. It works on integers over one denominator, since
    Fractions would spend most of a fit's time on cancelling common factors.
    """
    count = len(chebyshev_coefficients)
    weights, denominator = _over_one_denominator(chebyshev_coefficients.tolist())
    # The map u = (offset + slope * x) / width takes [lo, hi] to [-1, 1].
    (start, end), scale = _over_one_denominator([lo, hi])
    width = end - start
    slope = 2 * scale
    offset = -(start + end)
    in_u = [0] * count
    for degree, weight in enumerate(weights):
        for power, term in enumerate(_chebyshev_polynomial(degree)):
            in_u[power] += weight * term
    # This is Horner's rule in u. Each step multiplies the denominator by the width.
    in_x = [in_u[-1]]
    widths = 1
    for coefficient in reversed(in_u[:-1]):
        widths *= width
        in_x = [offset * same + slope * raised for same, raised in zip([*in_x, 0], [0, *in_x])]
        in_x[0] += coefficient * widths
    return [Fraction(numerator, denominator * widths) for numerator in in_x]


def _over_one_denominator(values: Sequence[float | Fraction]) -> tuple[list[int], int]:
    """Return binary fractions as integers over a common power of two, and that power."""
    ratios = [value.as_integer_ratio() for value in values]
    common = max(denominator for _, denominator in ratios)
    return [numerator * (common // denominator) for numerator, denominator in ratios], common


@functools.cache
def _chebyshev_polynomial(degree: int) -> tuple[int, ...]:
    """Return the coefficients of 1, u, u**2, ... by the recurrence T[k + 1] = 2 * u * T[k] - T[k - 1]."""
    if degree < 2:
        return (0, 1) if degree else (1,)
    times_u = (0, *_chebyshev_polynomial(degree - 1))
    before = (*_chebyshev_polynomial(degree - 2), 0, 0)
    return tuple(2 * raised - earlier for raised, earlier in zip(times_u, before))
