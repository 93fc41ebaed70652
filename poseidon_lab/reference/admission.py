"""Decides which points a kernel may be sampled at: those that meet its conditions, and at which its loops end.

A "step" is a unit of the budget that compiled code spends on each pass of a loop (see `ir.instructions.Tick`).
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.nests import NestRoutine, with_calls
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.exact import Reference
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

# One point may spend this many steps on loops while a kernel is explored. It counts as endless beyond that.
MAX_EXPLORED_STEPS = 2**24
# The limit on steps starts low and grows as the points need, since it also bounds the slow runs over the reals.
_FIRST_STEPS = 64
_STEPS_GROWTH = 4
# Each endless point runs to the limit, so sampling gives up after this many.
MAX_ENDLESS = 100
# So many of the floats' verdicts on a precondition are checked over the reals before the rest are trusted.
_AUDITED_VERDICTS = 256

# Endless points are counted under this key among the skipped points.
ENDLESS = "endless"


class Conditions:
    """Tests points against a domain's `where=` and its kernel's precondition."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._precondition = domain.kernel.precondition

    @cached_property
    def _test(self) -> "_Predicate | None":
        """The precondition's test, compiled at its first use, or None if the kernel has no such test."""
        if self._precondition and self._precondition.test:
            return _Predicate(self._precondition.test)
        return None

    def are_met(self, points: Points) -> Array:
        """Say for each point whether it meets all the conditions."""
        met = self._domain.accepted_by_where(points)
        if self._precondition:
            for name, (lo, hi) in self._precondition.bounds.items():
                met &= (points.column(name) >= lo) & (points.column(name) <= hi)
        if self._test and met.any():
            rows = np.flatnonzero(met)
            met[rows] = self._test.holds(points.take(rows))
        return met


class _Predicate:
    """A precondition's test, which returns 1 at a point that it allows. It is meant over the reals."""

    def __init__(self, test: Function) -> None:
        self._program = CpuProgram(test, optimize=False)
        self._reference = Reference(test)

    def holds(self, points: Points) -> Array:
        """Say for each point whether the test holds.

        The test runs in floats, which is quick. The first points that the floats accept are checked over the reals,
        and if any verdict differs, the reals decide all the accepted points. The same goes for the rejected points.
        """
        results = execute(self._program, points)[0]
        in_floats = results[:, 0] == 1
        verdicts = in_floats.copy()
        for verdict in (True, False):
            rows = np.flatnonzero(in_floats == verdict)
            audited = self._holds_exactly(points.take(rows[:_AUDITED_VERDICTS]))
            if (audited != verdict).any():
                verdicts[rows] = self._holds_exactly(points.take(rows))
        return verdicts

    def _holds_exactly(self, points: Points) -> Array:
        return self._reference.certify(points).values[:, 0] == 1


class Termination:
    """Runs a kernel in floats, to find the points at which no loop runs on, and how many steps it needs there."""

    def __init__(self, function: Function, routines: Sequence[NestRoutine], *, drops_endless: bool) -> None:
        """Compile the function with calls of the routines.

        Without `drops_endless`, an endless point is an error. That suits points that the user gave one by one.
        """
        self._program = CpuProgram(with_calls(function, routines), optimize=False)
        self._drops_endless = drops_endless
        self.can_stop = bool(Stops(function).instrs)
        # This many steps were enough for every point that has ended so far.
        self.steps = _FIRST_STEPS
        self.last_endless: KernelStopped | None = None

    def ending(self, points: Points, skipped: Counter[str]) -> Points:
        """Return the points at which the kernel ends, and count the endless ones in `skipped`.

        Once `MAX_ENDLESS` are counted, the points that follow are dropped too. A failed check is raised.
        """
        endless: list[int] = []
        start = 0
        while self.can_stop and start < points.count:
            offset = self._first_endless(points.take(slice(start, None)))
            if offset is None:
                break
            endless.append(start + offset)
            start += offset + 1
            if skipped[ENDLESS] + len(endless) >= MAX_ENDLESS:
                points = points.take(slice(start))
        skipped[ENDLESS] += len(endless)
        if not endless:
            return points
        return points.take(np.delete(np.arange(points.count), endless))

    def _first_endless(self, points: Points) -> int | None:
        """Run the points in order, and return the index of the first endless one, or None if all of them end.

        `self.steps` grows as the points need, and an endless point is noted in `self.last_endless`. KernelStopped is
        raised for a failed check, and for an endless point unless such points are dropped.
        """
        start = 0
        enough_steps = self.steps
        while True:
            try:
                execute(self._program, points.take(slice(start, None)), self.steps)
                return None
            except KernelStopped as stop:
                earlier_points_ended = stop.point > 0
                if earlier_points_ended:
                    enough_steps = self.steps
                start += stop.point
                if stop.ran_too_long and self.steps < MAX_EXPLORED_STEPS:
                    self.steps *= _STEPS_GROWTH
                    continue
                if not stop.ran_too_long or not self._drops_endless:
                    raise
                # The limit that an endless point drove up must not stay for the other points.
                self.steps = enough_steps
                self.last_endless = stop
                return start
