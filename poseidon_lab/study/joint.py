"""Several kernels under one budget or one target."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.profiling.kappa import EPSILONS, Kappa, classify, perturbed
from poseidon_lab.solve.pareto import Solution, combined
from poseidon_lab.solve.picking import ONLY_USELESS
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.study import Study
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.upstream import exporting
from poseidon_lab.upstream.dialects import G3
from poseidon_lab.upstream.export import Export

if TYPE_CHECKING:
    import pandas as pd

# Upstream's weight for a site whose probe diverged.
_DIVERGED = 1e30


@dataclass(frozen=True, repr=False)
class JointChoice(Sequence[Choice]):
    """One choice for each study, in their order."""

    _choices: tuple[Choice, ...]
    # Predicted, as a share of the cost of all the baselines.
    cost: float
    # The mean of the sites' errors, weighted by kappa.
    error: float

    def __getitem__(self, index: Any) -> Any:
        return self._choices[index]

    def __len__(self) -> int:
        return len(self._choices)

    def jit(self, target: str | None = None) -> list[Callable[..., Any]]:
        """The compiled functions, as the driver takes them."""
        return [choice.jit(target) for choice in self]

    @property
    def apply_rewrites(self) -> str:
        """By names, each with its site. That is G3's form: G2 would apply one list at every site."""
        sites = [choice._state.findings.profile.name for choice in self]
        for choice, site in zip(self, sites):
            if choice.rows and sites.count(site) > 1:
                raise LabError(
                    f"Several kernels are called {site}, so one string cannot tell them apart. "
                    "Rename them, or use export, which writes a folder for each."
                )
        return ",".join(
            [exporting.string_for(choice._exporter, choice.rows, G3) for choice in self if choice.rows]
        )

    def export(self, folder: str | PathLike[str], dialect: str = "G2") -> list[Export]:
        """A folder inside `folder` for each kernel that changes."""
        named = ((f"{i}_{choice._state.findings.profile.name[:80]}", choice) for i, choice in enumerate(self))
        return [choice.export(Path(folder, name), dialect) for name, choice in named if choice.rows]

    def __repr__(self) -> str:
        return f"<JointChoice {_label(self)}: cost {self.cost:.2f}, weighted error {self.error:.2g}>"


def _label(choice: JointChoice) -> str:
    return "; ".join(
        f"{own._state.request.kernel.name}: {own._state.findings.label(own._picks)}" for own in choice
    )


def _confirmed_error(choice: Choice) -> tuple[float, float]:
    """And the upper end of its interval. A model's error has none."""
    if not choice._state.evaluation.by_runs:
        return choice.predicted_error, choice.predicted_error
    return choice.confirm().error, choice.error_interval[1]


class JointStudy:
    """What `lab.explore_jointly` returns."""

    def __init__(self, studies: Sequence[Study], kappas: Sequence[Kappa], calls: Sequence[float]) -> None:
        self._studies, self._kappas, self._calls = list(studies), list(kappas), list(calls)
        weights = np.minimum([kappa.value for kappa in kappas], _DIVERGED)
        self._weights = weights / (weights.sum() or 1)
        costs = np.array(
            [study._state.evaluation.baseline_cost * count for study, count in zip(studies, calls)]
        )
        self._shares = costs / costs.sum() if costs.sum() else np.full(len(costs), 1 / len(costs))
        self.baseline = self._joined([study.baseline for study in studies])
        self.frontier = self._solve(exportable=False)

    def _options(self, position: int, choices: Sequence[Choice]) -> Iterator[Solution[Choice]]:
        evaluation, share, weight = (
            self._studies[position]._state.evaluation,
            self._shares[position],
            self._weights[position],
        )
        return (
            Solution((choice,), share * choice.cost, weight * evaluation.judged_error(choice._picks))
            for choice in choices
        )

    def _joined(self, choices: Sequence[Choice]) -> JointChoice:
        own = [next(self._options(position, [choice])) for position, choice in enumerate(choices)]
        return JointChoice(tuple(choices), float(sum(s.cost for s in own)), float(sum(s.error for s in own)))

    def _solve(self, exportable: bool, with_useless: bool = False) -> list[JointChoice]:
        menus = []
        for position, study in enumerate(self._studies):
            ranking = study._state.ranking
            left_out = set() if with_useless else ranking.useless()
            ranked = ranking.cheapest_first()
            if exportable:
                ranked = study._state.numbering.exportable(ranked)
            choices = [study._choice(picks) for picks in ranked if picks not in left_out]
            menus.append(list(self._options(position, choices)))
        return [self._joined(solution.picks) for solution in combined(menus)]

    @property
    def sites(self) -> "pd.DataFrame":
        """A row per kernel: its kappa and weight, its calls, and its share of the cost."""
        import pandas as pd

        columns = {
            "kernel": [study.kernel.name for study in self._studies],
            "kappa": [k.value for k in self._kappas],
        }
        columns |= {
            "mark": [k.mark for k in self._kappas],
            "diverges_above": [k.diverges_above for k in self._kappas],
        }
        return pd.DataFrame(
            {**columns, "weight": self._weights, "calls": self._calls, "cost_share": self._shares}
        )

    def pick(
        self, *, tau: float | None = None, budget: float | None = None, exportable: bool = False
    ) -> JointChoice:
        """The cheapest within the weighted error `tau`, or the most accurate within `budget`."""
        if (tau is None) == (budget is None) or not isinstance(budget if tau is None else tau, numbers.Real):
            raise LabError("pick needs one target, as a number: tau= or budget=.")
        points = self._solve(exportable)
        if tau is not None and (fitting := [point for point in points if point.error <= tau]):
            return self._confirmed(fitting, tau)
        if budget is not None:
            if fitting := _within(points, budget):
                return fitting[-1]
            points = self._solve(exportable, with_useless=True)
            if fitting := _within(points, budget):
                warn(ONLY_USELESS, stacklevel=2)
                return fitting[-1]
        best = f"budget={points[0].cost - 1:.3g}" if tau is None else f"tau={points[-1].error:.3g}"
        raise LabError(f"No choice meets that target. The best reached is {best}.")

    def _confirmed(self, fitting: Sequence[JointChoice], tau: float) -> JointChoice:
        """The first that meets `tau` at the upper ends of its choices' intervals; or with a warning, the nearest."""
        found: dict[float, JointChoice] = {}
        for point in fitting:
            errors, upper_ends = np.transpose([_confirmed_error(choice) for choice in point])
            upper = float(self._weights @ upper_ends)
            found.setdefault(upper, replace(point, error=float(self._weights @ errors)))
            if upper <= tau:
                return found[upper]
        message = f"No choice is confirmed to meet tau={tau:g}: the error of this one may be up to {min(found):.2g}."
        warn(message, stacklevel=3)
        return found[min(found)]

    def to_frame(self) -> "pd.DataFrame":
        """A row per point of the frontier."""
        import pandas as pd

        return pd.DataFrame(map(_row, self.frontier)).rename_axis("point")

    def plot(self) -> Any:
        from poseidon_lab.plots.figures import frontier_plot

        return frontier_plot(self.to_frame(), _row(self.baseline))

    def __repr__(self) -> str:
        return f"{self.sites.to_string()}\n\n{self.to_frame().to_string()}"


