"""Kappa: how much a whole program's result moves when one kernel's operations are perturbed."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, Instr, Value
from poseidon_lab.ir.instructions import Perturb

EPSILONS = (1e-8, 1e-6, 1e-4)


@dataclass(frozen=True)
class Kappa:
    value: float
    # Upstream's: ok, below-noise, nonlinear or diverged; or unmeasured.
    mark: str
    diverges_above: float | None = None


def perturbed(function: Function, epsilon: float) -> Function:
    """Each operation that a candidate could change is multiplied by 1 + epsilon or 1 - epsilon."""
    return with_errors(function, {instr.value: epsilon for instr in function.instructions() if instr.is_free})


def with_errors(function: Function, errors: Mapping[Value, float]) -> Function:
    """Each of these values gets its own relative error, with a sign that a hash of its bits decides."""
    builder = Builder.extending(function)

    def change(instr: Instr) -> list[Instr]:
        if instr.result not in errors:
            return [instr]
        plain = builder.value(instr.value.type)
        return [replace(instr, result=plain), Perturb((plain,), instr.result, size=errors[instr.value])]

    return function.map_instructions(change)


def classify(metric: float, noise: float, probes: Mapping[float, float]) -> Kappa:
    """`probes` holds the metric at each epsilon, ascending; it is not finite where the run failed."""
    moves = {epsilon: abs(value - metric) for epsilon, value in probes.items() if math.isfinite(value)}
    if moves and max(moves.values()) <= 4 * noise:
        return Kappa(0.0, "below-noise")
    if min(probes) not in moves:
        return Kappa(math.inf, "diverged")
    slopes = [move / (epsilon * (abs(metric) or 1)) for epsilon, move in moves.items()]
    above = max(itertools.takewhile(moves.__contains__, probes)) if len(moves) < len(probes) else None
    for first, second in itertools.pairwise(slopes):
        if max(first, second) <= 2 * min(first, second):
            return Kappa(first, "ok", above)
    return Kappa(slopes[0], "nonlinear" if above is None else "ok", above)
