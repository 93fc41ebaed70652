"""The many points on which a study's picks are confirmed, with what the compiled reference gives there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.progress import pulse
from poseidon_lab.reference import metrics
from poseidon_lab.reference.compiled import Approximate, CompiledReference
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.scoring import STEPS_FACTOR
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, concatenate, execute_where_possible

# An uncertainty up to this is the library's error passing through a well-conditioned kernel.
LIBRARY_NOISE = 16 * F64.format.unit_roundoff
# The work goes in this many pieces, so that an interrupt is answered and the arrays stay in a cache.
_PIECES, _SMALLEST_PIECE = 64, 64
# An uncertainty is an estimate, which the real error may pass by this factor.
_SLACK = 8
# A point at which the reference needs many more passes than the baseline is left to Arb.
_REFERENCE_STEPS_FACTOR = 2
# The reference is of no use if it is wrong without knowing it at more than this share of the sample.
_MAX_UNNOTICED = 0.01
# A second reference is worth its time once the first is unsure of this share of the sample.
_MAX_UNSURE = 0.02
_Reference = Callable[[Points], Approximate]


@dataclass(frozen=True, eq=False)
class Population:
    """Independent points, in random order. The kernel as written ends at each."""

    points: Points
    reference: Approximate
    # False if the reference may only rank the points, and judge none.
    is_trusted: bool
    # The exact values that have been worked out so far, by row. They are NaN at a point that is not valid.
    certified: dict[int, Array] = field(default_factory=dict)


def pieces(count: int) -> Iterator[slice]:
    size = max(_SMALLEST_PIECE, -(-count // _PIECES))
    for start in range(0, count, size):
        pulse()
        yield slice(start, min(start + size, count))


def drawn(sampler: Sampler, sample: Sample, count: int, seed: int) -> Points:
    """About `count` new points, or rows of the data."""
    domain, rng = sampler.domain, np.random.default_rng([seed, 4])
    if domain.rows:
        rows = rng.choice(domain.rows, min(count, domain.rows), replace=False)
        data = {n: s[rows] for n, s in domain.sources.items() if isinstance(s, np.ndarray) and len(s) > 1}
        domain = replace(domain, sources={**domain.sources, **data})
    points = domain.draw(rng, count)
    if not sampler.may_refuse:
        return points
    baseline = CpuProgram(sampler.function, optimize=False)
    kept = []
    for piece in pieces(points.count):
        allowed = sampler.allowed(points.take(piece))
        kept.append(allowed.take(execute_where_possible(baseline, allowed, STEPS_FACTOR * sample.steps)[0]))
    return concatenate(kept)


def without_reference(points: Points, metric: Metric) -> Population:
    """For so few points that all of them get exact values."""
    unknown = Approximate(np.full((points.count, len(metric.labels)), np.nan), np.full(points.count, np.inf))
    return Population(points, unknown, is_trusted=False)


def with_reference(
    points: Points,
    written: Function,
    rewritten: Callable[[], Function | None],
    sample: Sample,
    metric: Metric,
) -> Population:
    """`rewritten` gives the same real function in a form that cancels less, if one is known."""
    steps = _REFERENCE_STEPS_FACTOR * sample.steps
    reference: _Reference = CompiledReference(written, metric, steps)
    on_sample = reference(sample.points)
    if np.mean(on_sample.uncertainty > LIBRARY_NOISE) > _MAX_UNSURE and (function := rewritten()):
        reference = _with_second(reference, CompiledReference(function, metric, steps), metric)
        on_sample = reference(sample.points)
    off = _distance(on_sample.values, sample.exact.values, metric)
    noise = max(LIBRARY_NOISE, *(4 * t.format.unit_roundoff for t in metric.types if t.is_float), 0.0)
    is_trusted = np.mean((off - noise) / _SLACK > on_sample.uncertainty) <= _MAX_UNNOTICED
    parts = [reference(points.take(piece)) for piece in pieces(points.count)]
    values = np.concatenate([part.values for part in parts])
    uncertainty = np.concatenate([part.uncertainty for part in parts])
    return Population(points, Approximate(values, uncertainty), bool(is_trusted))


def _with_second(first: _Reference, second: _Reference, metric: Metric) -> _Reference:
    """The second may hold a series, so it counts only where it is surer and the first does not contradict it."""

    def reference(points: Points) -> Approximate:
        found = first(points)
        rows = np.flatnonzero(found.uncertainty > LIBRARY_NOISE)
        other, uncertainty = second(points.take(rows)), found.uncertainty[rows]
        agrees = _distance(other.values, found.values[rows], metric) / _SLACK <= uncertainty
        better = agrees & (other.uncertainty < uncertainty)
        found.values[rows[better]] = other.values[better]
        found.uncertainty[rows[better]] = other.uncertainty[better]
        return found

    return reference


def _distance(values: Array, others: Array, metric: Metric) -> Array:
    return metric.per_point(np.nan_to_num(metrics.relative(values, others, metric.atol), nan=1.0))
