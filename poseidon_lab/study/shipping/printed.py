"""Judges printed text by running it: either it gives the JIT's bits, or it gets figures of its own.

    printed = defined(text, "root")
    verdict = judge(state, picks, printed, on_columns=True)
    header = verdict.notes(why="NumPy has no fma").lines()

The callable is called as the user's function is. `calls.printed_program` has the details.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.printed_program import PrintedProgram
from poseidon_lab.calls.running import OutOfTime
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.emit.notes import Notes
from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir.types import Array, convert
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.solve.intervals import sample_interval
from poseidon_lab.solve.scoring import STEPS_FACTOR, Errors, Figures, Score, errors_at, errors_of
from poseidon_lab.study.shipping.notes import error_text, evidence_text, notes_for
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.points import KernelStopped, Points, Program, execute

# The callable may run this long in all. The scoring points take it a second or two, so only an endless loop or a
# scalar loop over a large call gets there.
_SECONDS = 20.0
# Points are run in batches that grow by this factor, so that the finished ones count if the time runs out.
_BATCH_GROWTH = 8
# Printed code is much worse than the choice if its mean error is this many times as large, and over a rounding or two.
_MUCH_WORSE = 4
_HARMLESS_ROUNDOFFS = 4
# Its worst point is much worse if that has this many times the ULPs, which is three more digits lost.
_MUCH_WORSE_AT_WORST = 1000


@dataclass(frozen=True, eq=False)
class Verdict:
    """What running printed text showed."""

    state: StudyState
    picks: Picks
    guard: bool
    # Whether every result had the JIT's bits, at all the points that were tried.
    same_bits: bool
    # These are the figures of the printed text, and those of the JIT on the same points.
    figures: Figures
    of_choice: Figures
    # This is the first exception that the text raised, or nothing. Such a point counts as wrong in every digit.
    raised: str = ""
    # Whether the bits were also compared on the real calls, where the points are small windows of those.
    is_same_at_full_size: bool = False

    @property
    def roundoff(self) -> float:
        """The relative error of one rounding in the narrowest of the results' formats."""
        types = self.state.runs.needed_scoring().metric.types
        return max((type_.format.unit_roundoff for type_ in types if type_.is_float), default=0.0)

    @property
    def is_much_worse(self) -> bool:
        """Whether the text loses what the choice was picked for: in the mean, at its worst point, or by failing."""
        if self.same_bits:
            return False
        ours = self.figures.score
        theirs = self.of_choice.score
        return (
            ours.relative > max(_MUCH_WORSE * theirs.relative, _HARMLESS_ROUNDOFFS * self.roundoff)
            or ours.max_ulp > _MUCH_WORSE_AT_WORST * max(theirs.max_ulp, 1)
            or bool(self.figures.failure and not self.of_choice.failure)
        )

    def notes(self, why: str = "") -> Notes:
        """Return the notes for the text. `why` is a clause on why its bits may differ, such as "NumPy has no fma"."""
        notes = notes_for(self.state, self.picks, self.guard)
        at_full_size = bool(self.figures.worst_at_full_size)
        if self.same_bits:
            count = self.figures.points
            where = (
                "the explored calls" if self.is_same_at_full_size else f"{count:,} point{'s' * (count != 1)}"
            )
            sentence = f"This text was run, and gave the bits of the compiled choice on {where}."
            return replace(notes, evidence=f"{notes.evidence} {sentence}")
        cause = f", since {why}" if why else ""
        sentences = [
            evidence_text(self.state, self.figures.points, at_full_size=at_full_size),
            f"These are the figures of this very text. Its bits differ from the compiled choice's{cause}.",
            f"On the same inputs that has {error_text(self.of_choice.score)}.",
        ]
        if self.figures.failure:
            sentences.append(f"This text fails at {self.figures.failure}, where the exact value is finite.")
        return replace(notes, error=error_text(self.figures.score), evidence=" ".join(sentences))

    def warn_if_much_worse(self, what: str, advice: str, stacklevel: int) -> None:
        """Issue a LabWarning about `what`, such as "The NumPy source". `stacklevel` counts from the caller."""
        if not self.is_much_worse:
            return
        message = (
            f"{what} is much less accurate than the choice: it has {error_text(self.figures.score)}, "
            f"and the choice {error_text(self.of_choice.score)}."
        )
        if self.raised:
            message += f" It raises {self.raised}."
        warn(f"{message} {advice}", stacklevel=stacklevel + 1)


