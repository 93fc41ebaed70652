"""The exponential integrals, Dawson's integral and the complete elliptic integrals."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions.convergence import next_count, series
from poseidon_lab.frontends.partial.library.special_functions.tails import upper_gamma_ratio
from poseidon_lab.frontends.partial.library.table import Unsupported, defines_real_element

# This is Euler's constant minus the nearest float. Only the exact value is changed by it.
_REST_OF_EULERS_CONSTANT = -4.942915152430645e-18
# The smallest term of an asymptotic series here is about exp(-x). From this x on, it is below the tolerance.
_ASYMPTOTIC = 60
# The arithmetic-geometric mean squares its relative gap in each step, so a gap this small is the last that matters.
_LAST_GAP = 2.0**-40


def log_plus_euler(x: Any) -> Any:
    """Return log(x) plus Euler's constant."""
    return np.log(x) + np.euler_gamma + _REST_OF_EULERS_CONSTANT


def times_exp(factor: Any, exponent: Any) -> Any:
    """Return factor * exp(exponent) for a small factor, even where the exponential alone overflows."""
    root = np.exp(exponent / 2)
    return factor * root * root


def _ei_by_series(x: Any) -> Any:
    return log_plus_euler(abs(x)) + x * series(lambda k: x * k / ((k + 1) * (k + 1)))


@defines_real_element("scipy.special.exp1")
def exp1(x: Any) -> Any:
    x = np.float64(x)
    if x < 0:
        return np.nan
    if x < 1:
        return -_ei_by_series(-x)
    return np.exp(-x) * upper_gamma_ratio(0.0, x)


@defines_real_element("scipy.special.expi")
def expi(x: Any) -> Any:
    x = np.float64(x)
    if x < 0:
        return -exp1(-x)
    if x < _ASYMPTOTIC:
        return _ei_by_series(x)
    if x == np.inf:
        return x
    return times_exp(series(lambda k: k / x) / x, x)


@defines_real_element("scipy.special.expn")
def expn(n: Any, x: Any) -> Any:
    n = np.float64(n)
    x = np.float64(x)
    if not (0 <= n < np.inf and n == np.floor(n)):
        raise Unsupported("expn is known only for whole orders")
    if x < 0:
        return np.nan
    if x == 0:
        return 1 / (n - 1) if n > 1 else np.inf
    decay = np.exp(-x)
    if n == 0:
        return decay / x
    if x >= 1:
        return decay * upper_gamma_ratio(1 - n, x)
    # For so small an x, this recurrence damps its errors.
    order = 1.0
    value = -_ei_by_series(-x)
    while order < n:
        value = (decay - x * value) / order
        order = next_count(order)
    return value


@defines_real_element("scipy.special.dawsn")
def dawsn(x: Any) -> Any:
    x = np.float64(x)
    square = x * x
    if square < _ASYMPTOTIC:
        return x * np.exp(-square) * series(lambda k: square * (2 * k - 1) / (k * (2 * k + 1)))
    return 0.5 / x * series(lambda k: (k - 0.5) / square)


@defines_real_element("scipy.special.erfi")
def erfi(x: Any) -> Any:
    x = np.float64(x)
    if np.isinf(x):
        return x
    return times_exp(dawsn(x) * (2 / math.sqrt(math.pi)), x * x)


def _elliptic(m: Any, complement: Any) -> tuple[Any, Any]:
    """Return K and 1 - E / K by the arithmetic-geometric mean. The complement is 1 - m, and must be positive."""
    arithmetic = np.float64(1.0)
    geometric = np.sqrt(complement)
    gap_squared = m
    weight = 0.5
    deficit = m / 2
    while abs(arithmetic - geometric) > _LAST_GAP * arithmetic:
        mean = (arithmetic + geometric) / 2
        geometric = np.sqrt(arithmetic * geometric)
        arithmetic = mean
        gap = gap_squared / (4 * mean)
        gap_squared = gap * gap
        weight = 2 * weight
        deficit = deficit + weight * gap_squared
    return math.pi / (arithmetic + geometric), deficit


@defines_real_element("scipy.special.ellipkm1")
def ellipkm1(complement: Any) -> Any:
    complement = np.float64(complement)
    if complement == 0:
        return np.inf
    return _elliptic(1 - complement, complement)[0]


@defines_real_element("scipy.special.ellipk")
def ellipk(m: Any) -> Any:
    return ellipkm1(1 - np.float64(m))


@defines_real_element("scipy.special.ellipe")
def ellipe(m: Any) -> Any:
    m = np.float64(m)
    if m == 1:
        return 1.0
    if m == -np.inf:
        return np.inf
    complement = 1 - m
    scale = np.float64(1.0)
    if m < 0:
        scale = np.sqrt(complement)
        m = -m / complement
        complement = 1 / complement
    first_kind, deficit = _elliptic(m, complement)
    if m <= 0.5:
        return scale * first_kind * (1 - deficit)
    # The deficit comes near 1 here. Legendre's relation gives E as a sum of two positive terms.
    other_first_kind, other_deficit = _elliptic(complement, m)
    return scale * (math.pi / 2 / other_first_kind + first_kind * other_deficit)
