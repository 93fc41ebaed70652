"""The points that a study is searched, scored and profiled on."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poseidon_lab.progress import OutOfTime
from poseidon_lab.reference.admission import ENDLESS
from poseidon_lab.reference.sampling import EXCLUDED, Sample, Sampler
from poseidon_lab.solve.budget import PROFILED, SAMPLED, SAMPLED_ONCE, Budget
from poseidon_lab.targets.points import Points

# The search evaluates thousands of expressions on its points, scoring runs only dozens of choices, and a profile
# needs no exact values at all. So each can afford more points than the one before.
_SEARCHED_POINTS = 1024
_SCORED_POINTS = 4096
_PROFILED_POINTS = 8192
# Data with fewer rows is not divided between the search and the scoring, since neither half would say much.
_FEWEST_ROWS_TO_SPLIT = 64
# A batch of profiled points is limited in its array elements, for memory, and in its steps, so that a time budget
# can end the profiling between two batches.
_ELEMENTS_PER_BATCH = 2**18
_STEPS_PER_BATCH = 2**24
# Each purpose has a stream of random numbers of its own, so that one's size does not shift another's points.
_SEARCH_STREAM = 0
_SCORING_STREAM = 1
_PROFILE_STREAM = 2


@dataclass(frozen=True, eq=False)
class Samples:
    searched: Sample
    # Other points, so that a rewrite which only fits the searched ones is found out. They are the same sample
    # where rows or time are short.
    scored: Sample


def draw_samples(sampler: Sampler, seed: int, budget: Budget) -> Samples | None:
    """Draw the points with their exact values. Return None if the time runs out before the first has one."""
    for_search = np.random.default_rng([seed, _SEARCH_STREAM])
    for_scoring = np.random.default_rng([seed, _SCORING_STREAM])
    first_point = budget.deadline_for_first_point()
    try:
        if sampler.domain.rows is not None:
            sampler.deadlines = budget.deadline(SAMPLED), first_point
            return _split_rows(sampler, _all_rows(sampler, seed), for_scoring)
        sampler.deadlines = budget.deadline(SAMPLED_ONCE), first_point
        searched = sampler.draw(for_search, _SEARCHED_POINTS)
    except OutOfTime:
        return None
    try:
        sampler.deadlines = budget.deadline(SAMPLED), budget.deadline(SAMPLED)
        return Samples(searched, sampler.draw(for_scoring, _SCORED_POINTS))
    except OutOfTime:
        return Samples(searched, searched)


def _all_rows(sampler: Sampler, seed: int) -> Points:
    """Return every row of the user's data, with values drawn for the arguments that have a distribution."""
    # A domain with data ignores how many points are asked for.
    return sampler.domain.draw(np.random.default_rng([seed, _SEARCH_STREAM]), 0)


def _split_rows(sampler: Sampler, all_rows: Points, rng: np.random.Generator) -> Samples:
    """Shuffle the user's data, and give up to half of it to the search."""
    rows = sampler.allowed(all_rows)
    shuffled = rows.take(rng.permutation(rows.count))
    sample = sampler.from_points(shuffled, _SEARCHED_POINTS + _SCORED_POINTS)
    if rows.count < all_rows.count:
        sample.skipped[EXCLUDED] += all_rows.count - rows.count
    count = sample.points.count
    # A window of a large call holds many numbers, so even one says much.
    if count < (2 if sampler.domain.surrogate else _FEWEST_ROWS_TO_SPLIT):
        return Samples(sample, sample)
    cut = min(count // 2, _SEARCHED_POINTS)
    return Samples(sample.take(np.arange(cut)), sample.take(np.arange(cut, count)))


def profiled_points(
    sampler: Sampler, samples: Samples | None, wanted: int | None, seed: int, budget: Budget
) -> Iterator[Points]:
    """Yield the points to profile in batches, so that memory stays bounded. Without samples, yield one point."""
    if samples is None:
        first = sampler.domain.draw(np.random.default_rng([seed, _SEARCH_STREAM]), 1).take(slice(1))
        yield sampler.runnable(first)
        return
    batches = _batches_of_rows if sampler.domain.rows else _drawn_batches
    size = max(1, _ELEMENTS_PER_BATCH // max(1, sampler.domain.elements))
    for batch in batches(sampler, samples.searched, wanted, size, seed):
        yield batch
        if time.monotonic() > budget.deadline(PROFILED):
            return


def _batches_of_rows(
    sampler: Sampler, searched: Sample, wanted: int | None, size: int, seed: int
) -> Iterator[Points]:
    """Yield the allowed rows of the user's data, in order."""
    rows = sampler.allowed(_all_rows(sampler, seed)).take(slice(wanted))
    size = min(size, max(searched.points.count, _STEPS_PER_BATCH // searched.steps))
    for start in range(0, rows.count, size):
        yield rows.take(slice(start, start + size))


def _drawn_batches(
    sampler: Sampler, searched: Sample, wanted: int | None, size: int, seed: int
) -> Iterator[Points]:
    """Yield the searched points, and then new ones."""
    if wanted is None:
        # A kernel that was too slow for a full sample, or that loops forever on some inputs, gets no more.
        can_afford_more = searched.points.count == _SEARCHED_POINTS and not searched.skipped[ENDLESS]
        wanted = _PROFILED_POINTS if can_afford_more else searched.points.count
    batch = searched.points.take(slice(wanted))
    yield batch
    missing = wanted - batch.count
    rng = np.random.default_rng([seed, _PROFILE_STREAM])
    while missing > 0:
        drawn = sampler.domain.draw(rng, min(size, max(missing, _PROFILED_POINTS)))
        batch = sampler.runnable(drawn).take(slice(missing))
        if not batch.count:
            return
        yield batch
        missing -= batch.count
