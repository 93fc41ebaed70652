"""Scores a whole compiled kernel against exact values."""

import math
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.intervals import sample_interval
from poseidon_lab.targets.points import Points, Program, execute, execute_where_possible

# In a narrower format a loop may need more passes, but one that needs far more will not end.
STEPS_FACTOR = 16


@dataclass(frozen=True)
class Score:
    """Means over the points, several results counting by their weights; and the worst that was seen."""

    relative: float
    bits: float
    max_ulp: float


@dataclass(frozen=True, eq=False)
class Worst:
    """The valid point with the most ULPs of error."""

    point: Points
    # Its position among the points that it was the worst of.
    row: int
    output: str
    ulps: float


@dataclass(frozen=True, eq=False)
class Figures:
    """A score with what it rests on."""

    score: Score
    points: int
    # For the mean relative error.
    interval: tuple[float, float]
    worst: Worst | None
    # In words, a valid point at which a result is NaN or infinite, or the choice stops; if one was seen.
    failure: str = ""
    # The largest relative error, the second largest, the fourth, the eighth and so on.
    largest: tuple[float, ...] = ()

    def quantile(self, share: float) -> float:
        """An error that at least this share of the points stay within, or 0 if the largest are not known."""
        if not self.largest:
            return 0.0
        rank = int((1 - share) * self.points) + 1
        return self.largest[min(rank.bit_length(), len(self.largest)) - 1]


def at_doubling_ranks(descending: Array) -> tuple[float, ...]:
    return tuple(float(descending[2**power - 1]) for power in range(len(descending).bit_length()))


NO_FIGURES = Figures(Score(math.nan, math.nan, math.nan), 0, (math.nan, math.nan), None)


@dataclass(frozen=True, eq=False)
class Errors:
    """A program's errors at valid points, with an entry for each point."""

    points: Points
    relative: Array
    bits: Array
    # Of the worst result that counts, with its position.
    ulps: Array
    output: Array
    # Whether any that counts is NaN or infinite.
    fails: Array

    def worst(self, metric: Metric) -> Worst:
        row = int(self.ulps.argmax())
        point = self.points.take(np.array([row]))
        return Worst(point, row, metric.labels[self.output[row]], float(self.ulps[row]))

    @property
    def failure(self) -> str:
        return self.points.describe(int(self.fails.argmax())) if self.fails.any() else ""


def run(program: Program, sample: Sample) -> list[Array]:
    return execute(program, sample.points, STEPS_FACTOR * sample.steps)


def errors_of(outputs: list[Array], points: Points, exact: Array, metric: Metric) -> Errors:
    errors = metric.errors(outputs, exact)
    ulps = np.where(metric.weights > 0, errors["ulps"], -1)
    output = ulps.argmax(axis=1)
    rows = np.arange(points.count)
    relative, bits = metric.per_point(errors["relative"]), metric.per_point(errors["bits"])
    fails = ~np.isfinite(np.hstack(outputs)[:, metric.weights > 0]).all(axis=1)
    return Errors(points, relative, bits, ulps[rows, output], output, fails)


def errors_at(program: Program, points: Points, exact: Array, metric: Metric, steps: int) -> Errors:
    """The baseline ends at these points, so a program that stops at one is as wrong there as can be."""
    rows, outputs = execute_where_possible(program, points, steps)
    if len(rows) < points.count:
        ended, outputs = outputs, [np.full((points.count, own.shape[1]), np.nan) for own in outputs]
        for output, own in zip(outputs, ended):
            output[rows] = own
    return errors_of(outputs, points, exact, metric)


def score(program: Program, sample: Sample, metric: Metric) -> tuple[Figures, Array]:
    """And each point's relative error."""
    errors = errors_of(run(program, sample), sample.points, sample.exact.values, metric)
    worst = errors.worst(metric)
    means = Score(float(errors.relative.mean()), float(errors.bits.mean()), worst.ulps)
    ends = sample_interval(errors.relative)
    return Figures(means, sample.points.count, ends, worst, errors.failure), errors.relative
