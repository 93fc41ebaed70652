"""Runs choices on the scoring points, and remembers every figure that was measured."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poseidon_lab.candidates.applying import applied
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError
from poseidon_lab.forks import ProcessLock
from poseidon_lab.inputs.domain import Domain, lost_predicate
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.progress import progress_bar
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.confirmation.attack import Attack
from poseidon_lab.solve.confirmation.confirmer import Confirmer
from poseidon_lab.solve.confirmation.full_size import FullSize
from poseidon_lab.solve.programs import Programs
from poseidon_lab.solve.scoring import NO_FIGURES, Figures, Score, score
from poseidon_lab.targets.points import KernelStopped, Points, Program
from poseidon_lab.targets.target import Target
from poseidon_lab.targets.timing import STREAMED_ELEMENTS, Timing, most_points

# In mean bits. A rewrite this near the best has cured the cancellation, if not compensated every rounding.
_ABOUT_AS_ACCURATE = 1.0


@dataclass(frozen=True, eq=False)
class Scoring:
    """The points that choices are run on."""

    sample: Sample
    # Whether the search saw them too, for lack of data or of time.
    reused: bool
    metric: Metric


@dataclass
class Measurements:
    """The figures that a saved study keeps, so that it opens without running anything."""

    # On the scoring sample. These decide the frontier.
    scores: dict[Picks, Score] = field(default_factory=dict)
    # The same with what they rest on, which a study file from before format 3 lacks.
    sampled: dict[Picks, Figures] = field(default_factory=dict)
    confirmed: dict[Picks, Figures] = field(default_factory=dict)
    # On the study's own target.
    timings: dict[Picks, Timing] = field(default_factory=dict)
    # These choices were timed in this process. A saved or pickled study has none.
    timed_here: frozenset[Picks] = frozenset()

    def copy(self) -> "Measurements":
        return Measurements(
            dict(self.scores), dict(self.sampled), dict(self.confirmed), dict(self.timings), self.timed_here
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"timed_here": frozenset()}


@dataclass(eq=False)
class Runs:
    """A cache: each figure is measured when it is first asked for.

    A method that runs a choice raises KernelStopped if the picks make a loop run on, or an index leave its array.
    """

    programs: Programs
    domain: Domain
    # None where there is only a profile. Every figure is then NaN.
    scoring: Scoring | None
    seed: int
    # Makes a fresh sampler, for the further points that confirmation needs.
    make_sampler: Callable[[Domain], Sampler]
    measured: Measurements = field(default_factory=Measurements)
    # A workbench acts on a thread of its own, and undoes an action that fails. Whatever changes a study holds this
    # lock, so that no other thread's change is undone with it.
    lock: ProcessLock = field(default_factory=ProcessLock)
    _errors_by_point: dict[Picks, Array] = field(default_factory=dict, init=False)
    _confirmer: Confirmer | None = field(default=None, init=False)
    _full_size: FullSize | None = field(default=None, init=False)
    # The choices that the confirmer may take an accurate form of the kernel from.
    _considered: Sequence[Picks] = field(default=(), init=False)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the confirmers, which hold compiled code and millions of numbers."""
        return vars(self) | {"_confirmer": None, "_full_size": None}

    def needed_scoring(self) -> Scoring:
        """Return the scoring points, or raise a LabError if the study has only a profile."""
        if self.scoring is None:
            raise LabError(
                "This study has a profile but no points to run. Give inputs with study.with_inputs."
            )
        return self.scoring

    def score(self, picks: Picks) -> Score:
        """Return the score on the scoring sample, which is the same for all choices and so can rank them."""
        if self.scoring is None:
            return NO_FIGURES.score
        if picks not in self.measured.scores:
            self._run(picks)
        return self.measured.scores[picks]

    def best_score(self, picks: Picks) -> Score:
        """Return the confirmed score if there is one, and otherwise that on the scoring sample."""
        confirmed = self.measured.confirmed.get(picks)
        return confirmed.score if confirmed else self.score(picks)

    def figures(self, picks: Picks) -> Figures:
        """Return `best_score` with what it rests on."""
        if self.scoring is None:
            return NO_FIGURES
        if picks not in self.measured.sampled:
            self._run(picks)
        return self.measured.confirmed.get(picks, self.measured.sampled[picks])

    def errors_by_point(self, picks: Picks) -> Array:
        """Return the relative error at each scoring point."""
        if picks not in self._errors_by_point:
            self._run(picks)
        return self._errors_by_point[picks]

    def _run(self, picks: Picks) -> None:
        """Compile the choice, run it on the scoring sample, and remember its figures."""
        scoring = self.needed_scoring()
        figures, errors = score(self.programs.for_scoring(picks), scoring.sample, scoring.metric)
        self.remember_run(picks, figures, errors)

    def remember_run(self, picks: Picks, figures: Figures, errors: Array) -> None:
        self._errors_by_point[picks] = errors
        # A score from a saved study stands, since its frontier rests on it, though another libm may differ.
        known = self.measured.scores.setdefault(picks, figures.score)
        self.measured.sampled[picks] = replace(figures, score=known)

    def error_interval(self, picks: Picks) -> tuple[float, float]:
        """Return a 95% interval for the mean relative error."""
        if self.domain.rows == 1 and not self.domain.surrogate:
            # With nothing but constants, one point is all that there is.
            error = self.best_score(picks).relative
            return error, error
        return self.figures(picks).interval

    def describe_worst(self, picks: Picks) -> str:
        """Return the worst input in words, such as "b=1e10, k=2.0", or nothing if there is only a profile."""
        figures = self.figures(picks)
        worst = figures.worst
        if worst is None or figures.worst_at_full_size:
            return figures.worst_at_full_size
        arrays = worst.point.arrays
        inputs = {name: arrays[name] for name in arrays if name not in self.domain.output_shapes}
        text = Points(1, inputs).describe(0)
        return text if worst.output == "result" else f"{text}, in {worst.output}"

    def error_without_guards(self, picks: Picks) -> float:
        """Return the mean relative error on the scoring sample, or 1 if the choice then stops or never ends."""
        scoring = self.needed_scoring()
        try:
            figures, _ = score(self.programs.for_scoring(picks, guard=False), scoring.sample, scoring.metric)
        except KernelStopped:
            return 1.0
        return figures.score.relative

    def time(self, choices: Iterable[Picks], target: Target, *, briefly: bool = False) -> dict[Picks, Timing]:
        """Time the choices and the baseline. Only timings on the study's own target are remembered."""
        changed = [picks for picks in dict.fromkeys(choices) if picks]
        compiling = progress_bar(changed, "Compiling", show=False)
        programs = [self.programs.optimized(picks, target) for picks in compiling]
        timings = self.programs.time(programs, target, self.timed_points(), briefly=briefly)
        timed = {
            picks: replace(
                timing,
                device=timing.device + self._caveat_on_size(),
                speedup_over_baseline=timings[0].median / timing.median,
            )
            for picks, timing in zip([(), *changed], timings)
        }
        self.remember_timings(timed, target)
        return timed

    def timed_points(self) -> Points:
        """Return the points to time on: the real calls where those are large, and otherwise the scoring points."""
        if self.domain.surrogate and self.domain.surrogate.calls:
            return self.domain.surrogate.calls
        points = self.needed_scoring().sample.points
        count = most_points(points, STREAMED_ELEMENTS)
        if self.domain.rows is not None or count <= points.count:
            return points
        # A processor would learn the branches of a few thousand points that come again and again in one order.
        return points.take(np.random.default_rng(self.seed).integers(points.count, size=count))

    def _caveat_on_size(self) -> str:
        """Return the words that follow the device in a timing, if that is not of the user's own large calls."""
        surrogate = self.domain.surrogate
        if surrogate and surrogate.calls is None:
            return ", on small windows"
        if surrogate and surrogate.reduced_to:
            return ", on smaller calls"
        return ""

    def remember_timings(self, timed: dict[Picks, Timing], target: Target) -> None:
        """Keep the timings. Stored ones of another machine are dropped, since no table may mix two machines."""
        if target != self.programs.target:
            return
        devices = {timing.device for timing in timed.values()}
        with self.lock:
            kept = {
                picks: timing
                for picks, timing in self.measured.timings.items()
                if picks in self.timed_here or timing.device in devices
            }
            self.measured.timings = kept | timed
            self.measured.timed_here = self.measured.timed_here.union(timed)

    @property
    def timed_here(self) -> Set[Picks]:
        """The choices whose timings were made in this process, and not read from a file."""
        return self.measured.timed_here

    def confirm(self, picks: Picks, considered: Sequence[Picks]) -> None:
        """Measure the choice on many more points, and attack it. `considered` are all the choices that were tried."""
        with self.lock:
            if picks in self.measured.confirmed:
                return
            if self.domain.surrogate:
                self._confirm_at_full_size(picks, considered)
            elif confirmer := self._get_confirmer(considered):
                program = self.programs.for_scoring(picks)
                self.measured.confirmed[picks] = confirmer.confirmed(program, self.figures(picks))

    def _confirm_at_full_size(self, picks: Picks, considered: Sequence[Picks]) -> None:
        """Measure the choice on the real calls, unless the study was stored without them."""
        surrogate = self.domain.surrogate
        scoring = self.scoring
        if scoring is None or surrogate is None or surrogate.calls is None:
            return
        figures = self.figures(picks)
        # Windows of data are all in the sample already, but more can be drawn from distributions.
        if self.domain.rows is None and (confirmer := self._get_confirmer(considered)):
            figures = confirmer.confirmed(self.programs.for_scoring(picks), figures)
        program = self.programs.optimized(picks, self.programs.scoring_target)
        self.measured.confirmed[picks] = self.at_full_size(program, figures, considered)

    def at_full_size(self, program: Program, small: Figures, considered: Sequence[Picks]) -> Figures:
        """Return a program's figures on the real calls, which the study must hold, given those on the windows."""
        surrogate = self.domain.surrogate
        scoring = self.needed_scoring()
        assert surrogate and surrogate.calls
        if self._full_size is None:
            self._full_size = FullSize(
                self.domain.kernel.body,
                surrogate.calls,
                scoring.sample,
                scoring.metric,
                rewritten=lambda: self._accurate_rewrites(considered),
            )
        return self._full_size.confirmed(program, small, has_every_call=surrogate.has_every_call)

    def attack(self, considered: Sequence[Picks]) -> Attack | None:
        """Return what searches for a program's worst point, or None if choices cannot be confirmed."""
        confirmer = self._get_confirmer(considered)
        return confirmer.attack if confirmer else None

    def worst_at_hard_points(self, picks: Picks, considered: Sequence[Picks]) -> float:
        """Return the most ULPs at the edges of the ranges. Confirming finds at least as many, but takes far longer."""
        confirmer = None if picks in self.measured.confirmed else self._get_confirmer(considered)
        if confirmer is None:
            return self.figures(picks).score.max_ulp
        errors = confirmer.attack.at_hard_points(self.programs.for_scoring(picks))
        return float(errors.ulps.max()) if errors else 0.0

    def _get_confirmer(self, considered: Sequence[Picks]) -> Confirmer | None:
        """Return the study's one confirmer, or None if choices cannot be confirmed.

        That is so where no new points can be drawn, and for a matrix product, whose many elements are its evidence.
        """
        scoring = self.scoring
        if scoring is None or scoring.metric.normwise or self.domain.where is lost_predicate:
            return None
        if self._confirmer is None:
            self._confirmer = Confirmer(
                self.make_sampler(self.domain),
                scoring.sample,
                scoring.metric,
                self.programs.versions.profile,
                self.seed,
                rewritten=lambda: self._accurate_rewrites(self._considered),
            )
        self._considered = considered
        return self._confirmer

    def _accurate_rewrites(self, considered: Sequence[Picks]) -> list[Function]:
        """Return the choices that are only algebraic rewrites, and have about the fewest bits of error of those."""
        algebraic = [picks for picks in considered if all(pick.is_algebraic for pick in picks)]
        limit = min(self.score(picks).bits for picks in algebraic) + _ABOUT_AS_ACCURATE
        accurate = [picks for picks in algebraic if picks and self.score(picks).bits <= limit]
        return [applied(self.domain.kernel.canonical, picks) for picks in accurate]
