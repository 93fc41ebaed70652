"""Looks for a whole kernel's worst point: at range ends, near-equal arguments, zeros and jumps, then uphill."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from poseidon_lab.inputs.edges import Edges
from poseidon_lab.ir.types import Array
from poseidon_lab.progress import pulse
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.scoring import STEPS_FACTOR, Errors, errors_at
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, Program, concatenate, execute_where_possible

# Where exact values are cheap, the points of each kind and those of each round of the climb.
_PER_KIND, _PER_ROUND = 384, 128
# Each round comes about four times nearer to a zero, and a binary64 number has 53 bits.
_ROUNDS = 24
_CLIMBERS = 6
# Enough to go from any two floats to neighbours.
_BISECTIONS = 64
_KINDS = 4


class Attack:
    """`affordable` is how many exact values the hard points may take, and so may each climb.

    Either also ends once they have taken `most_work`.
    """

    def __init__(
        self, sampler: Sampler, sample: Sample, metric: Metric, seed: int, affordable: int, most_work: int
    ) -> None:
        self.sampler, self.sample, self.metric, self.seed = sampler, sample, metric, seed
        self.affordable, self.most_work = affordable, most_work
        self.steps = STEPS_FACTOR * sample.steps
        self._baseline = CpuProgram(sampler.function, optimize=False)

    def at_hard_points(self, program: Program) -> Errors | None:
        return errors_at(program, *self._hard_points, self.metric, self.steps) if self._hard_points else None

    def climb(self, program: Program, found: list[Errors]) -> list[Errors]:
        """From the worst of the points that were `found`. Returns the errors at the new points."""
        edges = self._edges(stream=1)
        count = min(_PER_ROUND, self.affordable // _ROUNDS)
        if not edges.floats or not count:
            return []
        starts, heights = _highest([(errors.points, errors.ulps) for errors in found])
        climbed = []
        reference = self.sampler.reference
        limit = reference.work + self.most_work
        for _ in range(_ROUNDS):
            # Near a tie or a zero, an exact value may take far more work than at an ordinary point.
            if reference.work > limit:
                break
            if tried := self._certified(edges.around(starts, count)):
                errors = errors_at(program, *tried, self.metric, self.steps)
                climbed.append(errors)
                starts, heights = _highest([(starts, heights), (errors.points, errors.ulps)])
        return climbed

    def _edges(self, stream: int) -> Edges:
        return Edges(self.sampler.domain, np.random.default_rng([self.seed, 5, stream]))

    @cached_property
    def _hard_points(self) -> tuple[Points, Array] | None:
        """They are the same for every choice."""
        edges, known = self._edges(stream=0), self.sample.points
        count = min(_PER_KIND, self.affordable // _KINDS)
        if not edges.drawn or not count:
            return None
        kinds = [edges.at_ends(known, count), edges.nearly_equal(known, count)]
        if edges.floats and count >= 4:
            for is_in_first_half in (_changes_sign, _changes_more):
                pairs = self._bisected(edges, count // 4, is_in_first_half)
                kinds += [pairs, edges.around(pairs, count // 2)] if pairs.count else []
        # The work may run out, so the kinds are mixed.
        points = concatenate(kinds)
        return self._certified(points.take(edges.rng.permutation(points.count)))

    def _bisected(
        self, edges: Edges, count: int, is_in_first_half: Callable[[Array, Array, Array], Array]
    ) -> Points:
        """Pairs of neighbouring points, between which one of the results changes sign or jumps."""
        known, exact = self.sample.points, self.sample.exact.values
        columns = edges.rng.choice(np.flatnonzero(self.metric.weights > 0), count)
        starts = edges.rng.integers(known.count, size=count)
        ends = np.array([_partner(edges.rng, exact[:, c], start) for c, start in zip(columns, starts)])
        first = known.take(starts)
        # Only the drawn floats move, so both ends take the other arguments from the first.
        second = Points(count, {**first.arrays, **{p.name: known.column(p.name)[ends] for p in edges.floats}})
        at_first, at_second = self._results(first, columns), self._results(second, columns)
        for _ in range(_BISECTIONS):
            pulse()
            middle = edges.midway(first, second)
            at_middle = self._results(middle, columns)
            with np.errstate(all="ignore"):
                lower = is_in_first_half(at_first, at_middle, at_second)
            first, at_first = _either(lower, first, middle), np.where(lower, at_first, at_middle)
            second, at_second = _either(lower, middle, second), np.where(lower, at_middle, at_second)
        return concatenate([first, second])

    def _results(self, points: Points, columns: Array) -> Array:
        rows, outputs = execute_where_possible(self._baseline, points, self.steps)
        results = np.full(points.count, np.nan)
        results[rows] = np.hstack(outputs)[np.arange(len(rows)), columns[rows]]
        return results

    def _certified(self, points: Points) -> tuple[Points, Array] | None:
        """The valid ones that the domain allows, with their exact values."""
        points = self.sampler.allowed(points)
        rows, _ = execute_where_possible(self._baseline, points, self.steps)
        points = points.take(rows)
        exact = self.sampler.reference.certify_within(points, self.steps, self.most_work)
        rows = np.flatnonzero(exact.valid)
        return (points.take(rows), exact.values[rows]) if len(rows) else None


def _partner(rng: np.random.Generator, values: Array, start: int) -> int:
    """Another point, at which the result has another sign if there is one."""
    opposite = np.flatnonzero(np.sign(values) != np.sign(values[start]))
    return int(rng.choice(opposite)) if len(opposite) else int(rng.integers(len(values)))


def _changes_sign(first: Array, middle: Array, second: Array) -> Array:
    return np.sign(first) != np.sign(middle)


def _changes_more(first: Array, middle: Array, second: Array) -> Array:
    """Halving leaves a jump as it is and shrinks a slope, so following the larger change ends at a jump."""
    return ~(np.abs(middle - first) < np.abs(second - middle))


def _either(condition: Array, yes: Points, no: Points) -> Points:
    arrays = {}
    for name, array in yes.arrays.items():
        chosen = condition.reshape(-1, *[1] * (array.ndim - 1))
        arrays[name] = array if array is no.arrays[name] else np.where(chosen, array, no.arrays[name])
    return Points(yes.count, arrays)


def _highest(groups: list[tuple[Points, Array]]) -> tuple[Points, Array]:
    """The few points with the most ULPs."""
    tops = [(points, ulps, np.argsort(-ulps, kind="stable")[:_CLIMBERS]) for points, ulps in groups]
    points = concatenate([own.take(rows) for own, _, rows in tops])
    ulps = np.concatenate([own[rows] for _, own, rows in tops])
    rows = np.argsort(-ulps, kind="stable")[:_CLIMBERS]
    return points.take(rows), ulps[rows]
