"""Slightly changed copies of a call.

On one call alone a choice may be right by luck: binary32 is exact on [1.0, 2.0, 3.0]. A copy has other low bits, and is
otherwise the same problem. Equal magnitudes stay equal, so a symmetric matrix stays so. Signs, zeros and the order of
the values are kept, and numbers that nearly cancel still do.
"""

from functools import cached_property

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling.metering import Meter, Metered
from poseidon_lab.reference.exact import Exact, Reference
from poseidon_lab.targets.points import KernelStopped, Points

# A magnitude moves by at most this share of itself, which changes the last 13 bits of a binary32 number.
_LARGEST_CHANGE = 2.0**-10
# It also moves by at most this share of its distance from the nearest other one, or from 1.
_SHARE_OF_GAP = 2.0**-6
# A copy whose results move by more than this share of their size is another problem. That happens where a float serves
# as a label or an index.
_LARGEST_EFFECT = 0.1
# A copy may take this many times the work of its call, as an iteration may need more passes.
_WORK_FACTOR = 4


def copies_of(
    function: Function, call: Points, metered: Metered, meter: Meter, count: int, rng: np.random.Generator
) -> list[Points]:
    """Return up to `count` copies of a call, with other floats in its arrays. `metered` is the run of the call."""
    names = [param.name for param in function.params if param.rank and param.type.is_float and not param.made]
    if not names:
        return []
    values = np.abs(np.concatenate([call.arrays[name].reshape(-1) for name in names]), dtype=np.float64)
    magnitudes = np.unique(values[np.isfinite(values) & (values > 0)])
    if not len(magnitudes):
        return []
    reach = _reach(magnitudes)
    exact_values = _ExactValues(function, call, _WORK_FACTOR * metered.work)
    copies = []
    for _ in range(count):
        moved = magnitudes + reach * rng.uniform(-1, 1, len(magnitudes))
        arrays = {name: _replaced(call.arrays[name], magnitudes, moved) for name in names}
        copy = Points(1, {**call.arrays, **arrays})
        try:
            outcome = meter.run(copy, _WORK_FACTOR * metered.work)
        except KernelStopped:
            continue
        if outcome is None:
            continue
        if all(map(_is_near, outcome.outputs, metered.outputs)) or exact_values.are_near(copy):
            copies.append(copy)
    return copies


class _ExactValues:
    """Compares copies with their call over the reals, since results that rounding has ruined are never near."""

    def __init__(self, function: Function, call: Points, steps: int) -> None:
        self._function = function
        self._call = call
        self._steps = steps

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self._function)

    @cached_property
    def _of_call(self) -> Exact:
        return self._reference.certify(self._call, self._steps)

    def are_near(self, copy: Points) -> bool:
        if not self._of_call.valid[0]:
            return False
        return _is_near(self._reference.certify(copy, self._steps).values, self._of_call.values)


def _reach(magnitudes: Array) -> Array:
    """Return how far each of the sorted magnitudes may move."""
    below = np.diff(magnitudes, prepend=0.0)
    above = np.diff(magnitudes, append=np.inf)
    from_one = np.where(magnitudes == 1, np.inf, np.abs(magnitudes - 1))
    return np.minimum(_LARGEST_CHANGE * magnitudes, _SHARE_OF_GAP * np.min([below, above, from_one], axis=0))


def _replaced(array: Array, magnitudes: Array, moved: Array) -> Array:
    """Return the array with each of the `magnitudes` replaced by its counterpart in `moved`."""
    positions = np.minimum(np.searchsorted(magnitudes, np.abs(array)), len(magnitudes) - 1)
    is_moved = magnitudes[positions] == np.abs(array)
    with np.errstate(over="ignore"):
        return np.where(is_moved, np.copysign(moved[positions], array), array).astype(array.dtype)


def _is_near(output: Array, real: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.all(np.abs(output - real) <= _LARGEST_EFFECT * np.abs(real).max(initial=0)))