def defined(text: str, name: str) -> Callable[..., Any]:
    """Run printed text as a module of its own, and return its function of this name."""
    namespace: dict[str, Any] = {"__name__": "printed"}
    exec(compile(text, "<printed>", "exec"), namespace)
    function: Callable[..., Any] = namespace[name]
    return function


def judge(
    state: StudyState,
    picks: Picks,
    printed: Callable[..., Any],
    *,
    guard: bool = True,
    on_columns: bool = False,
    as_kernel: bool = False,
    thorough: bool = True,
    seconds: float = _SECONDS,
) -> Verdict:
    """Run the callable on the scoring points and at the known worst ones, beside the JIT and the exact values.

    With `on_columns` it gets whole arrays of points where the kernel allows, and otherwise one point at a time. With
    `as_kernel` it takes the kernel's own parameters, made arrays too, however the user's function is called. For the
    original of a method, `printed` takes `self` first.

    If the choice is confirmed and `thorough` is set, the text is also attacked for its own worst point, or run on the
    real calls where those are large. Raise a LabError if the study has no points, or the text runs at none of them.
    """
    runs = state.runs
    scoring = runs.needed_scoring()
    kernel = state.request.kernel
    origin = None if as_kernel else origin_of(kernel)
    text = PrintedProgram(
        printed,
        kernel.body,
        origin.interface if origin else None,
        on_columns=on_columns,
        takes_made_arrays=as_kernel,
        seconds=seconds,
    )
    jit = runs.programs.for_scoring(picks, guard=guard)
    trial = _Trial(text, jit, scoring.metric, STEPS_FACTOR * scoring.sample.steps)
    trial.run_sample(scoring.sample.points, scoring.sample.exact.values, in_batches=not on_columns)
    if not trial.ours or (text.first_error and trial.ours[0].fails.all()):
        reason = f"it raises {text.first_error}" if text.first_error else "it takes too long"
        raise LabError(f"The printed {kernel.name} could not be run on the study's inputs: {reason}.")

    is_thorough = thorough and picks in runs.measured.confirmed
    try:
        _try_known_worst(trial, state, picks)
        if is_thorough and not trial.same_bits:
            _attack(trial, state)
    except OutOfTime:
        pass
    figures, of_choice = trial.figures()
    verdict = Verdict(state, picks, guard, trial.same_bits, figures, of_choice, text.first_error)
    return _at_full_size(verdict, text) if is_thorough else verdict


class _Trial:
    """Runs the text and the JIT on the same points, and gathers the errors of both. The sample's come first."""

    def __init__(self, text: Program, jit: Program, metric: Metric, steps: int) -> None:
        self.text = text
        self.jit = jit
        self.metric = metric
        self.steps = steps
        self.same_bits = True
        self.ours: list[Errors] = []
        self.theirs: list[Errors] = []

    def run_sample(self, points: Points, exact: Array, *, in_batches: bool) -> None:
        """Run as many of the points as there is time for."""
        size = _BATCH_GROWTH if in_batches or self.text.function.buffers else points.count
        batches = []
        done = 0
        try:
            while done < points.count:
                batches.append(execute(self.text, points.take(slice(done, done + size))))
                done = min(done + size, points.count)
                size *= _BATCH_GROWTH
        except OutOfTime:
            pass
        if batches:
            outputs = [np.vstack(parts) for parts in zip(*batches)]
            self._add(outputs, points.take(slice(done)), exact[:done])

    def run(self, points: Points, exact: Array) -> None:
        self._add(execute(self.text, points), points, exact)

    def _add(self, outputs: list[Array], points: Points, exact: Array) -> None:
        self.ours.append(errors_of(outputs, points, exact, self.metric))
        try:
            expected = execute(self.jit, points, self.steps)
        except KernelStopped:
            self.same_bits = False
            self.theirs.append(errors_at(self.jit, points, exact, self.metric, self.steps))
            return
        self.same_bits &= _have_same_bits(outputs, expected, self.metric)
        self.theirs.append(errors_of(expected, points, exact, self.metric))

    def figures(self) -> tuple[Figures, Figures]:
        """Return the figures of the text and of the JIT: the means on the sample, and the worst of all points."""
        return _figures_of(self.ours, self.metric), _figures_of(self.theirs, self.metric)


