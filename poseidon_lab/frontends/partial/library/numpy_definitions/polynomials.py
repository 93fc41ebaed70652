"""Polynomials and orthogonal series, given by their coefficients."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import inexact
from poseidon_lab.frontends.partial.library.table import defines, fixed


@defines("numpy.polyval")
def polyval(p: Any, x: Any) -> Any:
    p = np.asarray(p)
    x = np.asarray(x)
    value = np.zeros_like(x)[()]
    for position in range(fixed(len(p))):
        value = value * x + p[position]
    return value


@defines("numpy.polyder")
def polyder(p: Any, m: Any = 1) -> Any:
    p = np.asarray(p)
    if m < 0:
        raise ValueError("the order is negative")
    for _ in range(fixed(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@defines("numpy.vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("vander needs a vector")
    if N is None:
        N = len(x)
    matrix = np.ones((len(x), N), np.promote_types(x.dtype, np.int64))
    powers = matrix if increasing else matrix[:, ::-1]
    for row in range(len(x)):
        for column in range(1, N):
            powers[row, column] = powers[row, column - 1] * x[row]
    return matrix


def _series(x: Any, c: Any, tensor: Any) -> tuple[Any, list[Any]]:
    """Return the points, and the coefficients from the lowest degree up, shaped to broadcast with them."""
    c = inexact(np.atleast_1d(c))
    if isinstance(x, (tuple, list)):
        x = np.asarray(x)
    if tensor and c.ndim > 1:
        c = c[(..., *(None,) * np.ndim(x))]
    return x, [c[degree] for degree in range(fixed(len(c)))]


@defines("numpy.polynomial.polynomial.polyval")
def power_series(x: Any, c: Any, tensor: Any = True) -> Any:
    x, coefficients = _series(x, c, tensor)
    value = coefficients[-1] + x * 0
    for coefficient in coefficients[-2::-1]:
        value = coefficient + value * x
    return value
