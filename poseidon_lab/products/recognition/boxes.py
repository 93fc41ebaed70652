"""Sets of points that loops visit in a grid, and the test whether such sets cover the grid exactly once.

The grid is that of a product's terms, with the axes i, j and k, or that of its result's elements, with i and j.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Location
from poseidon_lab.products.recognition.affine import Affine
from poseidon_lab.products.recognition.failure import NotAProduct

Vector: TypeAlias = tuple[int, ...]
# `covers_once` compares every pair of boxes, so more than this many are not tried.
MAX_BOXES = 4096
WRONG_INDICES = "its indices are not those of C[i, j] += A[i, k] * B[k, j]"


class Move(NamedTuple):
    """How far one step of a counter moves a point, and how many values the counter takes."""

    step: Vector
    extent: int


@dataclass(frozen=True, eq=False)
class Box:
    """The Cartesian product of a list of positions on each axis. The positions need not be consecutive."""

    positions: list[Array]
    # Each position has a share of the time. A point is stored at the sum of its coordinates' shares.
    times: list[Array]

    @property
    def size(self) -> int:
        return math.prod(len(along_axis) for along_axis in self.positions)

    def relative_to(self, origin: Vector) -> "Box":
        """Return the box with its positions counted from `origin`."""
        return replace(
            self, positions=[along_axis - zero for along_axis, zero in zip(self.positions, origin)]
        )


def traced_box(start: Vector, moves: Mapping[int, Move], time: Affine, location: Location | None) -> Box:
    """Return the box that a grid point traces out from `start`, as each counter in `moves` takes its values.

    `time` is the number of stores that come before the point's. Raise `NotAProduct` unless each counter moves the
    point along exactly one axis.
    """
    positions = [np.array([coordinate]) for coordinate in start]
    # As floats, times are exact up to 2**53 stores.
    times = [np.zeros(1) for _ in start]
    times[0] += float(time.start)
    for counter, move in moves.items():
        axes = [axis for axis, distance in enumerate(move.step) if distance]
        if not axes:
            raise NotAProduct("a loop around it does the same work again", location)
        if len(axes) > 1:
            raise NotAProduct(WRONG_INDICES, location)
        (axis,) = axes
        passes = np.arange(move.extent)
        positions[axis] = np.add.outer(positions[axis], move.step[axis] * passes).ravel()
        times[axis] = np.add.outer(times[axis], time.step(counter) * passes).ravel()
    return Box(positions, times)


def covers_once(boxes: Sequence[Box], shape: Sequence[int]) -> bool:
    """Say whether each point of a grid of this shape lies in exactly one box, and no box reaches outside it."""
    if sum(box.size for box in boxes) != math.prod(shape):
        return False
    # Two different boxes meet if they share a position on every axis.
    meet = ~np.eye(len(boxes), dtype=bool)
    for axis, extent in enumerate(shape):
        occupied = np.zeros((len(boxes), extent), np.float32)
        for row, box in zip(occupied, boxes):
            positions = box.positions[axis]
            row[positions[(positions >= 0) & (positions < extent)]] = 1
            # The count falls short if a position is repeated, or lies outside the grid.
            if row.sum() != len(positions):
                return False
        meet &= occupied @ occupied.T > 0
    return not meet.any()