def _figures_of(evidence: list[Errors], metric: Metric) -> Figures:
    sample = evidence[0]
    worst = max((errors.worst(metric) for errors in evidence), key=lambda point: point.ulps)
    return Figures(
        score=Score(float(sample.relative.mean()), float(sample.bits.mean()), worst.ulps),
        points=sample.points.count,
        interval=sample_interval(sample.relative),
        worst=worst,
        failure=next((errors.failure for errors in evidence if errors.failure), ""),
    )


def _have_same_bits(outputs: list[Array], expected: list[Array], metric: Metric) -> bool:
    """Compare results in their types as written. The two zeros differ, and all NaNs are alike."""
    for ours, theirs, type_ in zip(outputs, expected, metric.types):
        ours = convert(ours, type_)
        theirs = convert(theirs, type_)
        is_same = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs))
        if not np.all(is_same | (np.isnan(ours) & np.isnan(theirs))):
            return False
    return True


def _try_known_worst(trial: _Trial, state: StudyState, picks: Picks) -> None:
    """Run the points at which confirming found the choice and the baseline to be worst."""
    runs = state.runs
    for each in dict.fromkeys([picks, ()]):
        figures = runs.measured.confirmed.get(each)
        if figures is None or figures.worst is None:
            continue
        point = figures.worst.point
        exact = runs.make_sampler(runs.domain).reference.certify(point, trial.steps).values
        if np.isfinite(exact).all():
            trial.run(point, exact)


def _attack(trial: _Trial, state: StudyState) -> None:
    """Search for the text's own worst point, and run the JIT there too."""
    attack = None if state.request.domain.surrogate else state.runs.attack(state.findings.considered)
    if attack is None:
        return
    found = list(trial.ours)
    if at_hard_points := attack.at_hard_points(trial.text):
        found.append(at_hard_points)
    found += attack.climb(trial.text, found)
    worst = max((errors.worst(trial.metric) for errors in found), key=lambda point: point.ulps)
    trial.run(worst.point, attack.sampler.reference.certify(worst.point, trial.steps).values)


def _at_full_size(verdict: Verdict, text: Program) -> Verdict:
    """Return the verdict on the real calls, if the study has large ones and the text is quick enough for them."""
    state = verdict.state
    surrogate = state.request.domain.surrogate
    if surrogate is None or surrogate.calls is None or surrogate.reduced_to:
        return verdict
    runs = state.runs
    jit = runs.programs.optimized(verdict.picks, runs.programs.scoring_target, guard=verdict.guard)
    metric = runs.needed_scoring().metric
    considered = state.findings.considered
    try:
        if verdict.same_bits:
            if _have_same_bits(execute(text, surrogate.calls), execute(jit, surrogate.calls), metric):
                return replace(verdict, is_same_at_full_size=True)
            verdict = replace(verdict, same_bits=False)
        figures = runs.at_full_size(text, verdict.figures, considered)
    except (OutOfTime, KernelStopped):
        return verdict
    if not figures.worst_at_full_size:
        return verdict
    return replace(verdict, figures=figures, of_choice=runs.at_full_size(jit, verdict.of_choice, considered))
