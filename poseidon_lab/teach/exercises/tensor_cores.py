"""Lesson 9: a product on binary16 tensor cores, of entries that are too large for binary16.

The *scheme* is the way of multiplying that the exercise prescribes. It splits each entry into two binary16 parts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.api import emulated_product
from poseidon_lab.teach.exercises.answers import Array, NotYet, described, python_function

# The exercise states these.
_SCHEME = "tcec-dispatch wmma m16n16k16 f16/f32"
_LEFT_SHAPE = (16, 1024)
_RIGHT_SHAPE = (1024, 16)
_LARGEST_ENTRY = 1e7
_MOST_ERROR = 1e-6

# The scheme's sums are in binary32, so its error is hundreds of times this. Two runs that make the same
# roundings are much closer than this, and two that do not are as far apart as the scheme's error.
_BEYOND_BINARY32 = 1e-9
# Two binary16 parts hold this many bits.
_SPLIT_BITS = 22


def check(answer: Any) -> str:
    """Accept a function that scales x by a power of two, multiplies by the scheme, and scales back."""
    product = python_function(answer, ["x", "y"])
    # These are not the lesson's own matrices, so the answer has to use its arguments.
    rng = np.random.default_rng(1)
    x = rng.uniform(-_LARGEST_ENTRY, _LARGEST_ENTRY, _LEFT_SHAPE)
    y = rng.uniform(-1, 1, _RIGHT_SHAPE)
    got = _run_in_python(product, x, y)
    if not np.isfinite(got).all():
        raise NotYet("the result is not finite. An entry overflows binary16 if it is above 65504.")
    error = _normwise_error(got, x @ y)
    if error > _MOST_ERROR:
        raise NotYet(
            f"on new matrices like big and b, the error is {error:.1e}. Does the function multiply its own "
            "x and y by the scheme, is the result scaled back, and does anything underflow?"
        )
    if error < _BEYOND_BINARY32:
        raise NotYet(
            f"an error of {error:.1e} is less than this scheme can reach, so something else did the work. "
            f'Keep lab.teach.emulated_product with "{_SCHEME}".'
        )
    if not _rounds_as_the_scheme(product, rng):
        raise NotYet(
            f'it is accurate, but its roundings are not those of "{_SCHEME}". If you kept that scheme, your '
            "scaling rounds the entries. Which factors change only a float's exponent?"
        )
    return f"the error is {error:.1e}, and all of it is the scheme's own."


def _run_in_python(product: Callable[..., Any], x: Array, y: Array) -> Array:
    """Call the answer on copies of the matrices, and refuse a result that is no matrix of the right shape."""
    try:
        with np.errstate(all="ignore"):
            result = product(x.copy(), y.copy())
    except Exception as error:
        raise NotYet(f"the function raises {type(error).__name__}: {error}") from None
    if not isinstance(result, np.ndarray) or result.dtype.kind != "f":
        raise NotYet(f"the function must return an array of floats, not {described(result)}.")
    shape = (len(x), y.shape[1])
    if result.shape != shape:
        raise NotYet(f"the product has the shape {shape}, but the result has {result.shape}.")
    return np.asarray(result, np.float64)


def _normwise_error(got: Array, wanted: Array) -> float:
    """Return the Frobenius norm of the error, as a share of that of `wanted`."""
    # Scaling first puts off the overflow of the squares.
    scale = np.abs(wanted).max()
    with np.errstate(all="ignore"):
        return float(np.linalg.norm((got - wanted) / scale) / np.linalg.norm(wanted / scale))


def _rounds_as_the_scheme(product: Callable[..., Any], rng: np.random.Generator) -> bool:
    """Tell whether the answer gives the scheme's own result, rounding errors and all.

    The entries lie in one binade and split exactly into two binary16 parts. So every scaling by powers of two
    that keeps the parts normal gives the same bits, while another scheme or another factor gives other bits.
    """
    x = _exactly_split_entries(rng, _LEFT_SHAPE)
    y = _exactly_split_entries(rng, _RIGHT_SHAPE)
    scale = 2.0 ** np.floor(np.log2(_LARGEST_ENTRY))
    wanted = scale * emulated_product(x, y, _SCHEME)
    return _normwise_error(_run_in_python(product, scale * x, y), wanted) < _BEYOND_BINARY32


def _exactly_split_entries(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    """Draw numbers of either sign, from 1/2 up to 1 in size, that two binary16 parts hold exactly."""
    significands = rng.integers(2 ** (_SPLIT_BITS - 1), 2**_SPLIT_BITS, shape)
    return rng.choice([-1.0, 1.0], shape) * significands / 2**_SPLIT_BITS
