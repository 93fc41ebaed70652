"""The error of one result of one call, split among the steps that make it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import WHILE_TICKS, Function, Value
from poseidon_lab.ir.instructions import Placeholder
from poseidon_lab.ir.types import F64, Array, Type
from poseidon_lab.reference import blame, causes, flips
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls
from poseidon_lab.reference.contributions import Contributions, contributions, error_of
from poseidon_lab.reference.exact import Exact, Reference, Status, column_types
from poseidon_lab.reference.lockstep import BITS, Both, Call, Step, lockstep, paired
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.targets.points import Points

# A message names this many of a kernel's outputs.
_LISTED_OUTPUTS = 6
# The errors behind a flip or a NaN are followed if it makes this share, which bounds the sweeps by ten or so.
_FOLLOWED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Attribution:
    """The mappings are by a step's position, and leave out the steps that have nothing."""

    steps: Sequence[Step]
    # The result that is explained: its label, and its value beside that of the kernel as written.
    output: str
    result: Both
    type: Type
    status: Status
    # As a comparison counts them. It is NaN unless the point is valid.
    ulps: float
    # The bits of the widest format that the kernel takes or gives.
    precision: int
    # The part of the result's error that a step makes, with its sign.
    contribution: Mapping[int, float]
    # The size of that part, as a share of all the parts' sizes.
    share: Mapping[int, float]
    # The share that a step makes or passes on.
    carried: Mapping[int, float]
    blamed: blame.Blame | None


def attribute(
    function: Function, original: Function, point: Points, metric: Metric, output: str | None = None
) -> Attribution:
    """`function` is `original` or a version of it. By default the result with the most ULPs is explained."""
    arguments = {name: array[0] for name, array in point.arrays.items()}
    call = lockstep(function, arguments)
    limit = flips.step_limit(call)
    certified = Reference(original).certify(point, WHILE_TICKS * limit)
    bits = max(BITS, int(certified.bits[0]))
    if bits > BITS:
        call = lockstep(function, arguments, bits=bits)
    types = column_types(original, point)
    ulps = _ulps(call, certified, metric, types)
    index = _chosen_output(call, ulps, metric, output)
    ran = call.results[index]
    steps = list(call.steps)
    flipped = [position for position, step in enumerate(steps) if step.is_flipped]

    exact = ran.ball
    if flipped or function is not original:
        as_written = flips.Reruns(original, arguments, index, bits, limit)
        exact = _exact_result(as_written, certified, index, bool(flipped))
    if flips.is_same(exact, ran.ball):
        exact = ran.ball
    # The exact results, by how many of the flips are kept. If all of them change nothing, none is charged.
    by_flips = {len(flipped): ran.ball}
    if flipped and exact is not ran.ball and exact is not UNDEFINED:
        reruns = flips.Reruns(function, arguments, index, bits, limit)
        unflipped = exact if function is original else reruns.exact(0)
        by_flips = reruns.between(unflipped, ran.ball, len(flipped))

    reals = Balls()
    precision = _precision(original)
    with reals.precision(bits):
        result = paired(ran.computed, exact)
        stages: list[tuple[int, Any]] = []
        if function is not original:
            # What is left without the flips is the error of the approximations and rewrites: one more step.
            by_flips = _from_nearest(by_flips, exact)
            unflipped = by_flips[min(by_flips)]
            stages.append((len(steps), unflipped))
            steps.append(_approximation(result, unflipped, types[index]))
        # Each flip is charged with the change that keeping it makes to the exact result.
        for before, after in itertools.pairwise(by_flips):
            stages.append((flipped[before], by_flips[after]))
        if exact is UNDEFINED:
            found = Contributions()
        else:
            found = contributions(steps, ran, reals)
            _add_stages(found, stages, result, reals)
        share = blame.sizes(found)
        carried = _carried(steps, found, share, precision, reals)
        blamed = _blamed(steps, found, result, precision, reals)
        if exact is UNDEFINED and flipped:
            blamed = blame.Blame(flipped[0], causes.cause(steps[flipped[0]], precision))
    return Attribution(
        steps=steps,
        output=metric.labels[index],
        result=result,
        type=types[index],
        status=Status(certified.status[0]),
        ulps=float(ulps[index]),
        precision=precision,
        contribution={position: float(amount) for position, amount in found.made.items()},
        share=share,
        carried=carried,
        blamed=blamed,
    )


def _precision(function: Function) -> int:
    types = [*function.results, *(param.type for param in function.params)]
    return max((type_.format.precision for type_ in types if type_.is_float), default=F64.format.precision)


