"""Finds the variables of loops whose error grows by a steady factor in each pass: unstable recurrences.

One call is run in floats and over the reals together. The relative error of a stable recurrence grows like a power of
the count of passes, so each further bit takes longer to lose than the last. That of an unstable one loses bits at a
steady or a rising rate, until none is left.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Load, Operation, Phi, Select, Store
from poseidon_lab.ir.types import convert
from poseidon_lab.ir.values import Value
from poseidon_lab.reference.lockstep import Lockstep
from poseidon_lab.targets.points import Points

# Only so many operations are run, which takes a few tenths of a second.
_MOST_STEPS = 20_000
# The balls have this many bits. They widen faster than the error grows, but need only outlast one float's digits.
_BITS = 1024
# A stable sum of that many steps can lose about this many bits too, so a smaller loss shows nothing.
_FEWEST_BITS_LOST = 12
# The second half of the bits may take at most this many times the passes of the first half. For an error that grows
# like the square of the count, it takes eight times as many or more.
_MOST_SLOWING = 3
# A loss within fewer passes than this is a cancellation, and no growth.
_FEWEST_PASSES = 4
# In bits per pass. The relative error of a value that slowly crosses zero grows at a lower rate than this.
_SLOWEST_RATE = 0.02
# In a steady growth, no single pass loses more than this share of the bits.
_LARGEST_JUMP = 0.6


class Growth(NamedTuple):
    """The growth of the error in one variable or array, whose new value `instr` computes."""

    variable: Value
    instr: Instr
    bits_per_pass: float


def fastest_growth(function: Function, point: Points, visits: Callable[[int], float]) -> Growth | None:
    """Return the recurrence that loses most bits at this point, or None if all are stable.

    `visits` says how often the block with a label runs in an average call.
    """
    carried = {instr.value: (variable, loop) for instr, variable, loop in _recurrences(function)}
    if not carried:
        return None
    arguments = {param.name: convert(point.column(param.name)[0], param.type) for param in function.params}
    try:
        steps = Lockstep(function).run(arguments, bits=_BITS, enough=_MOST_STEPS).steps
    except LabError:
        return None
    errors: dict[Value, list[float]] = defaultdict(list)
    for step in steps:
        if step.instr.value not in carried or math.isnan(step.result.relative):
            continue
        # Digits that a gradual underflow takes are no sign of instability.
        format_ = step.instr.value.type.format
        if format_.smallest_normal <= abs(step.computed) <= format_.largest:
            errors[step.instr.value].append(step.result.relative)
    found = []
    for value, history in errors.items():
        steady = _steady_growth(history, value.type.format.precision)
        if steady is None:
            continue
        lost, bits_per_execution = steady
        variable, header = carried[value]
        entries = visits(cfg.immediate_dominators(function)[header])
        passes = visits(header) - entries
        if passes <= 0:
            continue
        # An inner loop may run the operation many times in one pass.
        rate = bits_per_execution * max(1, round(visits(function.home[value]) / passes))
        # A variable that starts afresh after a few passes has only inherited the growth of another.
        if rate >= _SLOWEST_RATE and rate * passes / entries >= _FEWEST_BITS_LOST:
            found.append((lost, Growth(variable, function.definition[value], rate)))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _steady_growth(errors: Sequence[float], precision: int) -> tuple[float, float] | None:
    """Return the bits that a history of relative errors loses, in all and in each step, if it loses them steadily."""
    with np.errstate(divide="ignore"):
        lost = np.clip(precision + np.log2(np.maximum.accumulate(errors)), 0, precision)
    total = float(lost[-1])
    if total < _FEWEST_BITS_LOST:
        return None
    # The first bits go to the roundings of a few passes, so the growth is measured from a quarter of the loss on.
    start, middle, end = (int(np.argmax(lost >= share * total)) for share in (0.25, 0.625, 1.0))
    start = min(start, end - _FEWEST_PASSES)
    if start < 0 or end - middle > _MOST_SLOWING * (middle - start):
        return None
    gained = float(lost[end] - lost[start])
    if np.diff(lost[start : end + 1]).max() > _LARGEST_JUMP * gained:
        return None
    return total, gained / (end - start)


def _recurrences(function: Function) -> Iterator[tuple[Instr, Value, int]]:
    """Yield each operation whose result a loop carries, with the phi or the array that holds it, and the loop."""
    loops = cfg.loops(function)
    for header, body in loops.items():
        for phi in function.block[header].phis:
            for instr in _computing(function, phi, body):
                yield instr, phi.value, header
    for block in function.blocks:
        for store in block.instrs:
            if not isinstance(store, Store) or not isinstance(store.pointer, Value):
                continue
            readers = {
                function.home[user.value] for user in function.users[store.pointer] if isinstance(user, Load)
            }
            # Outer loops come first, so the passes of a stencil are its time steps.
            for header, body in loops.items():
                if block.label in body and not body.isdisjoint(readers):
                    for instr in _computing(function, store, body):
                        yield instr, store.pointer, header
                    break


def _computing(function: Function, taker: Phi | Store, body: set[int]) -> Iterator[Instr]:
    """Yield the operations in a loop's body whose results reach the phi or the store unchanged."""
    seen = set()
    pending = list(taker.args)
    while pending:
        instr = function.definition_of(pending.pop())
        if instr is None or instr.value in seen or function.home[instr.value] not in body:
            continue
        seen.add(instr.value)
        if isinstance(instr, Operation):
            yield instr
        elif isinstance(instr, Select) or (isinstance(instr, Phi) and not _is_in_a_header(instr, function)):
            pending += instr.args


def _is_in_a_header(phi: Phi, function: Function) -> bool:
    return function.home[phi.value] in cfg.loops(function)
