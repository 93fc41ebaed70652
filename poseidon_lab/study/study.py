"""A study: everything that the lab found out about one kernel on one set of inputs."""

import itertools
import math
import numbers
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.candidates.units import Local, Remark, conflict
from poseidon_lab.errors import LabError, warn
from poseidon_lab.files import user_path, write_text
from poseidon_lab.inputs.domain import by_name
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.products import pricing as products
from poseidon_lab.progress import progress_bar
from poseidon_lab.solve.frontier import pareto
from poseidon_lab.solve.shortlist import shortlist
from poseidon_lab.study import importing, tables
from poseidon_lab.study.archive import MALFORMED, damaged, read_archive, write_archive
from poseidon_lab.study.bench import Bench, Rows
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.cost_model import CostModel, public_cost_model
from poseidon_lab.study.evidence import doubts_about_choice
from poseidon_lab.study.frontier import USELESS_ERROR, Frontier
from poseidon_lab.study.numbering import no_compile_offers
from poseidon_lab.study.own_rewrites import offer_rewrite
from poseidon_lab.study.picking import Targets, picked
from poseidon_lab.study.profile import Profile, public_profile
from poseidon_lab.study.storage import read_bench, write_bench
from poseidon_lab.targets.points import KernelStopped
from poseidon_lab.upstream.poseidon_model import PoseidonPricer

if TYPE_CHECKING:
    import pandas as pd

# The default of an option for which None has a meaning.
_AS_BEFORE: Any = ...
_NOTABLE_BITS = 2
_OUT_OF_REACH = (
    "Each search sees one expression and takes its operands as exact, so it cannot mend an error that "
    "builds up across a loop, a branch or an array. A result that crosses zero may only need atol=."
)


