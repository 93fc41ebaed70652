"""The gamma function and its kin in `scipy.special`.

`gamma` and `gammaln` compute in the operand's format, so that no conversion hides them from the rewrite search. The
others compute in binary64.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.table import (
    Unsupported,
    defines,
    defines_real_element,
    in_own_format,
)

# From here on, so many terms of digamma's asymptotic series leave out less than 2**-72.
_LARGE = 16
_DIGAMMA_TERMS = 10
# SciPy takes beta from the logarithms of three gammas until one operand is this many times the other, and this large.
_LOPSIDED = 1e6
# Soon after this, the gamma function overflows.
LARGEST_FOR_GAMMA = 171
# A binomial coefficient with fewer factors is multiplied out, which is exact for small whole numbers.
_MANY_FACTORS = 20


def _even_bernoulli_numbers(count: int) -> list[Fraction]:
    """Return B(2), B(4) and so on, from the recurrence that defines them."""
    numbers = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        total = sum(math.comb(n + 1, k) * number for k, number in enumerate(numbers))
        numbers.append(-Fraction(total) / (n + 1))
    return numbers[2::2]


BERNOULLI = _even_bernoulli_numbers(_DIGAMMA_TERMS)
_DIGAMMA_SERIES = tuple(float(number / (2 * k)) for k, number in enumerate(BERNOULLI, start=1))


def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def is_pole(x: Any) -> Any:
    return x <= 0 and x == np.floor(x)


@defines_real_element("scipy.special.gamma")
def gamma(x: Any) -> Any:
    return in_own_format(math.gamma, x)


@defines_real_element("scipy.special.gammaln")
def gammaln(x: Any) -> Any:
    return in_own_format(math.lgamma, x)


@defines_real_element("scipy.special.loggamma")
def loggamma(x: Any) -> Any:
    return np.nan if x < 0 else math.lgamma(x)


@defines_real_element("scipy.special.gammasgn")
def gammasgn(x: Any) -> Any:
    if x >= 0:
        return np.copysign(1.0, np.float64(x))
    if np.isnan(x) or is_pole(x):
        return np.nan
    return 1.0 if np.fmod(np.floor(x), 2) == 0 else -1.0


@defines_real_element("scipy.special.rgamma")
def rgamma(x: Any) -> Any:
    x = np.float64(x)
    # Near 0 the gamma function may overflow.
    if abs(x) < 0.5:
        return x / math.gamma(1 + x)
    if is_pole(x):
        return 0.0
    return np.reciprocal(math.gamma(x))


def _log_of_rising(x: Any, step: Any) -> Any:
    """Return log|gamma(x + step) / gamma(x)|. For a huge x, the two logarithms cancel before they are rounded."""
    end = x + step
    if x <= _LOPSIDED * np.maximum(abs(step), 1):
        return math.lgamma(end) - math.lgamma(x)
    leading = (x - 0.5) * np.log1p(step / x) + step * (np.log(end) - 1)
    # This is the first correction of Stirling's series. The next one is below 2**-80 of the result.
    return leading - step / x / end / 12


def _beta_at_pole(larger: Any, smaller: Any) -> tuple[Any, Any]:
    """Return operands that give the size of beta where `smaller` is a pole, which one of the sum may cancel."""
    if larger > 0 and is_pole(larger + smaller):
        return larger, 1 - larger - smaller
    return larger, smaller


@defines_real_element("scipy.special.betaln")
def betaln(a: Any, b: Any) -> Any:
    larger = np.float64(np.maximum(a, b))
    smaller = np.float64(np.minimum(a, b))
    if is_pole(smaller):
        larger, smaller = _beta_at_pole(larger, smaller)
    if is_pole(smaller) or is_pole(larger):
        return np.inf
    if larger == np.inf:
        return -larger * np.sign(smaller)
    return math.lgamma(smaller) - _log_of_rising(larger, smaller)


@defines_real_element("scipy.special.beta")
def beta(a: Any, b: Any) -> Any:
    larger = np.float64(np.maximum(a, b))
    smaller = np.float64(np.minimum(a, b))
    sign = 1.0
    if is_pole(smaller):
        larger, smaller = _beta_at_pole(larger, smaller)
        sign = 1.0 if np.fmod(larger, 2) == 0 else -1.0
    if is_pole(smaller) or is_pole(larger):
        return np.inf
    total = larger + smaller
    if is_pole(total) or (larger == np.inf and smaller > 0):
        return 0.0
    if abs(larger) + abs(smaller) < LARGEST_FOR_GAMMA:
        return sign * math.gamma(larger) / math.gamma(total) * math.gamma(smaller)
    return sign * gammasgn(larger) * gammasgn(smaller) * gammasgn(total) * np.exp(betaln(larger, smaller))


def sin_pi(x: Any) -> Any:
    nearest = np.rint(x)
    sine = np.sin(math.pi * (x - nearest))
    return sine if np.fmod(nearest, 2) == 0 else -sine


@defines_real_element("scipy.special.binom")
def binom(n: Any, k: Any) -> Any:
    n = np.float64(n)
    k = np.float64(k)
    if n < 0 and is_pole(n):
        return np.nan
    factors = np.minimum(k, n - k) if n == np.floor(n) else k
    if 0 <= factors < _MANY_FACTORS and k == np.floor(k):
        product = np.float64(1.0)
        for done in range(int(factors)):
            product = product * (n - done) / (done + 1)
        return product
    if k - n > _LARGE:
        # This is the reflection of gamma(1 + n - k), whose operand may be too large to keep the fraction of n.
        return beta(n + 1, k - n) * sin_pi(np.fmod(k, 2) - n) / math.pi
    return 1 / (k * beta(1 + n - k, k))


def scipy_special() -> Any:
    """Return the module, which is installed if one of its functions, or one of JAX's, is being read."""
    return __import__("scipy.special").special


@defines("scipy.special.comb")
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact:
        raise Unsupported("comb(exact=True) computes with integers of any size")
    n = np.asarray(N)
    k = np.asarray(k)
    if repetition:
        return np.where((k == 0) & (n >= 0), 1.0, scipy_special().binom(n + k - 1, k))[()]
    return np.where((k <= n) & (k >= 0), scipy_special().binom(n, k), 0.0)[()]


@defines("scipy.special.factorial")
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    if exact or extend != "zero":
        raise Unsupported("factorial is known only with exact=False and extend='zero'")
    x = np.asarray(n).astype(np.float64)
    return np.where(x < 0, 0.0, scipy_special().gamma(np.maximum(x, 0.0) + 1))[()]


def _digamma_of_positive(x: Any) -> Any:
    """Move x up to where the asymptotic series holds, by digamma(x) = digamma(x + 1) - 1 / x."""
    passed = np.float64(0.0)
    if x < _LARGE:
        for step in range(_LARGE - 1, -1, -1):
            passed = passed + 1 / (x + step)
        x = x + _LARGE
    inverse_square = 1 / (x * x)
    return np.log(x) - 0.5 / x - inverse_square * _polynomial(_DIGAMMA_SERIES, inverse_square) - passed


@defines_real_element("scipy.special.psi", "scipy.special.digamma")
def digamma(x: Any) -> Any:
    x = np.float64(x)
    reflection = np.float64(0.0)
    if x < 0:
        if is_pole(x):
            return np.nan
        reflection = math.pi / np.tan(math.pi * (x - np.trunc(x)))
        x = 1 - x
    return _digamma_of_positive(x) - reflection
