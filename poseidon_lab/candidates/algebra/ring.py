"""A normal form in which terms cancel symbolically: Laurent polynomials over opaque subexpressions.

Whatever is not arithmetic becomes an atom: a variable, a function call, or a sum in a denominator. Two calls
are one atom if their operands have the same normal form. Some atoms obey a relation, such as sqrt(x)**2 = x,
which multiplication applies. So (sqrt(x + 1) + sqrt(x)) * (sqrt(x + 1) - sqrt(x)) comes out as 1.

The way back to an expression is the greedy multivariate Horner scheme of Ceberio and Kreinovich ("Greedy
Algorithms for Optimizing Multivariate Horner Schemes", 2004).
"""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.constants import fold_node, shortened
from poseidon_lab.candidates.algebra.polynomials import MAX_TERMS, ONE, ZERO, Monomial, Poly, TooLarge
from poseidon_lab.candidates.algebra.powers import MAX_EXPANDED_POWER, integer_power, small_exponent
from poseidon_lab.ir.expr import Expr, call, num, walk

# The degree of each root. fabs and hypot are the square roots of sums of squares.
ROOT_DEGREES = {"sqrt": 2, "cbrt": 3, "fabs": 2, "hypot": 2}
# A product with more pairs of terms is unlikely to collapse to `MAX_TERMS`, so it is not begun.
_MAX_TERM_PAIRS = 8 * MAX_TERMS


class Relation(NamedTuple):
    """The fact that atom**degree equals `value`. The degree is 1 for an atom that stands for a sum."""

    degree: int
    value: Poly


