"""Compiles a patched C text with the lab's own front end, and runs it beside the choice."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm.rereading import with_text
from poseidon_lab.inputs.anywhere import anywhere
from poseidon_lab.ir.axes import with_axes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.patches.c.draft import Draft
from poseidon_lab.patches.c.tokens import CannotPatch
from poseidon_lab.solve.scoring import STEPS_FACTOR, Figures, score
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.points import KernelStopped, Points, Program, execute_where_possible
from poseidon_lab.targets.registry import target_named

_OUTSIDE_POINTS = 512
_OUTSIDE_STREAM = 17
# A text whose bits differ is as good as the choice if its mean errors are within these margins.
_MORE_BITS = 0.25
_MORE_RELATIVE = 1.25
# Its worst point may be this many times as bad, since that is one sample of a long tail.
_MORE_AT_WORST = 8
# Outside the ranges, a result is beyond doubt where the choice and the baseline agree this well, and the text must
# then come this near.
_AGREEMENT = 1e-6
_NEAR = 1e-3
# Exact values are worked out for at most this many points at which it does not.
_MOST_DOUBTS = 64


@dataclass(frozen=True, eq=False)
class Trial:
    """What running a text showed."""

    has_same_bits: bool
    has_same_bits_outside: bool
    figures: Figures


class Trials:
    """Runs texts for one choice. Raise a LabError if the study has no points."""

    def __init__(self, state: StudyState, picks: Picks) -> None:
        self._state = state
        self._picks = picks
        self._scoring = state.runs.needed_scoring()
        self._steps = STEPS_FACTOR * self._scoring.sample.steps
        self._choice = self._compiled(state.versions.function(picks))
        self.figures, _ = score(self._choice, self._scoring.sample, self._scoring.metric)
        self._expected = self._results(self._choice, self._scoring.sample.points)

    @cached_property
    def _outside(self) -> Points:
        """Points of any size and sign. In half of them, the integers that were explored are smaller too."""
        body = self._state.request.kernel.body
        rng = np.random.default_rng([self._state.request.options.run.seed, _OUTSIDE_STREAM])
        points = anywhere(body, self._scoring.sample.points, _OUTSIDE_POINTS, rng)
        arrays = dict(points.arrays)
        for param in body.params:
            if not param.rank and not param.type.is_float:
                old = points.column(param.name)
                smaller = np.rint(old * rng.random(len(old))).astype(old.dtype)
                arrays[param.name] = np.where(np.arange(len(old)) % 2, smaller, old)
        return Points(points.count, arrays)

    @cached_property
    def _expected_outside(self) -> tuple[Array, Array]:
        """The results of the choice and of the baseline at those points."""
        baseline = self._compiled(self._state.request.kernel.body)
        return self._results(self._choice, self._outside), self._results(baseline, self._outside)

    def _compiled(self, function: Function) -> Program:
        return target_named("cpu").compile_for_scoring(function)

    def _results(self, program: Program, points: Points) -> Array:
        """Return a row of results for each point. It is NaN where the program stops."""
        rows, outputs = execute_where_possible(program, points, self._steps)
        results = np.full((points.count, sum(output.shape[1] for output in outputs)), np.nan)
        results[rows] = np.hstack(outputs)
        return results

    def run(self, draft: Draft, flags: Sequence[str] = (), like: Function | None = None) -> Trial:
        """Compile the draft with the study's flags and then these. Raise CannotPatch if it is worse than the choice.

        With `like`, the function that it was made from, it is also tried outside the explored ranges.
        """
        source = draft.source
        try:
            body = with_text(source.imported, source.file, draft.for_trial.data(), flags).body
        except LabError as error:
            message = re.search(r"error: (.*)", str(error))
            raise CannotPatch(f"the new text cannot be read ({message[1] if message else error})") from None
        return self.run_body(body, like)

    def run_body(self, body: Function, like: Function | None) -> Trial:
        """Do the same for the kernel that was read from a text."""
        program = self._compiled(self._with_same_parameters(body))
        scoring = self._scoring
        has_same_bits = _are_same(self._results(program, scoring.sample.points), self._expected).all()
        figures = self.figures
        if not has_same_bits:
            try:
                figures, _ = score(program, scoring.sample, scoring.metric)
            except KernelStopped:
                raise CannotPatch("the new text stops at one of the study's points") from None
            self._require_as_good(figures)
        is_same_outside = like is not None and self._try_outside(program, like)
        return Trial(bool(has_same_bits), is_same_outside, figures)

    def _with_same_parameters(self, body: Function) -> Function:
        """Return the text's kernel as one that takes the study's points."""
        original = self._state.request.kernel.body
        body = with_axes(body, {param.name: param.rank for param in original.params})
        described = [
            [(param.type, param.rank, param.written) for param in function.params]
            for function in (body, original)
        ]
        if described[0] != described[1] or body.results != original.results:
            raise CannotPatch("the new text does not read and write the same arguments and globals")
        params = [replace(new, name=old.name) for new, old in zip(body.params, original.params)]
        return replace(body, params=tuple(params))

    def _require_as_good(self, figures: Figures) -> None:
        ours = figures.score
        theirs = self.figures.score
        types = self._scoring.metric.types
        roundoff = max((type_.format.unit_roundoff for type_ in types if type_.is_float), default=0.0)
        if (
            ours.bits > theirs.bits + _MORE_BITS
            or ours.relative > _MORE_RELATIVE * theirs.relative + roundoff / 2
            or ours.max_ulp > _MORE_AT_WORST * max(theirs.max_ulp, 1)
            or (figures.failure and not self.figures.failure)
        ):
            raise CannotPatch(
                f"the new text has {ours.bits:.2f} bits of error and at worst {ours.max_ulp:.3g} ULPs, "
                f"where the choice has {theirs.bits:.2f} and {theirs.max_ulp:.3g}"
            )

    def _try_outside(self, program: Program, like: Function) -> bool:
        """Return whether the text has the choice's bits outside the ranges. Raise if it is wrong or fails there."""
        results = self._results(program, self._outside)
        of_choice, of_baseline = self._expected_outside
        is_same = _are_same(results, of_choice)
        if is_same.all():
            return True
        is_intended = is_same | _are_same(results, of_baseline)
        is_intended |= _are_same(results, self._results(self._compiled(like), self._outside))
        with np.errstate(all="ignore"):
            is_settled = np.abs(of_choice - of_baseline) <= _AGREEMENT * np.abs(of_baseline)
            is_far = ~(np.abs(results - of_baseline) <= _NEAR * np.abs(of_baseline))
        fails = np.isfinite(of_choice) & np.isfinite(of_baseline) & ~np.isfinite(results)
        is_doubtful = is_settled & is_far & ~is_intended
        rows = np.flatnonzero(is_doubtful.any(axis=1))[:_MOST_DOUBTS]
        if len(rows):
            # Both may have lost every digit, as to an underflow, where the text has not.
            runs = self._state.runs
            exact = (
                runs.make_sampler(runs.domain).reference.certify(self._outside.take(rows), self._steps).values
            )
            with np.errstate(all="ignore"):
                is_doubtful[rows] &= np.abs(of_baseline[rows] - exact) <= _NEAR * np.abs(exact)
        is_wrong = (fails | is_doubtful).any(axis=1)
        if is_wrong.any():
            point = self._outside.describe(int(is_wrong.argmax()))
            raise CannotPatch(f"the new text differs from both the choice and the original at {point}")
        return False


def _are_same(first: Array, second: Array) -> Array:
    """Say for each result whether its bits agree. All NaNs are alike."""
    is_equal = (first == second) & (np.signbit(first) == np.signbit(second))
    is_same: Array = is_equal | (np.isnan(first) & np.isnan(second))
    return is_same
