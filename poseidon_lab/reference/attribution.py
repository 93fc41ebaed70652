"""The error of one result of one call, split among the steps that make it.

The error has three parts, which add up. A choice may differ from the kernel as written even over the reals: that
is its approximation. Each flipped decision changes the exact result once more (`flips`). What is left between the
exact result along the path that the floats took and the computed one is due to roundings (`contributions`).

A "step" is one executed instruction of the trace (`lockstep.Step`). A "flip" is a comparison, or a conversion to an
integer, whose answer in floats differs from its answer over the reals.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WHILE_TICKS, Placeholder
from poseidon_lab.ir.types import F64, Array, Type
from poseidon_lab.ir.values import Value
from poseidon_lab.reference import causes, flips
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.blame import Blame, blame, shares_carried, shares_made
from poseidon_lab.reference.contributions import Contributions, error_of, split_error
from poseidon_lab.reference.exact import Exact, Reference, Status, column_types
from poseidon_lab.reference.lockstep import BITS, OUTSIDE_THE_CODE, Lockstep, Run, Step
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.pairs import Pair, paired
from poseidon_lab.reference.reals import Ball, Balls
from poseidon_lab.targets.points import Points

# A message names this many of a kernel's outputs, to stay short.
_LISTED_OUTPUTS = 6
# A flip or a NaN is traced back to its operands' errors if it makes this share of the error, so ten are at most.
_FOLLOWED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Attribution:
    """A result's error, step by step. The mappings are by a step's position, and leave out those with nothing."""

    steps: Sequence[Step]
    # The result that is explained: its label, and its value beside that of the kernel as written.
    output: str
    result: Pair
    type: Type
    status: Status
    # The error as a comparison counts it. It is NaN unless the point is valid.
    ulps: float
    # The significand bits of the widest format that the kernel takes or gives.
    precision: int
    # The part of the result's error that a step makes, with its sign.
    contribution: Mapping[int, float]
    # The size of that part, as a share of all the parts' sizes.
    share: Mapping[int, float]
    # The share that a step makes or passes on.
    carried: Mapping[int, float]
    blamed: Blame | None


def attribute(
    function: Function, original: Function, point: Points, metric: Metric, output: str | None = None
) -> Attribution:
    """Run `function` at one point, and split the error of one result against the exact value of `original`.

    `original` is the kernel as written. `function` is either the same object, or the code of a choice. `output` is
    the label of the result to explain, by default the result with the most ULPs.
    """
    call = _TracedCall(function, original, point)
    types = column_types(original, point)
    ulps = _ulps(call.run, call.certified, metric, types)
    index = _worst_output(call.run, ulps, metric) if output is None else _named_output(metric, output)
    exact = call.exact_result(index)
    by_flips = call.exact_results_by_flips(index, exact)
    precision = _precision(original)
    balls = Balls()
    with balls.precision(call.bits):
        result = paired(call.run.results[index].computed, exact)
        steps = list(call.run.steps)
        stages = []
        if call.is_choice:
            by_flips = _without_helpful_flips(by_flips, exact)
            # The choice's own exact value is its result with the fewest flips kept.
            approximation = by_flips[min(by_flips)]
            stages.append(_Stage(len(steps), approximation))
            steps.append(_approximation_step(result, approximation, types[index]))
        stages += _flip_stages(call.flipped, by_flips)
        analysis = _Analysis(steps, precision, balls)
        contributions = analysis.split(call.run.results[index], result, stages)
        share = shares_made(contributions)
        return Attribution(
            steps=steps,
            output=metric.labels[index],
            result=result,
            type=types[index],
            status=Status(call.certified.status[0]),
            ulps=float(ulps[index]),
            precision=precision,
            contribution={position: float(amount) for position, amount in contributions.made.items()},
            share=share,
            carried=analysis.carried(contributions, share),
            blamed=analysis.blamed(contributions, result, call.flipped),
        )


class _TracedCall:
    """One call of a function in lockstep, beside the certified results of the kernel as written."""

    def __init__(self, function: Function, original: Function, point: Points) -> None:
        self.is_choice = function is not original
        self._original = original
        self._arguments = {name: array[0] for name, array in point.arrays.items()}
        self._lockstep = Lockstep(function)
        self.run = self._lockstep.run(self._arguments)
        self._step_limit = flips.step_limit(self.run)
        self.certified = Reference(original).certify(point, WHILE_TICKS * self._step_limit)
        self.bits = max(BITS, int(self.certified.bits[0]))
        if self.bits > BITS:
            # The reference needed more bits than the first run had, so the trace needs them too.
            self.run = self._lockstep.run(self._arguments, bits=self.bits)
        # The positions of the steps at which the floats decide otherwise than the reals.
        self.flipped = [position for position, step in enumerate(self.run.steps) if step.is_flipped]

    def exact_result(self, index: int) -> Ball:
        """Return the unrounded exact value of a result of the kernel as written, or UNDEFINED.

        If the value cannot be told from the exact value along the traced run, the run's own ball is returned, so
        that callers can test for this case with `is`.
        """
        along_the_run = self.run.results[index].ball
        if not self.flipped and not self.is_choice:
            return along_the_run
        exact = self._exact_as_written(index)
        return along_the_run if flips.is_same(exact, along_the_run) else exact

    def _exact_as_written(self, index: int) -> Ball:
        """Return a result's exact value from a run of the kernel as written in which the reals make every decision.

        If that run gives none, this is the certified, rounded value, or UNDEFINED if the point is not valid.
        """
        if self.flipped and self.certified.status[0] == Status.UNDECIDABLE:
            # A loop that only rounding ends has no exact result, and a run would take some tie for its end.
            return UNDEFINED
        lockstep = Lockstep(self._original) if self.is_choice else self._lockstep
        exact = self._reruns(lockstep, index).exact_result(flips=0)
        if exact is UNDEFINED and self.certified.valid[0]:
            # The reference tries harder than a trace does, so it may settle a value that the rerun could not.
            return Balls().number(float(self.certified.values[0, index]))
        return exact

    def exact_results_by_flips(self, index: int, exact: Ball) -> dict[int, Ball]:
        """Return the function's exact result for various numbers of flips kept, in rising order of that number.

        `exact` is the result of the kernel as written. If it is UNDEFINED, or all the flips together change nothing,
        the only entry is for all the flips, and so no flip is charged with any error.
        """
        with_all = self.run.results[index].ball
        if not self.flipped or exact is with_all or exact is UNDEFINED:
            return {len(self.flipped): with_all}
        reruns = self._reruns(self._lockstep, index)
        with_none = reruns.exact_result(flips=0) if self.is_choice else exact
        return reruns.bisect(with_none, with_all, len(self.flipped))

    def _reruns(self, lockstep: Lockstep, index: int) -> flips.Reruns:
        return flips.Reruns(lockstep, self._arguments, output=index, bits=self.bits, limit=self._step_limit)


def _precision(function: Function) -> int:
    """Return the significand bits of the widest format among a function's arguments and results."""
    types = [*function.results, *(param.type for param in function.params)]
    return max((type_.format.precision for type_ in types if type_.is_float), default=F64.format.precision)