def _within(points: Sequence[JointChoice], budget: float) -> list[JointChoice]:
    return [point for point in points if round(point.cost - 1, 9) <= budget]


def _row(choice: JointChoice) -> dict[str, Any]:
    return {"picks": _label(choice), "predicted_cost": choice.cost, "predicted_error": choice.error}


def explore_jointly(studies: Sequence[Study], driver: Callable[..., float] | None = None) -> JointStudy:
    """One frontier over the kernels of several studies.

    `driver` takes one function for each study, called as `choice.jit()`'s is, and returns one number. It is
    run with each kernel perturbed in turn, which weights that kernel's errors and counts its calls.
    """
    if (
        not isinstance(studies, Sequence)
        or not studies
        or not all(isinstance(study, Study) for study in studies)
    ):
        raise LabError(
            "explore_jointly takes a list of studies, as in [lab.explore(f, ...), lab.explore(g, ...)]."
        )
    if len({(study._state.request.options.pricing.model, study.cost_model.origin) for study in studies}) > 1:
        raise LabError(
            "The studies must share one model and one cost model, or their figures cannot be added."
        )
    if driver is None:
        return JointStudy(
            studies, [_recorded(dict(s.profile.header)) for s in studies], [s.profile.calls for s in studies]
        )
    plain, counts = [CpuProgram(study.kernel.canonical) for study in studies], Counter[int]()

    def run(programs: Sequence[CpuProgram]) -> float:
        return driver(
            *(
                _Counted(p, studies[i]._state.request.domain.output_shapes, counts, i)
                for i, p in enumerate(programs)
            )
        )

    metric = run(plain)
    if not isinstance(metric, numbers.Real) or not math.isfinite(metric):
        raise LabError(f"The driver must return one finite number, but returned {metric!r}.")
    calls, noise, kappas = [counts[i] for i in range(len(studies))], abs(run(plain) - metric), []
    for i, study in enumerate(studies):
        probes = dict.fromkeys(EPSILONS, math.nan)
        for epsilon in EPSILONS:
            try:
                with np.errstate(all="ignore"):
                    probes[epsilon] = float(
                        run(
                            [
                                *plain[:i],
                                CpuProgram(perturbed(study.kernel.canonical, epsilon)),
                                *plain[i + 1 :],
                            ]
                        )
                    )
            except Exception:  # A run that fails has diverged.
                continue
        kappas.append(classify(float(metric), noise, probes))
    return JointStudy(studies, kappas, calls)


def _recorded(header: Mapping[str, str]) -> Kappa:
    try:
        return Kappa(float(header["Kappa"]), header.get("KappaMark", "ok"))
    except (KeyError, ValueError):
        return Kappa(1.0, "unmeasured")


class _Counted(CompiledKernel):
    def __init__(
        self, program: CpuProgram, shapes: Mapping[str, tuple[int, ...]], counts: Counter[int], key: int
    ) -> None:
        super().__init__(program, shapes)
        self._counts, self._key = counts, key

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result, function = super().__call__(*args, **kwargs), self._program.function
        shape = np.shape(result[0] if isinstance(result, tuple) else result)
        self._counts[self._key] += math.prod(
            shape if function.results else shape[: -function.buffers[0].rank]
        )
        return result
