"""Estimates a program's mean error over a population, of which only some points can get exact values.

This is a difference estimator on a stratified sample (Cochran, "Sampling Techniques", 1977). The compiled reference
gives every point a provisional error. The points are divided into strata by how suspicious they are, which is by
the larger of that error and the reference's uncertainty. Arb then certifies the most suspicious strata whole, and
a sample of each other one. The mean correction in a stratum's sample is applied to all of its points, so the
estimate has no bias even where the reference is wrong.

To certify a point is to compute its exact value. A point is settled if the reference is sure enough there for its
provisional error to count. Summands are the numbers per point whose totals give the means.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.reference.exact import Reference
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.solve.confirmation.population import LIBRARY_NOISE, Population, pieces
from poseidon_lab.solve.scoring import Errors, errors_at
from poseidon_lab.targets.points import Program

# The reference settles a point if its uncertainty is at most this share of the error there, or of the mean error.
# A larger share settles more points, with rougher provisional errors.
_SETTLING_SHARE = 0.25
# Each stratum ends at this many times the rank at which the one before it ends, so that a few cover millions.
_STRATUM_GROWTH = 4
# Where exact values are cheap, each stratum gets this many, and this many more are shared out by the strata's sizes.
_SAMPLED_PER_STRATUM = 192
_SAMPLED_BY_SIZE = 4096
# Where they are dear, half of them are divided evenly as if there were this many strata, and half go by size.
_TYPICAL_STRATA = 12
# A stratum's sample needs this many points to show a variance.
_FEWEST_PER_STRATUM = 2
# This many of the largest errors are kept, for the tail's law and for quantiles near 1.
_LARGEST_KEPT = 2**14

# An array of summands has a row for each point. Its columns hold 1, the relative error, the square of that, and the
# bits of error. The row of a point that is not valid, or whose error is not known, is all zeros.
_COLUMN_COUNT = 4
_VALID, _RELATIVE, _SQUARED, _BITS = range(_COLUMN_COUNT)


@dataclass(frozen=True, eq=False)
class Estimate:
    """What is known of a program's errors over a population."""

    # These are the mean relative error, its standard error, and the mean bits of error.
    relative: float
    standard_error: float
    bits: float
    # This many points are estimated to be valid, and at this many the error is known.
    valid_count: float
    known_count: int
    # These are the largest relative errors, in descending order.
    largest: Array
    # These are the errors at the points that got exact values.
    certified: Errors


