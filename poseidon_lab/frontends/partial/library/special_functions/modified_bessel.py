"""The modified Bessel functions I and K, of a real order and a real argument."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions import bessel
from poseidon_lab.frontends.partial.library.special_functions.convergence import TOLERANCE, next_count, series
from poseidon_lab.frontends.partial.library.special_functions.integrals import times_exp
from poseidon_lab.frontends.partial.library.table import Unsupported, defines, defines_real_element

# The power series of I is near exp(x), which overflows soon after this.
_LARGEST_FOR_SERIES = 700
# The trapezoidal rule for K errs by less than 2**-80 with a step of _STEP / sqrt(hypot(order, x) + _STEP_OFFSET).
_STEP = 0.55
_STEP_OFFSET = 14


def _modified_first_kind(order: Any, x: Any, *, scaled: bool) -> Any:
    order = np.float64(order)
    x = np.float64(x)
    bessel.require_known(order, x)
    sign = bessel.parity(order, x)
    order = abs(order)
    x = abs(x)
    if bessel.is_asymptotic(order, x):
        value = series(lambda k: -bessel.hankel_ratio(order, x, k)) / math.sqrt(2 * math.pi) / np.sqrt(x)
        return sign * (value if scaled else times_exp(value, x))
    if x > _LARGEST_FOR_SERIES:
        raise Unsupported("I is not known where both its order and its argument are large")
    value = bessel.power_series(order, x, 1)
    return sign * (value * np.exp(-x) if scaled else value)


@defines_real_element("scipy.special.iv")
def iv(order: Any, x: Any) -> Any:
    bessel.require_moderate(x)
    return _modified_first_kind(order, x, scaled=False)


@defines_real_element("scipy.special.ive")
def ive(order: Any, x: Any) -> Any:
    bessel.require_moderate(x)
    return _modified_first_kind(order, x, scaled=True)


@defines_real_element("scipy.special.i0")
def i0(x: Any) -> Any:
    return _modified_first_kind(0, x, scaled=False)


@defines_real_element("scipy.special.i0e")
def i0e(x: Any) -> Any:
    return _modified_first_kind(0, x, scaled=True)


@defines_real_element("scipy.special.i1")
def i1(x: Any) -> Any:
    return _modified_first_kind(1, x, scaled=False)


@defines_real_element("scipy.special.i1e")
def i1e(x: Any) -> Any:
    return _modified_first_kind(1, x, scaled=True)


@defines("numpy.i0")
def numpy_i0(x: Any) -> Any:
    x = np.asarray(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 takes real numbers")
    dtype = x.dtype if x.dtype.kind == "f" else np.float64
    return np.vectorize(i0, otypes=[dtype])(x)


def _modified_second_kind(order: Any, x: Any) -> Any:
    """Return exp(x) K(x), the integral of exp(x - x cosh(t)) cosh(order t) over t > 0.

    The integrand is analytic and dies out quickly, so the trapezoidal rule converges geometrically. No term cancels.
    """
    order = np.float64(order)
    x = np.float64(x)
    if not (abs(order) <= bessel.HIGHEST_ORDER and 0 < x < np.inf):
        raise Unsupported("K is known for a positive, finite x and a moderate order")
    step = _STEP / np.sqrt(np.hypot(order, x) + _STEP_OFFSET)
    k = 0.0
    term = np.float64(1.0)
    total = np.float64(0.5)
    while term > TOLERANCE * total:
        k = next_count(k)
        t = k * step
        half_sinh = np.sinh(t / 2)
        decay = x * half_sinh * half_sinh * 2
        term = (np.exp(order * t - decay) + np.exp(-order * t - decay)) / 2
        total = total + term
    if total == np.inf:
        raise Unsupported("K overflows, or nearly does")
    return total * step


@defines_real_element("scipy.special.kve")
def kve(order: Any, x: Any) -> Any:
    bessel.require_moderate(x)
    return _modified_second_kind(order, x)


@defines_real_element("scipy.special.kv")
def kv(order: Any, x: Any) -> Any:
    return kve(order, x) * np.exp(-np.float64(x))


@defines_real_element("scipy.special.k0")
def k0(x: Any) -> Any:
    return kv(0, x)


@defines_real_element("scipy.special.k0e")
def k0e(x: Any) -> Any:
    return _modified_second_kind(0, x)


@defines_real_element("scipy.special.k1")
def k1(x: Any) -> Any:
    return kv(1, x)


@defines_real_element("scipy.special.k1e")
def k1e(x: Any) -> Any:
    return _modified_second_kind(1, x)
