"""A study: everything that the lab found out about one kernel on one set of inputs."""

import itertools
import numbers
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.backends.points import KernelStopped
from poseidon_lab.candidates.algebra.problem import Rewrite
from poseidon_lab.candidates.rewrites import as_candidate
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Remark, conflict
from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.frontends.formula import formula
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Type
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.progress import progress_bar
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.solve.frontier import pareto
from poseidon_lab.solve.shortlist import shortlist
from poseidon_lab.study import tables
from poseidon_lab.study.bench import Bench, Rows
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.frontier import Frontier
from poseidon_lab.upstream.pins import read_pins

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """What `lab.explore` returns. In a notebook it shows as a widget."""

    def __init__(self, bench: Bench, again: Callable[..., "Study"], progress: bool) -> None:
        self._bench, self._again, self._progress = bench, again, progress
        self.baseline = Choice(bench, ())
        self._choices: dict[Rows, Choice] = {(): self.baseline}
        bench.score(())
        self._solve()

    def _solve(self) -> None:
        bench = self._bench
        row_of = {candidate: row for row, candidate in enumerate(bench.proposal.candidates)}
        wanted = (
            tuple(sorted(map(row_of.__getitem__, picks))) for picks in shortlist(bench.pricer, list(row_of))
        )
        untried = [rows for rows in dict.fromkeys(wanted) if rows not in self._choices]
        try:
            for rows in progress_bar(untried, "Scoring", self._progress, delay=1):
                try:
                    bench.score(rows)
                    self._choices[rows] = Choice(bench, rows)
                except KernelStopped as stop:
                    message = f"{tables.label(bench, rows)} was dropped: {stop}"
                    bench.proposal.remarks.append(Remark(bench.picks(rows)[0].unit, "dropped", message))
        except KeyboardInterrupt:
            bench.proposal.remarks.append(Remark("", "incomplete search", "Scoring was interrupted."))
        choices = self._ranked()
        best = {choices[i] for i in pareto(np.arange(len(choices)), np.array([c.error for c in choices]))}
        self.frontier = Frontier(
            [c for c in choices if c in best or c == self.most_accurate()], self.baseline
        )

    def _ranked(self) -> list[Choice]:
        return sorted(self._choices.values(), key=lambda c: (round(c.cost, 9), c.error, len(c.rows), c.rows))

    @property
    def kernel(self) -> Kernel:
        return self._bench.domain.kernel

    @property
    def profile(self) -> Profile:
        return self._bench.pricer.profile

    @property
    def subgraphs(self) -> "pd.DataFrame":
        """A row per subgraph, under upstream's numbers."""
        return tables.subgraphs(self._bench)

    @property
    def candidates(self) -> "pd.DataFrame":
        """A row per candidate, priced alone. Pass rows to `apply` to pick by hand."""
        return tables.candidates(self._bench)

    @property
    def remarks(self) -> "pd.DataFrame":
        """Why each search stopped, and what was skipped or dropped."""
        return tables.remarks(self._bench)

    def most_accurate(self) -> Choice:
        """The choice with the least mean bits of error."""
        return min(self._ranked(), key=lambda choice: choice.bits)

    def pick(
        self,
        *,
        tau: float | None = None,
        max_ulp: float | None = None,
        budget: float | None = None,
        exportable: bool = False,
        by: str = "predicted",
    ) -> Choice:
        """The cheapest choice within `tau` and `max_ulp`; with `budget` alone, the most accurate within it.

        `tau` is a mean relative error, and `max_ulp` the worst error seen. `budget` is a change in cost
        as a share of the baseline's: -0.3 saves 30%. `by="measured"` goes by timings, not by the cost model.
        """
        targets = {"tau": tau, "max_ulp": max_ulp, "budget": budget}
        given = {name: value for name, value in targets.items() if value is not None}
        if not given:
            raise LabError("pick needs a target: tau=, max_ulp= or budget=.")
        for name, value in given.items():
            if not isinstance(value, numbers.Real) or not float(value) >= (-1 if name == "budget" else 0):
                raise LabError(
                    f"{name}= must be a number from {-1 if name == 'budget' else 0} up, not {value!r}."
                )
        if by not in ("predicted", "measured"):
            raise LabError(f"by= must be 'predicted' or 'measured', not {by!r}.")
        choices = [choice for choice in self._ranked() if choice.exportable or not exportable]
        costs = (
            self._measured_costs(choices) if by == "measured" else {choice: choice.cost for choice in choices}
        )
        figures = {c: {"tau": c.error, "max_ulp": c.max_ulp, "budget": round(costs[c] - 1, 9)} for c in costs}
        fitting = [c for c in costs if all(figures[c][name] <= value for name, value in given.items())]
        if not fitting:
            wanted = ", ".join(f"{name}={value:g}" for name, value in given.items())
            reached = ", ".join(f"{name}={min(own[name] for own in figures.values()):.3g}" for name in given)
            raise LabError(
                f"No {'exportable ' * exportable}choice meets {wanted}. The best reached is {reached}."
            )
        return min(
            fitting, key=lambda choice: choice.error if list(given) == ["budget"] else round(costs[choice], 9)
        )

    def _measured_costs(self, choices: list[Choice]) -> dict[Choice, float]:
        """For the baseline and those that are the best in some measure of error at their predicted cost."""
        order = np.arange(len(choices))
        fronts = (
            pareto(order, np.array([getattr(c, name) for c in choices])) for name in ("error", "max_ulp")
        )
        timed = list(dict.fromkeys([self.baseline, *(choices[i] for front in fronts for i in front)]))
        return dict(zip(timed, 1 / Frontier(timed, self.baseline).measure()["measured_speedup"]))

    def apply(self, picks: Any) -> Choice:
        """The choice for row numbers, a part of `candidates`, or a -poseidon-apply-rewrites string."""
        bench = self._bench
        rows = read_pins(picks, bench.proposal.candidates) if isinstance(picks, str) else _row_numbers(picks)
        for row in rows:
            if not isinstance(row, numbers.Integral) or not 0 <= int(row) < len(bench.proposal.candidates):
                raise LabError(
                    f"{row!r} is no row of study.candidates, which has {len(bench.proposal.candidates)}."
                )
        chosen = tuple(sorted(set(map(int, rows))))
        for first, second in itertools.combinations(chosen, 2):
            if reason := conflict(*bench.picks((first, second))):
                raise LabError(f"Rows {first} and {second} cannot be picked together: {reason}.")
        bench.score(chosen)
        return self._choices.get(chosen) or Choice(bench, chosen)

    def add_rewrite(self, rewrite: Any, unit: str | None = None) -> Choice:
        """Price your own expression beside the rest, and return the choice that picks it alone.

        `rewrite` is text such as "1 / (sqrt(x + 1) + sqrt(x))", a Python function, a SymPy expression or
        an FPCore, over the inputs that `subgraphs` lists. `unit` says what it replaces.
        """
        bench = self._bench
        site, type_, expr = _place(bench, rewrite, unit)
        if (wrong := _differing_rows(site, expr)).size:
            point = ", ".join(f"{name}={column[wrong[0]].item()!r}" for name, column in site.columns.items())
            message = (
                f"This is not the same real function: it differs at {wrong.size} of {len(site.exact)} points"
            )
            warnings.warn(f"{message}, such as {point}.", LabWarning, stacklevel=2)
        own = Rewrite(expr, ("given by the user",))
        bench.proposal.candidates.append(
            as_candidate(site, bench.proposal.units[site][type_], own, type_, "user")
        )
        choice = self.apply(len(bench.proposal.candidates) - 1)
        self._choices[choice.rows] = choice
        self._solve()
        return choice

    def compare(self, *choices: Choice) -> "pd.DataFrame":
        """The choices side by side, after the baseline. With none, the most accurate is taken."""
        if not all(isinstance(choice, Choice) and choice._bench is self._bench for choice in choices):
            raise LabError("compare takes choices of this study, as in study.compare(study.pick(tau=1e-7)).")
        listed = dict.fromkeys([self.baseline, *(choices or [self.most_accurate()])])
        return Frontier(list(listed), self.baseline).to_frame().set_index("picks")

    def with_inputs(self, inputs: Any = None, **changed: Any) -> "Study":
        """A new study with the same options. Arguments that are not named keep their inputs."""
        return self._again(self._bench.domain, inputs, changed)

    def widget(self) -> Any:
        """The frontier and an error plot: picking a point compiles it."""
        from poseidon_lab.views.widget import Workbench

        return Workbench(self)

    def __repr__(self) -> str:
        return f"Study of {self.kernel.name} for {self._bench.domain}\n{self.frontier!r}"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.widget())  # type: ignore[no-untyped-call]


