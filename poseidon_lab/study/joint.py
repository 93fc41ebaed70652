"""Several kernels under one budget or one target.

A joint choice's cost and error are weighted sums over its kernels: costs by each kernel's share of the running time,
and errors by its kappa. So the kernels' own choices combine as in a knapsack, which `solve.pareto` solves.

A *point* here is a joint choice on the frontier. A choice is *useless* if its relative error is near 1.
"""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir.types import Array
from poseidon_lab.plots.frontier import frontier_plot
from poseidon_lab.plots.style import Figure
from poseidon_lab.profiling.kappa import Kappa
from poseidon_lab.profiling.probing import KernelRole, probe
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.solve.pareto import Solution, combined
from poseidon_lab.solve.picking import ONLY_USELESS
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.joint_choice import JointChoice
from poseidon_lab.study.study import Study

if TYPE_CHECKING:
    import pandas as pd

# This is upstream's weight for a kernel whose probe diverged.
_DIVERGED = 1e30
# A cost is compared with a budget to this many decimals, so that the rounding of its sum decides nothing.
_COST_DECIMALS = 9


def explore_jointly(studies: Sequence[Study], driver: Callable[..., float] | None = None) -> "JointStudy":
    """Find one frontier over the kernels of several studies.

    `driver` takes one function for each study, called as `choice.jit()`'s is, and returns one number. It is
    run with each kernel perturbed in turn, which weights that kernel's errors and counts its calls. Without a
    driver, the weights and the calls are those of the studies' profiles.

    >>> def driver(root):
    ...     return float(root(np.array([5.0, 6.0, 7.0]), 4.0).sum())
    >>> lab.explore_jointly([study], driver).sites[["kernel", "calls"]]
               kernel  calls
    0  quadratic_root      3
    """
    if not _is_list_of_studies(studies):
        raise LabError(
            "explore_jointly takes a list of studies, as in [lab.explore(f, ...), lab.explore(g, ...)]."
        )
    pricings = {(study._state.request.options.pricing.model, study.cost_model.origin) for study in studies}
    if len(pricings) > 1:
        raise LabError(
            "The studies must share one model and one cost model, or their figures cannot be added."
        )
    if driver is None:
        roles = [_recorded_role(study.profile) for study in studies]
    else:
        roles = probe(driver, [study._state.request.domain for study in studies])
    return JointStudy(studies, roles)


def _is_list_of_studies(given: object) -> bool:
    return isinstance(given, Sequence) and len(given) > 0 and all(isinstance(item, Study) for item in given)


def _recorded_role(profile: Profile) -> KernelRole:
    """Return a kernel's kappa and number of calls, as its profile records them.

    Poseidon writes the kappa into the profile's header. If the header has no readable kappa, it is taken as 1.
    """
    header = dict(profile.header)
    try:
        kappa = Kappa(float(header["Kappa"]), header.get("KappaMark", "ok"))
    except (KeyError, ValueError):
        kappa = Kappa(1.0, "unmeasured")
    return KernelRole(kappa, profile.calls)


