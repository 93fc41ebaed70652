"""Decides how much work a kernel's confirmation may take, and puts its figures together."""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import ENDLESS, Sample, Sampler
from poseidon_lab.solve.confirmation import population
from poseidon_lab.solve.confirmation.attack import Attack
from poseidon_lab.solve.confirmation.estimate import Estimate, Estimator
from poseidon_lab.solve.intervals import interval
from poseidon_lab.solve.scoring import STEPS_FACTOR, Figures, Score, at_doubling_ranks, errors_of, run
from poseidon_lab.targets.points import Program

# All limits count work, so that the figures do not depend on the machine's speed.
MOST_POINTS = 2**21
# Operations in double-double, which take a few seconds; a library call counts as several.
_OPERATIONS, _PER_CALL = 2**28, 4
# Inputs and results that are held at once: 128 MiB.
_ELEMENTS = 2**24
# A predicate is called in Python for each point, and a precondition may need exact values.
_MOST_FILTERED_POINTS = 2**18
# Instructions in Arb for one estimate, and again for one attack. Each takes about a second.
_EXACT_WORK = 1_200_000
# Suspicious points need more precision than the others, so an estimate may take this many times that work.
_OVERRUN = 8
# Up to this many rows of data all get exact values, which is quicker than compiling a reference.
_MOST_CERTIFIED_ROWS = 8192
# The exact work of one point is measured on so many.
_PROBED_POINTS = 4


class Confirmer:
    """`rewritten` gives the kernel in the most accurate algebraic forms that are known."""

    def __init__(
        self,
        sampler: Sampler,
        sample: Sample,
        metric: Metric,
        profile: Profile,
        seed: int,
        rewritten: Callable[[], list[Function]],
    ) -> None:
        self.domain, self.sample, self.metric, self.profile = sampler.domain, sample, metric, profile
        self.seed, self.rewritten = seed, rewritten
        self.sampler = sampler
        self.attack = Attack(self.sampler, sample, metric, seed, self.affordable, 2 * _EXACT_WORK)

    def confirmed(self, program: Program, scored: Figures) -> Figures:
        """`scored` are the program's figures on the sample."""
        sample = self.sample
        found = [errors_of(run(program, sample), sample.points, sample.exact.values, self.metric)]
        estimate = self._estimate(program, scored.score.relative)
        if estimate:
            found.append(estimate.certified)
        if hard := self.attack.at_hard_points(program):
            found.append(hard)
        found += self.attack.climb(program, found)
        worst = max((errors.worst(self.metric) for errors in found), key=lambda own: own.ulps)
        failure = next((errors.failure for errors in found if errors.failure), "")
        if not estimate or estimate.known < scored.points:
            # The sample still says most about the mean.
            return replace(
                scored, score=replace(scored.score, max_ulp=worst.ulps), worst=worst, failure=failure
            )
        ceiling = max(float(estimate.largest[0]), *(float(errors.relative.max()) for errors in found))
        ends = interval(estimate.relative, estimate.deviation, estimate.largest, estimate.valid, ceiling)
        score = Score(estimate.relative, estimate.bits, worst.ulps)
        return Figures(score, estimate.known, ends, worst, failure, at_doubling_ranks(estimate.largest))

    def _estimate(self, program: Program, expected: float) -> Estimate | None:
        if self.count <= self.sample.points.count:
            return None
        steps = STEPS_FACTOR * self.sample.steps
        estimator = Estimator(
            _population(self),
            self.sampler.reference,
            self.metric,
            steps,
            self.affordable,
            _OVERRUN * _EXACT_WORK,
        )
        return estimator.estimate(program, expected) if estimator.population.points.count else None

    @cached_property
    def affordable(self) -> int:
        """How many points' exact values fit into the work that is allowed."""
        reference, probed = self.sampler.reference, self.sample.points.take(slice(_PROBED_POINTS))
        before = reference.work
        reference.certify(probed, STEPS_FACTOR * self.sample.steps)
        work = (reference.work - before) / probed.count + self.domain.elements
        return int(_EXACT_WORK / work)

    def second_form(self) -> Function | None:
        """The shortest accurate rewrite, unless a reference in that form would take too long."""
        shortest = min(self.rewritten(), key=_size, default=None)
        if shortest is None:
            return None
        growth = _size(shortest) / _size(self.domain.kernel.canonical)
        return shortest if growth * self._operations * self.count <= 2 * _OPERATIONS else None

    @cached_property
    def _operations(self) -> float:
        """In one call."""
        blocks = self.domain.kernel.canonical.blocks
        return 1 + sum(_weight(block) * visits_per_call(self.profile, block.label) for block in blocks)

    @cached_property
    def count(self) -> int:
        """How many points a choice is confirmed on."""
        # Each point at which a loop never ends takes all the steps that are allowed.
        if self.sample.skipped[ENDLESS]:
            return 0
        elements = self.domain.elements + len(self.metric.labels)
        limits = [
            MOST_POINTS,
            _OPERATIONS / self._operations,
            _ELEMENTS / elements,
            self.domain.rows or MOST_POINTS,
        ]
        precondition = self.domain.kernel.precondition
        if self.domain.where or (precondition and precondition.test):
            limits.append(_MOST_FILTERED_POINTS)
        return int(min(limits))


def _weight(block: Block) -> int:
    rows = [OPERATORS[instr.op] for instr in block.instrs if instr.op in OPERATORS]
    return sum(_PER_CALL if row.is_libm_call else 1 for row in rows)


def _size(function: Function) -> int:
    return 1 + sum(map(_weight, function.blocks))


@functools.lru_cache(maxsize=1)
def _population(own: Confirmer) -> population.Population:
    """Only the latest study's is kept, since each may take over a hundred megabytes."""
    points = population.drawn(own.sampler, own.sample, own.count, own.seed)
    if points.count <= min(own.affordable, _MOST_CERTIFIED_ROWS):
        return population.without_reference(points, own.metric)
    return population.with_reference(points, own.domain.kernel.body, own.second_form, own.sample, own.metric)
