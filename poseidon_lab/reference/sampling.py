"""Samples: points at which a kernel has an exact value, and a count of those at which it has none."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.function import WHILE_TICKS, Function
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array
from poseidon_lab.products.calls import Call, with_calls
from poseidon_lab.products.recognition.nests import FEW_MULTIPLY_ADDS, suspects
from poseidon_lab.products.running import Visit
from poseidon_lab.products.survey import Seen, census, products_in
from poseidon_lab.progress import OutOfTime, pulse, until
from poseidon_lab.reference.exact import Exact, Reference, Status
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, concatenate, execute

# What one point may spend on loops while a kernel is explored.
MAX_EXPLORED_STEPS = 2**24
# A sample ends early once its exact values have taken this much work, in instructions.
_WORK = 3_000_000
_FEWEST_POINTS = 8
_MAX_ELEMENTS_PER_BATCH = 2**20
_DRAWS_PER_POINT = 2000
_INVALID_PER_POINT = 30
_MAX_ENDLESS = 100
# How many points' float verdicts on a precondition are checked over the reals before they are trusted.
_AUDITED = 256
_SURVEYED = 8

EXCLUDED, ENDLESS = "excluded", "endless"
MASKED = "masked"


@dataclass(frozen=True, eq=False)
class Sample:
    """Valid points with their exact values."""

    points: Points
    exact: Exact
    # The other points that were drawn: excluded by a condition, endless, invalid or undecidable.
    skipped: Counter[str]
    # Enough for the kernel as written at any of the points.
    steps: int

    def take(self, rows: Array) -> "Sample":
        exact = Exact(self.exact.values[rows], self.exact.status[rows], self.exact.bits[rows])
        return replace(self, points=self.points.take(rows), exact=exact)


def survey(function: Function, domain: Domain) -> list[Seen]:
    """What each nest that might be a product does at a few of the domain's points."""
    if not (nests := suspects(function)):
        return []
    count = max(1, min(_SURVEYED, _MAX_ELEMENTS_PER_BATCH // max(1, domain.elements)))
    return census(function, domain.draw(np.random.default_rng(0), count).take(slice(count)), nests)


class Sampler:
    def __init__(self, domain: Domain) -> None:
        # A sample that has a point ends at the first of these. One that has none raises OutOfTime at the second.
        self.deadlines = math.inf, math.inf
        self.ran_out_of_time = False
        self.domain, self.function = domain, domain.kernel.body
        self.products = [seen.nest for seen in products_in(survey(self.function, domain))]
        self.reference = Reference(with_calls(self.function, [Call(nest) for nest in self.products]))
        # Loops that a product stands in for do not count towards the limit. `_spared` is enough for them.
        self._spared, calls = 0, [Call(nest, self._multiply) for nest in self.products]
        self._program = CpuProgram(with_calls(self.function, calls), optimize=False)
        self._can_stop = bool(Stops(self.function).instrs)
        self._steps = 64

    def _multiply(self, visit: Visit) -> bool:
        if not (plan := visit.plan) or plan.gemm.multiply_adds <= FEW_MULTIPLY_ADDS:
            return False
        self._spared += WHILE_TICKS * sum(plan.visits.values())
        visit.compute(plan, np.matmul)
        return True

    @cached_property
    def _test(self) -> tuple[CpuProgram, Reference] | None:
        test = self.domain.kernel.precondition and self.domain.kernel.precondition.test
        return (CpuProgram(test, optimize=False), Reference(test)) if test else None

    @property
    def may_refuse(self) -> bool:
        """Whether a drawn point may be excluded, or make the kernel stop."""
        return bool(self.domain.where or self.domain.kernel.precondition or self._can_stop)

    def allowed(self, points: Points) -> Points:
        """Those that meet `where=` and the kernel's precondition."""
        allowed = self.is_allowed(points)
        return points if allowed.all() else points.take(np.flatnonzero(allowed))

    def runnable(self, points: Points) -> Points:
        """Those that are allowed, and at which the kernel as written ends."""
        return self._ending(self.allowed(points), Counter())

    def is_allowed(self, points: Points) -> Array:
        allowed = self.domain.accepted_by_where(points)
        if precondition := self.domain.kernel.precondition:
            for name, (lo, hi) in precondition.bounds.items():
                allowed &= (points.column(name) >= lo) & (points.column(name) <= hi)
        if self._test and allowed.any():
            (program, reference), rows = self._test, np.flatnonzero(allowed)
            allowed[rows] = execute(program, points.take(rows))[0][:, 0] == 1
            # A precondition is over the reals. Floats decide only where a sample shows that they agree.
            for verdict, group in [(True, rows[allowed[rows]]), (False, rows[~allowed[rows]])]:
                if ((reference.certify(points.take(group[:_AUDITED])).values[:, 0] == 1) != verdict).any():
                    allowed[group] = reference.certify(points.take(group)).values[:, 0] == 1
        return allowed

    def _ending(self, points: Points, skipped: Counter[str]) -> Points:
        """Run the kernel as written. A user's point at which it stops is an error."""
        start, endless, enough = 0, [], self._steps
        while self._can_stop and start < points.count:
            try:
                execute(self._program, points.take(slice(start, None)), self._steps)
                break
            except KernelStopped as stop:
                start += stop.point
                enough = self._steps if stop.point else enough
                if stop.ran_too_long and self._steps < MAX_EXPLORED_STEPS:
                    self._steps *= 4
                    continue
                if self.domain.given or not stop.ran_too_long:
                    raise
                self._last_stop, self._steps = stop, enough
                endless.append(start)
                start += 1
                if skipped[ENDLESS] + len(endless) >= _MAX_ENDLESS:
                    points = points.take(slice(start))
        skipped[ENDLESS] += len(endless)
        return points.take(np.delete(np.arange(points.count), endless)) if endless else points

    def _batches(self, rng: np.random.Generator, wanted: int, skipped: Counter[str]) -> Iterator[Points]:
        size, drawn = wanted, 0
        while drawn < _DRAWS_PER_POINT * wanted:
            batch = self.domain.draw(
                rng, max(1, min(size, _MAX_ELEMENTS_PER_BATCH // max(1, self.domain.elements)))
            )
            allowed = self.allowed(batch)
            skipped[EXCLUDED] += batch.count - allowed.count
            yield allowed
            drawn += batch.count
            size *= 4 if 2 * allowed.count < wanted and size < 2**18 else 1

    def draw(self, rng: np.random.Generator, wanted: int) -> Sample:
        """Up to `wanted` new points."""
        skipped: Counter[str] = Counter()
        return self._gather(self._batches(rng, wanted, skipped), wanted, skipped)

    def from_points(self, points: Points, wanted: int | None = None) -> Sample:
        """The first `wanted` valid ones of `points`, or all of them, however long that takes."""
        return self._gather(iter([points]), wanted, Counter({MASKED: self.domain.masked}))

    def _gather(self, batches: Iterator[Points], wanted: int | None, skipped: Counter[str]) -> Sample:
        parts: list[tuple[Points, Exact]] = []
        found, first = 0, self.reference.work
        size = 1 if self.products or self.deadlines[0] < math.inf else 2
        is_late = False

        def finished() -> bool:
            if is_late or wanted is None:
                return is_late
            spent, failed = self.reference.work - first, skipped.total() - skipped[EXCLUDED] - skipped[MASKED]
            return (
                found >= wanted
                or spent > (_WORK if found >= _FEWEST_POINTS else 4 * _WORK)
                or failed > _INVALID_PER_POINT * wanted
                or skipped[ENDLESS] >= _MAX_ENDLESS
            )

        for batch in batches:
            start = 0
            while start < batch.count and not finished():
                pulse()
                size = min(size, (wanted or batch.count) - found)
                points, before = (
                    self._ending(batch.take(slice(start, start + size)), skipped),
                    self.reference.work,
                )
                # Over the reals a loop may need more passes, but one that needs far more will not end.
                try:
                    with until(self.deadlines[0] if found else self.deadlines[1]):
                        exact = self.reference.certify(points, 8 * self._steps)
                except OutOfTime:
                    self.ran_out_of_time = True
                    if not found:
                        raise
                    is_late = True
                    break
                skipped.update(Status(code).name.lower() for code in exact.status[~exact.valid])
                parts.append((points, exact))
                found, start = found + int(exact.valid.sum()), start + size
                size = max(1, min(16 * size, size * _WORK // 8 // max(1, self.reference.work - before)))
            if finished():
                break
        if not found:
            raise LabError(self._why_none(+skipped))
        exact = Exact.joined([exact for _, exact in parts])
        sample = Sample(
            concatenate([points for points, _ in parts]), exact, +skipped, self._steps + self._spared
        )
        return sample.take(np.flatnonzero(exact.valid))

    def _why_none(self, skipped: Counter[str]) -> str:
        reasons = {
            EXCLUDED: "do not meet where= or :pre",
            MASKED: "have a value that is masked or missing",
            ENDLESS: "make a loop run on without end",
            "invalid": "have an exact value that does not exist or is not finite",
            "undecidable": "have no exact value that can be decided (over the reals, a loop may not end)",
        }
        listing = "; ".join(f"{count:,} {reasons[why]}" for why, count in skipped.most_common())
        detail = f"\n{self._last_stop}" if ENDLESS in skipped else ""
        return (
            f"{self.domain.kernel.name} has no valid point for {self.domain}. "
            f"Of those tried, {listing or 'none meets where= or :pre'}. Change the inputs.{detail}"
        )
