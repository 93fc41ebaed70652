"""Pareto frontiers: the points that no other beats in both cost and error."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from poseidon_lab.ir.types import Array

# Up to this many partial solutions, a dynamic program is exact. Beyond, the least promising are let go, since each
# step takes time in proportion to their number.
MAX_STATES = 192
# Added to an error before its logarithm is taken. It is below any rounding error of binary64.
_NO_ERROR = 1e-18
# Divides in place of a range of zero.
_NO_RANGE = 1e-300

Pick = TypeVar("Pick")


@dataclass(frozen=True)
class Solution(Generic[Pick]):
    picks: tuple[Pick, ...]
    # The change in cost from the kernel as written.
    cost: float
    error: float

    def __add__(self, other: "Solution[Pick]") -> "Solution[Pick]":
        return Solution(self.picks + other.picks, self.cost + other.cost, self.error + other.error)


def pareto(costs: Array, errors: Array) -> Array:
    """Return the positions of the points that no other dominates, cheapest first. Of equal ones, the first."""
    order = np.lexsort((errors, costs))
    if not len(order):
        return order
    ranked = errors[order]
    beats_all_cheaper = ranked[1:] < np.minimum.accumulate(ranked)[:-1]
    return order[np.r_[True, beats_all_cheaper]]


def thinned(frontier: Sequence[Solution[Pick]], count: int) -> list[Solution[Pick]]:
    """Return at most `count` of a frontier's points, with both its ends.

    They are spread evenly along the curve as it is plotted: cost against the logarithm of the error.
    """
    if len(frontier) <= count:
        return list(frontier)
    positions = np.array([[point.cost, np.log(point.error + _NO_ERROR)] for point in frontier])
    ranges = np.maximum(np.ptp(positions, axis=0), _NO_RANGE)
    steps = (np.abs(np.diff(positions, axis=0)) / ranges).sum(axis=1)
    distances = np.r_[0, np.cumsum(steps)]
    wanted = np.linspace(0, distances[-1], count)
    nearest = np.abs(distances[:, None] - wanted).argmin(axis=0)
    nearest[-1] = len(frontier) - 1
    return [frontier[position] for position in np.unique(nearest)]


def frontier_of(solutions: Sequence[Solution[Pick]]) -> list[Solution[Pick]]:
    """Return the undominated solutions, cheapest first, thinned to `MAX_STATES`."""
    # Costs are rounded to 12 digits, so that the order in which prices were added up decides nothing.
    costs = np.array([float(f"{solution.cost:.11e}") for solution in solutions])
    errors = np.array([solution.error for solution in solutions])
    return thinned([solutions[position] for position in pareto(costs, errors)], MAX_STATES)


def combined(tables: Iterable[Sequence[Solution[Pick]]]) -> list[Solution[Pick]]:
    """Return the frontier of taking one solution from each table, where costs and errors simply add up.

    This is the multiple-choice knapsack problem, solved by merging lists and dropping dominated states after each
    table (Nemhauser and Ullmann, "Discrete Dynamic Programming and Capital Allocation", 1969).
    """
    frontier = [Solution[Pick]((), 0.0, 0.0)]
    for table in tables:
        costs = np.add.outer([point.cost for point in frontier], [point.cost for point in table])
        errors = np.add.outer([point.error for point in frontier], [point.error for point in table])
        rows, columns = np.divmod(pareto(costs.ravel(), errors.ravel()), len(table))
        frontier = frontier_of([frontier[row] + table[column] for row, column in zip(rows, columns)])
    return frontier
