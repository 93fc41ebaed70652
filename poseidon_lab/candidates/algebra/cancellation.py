"""Cures for one operation that loses digits, chosen by what its operands are at the failing points."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from poseidon_lab.candidates.algebra import polynomials as polys
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.polynomials import ROOTS, Monomial, Poly, Ring, TooLarge
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS, Rule, matches, rule_table
from poseidon_lab.ir.expr import Expr, size, substitute, walk
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import evaluate

_ARITHMETIC = ("add", "sub", "neg", "mul", "div", "fma")
# Every pair of terms is tried in a sum of up to this many.
_MAX_PAIRED_TERMS = 8

# An equal expression, and how it was found.
Cure: TypeAlias = tuple[Expr, str]


def cures(node: Expr, columns: Mapping[str, Array], ring: Ring) -> list[Cure]:
    """`columns` holds points at which `node` loses digits."""
    site, found = _Site(columns, ring), []
    is_sum = node.op in ("add", "sub", "fma")
    for method in (site.normal_forms, site.limits, site.pairs) if is_sum else (site.function_rules,):
        with suppress(TooLarge), np.errstate(all="ignore"):
            for cure in method(node):
                found.append(cure)  # one by one, to keep those that came before TooLarge
    return found


class _Site:
    def __init__(self, columns: Mapping[str, Array], ring: Ring) -> None:
        self.columns, self.ring = columns, ring
        self.known: dict[Expr, Array] = {}

    def value(self, expr: Expr) -> Array:
        return evaluate(expr, self.columns, F64, self.known)

    def applications(self, section: str, expr: Expr) -> Iterator[tuple[Expr, Rule]]:
        for rule in rule_table()[section]:
            for bound in matches(rule.left, expr) if rule.left.op == expr.op else ():
                tests = (SIGN_TESTS[test](self.value(bound[name])) for test, name in rule.conditions)
                if all(passed.mean() > 0.5 for passed in tests):
                    yield self.instantiate(rule.right, bound), rule

    def instantiate(self, pattern: Expr, bound: Mapping[Expr, Expr]) -> Expr:
        """Fill in the pattern, and simplify the arithmetic that it brings."""
        if pattern in bound or not pattern.args:
            return fold(bound.get(pattern, pattern))
        node = fold(pattern.with_args(self.instantiate(arg, bound) for arg in pattern.args))
        if node.op in _ARITHMETIC and any(part.op in ("add", "sub") for part in (pattern, *pattern.args)):
            with suppress(TooLarge):
                return min(node, self.ring.expr(self.ring.poly(node)), key=size)
        return node

    def function_rules(self, node: Expr) -> Iterator[Cure]:
        return ((result, str(rule)) for result, rule in self.applications("cures", node))

    def normal_forms(self, node: Expr) -> Iterator[Cure]:
        ring = self.ring
        yield ring.expr(ring.poly(node)), "multiply out and collect terms"
        numerator, denominator = ring.over_one_denominator(ring.poly(node))
        yield ring.quotient(numerator, denominator), "factor, over one denominator"
        atoms = sorted({atom for monomial in numerator for atom, _ in monomial})
        for atom in [atom for atom in atoms if ring.atoms[atom].op in ROOTS][:2]:
            under = {m: c for m, c in numerator.items() if atom in dict(m)}
            if len(under) == len(numerator):
                continue
            q = polys.scale(under, -1)
            p = polys.add(numerator, q)
            first, second = ring.expr(p), ring.expr(q)
            # The numerator is p - q. Its square or cube is free of the root.
            degree = ROOTS[ring.atoms[atom].op]
            conjugate = (
                ring.expr(polys.add(p, q)) if degree == 2 else first * (first + second) + second * second
            )
            rational = polys.add(ring.power(p, degree), polys.scale(ring.power(q, degree), -1))
            rational, more = ring.over_one_denominator(rational)
            quotient = ring.quotient(rational, polys.times(denominator, more))
            yield quotient / conjugate, "multiply by the conjugate"
            if denominator:
                below = ring.term(polys.times(denominator, more), Fraction(1))
                yield ring.quotient(rational, ()) / conjugate / below, "multiply by the conjugate"

    def limits(self, node: Expr) -> Iterator[Cure]:
        split: dict[Expr, tuple[Expr, Rule]] = {}
        for part in _operands(node):
            for result, rule in self.applications("limits", part):
                limit = self.value(fold(rule.right.args[0]))
                if (np.abs(self.value(part) - limit) < np.abs(limit) / 8).mean() > 0.3:
                    split[part] = result, rule
        for chosen in (
            [split, *({part: split[part]} for part in split if 1 < len(split) < 4)] if split else ()
        ):
            poly = self.ring.poly(substitute(node, {part: result for part, (result, _) in chosen.items()}))
            how = "; ".join(dict.fromkeys(str(rule) for _, rule in chosen.values()))
            yield self.ring.expr(poly), how
            yield self.ring.quotient(*self.ring.over_one_denominator(poly)), how

    def pairs(self, node: Expr) -> Iterator[Cure]:
        yield from self.function_rules(node)
        poly = self.ring.poly(node)
        for first, second in itertools.permutations(poly if len(poly) <= _MAX_PAIRED_TERMS else (), 2):
            yield from self.pair(poly, first, second)

    def pair(self, poly: Poly, first: Monomial, second: Monomial) -> Iterator[Cure]:
        ring, ratio = self.ring, poly[second] / poly[first]
        if ratio > 0 and first > second:
            return
        shared = polys.common_factor([first, second])
        a, b = (
            ring.term(polys.times(monomial, polys.inverted(shared)), coefficient)
            for monomial, coefficient in ((first, Fraction(1)), (second, abs(ratio)))
        )
        both = a + b if ratio > 0 else a - b
        cancels = (np.abs(self.value(both)) < np.abs(self.value(a)) / 4).mean() > 0.3
        rest = {m: c for m, c in poly.items() if m not in (first, second)}
        for section in ("contractions", "cures")[: 1 + bool(cancels)]:
            for result, rule in self.applications(section, both):
                term = ring.term(shared, poly[first], [result])
                yield (term + ring.expr(rest) if rest else term), str(rule)


def _operands(node: Expr) -> list[Expr]:
    """The function calls that the arithmetic at the top of `node` combines."""
    calls = {
        part
        for part in walk(node)
        if part.op not in _ARITHMETIC and not (part.op == "pow" and _is_integer(part.args[1]))
    }
    return list(
        dict.fromkeys(a for part in walk(node, known=calls) for a in part.args if a in calls and a.args)
    )


def _is_integer(node: Expr) -> bool:
    return node.op == "num" and node.value.denominator == 1
