"""Scores a whole compiled kernel against exact values."""

from dataclasses import dataclass

import numpy as np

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


def score(program: Program, sample: Sample, metric: Metric) -> Score:
    errors = metric.errors(run(program, sample), sample.exact.values)
    relative, bits = (float(np.mean(metric.per_point(errors[measure]))) for measure in ("relative", "bits"))
    return Score(relative, bits, float(errors["ulps"][:, metric.weights > 0].max()))
