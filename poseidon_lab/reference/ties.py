"""An arithmetic that settles ties, which balls of any precision leave open.

A tie is a comparison of two equal values, or a value exactly where a rounding jumps. The ball of an inexact
value always reaches to both sides of it, so equality has to be known in another way.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple

from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.operators import Operator
from poseidon_lab.ir.types import Type, round_to
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.reals import Ball, Balls, Real

# A rational with more bits than this goes on as a ball, since a loop may double its length in each pass.
_MAX_RATIONAL_BITS = 20_000
# Past this many remembered results, all are forgotten. A tie is within one point, which seldom has so many.
_MAX_REMEMBERED = 20_000
_COMMUTATIVE = ("add", "mul", "hypot")


class _Remembered(NamedTuple):
    result: Real
    # The result is looked up by the operands' `id`s. Holding the operands keeps Python from reusing those.
    operands: Sequence[Real]


class Rationals(Balls):
    """Each number is an exact rational for as long as it can be, and otherwise a ball.

    That settles ties such as ten times 1/10 against 1. An irrational value that is computed twice in the same
    way is one object, so it ties with itself too. Two values that differ by a rational, such as x and x % 2, have an
    exact difference.
    """

    def __init__(self) -> None:
        super().__init__()
        # The results of operations that involve a ball, by the operator and the operands.
        self._remembered: dict[Hashable, _Remembered] = {}
        # This maps the `id` of each ball that `_plus_rational` made to the ball and the rational that it added.
        self._sums: dict[int, tuple[Ball, Real]] = {}

    @contextmanager
    def precision(self, bits: int) -> Iterator[None]:
        """Return a context that works with so many bits, and forget the results from other precisions."""
        with super().precision(bits):
            self._forget()
            yield

    def number(self, value: float) -> Real:
        return self.ratio(Fraction(value)) if abs(value) < math.inf else super().number(value)

    def ratio(self, value: Fraction) -> Real:
        return self.flint.fmpq(value.numerator, value.denominator)

    def rounded(self, value: Real, type_: Type) -> float:
        if self._is_rational(value):
            return round_to(Fraction(int(value.p), int(value.q)), type_)
        return super().rounded(value, type_)

    def matrix_product(self, a: list[list[Real]], b: list[list[Real]]) -> list[Real]:
        if all(self._is_rational(element) for row in a + b for element in row):
            return (self.flint.fmpq_mat(a) * self.flint.fmpq_mat(b)).entries()
        return super().matrix_product(a, b)

    def operation(self, instr: Operation) -> Callable[..., Real]:
        # Sums and products must be remembered too, so they cannot be left to Python's operators.
        return self.functions[instr.op]

    def _operator(self, row: Operator) -> Callable[..., Real]:
        """Return the function that computes an operator, and gives the same object for the same operands."""
        compute = self._exact_operator(row)
        keeps_rationals = _keeps_rationals(row)
        rational_type = self.flint.fmpq

        def compute_once(*operands: Real) -> Real:
            if keeps_rationals and all(type(operand) is rational_type for operand in operands):
                return compute(*operands)
            if any(operand is UNDEFINED for operand in operands):
                return UNDEFINED
            if len(self._remembered) > _MAX_REMEMBERED:
                self._forget()
            simplified = self._simplified(row.name, operands)
            if simplified is not None:
                return simplified
            key = self._key(row.name, operands)
            if key not in self._remembered:
                result = compute(*operands)
                self._remembered[key] = _Remembered(result, operands)
                if row.name == "neg":
                    # Negating the result gives the operand itself back.
                    self._remembered[self._key("neg", [result])] = _Remembered(operands[0], [result])
            return self._remembered[key].result

        return compute_once

    def _exact_operator(self, row: Operator) -> Callable[..., Real]:
        """Return the function that computes an operator: on rationals where it can, and otherwise on balls."""
        apply = super()._operator(row)
        keeps_rationals = _keeps_rationals(row)

        def compute(*operands: Real) -> Real:
            if row.name == "pow" and self._is_small_rational_power(*operands):
                base, exponent = operands
                return base ** int(exponent.p)
            result = apply(*operands) if keeps_rationals else apply(*map(self._as_ball, operands))
            if self._is_rational(result) and result.height_bits() > _MAX_RATIONAL_BITS:
                return self._as_ball(result)
            return result

        return compute

    def _is_small_rational_power(self, base: Real, exponent: Real) -> bool:
        """Tell whether base**exponent is a whole power of a rational other than 0, and short enough to hold."""
        if not (self._is_rational(base) and self._is_rational(exponent)):
            return False
        if exponent.q != 1 or base == 0:
            return False
        return bool(abs(exponent.p) * base.height_bits() < _MAX_RATIONAL_BITS)

    def _simplified(self, op: str, operands: Sequence[Real]) -> Real | None:
        """Return an operation's result if an identity gives it from known values, and otherwise None.

        The identities are for |x|, x * 1, x / 1 and x / x, and with rationals p and q, for x + p, x - p, fmod(x, p)
        and (x + p) - (x + q).
        """
        if op == "fabs":
            return self._absolute_value(operands[0])
        if len(operands) != 2:
            return None
        a, b = operands
        if op in ("add", "mul") and self._is_rational(a):
            a, b = b, a
        match op:
            case "mul" | "div" if b == 1:
                return a
            case "div" if a is b and a != 0 and a.is_finite():
                return self.flint.fmpq(1)
            case "fmod" if self._is_rational(b) and b != 0:
                quotient = self.functions["trunc"](a / b).unique_fmpz()
                return None if quotient is None else self._plus_rational(a, -b * quotient)
            case "add" if self._is_rational(b):
                return self._plus_rational(a, b)
            case "sub" if self._is_rational(b):
                return self._plus_rational(a, -b)
            case "sub" if not self._is_rational(a) and a.is_finite():
                return self._rational_difference(a, b)
        return None

    def _absolute_value(self, ball: Ball) -> Ball | None:
        """Return |ball| as the ball itself or its remembered negation, or None if its sign is not certain."""
        if ball >= 0:
            return ball
        if ball < 0:
            return self.functions["neg"](ball)
        return None

    def _rational_difference(self, a: Ball, b: Ball) -> Real | None:
        """Return the exact a - b if each is the same ball plus a rational, and otherwise None."""
        a_base, a_offset = self._as_sum(a)
        b_base, b_offset = self._as_sum(b)
        return a_offset - b_offset if a_base is b_base else None

    def _plus_rational(self, value: Real, rational: Real) -> Real:
        """Return value + rational. A ball's sum is remembered, so that equal sums are one object however reached."""
        if self._is_rational(value):
            return value + rational
        base, offset = self._as_sum(value)
        offset += rational
        if offset == 0:
            return base
        if offset.height_bits() > _MAX_RATIONAL_BITS:
            return value + rational
        key = self._key("plus", [base, offset])
        if key not in self._remembered:
            total = base + offset
            self._remembered[key] = _Remembered(total, [base])
            self._sums[id(total)] = base, offset
        return self._remembered[key].result

    def _as_sum(self, ball: Ball) -> tuple[Ball, Real]:
        """Return the ball and the rational that were added to give this ball, or the ball itself and 0."""
        return self._sums.get(id(ball), (ball, self.flint.fmpq(0)))

    def _key(self, op: str, operands: Sequence[Real]) -> Hashable:
        """Return an operation's key in `_remembered`. A rational counts by its value, and a ball by its `id`."""
        keys = [(operand.p, operand.q) if self._is_rational(operand) else id(operand) for operand in operands]
        return (op, frozenset(keys)) if op in _COMMUTATIVE else (op, *keys)

    def _forget(self) -> None:
        self._remembered.clear()
        self._sums.clear()

    def _is_rational(self, value: Real) -> bool:
        return type(value) is self.flint.fmpq

    def _as_ball(self, value: Real) -> Ball:
        return self.flint.arb(value) if self._is_rational(value) else value


def _keeps_rationals(row: Operator) -> bool:
    """Tell whether an operator takes rationals as they are, and gives a rational for them."""
    is_basic_arithmetic = bool(row.symbol)
    return is_basic_arithmetic or row.name in ("fma", "fabs")
