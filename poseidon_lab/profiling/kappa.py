"""Kappa: how much a whole program's result moves when one kernel's operations are perturbed.

It is a condition number that is measured by finite differences, as upstream measures it. The program is run
with relative errors of several sizes, and kappa is the relative move of its result for each unit of error.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Perturb
from poseidon_lab.ir.values import Value

# The relative errors that are tried. Several are needed to see whether the result responds linearly.
EPSILONS = (1e-8, 1e-6, 1e-4)
# A move of at most this many times the noise between unperturbed runs is taken for noise.
_NOISE_FACTOR = 4
# The response counts as linear where the slopes at two successive epsilons agree within this factor.
_LINEAR_FACTOR = 2


@dataclass(frozen=True)
class Kappa:
    value: float
    # This is one of upstream's marks, "ok", "below-noise", "nonlinear" and "diverged", or else "unmeasured".
    mark: str
    # The largest epsilon before the first at which the program failed, if it failed at one.
    diverges_above: float | None = None


def perturbed(function: Function, epsilon: float) -> Function:
    """Return the function with a relative error of plus or minus `epsilon` in each operation that may be changed."""
    return with_errors(function, {instr.value: epsilon for instr in function.instructions() if instr.is_free})


def with_errors(function: Function, errors: Mapping[Value, float]) -> Function:
    """Return the function with each value in `errors` perturbed by its relative error.

    At run time, a hash of the value's bits decides the error's sign.
    """
    builder = Builder.extending(function)

    def with_error(instr: Instr) -> list[Instr]:
        if instr.result not in errors:
            return [instr]
        unperturbed = builder.value(instr.value.type)
        perturbation = Perturb((unperturbed,), instr.result, size=errors[instr.value])
        return [replace(instr, result=unperturbed), perturbation]

    return function.map_instructions(with_error)


def classify(metric: float, noise: float, probes: Mapping[float, float]) -> Kappa:
    """Work out kappa from the unperturbed result `metric`, its `noise`, and the results of perturbed runs.

    `probes` holds the result at each epsilon, in ascending order. It is not finite where the run failed.
    """
    moves = {epsilon: abs(result - metric) for epsilon, result in probes.items() if math.isfinite(result)}
    if moves and max(moves.values()) <= _NOISE_FACTOR * noise:
        return Kappa(0.0, "below-noise")
    failed_at_least_epsilon = min(probes) not in moves
    if failed_at_least_epsilon:
        return Kappa(math.inf, "diverged")
    diverges_above = None
    if len(moves) < len(probes):
        diverges_above = max(itertools.takewhile(lambda epsilon: epsilon in moves, probes))
    # If the result is zero, its moves are taken as absolute.
    scale = abs(metric) or 1
    slopes = [move / (epsilon * scale) for epsilon, move in moves.items()]
    for first, second in itertools.pairwise(slopes):
        if max(first, second) <= _LINEAR_FACTOR * min(first, second):
            return Kappa(first, "ok", diverges_above)
    # No two slopes agree. That counts as nonlinear only if every perturbed run gave a result.
    mark = "nonlinear" if diverges_above is None else "ok"
    return Kappa(slopes[0], mark, diverges_above)
