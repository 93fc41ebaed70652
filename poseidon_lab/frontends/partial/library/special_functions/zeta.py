"""The zeta functions, and two relatives of the factorial.

`scipy.special.zeta` and `polygamma` are a few lines of Python around the two private ufuncs that are defined here.
"""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions import tails
from poseidon_lab.frontends.partial.library.special_functions.convergence import TOLERANCE, next_count, ratios
from poseidon_lab.frontends.partial.library.special_functions.gamma_functions import (
    BERNOULLI,
    LARGEST_FOR_GAMMA,
    is_pole,
    scipy_special,
    sin_pi,
)
from poseidon_lab.frontends.partial.library.table import Unsupported, defines, defines_real_element

# Each term of the accelerated series gains a factor of 3 + sqrt(8), so these leave out less than 2**-75.
_ETA_TERMS = 30
# The series is scaled by the Chebyshev polynomial T(30) at 3. That is made from T(15), which a float holds exactly.
_HALF_SCALE = float(round(math.cosh(_ETA_TERMS // 2 * math.acosh(3))))
# Once the base is twice the exponent plus this, the Euler-Maclaurin formula leaves out less than 2**-75.
_MARGIN = 20
# From here on nearly every result overflows or underflows, and SciPy gives NaN for some.
_HUGE_EXPONENT = 1e6
_BERNOULLI_RATIOS = ratios(BERNOULLI)
# A rising factorial with fewer factors is multiplied out, which is exact for small whole numbers.
_MANY_FACTORS = 32


def _eta(s: Any) -> Any:
    """Return the alternating zeta function for s >= 0.

    See Cohen, Rodriguez Villegas and Zagier, "Convergence Acceleration of Alternating Series" (2000).
    """
    scale = 2 * _HALF_SCALE * _HALF_SCALE - 1
    coefficient = -1.0
    weight = -scale
    total = np.float64(0.0)
    for k in range(_ETA_TERMS):
        weight = coefficient - weight
        total = total + weight * np.power(k + 1.0, -s)
        coefficient = coefficient * ((k + _ETA_TERMS) * (k - _ETA_TERMS)) / ((k + 0.5) * (k + 1))
    return total / scale


@defines_real_element("scipy.special._ufuncs._riemann_zeta")
def riemann_zeta(s: Any) -> Any:
    s = np.float64(s)
    if s == 1:
        return np.inf
    if s >= 0:
        return _eta(s) / -np.expm1((1 - s) * math.log(2))
    if 1 - s > LARGEST_FOR_GAMMA:
        raise Unsupported("zeta is not known so far to the left of 0")
    # This is the functional equation. Near 0, the zero of the sine meets the pole of zeta(1 - s).
    reflected = sin_pi(s / 2) / -np.expm1(s * math.log(2)) * _eta(1 - s)
    return np.power(2 * math.pi, s) / math.pi * math.gamma(1 - s) * reflected


def _euler_maclaurin(s: Any, base: Any) -> Any:
    """Return the sum of (base + k)**-s over all k >= 0, for a large base."""
    factor = s / base / 2
    corrections = np.float64(0.0)
    for k, (numerator, denominator) in enumerate(_BERNOULLI_RATIOS, start=1):
        corrections = corrections + numerator / denominator * factor
        factor = factor * ((s + (2 * k - 1)) / base) * ((s + 2 * k) / base) / ((2 * k + 1) * (2 * k + 2))
    return np.power(base, 1 - s) * (1 / (s - 1) + (0.5 + corrections) / base)


@defines_real_element("scipy.special._ufuncs._zeta")
def hurwitz_zeta(s: Any, q: Any) -> Any:
    s = np.float64(s)
    q = np.float64(q)
    if s <= 1:
        return np.inf if s == 1 else np.nan
    if not (s < _HUGE_EXPONENT and np.isfinite(q)):
        raise Unsupported("Hurwitz's zeta function is known only for a moderate exponent and a finite base")
    if is_pole(q):
        return np.inf
    k = 0.0
    total = np.float64(0.0)
    while q + k < 2 * s + _MARGIN:
        term = np.power(q + k, -s)
        total = total + term
        if q + k > 0 and term <= TOLERANCE * abs(total):
            return total
        k = next_count(k)
    return total + _euler_maclaurin(s, q + k)


@defines_real_element("scipy.special.poch")
def poch(a: Any, count: Any) -> Any:
    a = np.float64(a)
    count = np.float64(count)
    if np.isinf(a):
        raise Unsupported("poch is known only for a finite start")
    if 0 <= count < _MANY_FACTORS and count == np.floor(count):
        product = np.float64(1.0)
        for done in range(int(count)):
            product = product * (a + done)
        return product
    end = a + count
    if a > 0 and end > 0:
        tails.require_ordinary_shape(a)
        tails.require_ordinary_shape(end)
        exponent = count * np.log(end) + tails.log_of_part_of_peak(a, end)
        return tails.peak_density(a) / tails.peak_density(end) * np.exp(exponent)
    if is_pole(a) or is_pole(end) or np.maximum(abs(a), abs(end)) > LARGEST_FOR_GAMMA - 1:
        raise Unsupported("poch is not known at the poles of the gamma function, or far to the left of 0")
    return math.gamma(end) / math.gamma(a)


@defines("scipy.special.factorial2")
def factorial2(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    n = np.asarray(n)
    if exact or extend != "zero" or n.dtype.kind not in "iu":
        raise Unsupported("factorial2 is known only for integers, with exact=False and extend='zero'")
    half = np.maximum(n, 0).astype(np.float64) / 2
    correction = np.where(n % 2 == 1, math.sqrt(2 / math.pi), 1.0)
    return np.where(n < 0, 0.0, correction * np.exp2(half) * scipy_special().gamma(half + 1))[()]
