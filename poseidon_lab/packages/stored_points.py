"""Chooses the points that a package's test runs, and stores them with their exact values."""

import io
import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array, convert
from poseidon_lab.packages.shipped.self_test import this_machine
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.scoring import STEPS_FACTOR, Errors, Figures, Score, errors_of
from poseidon_lab.targets.points import Points, Program, concatenate, execute_where_possible

# The ordinary points are at most so many, and hold at most so many numbers with their results, or else are one. More
# would make a stricter test of the mean error, and a larger package.
_MOST_ORDINARY_POINTS = 256
_MOST_NUMBERS = 2**13
# For so many ordinary points, one of the worst is stored.
_ORDINARY_PER_WORST = 8
# The test of threads repeats the points until they take this many steps and elements, which any kernel shares.
_WORK_FOR_THREADS = 2**24


@dataclass(frozen=True, eq=False)
class StoredPoints:
    """Valid points, with the JIT's outputs and errors there. The ordinary ones come first."""

    points: Points
    ordinary_count: int
    exact: Array
    outputs: list[Array]
    errors: Errors
    metric: Metric
    steps: int

    @property
    def score(self) -> Score:
        """The means over the ordinary points, and the worst of all."""
        ordinary = slice(self.ordinary_count)
        errors = self.errors
        return Score(
            float(errors.relative[ordinary].mean()), float(errors.bits[ordinary].mean()), errors.ulps.max()
        )


def stored_points(
    program: Program, sample: Sample, metric: Metric, sampler: Sampler, figures: Figures, errors: Array
) -> StoredPoints:
    """Choose points of the sample, whose relative `errors` are given, the worst of the `figures`, and range ends."""
    numbers = sampler.domain.elements + 2 * len(metric.weights)
    count = int(np.clip(_MOST_NUMBERS // numbers, 1, min(_MOST_ORDINARY_POINTS, sample.points.count)))
    # Data may be sorted, so the ordinary points are spread over all of it.
    ordinary = np.linspace(0, sample.points.count - 1, count).astype(int)
    worst = np.argsort(-errors, kind="stable")[: count // _ORDINARY_PER_WORST]
    further = np.setdiff1d([*worst, *_extreme_rows(sample.points)[:count]], ordinary).astype(int)
    samples = [sample.take(np.concatenate([ordinary, further]))]
    new_points = [figures.worst.point] if figures.worst else []
    new_points += _range_ends(sampler.domain, sample.points)[:count]
    if new_points:
        try:
            samples.append(sampler.from_points(concatenate(new_points), len(new_points)))
        except LabError:
            # None of them is valid, or the study was stored without the `where=` that would tell.
            samples = samples[:1]

    points = concatenate([each.points for each in samples])
    exact = np.concatenate([each.exact.values for each in samples])
    steps = max(each.steps for each in samples)
    ended, outputs = execute_where_possible(program, points, STEPS_FACTOR * steps)
    points = points.take(ended)
    found = errors_of(outputs, points, exact[ended], metric)
    return StoredPoints(points, int((ended < count).sum()), exact[ended], outputs, found, metric, steps)


def _extreme_rows(points: Points) -> list[int]:
    """Return the rows with the least and the greatest value of each scalar, which are the range ends of data."""
    columns = [array for array in points.arrays.values() if array.ndim == 1 and len(array) > 1]
    return [int(row) for column in columns for row in (column.argmin(), column.argmax())]


def _range_ends(domain: Domain, points: Points) -> list[Points]:
    """Return the first point with all drawn scalars at one end of their ranges, and then with each one alone."""
    first = points.take(np.array([0]))
    scalars = [param for param in domain.kernel.body.params if not param.rank]
    drawn = [param for param in scalars if isinstance(domain.sources[param.name], Distribution)]
    groups = [drawn] if len(drawn) > 1 else []
    groups += [[param] for param in drawn]
    ends = []
    for group in groups:
        for end in (0, 1):
            moved = {param.name: convert([domain.range_of(param)[end]], param.type) for param in group}
            ends.append(Points(1, {**first.arrays, **moved}))
    return ends


def archive(stored: StoredPoints, function: Function, stated: Score, module: str) -> bytes:
    """Return stored_points.npz, as `shipped/self_test.py` reads it.

    A limit is the stated figure, or the JIT's at these few points where that is larger.
    """
    points = stored.points
    elements = sum(math.prod(array.shape[1:]) for array in points.arrays.values())
    facts = {
        "package": module,
        "machine": this_machine(),
        "params": [
            {"name": param.name, "dtype": param.type.dtype.name, "is_written": param.written}
            for param in function.params
        ],
        "scored_as": [type_.dtype.name for type_ in stored.metric.types],
        "ordinary_points": stored.ordinary_count,
        "mean_relative_error": max(stated.relative, stored.score.relative),
        "mean_bits": max(stated.bits, stored.score.bits),
        "repeats": max(1, _WORK_FOR_THREADS // (points.count * (stored.steps + elements))),
    }
    arrays = {
        "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        "exact": stored.exact,
        "weights": stored.metric.weights,
        "least_size": _least_sizes(stored.metric, stored.exact, stored.outputs),
        "most_ulps": np.maximum(stored.errors.ulps, stated.max_ulp),
    }
    for position, param in enumerate(function.params):
        values = points.arrays[param.name]
        arrays[f"param{position}"] = values[:1] if _is_constant(values) else values
    arrays |= {f"output{position}": output for position, output in enumerate(stored.outputs)}
    return _zipped(arrays)


def _is_constant(values: Array) -> bool:
    return all(row.tobytes() == values[0].tobytes() for row in values)


def _least_sizes(metric: Metric, exact: Array, outputs: list[Array]) -> Array:
    """Return the least that each element's error is relative to, in a shape that broadcasts to that of `exact`."""
    if not metric.real_parts and not metric.normwise:
        return metric.atol
    sizes = metric.sizes(exact)
    starts = np.cumsum([0, *(output.shape[1] for output in outputs)])
    for position in metric.normwise:
        # A matrix product is scored by its norm, so each element counts against the root mean square.
        product = sizes[:, starts[position] : starts[position + 1]]
        product[...] = np.hypot.reduce(product, axis=1, keepdims=True) / math.sqrt(product.shape[1])
    return sizes


def _zipped(arrays: Mapping[str, Array]) -> bytes:
    """Do as `np.savez_compressed` does, but without the time of day, so that the same arrays give the same bytes."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name, array in arrays.items():
            member = io.BytesIO()
            np.save(member, np.ascontiguousarray(array), allow_pickle=False)
            file.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED)
    return data.getvalue()
