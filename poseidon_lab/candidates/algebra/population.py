"""The population: the rewrites that a search has found so far, each measured on the same points.

The points are a sample of the problem's operands, followed by counterexamples: points at which an earlier best
rewrite was found to fail. To score a rewrite here is to measure it on those points. Its loss, which the search
minimises, is its bits of error with large errors counting extra. A price of speed is the bits of error that halving
the cost is worth.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.powers import as_arithmetic
from poseidon_lab.candidates.algebra.problem import Columns, Problem, Rewrite, join, take
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Array, Type, convert
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate, reach

# A few roundings explain this many bits of error, about 5 ULPs. A point with more counts as failing.
FAILING_BITS = 2.5
# A relative cost is never taken for less than this, so that a free expression has a finite logarithm.
COST_FLOOR = 1 / 32

# Every rewrite is evaluated at this many sampled points. More would resolve rarer failures, more slowly.
_SAMPLE_SIZE = 640
# Counterexamples are not typical inputs. Each weighs this much of a sampled point, and all together at most
# this share of the sample.
_COUNTEREXAMPLE_WEIGHT = 0.25
_COUNTEREXAMPLE_SHARE = 0.1
# The loss is the bits of error, plus a term that begins at the first of these numbers of bits, and grows
# quadratically up to the second and linearly from there. Large errors count for more because they alone
# decide the mean relative error.
_SURCHARGE_FROM_BITS = 2
_QUADRATIC_TO_BITS = 16
# This is added where the original is right and a rewrite is not even finite. It exceeds any other loss.
_NEW_FAILURE_LOSS = 1000.0
# A value is roughly right if its relative error is below this, which is three decimal digits.
_ROUGHLY_RIGHT = 2.0**-10
# The values of at most this many subexpressions are cached, which bounds the memory.
_MAX_CACHED_NODES = 6000

# By default, halving the cost is worth so few bits that it only decides between equally accurate rewrites.
_TIE_BREAKING_PRICE = 0.05
# Among many similar rewrites one is always lucky at a given point. So when rewrites are combined, a loss
# under about one bit is flattened: it counts as an offset plus a small share of itself, and a trace of the
# rewrite's mean loss breaks ties.
_LUCK_OFFSET = 0.9
_LUCK_DIVISOR = 8
_MEAN_LOSS_DIVISOR = 1e4
# A rewrite that lowers the mean loss of a set by less than this adds nothing to it.
_MIN_COVER_GAIN = 1e-3


@dataclass(frozen=True, eq=False)
class ScoredRewrite:
    rewrite: Rewrite
    # The cost is a share of the original's.
    cost: float
    # Each of these has an element for each point of the population.
    values: Array
    bits: Array
    loss: Array

    @property
    def expr(self) -> Expr:
        return self.rewrite.expr


def is_roughly_right(values: Array, exact: Array) -> Array:
    """Return a mask of the values whose leading digits are those of the exact value."""
    return metrics.relative(values, exact, np.finfo(exact.dtype).smallest_normal) < _ROUGHLY_RIGHT


class Population:
    """The rewrites of `problem` that compute in the format `type_`. Iterating gives them in the order found."""

    def __init__(self, problem: Problem, type_: Type) -> None:
        self.problem = problem
        self.type = type_
        self.columns = take(problem.columns, slice(_SAMPLE_SIZE))
        self.exact = problem.exact[:_SAMPLE_SIZE]
        # The rows from this one on are counterexamples.
        self.sample_size = len(self.exact)
        self._members: dict[Expr, ScoredRewrite] = {}
        self._ever_offered: set[Expr] = set()
        self._simplified: dict[Expr, Expr] = {}
        self._update_for_points()
        # Other costs are divided by this one, so it must not be 0.
        self.original_cost = self._cost(problem.expr, problem.type, known={}) or 1.0

    def __iter__(self) -> Iterator[ScoredRewrite]:
        return iter(self._members.values())

    def _update_for_points(self) -> None:
        """Recompute the points' weights and the original's results, and forget the values cached for the old points."""
        self._cached_values: dict[Expr, Array] = {}
        counterexamples = len(self.exact) - self.sample_size
        even_share = _COUNTEREXAMPLE_SHARE * self.sample_size / max(counterexamples, 1)
        weights = np.full(len(self.exact), min(_COUNTEREXAMPLE_WEIGHT, even_share))
        weights[: self.sample_size] = 1
        self.weights = weights / self.sample_size
        # These are the results of the kernel as written.
        self.written = self.problem.as_written(self.columns)
        self._written_is_right = is_roughly_right(self.written, self.exact)

    def values(self, expr: Expr) -> Array:
        """Return what `expr` computes at each point."""
        if len(self._cached_values) > _MAX_CACHED_NODES:
            self._cached_values.clear()
        return evaluate(expr, self.columns, self.type, self._cached_values)

    def _cost(self, expr: Expr, type_: Type, known: dict[Expr, Array]) -> float:
        """Return the mean cost of `expr` on the sample, where a branch's arm is paid for as often as it is taken."""
        evaluate(expr, self.columns, type_, known)
        shares = reach(expr, known, slice(self.sample_size))
        costs = self.problem.costs.given(node.op for node in shares)
        return sum(costs.paid(node.op, type_, share) for node, share in shares.items())

    def score(self, rewrite: Rewrite) -> ScoredRewrite:
        """Measure a rewrite, without adding it."""
        values = convert(self.values(rewrite.expr), self.problem.type)
        bits = metrics.bits(values, self.exact)
        cost = self._cost(rewrite.expr, self.type, self._cached_values) / self.original_cost
        return ScoredRewrite(rewrite, cost, values, bits, self._loss(values, bits))

    def _loss(self, values: Array, bits: Array) -> Array:
        """Return what the search minimises at each point: the bits of error, with large errors counting extra."""
        fmt = self.problem.type.format
        is_finite = np.isfinite(values)
        # All results without a correct digit count as equally wrong. But a finite one counts a bit more where
        # the original is NaN or infinite, since the original at least shows that something is wrong.
        hides_failure = is_finite & ~np.isfinite(self.written)
        all_wrong = np.where(hides_failure, fmt.bits + 1, fmt.bits)
        bits = np.where(bits < fmt.precision - 1, bits, all_wrong)
        loss = bits + np.maximum(bits - _SURCHARGE_FROM_BITS, 0) * np.minimum(bits, _QUADRATIC_TO_BITS) / 2
        loss[self._written_is_right & ~is_finite] += _NEW_FAILURE_LOSS
        return loss

    def offer(self, rewrite: Rewrite) -> None:
        """Simplify, measure and add a rewrite, unless it was offered before or uses an excluded operator."""
        if rewrite.expr not in self._simplified:
            # An excluded fma can be split in two, unless a compensation relies on its single rounding.
            unfuse = "fma" in self.problem.exclude and not rewrite.compensated
            allowed = as_arithmetic(rewrite.expr) if unfuse else rewrite.expr
            self._simplified[rewrite.expr] = simplified(allowed)
        expr = self._simplified[rewrite.expr]
        if expr in self._ever_offered:
            return
        self._ever_offered.add(expr)
        if not self.problem.excludes(expr):
            self._members[expr] = self.score(rewrite.then(expr))

    def get(self, expr: Expr) -> ScoredRewrite | None:
        return self._members.get(expr)

    def keep_only(self, members: Iterable[ScoredRewrite]) -> None:
        """Drop every rewrite but the `members`. A dropped rewrite is ignored if it is offered again."""
        self._members = {member.expr: member for member in members}

    def add_counterexamples(self, columns: Columns, exact: Array) -> None:
        """Add points, and measure every rewrite again."""
        self.columns = join(self.columns, columns)
        self.exact = np.concatenate([self.exact, exact])
        self._update_for_points()
        self._members = {expr: self.score(member.rewrite) for expr, member in self._members.items()}

    def in_format(self, type_: Type) -> "Population":
        """Return an empty population on the same points, whose rewrites compute in `type_`."""
        population = Population(self.problem, type_)
        counterexamples = slice(self.sample_size, None)
        population.add_counterexamples(take(self.columns, counterexamples), self.exact[counterexamples])
        return population

    def mean_loss(self, member: ScoredRewrite) -> float:
        return float(member.loss @ self.weights)

    def least_bits(self) -> Array:
        """Return at each point the error of the best rewrite there, or of the original if that is better."""
        written = metrics.bits(self.written, self.exact)
        return np.min([written, *(member.bits for member in self)], axis=0)

    def best_cover(
        self, members: Iterable[ScoredRewrite], count: int, price_of_speed: float = _TIE_BREAKING_PRICE
    ) -> list[ScoredRewrite]:
        """Return up to `count` of the `members` that do well together, if each point may use whichever suits it best.

        They are chosen greedily, as for a set cover: first the best on average, then whichever lowers the mean loss
        most, until no member lowers it noticeably.
        """
        members = list(members)
        if not members:
            return []
        losses = priced_losses(members, price_of_speed)
        means = losses.mean(axis=1, keepdims=True)
        # Small losses are flattened, so that no member is chosen for its luck in rounding.
        losses = np.maximum(losses, means / _MEAN_LOSS_DIVISOR + losses / _LUCK_DIVISOR + _LUCK_OFFSET)
        chosen: list[ScoredRewrite] = []
        least_losses = np.full(len(self.exact), np.inf)
        total = np.inf
        while len(chosen) < count:
            totals = np.minimum(losses, least_losses) @ self.weights
            best = int(totals.argmin())
            if totals[best] > total - _MIN_COVER_GAIN:
                break
            chosen.append(members[best])
            least_losses = np.minimum(least_losses, losses[best])
            total = totals[best]
        return chosen


def priced_losses(members: Sequence[ScoredRewrite], price_of_speed: float) -> Array:
    """Return each rewrite's loss at each point, plus `price_of_speed` bits for each doubling of its cost."""
    doublings = np.log2([member.cost + COST_FLOOR for member in members]) - np.log2(COST_FLOOR)
    return np.array([member.loss for member in members]) + price_of_speed * doublings[:, None]
