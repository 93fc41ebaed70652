"""Wide numbers as expressions: sums of floats that do not overlap, with the largest word first.

The steps are those of `ir.expansions`. Here operands may differ in length, since most of a kernel's are plain floats,
and a short operand saves most of the work. The error of a sum is relative to its terms, not to its result.
Nothing here copes with an infinity or a NaN, except that the leading word of the result is then not finite.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

from poseidon_lab.ir.expansions import fast_two_sum, renormalised, two_product, two_sum
from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.types import Type, round_to

Number: TypeAlias = "Wide | Expr | Fraction | float"


@dataclass(frozen=True)
class Width:
    """The format of the words, and how many of them a result may have."""

    carrier: Type
    words: int

    @property
    def bits(self) -> int:
        return self.carrier.format.precision * self.words

    def __str__(self) -> str:
        name = self.carrier.format.name
        return name if self.words == 1 else f"{self.words} x {name}"

    def number(self, value: Number) -> "Wide":
        """Return a wide number of this width. An expression is a single word, and a constant is split into words."""
        if isinstance(value, Wide):
            return Wide(value.words[: self.words], self)
        if isinstance(value, Expr):
            return Wide((value,), self)
        return Wide(tuple(map(num, self.split(Fraction(value)))), self)

    def split(self, value: Fraction) -> list[float]:
        """Return the words of a constant. Each rounds what those before it leave, unless that is 0."""
        words = [round_to(value, self.carrier)]
        while len(words) < self.words and math.isfinite(words[-1]):
            value -= Fraction(words[-1])
            word = round_to(value, self.carrier)
            if word == 0:
                break
            words.append(word)
        return words

    def enough_for(self, bits: float) -> "Width":
        """Return the narrowest width that holds so many bits, but none wider than this one."""
        words = math.ceil(bits / self.carrier.format.precision)
        return replace(self, words=min(max(words, 1), self.words))


@dataclass(frozen=True)
class Wide:
    """A wide number. It may have fewer words than its width allows. A result has the width of its left operand."""

    words: tuple[Expr, ...]
    width: Width

    @property
    def high(self) -> Expr:
        """The leading word, which has the number's sign and is its rounding to one float."""
        return self.words[0]

    @property
    def constant(self) -> Fraction | None:
        """The number, if it is a constant of one word."""
        return self.high.value if len(self.words) == 1 and self.high.op == "num" else None

    def __neg__(self) -> "Wide":
        words = (num(-word.value) if word.op == "num" else -word for word in self.words)
        return Wide(tuple(words), self.width)

    def __abs__(self) -> "Wide":
        return self.scaled(call("copysign", 1, self.high))

    def __add__(self, other: Number) -> "Wide":
        return _sum(self.width, addends=[self, self.width.number(other)])

    def __sub__(self, other: Number) -> "Wide":
        return self + -self.width.number(other)

    def __rsub__(self, other: Number) -> "Wide":
        return -self + other

    def __mul__(self, other: Number) -> "Wide":
        factor = self.width.number(other)
        if _is_power_of_two(factor.constant):
            return self.scaled(factor.high)
        if _is_power_of_two(self.constant):
            return factor.scaled(self.high)
        return _sum(self.width, factors=(self, factor))

    def __truediv__(self, other: Number) -> "Wide":
        """Divide by long division, in which each digit is a whole float. Each remainder needs one word fewer."""
        divisor = self.width.number(other)
        if divisor.constant and _is_power_of_two(divisor.constant):
            return self.scaled(num(1 / divisor.constant))
        digits = [self.high / divisor.high]
        remainder = self
        for words in range(self.width.words, 1, -1):
            remainder = replace(self.width, words=words).number(divisor).fma(-digits[-1], remainder)
            digits.append(remainder.high / divisor.high)
        return _from_digits(digits, self.width)

    def __rtruediv__(self, other: Number) -> "Wide":
        return self.width.number(other) / self

    def fma(self, factor: Number, addend: Number) -> "Wide":
        """Return self * factor + addend, which is cheaper than the two steps."""
        width = self.width
        return _sum(width, factors=(self, width.number(factor)), addends=[width.number(addend)])

    def sqrt(self) -> "Wide":
        """Take the square root digit by digit. A digit d that joins the root s lowers the remainder by d (2 s + d)."""
        digits = [call("sqrt", self.high)]
        # At 0 every further digit would be 0 / 0.
        twice_first = call("select", call("eq", digits[0], 0), 1, digits[0] * 2)
        remainder = self
        for words in range(self.width.words, 1, -1):
            *earlier, last = digits
            step = Wide((*(digit * 2 for digit in earlier), last), self.width)
            remainder = replace(self.width, words=words).number(step).fma(-last, remainder)
            digits.append(remainder.high / twice_first)
        return _from_digits(digits, self.width)

    def scaled(self, factor: Expr) -> "Wide":
        """Multiply by a power of two or by its negative, which is exact for each word."""
        return Wide(tuple(word * factor for word in self.words), self.width)

    def only_if(self, condition: Expr) -> "Wide":
        """Return the number where the condition holds, and NaN elsewhere. This marks the end of a method's range."""
        high = call("select", condition, self.high, math.nan)
        return Wide((high, *self.words[1:]), self.width)


