"""Chooses the points at which the original and the baseline are compared, and runs the baseline there."""

from dataclasses import dataclass

import numpy as np

from poseidon_lab.inputs.domain import Domain
from poseidon_lab.inputs.edges import Edges
from poseidon_lab.ir.types import Array
from poseidon_lab.original.agreement import results_of
from poseidon_lab.original.answers import CannotRun
from poseidon_lab.reference.admission import MAX_EXPLORED_STEPS, Conditions
from poseidon_lab.solve.scoring import STEPS_FACTOR
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, concatenate, execute

# This many points are drawn, and as many again are put at edges. More would try rarer branches, but the check is
# part of every `explore`.
_MOST_DRAWN = 128
# There are fewer points where they would have more elements than this in all, or take more steps.
_MOST_ELEMENTS = 2**18
_MOST_STEPS = 2**21
# Under a condition that few points meet, larger and larger batches are drawn, up to 256 times the first.
_MOST_BATCHES = 5
_BATCH_GROWTH = 4
# The steps that a call needs are found by trying ever larger limits. They need only be known roughly.
_FEWEST_STEPS = 2**10
_STEPS_GROWTH = 4
# This keeps the check's random numbers apart from all others that come from the study's seed.
_CHECK_STREAM = 6


@dataclass(frozen=True, eq=False)
class BaselineRun:
    """Points at which the baseline ends, and a row of its results for each."""

    points: Points
    results: Array
    # Any reading of the kernel may take this many steps at one of the points.
    steps: int


def run_baseline(domain: Domain, seed: int) -> BaselineRun:
    """Choose the points, and run the baseline there. Raise CannotRun if no point can be had."""
    baseline = CpuProgram(domain.kernel.body, optimize=False)
    points = _drawn_and_edge_points(domain, np.random.default_rng([seed, _CHECK_STREAM]))
    steps_needed = _steps_at_first_point(baseline, points)
    points = points.take(slice(max(1, _MOST_STEPS // steps_needed)))
    steps = STEPS_FACTOR * steps_needed
    # Where the baseline stops, the original may read past an array or never end, so such points are dropped.
    ended, results = results_of(baseline, points, steps)
    return BaselineRun(points.take(ended), results, steps)


def _drawn_and_edge_points(domain: Domain, rng: np.random.Generator) -> Points:
    """Return an ordinary point, followed by a shuffled mix of ordinary points and edge cases.

    The points need not be valid, since a misreading may make a point seem invalid.
    """
    conditions = Conditions(domain)
    count = max(1, min(_MOST_DRAWN, _MOST_ELEMENTS // max(1, domain.elements)))
    drawn = _draw_allowed(domain, conditions, count, rng)
    parts = [drawn]
    edges = Edges(domain, rng)
    # Only arguments that come from a distribution can be moved to an edge.
    if edges.drawn and count > 1:
        at_ends = edges.at_ends(drawn, count * 3 // 4)
        nearly_equal = edges.nearly_equal(drawn, max(1, count // 4))
        parts.append(_meeting(conditions, concatenate([at_ends, nearly_equal])))
    points = concatenate(parts)
    shuffled_rest = 1 + rng.permutation(points.count - 1)
    return points.take(np.concatenate([[0], shuffled_rest]))


def _draw_allowed(domain: Domain, conditions: Conditions, count: int, rng: np.random.Generator) -> Points:
    """Draw up to `count` points that meet the domain's conditions. Raise CannotRun if none is found.

    Ever larger batches are tried, until one yields at least half of `count`.
    """
    # Where points are large, a larger batch would take too much memory.
    points_are_large = count != _MOST_DRAWN
    batches = 1 if points_are_large else _MOST_BATCHES
    for batch in range(batches):
        size = count * _BATCH_GROWTH**batch
        drawn = domain.draw(rng, size)
        # A domain that is made of data gives all its rows, however few are asked for.
        rows = rng.choice(drawn.count, min(size, drawn.count), replace=False)
        allowed = _meeting(conditions, drawn.take(rows))
        if 2 * allowed.count >= min(count, drawn.count):
            break
    if not allowed.count:
        raise CannotRun("too few points meet the conditions")
    return allowed.take(slice(count))


def _meeting(conditions: Conditions, points: Points) -> Points:
    """Return those of the points that meet `where=` and the kernel's precondition."""
    return points.take(np.flatnonzero(conditions.are_met(points)))


def _steps_at_first_point(baseline: CpuProgram, points: Points) -> int:
    """Return a limit on steps that is enough for the baseline at the first point, and not far more.

    Raise CannotRun if even the largest limit is too small.
    """
    steps = _FEWEST_STEPS
    while steps <= MAX_EXPLORED_STEPS:
        try:
            execute(baseline, points.take(slice(1)), steps)
            return steps
        except KernelStopped as stop:
            if not stop.ran_too_long:
                raise
        steps *= _STEPS_GROWTH
    raise CannotRun("one call takes too long")
