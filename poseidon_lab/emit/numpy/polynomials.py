"""Integers as polynomials, which is the form in which indices, extents and trip counts can be compared."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from poseidon_lab.ir.values import Value


@dataclass(frozen=True)
class Atom:
    """A variable of a polynomial: a value of the function, or "max", "min", "idiv" or "imod" of two polynomials."""

    # An atom ranks above all that were known before it, and above those in its operands.
    rank: tuple[int, int]
    value: Value | None = None
    op: str = ""
    operands: tuple["Polynomial", ...] = ()

    @staticmethod
    def of(op: str, left: "Polynomial", right: "Polynomial") -> "Atom":
        number, depth = max((atom.rank for atom in left.atoms | right.atoms), default=(0, 0))
        return Atom((number, depth + 1), op=op, operands=(left, right))

    @cached_property
    def order(self) -> tuple[tuple[int, int], str]:
        return self.rank, repr((self.op, self.operands))

    @cached_property
    def leaves(self) -> frozenset["Atom"]:
        """The atoms in it that are values."""
        if self.value:
            return frozenset([self])
        return frozenset().union(*(operand.leaves for operand in self.operands))


# This is a product of atoms, from the highest down. The empty product is 1.
Monomial: TypeAlias = tuple[Atom, ...]


def _order(monomial: Monomial) -> list[tuple[tuple[int, int], str]]:
    return [atom.order for atom in monomial]


class Polynomial:
    """A sum of monomials with integer coefficients. It cannot be changed."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        in_order = sorted(terms, key=_order, reverse=True)
        self.terms = {monomial: terms[monomial] for monomial in in_order if terms[monomial]}
        self._hash = hash(tuple(self.terms.items()))

    @staticmethod
    def of(term: "Polynomial | Atom | int") -> "Polynomial":
        if isinstance(term, Polynomial):
            return term
        return Polynomial({(term,): 1} if isinstance(term, Atom) else {(): term})

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __repr__(self) -> str:
        return repr([(factor, _order(monomial)) for monomial, factor in self.terms.items()])

    def __add__(self, other: "Polynomial | Atom | int") -> "Polynomial":
        terms = dict(self.terms)
        for monomial, factor in Polynomial.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Polynomial(terms)

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __sub__(self, other: "Polynomial | Atom | int") -> "Polynomial":
        return self + -Polynomial.of(other)

    def __mul__(self, other: "Polynomial | Atom | int") -> "Polynomial":
        terms: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in Polynomial.of(other).terms.items():
                monomial = tuple(sorted(left + right, key=lambda atom: atom.order, reverse=True))
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        return Polynomial(terms)

    @property
    def constant(self) -> int | None:
        """Its value if it has no atoms, and otherwise None."""
        return None if self.atoms else self.terms.get((), 0)

    @property
    def as_atom(self) -> Atom | None:
        """The atom that it consists of, if it is nothing else."""
        match list(self.terms.items()):
            case [((atom,), 1)]:
                return atom
        return None

    @cached_property
    def atoms(self) -> frozenset[Atom]:
        return frozenset(atom for monomial in self.terms for atom in monomial)

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.leaves for atom in self.atoms))

    @property
    def values(self) -> list[Value]:
        """The function's values that it depends on."""
        return [leaf.value for leaf in self.leaves if leaf.value]

    @property
    def highest(self) -> Atom:
        """Its atom of the highest rank. It must have one."""
        return next(iter(self.terms))[0]

    def nested_atoms(self) -> Iterator[Atom]:
        for atom in self.atoms:
            yield atom
            for operand in atom.operands:
                yield from operand.nested_atoms()

    def split(self, atom: Atom) -> tuple["Polynomial", "Polynomial"]:
        """Return c and r such that it is c * atom + r. Only c may still have the atom as a factor."""
        coefficient = {}
        rest = {}
        for monomial, factor in self.terms.items():
            if atom in monomial:
                position = monomial.index(atom)
                coefficient[monomial[:position] + monomial[position + 1 :]] = factor
            else:
                rest[monomial] = factor
        return Polynomial(coefficient), Polynomial(rest)

    def linear_in(self, leaf: Atom) -> tuple["Polynomial", "Polynomial"] | None:
        """Return what `split` does, if neither part depends on the leaf in any way."""
        coefficient, rest = self.split(leaf)
        return None if leaf in coefficient.leaves | rest.leaves else (coefficient, rest)

    def mapped(self, change: Callable[[Atom], "Polynomial | None"]) -> "Polynomial":
        """Return it with each atom replaced by what `change` gives. With None, that atom's operands are mapped."""
        total = ZERO
        for monomial, factor in self.terms.items():
            product = Polynomial.of(factor)
            for atom in monomial:
                changed = change(atom)
                if changed is None and atom.operands:
                    product *= Atom.of(atom.op, *(operand.mapped(change) for operand in atom.operands))
                else:
                    product *= atom if changed is None else changed
            total += product
        return total

    def substituted(self, replacements: Mapping[Atom, "Polynomial"]) -> "Polynomial":
        if not any(atom in replacements for atom in self.nested_atoms()):
            return self
        return self.mapped(replacements.get)

    def divided(self, divisor: "Polynomial") -> tuple["Polynomial", "Polynomial"]:
        """Return a quotient and a remainder, by long division. The divisor must not be 0."""
        leading, leading_factor = next(iter(divisor.terms.items()))
        quotient = ZERO
        remainder = ZERO
        rest = self
        while rest.terms:
            monomial, factor = next(iter(rest.terms.items()))
            cofactor = _without(monomial, leading)
            # Of a constant, as much as possible goes into the quotient.
            if cofactor is not None and (factor % leading_factor == 0 or not monomial):
                term = Polynomial({cofactor: factor // leading_factor})
                quotient += term
                rest -= term * divisor
            left_over = Polynomial({monomial: rest.terms.get(monomial, 0)})
            remainder += left_over
            rest -= left_over
        return quotient, remainder


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """Return the monomial divided by the factors, or None if it lacks one of them."""
    remaining = list(monomial)
    for atom in factors:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


ZERO = Polynomial.of(0)
ONE = Polynomial.of(1)


def product(factors: "list[Polynomial]") -> Polynomial:
    result = ONE
    for factor in factors:
        result *= factor
    return result
