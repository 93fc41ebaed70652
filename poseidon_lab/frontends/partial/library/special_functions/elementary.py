"""The functions of `scipy.special` that are made of exponentials, logarithms and sines."""

import math
import sys
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.table import defines, defines_real_element

# Below this size, expm1(x) and log1p(x) differ from x by less than 2**-70 of it.
_NEGLIGIBLE = 2.0**-70
# Above this, exp overflows in binary64.
_LARGEST_EXPONENT = math.floor(math.log(sys.float_info.max))


@defines_real_element("scipy.special.expit")
def expit(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


@defines_real_element("scipy.special.log_expit")
def log_expit(x: Any) -> Any:
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))


@defines_real_element("scipy.special.logit")
def logit(p: Any) -> Any:
    # Here the odds are near 1, where their logarithm loses digits, and 2p - 1 is exact.
    if 0.25 < p < 0.75:
        return 2 * np.arctanh(2 * p - 1)
    return np.log(p / (1 - p))


@defines("scipy.special.softplus")
def softplus(x: Any, **keywords: Any) -> Any:
    return np.logaddexp(0, x, **keywords)


@defines_real_element("scipy.special.xlogy")
def xlogy(x: Any, y: Any) -> Any:
    if x == 0 and not np.isnan(y):
        return abs(x)
    return x * np.log(y)


@defines_real_element("scipy.special.xlog1py")
def xlog1py(x: Any, y: Any) -> Any:
    if x == 0 and not np.isnan(y):
        return abs(x)
    return x * np.log1p(y)


@defines_real_element("scipy.special.entr")
def entr(x: Any) -> Any:
    if x < 0:
        return -np.inf
    if x == 0:
        return 0.0
    return -x * np.log(x)


@defines_real_element("scipy.special.rel_entr")
def rel_entr(x: Any, y: Any) -> Any:
    x = np.float64(x)
    if x > 0 and y > 0:
        ratio = x / y
        # Here x - y is exact.
        if 0.5 < ratio < 2:
            return x * np.log1p((x - y) / y)
        if sys.float_info.min < ratio < sys.float_info.max:
            return x * np.log(ratio)
        return x * (np.log(x) - np.log(np.float64(y)))
    if np.isnan(x) or np.isnan(y):
        return np.nan
    return 0.0 if x == 0 and y >= 0 else np.inf


@defines_real_element("scipy.special.kl_div")
def kl_div(x: Any, y: Any) -> Any:
    x = np.float64(x)
    if x > 0 and y > 0:
        return x * np.log(x / y) - x + y
    if np.isnan(x) or np.isnan(y):
        return np.nan
    return np.float64(y) if x == 0 and y >= 0 else np.inf


@defines_real_element("scipy.special.exprel")
def exprel(x: Any) -> Any:
    x = np.float64(x)
    if x == 0:
        return 1.0
    if x == np.inf:
        return x
    return np.expm1(x) / x


@defines_real_element("scipy.special.expm1")
def expm1(x: Any) -> Any:
    return np.expm1(x)


@defines_real_element("scipy.special.log1p")
def log1p(x: Any) -> Any:
    return np.log1p(x)


@defines_real_element("scipy.special.cosm1")
def cosm1(x: Any) -> Any:
    if abs(x) > math.pi / 4:
        return np.cos(x) - 1
    half_sine = np.sin(x / 2)
    return -2 * half_sine * half_sine


@defines_real_element("scipy.special.exp10")
def exp10(x: Any) -> Any:
    return np.power(10.0, x)


@defines_real_element("scipy.special.exp2")
def exp2(x: Any) -> Any:
    return np.exp2(x)


@defines_real_element("scipy.special.cbrt")
def cbrt(x: Any) -> Any:
    return np.cbrt(x)


def _box_cox(logarithm: Any, power: Any) -> Any:
    """Return (x**power - 1) / power, given the logarithm of x."""
    exponent = power * logarithm
    if power == 0 or abs(exponent) < _NEGLIGIBLE:
        return logarithm
    if exponent > _LARGEST_EXPONENT:
        root = np.exp(exponent / 2)
        return root / power * root
    return np.expm1(exponent) / power


@defines_real_element("scipy.special.boxcox")
def boxcox(x: Any, power: Any) -> Any:
    return _box_cox(np.log(np.float64(x)), np.float64(power))


@defines_real_element("scipy.special.boxcox1p")
def boxcox1p(x: Any, power: Any) -> Any:
    return _box_cox(np.log1p(np.float64(x)), np.float64(power))


def _log_of_inverse_box_cox(y: Any, power: Any) -> Any:
    product = power * y
    if power == 0 or abs(product) < _NEGLIGIBLE:
        return y
    if product > sys.float_info.max:
        return (np.log(abs(power)) + np.log(abs(y))) / power
    return np.log1p(product) / power


@defines_real_element("scipy.special.inv_boxcox")
def inv_boxcox(y: Any, power: Any) -> Any:
    return np.exp(_log_of_inverse_box_cox(np.float64(y), np.float64(power)))


@defines_real_element("scipy.special.inv_boxcox1p")
def inv_boxcox1p(y: Any, power: Any) -> Any:
    return np.expm1(_log_of_inverse_box_cox(np.float64(y), np.float64(power)))


@defines_real_element("scipy.special.huber")
def huber(delta: Any, residual: Any) -> Any:
    if delta < 0:
        return np.inf
    if abs(residual) <= delta:
        return 0.5 * residual * residual
    return delta * (abs(residual) - 0.5 * delta)


@defines_real_element("scipy.special.pseudo_huber")
def pseudo_huber(delta: Any, residual: Any) -> Any:
    if delta < 0:
        return np.inf
    if delta == 0 or residual == 0:
        return 0.0
    if np.isinf(residual):
        return delta * abs(residual)
    # This is delta * (hypot(delta, residual) - delta), without the cancellation.
    return delta * (residual / (delta + np.hypot(delta, residual)) * residual)


def _sine_in_degrees(angle: Any, more_quarters: int) -> Any:
    """Return the sine of an angle plus some quarter turns. Whole quarters are taken off exactly."""
    within_turn = np.fmod(np.float64(angle), 360)
    quarters = np.rint(within_turn / 90)
    rest = (within_turn - 90 * quarters) * math.pi / 180
    quadrant = np.fmod(quarters + more_quarters + 4, 4)
    value = np.sin(rest) if quadrant == 0 or quadrant == 2 else np.cos(rest)
    return value if quadrant < 2 else -value


@defines_real_element("scipy.special.sindg")
def sindg(angle: Any) -> Any:
    return _sine_in_degrees(angle, 0)


@defines_real_element("scipy.special.cosdg")
def cosdg(angle: Any) -> Any:
    return _sine_in_degrees(angle, 1)
