"""Decides how much work a kernel's confirmation may take, and puts its figures together.

A choice's `Figures` are its mean and worst errors, with the evidence that they rest on. The population is the many
points on which the mean is estimated, and its reference is the kernel compiled in double-double arithmetic.

All limits count work and not seconds, so that the figures do not depend on the machine's speed.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.reference.admission import ENDLESS
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.confirmation import population
from poseidon_lab.solve.confirmation.attack import Attack
from poseidon_lab.solve.confirmation.estimate import Estimate, Estimator
from poseidon_lab.solve.intervals import interval
from poseidon_lab.solve.scoring import STEPS_FACTOR, Errors, Figures, Score, at_doubling_ranks, errors_of, run
from poseidon_lab.targets.points import Program

# A cheap kernel is confirmed on this many points, which will likely show a failure that strikes one in a million.
MOST_POINTS = 2**21
# The compiled reference may do this many operations in double-double, which take a few seconds.
_MOST_OPERATIONS = 2**28
# A call of the math library counts as this many of those operations.
_OPERATIONS_PER_LIBRARY_CALL = 4
# A second reference runs only where the first is unsure, so it may be this many times over that limit.
_SECOND_FORM_ALLOWANCE = 2
# This many inputs and results are held at once, which is 128 MiB.
_MOST_ELEMENTS = 2**24
# A predicate is called in Python for each point, and a precondition may need exact values, so those get fewer.
_MOST_FILTERED_POINTS = 2**18
# One estimate is planned to take this many instructions in Arb, and so is one attack. Each takes about a second.
_EXACT_WORK = 1_200_000
# Suspicious and hard points need more precision than others, so the work may overrun the plan by these factors.
_ESTIMATE_OVERRUN = 8
_ATTACK_OVERRUN = 2
# Up to this many rows of data all get exact values, which is quicker than compiling a reference.
_MOST_CERTIFIED_ROWS = 8192
# The exact work of an ordinary point is measured on this many. It only sizes the plan, so a few are enough.
_PROBED_POINTS = 4


class Confirmer:
    """Confirms the choices of one study, all on the same points.

    `sample` is the scoring sample. `rewritten` gives the kernel in the most accurate algebraic forms that are
    known, and is called only if the kernel as written cancels too much to be its own reference. For programs that
    are slow to run, `most_points` and `most_operations` make the population smaller.
    """

    def __init__(
        self,
        sampler: Sampler,
        sample: Sample,
        metric: Metric,
        profile: Profile,
        seed: int,
        rewritten: Callable[[], list[Function]],
        *,
        most_points: float = math.inf,
        most_operations: float = math.inf,
    ) -> None:
        self.sampler = sampler
        self.domain = sampler.domain
        self.sample = sample
        self.metric = metric
        self.profile = profile
        self.seed = seed
        self.rewritten = rewritten
        self.most_points = most_points
        self.most_operations = most_operations
        self.affordable = self._affordable_exact_values()
        self.attack = Attack(
            sampler,
            sample,
            metric,
            seed=seed,
            affordable=self.affordable,
            most_work=_ATTACK_OVERRUN * _EXACT_WORK,
        )

    def confirmed(self, program: Program, scored: Figures) -> Figures:
        """Estimate the program's mean error on the population, attack it for its worst point, and return the figures.

        `scored` holds its figures on the scoring sample. Their mean is kept unless the estimate rests on at least
        as many points.
        """
        sample = self.sample
        evidence = [errors_of(run(program, sample), sample.points, sample.exact.values, self.metric)]
        estimate = self._estimate(program, scored.score.relative)
        if estimate:
            evidence.append(estimate.certified)
        if at_hard_points := self.attack.at_hard_points(program):
            evidence.append(at_hard_points)
        evidence += self.attack.climb(program, evidence)

        worst = max((errors.worst(self.metric) for errors in evidence), key=lambda point: point.ulps)
        failure = next((errors.failure for errors in evidence if errors.failure), "")
        if not estimate or estimate.known_count < scored.points:
            # The scoring sample is the better evidence for the mean.
            return replace(
                scored, score=replace(scored.score, max_ulp=worst.ulps), worst=worst, failure=failure
            )
        return Figures(
            score=Score(estimate.relative, estimate.bits, worst.ulps),
            points=estimate.known_count,
            interval=_interval_of(estimate, evidence),
            worst=worst,
            failure=failure,
            largest=at_doubling_ranks(estimate.largest),
        )

    def draw_population(self) -> population.Population:
        """Draw the points that all choices share. They get reference values unless all can have exact values."""
        points = population.draw_points(self.sampler, self.sample, self._point_count, self.seed)
        if points.count <= min(self.affordable, _MOST_CERTIFIED_ROWS):
            return population.without_reference(points, self.metric)
        return population.with_reference(
            points, self.domain.kernel.body, self._second_form, self.sample, self.metric
        )

    def _estimate(self, program: Program, expected: float) -> Estimate | None:
        """Estimate the program's mean error over the population. `expected` is its mean error on the sample.

        Return None if the population would be no larger than the sample, or is empty, or if the estimator gives up.
        """
        if self._point_count <= self.sample.points.count:
            return None
        shared = _latest_population(self)
        if not shared.points.count:
            return None
        estimator = Estimator(
            population=shared,
            reference=self.sampler.reference,
            metric=self.metric,
            steps=STEPS_FACTOR * self.sample.steps,
            affordable=self.affordable,
            most_work=_ESTIMATE_OVERRUN * _EXACT_WORK,
        )
        return estimator.estimate(program, expected)

    def _affordable_exact_values(self) -> int:
        """Measure the work of an exact value, and return how many exact values fit into `_EXACT_WORK`."""
        reference = self.sampler.reference
        probed = self.sample.points.take(slice(_PROBED_POINTS))
        work_before = reference.work
        reference.certify(probed, STEPS_FACTOR * self.sample.steps)
        # Reading an input counts as one instruction.
        work_per_point = (reference.work - work_before) / probed.count + self.domain.elements
        return int(_EXACT_WORK / work_per_point)

    def _second_form(self) -> Function | None:
        """Return the shortest accurate rewrite, or None if there is none that is quick enough as a reference."""
        shortest = min(self.rewritten(), key=_size, default=None)
        if shortest is None:
            return None
        growth = _size(shortest) / _size(self.domain.kernel.canonical)
        operations = growth * self._operations_per_call * self._point_count
        return shortest if operations <= _SECOND_FORM_ALLOWANCE * _MOST_OPERATIONS else None

    @cached_property
    def _operations_per_call(self) -> float:
        """The mean number of operations in a call, by the profile. The call counts as one, so it is never 0."""
        blocks = self.domain.kernel.canonical.blocks
        return 1 + sum(_operations_in(block) * visits_per_call(self.profile, block.label) for block in blocks)

    @cached_property
    def _point_count(self) -> int:
        """How many points a choice is confirmed on, within the limits on work and memory and the rows of any data."""
        # If sampling met endless loops, none is drawn, since each such point would take all the steps allowed.
        if self.sample.skipped[ENDLESS]:
            return 0
        elements_per_point = self.domain.elements + len(self.metric.labels)
        limits = [
            min(MOST_POINTS, self.most_points),
            min(_MOST_OPERATIONS, self.most_operations) / self._operations_per_call,
            _MOST_ELEMENTS / elements_per_point,
        ]
        if self.domain.rows:
            limits.append(self.domain.rows)
        precondition = self.domain.kernel.precondition
        if self.domain.where or (precondition and precondition.test):
            limits.append(_MOST_FILTERED_POINTS)
        return int(min(limits))


def _interval_of(estimate: Estimate, evidence: list[Errors]) -> tuple[float, float]:
    """Return the interval for the estimated mean, with a tail that ends at the largest error that was seen."""
    ceiling = max(float(estimate.largest[0]), *(float(errors.relative.max()) for errors in evidence))
    return interval(
        mean=estimate.relative,
        standard_error=estimate.standard_error,
        largest=estimate.largest,
        count=estimate.valid_count,
        ceiling=ceiling,
    )


def _operations_in(block: Block) -> int:
    """Count the block's floating-point operations, with a call of the math library as several."""
    operators = [OPERATORS[instr.op] for instr in block.instrs if isinstance(instr, Operation)]
    return sum(_OPERATIONS_PER_LIBRARY_CALL if operator.is_libm_call else 1 for operator in operators)


def _size(function: Function) -> int:
    """Count the operations in the function's code, plus one so that sizes can be divided."""
    return 1 + sum(map(_operations_in, function.blocks))


@functools.lru_cache(maxsize=1)
def _latest_population(confirmer: Confirmer) -> population.Population:
    """Return the confirmer's population. Only the latest is kept, since each may take over a hundred megabytes."""
    return confirmer.draw_population()
