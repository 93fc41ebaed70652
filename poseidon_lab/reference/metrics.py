"""Error measures: ULPs, bits, relative and absolute; and how a kernel's several results are combined."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import FORMATS, Array, Type, convert, to_ordinals
from poseidon_lab.targets.points import Points


def ulps(got: Array, exact: Array) -> Array:
    """Return the distance from each computed value to its rounded exact value, in floats of their format.

    A computed NaN or infinity counts as the largest distance that is possible.
    """
    got_ordinals = to_ordinals(got)
    exact_ordinals = to_ordinals(exact)
    # The difference may need all 64 bits, so it is taken without a sign.
    upper = np.maximum(got_ordinals, exact_ordinals).view(np.uint64)
    lower = np.minimum(got_ordinals, exact_ordinals).view(np.uint64)
    most = 2.0 ** (8 * got.itemsize) - 1
    return np.where(np.isfinite(got), (upper - lower).astype(np.float64), most)


def bits(got: Array, exact: Array) -> Array:
    """Return log2(1 + ULPs), which is about the number of trailing bits that are wrong."""
    return np.log2(1 + ulps(got, exact))


def absolute(got: Array, exact: Array) -> Array:
    """Return |got - exact| in binary64. It is infinite where the computed value is not finite."""
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(got), np.abs(got.astype(np.float64) - exact), np.inf)


def relative(got: Array, exact: Array, atol: float | Array) -> Array:
    """Return |got - exact| / max(|exact|, atol), capped at 1 so that one point cannot swamp a mean."""
    with np.errstate(all="ignore"):
        size = np.maximum(np.abs(exact, dtype=np.float64), atol)
        return np.minimum(1.0, absolute(got, exact) / size)


def _normwise_relative(got: Array, exact: Array, atol: Array) -> Array:
    """Return ||got - exact|| / ||exact|| for each row, in the Frobenius norm, capped at 1.

    As in `relative`, the divisor has a floor: it is at least the largest `atol`.
    """
    # Both norms are in units of `scale`, which keeps the squares from overflowing.
    scale = np.maximum(np.abs(exact), atol).max(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        error_norm = np.linalg.norm(absolute(got, exact) / scale, axis=1)
        exact_norm = np.linalg.norm(exact / scale, axis=1)
    # The scaled norm is below 1 only if `scale` is the largest `atol`, so this floor of 1 is a floor of that `atol`.
    divisor = np.maximum(exact_norm, 1.0)
    return np.minimum(1.0, error_norm / divisor)


def _distance(got: Array, exact: Array) -> Array:
    """Return the ULPs of a floating-point result, or the plain difference of an integer one."""
    if got.dtype.kind == "f":
        return ulps(got, exact.astype(got.dtype))
    return np.abs(got - exact)


class _PartlyUsed(NamedTuple):
    """A buffer with room for so many numbers, and the columns that hold its true extents. The rest of it is zeros."""

    columns: slice
    room: int
    extent_columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Metric:
    """How a kernel's results are scored. A result is a return value, or a buffer (an array that it writes)."""

    # These three have an entry per element of each result. The weights add up to 1.
    labels: tuple[str, ...]
    weights: Array
    atol: Array
    # The type of each result as written. A result is scored in this type even if a choice stores it narrower.
    types: tuple[Type, ...]
    # The positions of the results that come from a matrix product, whose relative error is taken normwise.
    normwise: tuple[int, ...] = ()
    # These are the columns of the real parts of complex results. Each imaginary part is in the next column.
    real_parts: tuple[int, ...] = ()
    partly_used: tuple[_PartlyUsed, ...] = ()

    def moduli(self, values: Array) -> Array:
        """Return the magnitude of each element. Both parts of a complex number get that of the whole number."""
        moduli = np.abs(values, dtype=np.float64)
        if self.real_parts:
            real = np.array(self.real_parts)
            with np.errstate(over="ignore"):
                moduli[..., real] = np.hypot(moduli[..., real], moduli[..., real + 1])
            moduli[..., real + 1] = moduli[..., real]
        return moduli

    def sizes(self, exact: Array) -> Array:
        """Return what each element's error is relative to. A modulus that overflows counts as the largest float."""
        return np.clip(self.moduli(exact), self.atol, np.finfo(np.float64).max)

    def relative(self, got: Array, exact: Array) -> Array:
        """Return each element's relative error, capped at 1. That of a complex number is normwise."""
        with np.errstate(all="ignore"):
            return np.minimum(1.0, self.moduli(absolute(got, exact)) / self.sizes(exact))

    def errors(self, outputs: Sequence[Array], exact: Array) -> dict[str, Array]:
        """Return each measure of error by its name, with a row per point and a column per element.

        `outputs` has a matrix per result, and `exact` has the columns of all results in one matrix.
        """
        outputs = [convert(output, type_) for output, type_ in zip(outputs, self.types)]
        spans = _column_spans(outputs)
        distance = np.hstack([_distance(output, exact[:, span]) for output, span in zip(outputs, spans)])
        got = np.hstack([output.astype(np.float64) for output in outputs])
        relative_errors = self.relative(got, exact)
        for position in self.normwise:
            span = spans[position]
            per_point = _normwise_relative(got[:, span], exact[:, span], self.atol[span])
            relative_errors[:, span] = per_point[:, None]
        return {
            "bits": np.log2(1 + distance),
            "ulps": distance,
            "relative": relative_errors,
            "absolute": absolute(got, exact),
        }

    def over_used_elements(self, values: Array, exact: Array) -> Array:
        """Scale each partly used buffer's columns so that its weight is shared by its used elements alone."""
        if self.partly_used:
            values = values.astype(np.float64)
        for columns, room, extent_columns in self.partly_used:
            used = exact[:, extent_columns].prod(axis=1, keepdims=True)
            values[:, columns] *= room / np.maximum(used, 1)
        return values

    def per_point(self, errors: Array, exact: Array) -> Array:
        """Return the weighted mean of each row. An element of weight 0 is ignored, even if its error is infinite."""
        counted = self.weights > 0
        with np.errstate(over="ignore"):
            return self.over_used_elements(errors, exact)[:, counted] @ self.weights[counted]


