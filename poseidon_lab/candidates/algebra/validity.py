"""Finds a wide box of inputs on which a rewrite holds, for its guard to test.

A point that fails a guard goes back to the code as written, whose fault is often worst just beyond the sampled range,
as at 0. So the inputs' box is grown, one side at a time, up to the nearest probe at which the rewrite does not hold.
New probes then try the grown box, above all on its faces, and it is grown again from the start until none refutes it.

A rewrite holds at a point if it is not clearly worse there than the original. A series must also be as accurate as it
is on the inputs. A side of a box always lies on a rung, which is one of a ladder of round numbers.
"""

import math
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra.population import is_roughly_right
from poseidon_lab.candidates.algebra.probes import ExactPoints
from poseidon_lab.candidates.algebra.problem import (
    Box,
    Columns,
    Problem,
    Rewrite,
    all_hold,
    join,
    length,
    take,
)
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Array, Type, convert, from_ordinals, to_ordinals
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

# The ladder has these numbers, these powers of ten with their reciprocals, and these multiples of the range's ends.
_ORDINARY_RUNGS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 20.0, 50.0, 500.0)
_RUNG_EXPONENTS = (1, 2, 3, 4, 6, 9, 12, 15, 18, 30, 36, 50, 75, 100, 150, 200, 300)
_MULTIPLES_OF_ENDS = (1 / 16, 1 / 2, 0.9, 1.1, 2, 16)
# A box that is near the inputs reaches this many times as far from 0 as they do, on both sides.
_NEAR = 16
# A rewrite with more bits of error than this on the inputs is one for speed. It gets a box near them, and fewer probes.
_CURE_BITS = 8.0
_PROBES_FOR_A_CURE = 256
_PROBES_FOR_SPEED = 64
# A box that is still refuted after so many rounds is given up for a smaller one.
_MAX_ROUNDS = 6
# A coordinate of a probe lies on a face of the box, as near to 0 as may be, on a rung, between two rungs, or in the
# sample, with these chances.
_COORDINATE_CHANCES = (0.25, 0.1, 0.2, 0.3, 0.15)
# New probes start from this many of the latest refuting ones, and keep each coordinate with this chance.
_RECENT_REFUTATIONS = 16
_CHANCE_TO_INHERIT = 0.7
# All variables grow to each of these sizes before any grows to the next.
_STAGES = (0.0, 1.0, 1.5, 3.0, 100.0, 1e9, 1e100, math.inf)
# A rewrite may lose this many bits more than the original, or than it does on the inputs, and still hold.
_TOLERATED_BITS = 4.0
# A few roundings lose about this many bits.
_ROUNDING_BITS = 2.0


@dataclass(frozen=True)
class Claim:
    """A rewrite in a format, and what it is known to do on the inputs."""

    rewrite: Rewrite
    type: Type
    worst_bits: float
    # The guard tests this besides the box, so a probe that fails it refutes nothing.
    precondition: Expr | None = None