class JointStudy:
    """What `lab.explore_jointly` returns. Its `baseline` and each point of its `frontier` are a `JointChoice`.

    >>> joint = lab.explore_jointly([study])
    >>> joint.sites["weight"].tolist()
    [1.0]
    >>> joint.pick(budget=0).cost <= joint.baseline.cost
    True
    >>> len(joint.to_frame()) == len(joint.frontier)
    True
    >>> figure = joint.plot()
    """

    def __init__(self, studies: Sequence[Study], roles: Sequence[KernelRole]) -> None:
        self._studies = list(studies)
        self._roles = list(roles)
        self._error_weights = _error_weights(roles)
        self._cost_shares = _cost_shares(studies, roles)
        self.baseline = self._joined([study.baseline for study in studies])
        self.frontier = self._solve(exportable=False)

    @property
    def sites(self) -> "pd.DataFrame":
        """A row per kernel, which Poseidon calls a site: its kappa and weight, its calls and its share of the cost."""
        import pandas as pd

        return pd.DataFrame(
            {
                "kernel": [study.kernel.name for study in self._studies],
                "kappa": [role.kappa.value for role in self._roles],
                "mark": [role.kappa.mark for role in self._roles],
                "diverges_above": [role.kappa.diverges_above for role in self._roles],
                "weight": self._error_weights,
                "calls": [role.calls for role in self._roles],
                "cost_share": self._cost_shares,
            }
        )

    def pick(
        self, *, tau: float | None = None, budget: float | None = None, exportable: bool = False
    ) -> JointChoice:
        """Return the cheapest choice within the weighted error `tau`, or the most accurate within `budget`.

        `budget` is a change in cost, as a share of that of all the baselines: -0.3 saves 30%.
        """
        if budget is None and isinstance(tau, numbers.Real):
            return self._cheapest_within(tau, exportable=exportable)
        if tau is None and isinstance(budget, numbers.Real):
            return self._most_accurate_within(budget, exportable=exportable)
        raise LabError("pick needs one target, as a number: tau= or budget=.")

    def to_frame(self) -> "pd.DataFrame":
        """Return a row per point of the frontier."""
        import pandas as pd

        return pd.DataFrame([_row(point) for point in self.frontier]).rename_axis("point")

    def plot(self) -> Figure:
        """Return a plotly figure of the frontier's errors against its costs."""
        return frontier_plot(self.to_frame(), _row(self.baseline))

    def __repr__(self) -> str:
        return f"{self.sites.to_string()}\n\n{self.to_frame().to_string()}"

    def _cheapest_within(self, tau: float, *, exportable: bool) -> JointChoice:
        """Return the cheapest point that still meets `tau` once it is confirmed.

        If confirming rules out every point, warn and return the one with the lowest upper bound on its error. Raise
        a LabError if no point meets `tau` even before it is confirmed.
        """
        frontier = self._solve(exportable=exportable)
        promising = [point for point in frontier if point.error <= tau]
        if not promising:
            raise LabError(f"No choice meets that target. The best reached is tau={frontier[-1].error:.3g}.")
        by_upper_end: dict[float, JointChoice] = {}
        for point in promising:
            confirmed, upper_end = self._confirmed(point)
            if upper_end <= tau:
                return confirmed
            by_upper_end.setdefault(upper_end, confirmed)
        nearest = min(by_upper_end)
        message = (
            f"No choice is confirmed to meet tau={tau:g}: the error of this one may be up to {nearest:.2g}."
        )
        warn(message, stacklevel=3)
        return by_upper_end[nearest]

    def _confirmed(self, point: JointChoice) -> tuple[JointChoice, float]:
        """Confirm each choice of a point. Return the point with its new error, and an upper bound on that error.

        The bound is the weighted sum of the upper ends of the choices' confidence intervals.
        """
        errors, upper_ends = np.transpose([_confirmed_error_and_upper_end(choice) for choice in point])
        confirmed = replace(point, error=float(self._error_weights @ errors))
        return confirmed, float(self._error_weights @ upper_ends)

    def _most_accurate_within(self, budget: float, *, exportable: bool) -> JointChoice:
        """Return the most accurate point within `budget`, or raise a LabError if there is none.

        Useless choices are considered only if nothing else is cheap enough, and then with a warning.
        """
        frontier = self._solve(exportable=exportable)
        if affordable := _affordable(frontier, budget):
            return affordable[-1]
        frontier = self._solve(exportable=exportable, with_useless=True)
        if affordable := _affordable(frontier, budget):
            warn(ONLY_USELESS, stacklevel=3)
            return affordable[-1]
        raise LabError(f"No choice meets that target. The best reached is budget={frontier[0].cost - 1:.3g}.")

    def _solve(self, *, exportable: bool, with_useless: bool = False) -> list[JointChoice]:
        """Return the frontier of all ways to take one choice from each study, cheapest first."""
        tables = []
        for position, study in enumerate(self._studies):
            choices = _eligible_choices(study, exportable=exportable, with_useless=with_useless)
            tables.append([self._weighted(position, choice) for choice in choices])
        return [self._joined(solution.picks) for solution in combined(tables)]

    def _weighted(self, position: int, choice: Choice) -> Solution[Choice]:
        """Return what a choice of the study at `position` adds to the joint cost and the joint error."""
        cost = self._cost_shares[position] * choice.cost
        error = self._error_weights[position] * choice._state.evaluation.judged_error(choice._picks)
        return Solution((choice,), cost, error)

    def _joined(self, choices: Sequence[Choice]) -> JointChoice:
        """Make a joint choice of one choice from each study."""
        terms = [self._weighted(position, choice) for position, choice in enumerate(choices)]
        cost = sum(term.cost for term in terms)
        error = sum(term.error for term in terms)
        return JointChoice(tuple(choices), float(cost), float(error))


def _error_weights(roles: Sequence[KernelRole]) -> Array:
    """Return the kappas, each capped at `_DIVERGED`, scaled to add up to 1. If all are zero, the weights are zero."""
    kappas = np.minimum([role.kappa.value for role in roles], _DIVERGED)
    return kappas / (kappas.sum() or 1)


def _cost_shares(studies: Sequence[Study], roles: Sequence[KernelRole]) -> Array:
    """Return each kernel's share of the cost of all the calls. If nothing costs anything, the shares are equal."""
    costs = np.array(
        [study._state.evaluation.baseline_cost * role.calls for study, role in zip(studies, roles)]
    )
    if costs.sum() == 0:
        return np.full(len(costs), 1 / len(costs))
    return costs / costs.sum()


def _eligible_choices(study: Study, *, exportable: bool, with_useless: bool) -> list[Choice]:
    """List the choices of a study that may go into a joint choice, cheapest first."""
    ranking = study._state.ranking
    left_out = set() if with_useless else ranking.useless()
    ranked = ranking.cheapest_first()
    if exportable:
        ranked = study._state.numbering.exportable(ranked)
    return [study._choice(picks) for picks in ranked if picks not in left_out]


def _confirmed_error_and_upper_end(choice: Choice) -> tuple[float, float]:
    """Confirm a choice, and return its error and the upper end of that error's confidence interval.

    In a study that measures no errors, return the predicted error for both.
    """
    if not choice._state.evaluation.by_runs:
        return choice.predicted_error, choice.predicted_error
    choice.confirm()
    _, upper_end = choice.error_interval
    return choice.error, upper_end


def _affordable(frontier: Sequence[JointChoice], budget: float) -> list[JointChoice]:
    """Return the points whose change in cost, from the baselines' cost of 1, is at most `budget`."""
    return [point for point in frontier if round(point.cost - 1, _COST_DECIMALS) <= budget]


def _row(choice: JointChoice) -> dict[str, Any]:
    return {"picks": choice._label, "predicted_cost": choice.cost, "predicted_error": choice.error}
