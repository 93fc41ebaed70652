"""Draws probes: points beyond the sample at which a rewrite may fail, such as range ends and thresholds.

Distances are counted in floats, as differences of ordinals, so that the same steps suit every magnitude.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra.problem import Box, Columns, Problem, join, length, take
from poseidon_lab.inputs.neighbours import clipped, moved
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.types import Array, Type, convert, to_ordinals
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

# These are values of `reach`: how far a value may be moved, on a logarithmic scale from one binade to any exponent.
_WITHIN_A_BINADE = 0
_NEAR = 0.3
_FAR = 0.6
_ANYWHERE = 1
# An extreme coordinate is a special value, is far from one, is anywhere, or is about another coordinate, with
# these chances. Among the special values, each end of the range is this many times as likely as the others.
_EXTREME_CHANCES = (0.3, 0.3, 0.25, 0.15)
_RANGE_END_WEIGHT = 3
# A neighbour keeps some coordinates of its point, since a failure often depends on those staying as they are.
_CHANCE_TO_MOVE = 0.6
# Each threshold is crossed along this many lines. This many bisections leave 2**-40 of the floats between two
# points, which is under 2**24 of them.
_CROSSINGS = 6
_BISECTIONS = 40
# Evaluating in floats is far cheaper than exactly, so `disputed` examines this many points for each it returns.
_SIFTED_PER_PROBE = 64
# Two results agree if they are within this many ULPs, which ordinary rounding seldom exceeds.
_AGREEMENT_ULPS = 64


class ExactPoints(NamedTuple):
    columns: dict[str, Array]
    exact: Array


def with_exact_values(problem: Problem, columns: Columns) -> ExactPoints:
    """Return the distinct points of `columns` that have a finite exact value, with those values."""
    _, first_rows = np.unique(np.column_stack(list(columns.values())), axis=0, return_index=True)
    distinct = take(columns, np.sort(first_rows))
    exact = exact_values(problem.expr, distinct, problem.type)
    is_valid = np.isfinite(exact)
    return ExactPoints(take(distinct, is_valid), exact[is_valid])


class ProbeSampler:
    """Draws probes within the problem's domain.

    If a `box` is given, its ranges replace the domain, and a probe need only pass the branches that enclose the
    expression. A method may return fewer points than it is asked for, since disallowed points are dropped.
    """

    def __init__(self, problem: Problem, rng: np.random.Generator, box: Box | None = None) -> None:
        self._problem = problem
        self._rng = rng
        self._box = box or problem.box
        self._admits = problem.reaches if box else problem.admits

    def _clipped(self, name: str, ordinals: Array) -> Array:
        """Return the floats that have these ordinals, limited to the range of the variable `name`."""
        return clipped(ordinals, self._box[name], self._problem.input_types[name])

    def _moved(self, name: str, values: Array, reach: float) -> Array:
        """Return each value moved by a random number of floats, up to `reach`, and kept within the range."""
        return self._clipped(name, moved(self._rng, values, self._problem.input_types[name], reach))

    def _admitted(self, columns: Columns) -> dict[str, Array]:
        return take(columns, self._admits(columns))

    def _resampled(self, columns: Columns, count: int) -> dict[str, Array]:
        return take(columns, self._rng.integers(length(columns), size=count))

    def recombined(self, count: int) -> dict[str, Array]:
        """Return new combinations of the observed values, each a little changed."""
        columns = {}
        for name, observed in self._problem.columns.items():
            columns[name] = self._moved(name, self._rng.choice(observed, count), _NEAR)
        return self._admitted(columns)

    def extremes(self, count: int) -> dict[str, Array]:
        """Return observed points with some coordinates at or near a range end, 0, 1 or another coordinate."""
        columns = self._resampled(self._problem.columns, count)
        # A point has about one of its coordinates changed, or half of them, or all.
        chance = self._rng.choice([1 / len(columns), 0.5, 1.0], count)
        for name in list(columns):
            extreme = self._extreme_coordinates(name, columns)
            columns[name] = np.where(self._rng.random(count) < chance, extreme, columns[name])
        return self._admitted(columns)

    def _extreme_coordinates(self, name: str, columns: Columns) -> Array:
        """Return an extreme value of the variable `name` for each of the points."""
        count = length(columns)
        special = self._special_values(name, count)
        other_name = list(columns)[self._rng.integers(len(columns))]
        other = columns[other_name] * self._rng.choice([-1, 1], count)
        options = [
            special,
            self._moved(name, special, _FAR),
            self._moved(name, special, _ANYWHERE),
            self._moved(name, other, _WITHIN_A_BINADE),
        ]
        return np.choose(self._rng.choice(len(options), count, p=_EXTREME_CHANCES), options)

    def _special_values(self, name: str, count: int) -> Array:
        """Draw from 0, 1, the limits of the format and the ends of the range, all clipped to the range."""
        type_ = self._problem.input_types[name]
        fmt = type_.format
        magnitudes = np.array([0, 1, fmt.smallest, fmt.smallest_normal, fmt.largest])
        ends = np.clip(self._box[name], -fmt.largest, fmt.largest)
        choices = np.r_[magnitudes, -magnitudes, np.repeat(ends, _RANGE_END_WEIGHT)]
        return self._clipped(name, to_ordinals(convert(self._rng.choice(choices, count), type_)))

    def around(self, points: Columns, count: int) -> dict[str, Array]:
        """Return neighbours, near and far, of the given points."""
        variable_count = len(points)
        chance = max(_CHANCE_TO_MOVE, 1 / variable_count)
        neighbours = {}
        for name, column in self._resampled(points, count).items():
            moves = self._rng.random(count) < chance
            neighbours[name] = np.where(moves, self._moved(name, column, _FAR), column)
        return self._admitted(neighbours)

    def at_thresholds(self, expr: Expr, type_: Type, points: Columns) -> dict[str, Array]:
        """Return points close to each comparison of `expr`, on both sides, by bisecting between `points`."""
        no_points = take(points, slice(0))
        parts = [no_points]
        for comparison in _comparisons(expr):
            holds = evaluate(comparison, points, type_)
            if holds.all() or not holds.any():
                continue
            passing = take(points, self._rng.choice(np.flatnonzero(holds), _CROSSINGS))
            failing = take(points, self._rng.choice(np.flatnonzero(~holds), _CROSSINGS))
            for _ in range(_BISECTIONS):
                middle = self._midpoints(passing, failing)
                holds = evaluate(comparison, middle, type_)
                passing = _select(holds, middle, passing)
                failing = _select(holds, failing, middle)
            parts += [passing, failing, self.around(passing, 2 * _CROSSINGS)]
        return self._admitted(join(*parts))

    def _midpoints(self, a: Columns, b: Columns) -> dict[str, Array]:
        """Return the points that lie half way from `a` to `b`, counted in floats."""
        return {
            name: self._clipped(name, to_ordinals(a[name]) // 2 + to_ordinals(b[name]) // 2) for name in a
        }

    def disputed(self, expr: Expr, rivals: Sequence[Expr], type_: Type, count: int) -> dict[str, Array]:
        """Return points that show as many different behaviours of `expr` as possible.

        A behaviour is whether `expr` is finite, which rivals agree with it, and which way its branches go.
        That needs no exact values, so a great many points are examined, and up to `count` of them are returned.
        """
        sifted = _SIFTED_PER_PROBE * count
        columns = join(self.recombined(sifted), self.extremes(sifted // 4))
        known: dict[Expr, Array] = {}
        values = evaluate(expr, columns, type_, known)
        is_finite = np.isfinite(values)
        traits = [is_finite]
        for rival in rivals:
            traits.append(metrics.ulps(evaluate(rival, columns, type_, known), values) < _AGREEMENT_ULPS)
        traits += [known[comparison] & is_finite for comparison in _comparisons(expr)]
        _, behaviours = np.unique(np.packbits(traits, axis=0), axis=1, return_inverse=True)
        return take(columns, self._round_robin(behaviours.ravel())[:count])

    def _round_robin(self, groups: Array) -> Array:
        """Return all rows in an order that takes a random one from each group, then a second, and so on."""
        by_group = np.lexsort((self._rng.random(len(groups)), groups))
        group_starts = np.searchsorted(groups[by_group], groups[by_group])
        rank_in_group = np.arange(len(groups)) - group_starts
        return by_group[np.argsort(rank_in_group, kind="stable")]


def _comparisons(expr: Expr) -> list[Expr]:
    return [node for node in walk(expr) if node.op in COMPARISONS]


def _select(mask: Array, if_true: Columns, if_false: Columns) -> dict[str, Array]:
    return {name: np.where(mask, if_true[name], if_false[name]) for name in if_true}
