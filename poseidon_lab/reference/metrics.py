"""Error measures: ULPs, bits, relative and absolute."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import FORMATS, Array, Type, convert, to_ordinals
from poseidon_lab.targets.points import Points

MEASURES = ("bits", "ulps", "relative", "absolute")


def ulps(got: Array, exact: Array) -> Array:
    """How many floats of their format lie between the two. NaN and infinity count as the most possible."""
    a, b = to_ordinals(got), to_ordinals(exact)
    distance = (np.maximum(a, b).view(np.uint64) - np.minimum(a, b).view(np.uint64)).astype(np.float64)
    return np.where(np.isfinite(got), distance, 2.0 ** (8 * got.itemsize) - 1)


def bits(got: Array, exact: Array) -> Array:
    return np.log2(1 + ulps(got, exact))


def absolute(got: Array, exact: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(got), np.abs(got.astype(np.float64) - exact), np.inf)


def relative(got: Array, exact: Array, atol: float | Array) -> Array:
    with np.errstate(all="ignore"):
        return np.minimum(1.0, absolute(got, exact) / np.maximum(np.abs(exact, dtype=np.float64), atol))


def _normwise(got: Array, exact: Array, atol: Array) -> Array:
    """For each row, in the Frobenius norm."""
    scale = np.maximum(np.abs(exact), atol).max(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        lost, whole = (np.linalg.norm(x / scale, axis=1) for x in (absolute(got, exact), exact))
    return np.minimum(1.0, lost / np.maximum(whole, 1.0))


@dataclass(frozen=True, eq=False)
class Metric:
    """How a kernel's results are scored. Each array has an entry per result element."""

    labels: tuple[str, ...]
    weights: Array
    atol: Array
    # Of each result as written. One that is stored in a narrower format is still scored in this.
    types: tuple[Type, ...]
    # The results, by position, that come from a matrix product.
    normwise: tuple[int, ...] = ()

    def errors(self, outputs: Sequence[Array], exact: Array) -> dict[str, Array]:
        """Each measure, with a row per point and a column per result element."""
        outputs = [convert(output, type_) for output, type_ in zip(outputs, self.types)]
        starts = np.cumsum([0, *(output.shape[1] for output in outputs)])
        distances = [
            ulps(got, exact[:, start : start + got.shape[1]].astype(got.dtype))
            if got.dtype.kind == "f"
            else np.abs(got - exact[:, start : start + got.shape[1]])
            for got, start in zip(outputs, starts)
        ]
        got, distance = np.hstack([output.astype(np.float64) for output in outputs]), np.hstack(distances)
        shares = relative(got, exact, self.atol)
        for own in (slice(*starts[position : position + 2]) for position in self.normwise):
            shares[:, own] = _normwise(got[:, own], exact[:, own], self.atol[own])[:, None]
        return {
            "bits": np.log2(1 + distance),
            "ulps": distance,
            "relative": shares,
            "absolute": absolute(got, exact),
        }

    def per_point(self, errors: Array) -> Array:
        counted = self.weights > 0
        with np.errstate(over="ignore"):
            return errors[:, counted] @ self.weights[counted]


def metric_for(
    function: Function,
    points: Points,
    weights: Any = None,
    atol: float | None = None,
    normwise: Sequence[int] = (),
) -> Metric:
    """`weights` has one entry per return value and buffer; a buffer's elements share theirs."""
    several = len(function.results) > 1
    groups = [([f"result[{i}]" if several else "result"], type_) for i, type_ in enumerate(function.results)]
    for param in function.buffers:
        indices = np.ndindex(points.arrays[param.name].shape[1:])
        groups.append(([f"{param.name}[{', '.join(map(str, index))}]" for index in indices], param.type))
    try:
        shares = np.ones(len(groups)) if weights is None else np.array(weights, float, ndmin=1)
        floor = None if atol is None else float(atol)
    except (TypeError, ValueError):
        raise LabError("weights= must be a list of numbers, and atol= a number.") from None
    if shares.shape != (len(groups),) or not (np.isfinite(shares).all() and shares.min() >= 0 < shares.sum()):
        raise LabError(f"weights= needs {len(groups)} number(s) of 0 or more, one per result, and not all 0.")
    if floor is not None and not 0 <= floor < np.inf:
        raise LabError(f"atol= must be a finite number of 0 or more, not {atol!r}.")
    sizes = [len(labels) for labels, _ in groups]
    floors = [floor or (FORMATS[type_].smallest_normal if type_.is_float else 1.0) for _, type_ in groups]
    labels = tuple(label for labels, _ in groups for label in labels)
    return Metric(
        labels,
        np.repeat(shares / shares.sum() / sizes, sizes),
        np.repeat(floors, sizes),
        tuple(t for _, t in groups),
        tuple(normwise),
    )
