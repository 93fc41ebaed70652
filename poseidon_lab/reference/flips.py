"""What flipped decisions do to a result, found by running the call again with fewer of them."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.lockstep import MAX_TRACED_OPERATIONS, Call, lockstep

# Over the reals a loop may need more passes, but one that needs far more will not end.
_LONGER = 8
# A short call may take this many steps on another path, whatever it took on its own.
_SPARE_STEPS = 20_000
# The search for the flips that matter ends once its runs have taken this many steps, which is a few seconds.
_SEARCH_STEPS = 200_000


def step_limit(call: Call) -> int:
    """How many steps another path through the same computation may take."""
    return min(_LONGER * len(call.steps) + _SPARE_STEPS, 2 * MAX_TRACED_OPERATIONS)


def is_same(a: Any, b: Any) -> bool:
    """Whether two exact values cannot be told apart."""
    if a is UNDEFINED or b is UNDEFINED:
        return a is b
    return bool(a.overlaps(b))


class Reruns:
    """One result of a function at a point, over the reals, with only the first so many flips kept."""

    def __init__(
        self, function: Function, point: Mapping[str, Array], output: int, bits: int, limit: int
    ) -> None:
        self._function = function
        self._point = point
        self._output = output
        self._bits = bits
        self._limit = limit
        self._spent = 0

    def exact(self, flips: int) -> Any:
        try:
            call = lockstep(self._function, self._point, bits=self._bits, flips=flips, limit=self._limit)
        except LabError:
            self._spent += self._limit
            return UNDEFINED
        self._spent += len(call.steps)
        return call.results[self._output].ball

    def between(self, first: Any, last: Any, flips: int) -> dict[int, Any]:
        """The exact results by the number of flips kept: `first` with none, and `last` with all.

        It halves each range whose ends differ, so a flip that matters is found among many that do not.
        """
        found = {0: first, flips: last}
        ranges = deque([(0, flips)])
        while ranges and self._spent < _SEARCH_STEPS:
            low, high = ranges.popleft()
            if high - low > 1 and not is_same(found[low], found[high]):
                middle = (low + high) // 2
                found[middle] = self.exact(middle)
                ranges += [(low, middle), (middle, high)]
        return dict(sorted(found.items()))
