"""Compares numbers that were read from text, and so may have been rounded for print."""

from decimal import Decimal

import numpy as np

from poseidon_lab.ir.types import Array

# A number with at least this many digits may have been rounded for print. A shorter one is taken as exact.
ROUNDED_DIGITS = 4
# Sums that were taken in another order, or printed with 15 digits, differ by less than this share.
_SUM_NOISE = 1e-12
# This many terms show to how many decimals a column was printed.
_SAMPLED_TERMS = 10


def significant_digits(value: float) -> int:
    """Count the digits of a number's shortest decimal form, without leading and trailing zeros."""
    if value == 0:
        return 0
    return len(Decimal(repr(value)).normalize().as_tuple().digits)


def last_place(value: float) -> float:
    """Return the place value of the last nonzero digit, such as 0.01 for 1.25. It is 0 for infinity and NaN."""
    exponent = Decimal(repr(value)).normalize().as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) else 0.0


def agrees(value: float, expected: float, terms: Array) -> bool:
    """Tell whether a printed `value` equals `expected`, a statistic of `terms`, to within rounding for print."""
    tolerance = _SUM_NOISE * abs(expected)
    place = min(map(last_place, [value, *terms[:_SAMPLED_TERMS].tolist()]))
    may_be_rounded = place < 1 and abs(value) >= place * 10 ** (ROUNDED_DIGITS - 1)
    if may_be_rounded:
        # Each term may be off in its last place, and such errors add up like a random walk.
        tolerance += place * np.sqrt(len(terms))
    elif value == 0:
        # Terms that cancel leave noise in proportion to their own size.
        tolerance = _SUM_NOISE * float(np.abs(terms).max())
    return bool(np.isfinite(expected) and abs(value - expected) <= tolerance)
