"""A study: everything that the lab found out about one kernel on one set of inputs."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from poseidon_lab.calls.call import calls_in
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError, warn
from poseidon_lab.files import user_path, write_text
from poseidon_lab.inputs.domain import by_name
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.solve.picking import Targets
from poseidon_lab.solve.ranking import FrontierPicks
from poseidon_lab.solve.simplest import simplest_cure
from poseidon_lab.study import calls, editing, report, tables
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.cost_model import CostModel, public_cost_model
from poseidon_lab.study.evidence import doubts_about_picks
from poseidon_lab.study.finalists import timing_warnings
from poseidon_lab.study.frontier import Frontier
from poseidon_lab.study.panels import Panels
from poseidon_lab.study.profile import Profile, public_profile
from poseidon_lab.study.rows import checked_picks, checked_row, is_table_row, named_rows
from poseidon_lab.study.saving.document import write_study
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.registry import target_named
from poseidon_lab.upstream import format_1, importing

if TYPE_CHECKING:
    import pandas as pd

# The default of an option for which None has a meaning.
_AS_BEFORE: Any = ...


class Study:
    """What `lab.explore` returns. In a notebook it shows as a widget.

    >>> study = lab.explore(root, {"b": lab.log_uniform(10, 1e10), "k": (1e-3, 10)})
    >>> choice = study.pick(tau=1e-15)
    >>> choice.error < 1e-15 < study.baseline.error
    True
    >>> study.apply(choice.rows) is choice is study.picks[-1]
    True
    >>> study.kernel.name, study.profile.calls, ("sqrt", "double") in study.cost_model.rows
    ('quadratic_root', 8192, True)
    >>> study.subgraphs.inputs.tolist()
    ['b, k']
    >>> study.candidates.kind[0], study.remarks.kind[0], study.accesses.empty
    ('algebraic', 'search', True)
    """

    def __init__(self, state: StudyState, explore: Callable[..., "Study"]) -> None:
        """`explore` is the function that makes studies, which `with_inputs` calls again."""
        self._state = state
        self._explore = explore
        # The same picks always give the same object, and so does the same frontier.
        self._choices: dict[Picks, Choice] = {}
        self._frontier: tuple[FrontierPicks, Frontier] | None = None

    def _choice(self, picks: Picks) -> Choice:
        """Return the choice for these picks. It is run first, so that one which never ends is refused at once."""
        if self._state.evaluation.by_runs:
            self._state.runs.score(picks)
        return self._choices.setdefault(picks, Choice(self._state, picks))

    def _picked(self, choice: Choice) -> Choice:
        """Make the choice the latest of `picks`, and return it."""
        self._state.remember_pick(choice._picks)
        return choice

    def _has_all(self, choices: Iterable[object]) -> bool:
        """Whether each of the objects is a choice of this study."""
        return all(isinstance(choice, Choice) and choice._state is self._state for choice in choices)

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
        """What `pick`, `apply`, `add_rewrite` and the widget have returned, the latest last.

        Assign a list of the study's choices to replace it. Of a choice that is listed twice, the later place counts.

        >>> study.picks = [study.baseline]
        >>> study.current.label
        'baseline'
        """
        return [self._choice(picks) for picks in self._state.picked]

    @picks.setter
    def picks(self, choices: list[Choice]) -> None:
        if not isinstance(choices, list | tuple) or not self._has_all(choices):
            raise LabError(
                "picks takes a list of choices of this study, as in study.picks = [study.baseline]."
            )
        with self._state.transaction():
            self._state.picked = ()
            for choice in choices:
                self._picked(choice)

    @property
    def current(self) -> Choice:
        """The choice that the workbench opens with: the latest pick, or before any the most accurate so far.

        Unlike `most_accurate()`, it confirms nothing, and so is quick.

        >>> study.current.bits < 1
        True
        """
        if self._state.picked:
            return self._choice(self._state.picked[-1])
        return self._choice(self._state.ranking.most_accurate_known())

    @property
    def kernel(self) -> Kernel:
        """The kernel, with the types that its inputs gave it."""
        return self._state.request.kernel

    @property
    def target(self) -> str:
        """The name of the target that it was explored for.

        >>> study.target
        'cpu'
        """
        return self._state.request.target.name

    @property
    def inputs(self) -> "pd.DataFrame":
        """A row per argument, with its `kind`: a distribution's name, "constant", "data" or "output".

        A distribution has `lo` and `hi`, and a constant its `value`. `shape` is the argument's in one call, and
        `inout` says that it was given as `lab.inout`.

        >>> study.inputs.loc["b", ["kind", "lo"]].to_dict()
        {'kind': 'log_uniform', 'lo': 10.0}
        """
        return tables.inputs(self._state.request.domain)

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
    def regions(self) -> "pd.DataFrame":
        """A row per connected set of operations: those of `subgraphs`, and then those that upstream skips.

        The columns are the number of the `subgraph` if it is one, the count of `operations`, and their
        `first_line` and `last_line`.

        >>> study.regions.subgraph.tolist()
        [0]
        """
        return tables.regions(self._state.findings)

    @property
    def units(self) -> "pd.DataFrame":
        """A row per unit, which is a set of candidates of which a choice takes at most one. It prices nothing.

        The columns are its `description`, its `line`, its `rows` in `candidates`, and whether it is `rewritable`,
        which is to say that it stands for one value that a formula could replace.

        >>> study.units.description["PT0"]
        'precision'
        """
        return tables.units(self._state.findings)

    @property
    def candidates(self) -> "pd.DataFrame":
        """A row per candidate, priced alone. Pass rows to `apply` to pick by hand."""
        return tables.candidates(self._state, self._state.findings.offered_rows)

    @property
    def remarks(self) -> "pd.DataFrame":
        """Why each search stopped, and what was skipped or dropped."""
        return tables.remarks(self._state.findings)

    @property
    def timings(self) -> "pd.DataFrame":
        """A row for each choice that has been timed on the study's target, in the form that `measure` returns.

        >>> study.timings.columns.tolist()
        ['measured_ns', 'spread_ns', 'measured_speedup', 'device', 'speedup_over_original']
        """
        with self._state.runs.lock:
            return tables.timings(self._state.findings, self._state.runs.measured.timings)

    def measure(self, *choices: Choice, target: str | None = None) -> "pd.DataFrame":
        """Time the baseline and the choices together, by default on the study's target.

        The table has a row for each, under its `label`: the median nanoseconds per point, the distance between
        their quartiles, the speed-up over the baseline, and the device. `speedup_over_original` is that over your
        own Python function, and NaN if the study holds none.

        >>> study.measure(*study.frontier).measured_speedup["baseline"].item()
        1.0
        """
        if not self._has_all(choices):
            raise LabError("measure takes choices of this study, as in study.measure(study.pick(tau=1e-7)).")
        timed = calls.time(
            self._state, [choice._picks for choice in choices], target_named(target or self.target)
        )
        return tables.timings(self._state.findings, timed)

    def most_accurate(self, *, simplest: bool = False, timed: bool = True) -> Choice:
        """Return the choice with the least mean bits of error, or where a model judges, the least predicted error.

        Its mean relative error is not above the baseline's.

        With `simplest=True`, return the choice of the least `size` that is within a bit of that one, and has no failure
        or far worse point that it lacks. A choice in the kernel's own format goes before any that borrows a wider one.
        If it is predicted to be faster than the baseline, it is timed as in `pick`, unless `timed` is False.

        >>> study.most_accurate().bits < 1
        True
        >>> study.most_accurate(simplest=True).size < study.most_accurate().size
        True
        """
        state = self._state
        picks = state.ranking.most_accurate_confirmed()
        if picks not in state.frontier.shown:
            state.frontier = state.ranking.frontier()
        if simplest:
            with state.transaction():
                state.findings, picks = simplest_cure(state.ranking, picks)
        doubts = list(doubts_about_picks(state, picks))
        if timed and state.evaluation.cost(picks) < 1:
            with state.runs.lock:
                doubts = [*timing_warnings(state, picks), *doubts]
        _warn(doubts)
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
        timed: bool = True,
    ) -> Choice:
        """Return the cheapest choice within `tau` and `max_ulp`; with `budget` alone, the most accurate within it.

        `tau` is a mean relative error, which the upper end of `error_interval` must meet, and `max_ulp` the
        worst error that an attack finds. If only the scoring sample supports a choice, it comes with a warning.

        `budget` is a change in cost as a share of the baseline's: -0.3 saves 30%. `comp_cost_budget` is
        upstream's: a change in cost over the whole profile. `by="measured"` goes by timings, not by the cost
        model. With `confidence=0.95`, `tau` must hold at that share of the points, in place of the mean.
        A choice whose error is near 1 is taken only if no other meets the targets, and with a warning.

        The choice and its nearest rivals are timed briefly, unless `timed` is False. That does not change the pick.
        It gives `choice.timing`, and a warning if the choice is no faster as predicted, or a rival is clearly faster.
        """
        targets = Targets(tau, max_ulp, budget, comp_cost_budget, confidence)
        with self._state.runs.lock:
            best = editing.best_picks(self._state, targets, exportable=exportable, by=by)
            choice = self._picked(self._choice(best.picks))
            surprises = timing_warnings(self._state, best.picks, best.rivals) if timed else []
        _warn([best.shortfall, *surprises, *choice.doubts])
        return choice

    def _pick(
        self, targets: Targets, *, exportable: bool = False, by: str = "predicted"
    ) -> tuple[Choice, str]:
        """Return the choice and a warning, which is empty unless it is useless or rests on the sample alone."""
        picks, shortfall, _ = editing.best_picks(self._state, targets, exportable=exportable, by=by)
        return self._picked(self._choice(picks)), shortfall

    def apply(self, picks: Any) -> Choice:
        """Return the choice for rows of `candidates`, a -poseidon-apply-rewrites string, or an export's folder.

        A row of a report's frontier gives Poseidon's own pick, with the rewrites that Herbie found for it.
        """
        state = self._state
        if is_table_row(picks) and "by_name" in picks.index:
            picks = picks["by_name"]
        if not isinstance(picks, str | PathLike):
            with state.transaction():
                return self._apply_rows(named_rows(picks))
        if older := format_1.kernel_of_export(self.kernel, picks):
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

    def _apply_rows(self, rows: Iterable[object]) -> Choice:
        return self._picked(self._choice(checked_picks(self._state.findings, rows)))

    def add_rewrite(self, rewrite: Any, unit: str | None = None) -> Choice:
        """Price your own expression beside the rest, and return the choice that picks it alone.

        `rewrite` is text such as "1 / (sqrt(w[0] + 1) + sqrt(w[0]))", a Python function, a SymPy expression
        or an FPCore, over the inputs that `subgraphs` lists. `unit` says what it replaces. If a candidate
        equals it, nothing is added, and the choice picks that one.

        >>> choice = study.add_rewrite("-2 * k / (b + sqrt((b - 2 * sqrt(k)) * (b + 2 * sqrt(k))))")
        >>> choice.candidates.kind.item()
        'user'
        >>> study.remove_rewrite(choice.rows[0])
        """
        with self.transaction():
            candidate, warning = editing.offer_rewrite(self._state, rewrite, unit)
            choice = self._choice((candidate,))
            editing.consider(self._state, (candidate,))
        _warn([warning])
        return self._picked(choice)

    def remove_rewrite(self, row: int) -> None:
        """Take a rewrite that you added out of `candidates`, the frontier and `picks`, by its row.

        The other rows keep their numbers, and a choice that you already hold keeps its meaning.
        """
        with self.transaction():
            editing.remove_rewrite(self._state, checked_row(self._state.findings, row))

    def transaction(self) -> AbstractContextManager[None]:
        """Return a context in which changes to the study are made all or not at all.

        If the block raises or is interrupted, the study is left as it was. Meanwhile other threads, such as a
        workbench's, wait to change it.

        >>> import contextlib
        >>> with contextlib.suppress(lab.LabError), study.transaction():
        ...     choice = study.apply([0])
        ...     study.add_rewrite("b +")
        >>> study.picks
        []
        """
        return self._state.transaction()

    def compare(self, *choices: Choice) -> "pd.DataFrame":
        """Return a table of the choices, after the baseline. With none, the most accurate is taken.

        >>> study.compare(study.apply([0])).index.tolist()
        ['baseline', 'R0 row 0']
        """
        if not self._has_all(choices):
            raise LabError("compare takes choices of this study, as in study.compare(study.pick(tau=1e-7)).")
        if not choices:
            choices = (self.most_accurate(),)
        listed = dict.fromkeys([self.baseline, *choices])
        return Frontier(list(listed), self.baseline).to_frame().set_index("picks")

    def with_inputs(self, inputs: Any = None, *, where: Any = _AS_BEFORE, **changed: Any) -> "Study":
        """Return a new study with the same options. Arguments that are not named keep their inputs.

        `inputs` may be calls, from which the function is then read again.
        `where` is a predicate, as in `explore`. It replaces this study's, and None drops that. If the kernel
        has an argument called `where`, any other value is that argument's input.

        >>> study.with_inputs(k=1.0).inputs.kind.tolist()
        ['log_uniform', 'constant']
        """
        domain = self._state.request.domain
        new_calls = calls_in(inputs)
        if new_calls and self.kernel.python and not changed:
            return self._explored_again(
                self.kernel, new_calls, domain.where if where is _AS_BEFORE else where
            )
        if new_calls:
            inputs = calls.specs_for(self.kernel, new_calls, self._state.request.options.run.seed)
        if domain.surrogate and domain.surrogate.lacks_inputs:
            message = "A stored study does not hold large calls. An argument that is not named keeps only its windows."
            _warn([message])
        given = {**domain.given, **by_name(self.kernel, inputs), **changed}
        if where is _AS_BEFORE:
            where = domain.where
        elif "where" in self.kernel.arguments and where is not None and not callable(where):
            given["where"] = where
            where = domain.where
        return self._explored_again(self.kernel, given, where)

    def _explored_again(self, kernel: Kernel, given: Any, where: Callable[..., Any] | None) -> "Study":
        """Explore a kernel on these inputs, with this study's target, cost model and options."""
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
        """Write one file, which `lab.read_study` opens without searching again.

        >>> study.save("root.study")
        >>> len(lab.read_study("root.study").frontier) == len(study.frontier)
        True
        """
        write_study(self._state, user_path(path))

    def report(self, path: str | PathLike[str], choice: Choice | None = None) -> None:
        """Write one self-contained HTML page about `choice`: by default the latest pick, or the most accurate.

        >>> study.report("root.html", study.baseline)
        """
        if choice is None:
            choice = self.current if self.picks else self.most_accurate()
        if not self._has_all([choice]):
            raise LabError("A report is about a choice of this study, such as study.pick(tau=1e-7).")
        self._time_against_original(choice)
        write_text(user_path(path), report.report_page(self.panels(choice), choice, self.baseline))

    def _time_against_original(self, choice: Choice) -> None:
        """Time the choice, if there is a Python function to compare it with and that has not been done."""
        state = self._state
        can_run = state.runs.scoring is not None and not state.request.target.why_no_device()
        timing = choice.timing
        if can_run and self.kernel.python and not (timing and timing.speedup_over_original):
            choice.time()

    def panels(
        self, choice: Choice, *, comparison: Comparison | None = None, timings: "pd.DataFrame | None" = None
    ) -> Panels:
        """Return the pieces of HTML that a report and the workbench show of a choice, for a page of your own.

        To show the errors and times on another target than the study's, pass `choice.compare(target=...)` as
        `comparison`, and `study.measure(choice, target=...)` as `timings`.

        >>> "quadratic_root" in study.panels(study.baseline).title()
        True
        """
        if not self._has_all([choice]):
            raise LabError("panels takes a choice of this study, as in study.panels(study.pick(tau=1e-7)).")
        if timings is None:
            timings = self.timings
        return Panels(choice, self.frontier, comparison, timings)

    def widget(self) -> Any:
        """Return the workbench. Picking a point in it compiles that, and shows its error and its time.

        >>> study.widget().select(0) == study.frontier[0]
        True
        """
        # This is the one import that points up the layers. The workbench is built on this class.
        from poseidon_lab.workbench.widget import Workbench

        runs = self._state.runs
        runs.needed_scoring()
        # A study for a GPU that is not there was scored on the CPU, and is shown on it too.
        return Workbench(self, runs.programs.scoring_target.name)

    def __repr__(self) -> str:
        return f"Study of {self.kernel.name} for {self._state.request.domain}\n{self.frontier!r}"

    def _ipython_display_(self) -> None:
        """Show the workbench. A study with only a profile has no points to run, and shows its overview instead."""
        from IPython.display import display

        if self._state.runs.scoring:
            display(self.widget())  # type: ignore[no-untyped-call]
        else:
            overview = report.notebook_overview(self.panels(self.current))
            display({"text/html": overview, "text/plain": repr(self)}, raw=True)  # type: ignore[no-untyped-call]


def _warn(doubts: Iterable[str]) -> None:
    """Give one warning with all the doubts that are not empty, at the line that called the study's method."""
    if message := " ".join(filter(None, doubts)):
        warn(message, stacklevel=3)