class Ring:
    """Converts between expressions and polynomials, and numbers the atoms as it meets them.

    Any method may raise TooLarge.
    """

    def __init__(self) -> None:
        # An atom is an index into this list.
        self.atoms: list[Expr] = []
        self.relations: dict[int, Relation] = {}
        self._atom_by_key: dict[Hashable, int] = {}
        # None marks an expression whose normal form is too large.
        self._polys: dict[Expr, Poly | None] = {}

    def poly(self, expr: Expr) -> Poly:
        """Return the normal form of `expr`."""
        for node in walk(expr, known=self._polys):
            try:
                self._polys[node] = self._convert(node)
            except TooLarge:
                self._polys[node] = None
        poly = self._polys[expr]
        if poly is None:
            raise TooLarge
        return poly

    def _convert(self, node: Expr) -> Poly:
        """Return the normal form of a node whose operands have been converted."""
        match node.op, node.args:
            case "num", _:
                return polynomials.constant(node.value)
            case "neg", (a,):
                return polynomials.scale(self.poly(a), -1)
            case "add" | "sub", (a, b):
                sign = 1 if node.op == "add" else -1
                return polynomials.add(self.poly(a), polynomials.scale(self.poly(b), sign))
            case "mul", (a, b):
                return self.mul(self.poly(a), self.poly(b))
            case "fma", (a, b, c):
                return polynomials.add(self.mul(self.poly(a), self.poly(b)), self.poly(c))
            case "div", (a, b):
                return self.mul(self.poly(a), self._reciprocal(b))
            case "pow", (base, _) if (exponent := small_exponent(node)) is not None:
                return self._convert_power(base, exponent)
        return self._convert_call(node)

    def _convert_power(self, base: Expr, exponent: Fraction) -> Poly:
        """Return the normal form of a whole or half power."""
        if exponent.denominator == 2:
            return self.poly(call("pow", call("sqrt", base), 2 * exponent))
        factor = self.poly(base) if exponent >= 0 else self._reciprocal(base)
        return self.power(factor, abs(int(exponent)))

    def _convert_call(self, node: Expr) -> Poly:
        """Return the normal form of a variable or a function call, which is usually a single atom.

        A call on constants is folded to its value, and exp(n * x) becomes a power of the atom exp(x).
        """
        try:
            operands = [self.poly(arg) for arg in node.args]
        except TooLarge:
            # Without the operands' normal forms, the call is identified by how it is written.
            return self._atom(key=node, expr=node)
        if all(map(polynomials.is_constant, operands)):
            folded = fold_node(node.with_args(num(operand.get((), 0)) for operand in operands))
            if folded.op == "num":
                return polynomials.constant(folded.value)
        if node.op == "exp" and (power := self._as_power_of_exp(operands[0])):
            return power
        key = (node.op, node.value, *(frozenset(operand.items()) for operand in operands))
        return self._atom(key, node, self._root_relation(node.op, operands))

    def _as_power_of_exp(self, operand: Poly) -> Poly | None:
        """Return exp(operand) as exp(x)**n if the operand is n * x for a small whole n other than 1, or else None.

        In this way exp(2x) and exp(-x) share an atom.
        """
        if len(operand) != 1:
            return None
        ((monomial, n),) = operand.items()
        if n == 1 or n.denominator != 1 or abs(n) > MAX_EXPANDED_POWER:
            return None
        x = self.expr({monomial: Fraction(1)})
        (atom,) = polynomials.atoms_of(self._convert_call(call("exp", x)))
        return polynomials.atom_power(atom, int(n))

    def _root_relation(self, op: str, operands: Sequence[Poly]) -> Relation | None:
        """Return the relation that a root of these operands obeys, or None if `op` is no root."""
        if op not in ROOT_DEGREES:
            return None
        if op in ("fabs", "hypot"):
            squares = (self.mul(operand, operand) for operand in operands)
            return Relation(ROOT_DEGREES[op], functools.reduce(polynomials.add, squares))
        return Relation(ROOT_DEGREES[op], operands[0])

    def _atom(self, key: Hashable, expr: Expr, relation: Relation | None = None) -> Poly:
        """Return the atom that `key` identifies. If it is new, it stands for `expr` and obeys `relation`."""
        if key not in self._atom_by_key:
            atom = len(self.atoms)
            self._atom_by_key[key] = atom
            self.atoms.append(expr)
            if relation:
                self.relations[atom] = relation
        return polynomials.atom_power(self._atom_by_key[key])

    def _reciprocal(self, expr: Expr) -> Poly:
        """Return 1 / expr. A product is inverted factor by factor, so that each can cancel alone."""
        if expr.op == "mul":
            a, b = expr.args
            return self.mul(self._reciprocal(a), self._reciprocal(b))
        return self.inverse(self.poly(expr), written_as=expr)

    def inverse(self, a: Poly, written_as: Expr | None = None) -> Poly:
        """Return 1 / a, or raise TooLarge if `a` is 0.

        A sum becomes an atom, which stands for the expression `written_as` if that is given.
        """
        if not a:
            raise TooLarge
        if len(a) > 1:
            a = self._atom(frozenset(a.items()), written_as or self.expr(a), Relation(1, a))
        ((monomial, coefficient),) = a.items()
        return self._reduced(polynomials.monomial_inverse(monomial), 1 / coefficient)

    def _reduced(self, monomial: Monomial, coefficient: Fraction) -> Poly:
        """Return the term as a polynomial, with the atoms' relations applied wherever the exponents allow."""
        for atom, exponent in monomial:
            relation = self.relations.get(atom)
            if relation and exponent >= relation.degree:
                rest = polynomials.monomial_product(monomial, [(atom, -relation.degree)])
                return self.mul({rest: coefficient}, relation.value)
        return {monomial: coefficient}

    def mul(self, a: Poly, b: Poly) -> Poly:
        """Return a * b, with the atoms' relations applied to each term."""
        if len(a) * len(b) > _MAX_TERM_PAIRS:
            raise TooLarge
        result = ZERO
        for left, left_coefficient in a.items():
            for right, right_coefficient in b.items():
                monomial = polynomials.monomial_product(left, right) if right else left
                term = self._reduced(monomial, shortened(left_coefficient * right_coefficient))
                result = polynomials.add(result, term) if result else term
        return result

    def power(self, a: Poly, exponent: int) -> Poly:
        """Return a**exponent, for an exponent from 0 up."""
        return functools.reduce(self.mul, [a] * exponent, ONE)

    def over_one_denominator(self, a: Poly) -> tuple[Poly, Monomial]:
        """Return a numerator without negative exponents and a denominator, whose quotient is `a`."""
        numerator = a
        denominator: Monomial = ()
        # Multiplying applies relations, whose values may bring denominators of their own.
        while factor := polynomials.common_denominator(numerator):
            numerator = self.mul(numerator, {factor: Fraction(1)})
            denominator = polynomials.monomial_product(denominator, factor)
        return numerator, denominator

    def term(self, monomial: Monomial, coefficient: Fraction, factors: Iterable[Expr] = ()) -> Expr:
        """Return the expression for the coefficient times the `factors` times the monomial."""
        numerator = list(factors)
        denominator = []
        for atom, exponent in monomial:
            base = self.atoms[atom]
            if base.op == "exp" and exponent != 1:
                # A power of exp(x) is written as the single call exp(n * x).
                x = base.args[0]
                numerator.append(call("exp", -x if exponent == -1 else num(exponent) * x))
            elif exponent > 0:
                numerator.append(integer_power(base, exponent))
            else:
                denominator.append(integer_power(base, -exponent))
        if abs(coefficient) != 1 or not numerator:
            numerator.insert(0, num(coefficient))
        elif coefficient < 0:
            numerator[0] = -numerator[0]
        return divided(_product(numerator), denominator)

    def expr(self, a: Poly) -> Expr:
        """Return `a` as an expression in Horner form: the atom that most terms share is taken out first."""
        if not a:
            return num(0)
        if len(a) == 1:
            ((monomial, coefficient),) = a.items()
            return self.term(monomial, coefficient)
        shared = polynomials.common_factor(a)
        content = _common_coefficient(a)
        if shared or content != 1:
            rest = {polynomials.monomial_quotient(m, shared): c / content for m, c in a.items()}
            return self.term(shared, content, [self.expr(rest)])
        first, second = _split_by_commonest_atom(a)
        # A part whose terms are all negative goes last and is subtracted, which saves a negation.
        if _all_negative(first):
            first, second = second, first
        if _all_negative(second):
            return self.expr(first) - self.expr(polynomials.scale(second, -1))
        return self.expr(first) + self.expr(second)


