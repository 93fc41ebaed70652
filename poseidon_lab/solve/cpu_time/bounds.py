"""The time of one pass of a region, from its steps.

Each of the processor's limits alone would give a time, and the true one is a little above the largest of those. The
processor runs instructions out of order, but looks only a certain way ahead, which is called its window.
"""

from collections.abc import Hashable, Mapping, Sequence

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Load, Phi, Store
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.solve.cpu_time.regions import Region
from poseidon_lab.solve.cpu_time.steps import Step

# Limits combine by this norm, so two that are equal give 1.4 times either.
_NORM = 2.2
# After this many passes, each further pass delays a carried value by the same time.
_SETTLING_PASSES = 2


def combined(*limits: float) -> float:
    """Return the time of code that each of these limits would bind alone."""
    return float(sum(limit**_NORM for limit in limits) ** (1 / _NORM))


def waiting_time(steps: Sequence[Step], window: float) -> float:
    """Return the time of a pass on a processor with any number of units, which sees `window` nanoseconds of work.

    A step starts once its operands are ready, and all steps a window before it are done.
    """
    ready: dict[Operand, float] = {}
    # For each step so far, these have the work before it, and the time by which it and all before it are done.
    work_before: list[float] = []
    done: list[float] = []
    work = 0.0
    latest = 0.0
    oldest = 0
    admitted = 0.0
    for step in steps:
        while oldest < len(done) and work - work_before[oldest] > window:
            admitted = done[oldest]
            oldest += 1
        start = max([admitted, *(ready.get(operand, 0.0) for operand in step.instr.args)])
        end = start + step.latency
        if step.instr.result:
            ready[step.instr.result] = end
        latest = max(latest, end)
        work_before.append(work)
        done.append(latest)
        work += step.work
    # The window also reaches into the passes that follow.
    return latest * work / (work + window)


def recurrence_time(function: Function, region: Region, steps: Sequence[Step], window: float) -> float:
    """Return the time by which each pass delays the floats that it hands to the next, as it does a running sum."""
    if region.header is None:
        return 0.0
    # Counters run ahead of the arithmetic, so only floats count.
    phis = [phi for phi in function.block[region.header].phis if phi.value.type.is_float]
    carried: dict[Hashable, float] = dict.fromkeys([phi.value for phi in phis], 0.0)
    carried |= dict.fromkeys(_elements_carried(function, region, steps), 0.0)
    if not carried:
        return 0.0
    # A chain from one carried value to another delays only the first passes, unless it comes round again.
    history = []
    for _ in range(2 * _SETTLING_PASSES):
        carried = _after_a_pass(carried, phis, steps)
        history.append(carried)
    settled = history[_SETTLING_PASSES - 1]
    delay = max(carried[key] - settled[key] for key in carried) / _SETTLING_PASSES
    # The chain of a short loop overlaps with the code round it, and with the loop's next run.
    work = region.trip_count * sum(step.work for step in steps)
    return delay * work / (work + window)


def _after_a_pass(
    carried: Mapping[Hashable, float], phis: Sequence[Phi], steps: Sequence[Step]
) -> dict[Hashable, float]:
    """Given when each carried phi or element is ready before a pass, return when it is ready after it."""
    ready = dict(carried)
    for step in steps:
        instr = step.instr
        earlier = [ready[operand] for operand in instr.args if operand in ready]
        if isinstance(instr, Load) and instr.args in carried:
            ready[instr.value] = ready[instr.args]
        elif isinstance(instr, Store) and instr.args[:2] in carried:
            ready[instr.args[:2]] = max(earlier, default=0.0)
        elif earlier and instr.result and instr.result not in carried:
            ready[instr.result] = max(earlier) + step.latency
    following = {key: ready[key] for key in carried}
    for phi in phis:
        following[phi.value] = max(ready.get(operand, 0.0) for operand in phi.args)
    return following


def _elements_carried(function: Function, region: Region, steps: Sequence[Step]) -> set[tuple[Operand, ...]]:
    """Return the array and the index of each element that every pass stores to, as in `y[i] += a[j]`."""
    labels = {block.label for block in region.blocks}

    def is_invariant(operand: Operand) -> bool:
        if not isinstance(operand, Value) or function.home[operand] not in labels:
            return True
        instr = function.definition[operand]
        return not isinstance(instr, Phi | Load) and all(map(is_invariant, instr.args))

    stores = [step.instr for step in steps if isinstance(step.instr, Store)]
    return {store.args[:2] for store in stores if store.stored.type.is_float and is_invariant(store.index)}


def spilled_values(steps: Sequence[Step], capacity: float) -> float:
    """Return how many of a pass's floats go through the stack, if the registers hold `capacity` of them."""
    last_read: Mapping[Operand, int] = {
        operand: position for position, step in enumerate(steps) for operand in step.instr.args
    }
    live: set[Operand] = set()
    spilled = 0.0
    for position, step in enumerate(steps):
        live.difference_update(operand for operand in step.instr.args if last_read[operand] == position)
        result = step.instr.result
        if result is None or not result.type.is_float or last_read.get(result, 0) <= position:
            continue
        live.add(result)
        # A value that the next step consumes stays in its register.
        if step.work and last_read[result] > position + 1:
            spilled += max(0.0, 1 - capacity / len(live))
    return spilled
