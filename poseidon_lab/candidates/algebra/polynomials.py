"""Sparse Laurent polynomials with rational coefficients, whose variables are called atoms.

An atom is an integer that identifies a subexpression. This module has the operations that need not know which
subexpression that is. `ring.Ring` has the rest.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

from poseidon_lab.candidates.algebra.constants import rounded_sum, shortened

# Pairs of an atom and its exponent, sorted by atom. An exponent may be negative, but not 0.
Monomial: TypeAlias = tuple[tuple[int, int], ...]
# The coefficient of each monomial, which is never 0. No function changes a polynomial in place.
Poly: TypeAlias = dict[Monomial, Fraction]

ZERO: Poly = {}
ONE: Poly = {(): Fraction(1)}
# Multiplying out can take exponential time, and a longer sum would be too dear a rewrite anyway.
MAX_TERMS = 96


class TooLarge(Exception):
    """The normal form has too many terms, or divides by zero."""


def constant(value: Fraction | int) -> Poly:
    return {(): Fraction(value)} if value else ZERO


def is_constant(a: Poly) -> bool:
    return all(monomial == () for monomial in a)


def atom_power(atom: int, exponent: int = 1) -> Poly:
    return {((atom, exponent),): Fraction(1)}


def atoms_of(a: Poly) -> list[int]:
    """Return the atoms that occur in `a`, in ascending order."""
    return sorted({atom for monomial in a for atom, _ in monomial})


def add(a: Poly, b: Poly) -> Poly:
    """Return a + b, or raise TooLarge if that has more than `MAX_TERMS` terms."""
    result = dict(a)
    for monomial, coefficient in b.items():
        if monomial not in result:
            result[monomial] = coefficient
        elif merged := rounded_sum(result[monomial], coefficient):
            result[monomial] = merged
        else:
            del result[monomial]
    if len(result) > MAX_TERMS:
        raise TooLarge
    return result


def scale(a: Poly, factor: Fraction | int) -> Poly:
    if not factor:
        return ZERO
    return {monomial: shortened(coefficient * factor) for monomial, coefficient in a.items()}


def monomial_product(a: Monomial, b: Iterable[tuple[int, int]]) -> Monomial:
    """Return a * b. The pairs of `b` may come in any order, and may have the exponent 0."""
    exponents = dict(a)
    for atom, exponent in b:
        exponents[atom] = exponents.get(atom, 0) + exponent
    return tuple(sorted((atom, exponent) for atom, exponent in exponents.items() if exponent))


def monomial_inverse(monomial: Monomial) -> Monomial:
    return tuple((atom, -exponent) for atom, exponent in monomial)


def monomial_quotient(a: Monomial, b: Monomial) -> Monomial:
    return monomial_product(a, monomial_inverse(b))


def common_factor(monomials: Iterable[Monomial]) -> Monomial:
    """Return the greatest common factor of the monomials.

    An atom is part of it if its exponents are all positive, or all negative.
    """
    first, *others = map(dict, monomials)
    shared = []
    for atom, exponent in first.items():
        exponents = [exponent, *(other.get(atom, 0) for other in others)]
        if min(exponents) > 0 or max(exponents) < 0:
            shared.append((atom, min(exponents, key=abs)))
    return tuple(shared)


def common_denominator(a: Poly) -> Monomial:
    """Return the least monomial whose product with `a` has no negative exponent."""
    exponents: dict[int, int] = {}
    for monomial in a:
        for atom, exponent in monomial:
            if exponent < 0:
                exponents[atom] = max(exponents.get(atom, 0), -exponent)
    return tuple(sorted(exponents.items()))
