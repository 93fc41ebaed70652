"""What flipped decisions do to a result, found by running the call again with fewer of them.

A decision is flipped where the floats take another branch or integer than the reals would (see `lockstep`).
"""

from collections import deque
from collections.abc import Mapping

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.lockstep import MAX_TRACED_OPERATIONS, Lockstep, Run
from poseidon_lab.reference.reals import Ball

# Over the reals a loop may need more passes, but one that needs this many times more will not end.
_STEPS_FACTOR = 8
# A rerun may take this many steps more, so that even a short call has room for a longer path.
_SPARE_STEPS = 20_000
# The search for the flips that matter ends once its runs have taken this many steps, which is a few seconds.
_SEARCH_STEPS = 200_000


def step_limit(run: Run) -> int:
    """Return how many steps another path through the same computation may take."""
    return min(_STEPS_FACTOR * len(run.steps) + _SPARE_STEPS, 2 * MAX_TRACED_OPERATIONS)


def is_same(a: Ball, b: Ball) -> bool:
    """Tell whether two exact values cannot be told apart."""
    if a is UNDEFINED or b is UNDEFINED:
        return a is b
    return bool(a.overlaps(b))


class Reruns:
    """Finds the exact value of one result at one point when only the first few flips are kept.

    At a kept flip the run follows the floats, and at each later decision it follows the reals. `output` is the
    result's position, `bits` the precision, and `limit` the most steps that one run may take.
    """

    def __init__(
        self, lockstep: Lockstep, point: Mapping[str, Array], *, output: int, bits: int, limit: int
    ) -> None:
        self._lockstep = lockstep
        self._point = point
        self._output = output
        self._bits = bits
        self._limit = limit
        self._steps_spent = 0

    def exact_result(self, flips: int) -> Ball:
        """Return the exact result with `flips` flips kept, or UNDEFINED if that run fails a check or does not end.

        The run's steps count towards the budget of `bisect`.
        """
        try:
            run = self._lockstep.run(self._point, bits=self._bits, flips=flips, limit=self._limit)
        except LabError:
            self._steps_spent += self._limit
            return UNDEFINED
        self._steps_spent += len(run.steps)
        return run.results[self._output].ball

    def bisect(self, with_none: Ball, with_all: Ball, flip_count: int) -> dict[int, Ball]:
        """Return exact results by the number of flips kept, in rising order, given those with none and with all.

        Each range whose ends differ is halved, so a flip that matters is found among many that do not. The search
        stops early once it has spent its budget of steps.
        """
        results = {0: with_none, flip_count: with_all}
        ranges = deque([(0, flip_count)])
        while ranges and self._steps_spent < _SEARCH_STEPS:
            low, high = ranges.popleft()
            if high - low > 1 and not is_same(results[low], results[high]):
                middle = (low + high) // 2
                results[middle] = self.exact_result(middle)
                ranges += [(low, middle), (middle, high)]
        return dict(sorted(results.items()))
