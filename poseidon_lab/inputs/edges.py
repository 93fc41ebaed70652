"""Points of a domain that a sample would hardly hold. Only what is drawn varies; data stays as it is."""

import numpy as np

from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.inputs.neighbours import clipped, moved
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import Array, convert, to_ordinals
from poseidon_lab.targets.points import Points

# Kernels often treat these apart, and functions have their zeros and poles there.
_ROUND_NUMBERS = (0.0, 0.5, 1.0, 2.0)


class Edges:
    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        self.domain, self.rng = domain, rng
        self.drawn = [
            p for p in domain.kernel.body.params if isinstance(domain.sources[p.name], Distribution)
        ]
        self.floats = [param for param in self.drawn if param.type.is_float]

    def at_ends(self, points: Points, count: int) -> Points:
        """With some arguments at or near the end of their range, or a round number."""
        points = self._some(points, count)
        chance = self._chances(count)
        arrays = dict(points.arrays)
        for param in self.drawn:
            old = points.column(param.name)
            new = self.rng.choice(self._special_values(param), old.shape)
            if param.type.is_float:
                near = self._moved(param, new, most=1.0)
                new = np.where(self._each(param, np.full(count, 0.5), old), near, new)
            arrays[param.name] = np.where(self._each(param, chance, old), new, old)
        return Points(count, arrays)

    def nearly_equal(self, points: Points, count: int) -> Points:
        """With some arguments or elements equal or opposite to others, or nearly."""
        points = self._some(points, count)
        chance = self._chances(count)
        arrays = dict(points.arrays)
        columns = [points.column(param.name).reshape(count, -1) for param in self.floats]
        others = np.hstack(columns) if columns else np.empty((count, 0))
        for param in self.floats:
            old = points.column(param.name)
            # All of an array's elements follow the same one, so that its spread nearly vanishes.
            other = others[np.arange(count), self.rng.integers(others.shape[1], size=count)]
            other = other * self.rng.choice([1, 1, -1], count)
            new = np.broadcast_to(other.reshape(count, *[1] * param.rank), old.shape)
            equal = self._clipped(param, to_ordinals(convert(new, param.type)))
            new = np.where(
                self._each(param, np.full(count, 0.2), old), equal, self._moved(param, new, most=0)
            )
            arrays[param.name] = np.where(self._each(param, chance, old), new, old)
        return Points(count, arrays)

    def around(self, points: Points, count: int) -> Points:
        """Neighbours, near and far."""
        points = self._some(points, count)
        arrays = dict(points.arrays)
        sizes = [points.arrays[param.name][0].size for param in self.floats]
        # Moving one number keeps a point in a narrow valley, and moving several follows a slanted one.
        chance = self.rng.choice([1 / max(1, sum(sizes)), 0.6], count)
        for param in self.floats:
            old = points.column(param.name)
            changed = self.rng.random(old.shape) < chance.reshape(count, *[1] * param.rank)
            arrays[param.name] = np.where(changed, self._moved(param, old, most=0.3), old)
        return Points(count, arrays)

    def midway(self, first: Points, second: Points) -> Points:
        """Each drawn float halves its distance, counted in floats. The other arguments are those of `first`."""
        arrays = dict(first.arrays)
        for param in self.floats:
            a, b = (to_ordinals(np.array(own.column(param.name))) for own in (first, second))
            arrays[param.name] = self._clipped(param, a // 2 + b // 2 + (a & b & 1))
        return Points(first.count, arrays)

    def _some(self, points: Points, count: int) -> Points:
        return points.take(self.rng.integers(points.count, size=count))

    def _chances(self, count: int) -> Array:
        """For each point, how likely each of its arguments is to change."""
        return self.rng.choice([1 / max(1, len(self.drawn)), 0.5, 1.0], count)

    def _each(self, param: Param, chance: Array, column: Array) -> Array:
        """Which elements change: a whole argument or none of it."""
        chosen = self.rng.random(len(chance)) < chance
        return np.broadcast_to(chosen.reshape(-1, *[1] * param.rank), column.shape)

    def _special_values(self, param: Param) -> Array:
        lo, hi = self.domain.range_of(param)
        numbers = [sign * size for size in _ROUND_NUMBERS for sign in (1, -1)]
        inside = [number for number in numbers if lo <= number <= hi]
        return np.array([lo, hi, lo, hi, *inside]).astype(param.type.dtype)

    def _moved(self, param: Param, values: Array, most: float) -> Array:
        return self._clipped(param, moved(self.rng, np.ascontiguousarray(values), param.type, most))

    def _clipped(self, param: Param, ordinals: Array) -> Array:
        return clipped(ordinals, self.domain.range_of(param), param.type)
