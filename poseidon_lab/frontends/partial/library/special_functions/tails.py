"""The tails of the gamma and beta distributions, and the points at which a tail has a given probability.

A point is a positive number: the gamma variable itself, or the odds x / (1 - x) of the beta variable. A density is
per unit of the point's logarithm. Only the tail that lies away from the distribution's middle is summed.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions.convergence import (
    continued_fraction,
    polynomial,
    ratios,
    series,
)
from poseidon_lab.frontends.partial.library.special_functions.gamma_functions import BERNOULLI
from poseidon_lab.frontends.partial.library.table import Unsupported

# These are the logarithm of the density, the tail divided by the density, and whether it is the upper tail.
Tail: TypeAlias = tuple[Any, Any, Any]

# From here on, Stirling's series leaves out less than 2**-80.
_LARGE = 16
_STIRLING_SERIES = ratios(number / (2 * k * (2 * k - 1)) for k, number in enumerate(BERNOULLI, start=1))
# Beyond this shape or its reciprocal, the roundings of the density's exponent would show.
_EXTREME_SHAPE = 2.0**50
# One minus a tail has lost too many digits if it is smaller than this. That takes a shape below about 0.07.
_LEAST_COMPLEMENT = 2.0**-6
# Newton's method squares the error, so a step this small is the last that matters.
_LAST_STEP = 2.0**-40
# Steps that double this often have crossed the range of floats many times over, so the search will not converge.
_MOST_STEPS = 60


def require_ordinary_shape(shape: Any) -> None:
    if shape < 1 / _EXTREME_SHAPE or shape > _EXTREME_SHAPE:
        raise Unsupported("a distribution's shape is zero, tiny or huge")


def peak_density(a: Any) -> Any:
    """Return a**a * exp(-a) / gamma(a)."""
    if a < _LARGE:
        return np.power(a, a) * np.exp(-a) / math.gamma(a)
    return np.sqrt(a / (2 * math.pi)) * np.exp(-polynomial(_STIRLING_SERIES, 1 / (a * a)) / a)


def log_of_part_of_peak(a: Any, x: Any) -> Any:
    """Return the logarithm of the gamma density at x over that at a. Near a, no two large terms cancel."""
    excess = x - a
    if x > a / 2:
        return a * np.log1p(np.minimum(excess / a, sys.float_info.max)) - excess
    if x < a * sys.float_info.min:
        return a * (np.log(x) - np.log(a)) - excess
    return a * np.log(x / a) - excess


def upper_gamma_ratio(a: Any, x: Any) -> Any:
    """Return Legendre's continued fraction for the upper incomplete gamma function over x**a * exp(-x)."""
    first = x - a + 1
    return continued_fraction(first, lambda k: (k * (a - k), first + 2 * k))


def gamma_tail(a: Any, x: Any) -> Tail:
    log_density = np.log(peak_density(a)) + log_of_part_of_peak(a, x)
    if x < a + 1:
        return log_density, series(lambda k: x / (a + k)) / a, False
    return log_density, upper_gamma_ratio(a, x), True


def _lower_beta_ratio(a: Any, b: Any, x: Any, y: Any) -> Any:
    """Return the continued fraction of DiDonato and Morris, "Algorithm 708" (1992). It does not cancel near x = 1."""
    distance = a * y - b * x + 1

    def level(k: Any) -> tuple[Any, Any]:
        odd = a + (2 * k - 1)
        shared = k * (b - k) * x / odd
        numerator = shared * (a + (k - 1)) * (a + b + (k - 1)) * x / odd
        return numerator, k + shared + (a + k) * (distance + k * (1 + y)) / (odd + 2)

    return continued_fraction(a * distance / (a + 1), level)


def beta_tail(a: Any, b: Any, x: Any, y: Any) -> Tail:
    """Return the tail at x, where y is 1 - x. The smaller of the two must have all its digits."""
    total = a + b
    peak = peak_density(a) / peak_density(total) * peak_density(b)
    log_density = np.log(peak) + log_of_part_of_peak(a, total * x) + log_of_part_of_peak(b, total * y)
    is_upper = x * (b + 1) > y * (a + 1)
    if is_upper:
        a, b = b, a
        x, y = y, x
    return log_density, _lower_beta_ratio(a, b, x, y), is_upper


def _require_digits(complement: Any) -> None:
    if complement < _LEAST_COMPLEMENT:
        raise Unsupported("a distribution's shape is so small that one of its tails cancels")


def probability(tail: Tail, upper: Any) -> Any:
    """Return the probability above the tail's point if `upper`, and else that below it."""
    log_density, ratio, is_upper = tail
    summed = np.exp(log_density) * ratio
    if is_upper == upper:
        return np.minimum(summed, 1.0)
    _require_digits(1 - summed)
    return 1 - summed


def quantile(tail_at: Callable[[Any], Tail], mode: Any, p: Any, upper: Any) -> Any:
    """Return the point that has the probability p above it if `upper`, and else below it.

    The logarithm of either tail is concave in that of the point, so Newton's method converges on it from anywhere.
    A limit on the step, which doubles each time, keeps it from overshooting far.
    """
    if p < 0 or p > 1 or np.isnan(p):
        return np.nan
    if p > 0.5:
        p = 1 - p
        upper = not upper
    if p == 0:
        return np.inf if upper else 0.0
    target = np.log(p)
    point = mode
    step = np.float64(1.0)
    limit = 1.0
    complement = np.float64(1.0)
    while abs(step) > _LAST_STEP:
        log_density, ratio, is_upper = tail_at(point)
        if is_upper == upper:
            complement = np.float64(1.0)
            step = (target - log_density - np.log(ratio)) * ratio
        else:
            density = np.exp(log_density)
            complement = 1 - density * ratio
            step = np.log(p / complement) * complement / density
        step = np.minimum(np.maximum(-step if upper else step, -limit), limit)
        point = point * np.exp(step)
        limit = 2 * limit
        if not (sys.float_info.min < point < 1 / sys.float_info.min and limit < 2.0**_MOST_STEPS):
            raise Unsupported("a quantile is too extreme to be found")
    _require_digits(complement)
    return point
