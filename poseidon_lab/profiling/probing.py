"""Measures each kernel's kappa in a user's program, by running that program with one kernel perturbed at a time.

The program is a *driver*: it takes a compiled function for each kernel, and returns one number. `kappa` has the
perturbation, and the rule that turns the driver's results into a kappa.
"""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.profiling.kappa import EPSILONS, Kappa, classify, perturbed
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Program


@dataclass(frozen=True)
class KernelRole:
    """How much one kernel matters in a program: to its result, and to its running time."""

    kappa: Kappa
    # A call on an array of points counts once for each point.
    calls: float


def probe(driver: Callable[..., float], domains: Sequence[Domain]) -> list[KernelRole]:
    """Return the kappa and the number of calls of each domain's kernel, by running the driver many times.

    Raise a `LabError` unless the unperturbed driver returns one finite number.
    """
    programs = [CpuProgram(domain.kernel.canonical) for domain in domains]
    kernels = [_CountingKernel(program, domain.output_shapes) for program, domain in zip(programs, domains)]
    result = driver(*kernels)
    if not isinstance(result, numbers.Real) or not math.isfinite(result):
        raise LabError(f"The driver must return one finite number, but returned {result!r}.")
    calls = [kernel.calls for kernel in kernels]
    # A driver that draws random numbers differs from run to run, which must not be taken for a response.
    noise = abs(driver(*kernels) - result)

    roles = []
    for position, domain in enumerate(domains):
        responses = {
            epsilon: _perturbed_result(driver, kernels, position, domain, epsilon) for epsilon in EPSILONS
        }
        roles.append(KernelRole(classify(float(result), noise, responses), calls[position]))
    return roles


def _perturbed_result(
    driver: Callable[..., float],
    kernels: Sequence[CompiledKernel],
    position: int,
    domain: Domain,
    epsilon: float,
) -> float:
    """Run the driver with the kernel at `position` perturbed by `epsilon`. A run that fails gives NaN."""
    with_one_perturbed = list(kernels)
    try:
        program = CpuProgram(perturbed(domain.kernel.canonical, epsilon))
        with_one_perturbed[position] = CompiledKernel(program, domain.output_shapes)
        with np.errstate(all="ignore"):
            return float(driver(*with_one_perturbed))
    except Exception:
        return math.nan


class _CountingKernel(CompiledKernel):
    """A compiled kernel that counts the points on which it is called."""

    def __init__(self, program: Program, output_shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__(program, output_shapes)
        self.calls = 0
        function = program.function
        # A kernel that returns no number gives its first buffer as its first result.
        self._first_result_rank = 0 if function.results else function.buffers[0].rank

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results = super().__call__(*args, **kwargs)
        first_result = results[0] if isinstance(results, tuple) else results
        shape = np.shape(first_result)
        # The last axes belong to the result of one call, and those before them count points.
        self.calls += math.prod(shape[: len(shape) - self._first_result_rank])
        return results
