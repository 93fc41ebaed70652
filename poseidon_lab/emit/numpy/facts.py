"""What is known of the integers at one place in a function, and a prover for inequalities between them.

The prover eliminates atoms from the highest rank down, putting a bound in the place of each, as Fourier-Motzkin
elimination does. It may fail to prove what is true, and then the printed code is only slower or longer.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from poseidon_lab.emit.numpy.polynomials import ZERO, Atom, Polynomial

# One proof may take this many steps. The usual one takes under ten.
_MOST_STEPS = 400


class Facts:
    """Polynomials that are known not to be negative, and values that are known to equal earlier ones."""

    def __init__(
        self, nonnegative: Iterable[Polynomial] = (), equal: Mapping[Atom, Polynomial] | None = None
    ) -> None:
        self.nonnegative = tuple(dict.fromkeys(fact for fact in nonnegative if fact.atoms))
        self.equal = equal or {}
        self._proved: dict[Polynomial, bool] = {}
        self._steps_left = 0

    def assuming(self, *nonnegative: Polynomial) -> "Facts":
        return Facts([*self.nonnegative, *map(self.normal, nonnegative)], self.equal)

    def assuming_zero(self, difference: Polynomial) -> "Facts":
        difference = self.normal(difference)
        if difference.atoms and difference.highest.value:
            leaf = difference.highest
            parts = difference.linear_in(leaf)
            if parts and parts[0].constant in (1, -1):
                replacement = {leaf: -parts[1] * parts[0]}
                equal = {atom: known.substituted(replacement) for atom, known in self.equal.items()}
                return Facts(
                    [fact.substituted(replacement) for fact in self.nonnegative], equal | replacement
                )
        return self.assuming(difference, -difference)

    def normal(self, polynomial: Polynomial) -> Polynomial:
        """Return the polynomial in terms of the earliest of each set of equal values."""
        return polynomial.substituted(self.equal) if self.equal else polynomial

    def prove(self, *nonnegative: Polynomial) -> bool:
        """Tell whether it follows that none of the polynomials is negative."""
        self._steps_left = _MOST_STEPS
        return all(self._prove(self.normal(polynomial)) for polynomial in nonnegative)

    def prove_within(self, index: Polynomial, extent: Polynomial) -> bool:
        return self.prove(index, extent - 1 - index)

    def maximum(self, left: Polynomial, right: Polynomial) -> Polynomial:
        if self.prove(left - right):
            return left
        if self.prove(right - left):
            return right
        return _extreme("max", "min", left, right)

    def minimum(self, left: Polynomial, right: Polynomial) -> Polynomial:
        if self.prove(right - left):
            return left
        if self.prove(left - right):
            return right
        return _extreme("min", "max", left, right)

    def clamped(self, count: Polynomial) -> Polynomial:
        """Return the count, or 0 where that is negative."""
        return self.maximum(count, ZERO)

    def quotient(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        """Divide and round down."""
        if (divisor.constant or 0) < 0:
            return self.quotient(-dividend, -divisor)
        if divisor.terms:
            quotient, remainder = dividend.divided(divisor)
            if self.prove_within(remainder, divisor):
                return quotient
        return Polynomial.of(Atom.of("idiv", dividend, divisor))

    def remainder(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        if divisor.terms:
            for remainder in (dividend, dividend.divided(divisor)[1]):
                if self.prove_within(remainder, divisor):
                    return remainder
        return Polynomial.of(Atom.of("imod", dividend, divisor))

    @cached_property
    def _by_highest(self) -> dict[Atom, list[Polynomial]]:
        grouped: dict[Atom, list[Polynomial]] = {}
        for fact in reversed(self.nonnegative):
            grouped.setdefault(fact.highest, []).append(fact)
        return grouped

    def _prove(self, goal: Polynomial) -> bool:
        if goal.constant is not None:
            return goal.constant >= 0
        if goal not in self._proved:
            self._steps_left -= 1
            if self._steps_left < 0:
                return False
            self._proved[goal] = self._eliminate(goal)
        return self._proved[goal]

    def _eliminate(self, goal: Polynomial) -> bool:
        atom = goal.highest
        if any(self._exceeds(goal, fact) for fact in self._by_highest.get(atom, ())):
            return True
        coefficient, rest = goal.split(atom)
        if atom in coefficient.atoms:
            return self._prove(Polynomial.of(atom)) and self._prove(coefficient) and self._prove(rest)
        for sign in (1, -1):
            if not self._prove(coefficient * sign):
                continue
            for bound in self._bounds(atom):
                slope, offset = bound.split(atom)
                size = (slope.constant or 0) * sign
                # The goal is a whole number, so it is enough that `size` times the goal is above -size.
                if size > 0 and self._prove(rest * size - coefficient * sign * offset + (size - 1)):
                    return True
        if atom.op in ("max", "min"):
            return all(self._prove(coefficient * operand + rest) for operand in atom.operands)
        return False

    @staticmethod
    def _exceeds(goal: Polynomial, fact: Polynomial) -> bool:
        gap = (goal - fact).constant
        return gap is not None and gap >= 0

    def _bounds(self, atom: Atom) -> Iterator[Polynomial]:
        """Yield facts in which this atom ranks highest, both known ones and those that its operator implies."""
        yield from self._by_highest.get(atom, ())
        itself = Polynomial.of(atom)
        match atom.op, atom.operands:
            case "max", operands:
                yield from (itself - operand for operand in operands)
            case "min", operands:
                yield from (operand - itself for operand in operands)
            case "imod", (_, divisor) if self._prove(divisor - 1):
                yield itself
                yield divisor - 1 - itself
            case "idiv", (dividend, divisor) if (divisor.constant or 0) > 0:
                yield dividend - itself * divisor
                yield itself * divisor + divisor - 1 - dividend


def _extreme(op: str, opposite: str, left: Polynomial, right: Polynomial) -> Polynomial:
    """Return a maximum or a minimum in its plainest form: with a constant last, and not of two negatives."""
    if left.constant is not None:
        left, right = right, left
    if all(factor < 0 for side in (left, right) for factor in side.terms.values()) and right.terms:
        return -Polynomial.of(Atom.of(opposite, -left, -right))
    return Polynomial.of(Atom.of(op, left, right))
