"""Searches for the input at which a whole kernel's error is largest.

The search has two steps. First come the hard points, where floating-point code often fails: the ends of the ranges,
nearly equal arguments, and the zeros and jumps of a result, which bisection finds. Then a random hill climb tries
neighbours of the worst points so far, round after round.

`Edges` draws and moves the points. Its `drawn` are the arguments that come from a distribution, and its `floats`
are the floats among them. No other argument can be moved.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from poseidon_lab.inputs.edges import Edges
from poseidon_lab.ir.types import Array
from poseidon_lab.progress import pulse
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.scoring import STEPS_FACTOR, Errors, errors_at
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, Program, concatenate, execute_where_possible

# The kinds of hard point are range ends, nearly equal arguments, zeros and jumps.
_KINDS = 4
# Where exact values are cheap, these many points are tried. More would find narrower peaks, and take longer.
_POINTS_PER_KIND = 384
_POINTS_PER_ROUND = 128
# Each round comes about four times nearer to a zero, and a binary64 number has 53 bits.
_ROUNDS = 24
# The climb goes on from several points, so that it is not caught on the first peak.
_CLIMBERS = 6
# This many halvings take any two floats to neighbours.
_BISECTIONS = 64
# These keep the attack's random numbers apart from all others that come from the study's seed, and from each other.
_ATTACK_STREAM = 5
_HARD_POINTS_STREAM = 0
_CLIMB_STREAM = 1

# Given a result at the start, the middle and the end of each interval, this says whether to keep the first half.
_HalfTest: TypeAlias = Callable[[Array, Array, Array], Array]


class _Certified(NamedTuple):
    """Valid points with their exact values."""

    points: Points
    exact: Array


class _Rated(NamedTuple):
    """Points with a program's error at each."""

    points: Points
    ulps: Array