class Study:
    """What `lab.explore` returns. In a notebook it shows as a widget."""

    def __init__(
        self,
        bench: Bench,
        settings: Mapping[str, Any],
        picks: Iterable[Rows] = (),
        deadline: float = math.inf,
    ) -> None:
        """`settings` are the options of `explore` that the bench does not hold. Scoring ends at `deadline`."""
        self._bench, self._settings = bench, settings
        self._choices: dict[Rows, Choice] = {}
        self._picks = list(picks)
        self.baseline = self._choice(())
        if bench.considered:  # It was saved.
            self._find_frontier()
            return
        bench.considered.append(())
        self._solve(deadline)
        by_elements = bench.judges_by_runs and not bench.needed_scoring().metric.normwise
        if by_elements and (bits := self._by_accuracy()[0].bits) > _NOTABLE_BITS:
            message = f"The most accurate choice is still {bits:.1f} bits off. {_OUT_OF_REACH}"
            bench.proposal.remarks.append(Remark("", "remaining error", message))

    def _choice(self, rows: Rows) -> Choice:
        if self._bench.judges_by_runs:
            self._bench.score(rows)
        return self._choices.setdefault(rows, Choice(self._bench, rows))

    def _solve(self, deadline: float = math.inf) -> None:
        bench, pricer = self._bench, self._bench.pricer
        candidates = bench.picks(bench.offered_rows)
        row_of = dict(zip(candidates, bench.offered_rows))
        if isinstance(pricer, PoseidonPricer):
            proposed = pricer.solutions(products.elementwise(candidates))
        else:
            # Only a run can judge the others.
            priced = [
                c for c in products.elementwise(candidates) if bench.scoring or isinstance(c.change, Local)
            ]
            if bench.guarding:
                priced = [c for c in priced if bench.guarding.has_effect(c.change)]
            proposed = shortlist(pricer, priced, (time.monotonic() + deadline) / 2)
        proposed += products.joined(pricer, candidates, proposed)
        wanted = (tuple(sorted(map(row_of.__getitem__, picks))) for picks in proposed)
        untried = [rows for rows in dict.fromkeys(wanted) if rows not in bench.considered]
        try:
            for rows in progress_bar(untried, "Scoring", bench.options.progress, delay=1):
                if time.monotonic() > deadline:
                    message = "Scoring stopped because its time was up."
                    bench.proposal.remarks.append(Remark("", "incomplete search", message))
                    break
                try:
                    # Ranking needs the cost, and working that out takes time too.
                    bench.relative_cost(self._choice(rows).rows)
                    bench.considered.append(rows)
                except KernelStopped as stop:
                    message = f"{tables.label(bench, rows)} was dropped: {stop}"
                    remark = Remark(bench.picks(rows)[0].unit, "dropped", message)
                    if remark not in bench.proposal.remarks:
                        bench.proposal.remarks.append(remark)
        except KeyboardInterrupt:
            bench.proposal.remarks.append(Remark("", "incomplete search", "Scoring was interrupted."))
        self._find_frontier()

    def _find_frontier(self) -> None:
        choices = self._ranked()
        useless = self._useless()
        useful = [choice for choice in choices if choice not in useless]
        best = {self._most_accurate_known(), *_undominated(useful)}
        omitted = [choice for choice in _undominated(choices) if choice in useless]
        self.frontier = Frontier([choice for choice in useful if choice in best], self.baseline, omitted)

    def _useless(self) -> set[Choice]:
        """Those whose error is near 1, and no less than the baseline's. Upstream's model keeps them all."""
        bench = self._bench
        if not bench.omits_useless or bench.options.model == "poseidon":
            return set()
        least = max(USELESS_ERROR, _error(self.baseline))
        useless = {choice for choice in map(self._choice, bench.considered) if _error(choice) >= least}
        return useless - {self.baseline, self._most_accurate_known()}

    def _ranked(self, exportable: bool = False) -> list[Choice]:
        """Cheapest first. Of equal ones, a precision change needs no stand-in, so it comes first."""

        def rank(choice: Choice) -> tuple[Any, ...]:
            rewrites = sum(pick.kind != "precision" for pick in self._bench.picks(choice.rows))
            return round(choice.cost, 9), _error(choice), rewrites, len(choice.rows), choice.rows

        choices = list(map(self._choice, self._bench.considered))
        if exportable:
            lost = no_compile_offers(self._bench)
            choices = [choice for choice in choices if choice.exportable and lost.isdisjoint(choice.rows)]
        return sorted(choices, key=rank)

    def _picked(self, choice: Choice) -> Choice:
        with self._bench.lock:
            self._picks = [*(rows for rows in self._picks if rows != choice.rows), choice.rows]
        return choice

    @property
    def picks(self) -> list[Choice]:
        """What `pick`, `apply`, `add_rewrite` and the widget have returned, the latest last."""
        return list(map(self._choice, self._picks))

    @property
    def kernel(self) -> Kernel:
        return self._bench.domain.kernel

    @property
    def profile(self) -> Profile:
        return public_profile(self._bench.pricer.profile)

    @property
    def cost_model(self) -> CostModel:
        return public_cost_model(self._bench.pricer.costs)

    @property
    def accesses(self) -> "pd.DataFrame":
        """A row per load and store, with the buffers that it may touch."""
        return tables.accesses(self.kernel)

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
        """The one with the least mean bits of error, or where a model judges, the least predicted error.

        Its mean relative error is not above the baseline's.
        """
        bench = self._bench
        choice = self._most_accurate_known()
        while bench.judges_by_runs:
            choice.confirm()
            if choice.error > self.baseline.error_interval[0]:
                self.baseline.confirm()
            if not self._is_worse_than_written(choice):
                break
            choice = self._most_accurate_known()
        if choice not in self.frontier:
            self._find_frontier()
        _warn(doubts_about_choice(choice))
        return choice

    def _by_accuracy(self) -> list[Choice]:
        """On the scoring sample, or as the model predicts."""
        if not self._bench.judges_by_runs:
            return sorted(self._ranked(), key=_error)

        def rank(choice: Choice) -> tuple[float, bool]:
            score = self._bench.score(choice.rows)
            # Where nothing helps, a cheaper choice that is just as hopeless is no answer.
            return score.bits, bool(choice.rows and score.relative == 1)

        return sorted(self._ranked(), key=rank)

    def _most_accurate_known(self) -> Choice:
        return next(choice for choice in self._by_accuracy() if not self._is_worse_than_written(choice))

    def _is_worse_than_written(self, choice: Choice) -> bool:
        """Two means are compared only where they rest on the same points."""
        bench = self._bench
        if bench.scoring is None:
            return False
        try:
            ours, written = bench.score(choice.rows), bench.score(())
        except KernelStopped:
            return True
        if choice.rows in bench.confirmed and () in bench.confirmed:
            ours, written = choice._score, self.baseline._score
        return ours.relative > written.relative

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
        with self._bench.lock:
            choice, shortfall = self._pick(targets, exportable, by)
        _warn([shortfall, *doubts_about_choice(choice)])
        return choice

    def _pick(self, targets: Targets, exportable: bool = False, by: str = "predicted") -> tuple[Choice, str]:
        """Returns the choice and a warning, which is empty unless it is useless or rests on the sample alone."""
        if targets.max_ulp is not None:
            self._bench.needed_scoring()
        if by not in ("predicted", "measured"):
            raise LabError(f"by= must be 'predicted' or 'measured', not {by!r}.")
        choices = self._ranked(exportable)
        costs = (
            self._measured_costs(choices) if by == "measured" else {choice: choice.cost for choice in choices}
        )
        noun = "exportable choice" if exportable else "choice"
        choice, shortfall = picked(costs, targets, noun, self._useless())
        if self._bench.judges_by_runs:
            choice.confirm()
        return self._picked(choice), shortfall

    def _measured_costs(self, choices: list[Choice]) -> dict[Choice, float]:
        """For the baseline and those that are the best in some measure of error at their predicted cost."""
        self._bench.needed_scoring()
        order = np.arange(len(choices))
        scores = [self._bench.score(choice.rows) for choice in choices]
        fronts = (
            pareto(order, np.array([getattr(s, name) for s in scores])) for name in ("relative", "max_ulp")
        )
        timed = list(dict.fromkeys([self.baseline, *(choices[i] for front in fronts for i in front)]))
        return dict(zip(timed, 1 / Frontier(timed, self.baseline).measure()["measured_speedup"]))

    def apply(self, picks: Any) -> Choice:
        """The choice for rows of `candidates`, a -poseidon-apply-rewrites string, or an export's folder.

        A row of a report's frontier gives Poseidon's own pick, with the rewrites that Herbie found for it.
        """
        bench = self._bench
        if hasattr(picks, "dtype") and "by_name" in getattr(picks, "index", ()):
            picks = picks["by_name"]
        if isinstance(picks, str | PathLike) and (older := importing.kernel_of_format_1(bench, picks)):
            message = (
                f"{picks} was exported when the lab read {older.name} otherwise. "
                "The choice belongs to a new study of that reading."
            )
            warn(message, stacklevel=2)
            return self._explored_again(older, bench.domain.given, bench.domain.where).apply(picks)
        # Reading a string or a folder may add rewrites.
        with self._all_or_nothing():
            is_text = isinstance(picks, str | PathLike)
            rows = importing.rows_for(bench, picks) if is_text else _row_numbers(picks)
            chosen = tuple(sorted(set(map(self._checked_row, rows))))
            for first, second in itertools.combinations(chosen, 2):
                if reason := conflict(*bench.picks((first, second))):
                    raise LabError(f"Rows {first} and {second} cannot be picked together: {reason}.")
            return self._picked(self._choice(chosen))

    def _checked_row(self, row: Any) -> int:
        bench = self._bench
        if isinstance(row, numbers.Integral) and bench.offered(int(row)):
            return int(row)
        if isinstance(row, numbers.Integral) and int(row) in bench.removed:
            raise LabError(f"Row {row} was removed from study.candidates. add_rewrite brings it back.")
        raise LabError(f"{row!r} is no row of study.candidates, which has {len(bench.offered_rows)}.")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """If the block fails, is interrupted or is cancelled, the study is as it was."""
        with self._bench.lock:
            choices = dict(self._choices)
            picks = list(self._picks)
            frontier = self.frontier
            try:
                with self._bench.restored_on_failure():
                    yield
            except BaseException:
                self._choices = choices
                self._picks = picks
                self.frontier = frontier
                raise

    def add_rewrite(self, rewrite: Any, unit: str | None = None) -> Choice:
        """Price your own expression beside the rest, and return the choice that picks it alone.

        `rewrite` is text such as "1 / (sqrt(w[0] + 1) + sqrt(w[0]))", a Python function, a SymPy expression
        or an FPCore, over the inputs that `subgraphs` lists. `unit` says what it replaces. If a candidate
        equals it, nothing is added, and the choice picks that one.
        """
        bench = self._bench
        with self._all_or_nothing():
            row, warning = offer_rewrite(bench, rewrite, unit)
            choice = self._choice((row,))
            if choice.rows not in bench.considered:
                bench.considered.append(choice.rows)
                self._solve()
        _warn([warning])
        return self._picked(choice)

    def remove_rewrite(self, row: int) -> None:
        """Take a rewrite that you added out of `candidates`, the frontier and `picks`, by its row.

        The other rows keep their numbers, and a choice that you already hold keeps its meaning.
        """
        bench = self._bench
        row = self._checked_row(row)
        if not bench.is_typed(row):
            raise LabError(
                f"Row {row} is one of the lab's own. Only a rewrite that you added can be removed."
            )
        name = tables.label(bench, (row,))
        with self._all_or_nothing():
            bench.removed |= {row}
            bench.considered[:] = [rows for rows in bench.considered if row not in rows]
            remarks = bench.proposal.remarks
            remarks[:] = [remark for remark in remarks if f"{name} " not in remark.message]
            self._picks = [rows for rows in self._picks if row not in rows]
            # Combinations that it had beaten may now be worth scoring.
            self._solve()

    def compare(self, *choices: Choice) -> "pd.DataFrame":
        """The choices side by side, after the baseline. With none, the most accurate is taken."""
        if not all(isinstance(choice, Choice) and choice._bench is self._bench for choice in choices):
            raise LabError("compare takes choices of this study, as in study.compare(study.pick(tau=1e-7)).")
        listed = dict.fromkeys([self.baseline, *(choices or [self.most_accurate()])])
        return Frontier(list(listed), self.baseline).to_frame().set_index("picks")

    def with_inputs(self, inputs: Any = None, *, where: Any = _AS_BEFORE, **changed: Any) -> "Study":
        """A new study with the same options. Arguments that are not named keep their inputs.

        `where` is a predicate, as in `explore`. It replaces this study's, and None drops that. If the kernel
        has an argument called `where`, any other value is that argument's input.
        """
        domain = self._bench.domain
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
        from poseidon_lab.study.explore import explore

        bench = self._bench
        options: dict[str, Any] = asdict(bench.options) | {
            "target": bench.target,
            "weights": bench.weights,
            "atol": bench.atol,
        }
        options |= {**self._settings, "where": where, "cost_model": self.cost_model}
        options["profile"] = self.profile if options["profile"] else None
        return explore(kernel, given, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which `lab.read_study` opens without searching again."""
        document = write_bench(self._bench) | {"settings": self._settings, "picks": self._picks}
        write_archive(user_path(path), document)

    def report(self, path: str | PathLike[str], choice: Choice | None = None) -> None:
        """Write one self-contained HTML page about `choice`: by default the latest pick, or the most accurate."""
        from poseidon_lab.views.report import page

        write_text(
            user_path(path), page(self, choice or (self._current() if self._picks else self.most_accurate()))
        )

    def _current(self) -> Choice:
        return self._choice(self._picks[-1]) if self._picks else self._most_accurate_known()

    def widget(self) -> Any:
        """The workbench. Picking a point compiles it, and shows its error and its time."""
        from poseidon_lab.workbench.widget import Workbench

        self._bench.needed_scoring()
        return Workbench(self)

    def __repr__(self) -> str:
        return f"Study of {self.kernel.name} for {self._bench.domain}\n{self.frontier!r}"

    def _ipython_display_(self) -> None:
        from poseidon_lab.workbench.widget import show

        show(self)


def read_study(path: str | PathLike[str]) -> Study:
    """Open what `study.save` wrote."""
    file = user_path(path)
    data = read_archive(file)
    try:
        return Study(read_bench(data, file.resolve().parent), data["settings"], map(tuple, data["picks"]))
    except MALFORMED as error:
        raise damaged(file, error) from None


def _warn(doubts: Iterable[str]) -> None:
    if message := " ".join(filter(None, doubts)):
        warn(message, stacklevel=3)


def _error(choice: Choice) -> float:
    return choice._judged_error


def _undominated(ranked: list[Choice]) -> list[Choice]:
    front = pareto(np.arange(len(ranked)), np.array([_error(choice) for choice in ranked]))
    return [ranked[position] for position in front]


def _row_numbers(picks: Any) -> list[Any]:
    if hasattr(picks, "columns"):
        return list(picks.index)
    if hasattr(picks, "dtype") and hasattr(picks, "name") and "unit" in getattr(picks, "index", ()):
        return [picks.name]
    return list(picks) if isinstance(picks, Iterable) else [picks]
