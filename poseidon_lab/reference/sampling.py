"""Samples: points at which a kernel has an exact value, and a count of those at which it has none.

Points are drawn by rejection. Those that fail a condition or make a loop endless go first, since floats find
them quickly. The rest get their exact values in chunks, until there are enough or the work allowed is spent.

"Work" is the weighted count of instructions in `Reference.work`. "Steps" are the budget that a kernel's loops spend.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.nests import NestRoutine, with_calls
from poseidon_lab.ir.types import Array
from poseidon_lab.progress import OutOfTime, pulse, until
from poseidon_lab.reference.admission import ENDLESS, MAX_ENDLESS, Conditions, Termination
from poseidon_lab.reference.exact import Exact, Reference, Status
from poseidon_lab.targets.points import Points, concatenate

# A sample ends early once its exact values have taken this much work, in instructions. More work gives a
# costly kernel more points, and makes its user wait longer.
_WORK = 3_000_000
# Fewer points than this say too little, so such a sample may take several times the work.
_FEWEST_POINTS = 8
_WORK_FOR_FEWEST_POINTS = 4 * _WORK
# The work is checked between chunks. A chunk is sized to this much, so that a sample overshoots by little.
_WORK_PER_CHUNK = _WORK // 8
# A chunk's size is a guess from the work of the last chunk, so it may grow only by this factor.
_CHUNK_GROWTH = 16
# Over the reals a loop may need more passes than in floats, but one that needs this many times more will not end.
_EXACT_STEPS_FACTOR = 8
# This bounds the memory of one batch of drawn points.
_MAX_ELEMENTS_PER_BATCH = 2**20
# Where the conditions exclude most points, each batch is this many times larger than the last, up to a size.
_BATCH_GROWTH = 4
_LARGE_BATCH = 2**18
# For each wanted point, sampling gives up after so many draws, or after so many points with no exact value.
# Testing a condition is cheap, and seeking an exact value is not.
_DRAWS_PER_POINT = 2000
_FAILURES_PER_POINT = 30

# With `ENDLESS` and the names of the reference's statuses, these are the keys of the count of skipped points.
EXCLUDED = "excluded"
MASKED = "masked"
_WHY_SKIPPED = {
    EXCLUDED: "do not meet where= or :pre",
    MASKED: "have a value that is masked or missing",
    ENDLESS: "make a loop run on without end",
    "invalid": "have an exact value that does not exist or is not finite",
    "undecidable": "have no exact value that can be decided (over the reals, a loop may not end)",
}


class NoExactValue(LabError):
    """The kernel runs at some of the points, but none of them has a finite exact value that can be decided."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Valid points with their exact values."""

    points: Points
    exact: Exact
    # This counts the other points that were drawn: excluded, masked, endless, invalid or undecidable.
    skipped: Counter[str]
    # So many steps are enough for the kernel as written at any of the points.
    steps: int

    def take(self, rows: Array) -> "Sample":
        exact = Exact(self.exact.values[rows], self.exact.status[rows], self.exact.bits[rows])
        return replace(self, points=self.points.take(rows), exact=exact)


class SamplingRoutine(NestRoutine, Protocol):
    """A routine that does the work of a long nest of loops quickly, both in floats and over the reals."""

    @property
    def steps_saved(self) -> int:
        """An upper bound on the steps that the nest would have spent in all the runs in floats so far."""


