"""Real functions that Arb or mpmath lack, or define differently from C."""

from collections.abc import Callable
from typing import Any, TypeAlias

Floor: TypeAlias = Callable[[Any], Any]


def ball_floor(a: Any) -> Any:
    return a.floor()


def trunc(floor: Floor, a: Any) -> Any:
    if a < 0:
        return -floor(-a)
    return a * 0 if a < 1 and a > -1 else floor(a)


def rint(floor: Floor, a: Any) -> Any:
    up = floor(a + 0.5)
    return 2 * floor(up / 2) if up == a + 0.5 else up


def round_away(floor: Floor, a: Any) -> Any:
    return -floor(0.5 - a) if a < 0 else floor(a + 0.5)


def ball_cbrt(a: Any) -> Any:
    if a == 0:
        return a
    return -(-a).root(3) if a < 0 else a.root(3)


def ball_pow(a: Any, b: Any) -> Any:
    if a < 0 and b.is_integer():
        size = (-a) ** b
        return size if (b / 2).is_integer() else -size
    return a**b


def pow_undefined(a: Any, b: Any) -> bool:
    return bool((a < 0 and not b.contains_integer()) or (a == 0 and b < 0))


def is_gamma_pole(a: Any) -> bool:
    return bool(a <= 0 and a.is_integer())


def ball_lgamma(a: Any) -> Any:
    return a.lgamma() if a > 0 else abs(a.gamma()).log()


def ball_copysign(a: Any, b: Any) -> Any:
    if b < 0:
        return -abs(a)
    return abs(a) if b >= 0 else a.union(-a)


def ball_max(a: Any, b: Any) -> Any:
    # Comparing first keeps an operand as it is, even beside an infinite one.
    if a is b or a >= b:
        return a
    return b if b >= a else a.max(b)


def ball_min(a: Any, b: Any) -> Any:
    if a is b or a <= b:
        return a
    return b if b <= a else a.min(b)


def mp_erfc(m: Any, a: Any) -> Any:
    # mpmath's erfc overflows a Python float on huge arguments.
    if abs(a) < 1e100:
        return m.erfc(a)
    return m.mpf(2) if a < 0 else m.exp(-a * a) / (a * m.sqrt(m.pi))
