"""A program's mean error over a population, of which only some points get exact values.

The compiled reference gives every point a first figure, and Arb corrects their sum. It certifies all of the most
suspicious points and a sample of each further stratum, so the mean has no bias even where the reference is wrong.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.reference.exact import Reference
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.solve.confirmation.population import LIBRARY_NOISE, Population, pieces
from poseidon_lab.solve.scoring import Errors, errors_at
from poseidon_lab.targets.points import Program

# The reference settles a point if its uncertainty is at most this share of the error there, or of the mean.
_SETTLING_SHARE = 0.25
# Each stratum is this many times as large as the more suspicious one before it.
_GROWTH = 4
# Exact values for each stratum, and to be shared among them by their sizes.
_PER_STRATUM, _BY_SIZE = 192, 4096
_TYPICAL_STRATA = 12
# How many of the largest errors are kept for the tail.
_LARGEST = 2**14
# The columns of what is summed: 1 for a valid point, its relative error, the square of that, and its bits.
_VALID, _RELATIVE, _SQUARED, _BITS = range(4)


@dataclass(frozen=True, eq=False)
class Estimate:
    relative: float
    bits: float
    # The standard error of `relative`.
    deviation: float
    # How many points are valid, and at how many the error is known.
    valid: float
    known: int
    # The largest relative errors, descending.
    largest: Array
    certified: Errors


class Estimator:
    """`affordable` is how many exact values one estimate asks for. It is given up if they take over `most_work`."""

    def __init__(
        self,
        population: Population,
        reference: Reference,
        metric: Metric,
        steps: int,
        affordable: int,
        most_work: int,
    ) -> None:
        self.population, self.reference, self.metric, self.steps = population, reference, metric, steps
        self.affordable, self.most_work = affordable, most_work

    def estimate(self, program: Program, expected: float) -> Estimate | None:
        """`expected` is the mean relative error on a small sample. None if it is given up, or finds no valid point."""
        first, worst_ulps = self._first_figures(program)
        uncertainty = self.population.reference.uncertainty
        bearable = np.maximum(LIBRARY_NOISE, _SETTLING_SHARE * np.maximum(first[:, _RELATIVE], expected))
        settled = (uncertainty <= bearable) & (first[:, _VALID] > 0) & self.population.is_trusted
        strata = list(self._strata(first[:, _RELATIVE], uncertainty, settled))
        first[~settled] = 0
        chosen = [self._sampled(stratum) for stratum in strata]
        # The point with the most ULPs need not be among those with the largest relative error.
        rows = np.unique(np.concatenate([*chosen, [worst_ulps]]))
        if not self._certify(rows):
            return None
        valid_rows, certified = self._certified(program, rows)
        if not len(valid_rows):
            return None
        corrected = first.copy()
        corrected[rows] = 0
        corrected[valid_rows] = _summands(certified)
        totals, variance = _corrected_totals(first, corrected, strata, chosen)
        valid = max(totals[_VALID], 1.0)
        relative, squared, bits = np.maximum(totals[_RELATIVE:], 0) / valid
        deviation = math.sqrt(max(squared - relative**2, 0) / valid + variance / valid**2)
        largest = _largest(corrected[:, _RELATIVE], _weights(settled, strata, chosen))
        known = int(corrected[:, _VALID].sum())
        return Estimate(min(float(relative), 1.0), float(bits), deviation, valid, known, largest, certified)

    def _first_figures(self, program: Program) -> tuple[Array, int]:
        """What is summed, by the compiled reference; and the row at which it sees the most ULPs."""
        points, reference = self.population.points, self.population.reference
        summands, ulps = np.zeros((points.count, 4)), np.zeros(points.count)
        for piece in pieces(points.count):
            rows = piece.start + np.flatnonzero(np.isfinite(reference.uncertainty[piece]))
            errors = errors_at(program, points.take(rows), reference.values[rows], self.metric, self.steps)
            summands[rows], ulps[rows] = _summands(errors), errors.ulps
        return summands, int(ulps.argmax())

    def _strata(self, errors: Array, uncertainty: Array, settled: Array) -> Iterator[Array]:
        """The rows of each, ascending."""
        has_value = np.isfinite(uncertainty)
        suspicion = np.maximum(errors, uncertainty)
        for group in (settled, has_value & ~settled):
            rows, size = np.flatnonzero(group), self._per_stratum
            ends = []
            while size < len(rows):
                ends.append(size)
                size *= _GROWTH
            order = np.argpartition(-suspicion[rows], ends) if ends else np.arange(len(rows))
            yield from (np.sort(rows[part]) for part in np.split(order, ends) if len(part))
        if not has_value.all():
            yield np.flatnonzero(~has_value)

    @property
    def _per_stratum(self) -> int:
        return max(2, min(_PER_STRATUM, self.affordable // (2 * _TYPICAL_STRATA)))

    def _sampled(self, stratum: Array) -> Array:
        """The rows come in random order, so the first ones are a sample, and one that other choices share."""
        count = self.population.points.count
        if count <= self.affordable and not self.population.is_trusted:
            return stratum
        by_size = min(_BY_SIZE, self.affordable // 2) * len(stratum) // count
        return stratum[: self._per_stratum + by_size]

    def _certify(self, rows: Array) -> bool:
        """Whether the work was enough to give them all their exact values."""
        points, known = self.population.points, self.population.certified
        new = np.array([row for row in rows.tolist() if row not in known], int)
        exact = self.reference.certify_within(points.take(new), self.steps, self.most_work)
        known.update(zip(new.tolist(), exact.values))
        return len(exact.values) == len(new)

    def _certified(self, program: Program, rows: Array) -> tuple[Array, Errors]:
        """The valid ones among the rows, and the errors there."""
        points, known = self.population.points, self.population.certified
        values = np.array([known[row] for row in rows.tolist()])
        valid = np.flatnonzero(np.isfinite(values).all(axis=1))
        return rows[valid], errors_at(
            program, points.take(rows[valid]), values[valid], self.metric, self.steps
        )


def _summands(errors: Errors) -> Array:
    return np.column_stack([np.ones(errors.points.count), errors.relative, errors.relative**2, errors.bits])


def _corrected_totals(
    first: Array, corrected: Array, strata: list[Array], chosen: list[Array]
) -> tuple[Array, float]:
    """And the variance that sampling the strata adds to the total of the relative errors."""
    totals, variance = first.sum(axis=0), 0.0
    for stratum, own in zip(strata, chosen):
        corrections = corrected[own] - first[own]
        totals += len(stratum) * corrections.mean(axis=0)
        variance += len(stratum) * (len(stratum) / len(own) - 1) * corrections[:, _RELATIVE].var()
    return totals, variance


def _weights(settled: Array, strata: list[Array], chosen: list[Array]) -> Array:
    """How many points each stands for. In a stratum that is not settled, the certified ones stand for all."""
    weights = settled.astype(np.int64)
    for stratum, own in zip(strata, chosen):
        if not settled[own[0]]:
            weights[own] = round(len(stratum) / len(own))
    return weights


def _largest(errors: Array, weights: Array) -> Array:
    """Each error counts as often as its weight says."""
    rows = np.flatnonzero(weights)
    if len(rows) > _LARGEST:
        rows = rows[np.argpartition(-errors[rows], _LARGEST)[:_LARGEST]]
    rows = rows[np.argsort(-errors[rows])]
    rows = rows[: np.searchsorted(np.cumsum(weights[rows]), _LARGEST) + 1]
    return np.repeat(errors[rows], weights[rows])[:_LARGEST]
