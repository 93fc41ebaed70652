"""A study: everything that the lab found out about one kernel on one set of inputs."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from poseidon_lab.candidates.typed import Offers, typed_candidate
from poseidon_lab.candidates.units import Picks, conflict
from poseidon_lab.errors import LabError, warn
from poseidon_lab.files import user_path, write_text
from poseidon_lab.inputs.domain import by_name
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.solve.picking import Picker, Targets, timed_costs
from poseidon_lab.solve.ranking import FrontierPicks
from poseidon_lab.study import tables
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.cost_model import CostModel, public_cost_model
from poseidon_lab.study.evidence import doubts_about_picks
from poseidon_lab.study.frontier import Frontier
from poseidon_lab.study.profile import Profile, public_profile
from poseidon_lab.study.saving.document import write_study
from poseidon_lab.study.state import StudyState
from poseidon_lab.upstream import importing
from poseidon_lab.upstream.numbering import with_rewrite

if TYPE_CHECKING:
    import pandas as pd

# The default of an option for which None has a meaning.
_AS_BEFORE: Any = ...


class Study:
    """What `lab.explore` returns. In a notebook it shows as a widget."""

    def __init__(self, state: StudyState, explore: Callable[..., "Study"]) -> None:
        """`explore` is the function that makes studies, which `with_inputs` calls again."""
        self._state = state
        self._explore = explore
        # The same picks always give the same object, and so does the same frontier.
        self._choices: dict[Picks, Choice] = {}
        self._frontier: tuple[FrontierPicks, Frontier] | None = None

    @property
    def _bench(self) -> Any:
        return self._state

    @property
    def _picks(self) -> Any:
        raise NotImplementedError

    @_picks.setter
    def _picks(self, rows: Any) -> None:
        self._state.picked = tuple(map(self._state.findings.picks, rows))

    def _most_accurate_known(self) -> Choice:
        return self._choice(self._state.ranking.most_accurate_known())

    def _all_or_nothing(self) -> Any:
        return self._state.transaction()

    def _choice(self, picks: Picks) -> Choice:
        """A choice is run before it is handed out, so that one which never ends is refused at once."""
        if self._state.evaluation.by_runs:
            self._state.runs.score(picks)
        return self._choices.setdefault(picks, Choice(self._state, self._state.findings.rows(picks)))

    def _picked(self, choice: Choice) -> Choice:
        self._state.remember_pick(choice._picks)
        return choice

    @property
    def baseline(self) -> Choice:
        """The kernel as written."""
        return self._choice(())

    @property
    def frontier(self) -> Frontier:
        """The choices that no other beats in both cost and error."""
        current = self._state.frontier
        if self._frontier is None or self._frontier[0] is not current:
            shown = [self._choice(picks) for picks in current.shown]
            omitted = [self._choice(picks) for picks in current.omitted]
            self._frontier = current, Frontier(shown, self.baseline, omitted)
        return self._frontier[1]

    @property
    def picks(self) -> list[Choice]:
        """What `pick`, `apply`, `add_rewrite` and the widget have returned, the latest last."""
        return [self._choice(picks) for picks in self._state.picked]

    @property
    def kernel(self) -> Kernel:
        """The kernel, with the types that its inputs gave it."""
        return self._state.request.kernel

    @cached_property
    def profile(self) -> Profile:
        """The ranges, counts and sensitivities of the kernel's operations."""
        return public_profile(self._state.findings.profile)

    @cached_property
    def cost_model(self) -> CostModel:
        """The prices that costs are predicted from."""
        return public_cost_model(self._state.findings.costs)

    @property
    def accesses(self) -> "pd.DataFrame":
        """A row per load and store, with the buffers that it may touch."""
        return tables.accesses(self.kernel)

    @property
    def subgraphs(self) -> "pd.DataFrame":
        """A row per subgraph, under upstream's numbers."""
        return tables.subgraphs(self._state)

    @property
    def candidates(self) -> "pd.DataFrame":
        """A row per candidate, priced alone. Pass rows to `apply` to pick by hand."""
        return tables.candidates(self._state, self._state.findings.offered_rows)

    @property
    def remarks(self) -> "pd.DataFrame":
        """Why each search stopped, and what was skipped or dropped."""
        return tables.remarks(self._state.findings)

    def most_accurate(self) -> Choice:
        """The one with the least mean bits of error, or where a model judges, the least predicted error.

        Its mean relative error is not above the baseline's.
        """
        state = self._state
        picks = state.ranking.most_accurate_confirmed()
        if picks not in state.frontier.shown:
            state.frontier = state.ranking.frontier()
        _warn(doubts_about_picks(state, picks))
        return self._choice(picks)

    def pick(
        self,
        *,
        tau: float | None = None,
        max_ulp: float | None = None,
        budget: float | None = None,
        comp_cost_budget: float | None = None,
        confidence: float | None = None,
        exportable: bool = False,
        by: str = "predicted",
    ) -> Choice:
        """The cheapest choice within `tau` and `max_ulp`; with `budget` alone, the most accurate within it.

        `tau` is a mean relative error, which the upper end of `error_interval` must meet, and `max_ulp` the
        worst error that an attack finds. If only the scoring sample supports a choice, it comes with a warning.

        `budget` is a change in cost as a share of the baseline's: -0.3 saves 30%. `comp_cost_budget` is
        upstream's: a change in cost over the whole profile. `by="measured"` goes by timings, not by the cost
        model. With `confidence=0.95`, `tau` must hold at that share of the points, in place of the mean.
        A choice whose error is near 1 is taken only if no other meets the targets, and with a warning.
        """
        targets = Targets(tau, max_ulp, budget, comp_cost_budget, confidence)
        with self._state.runs.lock:
            choice, shortfall = self._pick(targets, exportable, by)
        _warn([shortfall, *doubts_about_picks(self._state, choice._picks)])
        return choice

    def _pick(self, targets: Targets, exportable: bool = False, by: str = "predicted") -> tuple[Choice, str]:
        """Return the choice and a warning, which is empty unless it is useless or rests on the sample alone."""
        state = self._state
        if targets.max_ulp is not None:
            state.runs.needed_scoring()
        if by not in ("predicted", "measured"):
            raise LabError(f"by= must be 'predicted' or 'measured', not {by!r}.")
        ranking = state.ranking
        choices = ranking.cheapest_first()
        if exportable:
            choices = state.numbering.exportable(choices)
        if by == "measured":
            costs = timed_costs(ranking, choices)
        else:
            costs = {picks: state.evaluation.cost(picks) for picks in choices}
        picks, shortfall = Picker(ranking, costs, targets).pick(
            "exportable choice" if exportable else "choice"
        )
        if state.evaluation.by_runs:
            ranking.confirm(picks)
        return self._picked(self._choice(picks)), shortfall

    def apply(self, picks: Any) -> Choice:
        """The choice for rows of `candidates`, a -poseidon-apply-rewrites string, or an export's folder.

        A row of a report's frontier gives Poseidon's own pick, with the rewrites that Herbie found for it.
        """
        state = self._state
        if _is_table_row(picks) and "by_name" in picks.index:
            picks = picks["by_name"]
        if not isinstance(picks, str | PathLike):
            with state.transaction():
                return self._apply_rows(_row_numbers(picks))
        if older := importing.kernel_of_format_1(self.kernel, picks):
            message = (
                f"{picks} was exported when the lab read {older.name} otherwise. "
                "The choice belongs to a new study of that reading."
            )
            warn(message, stacklevel=2)
            domain = state.request.domain
            return self._explored_again(older, domain.given, domain.where).apply(picks)
        with state.transaction():
            # Reading a string or a folder may add rewrites.
            rows, state.findings = importing.rows_for(state.numbering, picks)
            return self._apply_rows(rows)

    def _apply_rows(self, given: Iterable[Any]) -> Choice:
        findings = self._state.findings
        rows = sorted({self._checked_row(row) for row in given})
        for first, second in itertools.combinations(rows, 2):
            if reason := conflict(findings.candidates[first], findings.candidates[second]):
                raise LabError(f"Rows {first} and {second} cannot be picked together: {reason}.")
        return self._picked(self._choice(findings.picks(rows)))

    def _checked_row(self, row: Any) -> int:
        findings = self._state.findings
        if isinstance(row, numbers.Integral) and findings.offers(int(row)):
            return int(row)
        if isinstance(row, numbers.Integral) and int(row) in findings.removed:
            raise LabError(f"Row {row} was removed from study.candidates. add_rewrite brings it back.")
        raise LabError(f"{row!r} is no row of study.candidates, which has {len(findings.offered_rows)}.")

    def add_rewrite(self, rewrite: Any, unit: str | None = None) -> Choice:
        """Price your own expression beside the rest, and return the choice that picks it alone.

        `rewrite` is text such as "1 / (sqrt(w[0] + 1) + sqrt(w[0]))", a Python function, a SymPy expression
        or an FPCore, over the inputs that `subgraphs` lists. `unit` says what it replaces. If a candidate
        equals it, nothing is added, and the choice picks that one.
        """
        state = self._state
        with state.transaction():
            findings = state.findings
            roundings = state.versions.guarding.roundings if state.versions.guarding else ()
            offers = Offers(findings.site_units, findings.candidates)
            candidate, warning = typed_candidate(offers, rewrite, unit, roundings)
            if candidate in findings.row_of:
                state.findings = findings.with_restored_row(findings.row_of[candidate])
            else:
                state.findings = with_rewrite(findings, candidate)
                candidate = state.findings.candidates[-1]
            alone = (candidate,)
            choice = self._choice(alone)
            if alone not in findings.considered:
                state.findings = replace(state.findings, considered=(*findings.considered, alone))
                state.solve()
        _warn([warning])
        return self._picked(choice)

    def remove_rewrite(self, row: int) -> None:
        """Take a rewrite that you added out of `candidates`, the frontier and `picks`, by its row.

        The other rows keep their numbers, and a choice that you already hold keeps its meaning.
        """
        state = self._state
        row = self._checked_row(row)
        candidate = state.findings.candidates[row]
        if not candidate.is_typed:
            raise LabError(
                f"Row {row} is one of the lab's own. Only a rewrite that you added can be removed."
            )
        with state.transaction():
            state.findings = state.findings.without_row(row)
            state.picked = tuple(picks for picks in state.picked if candidate not in picks)
            # Combinations that it had beaten may now be worth scoring.
            state.solve()

    def compare(self, *choices: Choice) -> "pd.DataFrame":
        """The choices side by side, after the baseline. With none, the most accurate is taken."""
        if not all(isinstance(choice, Choice) and choice._state is self._state for choice in choices):
            raise LabError("compare takes choices of this study, as in study.compare(study.pick(tau=1e-7)).")
        listed = dict.fromkeys([self.baseline, *(choices or [self.most_accurate()])])
        return Frontier(list(listed), self.baseline).to_frame().set_index("picks")

    def with_inputs(self, inputs: Any = None, *, where: Any = _AS_BEFORE, **changed: Any) -> "Study":
        """A new study with the same options. Arguments that are not named keep their inputs.

        `where` is a predicate, as in `explore`. It replaces this study's, and None drops that. If the kernel
        has an argument called `where`, any other value is that argument's input.
        """
        domain = self._state.request.domain
        given = {**domain.given, **by_name(self.kernel, inputs), **changed}
        if where is _AS_BEFORE:
            where = domain.where
        elif "where" in self.kernel.arguments and where is not None and not callable(where):
            given["where"] = where
            where = domain.where
        return self._explored_again(self.kernel, given, where)

    def _explored_again(
        self, kernel: Kernel, given: Mapping[str, Any], where: Callable[..., Any] | None
    ) -> "Study":
        request = self._state.request
        return self._explore(
            kernel,
            given,
            where=where,
            target=request.target.name,
            cost_model=self.cost_model,
            profile=self.profile if request.has_given_profile else None,
            **request.options.to_keywords(),
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which `lab.read_study` opens without searching again."""
        write_study(self._state, user_path(path))

    def report(self, path: str | PathLike[str], choice: Choice | None = None) -> None:
        """Write one self-contained HTML page about `choice`: by default the latest pick, or the most accurate."""
        from poseidon_lab.views.report import page

        write_text(
            user_path(path), page(self, choice or (self._current() if self.picks else self.most_accurate()))
        )

    def _current(self) -> Choice:
        return self.picks[-1] if self.picks else self._choice(self._state.ranking.most_accurate_known())

    def widget(self) -> Any:
        """The workbench. Picking a point compiles it, and shows its error and its time."""
        from poseidon_lab.workbench.widget import Workbench

        self._state.runs.needed_scoring()
        return Workbench(self)

    def __repr__(self) -> str:
        return f"Study of {self.kernel.name} for {self._state.request.domain}\n{self.frontier!r}"

    def _ipython_display_(self) -> None:
        from poseidon_lab.workbench.widget import show

        show(self)


def _warn(doubts: Iterable[str]) -> None:
    if message := " ".join(filter(None, doubts)):
        warn(message, stacklevel=3)


def _is_table_row(value: Any) -> bool:
    """Whether it is a pandas Series, without importing pandas to find out."""
    return all(hasattr(value, name) for name in ("dtype", "name", "index"))


def _row_numbers(picks: Any) -> list[Any]:
    """Return the rows that a part of `study.candidates`, one row of it, a number or several numbers stand for."""
    if hasattr(picks, "columns"):
        return list(picks.index)
    if _is_table_row(picks) and "unit" in picks.index:
        return [picks.name]
    return list(picks) if isinstance(picks, Iterable) else [picks]
