"""The error function and its kin in `scipy.special`.

`erf` and `erfc` compute in the operand's format, so that no conversion hides them from the rewrite search. The others
compute in binary64.
"""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.table import defines_real_element, in_own_format

# Soon after this, erfc underflows. From here on, so many terms of its asymptotic series leave out less than 2**-74.
_TAIL = 26.0
_TAIL_TERMS = 10
# A multiple of this that is smaller than the `_TAIL` has at most 25 bits, so its square is exact.
_GRID = 2.0**-20
# Each step of Halley's method triples the digits, and both first guesses below have about one.
_HALLEY_STEPS = 3


@defines_real_element("scipy.special.erf")
def erf(x: Any) -> Any:
    return in_own_format(math.erf, x)


@defines_real_element("scipy.special.erfc")
def erfc(x: Any) -> Any:
    return in_own_format(math.erfc, x)


def _erfcx_in_tail(x: Any) -> Any:
    """Sum the asymptotic series (Abramowitz and Stegun, "Handbook of Mathematical Functions", 7.1.23)."""
    step = 0.5 / x / x
    series = 1.0
    for term in range(_TAIL_TERMS - 1, 0, -1):
        series = 1 - (2 * term - 1) * step * series
    return series / math.sqrt(math.pi) / x


@defines_real_element("scipy.special.erfcx")
def erfcx(x: Any) -> Any:
    x = np.float64(x)
    if x > _TAIL:
        return _erfcx_in_tail(x)
    # The exponential would magnify the rounding of x * x, so that is split into an exact square and a small rest.
    head = np.rint(np.maximum(x, -_TAIL) / _GRID) * _GRID
    return np.exp(head * head) * math.erfc(x) * np.exp((x - head) * (x + head))


def _log_of_erfc(x: Any) -> Any:
    if x > _TAIL:
        return np.log(_erfcx_in_tail(x)) - x * x
    return np.log(math.erfc(x))


@defines_real_element("scipy.special.ndtr")
def ndtr(x: Any) -> Any:
    return math.erfc(-np.float64(x) * math.sqrt(0.5)) / 2


@defines_real_element("scipy.special.log_ndtr")
def log_ndtr(x: Any) -> Any:
    if x > 0:
        return np.log1p(-ndtr(-x))
    return _log_of_erfc(-np.float64(x) * math.sqrt(0.5)) - math.log(2)


def _erfinv_of_small(y: Any) -> Any:
    """Solve erf(x) = y for |y| <= 1/2."""
    x = y * (math.sqrt(math.pi) / 2)
    for _ in range(_HALLEY_STEPS):
        newton_step = (y - math.erf(x)) * np.exp(x * x) * (math.sqrt(math.pi) / 2)
        x = x + newton_step / (1 - x * newton_step)
    return x


def _erfcinv_of_small(y: Any) -> Any:
    """Solve erfc(x) = y for y <= 1/2. The logarithm of erfc is nearly a parabola, so that is what is solved for."""
    if y == 0:
        return np.inf
    target = np.log(y)
    x = np.sqrt(-target - np.log(1 - math.pi * target) / 2)
    for _ in range(_HALLEY_STEPS):
        logarithm = _log_of_erfc(x)
        descent = np.exp(-x * x - logarithm) * (2 / math.sqrt(math.pi))
        newton_step = (logarithm - target) / descent
        x = x + newton_step / (1 + newton_step * (descent / 2 - x))
    return x


@defines_real_element("scipy.special.erfinv")
def erfinv(y: Any) -> Any:
    y = np.float64(y)
    if abs(y) <= 0.5:
        return _erfinv_of_small(y)
    return np.copysign(_erfcinv_of_small(1 - abs(y)), y)


@defines_real_element("scipy.special.erfcinv")
def erfcinv(y: Any) -> Any:
    y = np.float64(y)
    if abs(1 - y) <= 0.5:
        return _erfinv_of_small(1 - y)
    return np.copysign(_erfcinv_of_small(np.minimum(y, 2 - y)), 1 - y)


@defines_real_element("scipy.special.ndtri")
def ndtri(p: Any) -> Any:
    return -math.sqrt(2) * erfcinv(2 * p)
