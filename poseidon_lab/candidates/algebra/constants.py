"""Constant folding over rationals: exact where a constant is rational, and otherwise to `BITS` bits."""

import functools
from fractions import Fraction

from poseidon_lab.ir.expr import Expr, num, transform
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.ties import Rationals

# An irrational constant gets this many bits, so that binary64's 53 survive even heavy cancellation.
BITS = 320
# The last 100 of them are not trusted, since a chain of folds may have spoilt them.
_TRUSTED_BITS = BITS - 100
# A sum this much smaller than its terms is taken for an exact 0, as sqrt(2) * sqrt(2) - 2 is.
_NOISE = Fraction(1, 2**_TRUSTED_BITS)
# A constant with a larger binary exponent is far outside every format, and would be a huge fraction.
_MAX_EXPONENT = 5000


def is_rounded(value: Fraction) -> bool:
    """Return whether `value` has so many digits that it may only approximate the number that it stands for."""
    numerator = abs(value.numerator)
    lowest_set_bit = numerator & -numerator
    significant_bits = numerator.bit_length() - lowest_set_bit.bit_length()
    return significant_bits > _TRUSTED_BITS


def is_power_of_two(value: Fraction) -> bool:
    """Return whether `value` is plus or minus 2**n, so that multiplying a float by it is exact."""
    # A product of two whole numbers has a single set bit just if each of them has.
    return (abs(value.numerator) * value.denominator).bit_count() == 1


def rounded_sum(a: Fraction, b: Fraction) -> Fraction:
    """Return a + b to a bounded number of digits, or 0 if only the rounding of a term is left."""
    result = a + b
    if (is_rounded(a) or is_rounded(b)) and abs(result) < abs(a) * _NOISE:
        return Fraction(0)
    return shortened(result)


def shortened(value: Fraction) -> Fraction:
    """Round `value` to `BITS` bits once its numerator and denominator have both grown to twice that."""
    numerator_bits = value.numerator.bit_length()
    denominator_bits = value.denominator.bit_length()
    if min(numerator_bits, denominator_bits) < 2 * BITS:
        return value
    scale = Fraction(2) ** (BITS - numerator_bits + denominator_bits)
    return round(value * scale) / scale


def fold(expr: Expr) -> Expr:
    """Replace each subexpression without variables by one number, which is then rounded only once."""
    return transform(expr, fold_node)


def fold_node(node: Expr) -> Expr:
    """Replace `node` by its value, if it is pi, e, or an operation on numbers that has a finite value."""
    on_numbers = node.op in OPERATORS and all(arg.op == "num" for arg in node.args)
    if not on_numbers and node.op not in ("PI", "E"):
        return node
    value = _value(node)
    return node if value is None else num(value)


@functools.cache
def _arithmetic() -> Rationals:
    return Rationals()


@functools.lru_cache(maxsize=1024)
def lgamma_coefficient(centre: Fraction, degree: int) -> Fraction:
    """Return the coefficient of t**degree in lgamma(centre + t), for a positive centre and degree."""
    arithmetic = _arithmetic()
    arb = arithmetic.flint.arb
    with arithmetic.precision(BITS):
        x = arb(centre.numerator) / centre.denominator
        value = x.digamma() if degree == 1 else arb(degree).zeta(x) * (-1) ** degree / degree
        mantissa, exponent = map(int, value.mid().man_exp())
    return mantissa * Fraction(2) ** exponent


@functools.lru_cache(maxsize=4096)
def _value(node: Expr) -> Fraction | None:
    """Return the value of pi, e or an operation on numbers, or None if it is undefined or of extreme size."""
    if node.op == "add":
        return rounded_sum(node.args[0].value, node.args[1].value)
    if node.op == "sub":
        return rounded_sum(node.args[0].value, -node.args[1].value)
    arithmetic = _arithmetic()
    with arithmetic.precision(BITS):
        value = arithmetic.constant(node)
        if isinstance(value, arithmetic.flint.fmpq):
            return shortened(Fraction(int(value.p), int(value.q)))
        # What is not rational comes as a ball: a midpoint and a radius.
        if value is UNDEFINED or not value.is_finite():
            return None
        if value.contains(0):
            # A tiny ball around 0 stands for an exact 0, such as sin(pi).
            return Fraction(0) if value.rad() < float(_NOISE) else None
        mantissa, exponent = map(int, value.mid().man_exp())
    if abs(exponent) >= _MAX_EXPONENT:
        return None
    return mantissa * Fraction(2) ** exponent