def _ulps(run: Run, certified: Exact, metric: Metric, types: Sequence[Type]) -> Array:
    """Return the error of each result element as a comparison counts it, or NaNs if the point is not valid."""
    if not certified.valid[0]:
        return np.full(len(run.results), np.nan)
    outputs = [np.array([[result.computed]]) for result in run.results]
    by_element = replace(metric, types=tuple(types), normwise=())
    return by_element.errors(outputs, certified.values)["ulps"][0]


def _named_output(metric: Metric, label: str) -> int:
    """Return the position of the result with this label, or raise a LabError that lists some labels."""
    if label not in metric.labels:
        known = ", ".join(metric.labels[:_LISTED_OUTPUTS])
        more = " and so on" if len(metric.labels) > _LISTED_OUTPUTS else ""
        raise LabError(f"The kernel has no output {label!r}. It has {known}{more}.")
    return metric.labels.index(label)


def _worst_output(run: Run, ulps: Array, metric: Metric) -> int:
    """Return the position of the result with the most ULPs, among those that have a weight.

    The relative error settles a tie, and decides alone at an invalid point. A result with no exact value is worst.
    """
    counted = np.flatnonzero(metric.weights > 0).tolist()
    known_ulps = np.nan_to_num(ulps)
    relative = np.nan_to_num([result.relative for result in run.results], nan=math.inf)
    return max(counted, key=lambda index: (known_ulps[index], relative[index]))


class _Stage(NamedTuple):
    """A step that changes the exact result itself: a choice's approximation, or a flipped decision."""

    position: int
    # The exact result once this step and the stages before it have had their effect.
    exact_after: Ball


def _flip_stages(flipped: Sequence[int], by_flips: Mapping[int, Ball]) -> list[_Stage]:
    """Return a stage for each two neighbouring entries of `by_flips`, at the first flip that the later one adds.

    `flipped` has the positions of the flips, and `by_flips` the exact result by the number of flips kept.
    """
    return [_Stage(flipped[fewer], by_flips[more]) for fewer, more in itertools.pairwise(by_flips)]


