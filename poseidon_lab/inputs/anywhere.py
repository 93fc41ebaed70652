"""Points that ignore the inputs' ranges: any size, either sign, special values, and arguments that coincide."""

import math

import numpy as np

from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.types import Array, Type, convert
from poseidon_lab.targets.points import Points

# Functions have their zeros, poles and the ends of their domains at these.
_ROUND_NUMBERS = (0.0, 0.0, 0.5, 1.0, 1.0, 2.0, math.pi / 2, math.pi, math.inf, math.nan)
# Most functions change their behaviour among the numbers within this many binades of 1.
_ORDINARY_BINADES = 12
# A number that is nearly another differs from it by between one rounding and this share.
_FARTHEST_NEAR = 2.0**-4


def anywhere(function: Function, points: Points, count: int, rng: np.random.Generator) -> Points:
    """Return `count` of the points, with some of their floats changed at will. Shapes and integers stay."""
    points = points.take(rng.integers(points.count, size=count))
    floats = [param for param in function.params if param.type.is_float and not param.made]
    arrays = dict(points.arrays)
    # About one argument of a point changes, or half of them, or all.
    chances = rng.choice([1 / max(1, len(floats)), 0.5, 1.0], count)
    # A formula often fails only where all of its arguments are large or small together.
    shared_scale = rng.uniform(-1, 1, count)
    with np.errstate(all="ignore"):
        for param in floats:
            old = points.column(param.name).reshape(count, -1)
            # In an array about one element changes, or all do.
            element_chances = rng.choice([1 / max(1, old.shape[1]), 1.0], (count, 1))
            changes = (rng.random((count, 1)) < chances[:, None]) & (rng.random(old.shape) < element_chances)
            others = [arrays[other.name] for other in floats]
            new = _new_values(param, old, _one_of(others, count, rng), shared_scale[:, None], rng)
            shape = points.column(param.name).shape
            arrays[param.name] = convert(np.where(changes, new, old), param.type).reshape(shape)
    return Points(count, arrays)


def _one_of(arrays: list[Array], count: int, rng: np.random.Generator) -> Array:
    """Return a column that has, for each point, one of the numbers that the arrays hold for it."""
    rows = [np.broadcast_to(array, (count, *array.shape[1:])).reshape(count, -1) for array in arrays]
    numbers = np.hstack([*rows, np.ones((count, 1))])
    return numbers[np.arange(count), rng.integers(numbers.shape[1], size=count)][:, None]


def _new_values(
    param: Param, old: Array, other: Array, shared_scale: Array, rng: np.random.Generator
) -> Array:
    """Return a new value for each of the `old`. All the elements of one point are changed in the same way."""
    fmt = param.type.format
    count = len(old)
    signs = rng.choice([-1.0, 1.0], old.shape)
    special = rng.choice(_special_values(param.type), old.shape)
    distance = 2.0 ** rng.uniform(-fmt.precision, math.log2(_FARTHEST_NEAR), old.shape)
    nearness = 1 + distance * rng.choice([-1.0, 1.0], old.shape)
    ways = [
        -old,
        old * 2.0 ** np.rint(shared_scale * fmt.emax),
        signs * 2.0 ** rng.uniform(math.log2(fmt.smallest), fmt.emax, old.shape),
        signs * 2.0 ** rng.uniform(-_ORDINARY_BINADES, _ORDINARY_BINADES, old.shape),
        signs * special,
        signs * special * nearness,
        signs * other,
        signs * other * nearness,
    ]
    return np.choose(rng.integers(len(ways), size=(count, 1)), ways)


def _special_values(type_: Type) -> list[float]:
    """Return the round numbers, and the sizes at which a number, its square or its exponential leaves the format."""
    fmt = type_.format
    limits = [fmt.smallest, fmt.smallest_normal, fmt.largest]
    return [*_ROUND_NUMBERS, *limits, *map(math.sqrt, limits), *map(math.log, limits)]