def batch_size(domain: Domain, wanted: int) -> int:
    """Return how many of `wanted` points fit in memory at once. It is at least one."""
    return max(1, min(wanted, _MAX_ELEMENTS_PER_BATCH // max(1, domain.elements)))


@dataclass
class _PartialSample:
    """The chunks of points whose exact values have been sought so far, valid or not."""

    # None asks for every valid point, however much work that is.
    wanted: int | None
    skipped: Counter[str]
    next_chunk_size: int
    points: list[Points] = field(default_factory=list)
    exact: list[Exact] = field(default_factory=list)
    valid_count: int = 0
    work: int = 0
    ran_out_of_time: bool = False

    def add(self, points: Points, exact: Exact, work: int) -> None:
        """Add a chunk with its exact values and its work, and count the chunk's failures in `skipped`."""
        self.points.append(points)
        self.exact.append(exact)
        self.skipped.update(Status(code).name.lower() for code in exact.status[~exact.valid])
        self.valid_count += int(exact.valid.sum())
        self.work += work

    @property
    def should_stop(self) -> bool:
        """Whether there are enough valid points, or a limit on time, work or failures has been reached."""
        if self.ran_out_of_time:
            return True
        if self.wanted is None:
            return False
        work_limit = _WORK if self.valid_count >= _FEWEST_POINTS else _WORK_FOR_FEWEST_POINTS
        failures = self.skipped.total() - self.skipped[EXCLUDED] - self.skipped[MASKED]
        return (
            self.valid_count >= self.wanted
            or self.work > work_limit
            or failures > _FAILURES_PER_POINT * self.wanted
            or self.skipped[ENDLESS] >= MAX_ENDLESS
        )


class Sampler:
    """Draws samples of a domain's kernel."""

    def __init__(self, domain: Domain, routines: Sequence[SamplingRoutine] = ()) -> None:
        """Prepare to sample the domain.

        `routines` stand in for loop nests of the kernel's body, whose steps then do not count towards the limit.
        """
        self.domain = domain
        self.function = domain.kernel.body
        self.routines = routines
        # At the first of these times, a sample that has a valid point ends. At the second, a sample that still
        # has no valid point raises `OutOfTime`.
        self.deadlines = math.inf, math.inf
        self.ran_out_of_time = False
        self.reference = Reference(with_calls(self.function, routines))
        self._conditions = Conditions(domain)
        self._termination = Termination(self.function, routines, drops_endless=not domain.given)

    @property
    def may_refuse(self) -> bool:
        """Whether a drawn point may be excluded, or make the kernel stop."""
        return bool(self.domain.where or self.domain.kernel.precondition or self._termination.can_stop)

    def is_allowed(self, points: Points) -> Array:
        """Say for each point whether it meets `where=` and the kernel's precondition."""
        return self._conditions.are_met(points)

    def allowed(self, points: Points) -> Points:
        """Return the points that meet `where=` and the kernel's precondition."""
        is_allowed = self.is_allowed(points)
        return points if is_allowed.all() else points.take(np.flatnonzero(is_allowed))

    def runnable(self, points: Points) -> Points:
        """Return the points that are allowed, and at which the kernel as written ends."""
        return self._termination.ending(self.allowed(points), Counter())

    def draw(self, rng: np.random.Generator, wanted: int) -> Sample:
        """Draw a sample of up to `wanted` new points."""
        skipped: Counter[str] = Counter()
        return self._gather(self._allowed_batches(rng, wanted, skipped), wanted, skipped)

    def from_points(self, points: Points, wanted: int | None = None) -> Sample:
        """Make a sample of up to `wanted` of the valid `points`, in order. Without `wanted`, work has no limit."""
        return self._gather([points], wanted, Counter({MASKED: self.domain.masked}))

    def _allowed_batches(
        self, rng: np.random.Generator, wanted: int, skipped: Counter[str]
    ) -> Iterator[Points]:
        """Draw batch after batch, yield the allowed points of each, and count the excluded points in `skipped`."""
        size = wanted
        drawn = 0
        while drawn < _DRAWS_PER_POINT * wanted:
            batch = self.domain.draw(rng, batch_size(self.domain, size))
            allowed = self.allowed(batch)
            skipped[EXCLUDED] += batch.count - allowed.count
            yield allowed
            drawn += batch.count
            gave_too_few = 2 * allowed.count < wanted
            if gave_too_few and size < _LARGE_BATCH:
                size *= _BATCH_GROWTH

    def _gather(self, batches: Iterable[Points], wanted: int | None, skipped: Counter[str]) -> Sample:
        """Seek the exact values of the batches' points, and return the sample of the valid points.

        It stops once there are `wanted` valid points or a limit is reached, and raises a LabError if there are none.
        """
        # A chunk that a deadline cuts short gives no point, and a kernel with routines may be slow at each point.
        # In either case the first chunk is a single point.
        has_deadline = self.deadlines[0] < math.inf
        first_chunk_size = 1 if self.routines or has_deadline else 2
        partial = _PartialSample(wanted, skipped, next_chunk_size=first_chunk_size)
        for batch in batches:
            self._add_batch(partial, batch)
            if partial.should_stop:
                break
        # The unary plus drops the counts that are zero.
        skipped = +skipped
        if not partial.valid_count:
            reason = self._why_no_point(skipped)
            if skipped["invalid"] or skipped["undecidable"]:
                raise NoExactValue(reason)
            raise LabError(reason)
        exact = Exact.joined(partial.exact)
        steps = self._termination.steps + sum(routine.steps_saved for routine in self.routines)
        return Sample(concatenate(partial.points), exact, skipped, steps).take(np.flatnonzero(exact.valid))

    def _add_batch(self, partial: _PartialSample, batch: Points) -> None:
        """Add a batch to the sample chunk by chunk, and size each chunk by the work that the last one took."""
        start = 0
        while start < batch.count and not partial.should_stop:
            pulse()
            missing = (partial.wanted or batch.count) - partial.valid_count
            size = min(partial.next_chunk_size, missing)
            points = self._termination.ending(batch.take(slice(start, start + size)), partial.skipped)
            work_before = self.reference.work
            exact = self._certify_in_time(points, has_a_point=partial.valid_count > 0)
            if exact is None:
                partial.ran_out_of_time = True
                return
            work = self.reference.work - work_before
            partial.add(points, exact, work)
            start += size
            affordable = size * _WORK_PER_CHUNK // max(1, work)
            partial.next_chunk_size = max(1, min(_CHUNK_GROWTH * size, affordable))

    def _certify_in_time(self, points: Points, *, has_a_point: bool) -> Exact | None:
        """Return the points' exact values, unless the time runs out, which sets `self.ran_out_of_time`.

        In that case, return None if the sample already `has_a_point`, and otherwise raise OutOfTime.
        """
        deadline, last_deadline = self.deadlines
        try:
            with until(deadline if has_a_point else last_deadline):
                return self.reference.certify(points, _EXACT_STEPS_FACTOR * self._termination.steps)
        except OutOfTime:
            self.ran_out_of_time = True
            if not has_a_point:
                raise
            return None

    def _why_no_point(self, skipped: Counter[str]) -> str:
        """Return the message for a sample with no valid point, which says why each drawn point was skipped."""
        listing = "; ".join(f"{count:,} {_WHY_SKIPPED[why]}" for why, count in skipped.most_common())
        detail = f"\n{self._termination.last_endless}" if ENDLESS in skipped else ""
        return (
            f"{self.domain.kernel.name} has no valid point for {self.domain}. "
            f"Of those tried, {listing or 'none meets where= or :pre'}. Change the inputs.{detail}"
        )
