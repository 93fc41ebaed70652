"""Looks for points at which a rewrite fails, and adds them to those on which all rewrites are measured.

The best of many rewrites on a fixed sample is fitted to that sample, above all in its thresholds. So the search
alternates between choosing a rewrite and trying to refute it, as counterexample-guided synthesis does.

The target is the rewrite under test, and its rivals are other good rewrites. A probe is a new point to try.
"""

from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra.population import FAILING_BITS, Population, ScoredRewrite
from poseidon_lab.candidates.algebra.probes import ProbeSampler, with_exact_values
from poseidon_lab.candidates.algebra.problem import Columns, join, take
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Array, convert
from poseidon_lab.progress import pulse
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

# The rivals are this many of the best rewrites without a series, which hold everywhere, and this many of the
# best of any kind. They are few because each is evaluated at thousands of points.
_EXACT_RIVALS = 4
_OTHER_RIVALS = 3
# Hill climbing takes this many steps, each among the neighbours of this many of the worst points.
_CLIMBING_STEPS = 2
_CLIMBING_POINTS = 8
# A counterexample must be clearly worse than this quantile of the target's errors on the sample. That level
# is capped, so that a target which is bad on the sample still gets counterexamples.
_USUAL_QUANTILE = 0.9
_MAX_USUAL_BITS = 8
# Every later measurement pays for each new point, so only this many failures are kept.
_MAX_NEW_FAILURES = 96


@dataclass(frozen=True)
class _Trials:
    """Points with their exact values, and the target's bits of error at each."""

    columns: Columns
    exact: Array
    bits: Array

    def __len__(self) -> int:
        return len(self.exact)

    def __add__(self, other: "_Trials") -> "_Trials":
        return _Trials(
            join(self.columns, other.columns),
            np.concatenate([self.exact, other.exact]),
            np.concatenate([self.bits, other.bits]),
        )


def add_counterexamples(
    population: Population, target: ScoredRewrite, probes: int, rng: np.random.Generator
) -> None:
    """Add to the population points at which `target` fails, and points on both sides of its thresholds.

    `probes` sets the amount of work: each of four kinds of probe gets `probes // 2` points, and each step of
    hill climbing towards the worst point gets `probes // 8`.
    """
    pulse()
    if not probes:
        return
    sampler = ProbeSampler(population.problem, rng)
    per_kind = probes // 2
    crossings = sampler.at_thresholds(target.expr, population.type, population.columns)
    at_thresholds = _try(population, target.expr, take(crossings, slice(per_kind)))
    disputed = sampler.disputed(target.expr, _rivals(population), population.type, per_kind)
    elsewhere = join(disputed, sampler.recombined(per_kind), sampler.extremes(per_kind))
    trials = at_thresholds + _try(population, target.expr, elsewhere)
    if len(trials):
        for _ in range(_CLIMBING_STEPS):
            worst = np.argsort(-trials.bits, kind="stable")[:_CLIMBING_POINTS]
            neighbours = sampler.around(take(trials.columns, worst), probes // 8)
            trials += _try(population, target.expr, neighbours)

    usual_bits = np.quantile(target.bits[: population.sample_size], _USUAL_QUANTILE)
    failures = np.flatnonzero(trials.bits > min(usual_bits, _MAX_USUAL_BITS) + FAILING_BITS)
    # The points at thresholds are kept even if they pass, since they show the next regime inference
    # where to branch. They are the first rows of the trials.
    rows = np.union1d(rng.permutation(failures)[:_MAX_NEW_FAILURES], np.arange(len(at_thresholds)))
    population.add_counterexamples(take(trials.columns, rows), trials.exact[rows])


def _try(population: Population, expr: Expr, columns: Columns) -> _Trials:
    """Measure `expr` at the distinct valid points of `columns`."""
    columns, exact = with_exact_values(population.problem, columns)
    values = convert(evaluate(expr, columns, population.type), population.type)
    return _Trials(columns, exact, metrics.bits(values, exact))


def _rivals(population: Population) -> list[Expr]:
    """Return good rewrites whose disagreement with the target suggests that one of them fails."""
    without_series = [member for member in population if not member.rewrite.approximate]
    rivals = population.best_cover(without_series, _EXACT_RIVALS)
    rivals += population.best_cover(population, _OTHER_RIVALS)
    return [rival.expr for rival in rivals]