def _row_numbers(picks: Any) -> list[Any]:
    if hasattr(picks, "columns"):
        return list(picks.index)
    if hasattr(picks, "dtype") and hasattr(picks, "name") and "unit" in getattr(picks, "index", ()):
        return [picks.name]
    return list(picks) if isinstance(picks, Iterable) else [picks]


def _differing_rows(site: Site, expr: Expr) -> Any:
    return np.flatnonzero(metrics.ulps(exact_values(expr, site.columns, site.output.type), site.exact) > 1)


def _place(bench: Bench, rewrite: Any, unit: str | None) -> tuple[Site, Type, Expr]:
    """The site that `unit` names; without one, the only site, or the only one that the rewrite equals."""
    units = bench.proposal.units
    names = ", ".join(dict.fromkeys(name for own in units.values() for name in own.values())) or "none"
    places = [
        (s, t)
        for s, own in units.items()
        for t in (s.output.type, *own)
        if own[t] == (unit or own[s.output.type])
    ]
    places = list({site: (site, type_) for site, type_ in reversed(places)}.values())
    if len(places) == 1:
        return *places[0], formula(rewrite, list(places[0][0].columns))
    equal = []
    for site, type_ in places:
        with suppress(LabError):
            expr = formula(rewrite, list(site.columns))
            equal += [(site, type_, expr)] * bool(len(site.exact) and not _differing_rows(site, expr).size)
    if len(equal) != 1:
        raise LabError(
            f"Say which unit the rewrite replaces, with unit=. This study's rewrite units are: {names}."
        )
    return equal[0]
