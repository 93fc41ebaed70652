"""Covariances and correlation coefficients."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    conjugated,
)
from poseidon_lab.frontends.partial.library.numpy_definitions.reductions import mean_
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines


def _variables(m: Any, rowvar: Any) -> Any:
    """Return a matrix with a row for each variable."""
    m = np.asarray(m)
    if m.ndim > 2:
        raise ValueError("the observations have more than two axes")
    if m.ndim == 2 and not rowvar:
        return m.T
    return np.atleast_2d(m)


@defines("numpy.cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if fweights is not None or aweights is not None:
        raise UnsupportedCase("a covariance with weights")
    data = _variables(m, rowvar)
    if len(data) == 0:
        raise UnsupportedCase("the covariance of no variables")
    if y is not None:
        if not rowvar and np.ndim(y) == 2 and len(y) == 1:
            raise UnsupportedCase("a covariance with one observation of y")
        data = np.concatenate([data, _variables(y, rowvar)])
    if dtype is None:
        dtype = np.result_type(data, np.float64)
    if ddof is None:
        ddof = 0 if bias else 1
    data = data.astype(dtype)
    deviations = data - mean_(data, 1, keepdims=True)
    return np.squeeze(deviations @ conjugated(deviations).T / max(data.shape[1] - ddof, 0))


@defines("numpy.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance).real)
    correlation = covariance / deviations[:, None] / deviations
    if np.iscomplexobj(correlation):
        return np.clip(correlation.real, -1, 1) + 1j * np.clip(correlation.imag, -1, 1)
    return np.clip(correlation, -1, 1)
