"""An arithmetic that settles ties, which balls of any precision leave open."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from poseidon_lab.ir.operators import Operator
from poseidon_lab.ir.types import Type, round_to
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls

# A rational with more bits than this goes on as a ball.
_MAX_RATIONAL_BITS = 20_000
# A tie is between values of one point, which seldom has so many.
_MAX_REMEMBERED = 20_000


class Rationals(Balls):
    """Exact as long as values are rational. This settles ties such as ten times 1/10 against 1.

    An irrational value that is computed twice in the same way is one object, so it ties with itself too.
    Two that differ by a rational, such as x and x % 2, have an exact difference.
    """

    native_operators = False

    def __init__(self) -> None:
        super().__init__()
        # By operator and operands. The operands are kept, so that no other object takes their identity.
        self._computed: dict[tuple[Any, ...], tuple[Any, tuple[Any, ...]]] = {}
        # By the identity of a ball in `_computed`: the ball and the rational whose sum it is.
        self._parts: dict[int, tuple[Any, Any]] = {}

    @contextmanager
    def precision(self, bits: int) -> Iterator[None]:
        with super().precision(bits):
            self._forget()
            yield

    def _forget(self) -> None:
        self._computed.clear()
        self._parts.clear()

    def number(self, value: float) -> Any:
        return self.ratio(Fraction(value)) if abs(value) < math.inf else super().number(value)

    def ratio(self, value: Fraction) -> Any:
        return self.flint.fmpq(value.numerator, value.denominator)

    def operation(self, row: Operator) -> Callable[..., Any]:
        run, arb, fmpq = super().operation(row), self.flint.arb, self.flint.fmpq
        stays_rational = bool(row.symbol) or row.name in ("fma", "fabs")

        def exactly(*operands: Any) -> Any:
            if row.name == "pow" and all(type(x) is fmpq for x in operands):
                base, power = operands
                if power.q == 1 and base != 0 and abs(power.p) * base.height_bits() < _MAX_RATIONAL_BITS:
                    return base ** int(power.p)
            result = run(*(arb(x) if type(x) is fmpq and not stays_rational else x for x in operands))
            if type(result) is fmpq and result.height_bits() > _MAX_RATIONAL_BITS:
                return arb(result)
            return result

        def once(*operands: Any) -> Any:
            if any(x is UNDEFINED for x in operands):
                return UNDEFINED
            if stays_rational and all(type(x) is fmpq for x in operands):
                return exactly(*operands)
            if len(self._computed) > _MAX_REMEMBERED:
                self._forget()
            if (known := self._simplified(row.name, operands[0], operands[-1])) is not None:
                return known
            key = self._key(row.name, operands)
            if key not in self._computed:
                result = exactly(*operands)
                self._computed[key] = result, operands
                if row.name == "neg":
                    self._computed[self._key("neg", (result,))] = operands[0], (result,)
            return self._computed[key][0]

        return once

    def _key(self, name: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        keys = [(x.p, x.q) if type(x) is self.flint.fmpq else id(x) for x in operands]
        return (name, frozenset(keys)) if name in ("add", "mul", "hypot") else (name, *keys)

    def _simplified(self, name: str, a: Any, b: Any) -> Any:
        """The result where it is a rational, an operand's negation, or an operand plus a rational; else None."""
        fmpq = self.flint.fmpq
        if name in ("add", "mul") and type(a) is fmpq:
            a, b = b, a
        if name == "fabs" and (a >= 0 or a < 0):
            return a if a >= 0 else self.functions["neg"](a)
        if name in ("mul", "div") and b == 1:
            return a
        if name == "div" and a is b and a != 0 and a.is_finite():
            return fmpq(1)
        if name == "fmod" and type(b) is fmpq and b != 0:
            whole = self.functions["trunc"](a / b).unique_fmpz()
            return None if whole is None else self._plus(a, -b * whole)
        if name in ("add", "sub") and type(b) is fmpq:
            return self._plus(a, b if name == "add" else -b)
        if name == "sub" and type(a) is not fmpq and a.is_finite():
            (first, first_offset), (second, second_offset) = self._split(a), self._split(b)
            return first_offset - second_offset if first is second else None
        return None

    def _split(self, ball: Any) -> tuple[Any, Any]:
        return self._parts.get(id(ball), (ball, self.flint.fmpq(0)))

    def _plus(self, value: Any, rational: Any) -> Any:
        if type(value) is self.flint.fmpq:
            return value + rational
        base, offset = self._split(value)
        offset += rational
        if offset == 0:
            return base
        if offset.height_bits() > _MAX_RATIONAL_BITS:
            return value + rational
        key = self._key("plus", (base, offset))
        if key not in self._computed:
            total = base + offset
            self._computed[key] = total, (base,)
            self._parts[id(total)] = base, offset
        return self._computed[key][0]

    def rounded(self, value: Any, type_: Type) -> float:
        if type(value) is self.flint.fmpq:
            return round_to(Fraction(int(value.p), int(value.q)), type_)
        return super().rounded(value, type_)
