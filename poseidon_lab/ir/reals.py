"""Real functions that Arb or mpmath lack, or define differently from C.

An Arb ball is a midpoint with a radius. A comparison of balls is true only where it is certain, so `a < 0` and
`a >= 0` may both be false. The functions that take a `floor` work on balls and on mpmath's numbers alike.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Floor: TypeAlias = Callable[[Any], Any]

# mpmath's erfc overflows a Python float on huge arguments. From this size on, the first term of the asymptotic
# series has a relative error below 1e-200.
_HUGE_FOR_ERFC = 1e100


def ball_floor(a: Any) -> Any:
    return a.floor()


def trunc(floor: Floor, a: Any) -> Any:
    """Round towards zero."""
    if a < 0:
        return -floor(-a)
    # A ball round 0 has no certain floor, and yet all of it truncates to 0.
    if a < 1 and a > -1:
        return a * 0
    return floor(a)


def rint(floor: Floor, a: Any) -> Any:
    """Round to the nearest whole number, and a tie to the even one."""
    nearest = floor(a + 0.5)
    is_tie = nearest == a + 0.5
    return 2 * floor(nearest / 2) if is_tie else nearest


def round_away(floor: Floor, a: Any) -> Any:
    """Round to the nearest whole number, and a tie away from zero."""
    return -floor(0.5 - a) if a < 0 else floor(a + 0.5)


def ball_cbrt(a: Any) -> Any:
    """The real cube root. Arb's own root is defined only for positive numbers."""
    if a == 0:
        return a
    return -(-a).root(3) if a < 0 else a.root(3)


def ball_pow(a: Any, b: Any) -> Any:
    """Return a ** b. A negative base is allowed if the exponent is a whole number."""
    if a < 0 and b.is_integer():
        size = (-a) ** b
        return size if (b / 2).is_integer() else -size
    return a**b


def pow_undefined(a: Any, b: Any) -> bool:
    """Whether a to the power b is certainly no real number."""
    return bool((a < 0 and not b.contains_integer()) or (a == 0 and b < 0))


def is_gamma_pole(a: Any) -> bool:
    """Whether `a` is certainly 0 or a negative whole number."""
    return bool(a <= 0 and a.is_integer())


def ball_lgamma(a: Any) -> Any:
    """The logarithm of the gamma function's magnitude, as C defines lgamma."""
    return a.lgamma() if a > 0 else abs(a.gamma()).log()


def ball_copysign(a: Any, b: Any) -> Any:
    """The magnitude of `a` with the sign of `b`. If that sign is uncertain, the result covers both signs."""
    if b < 0:
        return -abs(a)
    return abs(a) if b >= 0 else a.union(-a)


def ball_max(a: Any, b: Any) -> Any:
    """The maximum of two balls. Where their order is certain it is the operand itself, even beside an infinity."""
    if a is b or a >= b:
        return a
    return b if b >= a else a.max(b)


def ball_min(a: Any, b: Any) -> Any:
    """The minimum. Like `ball_max`, it returns an operand itself wherever the order is certain."""
    if a is b or a <= b:
        return a
    return b if b <= a else a.min(b)


def mp_erfc(m: Any, a: Any) -> Any:
    """The complementary error function, in the mpmath context `m`."""
    if abs(a) < _HUGE_FOR_ERFC:
        return m.erfc(a)
    return m.mpf(2) if a < 0 else m.exp(-a * a) / (a * m.sqrt(m.pi))
