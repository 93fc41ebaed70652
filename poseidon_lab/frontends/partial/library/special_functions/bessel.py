"""The Bessel functions J and Y, of a real order and a real argument, and what I and K share with them.

The formulas are in chapter 9 of Abramowitz and Stegun, "Handbook of Mathematical Functions".
"""

import math
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions.convergence import TOLERANCE, next_count, series
from poseidon_lab.frontends.partial.library.special_functions.integrals import log_plus_euler
from poseidon_lab.frontends.partial.library.table import Unsupported, defines_real_element

# With a higher order, the power series' leading term and the recurrences may overflow.
HIGHEST_ORDER = 100
# Beyond this x, SciPy's functions of a general order give NaN or lose their phase. The call is left to them.
_LARGEST_FOR_ANY_ORDER = 2.0**29
# Hankel's expansions reach the tolerance once x exceeds half the order's square by this.
_ASYMPTOTIC = 30
# Below this, the leading terms of Y are within 2**-80 of it, and the recurrence may overflow.
_TINY = 2.0**-45


def is_asymptotic(order: Any, x: Any) -> Any:
    return x > _ASYMPTOTIC + order * order / 2


def hankel_ratio(order: Any, x: Any, k: Any) -> Any:
    """Return term k of Hankel's expansions over term k - 1, without the sign that each function gives it."""
    return (order - (k - 0.5)) * (order + (k - 0.5)) / (2 * k) / x


def power_series(order: Any, x: Any, sign: int) -> Any:
    """Return I if the sign is 1, and J if it is -1."""
    half = x / 2
    leading = np.power(half, order) / math.gamma(order + 1)
    return leading * series(lambda k: sign * (half / k) * (half / (k + order)))


def parity(order: Any, x: Any) -> Any:
    """Return what I or J of |x| is multiplied by to give that of x."""
    if x >= 0:
        return 1.0
    if order != np.floor(order):
        return np.nan
    return 1.0 if np.fmod(order, 2) == 0 else -1.0


def require_known(order: Any, x: Any) -> None:
    is_whole = order == np.floor(order)
    if not (abs(order) <= HIGHEST_ORDER and (order >= 0 or is_whole) and np.isfinite(x)):
        raise Unsupported("I and J are known for a finite x, and a moderate order that is whole or positive")


def require_moderate(x: Any) -> None:
    if abs(x) > _LARGEST_FOR_ANY_ORDER:
        raise Unsupported("a Bessel function of a general order is not known at so large an argument")


def _hankel(order: Any, x: Any, *, rounds_phase: bool) -> tuple[Any, Any]:
    """Return J and Y at a large x. They are the parts of one complex number, whose series has powers of i."""
    k = 0.0
    real_term = np.float64(1.0)
    imaginary_term = np.float64(0.0)
    p = real_term
    q = imaginary_term
    while abs(real_term) + abs(imaginary_term) > TOLERANCE:
        k = next_count(k)
        ratio = hankel_ratio(order, x, k)
        real_term, imaginary_term = -ratio * imaginary_term, ratio * real_term
        p = p + real_term
        q = q + imaginary_term
    shift = (np.fmod(order, 4) + 0.5) * (math.pi / 2)
    # Rounding x - shift loses digits at a large x. SciPy's j0, j1, y0 and y1 lose them, and its jv does not.
    if rounds_phase:
        cosine = np.cos(x - shift)
        sine = np.sin(x - shift)
    else:
        cosine = np.cos(x) * np.cos(shift) + np.sin(x) * np.sin(shift)
        sine = np.sin(x) * np.cos(shift) - np.cos(x) * np.sin(shift)
    amplitude = math.sqrt(2 / math.pi) / np.sqrt(x)
    return amplitude * (p * cosine - q * sine), amplitude * (p * sine + q * cosine)


