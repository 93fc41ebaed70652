"""Tests whether two passes of a counted loop may touch the same element of an array."""

from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.layouts import subscripts
from poseidon_lab.emit.numpy.polynomials import Atom, Polynomial
from poseidon_lab.emit.numpy.tree import Access, Counter, Loop, defined_in

# The values of the later pass are copies of those of the earlier one, and rank above them all.
_LATER = 10**9


class Dependences:
    def __init__(self, loop: Loop, counter: Counter) -> None:
        self._inside = defined_in([loop])
        self._counter = counter

    def may_meet(self, earlier: Access, later: Access, shape: Sequence[Polynomial]) -> bool:
        """Tell whether one access may touch an element that the other touches in a later pass."""
        index = Polynomial.of(self._counter.index)
        is_ahead = (self._later(index) - index) * self._counter.step - 1
        # An equality may hold in one of the two passes only, so each is stated as two facts about that pass.
        known = [*self._facts_of(earlier), *map(self._later, self._facts_of(later)), is_ahead]
        facts = Facts(known, self._shared_equalities(earlier, later))
        pairs = [(earlier.index, later.index)]
        first = subscripts(earlier.index, shape, earlier.facts)
        second = subscripts(later.index, shape, later.facts)
        if first and second and len(shape) > 1:
            pairs = [*zip(first, second), *pairs]
        for one, other in pairs:
            gap = self._later(other) - one
            if facts.prove(gap - 1) or facts.prove(-gap - 1):
                return False
        return True

    def _facts_of(self, access: Access) -> list[Polynomial]:
        gaps = [known - atom for atom, known in access.facts.equal.items() if self._varies(known - atom)]
        return [*access.facts.nonnegative, *gaps, *(-gap for gap in gaps)]

    def _shared_equalities(self, earlier: Access, later: Access) -> dict[Atom, Polynomial]:
        return {
            atom: known
            for atom, known in earlier.facts.equal.items()
            if later.facts.equal.get(atom) == known and not self._varies(known - atom)
        }

    def _varies(self, polynomial: Polynomial) -> bool:
        return not self._inside.isdisjoint(polynomial.values)

    def _later(self, polynomial: Polynomial) -> Polynomial:
        def copied(atom: Atom) -> Polynomial | None:
            if atom.value not in self._inside:
                return None
            return Polynomial.of(replace(atom, rank=(atom.rank[0] + _LATER, 0)))

        return polynomial.mapped(copied) if self._varies(polynomial) else polynomial
