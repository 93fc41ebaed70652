"""The many points on which a study's picks are confirmed, with a reference value at each.

The reference is the kernel compiled in double-double arithmetic. It is quick but not exact, so it also estimates
its own uncertainty at each point. Exact values come from Arb, a library of ball arithmetic, and are far slower.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.progress import pulse
from poseidon_lab.reference.compiled import Approximate, CompiledReference
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.scoring import STEPS_FACTOR
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, concatenate, execute_where_possible

# A relative uncertainty up to this is the math library's error passing through a well-conditioned kernel.
LIBRARY_NOISE = 16 * F64.format.unit_roundoff
# Two good values that were each rounded to a result's format may differ by this many of its unit roundoffs.
_RESULT_ROUNDOFFS = 4
# The work goes in this many pieces, so that an interrupt is answered and the arrays stay in a cache.
_PIECES = 64
# In a smaller piece, the overhead of a call would outweigh the work.
_SMALLEST_PIECE = 64
# An uncertainty is an estimate, which the real error may pass by this factor.
_SLACK = 8
# A point at which the reference needs over this many times the baseline's steps is left to Arb.
_REFERENCE_STEPS_FACTOR = 2
# The reference is of no use if it is wrong without knowing it at more than this share of the sample.
_MAX_UNNOTICED_SHARE = 0.01
# A second reference is worth its time once the first is unsure of more than this share of the sample.
_MAX_UNSURE_SHARE = 0.02
# This keeps the population's random numbers apart from all others that come from the study's seed.
_POPULATION_STREAM = 4

_Reference: TypeAlias = Callable[[Points], Approximate]


@dataclass(frozen=True, eq=False)
class Population:
    """Independent points in random order, at each of which the kernel as written ends."""

    points: Points
    reference: Approximate
    # If this is False, the reference only helps to choose which points get exact values, and never replaces one.
    is_trusted: bool
    # These are the exact values that have been worked out so far, by row. They are NaN at a point that is not valid.
    certified: dict[int, Array] = field(default_factory=dict)


def pieces(count: int) -> Iterator[slice]:
    """Yield slices that cover `count` points, and let the work be cancelled between them."""
    size = max(_SMALLEST_PIECE, math.ceil(count / _PIECES))
    for start in range(0, count, size):
        pulse()
        yield slice(start, min(start + size, count))


def draw_points(sampler: Sampler, sample: Sample, count: int, seed: int) -> Points:
    """Draw `count` new points, or rows of the data, and drop those that are excluded or stop the baseline."""
    rng = np.random.default_rng([seed, _POPULATION_STREAM])
    points = _with_random_rows(sampler.domain, count, rng).draw(rng, count)
    # Filtering is skipped where the sampler knows that it would drop nothing.
    if not sampler.may_refuse:
        return points
    baseline = CpuProgram(sampler.function, optimize=False)
    kept = []
    for piece in pieces(points.count):
        allowed = sampler.allowed(points.take(piece))
        ended, _ = execute_where_possible(baseline, allowed, STEPS_FACTOR * sample.steps)
        kept.append(allowed.take(ended))
    return concatenate(kept)


def _with_random_rows(domain: Domain, count: int, rng: np.random.Generator) -> Domain:
    """Return the domain with its data, if it has any, shuffled and cut to at most `count` rows."""
    if not domain.rows:
        return domain
    rows = rng.choice(domain.rows, min(count, domain.rows), replace=False)
    sources = dict(domain.sources)
    for name, source in domain.sources.items():
        # An array of one row is a constant, which all points share.
        if isinstance(source, np.ndarray) and len(source) > 1:
            sources[name] = source[rows]
    return replace(domain, sources=sources)


def without_reference(points: Points, metric: Metric) -> Population:
    """Return a population without reference values. It is for points so few that all can get exact values."""
    values = np.full((points.count, len(metric.labels)), np.nan)
    uncertainty = np.full(points.count, np.inf)
    return Population(points, Approximate(values, uncertainty), is_trusted=False)


def with_reference(
    points: Points,
    as_written: Function,
    second_form: Callable[[], Function | None],
    sample: Sample,
    metric: Metric,
) -> Population:
    """Return a population with reference values, from running the kernel in double-double arithmetic at the points.

    The reference is first tried on the sample, whose exact values show whether it can be trusted. `second_form`
    gives the same real function in a form that cancels less, if one is known. That form is used too if the kernel
    as written leaves too many points in doubt.
    """
    steps = _REFERENCE_STEPS_FACTOR * sample.steps
    reference: _Reference = CompiledReference(as_written, metric, steps)
    on_sample = reference(sample.points)
    is_often_unsure = np.mean(on_sample.uncertainty > LIBRARY_NOISE) > _MAX_UNSURE_SHARE
    rewritten = second_form() if is_often_unsure else None
    if rewritten:
        reference = _with_second_opinion(reference, CompiledReference(rewritten, metric, steps), metric)
        on_sample = reference(sample.points)
    is_trusted = _knows_its_errors(on_sample, sample, metric)

    parts = [reference(points.take(piece)) for piece in pieces(points.count)]
    values = np.concatenate([part.values for part in parts])
    uncertainty = np.concatenate([part.uncertainty for part in parts])
    return Population(points, Approximate(values, uncertainty), is_trusted)


def _knows_its_errors(on_sample: Approximate, sample: Sample, metric: Metric) -> bool:
    """Whether a reference's uncertainty covers its real error at nearly all points of the sample."""
    errors = _distance(on_sample.values, sample.exact.values, metric)
    roundings = [_RESULT_ROUNDOFFS * type_.format.unit_roundoff for type_ in metric.types if type_.is_float]
    noise = max([LIBRARY_NOISE, *roundings])
    is_unnoticed = (errors - noise) / _SLACK > on_sample.uncertainty
    return bool(np.mean(is_unnoticed) <= _MAX_UNNOTICED_SHARE)


def _with_second_opinion(first: _Reference, second: _Reference, metric: Metric) -> _Reference:
    """Return a reference that asks `second` at the points where `first` is unsure.

    `second` may hold a truncated series, so its value is taken only where it has the smaller uncertainty, and
    agrees with `first` to within the uncertainty of `first`.
    """

    def reference(points: Points) -> Approximate:
        result = first(points)
        unsure = np.flatnonzero(result.uncertainty > LIBRARY_NOISE)
        first_uncertainty = result.uncertainty[unsure]
        opinion = second(points.take(unsure))
        agrees = _distance(opinion.values, result.values[unsure], metric) / _SLACK <= first_uncertainty
        is_better = agrees & (opinion.uncertainty < first_uncertainty)
        result.values[unsure[is_better]] = opinion.values[is_better]
        result.uncertainty[unsure[is_better]] = opinion.uncertainty[is_better]
        return result

    return reference


def _distance(values: Array, others: Array, metric: Metric) -> Array:
    """Return the relative distance between two sets of results at each point. A NaN counts as the largest, 1."""
    return metric.per_point(np.nan_to_num(metric.relative(values, others), nan=1.0), others)