def _negligible_index(order: Any, x: Any) -> Any:
    """Return an index at which J is negligible. The recurrence grows upwards as quickly as J shrinks."""
    index = np.floor(np.maximum(order, x)) + 1
    below = np.float64(0.0)
    value = np.float64(1.0)
    while value * TOLERANCE < 1:
        below, value = value, 2 * index / x * value - below
        index = next_count(index)
    return index


class _Recurrence(NamedTuple):
    """What a downward recurrence finds. J(n) is of the order n plus the fractional part of the wanted order."""

    wanted: Any
    # This is J(0).
    lowest: Any
    # These are the sums over k >= 1 of (-1)**k J(2k) / k, and of (-1)**k J(2k + 1) (2k + 1) / (k (k + 1)).
    even_sum: Any
    odd_sum: Any


def _miller(order: Any, x: Any) -> _Recurrence:
    """Run the recurrence of J downwards from an arbitrary start, and scale it by Neumann's series for a power of x."""
    whole = np.floor(order)
    fraction = order - whole
    k = np.ceil(_negligible_index(order, x) / 2)
    even = np.float64(1.0)
    odd = wanted = norm = even_sum = odd_sum = np.float64(0.0)
    while k > 0:
        # Here `even` is J(2k), and `odd` is J(2k + 1).
        norm = (fraction + 2 * k) * even + norm * ((fraction + k) / (k + 1))
        even_sum = -even_sum - even / k
        odd_sum = -odd_sum - odd * (2 * k + 1) / (k * (k + 1))
        odd = 2 * (fraction + 2 * k) / x * even - odd
        even = 2 * (fraction + (2 * k - 1)) / x * odd - even
        k = k - 1
        if 2 * k + 1 >= whole:
            wanted = even if 2 * k >= whole else odd
    scale = np.power(x / 2, fraction) / math.gamma(fraction + 1) / (even + norm)
    return _Recurrence(wanted * scale, even * scale, even_sum * scale, odd_sum * scale)


def _first_kind(order: Any, x: Any, *, rounds_phase: bool) -> Any:
    order = np.float64(order)
    x = np.float64(x)
    require_known(order, x)
    sign = parity(order, x) * parity(order, order)
    order = abs(order)
    x = abs(x)
    # Here the alternating power series loses less than two bits.
    if x * x < 2 * (order + 1):
        return sign * power_series(order, x, -1)
    if is_asymptotic(order, x):
        return sign * _hankel(order, x, rounds_phase=rounds_phase)[0]
    return sign * _miller(order, x).wanted


@defines_real_element("scipy.special.jv")
def jv(order: Any, x: Any) -> Any:
    require_moderate(x)
    return _first_kind(order, x, rounds_phase=False)


@defines_real_element("scipy.special.j0")
def j0(x: Any) -> Any:
    return _first_kind(0, x, rounds_phase=True)


@defines_real_element("scipy.special.j1")
def j1(x: Any) -> Any:
    return _first_kind(1, x, rounds_phase=True)


def _second_kind(order: int, x: Any) -> Any:
    """Return Y of the order 0 or 1, which for a moderate x is Neumann's series in J."""
    x = np.float64(x)
    if not 0 < x < np.inf:
        return -np.inf if x == 0 else np.nan
    if is_asymptotic(order, x):
        return _hankel(order, x, rounds_phase=True)[1]
    logarithm = log_plus_euler(x) - math.log(2)
    if x < _TINY:
        return 2 / math.pi * logarithm if order == 0 else -2 / math.pi / x
    found = _miller(order, x)
    if order == 0:
        return 2 / math.pi * (logarithm * found.wanted - 2 * found.even_sum)
    return 2 / math.pi * ((logarithm - 1) * found.wanted - found.lowest / x - found.odd_sum)


@defines_real_element("scipy.special.y0")
def y0(x: Any) -> Any:
    return _second_kind(0, x)


@defines_real_element("scipy.special.y1")
def y1(x: Any) -> Any:
    return _second_kind(1, x)
