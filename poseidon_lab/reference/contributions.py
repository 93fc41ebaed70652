"""What each step's own rounding contributes to the error of one value.

A step's error is its own rounding plus each operand's error times a slope. The slopes are divided differences
between the exact and the computed operands, so the split holds for errors of any size, and across a jump. One
backward sweep multiplies them into a weight per step, and the weighted roundings add up to the value's error.
With derivatives for slopes, this is Linnainmaa, "Taylor Expansion of the Accumulated Rounding Error" (1976).

Call these functions at the precision that the steps were run at.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.lockstep import Step
from poseidon_lab.reference.pairs import Pair
from poseidon_lab.reference.reals import Ball, Balls

_CONSTANT_SLOPES = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}


class Route(NamedTuple):
    """One use of a step's value, by which its error goes on."""

    # The position of the step that uses the value.
    user: int
    # How much the target changes by this use, for each unit of error in the value.
    effect: Ball


@dataclass
class Contributions:
    """The error of one value, the target, split among steps. Each mapping is by a step's position."""

    # The part of the error that a step makes. A step that makes none is left out.
    made: dict[int, Ball] = field(default_factory=dict)
    # The uses by which a step's error goes on towards the target.
    routes: defaultdict[int, list[Route]] = field(default_factory=lambda: defaultdict(list))
    # The part of the error that would go if a step's value were exact, as a share with its sign.
    removable: dict[int, float] = field(default_factory=dict)

    def add(self, position: int, amount: Ball) -> None:
        """Add to the part of the error that a step makes."""
        if amount != 0:
            self.made[position] = self.made.get(position, 0) + amount.mid()


def error_of(value: Pair, balls: Balls) -> Ball:
    """Return computed minus exact as a ball, for a value that has an exact one."""
    if value.is_exact:
        return balls.number(0)
    if not _is_finite(value):
        return balls.number(value.error)
    return (value.computed - value.ball).mid()


def split_error(steps: Sequence[Step], target: Pair, balls: Balls) -> Contributions:
    """Split the error of `target` among the steps that lead to it, by one backward sweep over the steps.

    If the target is infinite or NaN, its whole error goes to the step where the infinity or the NaN arose.
    """
    contributions = Contributions()
    if target.source is None or not target.has_error:
        return contributions
    error = error_of(target, balls)
    infinities = _InfinityTracker(steps, contributions)
    if not _is_finite(target):
        contributions.made[infinities.origin(target.source)] = error
        return contributions
    # A step's weight is how much the target changes for each unit of error in the step's value.
    weights = {target.source: balls.number(1)}
    for position in range(target.source, -1, -1):
        weight = weights.pop(position, None)
        if weight is None:
            continue
        step = steps[position]
        weighted_error = weight * error_of(step.result, balls)
        contributions.removable[position] = float(weighted_error / error)
        slopes = _slopes(step, balls)
        if slopes is None:
            # The error cannot be split, as for 1 / x once x has overflowed. All of it goes to this step if it is
            # no more than a rounding, and otherwise to the step where the infinity arose.
            is_only_rounded = step.result.relative <= step.instr.value.type.format.unit_roundoff
            contributions.add(position if is_only_rounded else infinities.origin(position), weighted_error)
            continue
        contributions.add(position, weight * _own_rounding(step, balls))
        for operand, slope in zip(step.operands, slopes):
            # An exact operand passes nothing on, even if it is exact because earlier errors have cancelled.
            if operand.source is None or operand.is_exact or slope == 0:
                continue
            effect = (weight * slope).mid()
            weights[operand.source] = weights.get(operand.source, 0) + effect
            contributions.routes[operand.source].append(Route(position, effect))
    return contributions


def _is_finite(value: Pair) -> bool:
    """Tell whether both the computed and the exact value exist and are finite."""
    return math.isfinite(value.computed) and value.ball is not UNDEFINED and value.ball.is_finite()


class _InfinityTracker:
    """Follows an infinity or a NaN back to the step that made it, and records that path in the routes."""

    def __init__(self, steps: Sequence[Step], contributions: Contributions) -> None:
        self._steps = steps
        self._contributions = contributions
        # The answers so far, so that no route is followed or added twice.
        self._origins: dict[int, int] = {}

    def origin(self, position: int) -> int:
        """Return the first step of the chain of wrong infinities and NaNs that leads to this step.

        Each link of the chain is added to the contributions' routes, once. Without a chain, the step is its own
        origin.
        """
        chain = []
        while position not in self._origins:
            chain.append(position)
            source = self._infinite_source(position)
            if source is None:
                self._origins[position] = position
            else:
                self._contributions.routes[source].append(Route(position, effect=1))
                position = source
        origin = self._origins[position]
        self._origins.update(dict.fromkeys(chain, origin))
        return origin

    def _infinite_source(self, position: int) -> int | None:
        """Return the position of the step behind this step's first wrong, non-finite operand, or None."""
        for operand in self._steps[position].operands:
            if operand.has_error and not _is_finite(operand):
                return operand.source
        return None


def _own_rounding(step: Step, balls: Balls) -> Ball:
    """Return the computed result, less the exact result of the computed operands."""
    op = step.instr.op
    if op in OPERATORS and OPERATORS[op].is_exact:
        return 0
    operands = [balls.number(operand.computed) for operand in step.operands]
    if op in OPERATORS:
        return step.computed - balls.functions[op](*operands)
    # A cast rounds its operand, and a constant the number that it stands for.
    unrounded = operands[0] if operands else step.result.ball
    return step.computed - unrounded


def _slopes(step: Step, balls: Balls) -> Sequence[Ball] | None:
    """Return a slope per operand, or None where an infinity or the edge of a domain is in the way."""
    op = step.instr.op
    if op in ("fmax", "fmin"):
        # If the floats and the reals pick the same operand, the other does not matter, even if it is infinite.
        first, second = step.operands
        if _is_passed_on(first, step):
            return 1, 0
        if _is_passed_on(second, step):
            return 0, 1
    for operand in step.operands:
        if not operand.is_exact and not _is_finite(operand):
            return None
    if op not in OPERATORS:
        # A cast passes its operand's error on as it is.
        return [1] * len(step.operands)
    if op in _CONSTANT_SLOPES:
        return _CONSTANT_SLOPES[op]
    return _divided_differences(step, balls)


def _is_passed_on(operand: Pair, step: Step) -> bool:
    """Tell whether the step's result is this operand, both in floats and over the reals."""
    return operand.computed == step.computed and operand.ball is step.result.ball


def _divided_differences(step: Step, balls: Balls) -> list[Ball] | None:
    """Return a slope per operand, or None if a result on the way is not finite.

    The operands are changed from exact to computed one at a time. An operand's slope is the change in the result
    divided by the operand's error, so the slopes times the errors add up to the whole effect of those errors.
    """
    function = balls.functions[step.instr.op]
    operands = [operand.ball for operand in step.operands]
    before = step.result.ball
    slopes = []
    for index, operand in enumerate(step.operands):
        if operand.is_exact:
            slopes.append(0)
            continue
        operands[index] = balls.number(operand.computed)
        after = function(*operands)
        if after is UNDEFINED or not after.is_finite():
            return None
        change = after - before
        slopes.append(0 if change.contains(0) else (change / error_of(operand, balls)).mid())
        before = after
    return slopes
