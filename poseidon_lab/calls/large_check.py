"""Compares the baseline with the original on a call that is too large for exact values.

The strict comparison of `original.agreement` is made on windows of such a call. This one looks for what a window cannot
show, such as a branch that is taken only from some size on, and such a difference is far larger than rounding.
"""

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F32, F64, Array
from poseidon_lab.reference.large import LargeReference
from poseidon_lab.targets.points import MAX_STEPS, KernelStopped, Points

# The original's rounding errors may be this many times the baseline's.
_ERROR_MARGIN = 64
# A branch that depends on the last bit explains a difference in up to this share of an array's elements.
_MOST_FLIPPED_SHARE = 1e-4


def gross_difference(function: Function, call: Points, ours: list[Array], theirs: list[Array]) -> str | None:
    """Describe a difference between the baseline's outputs and the original's that rounding cannot explain, if any.

    A difference in the second half of the digits is excused, and so is one as large as the baseline's own error.
    """
    types = {value.type for value in function.home} | {param.type for param in function.params}
    tolerance = (F32 if F32 in types else F64).format.unit_roundoff ** 0.5
    reference = None
    for position, (got, expected) in enumerate(zip(ours, theirs)):
        gap = _distance(got, expected)
        allowed = tolerance * _typical_size(got)
        if _few_exceed(gap, allowed):
            continue
        try:
            reference = reference or LargeReference(function).outputs(call, MAX_STEPS)
        except KernelStopped:
            return None
        own_error = _distance(got, reference[position])
        if _few_exceed(gap, allowed + _ERROR_MARGIN * np.maximum(own_error, _typical_size(own_error))):
            continue
        element = int(gap.argmax())
        names = [*(["a result"] * len(function.results)), *(buffer.name for buffer in function.buffers)]
        return (
            f"At full size, the original gives {float(expected.flat[element])!r} in {names[position]}, "
            f"and the lab's reading of it {float(got.flat[element])!r}."
        )
    return None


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
