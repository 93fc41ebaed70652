"""What each step's own rounding contributes to the error of one value.

A step's error is its own rounding plus each operand's error times a slope. The slopes are divided differences
between the exact and the computed operands, so the split holds for errors of any size, and across a jump. One
backward sweep multiplies them into a weight per step, and the weighted roundings add up to the value's error.

Call these functions at the precision that the steps were run at.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls
from poseidon_lab.reference.lockstep import Both, Step

_CONSTANT_SLOPES = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}


@dataclass
class Contributions:
    """Steps are given by their positions, and amounts are balls."""

    # The part of the error that a step makes. A step that makes none is left out.
    made: dict[int, Any] = field(default_factory=dict)
    # For a step, the later steps that its error goes on to, each with its effect on the value that way.
    routes: defaultdict[int, list[tuple[int, Any]]] = field(default_factory=lambda: defaultdict(list))
    # The part of the error that would go if a step's value were exact, as a share with its sign.
    removable: dict[int, float] = field(default_factory=dict)

    def add(self, position: int, amount: Any) -> None:
        if amount != 0:
            self.made[position] = self.made.get(position, 0) + amount.mid()


def error_of(value: Both, reals: Balls) -> Any:
    """The error as a ball, for a value that has an exact one."""
    if value.relative == 0:
        return reals.number(0)
    if not _is_finite(value):
        return reals.number(value.error)
    return (value.computed - value.ball).mid()


def contributions(steps: Sequence[Step], target: Both, reals: Balls) -> Contributions:
    found = Contributions()
    if target.source is None or not target.relative > 0:
        return found
    error = error_of(target, reals)
    infinities = _Infinities(steps, found)
    if not _is_finite(target):
        found.made[infinities.origin(target.source)] = error
        return found
    weights = {target.source: reals.number(1)}
    for position in range(target.source, -1, -1):
        weight = weights.pop(position, None)
        if weight is None:
            continue
        step = steps[position]
        passing = weight * error_of(step.result, reals)
        found.removable[position] = float(passing / error)
        slopes = _slopes(step, reals)
        if slopes is None:
            # The error cannot be split, as that of 1 / x cannot once x has overflowed.
            is_only_rounded = step.result.relative <= step.instr.value.type.format.unit_roundoff
            found.add(position if is_only_rounded else infinities.origin(position), passing)
            continue
        found.add(position, weight * _rounding(step, reals))
        for operand, slope in zip(step.operands, slopes):
            # An exact operand passes nothing on, even if it is exact because earlier errors have cancelled.
            if operand.source is None or operand.relative == 0 or slope == 0:
                continue
            effect = (weight * slope).mid()
            weights[operand.source] = weights.get(operand.source, 0) + effect
            found.routes[operand.source].append((position, effect))
    return found


def _is_finite(value: Both) -> bool:
    return math.isfinite(value.computed) and value.ball is not UNDEFINED and value.ball.is_finite()


class _Infinities:
    """Follows an infinity or a NaN back to the step that made it, and notes the route."""

    def __init__(self, steps: Sequence[Step], found: Contributions) -> None:
        self._steps = steps
        self._found = found
        self._origins: dict[int, int] = {}

    def origin(self, position: int) -> int:
        walked = []
        while position not in self._origins:
            walked.append(position)
            source = self._infinite_source(position)
            if source is None:
                self._origins[position] = position
            else:
                self._found.routes[source].append((position, 1))
                position = source
        self._origins.update(dict.fromkeys(walked, self._origins[position]))
        return self._origins[position]

    def _infinite_source(self, position: int) -> int | None:
        for operand in self._steps[position].operands:
            if operand.relative > 0 and not _is_finite(operand):
                return operand.source
        return None


def _rounding(step: Step, reals: Balls) -> Any:
    """The computed result, less the exact result of the computed operands."""
    if step.instr.op in OPERATORS and OPERATORS[step.instr.op].is_exact:
        return 0
    operands = [reals.number(operand.computed) for operand in step.operands]
    if step.instr.op in OPERATORS:
        return step.computed - reals.functions[step.instr.op](*operands)
    # A cast rounds its operand, and a constant the number that it stands for.
    return step.computed - (operands[0] if operands else step.result.ball)


def _slopes(step: Step, reals: Balls) -> Sequence[Any] | None:
    """A slope per operand, or None where an infinity or the edge of a domain is in the way."""
    op = step.instr.op
    if op in ("fmax", "fmin"):
        for index, operand in enumerate(step.operands):
            if operand.computed == step.computed and operand.ball is step.result.ball:
                return (1, 0) if index == 0 else (0, 1)
    if any(operand.relative != 0 and not _is_finite(operand) for operand in step.operands):
        return None
    if op not in OPERATORS:
        # A cast passes its operand's error on as it is.
        return [1] * len(step.operands)
    if op in _CONSTANT_SLOPES:
        return _CONSTANT_SLOPES[op]
    slopes = []
    mixed = [operand.ball for operand in step.operands]
    before = step.result.ball
    for index, operand in enumerate(step.operands):
        if operand.relative == 0:
            slopes.append(0)
            continue
        mixed[index] = reals.number(operand.computed)
        after = reals.functions[op](*mixed)
        if after is UNDEFINED or not after.is_finite():
            return None
        change = after - before
        slopes.append(0 if change.contains(0) else (change / error_of(operand, reals)).mid())
        before = after
    return slopes
