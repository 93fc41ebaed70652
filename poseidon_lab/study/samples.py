"""The points that a study is searched, scored and profiled on."""

import time
from collections.abc import Iterator

import numpy as np

from poseidon_lab.progress import OutOfTime
from poseidon_lab.reference.sampling import EXCLUDED, Sample, Sampler
from poseidon_lab.study.budget import PROFILED, SAMPLED, SAMPLED_ONCE, Budget
from poseidon_lab.targets.points import Points

_SEARCHED_POINTS, _SCORED_POINTS, _PROFILED_POINTS = 1024, 4096, 8192
# Data with fewer rows is not divided between the search and the scoring.
_FEWEST_ROWS_TO_SPLIT = 64
_ELEMENTS_PER_BATCH, _STEPS_PER_BATCH = 2**18, 2**24


def samples(sampler: Sampler, seed: int, budget: Budget) -> tuple[Sample, Sample] | tuple[None, None]:
    """Points for the search, and others for scoring; or the same twice, if rows or time are short.

    There are none if the time runs out before the first point has its exact value.
    """
    rngs = [np.random.default_rng([seed, stream]) for stream in range(2)]
    first_point = budget.deadline_for_first_point()
    try:
        if sampler.domain.rows is not None:
            sampler.deadlines = budget.deadline(SAMPLED), first_point
            return _from_rows(sampler, rngs)
        sampler.deadlines = budget.deadline(SAMPLED_ONCE), first_point
        searched = sampler.draw(rngs[0], _SEARCHED_POINTS)
    except OutOfTime:
        return None, None
    try:
        sampler.deadlines = budget.deadline(SAMPLED), budget.deadline(SAMPLED)
        return searched, sampler.draw(rngs[1], _SCORED_POINTS)
    except OutOfTime:
        return searched, searched


def _from_rows(sampler: Sampler, rngs: list[np.random.Generator]) -> tuple[Sample, Sample]:
    everything = sampler.domain.draw(rngs[0], 0)
    rows = sampler.allowed(everything)
    sample = sampler.from_points(
        rows.take(rngs[1].permutation(rows.count)), _SEARCHED_POINTS + _SCORED_POINTS
    )
    if rows.count < everything.count:
        sample.skipped[EXCLUDED] += everything.count - rows.count
    count = sample.points.count
    if count < _FEWEST_ROWS_TO_SPLIT:
        return sample, sample
    cut = min(count // 2, _SEARCHED_POINTS)
    return sample.take(np.arange(cut)), sample.take(np.arange(cut, count))


def profiled_points(
    sampler: Sampler, searched: Sample | None, wanted: int | None, seed: int, budget: Budget
) -> Iterator[Points]:
    """In batches, so that memory stays bounded however many there are."""
    if searched is None:
        yield sampler.runnable(sampler.domain.draw(np.random.default_rng([seed, 0]), 1).take(slice(1)))
        return
    for batch in _batches(sampler, searched, wanted, seed):
        yield batch
        if time.monotonic() > budget.deadline(PROFILED):
            return


def _batches(sampler: Sampler, searched: Sample, wanted: int | None, seed: int) -> Iterator[Points]:
    domain, rng = sampler.domain, np.random.default_rng([seed, 2])
    size = max(1, _ELEMENTS_PER_BATCH // max(1, domain.elements))
    if domain.rows:
        rows = sampler.allowed(domain.draw(np.random.default_rng([seed, 0]), 0)).take(slice(wanted))
        # With long loops, one batch of all the rows could outlast a time budget.
        size = min(size, max(searched.points.count, _STEPS_PER_BATCH // searched.steps))
        yield from (rows.take(slice(start, start + size)) for start in range(0, rows.count, size))
        return
    # A kernel that was too slow for a full sample, or that loops forever on some inputs, gets no more.
    full = searched.points.count == _SEARCHED_POINTS and not searched.skipped["endless"]
    missing = wanted or (_PROFILED_POINTS if full else searched.points.count)
    yield (first := searched.points.take(slice(missing)))
    missing -= first.count
    while missing > 0:
        drawn = domain.draw(rng, min(size, max(missing, _PROFILED_POINTS)))
        batch = sampler.runnable(drawn).take(slice(missing))
        if not batch.count:
            break
        yield batch
        missing -= batch.count