class Attack:
    """Attacks the choices of one study.

    The hard points may take `affordable` exact values, and so may each climb. Either also ends once its exact
    values have taken `most_work` instructions in Arb.
    """

    def __init__(
        self, sampler: Sampler, sample: Sample, metric: Metric, *, seed: int, affordable: int, most_work: int
    ) -> None:
        self.sampler = sampler
        self.sample = sample
        self.metric = metric
        self.seed = seed
        self.affordable = affordable
        self.most_work = most_work
        self.steps = STEPS_FACTOR * sample.steps
        self._baseline = CpuProgram(sampler.function, optimize=False)

    def at_hard_points(self, program: Program) -> Errors | None:
        """Return the program's errors at the hard points, or None if there are none, as with data for inputs."""
        if self._hard_points is None:
            return None
        return self._errors(program, self._hard_points)

    def climb(self, program: Program, known: Sequence[Errors]) -> list[Errors]:
        """Climb from the points with the worst `known` errors, and return the errors at each round's new points.

        The list is empty if no argument can be moved, or exact values are too dear for a point in each round.
        """
        edges = self._edges(_CLIMB_STREAM)
        count = min(_POINTS_PER_ROUND, self.affordable // _ROUNDS)
        if not edges.floats or not count:
            return []
        climbers = _worst_few([_Rated(errors.points, errors.ulps) for errors in known])
        rounds = []
        reference = self.sampler.reference
        work_limit = reference.work + self.most_work
        for _ in range(_ROUNDS):
            # Near a tie or a zero, an exact value may take far more work than at an ordinary point.
            if reference.work > work_limit:
                break
            if neighbours := self._certified(edges.around(climbers.points, count)):
                errors = self._errors(program, neighbours)
                rounds.append(errors)
                climbers = _worst_few([climbers, _Rated(errors.points, errors.ulps)])
        return rounds

    def _errors(self, program: Program, certified: _Certified) -> Errors:
        return errors_at(program, certified.points, certified.exact, self.metric, self.steps)

    def _edges(self, stream: int) -> Edges:
        return Edges(self.sampler.domain, np.random.default_rng([self.seed, _ATTACK_STREAM, stream]))

    @cached_property
    def _hard_points(self) -> _Certified | None:
        """The hard points with their exact values, or None if none can be made, afforded or found valid.

        They depend only on the kernel as written, and so serve every choice.
        """
        edges = self._edges(_HARD_POINTS_STREAM)
        count = min(_POINTS_PER_KIND, self.affordable // _KINDS)
        if not edges.drawn or not count:
            return None
        groups = [edges.at_ends(self.sample.points, count), edges.nearly_equal(self.sample.points, count)]
        # For zeros and for jumps, half of the points are the pairs that bisection ends at, and half lie near them.
        pair_count = count // 4
        if edges.floats and pair_count:
            for keeps_first_half in (_sign_changes_in_first_half, _first_half_changes_more):
                pairs = self._bisected(edges, pair_count, keeps_first_half)
                groups += [pairs, edges.around(pairs, count // 2)]
        # The work may run out before all have their exact values, so the kinds are mixed.
        points = concatenate(groups)
        return self._certified(points.take(edges.rng.permutation(points.count)))

    def _bisected(self, edges: Edges, count: int, keeps_first_half: _HalfTest) -> Points:
        """Halve `count` random intervals until their ends are neighbours, and return all of those ends.

        Each interval follows one result of the kernel as written, which is chosen at random.
        """
        columns = edges.rng.choice(np.flatnonzero(self.metric.weights > 0), count)
        start, end = self._random_intervals(edges, columns)
        at_start = self._baseline_results(start, columns)
        at_end = self._baseline_results(end, columns)
        for _ in range(_BISECTIONS):
            pulse()
            middle = edges.midway(start, end)
            at_middle = self._baseline_results(middle, columns)
            with np.errstate(all="ignore"):
                in_first_half = keeps_first_half(at_start, at_middle, at_end)
            start = _points_where(in_first_half, start, middle)
            at_start = np.where(in_first_half, at_start, at_middle)
            end = _points_where(in_first_half, middle, end)
            at_end = np.where(in_first_half, at_middle, at_end)
        return concatenate([start, end])

    def _random_intervals(self, edges: Edges, columns: Array) -> tuple[Points, Points]:
        """Return the starts and the ends of random intervals, one for each result number in `columns`.

        Both ends come from the sample, and if possible that result has opposite signs at them.
        """
        points = self.sample.points
        exact = self.sample.exact.values
        start_rows = edges.rng.integers(points.count, size=len(columns))
        end_rows = [
            _row_of_other_sign(edges.rng, exact[:, column], row) for column, row in zip(columns, start_rows)
        ]
        start = points.take(start_rows)
        # Only the drawn floats move, so the end takes its other arguments from the start.
        moved = {param.name: points.column(param.name)[end_rows] for param in edges.floats}
        return start, Points(len(columns), {**start.arrays, **moved})

    def _baseline_results(self, points: Points, columns: Array) -> Array:
        """Return the baseline's result number `columns[i]` at each point i, or NaN where it stops."""
        rows, outputs = execute_where_possible(self._baseline, points, self.steps)
        results = np.full(points.count, np.nan)
        results[rows] = np.hstack(outputs)[np.arange(len(rows)), columns[rows]]
        return results

    def _certified(self, points: Points) -> _Certified | None:
        """Return the usable points with their exact values, or None if there are none.

        A point is usable if the domain allows it, the baseline ends at it, and it proves valid within the limit on
        work.
        """
        points = self.sampler.allowed(points)
        ended, _ = execute_where_possible(self._baseline, points, self.steps)
        points = points.take(ended)
        exact = self.sampler.reference.certify_within(points, self.steps, self.most_work)
        valid = np.flatnonzero(exact.valid)
        if not len(valid):
            return None
        return _Certified(points.take(valid), exact.values[valid])


def _row_of_other_sign(rng: np.random.Generator, values: Array, row: int) -> int:
    """Draw a row whose value has another sign than that in `row`, or any row if there is none."""
    opposite = np.flatnonzero(np.sign(values) != np.sign(values[row]))
    if len(opposite):
        return int(rng.choice(opposite))
    return int(rng.integers(len(values)))


def _sign_changes_in_first_half(at_start: Array, at_middle: Array, at_end: Array) -> Array:
    """Say for each interval whether the sign changes in its first half. This leads a bisection to a zero or a pole."""
    return np.sign(at_start) != np.sign(at_middle)


def _first_half_changes_more(at_start: Array, at_middle: Array, at_end: Array) -> Array:
    """Say for each interval whether the result changes at least as much in its first half, or a change is NaN.

    This leads a bisection to a jump, since halving shrinks the change along a slope, but not that across a jump.
    """
    return ~(np.abs(at_middle - at_start) < np.abs(at_end - at_middle))


def _points_where(condition: Array, if_true: Points, if_false: Points) -> Points:
    """Choose between two sets of points row by row, as `np.where` does. An array that they share stays as it is."""
    arrays = {}
    for name, array in if_true.arrays.items():
        other = if_false.arrays[name]
        if array is other:
            arrays[name] = array
        else:
            per_element = condition.reshape(-1, *[1] * (array.ndim - 1))
            arrays[name] = np.where(per_element, array, other)
    return Points(if_true.count, arrays)


def _worst_few(groups: Sequence[_Rated]) -> _Rated:
    """Return the few points of all the groups that have the most ULPs, the worst first."""
    # Each group is cut down first, so that no large one is copied.
    finalists = [_worst_of(group) for group in groups]
    points = concatenate([group.points for group in finalists])
    ulps = np.concatenate([group.ulps for group in finalists])
    return _worst_of(_Rated(points, ulps))


def _worst_of(group: _Rated) -> _Rated:
    """Return the `_CLIMBERS` points of the group that have the most ULPs, the worst first."""
    rows = np.argsort(-group.ulps, kind="stable")[:_CLIMBERS]
    return _Rated(group.points.take(rows), group.ulps[rows])
