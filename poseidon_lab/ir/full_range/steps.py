"""What a routine is, and the steps that it is made of: pairs of floats, constants and polynomials."""

import functools
import json
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from poseidon_lab.ir.expr import Expr, Term, call, num
from poseidon_lab.ir.types import Type, round_to

COEFFICIENTS = Path(__file__).with_name("coefficients.json")
# The first terms of a polynomial decide its rounding error, so they are added by Horner's rule. A longer rest is
# split into its even and its odd terms, which are two chains that a processor runs at once.
_LEADING_TERMS = 2
_SPLIT_FROM = 7


class Case(NamedTuple):
    """A function's `value` for the operands at which `holds` is true. A `holds` of None is true for all."""

    holds: Expr | None
    value: Expr


# The first case that holds counts, and where none does, the C library is called. The first case takes the usual
# operands. Vector code computes it in every lane, and skips the others unless a lane needs them.
Cases = Sequence[Case]


class Pair(NamedTuple):
    """A number as the unevaluated sum of two floats, of which `low` is the smaller."""

    high: Expr
    low: Expr

    @property
    def rounded(self) -> Expr:
        return self.high + self.low

    @property
    def normalized(self) -> "Pair":
        """The same number with a `low` that is only the rounding error of `high`."""
        return ordered_sum(self.high, self.low)

    def plus_small(self, term: Expr) -> "Pair":
        return Pair(self.high, self.low + term)


def fma(a: Term, b: Term, c: Term) -> Expr:
    return call("fma", a, b, c)


def fabs(x: Expr) -> Expr:
    return call("fabs", x)


def rint(x: Expr) -> Expr:
    return call("rint", x)


def copysign(size: Term, sign: Expr) -> Expr:
    return call("copysign", size, sign)


def select(condition: Expr, if_true: Term, if_false: Term) -> Expr:
    """Return a select, which computes both its arms, and so needs no branch."""
    return call("select", condition, if_true, if_false)


def select_pair(condition: Expr, if_true: Pair, if_false: Pair) -> Pair:
    return Pair(select(condition, if_true.high, if_false.high), select(condition, if_true.low, if_false.low))


def at_most(x: Expr, limit: float) -> Expr:
    """Return the lesser of the two. A NaN stays one."""
    return select(call("gt", x, limit), limit, x)


def between(lo: float, x: Expr, hi: float) -> Expr:
    """Return the test lo <= x <= hi, which a NaN fails."""
    return call("and", call("ge", x, lo), call("le", x, hi))


def is_odd(whole: Expr) -> Expr:
    return call("ne", whole * 0.5, rint(whole * 0.5))


def nan_unless(condition: Expr) -> Case:
    """Return the case of the operands that fail a condition, at which the function has no value."""
    return Case(call("not", condition), num(math.nan))


def ordered_sum(larger: Expr, smaller: Expr) -> Pair:
    """Return the sum with its rounding error (Dekker, 1971). The first term may also be 0."""
    high = larger + smaller
    return Pair(high, (larger - high) + smaller)


def exact_sum(a: Expr, b: Expr) -> Pair:
    """Return the sum of terms of any sizes, with its rounding error (Knuth, 1969)."""
    high = a + b
    b_part = high - a
    return Pair(high, (a - (high - b_part)) + (b - b_part))


def exact_product(a: Expr, b: Term) -> Pair:
    high = a * b
    return Pair(high, fma(a, b, -high))


def fused_sum(larger: Expr, a: Term, b: Term) -> Pair:
    """Return larger + a * b with its rounding error, if the product is the smaller term or the first is 0."""
    high = fma(a, b, larger)
    return Pair(high, fma(a, b, larger - high))


def scaled(pair: Pair, factor: Expr) -> Pair:
    product = exact_product(pair.high, factor)
    return Pair(product.high, fma(pair.low, factor, product.low))


def quotient(dividend: Pair | Expr, divisor: Pair) -> Pair:
    """Divide normalized pairs with one division, whose remainder gives the low part."""
    reciprocal = num(1) / divisor.high
    leading = dividend.high if isinstance(dividend, Pair) else dividend
    high = leading * reciprocal
    remainder = fma(-high, divisor.low, fma(-high, divisor.high, leading))
    if isinstance(dividend, Pair):
        remainder = remainder + dividend.low
    return Pair(high, remainder * reciprocal)


@functools.cache
def _data() -> dict[str, Any]:
    return json.loads(COEFFICIENTS.read_text(encoding="utf-8"))


def constant(name: str) -> Fraction:
    """Return one of the constants that `generate` lists, to more digits than three floats hold."""
    return Fraction(_data()["constants"][name])


def parts(value: Fraction, type_: Type, count: int = 2, spare_bits: int = 0) -> list[float]:
    """Split a number into floats, largest first.

    The first ends in `spare_bits` zeros, so that its product with a whole number of so many bits is exact.
    """
    quantum = Fraction(2) ** (math.frexp(value)[1] - type_.format.precision + spare_bits)
    found = [float(round(value / quantum) * quantum)]
    while len(found) < count:
        found.append(round_to(value - sum(map(Fraction, found)), type_))
    return found


def polynomial(name: str, x: Expr, type_: Type) -> Expr:
    """Return one of the polynomials that `generate` lists, at x."""
    coefficients = _data()[type_.format.name][name]
    leading = coefficients[:_LEADING_TERMS]
    rest = coefficients[_LEADING_TERMS:]
    if len(rest) < _SPLIT_FROM:
        return _horner(coefficients, x)
    even = _horner(rest[0::2], x * x)
    odd = _horner(rest[1::2], x * x)
    return _horner([*leading, fma(odd, x, even)], x)


def _horner(coefficients: Sequence[Term], x: Expr) -> Expr:
    """Return the polynomial with these coefficients, the constant one first."""
    last = coefficients[-1]
    result = last if isinstance(last, Expr) else num(last)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result
