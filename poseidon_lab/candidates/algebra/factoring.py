"""Rational functions written as products of irreducible factors, which FLINT finds.

A product of factors loses digits only within each factor, and a factor that the numerator and the denominator
share cancels exactly.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.constants import is_rounded
from poseidon_lab.candidates.algebra.polynomials import Monomial, Poly
from poseidon_lab.candidates.algebra.powers import integer_power
from poseidon_lab.candidates.algebra.ring import Ring, divided
from poseidon_lab.ir.expr import Expr, num

# Factoring clears denominators, which turns x - 0.1 into a sum with two huge integers. A factor with
# coefficients of more bits than this is scaled back. Smaller integers are exact even in binary32.
_MAX_COEFFICIENT_BITS = 20


class Factor(NamedTuple):
    base: Poly
    # It is negative for a factor of the denominator.
    exponent: int


def factorize(a: Poly) -> tuple[Fraction, list[Factor]]:
    """Return a constant and the irreducible factors whose product is `a`.

    `a` must have no negative exponent. It is returned whole if it has under two terms or a rounded coefficient.
    """
    import flint

    # With a rounded coefficient, factoring over the rationals would find nothing.
    if len(a) < 2 or any(map(is_rounded, a.values())):
        return Fraction(1), [Factor(a, 1)]
    atoms = polynomials.atoms_of(a)
    terms = {}
    for monomial, coefficient in a.items():
        exponents = tuple(dict(monomial).get(atom, 0) for atom in atoms)
        terms[exponents] = flint.fmpq(coefficient.numerator, coefficient.denominator)
    content, flint_factors = flint.fmpq_mpoly_ctx.get(("x", len(atoms))).from_dict(terms).factor()
    factors = []
    for flint_factor, multiplicity in flint_factors:
        base = {}
        for exponents, coefficient in flint_factor.to_dict().items():
            monomial = polynomials.monomial_product((), zip(atoms, map(int, exponents)))
            base[monomial] = Fraction(str(coefficient))
        factors.append(Factor(base, int(multiplicity)))
    return Fraction(str(content)), factors


def factored_quotient(ring: Ring, numerator: Poly, denominator: Monomial) -> Expr:
    """Return the quotient with both sides in factors, and without the factors that they share."""
    if not numerator:
        return num(0)
    coefficient, factors = factorize(numerator)
    for atom, exponent in denominator:
        content, atom_factors = _factorize_atom(ring, atom)
        coefficient /= content**exponent
        factors += [Factor(base, -multiplicity * exponent) for base, multiplicity in atom_factors]
    return _product_of_factors(ring, coefficient, _merged(factors))


def _factorize_atom(ring: Ring, atom: int) -> tuple[Fraction, list[Factor]]:
    """Return a constant and the factors of an atom, which is a variable of the ring's polynomials.

    An atom that stands for a sum without denominators is factorized. Any other atom is its own only factor.
    """
    relation = ring.relations.get(atom)
    # A relation of degree 1 says that the atom equals the sum `relation.value`.
    if relation and relation.degree == 1 and not polynomials.common_denominator(relation.value):
        return factorize(relation.value)
    return Fraction(1), [Factor(polynomials.atom_power(atom), 1)]


def _merged(factors: Iterable[Factor]) -> list[Factor]:
    """Return one factor for each distinct base, with the sum of its exponents."""
    by_base: dict[frozenset[tuple[Monomial, Fraction]], Factor] = {}
    for base, exponent in factors:
        key = frozenset(base.items())
        earlier = by_base[key].exponent if key in by_base else 0
        by_base[key] = Factor(base, earlier + exponent)
    return list(by_base.values())


def _product_of_factors(ring: Ring, coefficient: Fraction, factors: Iterable[Factor]) -> Expr:
    """Return the coefficient times the factors, as an expression.

    Factors that consist of a single term are multiplied into one monomial. Sums stay separate factors.
    """
    monomial: Monomial = ()
    multipliers = []
    divisors = []
    for base, exponent in factors:
        if len(base) == 1:
            ((base_monomial, base_coefficient),) = base.items()
            raised = [(atom, power * exponent) for atom, power in base_monomial]
            monomial = polynomials.monomial_product(monomial, raised)
            coefficient *= base_coefficient**exponent
        elif exponent:
            scale = _scale_to_remove(base)
            coefficient *= scale**exponent
            power = integer_power(ring.expr(polynomials.scale(base, 1 / scale)), abs(exponent))
            if exponent > 0:
                multipliers.append(power)
            else:
                divisors.append(power)
    return divided(ring.term(monomial, coefficient, multipliers), divisors)


def _scale_to_remove(factor: Poly) -> Fraction:
    """Return what to divide a factor by: its leading coefficient if any is huge, and otherwise 1."""
    magnitudes = [abs(coefficient) for coefficient in factor.values()]
    if math.log2(max(magnitudes)) > _MAX_COEFFICIENT_BITS:
        return magnitudes[0]
    return Fraction(1)
