"""Orthogonal polynomials of a whole degree, by their three-term recurrences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions.convergence import MOST_TERMS
from poseidon_lab.frontends.partial.library.table import Unsupported, defines_real_element


def _whole_degree(n: Any) -> Any:
    degree = np.float64(n)
    if not (0 <= degree <= MOST_TERMS and degree == np.floor(degree)):
        raise Unsupported("an orthogonal polynomial is known only for a whole degree that is not huge")
    return int(degree)


def _finite(value: Any) -> Any:
    if not np.isfinite(value):
        raise Unsupported("an orthogonal polynomial's recurrence has left the finite numbers")
    return value


def _by_recurrence(n: Any, before: Any, following: Callable[[Any, Any, Any], Any]) -> Any:
    """Return p(n), where p(-1) is `before`, p(0) is 1, and p(k + 1) is `following(k, p(k), p(k - 1))`."""
    value = np.float64(1.0)
    for k in range(_whole_degree(n)):
        before, value = value, following(k, value, before)
    return _finite(value)


@defines_real_element("scipy.special.eval_legendre")
def eval_legendre(n: Any, x: Any) -> Any:
    x = _finite(np.float64(x))
    return _by_recurrence(n, x, lambda k, value, before: ((2 * k + 1) * x * value - k * before) / (k + 1))


@defines_real_element("scipy.special.eval_chebyt")
def eval_chebyt(n: Any, x: Any) -> Any:
    x = _finite(np.float64(x))
    return _by_recurrence(n, x, lambda k, value, before: 2 * x * value - before)


@defines_real_element("scipy.special.eval_hermite")
def eval_hermite(n: Any, x: Any) -> Any:
    x = _finite(np.float64(x))
    return _by_recurrence(n, x, lambda k, value, before: 2 * (x * value - k * before))


@defines_real_element("scipy.special.eval_genlaguerre")
def eval_genlaguerre(n: Any, alpha: Any, x: Any) -> Any:
    alpha = _finite(np.float64(alpha))
    x = _finite(np.float64(x))
    if alpha <= -1:
        return np.nan
    # The recurrence runs on the differences between neighbours, since the usual one loses digits near x = 0.
    value = np.float64(1.0)
    difference = np.float64(1.0)
    for k in range(_whole_degree(n)):
        difference = ((k + alpha) * difference - x * value) / (k + 1)
        value = value + difference
    return _finite(value)
