"""The incomplete gamma and beta functions of `scipy.special`, the distributions made of them, and their inverses."""

import sys
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions import tails
from poseidon_lab.frontends.partial.library.special_functions.error_functions import ndtr, ndtri
from poseidon_lab.frontends.partial.library.table import Unsupported, defines_real_element


def _are_shapes(*shapes: Any) -> Any:
    """Tell whether the shapes are in a distribution's domain. At the edges of that, the call goes to the original."""
    for shape in shapes:
        if shape < 0 or np.isnan(shape):
            return False
    for shape in shapes:
        tails.require_ordinary_shape(shape)
    return True


def _gamma_probability(a: Any, x: Any, *, upper: bool) -> Any:
    a = np.float64(a)
    x = np.float64(x)
    if x < 0 or np.isnan(x) or not _are_shapes(a):
        return np.nan
    if x == 0:
        return float(upper)
    if x == np.inf:
        return float(not upper)
    return tails.probability(tails.gamma_tail(a, x), upper)


def _gamma_quantile(a: Any, p: Any, *, upper: bool) -> Any:
    a = np.float64(a)
    if not _are_shapes(a):
        return np.nan
    return tails.quantile(lambda x: tails.gamma_tail(a, x), a, np.float64(p), upper)


def _beta_probability(a: Any, b: Any, x: Any, y: Any, *, upper: bool) -> Any:
    """Return the probability on one side of x, where y is 1 - x."""
    a = np.float64(a)
    b = np.float64(b)
    is_outside_support = x < 0 or y < 0 or np.isnan(x)
    if is_outside_support or not _are_shapes(a, b):
        return np.nan
    if x == 0:
        return float(upper)
    if y == 0:
        return float(not upper)
    return tails.probability(tails.beta_tail(a, b, x, y), upper)


def _shares(part: Any, rest: Any) -> tuple[Any, Any]:
    """Return the share that each of two numbers has in their sum."""
    if part == np.inf:
        return np.float64(1.0), np.float64(0.0)
    return part / (part + rest), rest / (part + rest)


def _beta_odds(a: Any, b: Any, p: Any, *, upper: bool) -> Any:
    """Return x / (1 - x) at a quantile x."""
    a = np.float64(a)
    b = np.float64(b)
    if not _are_shapes(a, b):
        return np.nan

    def tail_at(odds: Any) -> tails.Tail:
        return tails.beta_tail(a, b, odds / (1 + odds), 1 / (1 + odds))

    return np.float64(tails.quantile(tail_at, a / b, np.float64(p), upper))


@defines_real_element("scipy.special.gammainc")
def gammainc(a: Any, x: Any) -> Any:
    return _gamma_probability(a, x, upper=False)


@defines_real_element("scipy.special.gammaincc")
def gammaincc(a: Any, x: Any) -> Any:
    return _gamma_probability(a, x, upper=True)


@defines_real_element("scipy.special.gammaincinv")
def gammaincinv(a: Any, p: Any) -> Any:
    return _gamma_quantile(a, p, upper=False)


@defines_real_element("scipy.special.gammainccinv")
def gammainccinv(a: Any, p: Any) -> Any:
    return _gamma_quantile(a, p, upper=True)


@defines_real_element("scipy.special.chdtr")
def chdtr(freedom: Any, x: Any) -> Any:
    return gammainc(np.float64(freedom) / 2, np.float64(x) / 2)


@defines_real_element("scipy.special.chdtrc")
def chdtrc(freedom: Any, x: Any) -> Any:
    return gammaincc(np.float64(freedom) / 2, np.float64(x) / 2)


@defines_real_element("scipy.special.chdtri")
def chdtri(freedom: Any, p: Any) -> Any:
    return 2 * gammainccinv(np.float64(freedom) / 2, p)


def _poisson_probability(count: Any, mean: Any, *, upper: bool) -> Any:
    if count < 0:
        return np.nan
    if mean == 0:
        return float(not upper)
    return _gamma_probability(np.floor(np.float64(count)) + 1, mean, upper=not upper)


@defines_real_element("scipy.special.pdtr")
def pdtr(count: Any, mean: Any) -> Any:
    return _poisson_probability(count, mean, upper=False)


@defines_real_element("scipy.special.pdtrc")
def pdtrc(count: Any, mean: Any) -> Any:
    return _poisson_probability(count, mean, upper=True)


