"""Finds out whether a choice keeps its promise without the guards round the whole kernel.

Those guards test each result, and hold a second copy of the kernel as written. They are needless if leaving them out
changes nothing for the worse. Both versions are run on many points from all over the floats, and exact values judge
the points at which they differ. This is a test and no proof.
"""

from functools import cached_property

import numpy as np

from poseidon_lab.candidates.candidate import Picks, may_be_a_cure, unguarded_copies
from poseidon_lab.inputs.anywhere import anywhere
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling.profile import visits_per_call
from poseidon_lab.reference.exact import Reference
from poseidon_lab.solve.runs import Runs
from poseidon_lab.solve.scoring import STEPS_FACTOR, errors_of
from poseidon_lab.targets.points import Points, concatenate, execute_where_possible

# The points may take this many instructions in all, which is a fraction of a second, within these counts.
_INSTRUCTIONS = 2**25
_MOST_POINTS = 2**17
# Fewer points than this show too little, and the guards stay.
_FEWEST_POINTS = 2**9
# The points may hold this many numbers.
_MOST_ELEMENTS = 2**20
# This many of the points at which the versions differ get exact values, with this many instructions in Arb.
_JUDGED_POINTS = 512
_EXACT_WORK = 600_000
# Where the versions take different branches, a few roundings may favour either by this many bits.
_TOLERATED_BITS = 3.0
# This keeps the random numbers apart from all others that come from the study's seed.
_STREAM = 11


class Safety:
    """Tries the choices of one study, all on the same points."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._scoring = runs.needed_scoring()
        self._steps = STEPS_FACTOR * self._scoring.sample.steps

    def needs_guards(self, picks: Picks) -> bool:
        """Whether the guards round the whole kernel must stay. They do wherever the test is inconclusive."""
        guarding = self._runs.programs.versions.guarding
        if guarding is None or not all(map(may_be_a_cure, picks)):
            return True
        if not self._points.count:
            return True
        points, guarded, bare = self._run_both(picks)
        if points.count < _FEWEST_POINTS:
            return True
        arguments = self._float_arguments(points)
        with_guards = np.hstack(guarded)
        without = np.hstack(bare)

        # Beside an infinity, IEEE 754 lets a NaN go: hypot(inf, nan) is inf.
        has_nan_argument = np.isnan(arguments).any(axis=1) & ~np.isinf(arguments).any(axis=1)
        loses_nan = (np.isnan(with_guards) & ~np.isnan(without)).any(axis=1)
        if (has_nan_argument & loses_nan).any():
            return True

        differs = np.isfinite(with_guards).all(axis=1) & (with_guards != without).any(axis=1)
        fails = differs & ~np.isfinite(without).all(axis=1)
        # No exact value can excuse a failure at an infinite argument.
        has_finite_arguments = np.isfinite(arguments).all(axis=1)
        if (fails & ~has_finite_arguments).any():
            return True
        may_branch_otherwise = bool(guarding.decisions_reached(picks))
        # The failures are judged apart, so that harmless differences cannot crowd them out.
        for suspects in (fails, differs & ~fails & has_finite_arguments):
            judged = np.flatnonzero(suspects)[:_JUDGED_POINTS]
            outputs = [output[judged] for output in guarded], [output[judged] for output in bare]
            if len(judged) and self._is_worse(points.take(judged), *outputs, may_branch_otherwise):
                return True
        return False

    def _is_worse(
        self, points: Points, guarded: list[Array], bare: list[Array], may_branch_otherwise: bool
    ) -> bool:
        """Whether the bare version is the worse one at any of these points, at all of which the two differ.

        Points without an exact value do not count. Unless a branch explains the difference, a guard has caught a
        result that is not finite or is outside its evident range.
        """
        exact = Reference(self._runs.domain.kernel.body).certify_within(points, self._steps, _EXACT_WORK)
        valid = np.flatnonzero(exact.valid)
        if not len(valid):
            return False
        if not may_branch_otherwise:
            return True
        before, after = (
            errors_of(
                [each[valid] for each in outputs],
                points.take(valid),
                exact.values[valid],
                self._scoring.metric,
            )
            for outputs in (guarded, bare)
        )
        return bool((after.fails | (after.bits > before.bits + _TOLERATED_BITS)).any())

    def _run_both(self, picks: Picks) -> tuple[Points, list[Array], list[Array]]:
        """Return the points at which the choice ends, and its outputs there with the guards and without.

        If the guards alone make it end at some point, no points are returned.
        """
        programs = self._runs.programs
        rows, guarded = execute_where_possible(programs.for_scoring(picks), self._points, self._steps)
        points = self._points.take(rows)
        bare_picks = unguarded_copies(picks, rows=tuple(range(len(picks))))
        rows, bare = execute_where_possible(programs.for_scoring(bare_picks), points, self._steps)
        if len(rows) < points.count:
            return points.take(slice(0)), [], []
        return points, guarded, bare

    def _float_arguments(self, points: Points) -> Array:
        """Return all the floats that each point passes to the kernel, as a row."""
        params = self._runs.domain.kernel.body.params
        columns = [points.column(param.name) for param in params if param.type.is_float and not param.made]
        return np.hstack(
            [np.zeros((points.count, 1)), *(column.reshape(points.count, -1) for column in columns)]
        )

    @cached_property
    def _points(self) -> Points:
        """The points from anywhere, as many as can be afforded, after the scoring sample."""
        domain = self._runs.domain
        profile = self._runs.programs.versions.profile
        blocks = domain.kernel.canonical.blocks
        per_call = 1 + sum(len(block.instrs) * visits_per_call(profile, block.label) for block in blocks)
        if domain.surrogate:
            # The profile counts the real calls, which are far larger than the windows that are run here.
            per_call = min(per_call, self._scoring.sample.steps + domain.elements)
        count = int(min(_MOST_POINTS, _INSTRUCTIONS / per_call, _MOST_ELEMENTS / max(1, domain.elements)))
        sample = self._scoring.sample.points
        if count < _FEWEST_POINTS:
            return sample.take(slice(0))
        rng = np.random.default_rng([self._runs.seed, _STREAM])
        return concatenate([sample.take(slice(count)), anywhere(domain.kernel.body, sample, count, rng)])
