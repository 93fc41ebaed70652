"""Compares the baseline with the original on a call that is too large for exact values.

The strict comparison of `original.agreement` is made on windows of such a call. This one looks for what a window cannot
show, such as a branch that is taken only from some size on, and such a difference is far larger than rounding.
"""

from collections.abc import Iterator

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.original.brinks import Brinks, narrowest_format
from poseidon_lab.reference.large import LargeReference
from poseidon_lab.targets.points import MAX_STEPS, KernelStopped, Points

# The original's rounding errors may be this many times the baseline's.
_ERROR_MARGIN = 64
# A branch that depends on the last bit explains a difference in up to this share of an array's elements.
_MOST_FLIPPED_SHARE = 1e-4
# A result with this relative error has no correct digit.
_NO_DIGIT = 0.25
# A run across a brink may never end, and is given up after this many steps, which take a few seconds.
_MOST_STEPS = 2**30


def gross_difference(function: Function, call: Points, ours: list[Array], theirs: list[Array]) -> str | None:
    """Describe a difference between the baseline's outputs and the original's that rounding cannot explain, if any.

    A difference in the second half of the digits is excused, and so is one as large as the baseline's own error, or as
    the jump across a brink.
    """
    tolerance = narrowest_format(function).unit_roundoff ** 0.5
    reference = None
    for position, (got, expected) in enumerate(zip(ours, theirs)):
        gap = _distance(got, expected)
        allowed: float | Array = tolerance * _typical_size(got)
        if _few_exceed(gap, allowed):
            continue
        try:
            reference = reference or LargeReference(function).outputs(call, MAX_STEPS)
        except KernelStopped:
            return None
        own_error = _distance(got, reference[position])
        # A result that has no correct digit may as well be infinite or NaN.
        gap[np.isinf(gap) & (own_error > _NO_DIGIT * np.abs(got))] = 0
        allowed += _ERROR_MARGIN * np.maximum(own_error, _typical_size(own_error))
        if _few_exceed(gap, allowed):
            continue
        start = sum(output.shape[1] for output in ours[:position])
        for other in _across_brinks(function, call):
            pushed = other[:, start : start + got.shape[1]]
            is_alike = np.isfinite(pushed) == np.isfinite(expected)
            gap[is_alike & (gap / _ERROR_MARGIN <= _distance(got, pushed))] = 0
        if _few_exceed(gap, allowed):
            continue
        element = int(gap.argmax())
        names = [*(["a result"] * len(function.results)), *(buffer.name for buffer in function.buffers)]
        return (
            f"At full size, the original gives {float(expected.flat[element])!r} in {names[position]}, "
            f"and the lab's reading of it {float(got.flat[element])!r}."
        )
    return None


def _across_brinks(function: Function, call: Points) -> Iterator[Array]:
    """Yield the row of all outputs for each run across the brinks of values that ends."""
    for ended, results in Brinks(function).results(call, _MOST_STEPS, at_ties=False):
        if len(ended):
            yield results


def _few_exceed(gap: Array, allowed: float | Array) -> bool:
    return bool(np.count_nonzero(gap > allowed) <= _MOST_FLIPPED_SHARE * gap.size)


def _typical_size(values: Array) -> float:
    """Return the mean magnitude of the finite values, or 0 if there are none."""
    finite = np.abs(values[np.isfinite(values)])
    return float((finite / max(1, finite.size)).sum())


def _distance(values: Array, others: Array) -> Array:
    """Return the absolute differences: infinity where only one of two values is finite, and 0 where neither is."""
    with np.errstate(all="ignore"):
        distance = np.abs(values - others)
    distance[np.isnan(distance)] = np.inf
    distance[~np.isfinite(values) & ~np.isfinite(others)] = 0
    return distance
