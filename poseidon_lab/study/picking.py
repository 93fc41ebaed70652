"""From targets to a choice. The scoring sample proposes, and confirmation decides."""

import math
import numbers
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.errors import LabError
from poseidon_lab.study.choice import Choice

# After this many choices have failed, only one that is clearly better on the sample is worth confirming.
_TRIED_IN_ORDER, _CLEARLY_BETTER = 6, 0.7
# Where all fail, the cheapest is taken of those that miss by at most this factor more than the nearest.
_AS_NEAR = 1.1
# A quantile that has fewer of the sample's points beyond it is taken from the confirmation.
_FEWEST_BEYOND = 30
ONLY_USELESS = "Only choices that lose about all of a result's digits meet these targets."


@dataclass(frozen=True)
class Targets:
    tau: float | None = None
    max_ulp: float | None = None
    budget: float | None = None
    comp_cost_budget: float | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        if not self.given:
            raise LabError("pick needs a target: tau=, max_ulp= or budget=.")
        for name, value in self.given.items():
            least = {"budget": -1, "comp_cost_budget": -math.inf}.get(name, 0)
            if not isinstance(value, numbers.Real) or not float(value) >= least:
                raise LabError(f"{name}= must be a number from {least} up, not {value!r}.")
        confidence = self.confidence
        if confidence is not None and not (isinstance(confidence, numbers.Real) and 0 < confidence <= 1):
            raise LabError(f"confidence= must be a share above 0 and up to 1, not {confidence!r}.")

    @property
    def given(self) -> dict[str, float]:
        names = ("tau", "max_ulp", "budget", "comp_cost_budget")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def picked(
    costs: Mapping[Choice, float], targets: Targets, noun: str, useless: Container[Choice]
) -> tuple[Choice, str]:
    """Returns the choice and a warning, which may be empty. `useless` ones are a last resort."""
    fitting = _fitting_on_the_sample(costs, targets, noun)
    if useful := [choice for choice in fitting if choice not in useless]:
        return _best_of(useful, costs, targets)
    choice, shortfall = _best_of(fitting, costs, targets)
    return choice, f"{ONLY_USELESS} {shortfall}".strip()


def _best_of(fitting: list[Choice], costs: Mapping[Choice, float], targets: Targets) -> tuple[Choice, str]:
    """Returns the choice, and what it falls short of if only the sample says that it meets the targets."""
    if targets.tau is None and targets.max_ulp is None:
        return min(fitting, key=lambda choice: choice._judged_error), ""
    fitting.sort(key=lambda choice: round(costs[choice], 9))
    if not fitting[0]._bench.judges_by_runs and targets.max_ulp is None:
        return fitting[0], ""
    failed: dict[Choice, float] = {}
    for choice in _worth_confirming(fitting, targets):
        excess = _excess_at_hard_points(choice, targets)
        if excess <= 1:
            excess = _excess(choice.confirm(), targets)
        if excess <= 1:
            return choice, ""
        failed[choice] = excess
    nearest = min(failed.values())
    choice = next(choice for choice, excess in failed.items() if excess <= _AS_NEAR * nearest)
    return choice, _shortfall(choice.confirm(), targets)


def _fitting_on_the_sample(costs: Mapping[Choice, float], targets: Targets, noun: str) -> list[Choice]:
    def figure(choice: Choice, name: str) -> float:
        bench = choice._bench
        if name == "tau":
            return bench.judged_error(choice.rows, targets.confidence)
        if name == "max_ulp":
            return bench.score(choice.rows).max_ulp
        if name == "budget":
            return round(costs[choice] - 1, 9)
        return round((costs[choice] - 1) * bench.baseline_cost * bench.pricer.profile.calls, 3)

    given = targets.given
    figures = {choice: {name: figure(choice, name) for name in given} for choice in costs}
    fitting = [c for c in costs if all(figures[c][name] <= value for name, value in given.items())]
    if not fitting:
        wanted = ", ".join(f"{name}={value:g}" for name, value in given.items())
        reached = ", ".join(f"{name}={min(own[name] for own in figures.values()):.3g}" for name in given)
        raise LabError(f"No {noun} meets {wanted}. The best reached is {reached}.")
    return fitting


def _worth_confirming(fitting: Sequence[Choice], targets: Targets) -> Iterator[Choice]:
    """Cheapest first. The one that is best on the sample always has its turn."""

    def on_the_sample(choice: Choice) -> float:
        if targets.tau is None:
            return choice._bench.score(choice.rows).max_ulp
        return choice._judged_error

    best, least = min(fitting, key=on_the_sample), math.inf
    for position, choice in enumerate(fitting):
        # Hard points turn a choice down at little cost, so with max_ulp every choice is tried.
        is_cheap_to_try = position < _TRIED_IN_ORDER or targets.max_ulp is not None
        if is_cheap_to_try or choice is best or on_the_sample(choice) < _CLEARLY_BETTER * least:
            least = min(least, on_the_sample(choice))
            yield choice


def _ratio(figure: float, target: float) -> float:
    if figure <= target:
        return 1.0
    return figure / target if target else math.inf


def _excess_at_hard_points(choice: Choice, targets: Targets) -> float:
    if targets.max_ulp is None:
        return 1.0
    return _ratio(choice._bench.worst_at_hard_points(choice.rows), targets.max_ulp)


def _excess(choice: Choice, targets: Targets) -> float:
    """How many times its target the worst of the confirmed figures is, or 1 if all are within theirs."""
    ratios = [1.0]
    if targets.max_ulp is not None:
        ratios.append(_ratio(choice.max_ulp, targets.max_ulp))
    if targets.tau is not None:
        ratios.append(_ratio(_for_tau(choice, targets.confidence), targets.tau))
    return max(ratios)


def _for_tau(choice: Choice, confidence: float | None) -> float:
    bench = choice._bench
    if not bench.judges_by_runs:
        return bench.judged_error(choice.rows, confidence)
    if confidence is None:
        return choice.error_interval[1]
    on_the_sample = bench.judged_error(choice.rows, confidence)
    if (1 - confidence) * bench.needed_scoring().sample.points.count >= _FEWEST_BEYOND:
        return on_the_sample
    return max(on_the_sample, bench.figures(choice.rows).quantile(confidence))


def _shortfall(choice: Choice, targets: Targets) -> str:
    parts = []
    if targets.tau is not None and (figure := _for_tau(choice, targets.confidence)) > targets.tau:
        found = f"the mean error of this one may be up to {figure:.2g}"
        if targets.confidence is not None:
            found = f"at that share of them the error of this one reaches {figure:.2g}"
        parts.append(
            f"No choice is confirmed to meet tau={targets.tau:g}: on {choice.points:,} points, {found}."
        )
    if targets.max_ulp is not None and choice.max_ulp > targets.max_ulp:
        parts.append(
            f"No choice holds max_ulp={targets.max_ulp:g} under attack: "
            f"this one is {choice.max_ulp:.3g} ULPs off at {choice._worst_text}."
        )
    return " ".join([*parts, "It meets the target only on the scoring sample."])
