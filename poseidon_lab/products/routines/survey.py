"""Finds out which of a function's nests are products, and of what shapes, by running the function."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.nests import with_calls
from poseidon_lab.ir.routines import DECLINED, DONE
from poseidon_lab.ir.types import Array
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.gemm import Gemm
from poseidon_lab.products.recognition.nests import Plan, ProductNest, possible_products
from poseidon_lab.products.routines.base import ProductRoutine
from poseidon_lab.products.routines.execution import Execution
from poseidon_lab.reference.admission import MAX_EXPLORED_STEPS
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

# A study runs the product's own loops as its baseline, and computes its exact value. A larger one takes too long.
MAX_MULTIPLY_ADDS = 2**30
# The schemes are later tried on the first operands. These limits bound the memory that those take.
_KEPT_PAIRS = 64
_KEPT_ELEMENTS = 2**22
# Without inputs, every flat array is taken to be this long, so that no bounds check fails.
_AMPLE_LENGTH = 2**40


@dataclass(eq=False)
class NestSurvey(ProductRoutine):
    """A routine that notes what its nest computes in each call."""

    # The products that the nest computed, each with its number of calls.
    plans: Counter[Plan] = field(default_factory=Counter)
    # A and B, from the first calls in which it was a product.
    operands: list[tuple[Array, Array]] = field(default_factory=list)
    # The first reason why the nest was no product. It may have been one in other calls.
    failure: NotAProduct | None = None

    @property
    def largest_plan(self) -> Plan:
        return max(self.plans, key=lambda plan: plan.gemm.multiply_adds)

    def note(self, verdict: Plan | NotAProduct) -> None:
        """Count a call in which the nest was a product, or keep the reason why it was none, if that is the first."""
        if isinstance(verdict, Plan):
            self.plans[verdict] += 1
        elif not self.failure:
            self.failure = verdict

    def run(self, arguments: Sequence[Any]) -> int:
        """Note whether the nest is a product in this call. If so, keep its operands and compute it, else decline.

        Raise a `LabError` if the product is too large to be explored.
        """
        # Planning takes time, which is not spent on a nest that has only ever failed.
        if self.failure and not self.plans:
            return DECLINED
        execution = Execution.of(self.nest, arguments)
        verdict = execution.verdict
        self.note(verdict)
        if isinstance(verdict, NotAProduct):
            return DECLINED
        _check_size(verdict.gemm)
        self._keep_operands(execution, verdict.gemm)
        execution.compute(verdict.gemm, np.matmul)
        return DONE

    def _keep_operands(self, execution: Execution, gemm: Gemm) -> None:
        """Copy the execution's A and B, unless enough have been kept."""
        if len(self.operands) >= _KEPT_PAIRS:
            return
        if sum(a.size + b.size for a, b in self.operands) < _KEPT_ELEMENTS:
            self.operands.append((np.array(execution.view(gemm.a)), np.array(execution.view(gemm.b))))


def _check_size(gemm: Gemm) -> None:
    if gemm.multiply_adds > MAX_MULTIPLY_ADDS:
        raise LabError(
            f"A product that is explored may have {MAX_MULTIPLY_ADDS:,} multiply-adds, and this one is "
            f"{gemm.shape}. Explore it at a smaller size, then run it at any."
        )


def survey(function: Function, points: Points) -> list[NestSurvey]:
    """Run the function at the points, and return what each nest that might be a product did.

    A nest that lies inside a product is never reached, and so has neither a plan nor a failure.
    """
    surveys = [NestSurvey(nest, failure=_obstacle(nest)) for nest in possible_products(function)]
    replaceable = [surveyed for surveyed in surveys if not surveyed.failure]
    if replaceable:
        program = CpuProgram(with_calls(function, replaceable), optimize=False)
        # If the kernel stops, sampling will report it.
        with suppress(KernelStopped):
            execute(program, points, MAX_EXPLORED_STEPS)
    return surveys


def _obstacle(nest: ProductNest) -> NotAProduct | None:
    """Return the reason why no call can replace the nest, whatever it computes, or None if one can."""
    if not nest.obstacle:
        return None
    return NotAProduct(nest.obstacle.reason, nest.obstacle.location)


def survey_without_inputs(function: Function) -> list[NestSurvey]:
    """Survey a function that cannot be run, for lack of inputs.

    A nest then counts as a product only if its integer inputs are all lengths of flat arrays, which are taken as
    ample.
    """
    lengths = {param.shape[0] for param in function.params if param.rank == 1}
    surveys = []
    for nest in possible_products(function):
        surveyed = NestSurvey(nest)
        depends_only_on_lengths = lengths.issuperset(nest.integer_inputs)
        if depends_only_on_lengths:
            surveyed.note(nest.plan((_AMPLE_LENGTH,) * len(nest.integer_inputs)))
        else:
            surveyed.note(
                NotAProduct("its shape depends on the arguments, which a profile does not hold; give inputs")
            )
        surveys.append(surveyed)
    return surveys


def products_in(surveys: Sequence[NestSurvey]) -> list[NestSurvey]:
    """Return the surveys of the nests that were products, without those that lie inside another product."""
    return outermost([surveyed for surveyed in surveys if surveyed.plans])


def outermost(surveys: Sequence[NestSurvey]) -> list[NestSurvey]:
    """Return the surveys whose nest does not lie inside the nest of another of `surveys`."""
    regions = [surveyed.nest.blocks for surveyed in surveys]
    return [surveyed for surveyed in surveys if not any(surveyed.nest.blocks < region for region in regions)]