def _product(factors: Sequence[Expr]) -> Expr:
    return functools.reduce(Expr.__mul__, factors)


def divided(numerator: Expr, divisors: Sequence[Expr]) -> Expr:
    """Return `numerator` over the product of the `divisors`, of which there may be none."""
    return numerator / _product(divisors) if divisors else numerator


def _all_negative(a: Poly) -> bool:
    return max(a.values()) < 0


def _common_coefficient(a: Poly) -> Fraction:
    """Return the magnitude that all coefficients share, or else 1. It is negative if they all are."""
    magnitudes = {abs(coefficient) for coefficient in a.values()}
    magnitude = magnitudes.pop() if len(magnitudes) == 1 else Fraction(1)
    return -magnitude if _all_negative(a) else magnitude


def _split_by_commonest_atom(a: Poly) -> tuple[Poly, Poly]:
    """Return the terms that hold the commonest atom, and the remaining terms.

    Positive and negative powers of an atom are counted separately.
    """
    occurrences = {monomial: [(atom, exponent > 0) for atom, exponent in monomial] for monomial in a}
    counts = Counter(factor for factors in occurrences.values() for factor in factors)
    commonest, _ = counts.most_common(1)[0]
    with_atom = {monomial: c for monomial, c in a.items() if commonest in occurrences[monomial]}
    without_atom = {monomial: c for monomial, c in a.items() if monomial not in with_atom}
    return with_atom, without_atom
