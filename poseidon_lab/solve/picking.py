"""From a user's targets to one choice. The scoring sample proposes, and confirmation decides."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError
from poseidon_lab.solve.evaluation import COST_DECIMALS
from poseidon_lab.solve.pareto import pareto
from poseidon_lab.solve.ranking import Ranking

# Confirming takes seconds. After this many choices have failed, the next must promise more to be worth it:
_TRIED_IN_ORDER = 6
# its error on the sample must be below this share of the least one so far.
_CLEARLY_BETTER = 0.7
# Where all fail, the cheapest is taken of those that miss by at most this factor more than the nearest.
_AS_NEAR = 1.1
# A quantile with fewer of the sample's points beyond it is too noisy, and is taken from the confirmation.
_FEWEST_BEYOND = 30
# Upstream's budgets are whole numbers, so this many decimals are only there to absorb rounding.
_BUDGET_DECIMALS = 3
# The least value that each target may have.
_LEAST = {"tau": 0, "max_ulp": 0, "budget": -1, "comp_cost_budget": -math.inf}
ONLY_USELESS = "Only choices that lose about all of a result's digits meet these targets."


@dataclass(frozen=True)
class Targets:
    """The arguments of `Study.pick` of the same names."""

    tau: float | None = None
    max_ulp: float | None = None
    budget: float | None = None
    comp_cost_budget: float | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        if not self.given:
            raise LabError("pick needs a target: tau=, max_ulp= or budget=.")
        for name, value in self.given.items():
            # The test is negated so that NaN fails it.
            if not isinstance(value, numbers.Real) or not float(value) >= _LEAST[name]:
                raise LabError(f"{name}= must be a number from {_LEAST[name]} up, not {value!r}.")
        confidence = self.confidence
        if confidence is not None and not (isinstance(confidence, numbers.Real) and 0 < confidence <= 1):
            raise LabError(f"confidence= must be a share above 0 and up to 1, not {confidence!r}.")

    @property
    def given(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _LEAST if getattr(self, name) is not None}


class Picked(NamedTuple):
    picks: Picks
    # Empty unless the choice is useless, or meets the targets only on the scoring sample.
    warning: str = ""


def timed_costs(ranking: Ranking, choices: Sequence[Picks]) -> dict[Picks, float]:
    """Time those of the choices that could be picked, and return their times as shares of the baseline's.

    `choices` are cheapest first. One is timed if none before it is as good in mean error, or in worst error.
    """
    runs = ranking.evaluation.runs
    runs.needed_scoring()
    order = np.arange(len(choices))
    scores = [runs.score(picks) for picks in choices]
    by_mean = pareto(order, np.array([score.relative for score in scores]))
    by_worst = pareto(order, np.array([score.max_ulp for score in scores]))
    timings = runs.time([choices[position] for position in (*by_mean, *by_worst)], runs.programs.target)
    return {picks: 1 / timing.speedup_over_baseline for picks, timing in timings.items()}


class Picker:
    """Picks among choices whose `costs` are given as shares of the baseline's."""

    def __init__(self, ranking: Ranking, costs: Mapping[Picks, float], targets: Targets) -> None:
        self._ranking = ranking
        self._evaluation = ranking.evaluation
        self._runs = ranking.evaluation.runs
        self._costs = costs
        self._targets = targets

    def pick(self, noun: str) -> Picked:
        """Return the best choice that meets the targets, and a useless one only as a last resort.

        If none meets them, it raises a LabError, in which `noun` is the word for a choice.
        """
        fitting = self._fitting_on_the_sample(noun)
        useless = self._ranking.useless()
        if useful := [picks for picks in fitting if picks not in useless]:
            return self._best_of(useful)
        picks, shortfall = self._best_of(fitting)
        return Picked(picks, f"{ONLY_USELESS} {shortfall}".strip())

    def rivals_of(self, picked: Picks) -> list[Picks]:
        """Return the costlier choices that also meet the targets on the sample, cheapest first."""
        if self._targets.tau is None and self._targets.max_ulp is None:
            return []
        fitting = self._fitting_on_the_sample("choice")
        rivals = [picks for picks in fitting if self._costs[picks] > self._costs[picked]]
        return sorted(rivals, key=self._costs.__getitem__)

    def _fitting_on_the_sample(self, noun: str) -> list[Picks]:
        """Return the choices that meet every target before confirmation. Raise a LabError if there is none."""
        limits = self._targets.given
        figures = {picks: {name: self._figure(picks, name) for name in limits} for picks in self._costs}
        fitting = [picks for picks in figures if all(figures[picks][name] <= limits[name] for name in limits)]
        if fitting:
            return fitting
        wanted = ", ".join(f"{name}={limit:g}" for name, limit in limits.items())
        best = {name: min(row[name] for row in figures.values()) for name in limits}
        reached = ", ".join(f"{name}={figure:.3g}" for name, figure in best.items())
        raise LabError(f"No {noun} meets {wanted}. The best reached is {reached}.")

    def _figure(self, picks: Picks, target: str) -> float:
        """Return the choice's figure that the target of this name is a limit for."""
        if target == "tau":
            return self._evaluation.judged_error(picks, self._targets.confidence)
        if target == "max_ulp":
            return self._runs.score(picks).max_ulp
        change = self._costs[picks] - 1
        if target == "budget":
            return round(change, COST_DECIMALS)
        calls = self._ranking.findings.profile.calls
        return round(change * self._evaluation.baseline_cost * calls, _BUDGET_DECIMALS)

    def _best_of(self, fitting: list[Picks]) -> Picked:
        """Return the cheapest that is confirmed. With no limit on the error, return the most accurate."""
        targets = self._targets
        if targets.tau is None and targets.max_ulp is None:
            return Picked(min(fitting, key=self._evaluation.ranking_error))
        fitting = sorted(fitting, key=lambda picks: round(self._costs[picks], COST_DECIMALS))
        if not self._evaluation.by_runs and targets.max_ulp is None:
            return Picked(fitting[0])
        misses: dict[Picks, float] = {}
        for picks in self._worth_confirming(fitting):
            excess = self._excess(picks)
            if excess <= 1:
                return Picked(picks)
            misses[picks] = excess
        nearest = min(misses.values())
        picks = next(picks for picks, excess in misses.items() if excess <= _AS_NEAR * nearest)
        self._ranking.confirm(picks)
        return Picked(picks, self._shortfall(picks))

    def _worth_confirming(self, fitting: Sequence[Picks]) -> Iterator[Picks]:
        """Yield the choices to confirm, cheapest first. The one that is best on the sample always has its turn."""
        best = min(fitting, key=self._error_on_the_sample)
        least_error = math.inf
        for position, picks in enumerate(fitting):
            error = self._error_on_the_sample(picks)
            # Hard points turn a choice down at little cost, so with max_ulp every choice is tried.
            is_cheap_to_try = position < _TRIED_IN_ORDER or self._targets.max_ulp is not None
            # Windows may hide what sets the choices apart at full size, so there the baseline has its turn too.
            has_its_turn = picks == best or (not picks and self._runs.domain.surrogate is not None)
            if is_cheap_to_try or has_its_turn or error < _CLEARLY_BETTER * least_error:
                least_error = min(least_error, error)
                yield picks

    def _error_on_the_sample(self, picks: Picks) -> float:
        if self._targets.tau is None:
            return self._runs.score(picks).max_ulp
        return self._evaluation.ranking_error(picks)

    def _excess(self, picks: Picks) -> float:
        """Confirm the choice. Return how many times its limit the worst figure is, or 1 if all are within theirs."""
        tau = self._targets.tau
        max_ulp = self._targets.max_ulp
        if max_ulp is not None:
            at_hard_points = self._runs.worst_at_hard_points(picks, self._ranking.findings.considered)
            if at_hard_points > max_ulp:
                return _ratio(at_hard_points, max_ulp)
        self._ranking.confirm(picks)
        ratios = [1.0]
        if max_ulp is not None:
            ratios.append(_ratio(self._runs.best_score(picks).max_ulp, max_ulp))
        if tau is not None:
            ratios.append(_ratio(self._confirmed_error(picks), tau))
        return max(ratios)

    def _confirmed_error(self, picks: Picks) -> float:
        """Return what `tau` must cover: the upper end of the mean's interval, or the quantile that was asked for."""
        confidence = self._targets.confidence
        if not self._evaluation.by_runs:
            return self._evaluation.judged_error(picks, confidence)
        if confidence is None:
            _, upper_end = self._runs.error_interval(picks)
            return upper_end
        on_the_sample = self._evaluation.judged_error(picks, confidence)
        points_beyond = (1 - confidence) * self._runs.needed_scoring().sample.points.count
        if points_beyond >= _FEWEST_BEYOND and not self._runs.domain.surrogate:
            return on_the_sample
        return max(on_the_sample, self._runs.figures(picks).quantile(confidence))

    def _shortfall(self, picks: Picks) -> str:
        """Return the warning for a choice that confirmation found to miss a target."""
        targets = self._targets
        sentences = []
        if targets.tau is not None and self._confirmed_error(picks) > targets.tau:
            error = self._confirmed_error(picks)
            if targets.confidence is None:
                finding = f"the mean error of this one may be up to {error:.2g}"
            else:
                finding = f"at that share of them the error of this one reaches {error:.2g}"
            points = self._runs.figures(picks).points
            where = (
                "on larger calls than were explored"
                if self._runs.domain.surrogate
                else f"on {points:,} points"
            )
            sentences.append(f"No choice is confirmed to meet tau={targets.tau:g}: {where}, {finding}.")
        worst = self._runs.best_score(picks).max_ulp
        if targets.max_ulp is not None and worst > targets.max_ulp:
            sentences.append(
                f"No choice holds max_ulp={targets.max_ulp:g} under attack: "
                f"this one is {worst:.3g} ULPs off at {self._runs.describe_worst(picks)}."
            )
        return " ".join([*sentences, "It meets the target only on the scoring sample."])


def _ratio(figure: float, limit: float) -> float:
    """Return how many times its limit a figure is, or 1 if it is within the limit."""
    if figure <= limit:
        return 1.0
    return figure / limit if limit else math.inf