@defines_real_element("scipy.special.betainc")
def betainc(a: Any, b: Any, x: Any) -> Any:
    x = np.float64(x)
    return _beta_probability(a, b, x, 1 - x, upper=False)


@defines_real_element("scipy.special.betaincc")
def betaincc(a: Any, b: Any, x: Any) -> Any:
    x = np.float64(x)
    return _beta_probability(a, b, x, 1 - x, upper=True)


@defines_real_element("scipy.special.betaincinv")
def betaincinv(a: Any, b: Any, p: Any) -> Any:
    return _shares(_beta_odds(a, b, p, upper=False), 1.0)[0]


@defines_real_element("scipy.special.betainccinv")
def betainccinv(a: Any, b: Any, p: Any) -> Any:
    return _shares(_beta_odds(a, b, p, upper=True), 1.0)[0]


def _require_in_range(product: Any) -> None:
    """Hand the call to the original if a product of positive, finite numbers has left the normal range."""
    if product < sys.float_info.min or product > 1 / sys.float_info.min:
        raise Unsupported("a test statistic is too extreme for its distribution's definition")


def _one_half(freedom: Any) -> Any:
    """Return 1/2 as a run-time number. What a helper computes from a fixed one is rounded, even in the exact value."""
    return np.copysign(0.5, freedom)


@defines_real_element("scipy.special.stdtr")
def stdtr(freedom: Any, t: Any) -> Any:
    freedom = np.float64(freedom)
    t = np.float64(t)
    if freedom == np.inf:
        return ndtr(t)
    if freedom <= 0:
        return np.nan
    if np.isfinite(t):
        _require_in_range(1 + t * t / freedom)
    x, y = _shares(t * t, freedom)
    beyond = _beta_probability(_one_half(freedom), freedom / 2, x, y, upper=True) / 2
    return beyond if t < 0 else 1 - beyond


@defines_real_element("scipy.special.stdtrit")
def stdtrit(freedom: Any, p: Any) -> Any:
    freedom = np.float64(freedom)
    p = np.float64(p)
    if p == 0 or p == 1:
        raise Unsupported("stdtrit at a probability of 0 or 1 differs between versions of SciPy")
    if freedom == np.inf:
        return ndtri(p)
    odds = _beta_odds(_one_half(freedom), freedom / 2, 2 * np.minimum(p, 1 - p), upper=True)
    return np.copysign(np.sqrt(freedom) * np.sqrt(odds), p - 0.5)


def _f_probability(above: Any, below: Any, ratio: Any, *, upper: bool) -> Any:
    """Return a tail of the F distribution, given the degrees of freedom above and below its fraction bar."""
    above = np.float64(above)
    below = np.float64(below)
    is_outside_domain = ratio < 0 or above <= 0 or below <= 0
    if is_outside_domain or not _are_shapes(above, below):
        return np.nan
    odds = above / below * ratio
    if 0 < ratio < np.inf:
        _require_in_range(odds)
    x, y = _shares(odds, 1.0)
    return _beta_probability(above / 2, below / 2, x, y, upper=upper)


@defines_real_element("scipy.special.fdtr")
def fdtr(above: Any, below: Any, ratio: Any) -> Any:
    return _f_probability(above, below, ratio, upper=False)


@defines_real_element("scipy.special.fdtrc")
def fdtrc(above: Any, below: Any, ratio: Any) -> Any:
    return _f_probability(above, below, ratio, upper=True)


@defines_real_element("scipy.special.fdtri")
def fdtri(above: Any, below: Any, p: Any) -> Any:
    above = np.float64(above)
    below = np.float64(below)
    return _beta_odds(above / 2, below / 2, p, upper=False) * (below / above)


def _binomial_probability(count: Any, trials: Any, p: Any, *, upper: bool) -> Any:
    count = np.floor(np.float64(count))
    trials = np.float64(trials)
    p = np.float64(p)
    if not (0 <= count <= trials and trials == np.floor(trials) and np.isfinite(trials)):
        raise Unsupported("a binomial count is not between 0 and a whole number of trials")
    if count == trials and 0 <= p <= 1:
        return float(not upper)
    return _beta_probability(count + 1, trials - count, p, 1 - p, upper=not upper)


@defines_real_element("scipy.special.bdtr")
def bdtr(count: Any, trials: Any, p: Any) -> Any:
    return _binomial_probability(count, trials, p, upper=False)


@defines_real_element("scipy.special.bdtrc")
def bdtrc(count: Any, trials: Any, p: Any) -> Any:
    return _binomial_probability(count, trials, p, upper=True)