def _column_spans(outputs: Sequence[Array]) -> list[slice]:
    """Return the columns that each matrix takes when all their columns are joined."""
    spans = []
    start = 0
    for output in outputs:
        stop = start + output.shape[1]
        spans.append(slice(start, stop))
        start = stop
    return spans


class _Result(NamedTuple):
    """A return value or a buffer, with a label for each of its elements, or for each part of a complex one."""

    labels: list[str]
    type: Type
    is_complex: bool
    # The return values that hold a buffer's true extents are no results of the user's, and have no weight.
    is_extent: bool = False


def metric_for(
    function: Function,
    points: Points,
    weights: Any = None,
    atol: float | None = None,
    normwise: Sequence[int] = (),
) -> Metric:
    """Make the metric of a function whose buffers have the shapes in `points`, checking the user's options.

    `weights` has one entry per return value and buffer, and a buffer's weight is split evenly among its elements.
    A complex number is one result. `function` must be a kernel's body, which knows of such results.
    """
    results = _results(function, points)
    is_users = np.array([not result.is_extent for result in results], bool)
    count = int(is_users.sum())
    try:
        weights = np.ones(count) if weights is None else np.array(weights, float, ndmin=1)
        floor = None if atol is None else float(atol)
    except (TypeError, ValueError):
        raise LabError("weights= must be a list of numbers, and atol= a number.") from None
    if weights.shape != (count,) or not _are_usable_weights(weights):
        raise LabError(f"weights= needs {count} number(s) of 0 or more, one per result, and not all 0.")
    if floor is not None and not 0 <= floor < np.inf:
        raise LabError(f"atol= must be a finite number of 0 or more, not {atol!r}.")
    all_weights = np.zeros(len(results))
    all_weights[is_users] = weights
    sizes = [len(result.labels) for result in results]
    floors = [floor or _default_atol(result.type) for result in results]
    is_part = np.repeat([result.is_complex for result in results], sizes)
    return Metric(
        labels=tuple(label for result in results for label in result.labels),
        weights=_element_weights(all_weights, sizes),
        atol=np.repeat(floors, sizes),
        types=(*function.results, *(param.type for param in function.buffers)),
        normwise=tuple(normwise),
        real_parts=tuple(np.flatnonzero(is_part)[::2].tolist()),
        partly_used=tuple(_partly_used(function, points)),
    )


def _partly_used(function: Function, points: Points) -> Iterator[_PartlyUsed]:
    start = len(function.results)
    for param in function.buffers:
        shape = points.arrays[param.name].shape[1:]
        stop = start + math.prod(shape)
        if extents := function.true_extents.get(param.name):
            yield _PartlyUsed(slice(start, stop), math.prod(shape[: len(extents)]), extents)
        start = stop


def _element_weights(weights: Array, sizes: Sequence[int]) -> Array:
    """Split each result's weight among its elements. An empty array has none, and its weight goes to the others."""
    weights = np.where(sizes, weights, 0.0)
    shares = weights / (weights.sum() or 1.0)
    return np.repeat(shares / np.maximum(sizes, 1), sizes)


def _results(function: Function, points: Points) -> list[_Result]:
    """List the return values and then the buffers, with labels such as result, result[1] and out[2, 0].real."""
    real_parts = function.complex_results.returned
    starts = [position for position in range(len(function.results)) if position - 1 not in real_parts]
    # The labels of several numbers must differ from those of a vector's elements.
    is_taken = any(param.name == "result" for param in function.buffers)
    stem = "returned" if is_taken else "result"
    results = []
    for number, position in enumerate(starts):
        label = f"{stem}[{number}]" if len(starts) > 1 else "result"
        result = _result([label], function.results[position], position in real_parts)
        is_extent = any(position in extents for extents in function.true_extents.values())
        results.append(result._replace(is_extent=is_extent))
    for param in function.buffers:
        is_complex = param.name in function.complex_results.buffers
        shape = points.arrays[param.name].shape[1:]
        indices = np.ndindex(shape[:-1] if is_complex else shape)
        labels = [f"{param.name}[{', '.join(map(str, index))}]" if index else param.name for index in indices]
        results.append(_result(labels, param.type, is_complex))
    return results


def _result(labels: list[str], type_: Type, is_complex: bool) -> _Result:
    if is_complex:
        labels = [f"{label}.{part}" for label in labels for part in ("real", "imag")]
    return _Result(labels, type_, is_complex)


def _are_usable_weights(weights: Array) -> bool:
    return bool(np.isfinite(weights).all() and weights.min() >= 0 and weights.sum() > 0)


def _default_atol(type_: Type) -> float:
    """Return the size below which an exact value no longer makes its relative error grow."""
    return FORMATS[type_].smallest_normal if type_.is_float else 1.0
