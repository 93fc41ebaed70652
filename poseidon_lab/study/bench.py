"""What a study and its choices share: the kernel, its samples, its candidates and their scores."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from poseidon_lab.candidates.guards.guarding import Guarding
from poseidon_lab.candidates.proposal import Options, Parts, Proposal
from poseidon_lab.candidates.units import Candidate, Local, Raising, applied
from poseidon_lab.errors import LabError, warn
from poseidon_lab.forks import ProcessLock
from poseidon_lab.inputs.domain import Domain, lost_predicate
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.types import Array
from poseidon_lab.products import pricing as products
from poseidon_lab.progress import progress_bar
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.confirmation.confirmer import Confirmer
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.solve.scoring import NO_FIGURES, Figures, Score, score
from poseidon_lab.study.tracing import local_errors
from poseidon_lab.targets.cpu.program import CpuProgram, device_name
from poseidon_lab.targets.cuda import runtime as cuda
from poseidon_lab.targets.points import KernelStopped, Program
from poseidon_lab.targets.target import checked_target, cpu_program, gpu_program
from poseidon_lab.targets.timing import Timing, batch_size, time_programs
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.poseidon_model import PoseidonPricer

# Positions in the candidates' table, ascending.
Rows: TypeAlias = tuple[int, ...]
# Each with its speed-up over the baseline in the same run.
Timings: TypeAlias = Mapping[Rows, tuple[Timing, float]]
_KEPT_PROGRAMS = 32
# In mean bits. A rewrite this near the best has cured the cancellation, if not compensated every rounding.
_ABOUT_AS_ACCURATE = 1.0


@dataclass(frozen=True, eq=False)
class Scoring:
    """The points that choices are run on, and whether the search saw them too."""

    sample: Sample
    reused: bool
    metric: Metric


@dataclass(eq=False)
class Bench:
    domain: Domain
    target: str
    options: Options
    weights: Any
    atol: float | None
    # None where there is only a profile.
    scoring: Scoring | None
    parts: Parts
    proposal: Proposal
    pricer: Pricer | PoseidonPricer
    # On the scoring sample. These decide the frontier.
    scores: dict[Rows, Score] = field(default_factory=dict)
    # What they rest on, which older study files do not hold; and the figures of the confirmed choices.
    sampled: dict[Rows, Figures] = field(default_factory=dict)
    confirmed: dict[Rows, Figures] = field(default_factory=dict)
    # False in a study from before format 3, whose frontier was found with the costs that it still has.
    prices_guards: bool = True
    # False in a study that was saved with such choices on its frontier, whose points keep their numbers.
    omits_useless: bool = True
    # On the study's target, each with its speed-up over the baseline in the same run.
    timings: dict[Rows, tuple[Timing, float]] = field(default_factory=dict)
    # The choices that `pick` chooses among.
    considered: list[Rows] = field(default_factory=list)
    # Items that a study of format 1 handed out for several rewrites.
    ambiguous_items: list[str] = field(default_factory=list)
    # The rows of typed rewrites that were removed. They stay in the list of candidates, so that no row, no
    # ordinal and no earlier choice changes its meaning.
    removed: frozenset[int] = frozenset()
    # The numberings that have been worked out, which `study.numbering` keeps here.
    compiles: dict[tuple[bool, int], Compile] = field(default_factory=dict)
    # A workbench acts on a thread of its own, and undoes an action that fails. Whatever changes the rows, the
    # picks or the confirmed figures holds this lock, so that no other thread's change is undone with it.
    lock: ProcessLock = field(default_factory=ProcessLock)

    def __getstate__(self) -> dict[str, Any]:
        of_this_machine = ("on_device", "guarding", "_confirmer", "_programs", "_gpu_baseline")
        state = {key: value for key, value in vars(self).items() if key not in of_this_machine}
        return state | {"compiles": {}}

    @property
    def judges_by_runs(self) -> bool:
        return self.scoring is not None and self.options.model == "measured"

    def needed_scoring(self) -> Scoring:
        if self.scoring is None:
            raise LabError(
                "This study has a profile but no points to run. Give inputs with study.with_inputs."
            )
        return self.scoring

    @cached_property
    def on_device(self) -> bool:
        if self.target != "cuda":
            return False
        try:
            cuda.load_cupy()
        except cuda.Absent:
            return False
        except LabError as error:
            warn(f"The CPU stands in for the GPU. {error}", stacklevel=2)
            return False
        return True

    @property
    def scoring_device(self) -> str:
        return self.program(()).device if self.on_device else device_name()

    @cached_property
    def _beside_the_pricer(self) -> float:
        return products.cost_outside_subgraphs(self.pricer, self.proposal.candidates)

    @cached_property
    def baseline_cost(self) -> float:
        return self.pricer.cost([]) + self._beside_the_pricer

    def picks(self, rows: Iterable[int]) -> list[Candidate]:
        return [self.proposal.candidates[row] for row in rows]

    def offered(self, row: int) -> bool:
        """Whether `study.candidates` has this row."""
        return 0 <= row < len(self.proposal.candidates) and row not in self.removed

    @property
    def offered_rows(self) -> Rows:
        return tuple(filter(self.offered, range(len(self.proposal.candidates))))

    def is_typed(self, row: int) -> bool:
        """Whether the row is a rewrite that the user gave, in `add_rewrite` or in what `apply` read."""
        return 0 <= row < len(self.proposal.candidates) and self.proposal.candidates[row].kind == "user"

    @contextmanager
    def restored_on_failure(self) -> Iterator[None]:
        """If the block raises, the rows are as before it, and nothing is known of a row that it added."""
        lists: list[list[Any]] = [self.proposal.candidates, self.proposal.remarks, self.considered]
        figures: list[dict[Any, Any]] = [self.scores, self.sampled, self.confirmed, self.timings]
        caches: list[dict[Any, Any]] = [self._costs, self._errors_by_point, self._programs, self.compiles]
        earlier_lists = [(own, own.copy()) for own in lists]
        earlier_dicts = [(own, own.copy()) for own in figures + caches]
        removed = self.removed
        try:
            yield
        except BaseException:
            self.removed = removed
            for items, earlier_items in earlier_lists:
                items[:] = earlier_items
            for entries, earlier_entries in earlier_dicts:
                for key in entries.keys() - earlier_entries.keys():
                    del entries[key]
                entries.update(earlier_entries)
            raise

    @cached_property
    def _has_product(self) -> bool:
        return any(remark.kind == "product" for remark in self.proposal.remarks)

    @cached_property
    def guarding(self) -> Guarding | None:
        if not self.options.guard:
            return None
        return Guarding(self.domain, self.pricer.profile, self.proposal.units, self._has_product)

    def function(self, rows: Rows, guards: Guards = "branch") -> Function:
        kernel = self.domain.kernel
        if not rows:
            return kernel.body
        if self.guarding and guards != "off":
            return self.guarding.applied(self.picks(rows), guards)
        return applied(kernel.canonical, self.picks(rows), guards)

    def relative_cost(self, rows: Rows) -> float:
        if rows not in self._costs:
            picks = self.picks(rows)
            if isinstance(self.pricer, Pricer):
                cost = self.pricer.cost(
                    products.elementwise(picks), self.guarding if self.prices_guards else None
                )
            else:
                cost = self.pricer.cost(products.elementwise(picks))
            cost += self._beside_the_pricer
            cost += sum(products.cost_delta(self.pricer, change) for change in products.raisings(picks))
            self._costs[rows] = cost / self.baseline_cost if self.baseline_cost else 1.0
        return self._costs[rows]

    @cached_property
    def _costs(self) -> dict[Rows, float]:
        return {}

    @cached_property
    def local_errors(self) -> dict[Value, float]:
        return local_errors(self.pricer.function, self.scoring.sample.points) if self.scoring else {}

    @cached_property
    def _programs(self) -> dict[tuple[Rows, str, bool], Program]:
        return {}

    def program(self, rows: Rows, target: str | None = None, guard: bool = True) -> Program:
        key = rows, checked_target(target or self.target), guard
        if not (program := self._programs.pop(key, None)):
            function = self.function(rows, "branch" if guard else "off")
            if key[1] == "cuda":
                program = self._gpu_program(function)
            elif rows and isinstance(self.pricer, Pricer):
                speculative = self.pricer.speculative(self.function(rows, "expect" if guard else "off"))
                program = cpu_program(function, speculative)
            else:
                program = cpu_program(function)
        self._programs[key] = program
        if len(self._programs) > _KEPT_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        return program

    def _gpu_program(self, function: Function) -> Program:
        """The kernel decides how it is launched, so that the baseline and every pick are launched alike."""
        imported = self.domain.kernel.imported
        return gpu_program(function, imported.launch if imported else None, self._has_product)

    def measure(self, wanted: Iterable[Rows], target: str | None = None) -> dict[Rows, tuple[Timing, float]]:
        """Time these and the baseline. A CPU's speed drifts with its load, so there they all take turns."""
        points = self.needed_scoring().sample.points
        listed = list(dict.fromkeys([(), *wanted]))
        programs = [self.program(rows, target) for rows in progress_bar(listed, "Compiling", False)]
        if (target or self.target) == "cuda":
            count, baseline = self._gpu_baseline
            timings = [baseline, *time_programs(programs[1:], points, count)]
        else:
            timings = time_programs(programs, points, batch_size(programs[0], points))
        found = {rows: (own, timings[0].median / own.median) for rows, own in zip(listed, timings)}
        if target in (None, self.target):
            with self.lock:
                self.timings |= found
        return found

    @cached_property
    def _gpu_baseline(self) -> tuple[int, Timing]:
        """How many points every choice is timed on, and the baseline's time on them."""
        points = self.needed_scoring().sample.points
        program = self.program((), "cuda")
        count = batch_size(program, points)
        return count, time_programs([program], points, count)[0]

    def predicted_error(self, rows: Rows, confidence: float | None = None) -> float:
        picks = self.picks(rows)
        if not all(isinstance(pick.change, Local | Raising) for pick in picks):
            return math.nan
        error = products.error(self.pricer, picks, confidence)
        return min(1.0, error) if self.options.model == "measured" else error

    def judged_error(self, rows: Rows, confidence: float | None = None) -> float:
        """What `tau` is compared with."""
        if not self.judges_by_runs:
            return self.predicted_error(rows, confidence)
        if confidence is None:
            return self.score(rows).relative
        if rows not in self._errors_by_point:
            self._run(rows)
        return products.at_confidence(self._errors_by_point[rows], confidence)

    def score(self, rows: Rows) -> Score:
        """Raises KernelStopped if the picks make a loop run on, or an index leave its array."""
        if self.scoring is None:
            return NO_FIGURES.score
        if rows not in self.scores:
            self._run(rows)
        return self.scores[rows]

    @cached_property
    def _errors_by_point(self) -> dict[Rows, Array]:
        return {}

    def _scored_program(self, rows: Rows, guards: Guards = "branch") -> Program:
        function = self.function(rows, guards)
        return self._gpu_program(function) if self.on_device else CpuProgram(function, optimize=False)

    def _run(self, rows: Rows) -> None:
        scoring = self.needed_scoring()
        figures, self._errors_by_point[rows] = score(
            self._scored_program(rows), scoring.sample, scoring.metric
        )
        self.sampled[rows] = replace(figures, score=self.scores.setdefault(rows, figures.score))

    def error_without_guards(self, rows: Rows) -> float:
        """The mean relative error on the scoring sample; 1 if the choice then stops, or never ends."""
        scoring = self.needed_scoring()
        try:
            return score(self._scored_program(rows, "off"), scoring.sample, scoring.metric)[0].score.relative
        except KernelStopped:
            return 1.0

    def figures(self, rows: Rows) -> Figures:
        """The best that are known: the confirmed ones, or else those on the scoring sample."""
        if self.scoring is None:
            return NO_FIGURES
        if rows not in self.sampled:
            self._run(rows)
        return self.confirmed.get(rows, self.sampled[rows])

    def confirm(self, rows: Rows) -> None:
        with self.lock:
            if rows not in self.confirmed and self._confirmer:
                program = self._scored_program(rows)
                self.confirmed[rows] = self._confirmer.confirmed(program, self.figures(rows))

    def worst_at_hard_points(self, rows: Rows) -> float:
        """In ULPs. Confirming a choice finds at least as many, and takes far longer."""
        if rows in self.confirmed or not self._confirmer:
            return self.figures(rows).score.max_ulp
        errors = self._confirmer.attack.at_hard_points(self._scored_program(rows))
        return float(errors.ulps.max()) if errors else 0.0

    @cached_property
    def _confirmer(self) -> Confirmer | None:
        """None where no new points can be drawn, and for a matrix product, whose elements are its evidence."""
        scoring = self.scoring
        if scoring is None or scoring.metric.normwise or self.domain.where is lost_predicate:
            return None
        sample, metric, profile = scoring.sample, scoring.metric, self.pricer.profile
        return Confirmer(self.domain, sample, metric, profile, self.options.seed, self._accurate_rewrites)

    def _accurate_rewrites(self) -> list[Function]:
        """The scored choices that only rewrite, and have about the fewest bits of error of those."""
        plain = [rows for rows in self.considered if all(p.kind == "algebraic" for p in self.picks(rows))]
        least = min(self.score(rows).bits for rows in plain)
        accurate = [rows for rows in plain if rows and self.score(rows).bits <= least + _ABOUT_AS_ACCURATE]
        return [applied(self.domain.kernel.canonical, self.picks(rows)) for rows in accurate]
