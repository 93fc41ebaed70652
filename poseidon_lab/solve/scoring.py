"""Scores a whole compiled kernel against exact values."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.intervals import sample_interval
from poseidon_lab.targets.points import Points, Program, execute, execute_where_possible

# A choice may take this many times the baseline's steps. In a narrower format a loop may need more passes, but one
# that needs far more will not end.
STEPS_FACTOR = 16


@dataclass(frozen=True)
class Score:
    """The mean relative error, the mean bits of error, and the most ULPs of error that were seen.

    The means run over the points, and several results count in them by their weights.
    """

    relative: float
    bits: float
    max_ulp: float


@dataclass(frozen=True, eq=False)
class Worst:
    """The valid point with the most ULPs of error."""

    point: Points
    # This is its position among the points that it was the worst of.
    row: int
    # This is the label of the result that has the error.
    output: str
    ulps: float


class WorstElement(NamedTuple):
    """The element with the most ULPs of error among the results of some large calls."""

    # This is the position of its call.
    call: int
    output: str
    computed: float
    expected: float


@dataclass(frozen=True, eq=False)
class Figures:
    """A score with the evidence that it rests on."""

    score: Score
    # The error is known at this many points.
    points: int
    # This is a 95% interval for the mean relative error.
    interval: tuple[float, float]
    worst: Worst | None
    # This describes a valid point at which the choice stops or a result is not finite. It is empty if none was seen.
    failure: str = ""
    # These are the largest relative error, the second largest, the fourth, the eighth and so on.
    largest: tuple[float, ...] = ()
    # If the score was measured on calls that are larger than the explored points, this spells the worst of those.
    # `worst` is then still the worst of the explored points, which can be traced.
    worst_at_full_size: str = ""
    # A saved study does not keep this.
    worst_element: WorstElement | None = None

    def quantile(self, share: float) -> float:
        """Return an error that at least this share of the points stay within, or 0 if the largest are not known."""
        if not self.largest:
            return 0.0
        rank = int((1 - share) * self.points) + 1
        # The rank is rounded down to one that was kept, whose error is no smaller.
        doublings = rank.bit_length() - 1
        return self.largest[min(doublings, len(self.largest) - 1)]


NO_FIGURES = Figures(Score(math.nan, math.nan, math.nan), points=0, interval=(math.nan, math.nan), worst=None)


def at_doubling_ranks(descending: Array) -> tuple[float, ...]:
    """Return the first entry, the second, the fourth, the eighth and so on: a short summary of a long tail."""
    ranks = [2**power for power in range(len(descending).bit_length())]
    return tuple(float(descending[rank - 1]) for rank in ranks)


@dataclass(frozen=True, eq=False)
class Errors:
    """A program's errors at valid points. Each array has an entry for each point.

    A result with the weight 0 counts in none of them.
    """

    points: Points
    # These are weighted means over the results.
    relative: Array
    bits: Array
    # These are the ULPs of the worst result, and that result's position.
    ulps: Array
    output: Array
    # This says whether any result is NaN or infinite.
    fails: Array

    def worst(self, metric: Metric) -> Worst:
        """Return the first of the points with the most ULPs."""
        row = int(self.ulps.argmax())
        point = self.points.take(np.array([row]))
        return Worst(point, row, output=metric.labels[self.output[row]], ulps=float(self.ulps[row]))

    @property
    def failure(self) -> str:
        """The first point at which a result is not finite, in words, or an empty string if there is none."""
        if not self.fails.any():
            return ""
        return self.points.describe(int(self.fails.argmax()))


def run(program: Program, sample: Sample) -> list[Array]:
    """Return the program's outputs on the sample. Raise KernelStopped if it stops at any point."""
    return execute(program, sample.points, STEPS_FACTOR * sample.steps)


def errors_of(outputs: list[Array], points: Points, exact: Array, metric: Metric) -> Errors:
    """Compare a program's outputs at the points with the exact values there."""
    errors = metric.errors(outputs, exact)
    is_weighted = metric.weights > 0
    # With -1, a result that does not count is never the worst.
    ulps = np.where(is_weighted, errors["ulps"], -1)
    return Errors(
        points,
        relative=metric.per_point(errors["relative"], exact),
        bits=metric.per_point(errors["bits"], exact),
        ulps=ulps.max(axis=1),
        output=ulps.argmax(axis=1),
        fails=~np.isfinite(np.hstack(outputs)[:, is_weighted]).all(axis=1),
    )


def errors_at(program: Program, points: Points, exact: Array, metric: Metric, steps: int) -> Errors:
    """Run the program at points where the baseline ends, and return its errors.

    Where the program stops, its results count as NaN, which is as wrong as can be.
    """
    ended, outputs = execute_where_possible(program, points, steps)
    if len(ended) < points.count:
        outputs = [_padded_with_nan(output, ended, points.count) for output in outputs]
    return errors_of(outputs, points, exact, metric)


def _padded_with_nan(output: Array, rows: Array, count: int) -> Array:
    """Return an array of `count` rows that has `output` at the given rows, and NaN at all others."""
    padded = np.full((count, output.shape[1]), np.nan)
    padded[rows] = output
    return padded


def score(program: Program, sample: Sample, metric: Metric) -> tuple[Figures, Array]:
    """Return the program's figures on the sample, and its relative error at each point."""
    errors = errors_of(run(program, sample), sample.points, sample.exact.values, metric)
    worst = errors.worst(metric)
    figures = Figures(
        score=Score(float(errors.relative.mean()), float(errors.bits.mean()), worst.ulps),
        points=sample.points.count,
        interval=sample_interval(errors.relative),
        worst=worst,
        failure=errors.failure,
    )
    return figures, errors.relative
