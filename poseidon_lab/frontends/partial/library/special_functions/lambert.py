"""Lambert's W function where it is real, and Wright's omega function."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.table import (
    Unsupported,
    defines_complex_element,
    defines_real_element,
)

# Below this, the first guess comes from the series about the branch point at -1/e.
_NEAR_BRANCH_POINT = -0.25
# So close to the branch point, that series is within 2**-78, and a step would divide noise by noise.
_AT_BRANCH_POINT = 2.0**-40
# Nearer to the branch point, SciPy's lower branch is off by more than rounding explains, so the call is left to it.
_SCIPYS_LOWER_BRANCH_ENDS = 2.0**-24
# Each step multiplies the digits by four, and every first guess has about one.
_STEPS = 3
# Nearer to 0, the quotient x / w of the lower branch underflows.
_TINY = 1e-300
# SciPy's iteration reaches full precision with this tolerance, which is its default.
_SCIPYS_TOLERANCE = 1e-8
# Above this, omega is found without the exponential, which soon overflows.
_LARGE = 500


def _refined(w: Any, residual: Any) -> Any:
    """Take a step of Fritsch, Shafer and Crowley, "Algorithm 443" (1973). The residual is log(x / w) - w."""
    newton_step = residual / (1 + w)
    denominator = 2 * (1 + w + 2 * residual / 3)
    return w + w * newton_step * ((denominator - newton_step) / (denominator - 2 * newton_step))


def _real_branch(x: Any, is_lower: Any) -> Any:
    if x < _NEAR_BRANCH_POINT:
        distance = 1 + math.e * x
        if distance <= 0:
            raise Unsupported("lambertw is known only where it is real")
        if is_lower and distance < _SCIPYS_LOWER_BRANCH_ENDS:
            raise Unsupported("lambertw is not known on its lower branch so near the branch point")
        p = np.sqrt(2 * distance)
        if is_lower:
            p = -p
        w = -1 + p * (1 - p * (24 - 11 * p) / 72)
        if distance < _AT_BRANCH_POINT:
            return w
    elif is_lower:
        logarithm = np.log(-x)
        w = logarithm - np.log(-logarithm) * (1 - 1 / logarithm)
    elif x == 0 or x == np.inf:
        return x
    else:
        logarithm = np.log1p(x)
        w = logarithm * (1 - np.log1p(logarithm) / (2 + logarithm))
    for _ in range(_STEPS):
        w = _refined(w, np.log(x / w) - w)
    return w


# `scipy.special.lambertw` is a few lines of Python around this ufunc.
@defines_complex_element("scipy.special._ufuncs._lambertw")
def lambertw(z: Any, branch: Any, tolerance: Any) -> Any:
    x = np.float64(z.real)
    is_real = z.imag == 0 and (branch == 0 or (branch == -1 and x < -_TINY))
    if not is_real or tolerance > _SCIPYS_TOLERANCE:
        raise Unsupported("lambertw is known only where it is real, and to full precision")
    return _real_branch(x, is_lower=branch == -1)


@defines_real_element("scipy.special.wrightomega")
def wrightomega(x: Any) -> Any:
    x = np.float64(x)
    if x < _LARGE:
        return _real_branch(np.exp(x), is_lower=False)
    if x == np.inf:
        return x
    w = x - np.log(x)
    # These are steps of Newton's method, from a guess that has four digits.
    for _ in range(_STEPS):
        w = w + (x - w - np.log(w)) / (1 + 1 / w)
    return w
