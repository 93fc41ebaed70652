"""Scores a whole compiled kernel against exact values."""

from dataclasses import dataclass

from poseidon_lab.backends.points import Program, execute
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample

# In a narrower format a loop may need more passes, but one that needs far more will not end.
_STEPS_FACTOR = 16


@dataclass(frozen=True)
class Score:
    """Means over the points, several results counting by their weights; and the worst that was seen."""

    relative: float
    bits: float
    max_ulp: float


def run(program: Program, sample: Sample) -> list[Array]:
    return execute(program, sample.points, _STEPS_FACTOR * sample.steps)


def score(program: Program, sample: Sample, metric: Metric) -> tuple[Score, Array]:
    """And each point's relative error."""
    errors = metric.errors(run(program, sample), sample.exact.values)
    relative, bits = (metric.per_point(errors[measure]) for measure in ("relative", "bits"))
    worst = errors["ulps"][:, metric.weights > 0].max()
    return Score(float(relative.mean()), float(bits.mean()), float(worst)), relative
