"""Points of a domain that a random sample would hardly hold, and at which kernels tend to go wrong.

Distances are counted in floats. A float's "ordinal" is its position among all the floats of its format, in order.
"""

import numpy as np

from poseidon_lab.inputs import neighbours
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import Array, convert, to_ordinals
from poseidon_lab.targets.points import Points

# Kernels often have special cases for these numbers, and functions have their zeros and poles at them.
_ROUND_NUMBERS = (0.0, 0.5, 1.0, 2.0)
# A special value and its neighbours are tried equally often.
_CHANCE_NEAR_SPECIAL = 0.5
# Exact equality is a single case, while near equality has many scales, so it gets the smaller share.
_CHANCE_EXACTLY_EQUAL = 0.2
# A copied number is equal twice as often as opposite, since differences are commoner than sums that cancel.
_SIGNS_OF_COPIES = (1, 1, -1)
# When several numbers of a point move at once, each does with this chance, so that some still stay.
_CHANCE_OF_JOINT_MOVE = 0.6
# This lets a neighbour lie a few binades away: far enough to leave a plateau, but not anywhere in the range.
_NEIGHBOUR_REACH = 0.3


class Edges:
    """Makes unusual points by changing given points. Only arguments that are drawn change, and data stays as it is."""

    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        self.domain = domain
        self.rng = rng
        params = domain.kernel.body.params
        # The arguments that come from a distribution, and those of them that are floats.
        self.drawn = [param for param in params if isinstance(domain.sources[param.name], Distribution)]
        self.floats = [param for param in self.drawn if param.type.is_float]

    def at_ends(self, points: Points, count: int) -> Points:
        """Return `count` of the points, with some arguments at or near an end of their range or a round number."""
        points = self._resample(points, count)
        chances = self._chances_of_change(count)
        arrays = dict(points.arrays)
        for param in self.drawn:
            old = points.column(param.name)
            new = self.rng.choice(self._special_values(param), old.shape)
            if param.type.is_float:
                near = self._moved(param, new, reach=1.0)
                new = self._mix(param, _CHANCE_NEAR_SPECIAL, near, new)
            arrays[param.name] = self._mix(param, chances, new, old)
        return Points(count, arrays)

    def nearly_equal(self, points: Points, count: int) -> Points:
        """Return `count` of the points, with some arguments made equal or opposite to a number of the same point.

        Most are only nearly equal or opposite.
        """
        points = self._resample(points, count)
        chances = self._chances_of_change(count)
        if not self.floats:
            return points
        arrays = dict(points.arrays)
        numbers = np.hstack([points.column(param.name).reshape(count, -1) for param in self.floats])
        for param in self.floats:
            old = points.column(param.name)
            copied = numbers[np.arange(count), self.rng.integers(numbers.shape[1], size=count)]
            copied = copied * self.rng.choice(_SIGNS_OF_COPIES, count)
            # All of an array's elements copy the same number, so that its spread nearly vanishes.
            copied = np.broadcast_to(_per_element(copied, param), old.shape)
            equal = self._clipped(param, to_ordinals(convert(copied, param.type)))
            is_equal = self.rng.random(count) < _CHANCE_EXACTLY_EQUAL
            near = self._moved(param, copied, reach=0)
            new = np.where(_per_element(is_equal, param), equal, near)
            arrays[param.name] = self._mix(param, chances, new, old)
        return Points(count, arrays)

    def around(self, points: Points, count: int) -> Points:
        """Return `count` neighbours of the points, near and far."""
        points = self._resample(points, count)
        arrays = dict(points.arrays)
        numbers_per_point = sum(points.arrays[param.name][0].size for param in self.floats)
        # Moving one number keeps a point in a narrow valley, and moving several follows a slanted one.
        chances = self.rng.choice([1 / max(1, numbers_per_point), _CHANCE_OF_JOINT_MOVE], count)
        for param in self.floats:
            old = points.column(param.name)
            moves = self.rng.random(old.shape) < _per_element(chances, param)
            arrays[param.name] = np.where(moves, self._moved(param, old, reach=_NEIGHBOUR_REACH), old)
        return Points(count, arrays)

    def midway(self, first: Points, second: Points) -> Points:
        """Return the points halfway between those of `first` and `second`, with distances counted in floats.

        An argument that is not a drawn float keeps its value in `first`.
        """
        arrays = dict(first.arrays)
        for param in self.floats:
            a = to_ordinals(np.array(first.column(param.name)))
            b = to_ordinals(np.array(second.column(param.name)))
            # This is (a + b) // 2 without the sum, which could overflow.
            middle = a // 2 + b // 2 + (a & b & 1)
            arrays[param.name] = self._clipped(param, middle)
        return Points(first.count, arrays)

    def _resample(self, points: Points, count: int) -> Points:
        return points.take(self.rng.integers(points.count, size=count))

    def _chances_of_change(self, count: int) -> Array:
        """Draw, for each point, how likely its arguments are to change: about one of them, half, or all."""
        return self.rng.choice([1 / max(1, len(self.drawn)), 0.5, 1.0], count)

    def _mix(self, param: Param, chance: float | Array, new: Array, old: Array) -> Array:
        """Return an argument's values: for each point `new` with this chance, and else `old`.

        The elements of an array argument are all new or all old.
        """
        is_new = self.rng.random(len(old)) < chance
        return np.where(_per_element(is_new, param), new, old)

    def _special_values(self, param: Param) -> Array:
        """Return an argument's ends and the round numbers between them. The ends are listed twice, to be drawn more."""
        lo, hi = self.domain.range_of(param)
        numbers = [sign * size for size in _ROUND_NUMBERS for sign in (1, -1)]
        inside = [number for number in numbers if lo <= number <= hi]
        return np.array([lo, hi, lo, hi, *inside]).astype(param.type.dtype)

    def _moved(self, param: Param, values: Array, reach: float) -> Array:
        """Move each value by a random number of floats, within the argument's range.

        A `reach` of 0 allows moves of up to a binade, and a `reach` of 1 allows moves to any exponent.
        """
        ordinals = neighbours.moved(self.rng, np.ascontiguousarray(values), param.type, reach)
        return self._clipped(param, ordinals)

    def _clipped(self, param: Param, ordinals: Array) -> Array:
        """Return the floats that have these ordinals, moved into the argument's range."""
        return neighbours.clipped(ordinals, self.domain.range_of(param), param.type)


def _per_element(per_point: Array, param: Param) -> Array:
    """Add axes to an array with an entry per point, so that it broadcasts over the elements of an argument."""
    return per_point.reshape(len(per_point), *[1] * param.rank)