def select(condition: Expr, if_true: Wide, if_false: Number) -> Wide:
    """Choose between two numbers, both of which are computed."""
    other = if_true.width.number(if_false)
    count = max(len(if_true.words), len(other.words))
    pairs = zip(_padded(if_true, count), _padded(other, count))
    return Wide(tuple(a if a is b else call("select", condition, a, b) for a, b in pairs), if_true.width)


def is_finite(word: Expr) -> Expr:
    return call("lt", call("fabs", word), math.inf)


def series(x: Wide, coefficients: Sequence[Number], sizes: Sequence[float]) -> Wide:
    """Evaluate a polynomial, lowest power first, whose terms are at most `sizes` times its value.

    It uses Horner's rule. A small term needs few words, so the steps grow wider towards the first term.
    """
    widths = [x.width.enough_for(x.width.bits + math.log2(size)) for size in sizes]
    *earlier_terms, (last, width) = zip(coefficients, widths, strict=True)
    total = width.number(last)
    for coefficient, width in reversed(earlier_terms):
        total = width.number(total).fma(x, coefficient)
    return x.width.number(total)


def _padded(x: Wide, count: int) -> list[Expr]:
    return [*x.words, *[num(0)] * (count - len(x.words))]


def _is_power_of_two(value: Fraction | None) -> bool:
    """Whether the constant is a power of two or the negative of one."""
    return value is not None and abs(math.frexp(value)[0]) == 0.5


def _sum(width: Width, *, factors: tuple[Wide, Wide] | None = None, addends: Sequence[Wide] = ()) -> Wide:
    """Return the product of the factors plus the addends.

    The terms are grouped by their order of magnitude. Those of one order add up exactly, since the errors join the
    next order. Only the last order rounds, and terms beyond it are dropped.
    """
    if factors and addends and width.words == 1:
        return width.number(call("fma", factors[0].high, factors[1].high, addends[0].high))
    orders = _products_by_order(*factors, width.words) if factors else [[] for _ in range(width.words)]
    for addend in addends:
        for order, word in zip(orders, addend.words):
            order.append(word)
    sums = []
    for position, order in enumerate(orders[:-1]):
        if not order:
            break
        total, *terms = order
        for term in terms:
            total, error = two_sum(total, term)
            orders[position + 1].append(error)
        sums.append(total)
    if orders[-1]:
        sums.append(functools.reduce(operator.add, orders[-1]))
    # The sum or the product of two single words comes with its exact error, which does not overlap it.
    words_of_operands = sum(len(operand.words) for operand in (*(factors or ()), *addends))
    if words_of_operands == 2:
        return Wide(tuple(sums), width)
    return _from_digits(sums, width)


def _products_by_order(x: Wide, y: Wide, count: int) -> list[list[Expr]]:
    """Return the terms of a product. That of the words i and j is of order i + j, and its error of the next."""
    orders: list[list[Expr]] = [[] for _ in range(count)]
    for i, a in enumerate(x.words[:count]):
        for j, b in enumerate(y.words[: count - i]):
            product, error = two_product(a, b)
            orders[i + j].append(product)
            if i + j + 1 < count:
                orders[i + j + 1].append(error)
    return orders


def _from_digits(digits: Sequence[Expr], width: Width) -> Wide:
    """Return the sum of floats that are of falling orders of magnitude, but may overlap."""
    if len(digits) == 2:
        return Wide(fast_two_sum(*digits), width)
    return Wide(tuple(renormalised(digits)), width)
