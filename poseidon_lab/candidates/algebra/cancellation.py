"""Local repairs for one operation that loses digits, chosen by what its operands are at the failing points.

These are the textbook remedies for cancellation (Higham, "Accuracy and Stability of Numerical Algorithms",
2002, chapter 1): cancel symbolically, multiply by a conjugate, or use a formula for the difference. They make
an expression larger, so they are applied where the sample shows a need, and not blindly in the e-graph.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import numpy as np

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.factoring import factored_quotient
from poseidon_lab.candidates.algebra.polynomials import Monomial, Poly, TooLarge
from poseidon_lab.candidates.algebra.powers import constant_exponent
from poseidon_lab.candidates.algebra.problem import Columns, Step
from poseidon_lab.candidates.algebra.ring import ROOT_DEGREES, Ring
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS, Bindings, Rule, matches, rule_table
from poseidon_lab.ir.expr import Expr, size, substitute, walk
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import evaluate

_ARITHMETIC = ("add", "sub", "neg", "mul", "div", "fma")
# Each repair must be measured, so an operation gets only a few. Pairs of terms are tried in a sum of up to 8
# terms, conjugates for the first 2 roots, and calls near a limit are split one at a time if there are up to 3.
_MAX_PAIRED_TERMS = 8
_MAX_CONJUGATES = 2
_MAX_SEPARATE_LIMITS = 3
# A repair that helps at only some of the failing points can still be one arm of a branch. So a rule's side
# condition need hold at only the first share of those points, and the symptom that suggests the rule (a
# cancellation, or a call near its limit) at only the second.
_CONDITION_SHARE = 0.5
_SYMPTOM_SHARE = 0.3
# A function is near its limit if the two values share three bits. Two terms cancel if their sum loses two bits.
_NEAR_LIMIT = 1 / 8
_CANCELLED = 1 / 4


def repairs(node: Expr, failing: Columns, ring: Ring) -> list[Step]:
    """Return expressions equal to `node` that may lose fewer digits at the `failing` points."""
    repairer = _Repairer(failing, ring)
    if node.op in ("add", "sub", "fma"):
        strategies = [repairer.by_normal_form, repairer.by_limits, repairer.by_pairs_of_terms]
    else:
        strategies = [repairer.by_formula]
    steps = []
    for strategy in strategies:
        with suppress(TooLarge), np.errstate(all="ignore"):
            # Steps are appended one by one, so that a TooLarge does not discard the earlier steps.
            for step in strategy(node):
                steps.append(step)
    return steps


class _Repairer:
    """Proposes repairs for an operation, guided by the values at the `failing` points.

    Each `by_` method is one strategy. A section is a named group of rules in rules.txt.
    """

    def __init__(self, failing: Columns, ring: Ring) -> None:
        self._failing = failing
        self._ring = ring
        self._known: dict[Expr, Array] = {}

    def _values(self, expr: Expr) -> Array:
        return evaluate(expr, self._failing, F64, self._known)

    def _apply_rules(self, section: str, expr: Expr) -> Iterator[Step]:
        """Yield the result of each rule of a section that applies to `expr`."""
        for rule, bound in self._matching_rules(section, expr):
            yield Step(self._instantiate(rule.right, bound), str(rule))

    def _matching_rules(self, section: str, expr: Expr) -> Iterator[tuple[Rule, Bindings]]:
        """Yield each rule of the section that matches `expr`, with the bindings of the match.

        A match counts only if each of the rule's side conditions holds at more than half of the failing points.
        """
        for rule in rule_table()[section]:
            if rule.left.op != expr.op:
                continue
            for bound in matches(rule.left, expr):
                masks = (SIGN_TESTS[test](self._values(bound[name])) for test, name in rule.conditions)
                if all(passed.mean() > _CONDITION_SHARE for passed in masks):
                    yield rule, bound

    def _instantiate(self, pattern: Expr, bound: Bindings) -> Expr:
        """Substitute the bindings into a pattern, fold constants, and simplify the pattern's own sums.

        For example, the pattern a - b with a = x + h and b = x gives h.
        """
        if pattern in bound or not pattern.args:
            return fold(bound.get(pattern, pattern))
        node = fold(pattern.with_args(self._instantiate(arg, bound) for arg in pattern.args))
        pattern_has_a_sum = any(part.op in ("add", "sub") for part in (pattern, *pattern.args))
        if node.op in _ARITHMETIC and pattern_has_a_sum:
            with suppress(TooLarge):
                return min(node, self._ring.expr(self._ring.poly(node)), key=size)
        return node

    def by_formula(self, node: Expr) -> Iterator[Step]:
        """Yield the result of each rule of the section "repairs" that matches `node` itself."""
        return self._apply_rules("repairs", node)

    def by_normal_form(self, node: Expr) -> Iterator[Step]:
        """Yield `node` multiplied out, then factored, and then with a root of its numerator rationalised."""
        ring = self._ring
        poly = ring.poly(node)
        yield Step(ring.expr(poly), "multiply out and collect terms")
        numerator, denominator = ring.over_one_denominator(poly)
        yield Step(factored_quotient(ring, numerator, denominator), "factor, over one denominator")
        roots = [atom for atom in polynomials.atoms_of(numerator) if ring.atoms[atom].op in ROOT_DEGREES]
        for root in roots[:_MAX_CONJUGATES]:
            for expr in self._rationalised(numerator, denominator, root):
                yield Step(expr, "multiply by the conjugate")

    def _rationalised(self, numerator: Poly, denominator: Monomial, root: int) -> Iterator[Expr]:
        """Yield the quotient with the atom `root` moved from its numerator to its denominator.

        The numerator is p - q, where q has the terms with the root. That is (p**2 - q**2) / (p + q), or for a
        cube root (p**3 - q**3) / (p**2 + p*q + q**2), and the difference of powers cancels symbolically.
        """
        ring = self._ring
        with_root = {monomial: c for monomial, c in numerator.items() if root in dict(monomial)}
        if len(with_root) == len(numerator):
            # Every term has the root, so p is 0 and nothing cancels against the root.
            return
        q = polynomials.scale(with_root, -1)
        p = polynomials.add(numerator, q)
        degree = ROOT_DEGREES[ring.atoms[root].op]
        if degree == 2:
            conjugate = ring.expr(polynomials.add(p, q))
        else:
            conjugate = ring.expr(p) * (ring.expr(p) + ring.expr(q)) + ring.expr(q) * ring.expr(q)
        difference = polynomials.add(ring.power(p, degree), polynomials.scale(ring.power(q, degree), -1))
        new_numerator, further_denominator = ring.over_one_denominator(difference)
        new_denominator = polynomials.monomial_product(denominator, further_denominator)
        yield factored_quotient(ring, new_numerator, new_denominator) / conjugate
        if denominator:
            # Dividing in the other order overflows and underflows at other points.
            divisor = ring.term(new_denominator, Fraction(1))
            yield factored_quotient(ring, new_numerator, ()) / conjugate / divisor

    def by_limits(self, node: Expr) -> Iterator[Step]:
        """Yield `node` with each call that is near a constant split into that constant and a remainder.

        The constants then cancel symbolically: exp(x) - cos(x) becomes expm1(x) + 2 * sin(x / 2)**2.
        """
        splits = self._splits_near_limits(node)
        if not splits:
            return
        selections = [splits]
        if 1 < len(splits) <= _MAX_SEPARATE_LIMITS:
            selections += [{function: step} for function, step in splits.items()]
        ring = self._ring
        for selected in selections:
            poly = ring.poly(substitute(node, {function: step.expr for function, step in selected.items()}))
            how = "; ".join(dict.fromkeys(step.how for step in selected.values()))
            yield Step(ring.expr(poly), how)
            yield Step(factored_quotient(ring, *ring.over_one_denominator(poly)), how)

    def _splits_near_limits(self, node: Expr) -> dict[Expr, Step]:
        """Return each call in the sum `node` that is often near a limit, written as limit + remainder."""
        splits = {}
        for function in _outermost_calls(node):
            for rule, bound in self._matching_rules("limits", function):
                split = self._instantiate(rule.right, bound)
                # The right side of a rule in this section has the limit as its first operand.
                limit = self._values(fold(rule.right.args[0]))
                is_near = np.abs(self._values(function) - limit) < np.abs(limit) * _NEAR_LIMIT
                if is_near.mean() > _SYMPTOM_SHARE:
                    splits[function] = Step(split, str(rule))
        return splits

    def by_pairs_of_terms(self, node: Expr) -> Iterator[Step]:
        """Yield the sum with a formula applied to it as it stands, and to each pair of its terms."""
        yield from self.by_formula(node)
        poly = self._ring.poly(node)
        if len(poly) <= _MAX_PAIRED_TERMS:
            for first, second in itertools.permutations(poly, 2):
                yield from self._combine_terms(poly, first, second)

    def _combine_terms(self, poly: Poly, first: Monomial, second: Monomial) -> Iterator[Step]:
        """Yield `poly` with the terms `first` and `second` replaced by each formula that matches the pair.

        The pair's common factor is taken out before matching. Contractions are always tried, and repairs only if
        the two terms often cancel.
        """
        ring = self._ring
        ratio = poly[second] / poly[first]
        if ratio > 0 and first > second:
            # A sum matches in either order, so only a difference is tried both ways.
            return
        shared = polynomials.common_factor([first, second])
        a = ring.term(polynomials.monomial_quotient(first, shared), Fraction(1))
        b = ring.term(polynomials.monomial_quotient(second, shared), abs(ratio))
        pair = a + b if ratio > 0 else a - b
        sections = ["contractions"]
        cancels = np.abs(self._values(pair)) < np.abs(self._values(a)) * _CANCELLED
        if cancels.mean() > _SYMPTOM_SHARE:
            sections.append("repairs")
        other_terms = {monomial: c for monomial, c in poly.items() if monomial not in (first, second)}
        for section in sections:
            for combined, how in self._apply_rules(section, pair):
                term = ring.term(shared, poly[first], [combined])
                yield Step(term + ring.expr(other_terms) if other_terms else term, how)


def _is_arithmetic(node: Expr) -> bool:
    """Return whether `node` is a basic arithmetic operation, or a power with a whole constant exponent."""
    exponent = constant_exponent(node)
    return node.op in _ARITHMETIC or (exponent is not None and exponent.denominator == 1)


def _outermost_calls(expr: Expr) -> list[Expr]:
    """Return the function calls that the arithmetic at the top of `expr` combines, each once."""
    calls = {node for node in walk(expr) if node.args and not _is_arithmetic(node)}
    operands = [arg for node in walk(expr, known=calls) for arg in node.args]
    return [operand for operand in dict.fromkeys(operands) if operand in calls]