class _Stratum(NamedTuple):
    """Rows of the population, in ascending order, and those among them that get exact values."""

    rows: Array
    sampled: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimator:
    """Estimates the errors of programs over one population."""

    population: Population
    reference: Reference
    metric: Metric
    # A program may take this many steps at a point.
    steps: int
    # One estimate asks for about `affordable` exact values. It is given up if they take over `most_work`
    # instructions in Arb.
    affordable: int
    most_work: int

    def estimate(self, program: Program, expected: float) -> Estimate | None:
        """Return the estimate, or None if its exact values take too long or none of them is valid.

        `expected` is the program's mean relative error on a small sample.
        """
        provisional, row_of_most_ulps = self._provisional_summands(program)
        settled = self._settled(provisional, expected)
        strata = self._strata(provisional[:, _RELATIVE], settled)
        provisional[~settled] = 0

        # The point with the most ULPs need not be among those with the largest relative error.
        sampled = np.unique(np.concatenate([*(stratum.sampled for stratum in strata), [row_of_most_ulps]]))
        if not self._certify(sampled):
            return None
        valid_rows, certified = self._certified_errors(program, sampled)
        if not len(valid_rows):
            return None
        corrected = provisional.copy()
        corrected[sampled] = 0
        corrected[valid_rows] = _summands(certified)

        totals, sampling_variance = _corrected_totals(provisional, corrected, strata)
        valid_count = max(totals[_VALID], 1.0)
        means = np.maximum(totals, 0) / valid_count
        variance_of_errors = max(means[_SQUARED] - means[_RELATIVE] ** 2, 0)
        return Estimate(
            relative=min(float(means[_RELATIVE]), 1.0),
            standard_error=math.sqrt(variance_of_errors / valid_count + sampling_variance / valid_count**2),
            bits=float(means[_BITS]),
            valid_count=valid_count,
            known_count=int(corrected[:, _VALID].sum()),
            largest=_largest_errors(corrected[:, _RELATIVE], _multiplicities(settled, strata)),
            certified=certified,
        )

    def _provisional_summands(self, program: Program) -> tuple[Array, int]:
        """Return the summands of the program's errors against the reference, and the row with the most ULPs."""
        points = self.population.points
        approximate = self.population.reference
        summands = np.zeros((points.count, _COLUMN_COUNT))
        ulps = np.zeros(points.count)
        for piece in pieces(points.count):
            rows = piece.start + np.flatnonzero(np.isfinite(approximate.uncertainty[piece]))
            errors = errors_at(program, points.take(rows), approximate.values[rows], self.metric, self.steps)
            summands[rows] = _summands(errors)
            ulps[rows] = errors.ulps
        return summands, int(ulps.argmax())

    def _settled(self, provisional: Array, expected: float) -> Array:
        """Return, for each point, whether the reference is sure enough for its provisional error to count."""
        scale = np.maximum(provisional[:, _RELATIVE], expected)
        bearable = np.maximum(LIBRARY_NOISE, _SETTLING_SHARE * scale)
        is_sure = self.population.reference.uncertainty <= bearable
        return is_sure & (provisional[:, _VALID] > 0) & self.population.is_trusted

    def _strata(self, errors: Array, settled: Array) -> list[_Stratum]:
        """Divide all points into strata by suspicion, keeping settled and unsettled points in separate strata.

        The points at which the reference has no value cannot be ranked, and form one stratum.
        """
        uncertainty = self.population.reference.uncertainty
        has_value = np.isfinite(uncertainty)
        suspicion = np.maximum(errors, uncertainty)
        parts = [
            *_split_by_rank(np.flatnonzero(settled), suspicion, self._sampled_per_stratum),
            *_split_by_rank(np.flatnonzero(has_value & ~settled), suspicion, self._sampled_per_stratum),
            np.flatnonzero(~has_value),
        ]
        return [_Stratum(rows, self._sample_of(rows)) for rows in parts if len(rows)]

    @property
    def _sampled_per_stratum(self) -> int:
        """How many exact values a stratum gets whatever its size."""
        even_share = self.affordable // (2 * _TYPICAL_STRATA)
        return max(_FEWEST_PER_STRATUM, min(_SAMPLED_PER_STRATUM, even_share))

    def _sample_of(self, rows: Array) -> Array:
        """Return those of a stratum's ascending rows that get exact values.

        The population is in random order, so the first rows are a fair sample. Other choices will mostly take the
        same ones, and so reuse their exact values.
        """
        count = self.population.points.count
        must_and_can_certify_all = not self.population.is_trusted and count <= self.affordable
        if must_and_can_certify_all:
            return rows
        by_size = min(_SAMPLED_BY_SIZE, self.affordable // 2) * len(rows) // count
        return rows[: self._sampled_per_stratum + by_size]

    def _certify(self, rows: Array) -> bool:
        """Add the rows' exact values to the population, and return whether all were found within `most_work`."""
        certified = self.population.certified
        missing = np.array([row for row in rows.tolist() if row not in certified], int)
        exact = self.reference.certify_within(
            self.population.points.take(missing), self.steps, self.most_work
        )
        certified.update(zip(missing.tolist(), exact.values))
        return len(exact.values) == len(missing)

    def _certified_errors(self, program: Program, rows: Array) -> tuple[Array, Errors]:
        """Return those of the certified `rows` that are valid, and the program's errors at them."""
        exact = np.array([self.population.certified[row] for row in rows.tolist()])
        is_valid = np.isfinite(exact).all(axis=1)
        points = self.population.points.take(rows[is_valid])
        return rows[is_valid], errors_at(program, points, exact[is_valid], self.metric, self.steps)


def _summands(errors: Errors) -> Array:
    """Return the array of summands for errors at valid points."""
    return np.column_stack([np.ones(errors.points.count), errors.relative, errors.relative**2, errors.bits])


def _split_by_rank(rows: Array, suspicion: Array, first_size: int) -> list[Array]:
    """Split the rows into ever larger parts, from the `first_size` most suspicious down. Each part is sorted."""
    ends = []
    end = first_size
    while end < len(rows):
        ends.append(end)
        end *= _STRATUM_GROWTH
    if not ends:
        return [rows]
    order = np.argpartition(-suspicion[rows], ends)
    return [np.sort(rows[part]) for part in np.split(order, ends)]


def _corrected_totals(
    provisional: Array, corrected: Array, strata: Sequence[_Stratum]
) -> tuple[Array, float]:
    """Estimate the total of each column of summands, as if every point had been certified.

    Also return the variance that certifying only samples adds to the total of the relative errors.
    """
    totals = provisional.sum(axis=0)
    variance = 0.0
    for rows, sampled in strata:
        corrections = corrected[sampled] - provisional[sampled]
        totals += len(rows) * corrections.mean(axis=0)
        # A sample of n from N points adds N (N / n - 1) times the variance, which is 0 if it takes them all.
        variance += len(rows) * (len(rows) / len(sampled) - 1) * corrections[:, _RELATIVE].var()
    return totals, variance


def _multiplicities(settled: Array, strata: Sequence[_Stratum]) -> Array:
    """Return how many points each point stands for.

    A settled point stands for itself. In any other stratum, the sampled points stand for all.
    """
    multiplicities = settled.astype(np.int64)
    for rows, sampled in strata:
        # A stratum is settled either wholly or not at all.
        if not settled[rows[0]]:
            multiplicities[sampled] = round(len(rows) / len(sampled))
    return multiplicities


def _largest_errors(errors: Array, multiplicities: Array) -> Array:
    """Return the largest errors in descending order, each repeated as often as its multiplicity says."""
    rows = np.flatnonzero(multiplicities)
    if len(rows) > _LARGEST_KEPT:
        rows = rows[np.argpartition(-errors[rows], _LARGEST_KEPT)[:_LARGEST_KEPT]]
    rows = rows[np.argsort(-errors[rows])]
    # Only the rows that are needed are repeated, since a multiplicity may be in the thousands.
    needed = np.searchsorted(np.cumsum(multiplicities[rows]), _LARGEST_KEPT) + 1
    rows = rows[:needed]
    return np.repeat(errors[rows], multiplicities[rows])[:_LARGEST_KEPT]
