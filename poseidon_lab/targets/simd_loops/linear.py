"""Integers as sums of multiples of values, and such sums that grow from pass to pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from poseidon_lab.ir.values import Value

# SIMD code runs only if the values in the sums that it reasons about are smaller than this, and then for at most
# `MOST_PASSES` before it looks again. So no sum overflows, and the reasoning is that of whole numbers.
SMALL = 2**36
MOST_PASSES = 2**16
# The difference of two integers up to this size still fits in 64 bits.
_LARGEST = 2**61


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of values. No coefficient is 0, and the values are in the order of their ids."""

    constant: int = 0
    terms: tuple[tuple[Value, int], ...] = ()

    @classmethod
    def of(cls, value: Value) -> "Linear":
        return cls(0, ((value, 1),))

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def values(self) -> list[Value]:
        return [value for value, _ in self.terms]

    @property
    def largest(self) -> int:
        """A bound on its size, given that its values are small."""
        return abs(self.constant) + SMALL * sum(abs(coefficient) for _, coefficient in self.terms)

    def __add__(self, other: "Linear") -> "Linear":
        coefficients = dict(self.terms)
        for value, coefficient in other.terms:
            coefficients[value] = coefficients.get(value, 0) + coefficient
        return Linear(self.constant + other.constant, _in_order(coefficients.items()))

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1

    def __mul__(self, factor: int) -> "Linear":
        terms = [(value, coefficient * factor) for value, coefficient in self.terms]
        return Linear(self.constant * factor, _in_order(terms))

    def over(self, divisor: int) -> "Linear | None":
        """Return the quotient, or None unless the divisor divides every coefficient and the constant."""
        terms = [(value, coefficient // divisor) for value, coefficient in self.terms]
        quotient = Linear(self.constant // divisor, _in_order(terms))
        return quotient if quotient * divisor == self else None

    def times(self, other: "Linear") -> "Linear | None":
        """Return the product, or None unless one of the two is a constant."""
        if other.is_constant:
            return self * other.constant
        if self.is_constant:
            return other * self.constant
        return None


def _in_order(terms: Iterable[tuple[Value, int]]) -> tuple[tuple[Value, int], ...]:
    return tuple(sorted((term for term in terms if term[1]), key=lambda term: term[0].id))


ZERO = Linear()
ONE = Linear(1)


class Progression(NamedTuple):
    """An integer that is `first + stride * k` in pass k. A value in either sum stands for itself in pass 0."""

    first: Linear
    stride: Linear = ZERO

    @property
    def values(self) -> list[Value]:
        return self.first.values + self.stride.values

    @property
    def falls(self) -> bool:
        """Whether its stride is a negative constant."""
        return self.stride.is_constant and self.stride.constant < 0

    @property
    def cannot_overflow(self) -> bool:
        return self.first.largest + self.stride.largest * MOST_PASSES <= _LARGEST

    def plus(self, other: "Progression") -> "Progression":
        return Progression(self.first + other.first, self.stride + other.stride)

    def minus(self, other: "Progression") -> "Progression":
        return Progression(self.first - other.first, self.stride - other.stride)

    def shifted(self, amount: int) -> "Progression":
        return Progression(self.first + Linear(amount), self.stride)
