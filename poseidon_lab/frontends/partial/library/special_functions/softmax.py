"""`logsumexp`, `softmax` and `log_softmax`, which take the largest element out before any exponential."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.table import Unsupported, defines


def _real_array(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise Unsupported("logsumexp, softmax and log_softmax are known only for real numbers")
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _finite_or_zero(x: Any) -> Any:
    return np.where(np.isfinite(x), x, 0)


@defines("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    exponents = np.atleast_1d(_real_array(a))
    if b is None:
        logarithm, sign = _plain_logsumexp(exponents, axis)
    else:
        logarithm, sign = _weighted_logsumexp(exponents, b if np.isscalar(b) else np.asarray(b), axis)
        if not return_sign:
            logarithm = np.where(sign < 0, np.nan, logarithm)
    if not keepdims:
        # These axes have one element each, so their maximum only drops them.
        logarithm = np.max(logarithm, axis=axis)
        sign = np.max(sign, axis=axis)
    return (logarithm, sign) if return_sign else logarithm


def _plain_logsumexp(exponents: Any, axis: Any) -> tuple[Any, Any]:
    """Return the logarithm and the sign of the sum. One term is 1, and is left to log1p, which keeps tiny ones."""
    largest = np.max(exponents, axis=axis, keepdims=True, initial=-np.inf)
    is_smaller = exponents < largest
    smaller_terms = np.sum(np.where(is_smaller, np.exp(exponents - largest), 0), axis=axis, keepdims=True)
    ones = np.sum(np.where(is_smaller, 0, 1), axis=axis, keepdims=True)
    logarithm = np.log1p(smaller_terms + (ones - 1).astype(exponents.dtype)) + largest
    return logarithm, np.where(logarithm == -np.inf, 0, np.sign(np.maximum(logarithm, 1)))


def _weighted_logsumexp(exponents: Any, weights: Any, axis: Any) -> tuple[Any, Any]:
    """Return the logarithm of the sum's size, and its sign. A term of weight 0 is left out, even an infinite one."""
    exponents = np.where(weights == 0, -np.inf, exponents).astype(np.result_type(weights, exponents))
    shift = _finite_or_zero(np.max(exponents, axis=axis, keepdims=True, initial=-np.inf))
    total = np.sum(weights * np.exp(exponents - shift), axis=axis, keepdims=True)
    return np.log(np.abs(total)) + shift, np.sign(total)


@defines("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = _real_array(x)
    terms = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return terms / np.sum(terms, axis=axis, keepdims=True)


@defines("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _real_array(x)
    shifted = x - _finite_or_zero(np.max(x, axis=axis, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))
