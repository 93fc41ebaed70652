"""erfcx(x) = exp(x**2) * erfc(x) by arithmetic alone, so that every target computes the same bits.

A change of variable takes the half line to [-1, 1], where (x + 1) * erfcx(x) is smooth and varies little. One
polynomial then serves all of it. The method is that of Shepherd and Laframboise ("Chebyshev Approximation of
(1 + 2x) exp(x^2) erfc x in 0 <= x < Infinity", 1981), and the coefficients are computed here.
"""

import functools
from fractions import Fraction

from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.special.precision import Precision
from poseidon_lab.ir.expr import Expr, call, num

# The variable is q = (x - 3) / (x + 4), which is -1 at x = -1/2. So a branch at 0 may be a little off.
# The Chebyshev series converges fastest with a centre of about this size.
_CENTRE = 3
# The series has converged to twice binary64's digits well before this degree.
_NODES = 64
_WORKING_BITS = 160
# The asymptotic series gets as many terms as a series at infinity can use.
_ASYMPTOTIC_TERMS = 16


def erfcx(x: Expr, precision: Precision) -> Expr:
    """Return erfcx(x), for x >= -1/2."""
    q = (x - _CENTRE) / (x + (_CENTRE + 1))
    return precision.polynomial(_monomial_coefficients(precision.bits), q, reach=1) / (x + 1)


def erfcx_at_infinity(x: Expr) -> Expr:
    """Return the asymptotic series (Abramowitz and Stegun, "Handbook of Mathematical Functions", 7.1.23)."""
    step = num(Fraction(-1, 2)) / (x * x)
    series = num(1)
    for odd in range(2 * _ASYMPTOTIC_TERMS - 1, 0, -2):
        series = series * step * odd + 1
    return series / (x * fold(call("sqrt", Expr("PI"))))


@functools.cache
def _chebyshev_coefficients() -> list[Fraction]:
    """Return the coefficients of (x + 1) * erfcx(x) in the Chebyshev polynomials of q, by interpolation."""
    import mpmath

    mp = mpmath.MPContext()
    mp.prec = _WORKING_BITS
    # Every angle that is needed is a multiple of pi / (2 * _NODES).
    cosines = [mp.cospi(mp.mpf(step) / (2 * _NODES)) for step in range(4 * _NODES)]
    values = {}
    for step in range(1, 2 * _NODES, 2):
        q = cosines[step]
        x = (_CENTRE + (_CENTRE + 1) * q) / (1 - q)
        values[step] = (x + 1) * mp.exp(x * x) * mp.erfc(x)
    coefficients = []
    for degree in range(_NODES):
        total = mp.fdot((value, cosines[step * degree % len(cosines)]) for step, value in values.items())
        coefficients.append(Fraction(int(mp.ldexp(total, _WORKING_BITS)), 2**_WORKING_BITS) * 2 / _NODES)
    coefficients[0] /= 2
    return coefficients


@functools.cache
def _monomial_coefficients(bits: int) -> list[Fraction]:
    """Return the Chebyshev series, cut where its terms fall below so many bits, as a polynomial in q."""
    chebyshev = _chebyshev_coefficients()
    count = 1 + max(degree for degree, c in enumerate(chebyshev) if abs(c) > 2.0 ** -(bits + 1))
    total = [Fraction(0)] * count
    # These are the coefficients of two successive Chebyshev polynomials, beginning with T(-1) = q and T(0) = 1.
    previous = [0, 1] + [0] * count
    current = [1, 0] + [0] * count
    for coefficient in chebyshev[:count]:
        total = [so_far + coefficient * c for so_far, c in zip(total, current)]
        previous, current = current, [2 * shifted - c for shifted, c in zip([0, *current], previous)]
    return total
