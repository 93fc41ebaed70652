"""Keeps the rewrites that are short as well as accurate, which the search would otherwise lose.

The search trades accuracy against running time. A call of `expm1` is dearer than a long polynomial and less accurate
than a compensated one, so it is pruned, though it is what a person would write. Here length takes the place of cost.
The short forms are kept beside the population, and have no say in what the search tries next.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from poseidon_lab.candidates.algebra.branching import MAX_ARMS, combination_of
from poseidon_lab.candidates.algebra.counterexamples import add_counterexamples
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.population import Population, ScoredRewrite
from poseidon_lab.candidates.algebra.problem import Rewrite
from poseidon_lab.ir.expr import Expr, call, num, transform, walk
from poseidon_lab.ir.size import weight_of

# Where the original's mean loss is below this, it is itself the short accurate form.
_CURABLE_LOSS = 1.0
# A short form's mean loss may be this far above the least. The loss counts large errors extra, so this is about a bit
# of mean error with no large error anywhere.
_LOSS_ALLOWANCE = 1.2
# A longer form is kept only if its mean loss is below this share of every shorter one's.
_CLEAR_GAIN = 0.9
# So many accurate forms are kept, since the shortest may yet fail at a counterexample.
_KEPT_ACCURATE = 6
# Arms are chosen at each of these prices, which are the bits of error that halving the length is worth.
_PRICES_OF_LENGTH = (0.3, 1.5)
# In a branching form each operation must lower the mean loss by this much. The first gives the shorter forms.
_LOSSES_PER_OPERATION = (0.03, 0.006)
# Two arms are seldom shorter than this many times the original, so no branches are sought to shorten such a form.
_SHORT_ENOUGH = 2
# A branch adds a comparison, and a line or two to read.
_OPERATIONS_PER_BRANCH = 2
# An fma is harder to read than a product and a sum, and so is a threshold of many digits. Either stays only if it
# lowers the mean loss by more than this, or the worst error by more than a bit.
_PRICE_OF_READING = 0.2
_THRESHOLD_DIGITS = (2, 1)


def length_of(expr: Expr) -> int:
    """Count the operations of an expression as `ir.size` counts those of a function."""
    return sum(weight_of(node.op) for node in walk(expr) if node.args and node.op not in ("if", "select"))


class ShortForms:
    """The short forms of one search."""

    def __init__(self, population: Population, original: Rewrite) -> None:
        self._population = population
        self._original = original
        self._is_wanted = False
        self._kept: list[Rewrite] = []
        self._lengths: dict[Expr, int] = {}

    def collect(self) -> None:
        """Take the short forms from the population. Call this before it is pruned."""
        population = self._population
        self._is_wanted = population.mean_loss(population.score(self._original)) > _CURABLE_LOSS
        if self._is_wanted:
            members = self._members()
            kept = [*self._accurate(members), *self._arms(members)]
            self._kept = list(dict.fromkeys(member.rewrite for member in kept))

    def finalists(
        self, others: Sequence[ScoredRewrite], probes: int, rng: np.random.Generator
    ) -> list[ScoredRewrite]:
        """Return the accurate forms that are not among the `others` and no longer than those, shortest first.

        `others` are the search's own finalists. Branching forms are tried at `probes` counterexamples, which are added
        to the population, so the search must be over.
        """
        if not self._is_wanted or not others:
            return []
        population = self._population
        members = self._members()
        rivals = [population.score(other.rewrite) for other in others]
        shortest = self._accurate([*members, *rivals])[0]
        combinations = []
        if self._length(shortest) > _SHORT_ENOUGH * length_of(self._original.expr):
            combinations = self._combinations(members)
        if combinations and self._length(combinations[0]) < self._length(shortest):
            add_counterexamples(population, combinations[0], probes, rng)
            members = self._members()
            rivals = [population.score(other.rewrite) for other in others]
            combinations = self._combinations(members)
        forms = {
            form.expr: form
            for form in map(self._readable, self._accurate([*members, *combinations, *rivals]))
        }
        known = {other.expr for other in others}
        return [form for form in forms.values() if form.expr not in known]

    def on_magnitudes(self, form: ScoredRewrite) -> ScoredRewrite | None:
        """Return a branching form that tests |x| where it tested x, if that changes nothing at the search's points.

        Points of one sign cannot tell the two tests apart. But a series at 0 holds on both sides, and only near it.
        """
        if not form.rewrite.branches or "fabs" in self._population.problem.exclude:
            return None
        changed = self._changed(form, _on_magnitude)
        return changed if np.array_equal(changed.loss, form.loss) else None

    def _members(self) -> list[ScoredRewrite]:
        """Return the population's members and the kept forms, all measured at its present points."""
        population = self._population
        pruned = [rewrite for rewrite in self._kept if population.get(rewrite.expr) is None]
        return [*population, *map(population.score, pruned)]

    def _length(self, member: ScoredRewrite) -> int:
        if member.expr not in self._lengths:
            self._lengths[member.expr] = length_of(member.expr)
        return self._lengths[member.expr]

    def _accurate(self, members: Iterable[ScoredRewrite]) -> list[ScoredRewrite]:
        """Return the shortest of the members that are near the least loss, each clearly better than those before."""
        losses = {member: self._population.mean_loss(member) for member in members}
        limit = min(losses.values()) + _LOSS_ALLOWANCE
        near = [member for member, loss in losses.items() if loss <= limit]
        kept: list[ScoredRewrite] = []
        for member in sorted(near, key=lambda member: (self._length(member), losses[member])):
            if not kept or losses[member] < _CLEAR_GAIN * losses[kept[-1]]:
                kept.append(member)
        return kept[:_KEPT_ACCURATE]

    def _arms(self, members: Sequence[ScoredRewrite]) -> list[ScoredRewrite]:
        """Return short members that do well together, if each point may use whichever suits it best."""
        by_length = [replace(member, cost=self._length(member)) for member in members]
        arms: dict[Expr, ScoredRewrite] = {}
        for price in _PRICES_OF_LENGTH:
            arms |= {arm.expr: arm for arm in self._population.best_cover(by_length, MAX_ARMS, price)}
        return list(arms.values())

    def _combinations(self, members: Sequence[ScoredRewrite]) -> list[ScoredRewrite]:
        """Return branching forms in which each arm has earned its length, shortest first."""
        population = self._population
        arms = self._arms(members)
        losses = np.array([arm.loss for arm in arms]) * population.weights
        operations = np.array([self._length(arm) + _OPERATIONS_PER_BRANCH for arm in arms])
        forms = [
            combination_of(population, arms, losses, price * operations) for price in _LOSSES_PER_OPERATION
        ]
        return sorted((population.score(form.rewrite) for form in forms), key=self._length)

    def _changed(self, member: ScoredRewrite, change: Callable[[Expr], Expr]) -> ScoredRewrite:
        return self._population.score(member.rewrite.then(simplified(transform(member.expr, change))))

    def _readable(self, member: ScoredRewrite) -> ScoredRewrite:
        """Return the member without fmas and with round thresholds, as far as that costs next to no accuracy."""
        changes: list[Callable[[Expr], Expr]] = []
        if member.rewrite.branches:
            changes += [partial(_with_round_threshold, digits=digits) for digits in _THRESHOLD_DIGITS]
        if not member.rewrite.compensated:
            changes.append(_without_fma)
        for change in changes:
            changed = self._changed(member, change)
            added_loss = self._population.mean_loss(changed) - self._population.mean_loss(member)
            if added_loss <= _PRICE_OF_READING and changed.bits.max() <= member.bits.max() + 1:
                member = changed
        return member


def _without_fma(node: Expr) -> Expr:
    """Write an fma as a product and a sum, and a sum with a negated product as a difference."""
    if node.op == "fma":
        a, b, c = node.args
        node = a * b + c
    if node.op != "add":
        return node
    for kept, term in (node.args, reversed(node.args)):
        if term.op == "mul" and any(map(_has_minus_sign, term.args)):
            return kept - simplified(-term)
    return node


def _has_minus_sign(node: Expr) -> bool:
    return node.op == "neg" or (node.op == "num" and node.value < 0)


def _is_threshold_test(node: Expr) -> bool:
    return node.op == "le" and node.args[1].op == "num"


def _with_round_threshold(node: Expr, digits: int) -> Expr:
    if not _is_threshold_test(node):
        return node
    feature, threshold = node.args
    return call("le", feature, float(f"{float(threshold.value):.{digits}g}"))


def _on_magnitude(node: Expr) -> Expr:
    if not _is_threshold_test(node):
        return node
    feature, threshold = node.args
    if threshold.value > 0:
        return call("le", call("fabs", feature), threshold)
    return call("ge", call("fabs", feature), num(-threshold.value))