def _ulps(call: Call, certified: Exact, metric: Metric, types: Sequence[Type]) -> Array:
    if not certified.valid[0]:
        return np.full(len(call.results), np.nan)
    outputs = [np.array([[result.computed]]) for result in call.results]
    by_element = replace(metric, types=tuple(types), normwise=())
    return by_element.errors(outputs, certified.values)["ulps"][0]


def _chosen_output(call: Call, ulps: Array, metric: Metric, output: str | None) -> int:
    if output is not None:
        if output not in metric.labels:
            known = ", ".join(metric.labels[:_LISTED_OUTPUTS])
            more = " and so on" if len(metric.labels) > _LISTED_OUTPUTS else ""
            raise LabError(f"The kernel has no output {output!r}. It has {known}{more}.")
        return metric.labels.index(output)
    counted = np.flatnonzero(metric.weights > 0).tolist()
    # The relative error settles a tie. At an invalid point it decides alone, and no exact value is the worst.
    relative = np.nan_to_num([result.relative for result in call.results], nan=math.inf)
    known_ulps = np.nan_to_num(ulps)
    return max(counted, key=lambda index: (known_ulps[index], relative[index]))


def _exact_result(as_written: flips.Reruns, certified: Exact, index: int, has_flips: bool) -> Any:
    if has_flips and certified.status[0] == Status.UNDECIDABLE:
        # A loop that only rounding ends has no exact result, and a run would take some tie for its end.
        return UNDEFINED
    exact = as_written.exact(0)
    if exact is UNDEFINED and certified.valid[0]:
        # The reference goes further than a trace, so it may have the rounded value where there is no other.
        return Balls().number(float(certified.values[0, index]))
    return exact


def _from_nearest(by_flips: dict[int, Any], exact: Any) -> dict[int, Any]:
    """Without the flips that bring a choice nearer to the kernel as written: those are its guards at work."""
    known = [count for count, ball in by_flips.items() if ball is not UNDEFINED]
    if exact is UNDEFINED or not known:
        return by_flips
    nearest = min(known, key=lambda count: abs(by_flips[count] - exact).mid())
    return {count: ball for count, ball in by_flips.items() if count >= nearest}


def _approximation(result: Both, unflipped: Any, type_: Type) -> Step:
    """Its operand is the result beside the choice's own exact value."""
    operand = result if flips.is_same(unflipped, result.ball) else paired(result.computed, unflipped)
    instr = Placeholder(causes.APPROXIMATION, (), Value(-1, type_ if type_.is_float else F64))
    return Step(instr, result, (operand,))


def _add_stages(found: Contributions, stages: Sequence[tuple[int, Any]], result: Both, reals: Balls) -> None:
    """Each stage is a step, and the exact result once that step has had its effect.

    A stage that leaves no finite result answers for all that follows, until there is one again.
    """
    known = result.ball
    culprit = None
    for position, ball in stages:
        if culprit is None:
            culprit = position
        if flips.is_same(ball, known):
            culprit = None
        elif ball is not UNDEFINED and ball.is_finite() and known.is_finite():
            found.add(culprit, ball - known)
            known = ball
            culprit = None
    if culprit is not None:
        found.add(culprit, error_of(paired(result.computed, known), reals))


def _carried(
    steps: Sequence[Step], found: Contributions, share: Mapping[int, float], precision: int, reals: Balls
) -> dict[int, float]:
    """A flip, or a step out of a function's domain, is made by its operands' errors. So they carry its share."""
    carried = blame.carried(found, share)
    for position, own in share.items():
        step = steps[position]
        if own < _FOLLOWED_SHARE:
            continue
        if not step.is_flipped and causes.cause(step, precision) != "outside the domain":
            continue
        for operand in step.operands:
            behind = contributions(steps, operand, reals)
            for earlier, part in blame.carried(behind, blame.sizes(behind)).items():
                carried[earlier] = max(carried.get(earlier, 0.0), own * part)
    return carried


def _blamed(
    steps: Sequence[Step], found: Contributions, result: Both, precision: int, reals: Balls
) -> blame.Blame | None:
    blamed = blame.blame(steps, found, result, precision)
    if blamed is None:
        return None
    step = steps[blamed.position]
    if blamed.cause != "outside the domain" or causes.bits_lost(step, precision) > causes.ROUNDING_BITS:
        return blamed
    # The step gave an infinity or a NaN for an operand that had no right digit left, so the fault is earlier.
    operand = max(step.operands, key=lambda own: own.relative, default=step.result)
    return blame.blame(steps, contributions(steps, operand, reals), operand, precision) or blamed
