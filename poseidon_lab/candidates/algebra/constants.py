"""Constants as rationals: exact where they are rational, and otherwise to far more bits than any format."""

import functools
from fractions import Fraction

from poseidon_lab.ir.expr import Expr, num, transform
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.ties import Rationals

BITS = 320
# A sum this much smaller than its terms is taken for an exact 0, as sqrt(2) * sqrt(2) - 2 is.
_NOISE = Fraction(1, 2 ** (BITS - 100))
_MAX_EXPONENT = 5000


def is_rounded(value: Fraction) -> bool:
    """Whether `value` has so many digits that it may only approximate the number that it stands for."""
    numerator = abs(value.numerator)
    odd_part = numerator.bit_length() - (numerator & -numerator).bit_length()
    return odd_part > BITS - 100


def total(a: Fraction, b: Fraction) -> Fraction:
    """a + b, kept to a bounded number of digits."""
    result = a + b
    if (is_rounded(a) or is_rounded(b)) and abs(result) < abs(a) * _NOISE:
        return Fraction(0)
    return shortened(result)


def shortened(value: Fraction) -> Fraction:
    top, bottom = value.numerator.bit_length(), value.denominator.bit_length()
    if min(top, bottom) < 2 * BITS:
        return value
    scale = Fraction(2) ** (BITS - top + bottom)
    return round(value * scale) / scale


@functools.cache
def _arithmetic() -> Rationals:
    return Rationals()


@functools.lru_cache(maxsize=4096)
def _value(node: Expr) -> Fraction | None:
    if node.op in ("add", "sub"):
        return total(node.args[0].value, node.args[1].value * (1 if node.op == "add" else -1))
    arithmetic = _arithmetic()
    with arithmetic.precision(BITS):
        value = arithmetic.constant(node)
        if isinstance(value, arithmetic.flint.fmpq):
            return shortened(Fraction(int(value.p), int(value.q)))
        if value is UNDEFINED or not value.is_finite():
            return None
        mantissa, exponent = map(int, value.mid().man_exp())
        if value.contains(0):  # such as sin(pi)
            return Fraction(0) if value.rad() < float(_NOISE) else None
    return mantissa * Fraction(2) ** exponent if abs(exponent) < _MAX_EXPONENT else None


def fold_node(node: Expr) -> Expr:
    if node.op in ("PI", "E") or (node.op in OPERATORS and all(arg.op == "num" for arg in node.args)):
        value = _value(node)
        return node if value is None else num(value)
    return node


def fold(expr: Expr) -> Expr:
    """Each subexpression without variables becomes one number, which is then rounded only once."""
    return transform(expr, fold_node)


def is_power_of_two(value: Fraction) -> bool:
    return (abs(value.numerator) * value.denominator).bit_count() == 1