class Validity:
    """Grows the boxes of one problem's rewrites, which share all probes. `known` are probes to start from."""

    def __init__(self, problem: Problem, known: ExactPoints, rng: np.random.Generator) -> None:
        self._problem = problem
        self._rng = rng
        self._ladders = {name: _ladder(span, problem.input_types[name]) for name, span in problem.box.items()}
        self._near = {name: self._near_span(name) for name in problem.box}
        self._up_to_zero = {name: (min(lo, 0.0), max(hi, 0.0)) for name, (lo, hi) in problem.box.items()}
        self._whole = {name: (float(rungs[0]), float(rungs[-1])) for name, rungs in self._ladders.items()}
        self._columns = known.columns
        self._exact = known.exact
        self._written = problem.as_written(known.columns)
        # How many probes each box has had, by its sides.
        self._probed: dict[tuple[tuple[float, float], ...], int] = {}
        self._add(self._along_the_axes())

    def widest_box(self, claim: Claim, *, far: bool) -> Box:
        """Return a box round the inputs in which no probe refutes the claim. Without `far`, it stays near them."""
        is_cure = claim.worst_bits <= _CURE_BITS
        count = _PROBES_FOR_A_CURE if is_cure and far else _PROBES_FOR_SPEED
        refuting = self._refuting(claim, start=0)
        reaches = [self._whole, self._near, self._up_to_zero]
        if not (is_cure and far):
            del reaches[0]
        for reach in reaches:
            for _ in range(_MAX_ROUNDS):
                box = self._grown(refuting, reach, may_free=is_cure and far and reach is not self._up_to_zero)
                sides = tuple(box.values())
                if box == self._problem.box or self._probed.get(sides, 0) >= count:
                    return self._without_undefined_halves(box)
                self._probed[sides] = count
                start = len(self._exact)
                self._add(self._probes(box, count, refuting))
                refuting = join(refuting, self._refuting(claim, start))
        return self._problem.box

    def _without_undefined_halves(self, box: Box) -> Box:
        """Return the box with each bounded side moved back to 0, if the expression has no value beyond 0 there."""
        has_value = np.isfinite(self._exact) & _is_in(box, self._columns)
        trimmed = {}
        for name, (lo, hi) in box.items():
            seen = np.r_[self._columns[name][has_value], self._problem.box[name]]
            least, most = self._whole[name]
            if least < lo < 0 <= seen.min():
                lo = 0.0
            if seen.max() <= 0 < hi < most:
                hi = 0.0
            trimmed[name] = lo, hi
        return trimmed

    def _near_span(self, name: str) -> tuple[float, float]:
        ladder = self._ladders[name]
        reach = min(_NEAR * max(map(abs, self._problem.box[name])), float(ladder[-1]))
        farthest = float(ladder[ladder <= reach][-1])
        return -farthest, farthest

    def _add(self, columns: Columns) -> None:
        """Add the probes at which the expression runs, with their exact values and the original's."""
        problem = self._problem
        columns = take(columns, problem.reaches(columns))
        self._columns = join(self._columns, columns)
        self._exact = np.r_[self._exact, exact_values(problem.expr, columns, problem.type)]
        self._written = np.r_[self._written, problem.as_written(columns)]

    def _sampled(self, count: int) -> dict[str, Array]:
        columns = self._problem.columns
        return take(columns, self._rng.integers(length(columns), size=count))

    def _along_the_axes(self) -> dict[str, Array]:
        """Return sampled points in which one variable is moved to each of its rungs."""
        return join(*({**self._sampled(len(ladder)), name: ladder} for name, ladder in self._ladders.items()))

    def _probes(self, box: Box, count: int, refuting: Columns) -> dict[str, Array]:
        """Draw probes in the box. Half of them keep some coordinates of a recent refuting probe, moved into the box.

        The side that was drawn in to leave such a probe out may have had nothing to do with its failure.
        """
        columns = self._within(box, count)
        recent = take(refuting, slice(-_RECENT_REFUTATIONS, None))
        if not length(recent):
            return columns
        parents = take(recent, self._rng.integers(length(recent), size=count))
        has_parent = self._rng.random(count) < 0.5
        for name, span in box.items():
            inherits = has_parent & (self._rng.random(count) < _CHANCE_TO_INHERIT)
            columns[name] = np.where(inherits, np.clip(parents[name], *span), columns[name])
        return columns

    def _within(self, box: Box, count: int) -> dict[str, Array]:
        """Draw probes in the box, many of them on its faces and at its corners."""
        rng = self._rng
        columns = self._sampled(count)
        for name, (lo, hi) in box.items():
            ladder = self._ladders[name]
            rungs = ladder[(ladder >= lo) & (ladder <= hi)]
            lower = rng.integers(len(rungs), size=count)
            upper = np.minimum(lower + 1, len(rungs) - 1)
            between = rng.integers(to_ordinals(rungs[lower]), to_ordinals(rungs[upper]), endpoint=True)
            options = [
                rng.choice(rungs[[0, -1]], count),
                np.full(count, rungs[np.abs(rungs).argmin()]),
                rungs[lower],
                from_ordinals(between, self._problem.input_types[name]),
                columns[name],
            ]
            columns[name] = np.choose(rng.choice(len(options), count, p=_COORDINATE_CHANCES), options)
        return columns

    def _refuting(self, claim: Claim, start: int) -> dict[str, Array]:
        """Return the probes, from the row `start` on, at which the rewrite does not hold."""
        result_type = self._problem.type
        columns = take(self._columns, slice(start, None))
        written = self._written[start:]
        is_valid = np.isfinite(self._exact[start:])
        exact = np.where(is_valid, self._exact[start:], 0)
        values = convert(evaluate(claim.rewrite.expr, columns, claim.type), result_type)
        bits = metrics.bits(values, exact)
        written_bits = metrics.bits(written, exact)

        # A rewrite in a narrower format is not blamed for the bits that it loses everywhere.
        missing_bits = max(0, result_type.format.precision - claim.type.format.precision)
        usual_bits = min(claim.worst_bits, missing_bits + _ROUNDING_BITS)
        is_worse = (bits > np.maximum(written_bits, usual_bits) + _TOLERATED_BITS) | ~np.isfinite(values)
        refutes = is_valid & np.isfinite(written) & is_worse
        if claim.rewrite.approximate:
            is_inaccurate = bits > max(claim.worst_bits, _ROUNDING_BITS) + 1
            is_no_loss = (values == written) | ((bits <= written_bits) & is_roughly_right(values, exact))
            underflows = np.maximum(np.abs(values), np.abs(exact)) < claim.type.format.smallest_normal
            refutes |= is_valid & np.isfinite(values) & is_inaccurate & ~is_no_loss & ~underflows
            # A series goes on where the function has ended. Only at 0 is that welcome, as the limit of 0 / 0.
            has_a_zero = np.any([column == 0 for column in columns.values()], axis=0)
            refutes |= ~is_valid & ~np.isfinite(written) & np.isfinite(values) & ~has_a_zero
        if claim.precondition:
            refutes &= all_hold([claim.precondition], columns)
        return take(columns, refutes)

    def _grown(self, refuting: Columns, reach: Box, *, may_free: bool) -> Box:
        """Return the inputs' box, grown within `reach` as far as it can be without taking in a `refuting` probe.

        A side that is pushed far out may block others, so all grow in step. But a variable that needs no test at all
        shortens the guard. With `may_free`, such variables go first, unless another then no longer gets to 0.
        """
        in_step = self._grown_in_step(self._problem.box, refuting, reach)
        if not may_free or len(reach) == 1:
            return in_step
        freed = dict(self._problem.box)
        for name, span in self._whole.items():
            if self._extended(freed, name, span, refuting) == span:
                freed[name] = span
        return max(in_step, self._grown_in_step(freed, refuting, reach), key=self._merit)

    def _merit(self, box: Box) -> tuple[int, int]:
        """Return how many of the box's ranges hold 0, and how many of its sides need no test."""
        zeros = sum(lo <= 0 <= hi for lo, hi in box.values())
        open_sides = sum(end in self._whole[name] for name, span in box.items() for end in span)
        return zeros, open_sides

    def _grown_in_step(self, start: Box, refuting: Columns, reach: Box) -> Box:
        box = dict(start)
        for size in _STAGES:
            for name, (least, most) in reach.items():
                limits = max(least, -size), min(most, size)
                if limits[0] < box[name][0] or limits[1] > box[name][1]:
                    box[name] = self._extended(box, name, limits, refuting)
        return box

    def _extended(
        self, box: Box, name: str, limits: tuple[float, float], refuting: Columns
    ) -> tuple[float, float]:
        """Return one variable's range, with each end moved to the last rung before a refuting probe or its limit."""
        others = {other: span for other, span in box.items() if other != name}
        blocking = refuting[name][_is_in(others, refuting)]
        lo, hi = box[name]
        floor = blocking[blocking < lo].max(initial=-math.inf)
        ceiling = blocking[blocking > hi].min(initial=math.inf)
        ladder = self._ladders[name]
        free = ladder[(ladder > floor) & (ladder < ceiling) & (ladder >= limits[0]) & (ladder <= limits[1])]
        return float(free.min(initial=lo)), float(free.max(initial=hi))


def _is_in(box: Box, columns: Columns) -> Array:
    """Return a mask of the points that lie within each range that the box has."""
    is_in = np.ones(length(columns), bool)
    for name, (lo, hi) in box.items():
        is_in &= (columns[name] >= lo) & (columns[name] <= hi)
    return is_in


def _ladder(span: tuple[float, float], type_: Type) -> Array:
    """Return the rungs for a variable with this range, ascending. They are floats of its format, of both signs."""
    fmt = type_.format
    sizes = [*_ORDINARY_RUNGS, fmt.smallest, fmt.largest, *map(abs, span)]
    sizes += [float(f"1e{sign * exponent}") for exponent in _RUNG_EXPONENTS for sign in (1, -1)]
    sizes += [float(f"{abs(end) * multiple:.1e}") for end in span for multiple in _MULTIPLES_OF_ENDS]
    rungs = convert([size for size in sizes if size <= fmt.largest], type_)
    # Adding 0 turns the negative zero into the positive one.
    return np.unique(np.r_[-rungs, rungs] + 0)
