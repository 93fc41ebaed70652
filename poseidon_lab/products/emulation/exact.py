"""The exact product of two float matrices, and the error of another result against it.

Rows and columns are cut into digits so short that BLAS multiplies them without error. See Ozaki, Ogita, Oishi
and Rump, "Error-free transformations of matrix multiplication by using fast routines of matrix multiplication
and its applications" (2012).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.products.emulation.ozaki import finite_lines
from poseidon_lab.products.operands import check_operands
from poseidon_lab.products.schemes import FLOATS


@dataclass(frozen=True)
class _Digits:
    """A matrix in base 2^width: each row is the sum over the places of digit * 2^(exponent - width * place)."""

    # An integer matrix for each place that is not all zeros. Places count from 1, the most significant.
    by_place: dict[int, Array]
    # One exponent for each row.
    exponents: Array


def exact_product(a: Array, b: Array) -> Array:
    """Return the product over the reals as float64, correctly rounded except next to a tie or among subnormals.

    The time grows with the square of the range of exponents within a row or column.
    """
    check_operands(a, b)
    a = a.astype(np.float64)
    b = b.astype(np.float64)
    # A dot product of digits of this width is exact in binary64.
    width = (FLOATS["f64"].precision - len(b).bit_length()) // 2
    rows = _digits(a, width)
    columns = _digits(b.T, width)
    high, low = np.zeros((2, len(a), b.shape[1]))
    with np.errstate(all="ignore"):
        for term in _product_terms(rows, columns, width):
            high, rounding_error = _two_sum(high, term)
            low += rounding_error
        is_finite = np.isfinite(high) & finite_lines(a, b)
        if is_finite.all():
            return high + low
        # An entry that overflows, or meets an infinity or NaN, is taken from the ordinary product.
        return np.where(is_finite, high + low, a @ b)


def _digits(rows: Array, width: int) -> _Digits:
    """Cut each row into digits of `width` bits. An entry that is not finite counts as 0."""
    remainder = np.where(np.isfinite(rows), rows, 0.0)
    exponents = np.frexp(np.abs(remainder).max(1, initial=0))[1]
    by_place = {}
    place = 0
    while remainder.any():
        place += 1
        shift = width * place - exponents[:, None]
        digit = np.trunc(np.ldexp(remainder, shift))
        if digit.any():
            by_place[place] = digit
            remainder = remainder - np.ldexp(digit, -shift)
    return _Digits(by_place, exponents)


def _product_terms(rows: _Digits, columns: _Digits, width: int) -> Iterator[Array]:
    """Yield the digits of the product, each scaled to its place, from the least significant up.

    This is long multiplication. Carrying does all the cancelling in integers, so the terms can then be added as
    floats. The last term, at place -1, takes whatever carry is left.
    """
    exponents = rows.exponents[:, None] + columns.exponents
    carry = np.zeros(exponents.shape, np.int64)
    base = 1 << width
    lowest_place = max(rows.by_place, default=0) + max(columns.by_place, default=0)
    for place in range(lowest_place, -2, -1):
        for row_place, row_digit in rows.by_place.items():
            if place - row_place in columns.by_place:
                carry += (row_digit @ columns.by_place[place - row_place].T).astype(np.int64)
        centred = (carry + base // 2) % base - base // 2
        digit = centred if place >= 0 else carry
        carry = (carry - digit) >> width
        yield np.ldexp(digit.astype(np.float64), exponents - width * place)


def _two_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its exact rounding error, by Knuth's TwoSum."""
    total = x + y
    from_y = total - x
    from_x = total - from_y
    return total, (x - from_x) + (y - from_y)


def normwise_error(got: Array, exact: Array) -> float:
    """Return the error's Frobenius norm over that of `exact`. A result that is not finite is infinitely wrong."""
    # Dividing by the largest entry keeps the squares from overflowing or underflowing.
    scale = np.abs(exact).max(initial=0) or 1.0
    with np.errstate(all="ignore"):
        # The scaled norm is at least 1 unless the exact product is zero, when the error is absolute.
        exact_norm = max(float(np.linalg.norm(exact / scale)), 1.0)
        error = np.linalg.norm((got - exact) / scale) / exact_norm
    return float(error) if np.isfinite(error) else np.inf