def _without_helpful_flips(by_flips: dict[int, Ball], exact: Ball) -> dict[int, Ball]:
    """Return `by_flips` from the number of flips on that brings a choice's exact result nearest to `exact`.

    The flips before that number make the choice more like the kernel as written, so they are its guards at work.
    """
    defined = [count for count, ball in by_flips.items() if ball is not UNDEFINED]
    if exact is UNDEFINED or not defined:
        return by_flips
    nearest = min(defined, key=lambda count: abs(by_flips[count] - exact).mid())
    return {count: ball for count, ball in by_flips.items() if count >= nearest}


def _approximation_step(result: Pair, approximation: Ball, type_: Type) -> Step:
    """Make the last step of a choice's trace, which stands for all the choice's approximations and rewrites.

    The step's operand pairs the computed result with the choice's own exact value, the `approximation`. The step's
    result pairs the same float with the exact value of the kernel as written.
    """
    is_identity = flips.is_same(approximation, result.ball)
    operand = result if is_identity else paired(result.computed, approximation)
    instr = Placeholder(causes.APPROXIMATION, (), Value(OUTSIDE_THE_CODE, type_ if type_.is_float else F64))
    return Step(instr, result, (operand,))


@dataclass(frozen=True)
class _Analysis:
    """Splits errors among the steps of one trace. Use it at the precision that the steps were run at."""

    steps: Sequence[Step]
    # The significand bits of the kernel's widest format.
    precision: int
    balls: Balls

    def split(self, along_the_run: Pair, result: Pair, stages: Sequence[_Stage]) -> Contributions:
        """Split the error of `result` among the steps. There is nothing to split if it has no exact value.

        `along_the_run` pairs the same float with the exact value along the traced path, so its error is due to
        roundings. The `stages` account for the difference between the two exact values.
        """
        if result.ball is UNDEFINED:
            return Contributions()
        contributions = split_error(self.steps, along_the_run, self.balls)
        self._charge_stages(contributions, stages, result)
        return contributions

    def _charge_stages(self, contributions: Contributions, stages: Sequence[_Stage], result: Pair) -> None:
        """Add to `contributions` the change that each stage makes to the exact result.

        If a stage leaves no finite exact result, that stage is charged with the whole change up to the next finite
        one. If none follows, it is charged with all the remaining error.
        """
        before = result.ball
        answerable = None
        for position, after in stages:
            if answerable is None:
                answerable = position
            if flips.is_same(after, before):
                answerable = None
            elif after is not UNDEFINED and after.is_finite() and before.is_finite():
                contributions.add(answerable, after - before)
                before = after
                answerable = None
        if answerable is not None:
            contributions.add(answerable, error_of(paired(result.computed, before), self.balls))

    def carried(self, contributions: Contributions, made: Mapping[int, float]) -> dict[int, float]:
        """Return the share of the error that each step makes or passes on.

        A flip, or a step out of a function's domain, is due to its operands' errors. So the steps behind those
        operands carry its share too.
        """
        carried = shares_carried(contributions, made)
        for position, share in made.items():
            step = self.steps[position]
            if share < _FOLLOWED_SHARE or not (step.is_flipped or self._leaves_the_domain(step)):
                continue
            for operand in step.operands:
                behind = split_error(self.steps, operand, self.balls)
                for earlier, part in shares_carried(behind, shares_made(behind)).items():
                    carried[earlier] = max(carried.get(earlier, 0.0), share * part)
        return carried

    def _leaves_the_domain(self, step: Step) -> bool:
        return causes.cause(step, self.precision) == "outside the domain"

    def blamed(self, contributions: Contributions, result: Pair, flipped: Sequence[int]) -> Blame | None:
        """Name the step that answers for the result's error, or return None if there is no error.

        If there is no exact result, the first flip is blamed. If a step left its function's domain with an operand
        that was already all wrong, the blame goes to the step that answers for that operand.
        """
        if result.ball is UNDEFINED and flipped:
            return Blame(flipped[0], causes.cause(self.steps[flipped[0]], self.precision))
        blamed = blame(self.steps, contributions, result, self.precision)
        if blamed is None or blamed.cause != "outside the domain":
            return blamed
        step = self.steps[blamed.position]
        if causes.bits_lost(step, self.precision) > causes.ROUNDING_BITS:
            return blamed
        # The step gave an infinity or a NaN for an operand that had no right digit left, so the fault is earlier.
        worst = max(step.operands, key=lambda operand: operand.relative, default=step.result)
        behind = split_error(self.steps, worst, self.balls)
        return blame(self.steps, behind, worst, self.precision) or blamed
