"""What the routines for matrix products have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from poseidon_lab.ir.routines import DECLINED, DONE, ExactArithmetic, ExactRun
from poseidon_lab.ir.values import Location
from poseidon_lab.products.recognition.nests import ProductNest
from poseidon_lab.products.routines.exact import compute_exactly, exact_work
from poseidon_lab.products.routines.execution import Execution


@dataclass(eq=False)
class ProductRoutine(ABC):
    """Library code that a kernel calls in front of a nest of loops, to do the nest's matrix product.

    It returns `DONE`, and the loops are skipped, or `DECLINED`, and they run. It must decline if the nest is no
    product for the integers of that call.
    """

    nest: ProductNest
    failure_message = "a matrix product failed"

    @property
    def location(self) -> Location | None:
        return self.nest.location

    @abstractmethod
    def run(self, arguments: Sequence[Any]) -> int:
        """Do the nest's work on the host's floats, or decline, and return the status that says which."""

    def run_exactly(self, arithmetic: ExactArithmetic, arguments: Sequence[Any]) -> ExactRun:
        """Compute a large product over the reals, and leave anything else to the interpreter."""
        execution = Execution.of(self.nest, arguments)
        plan = execution.plan
        if not plan or not plan.is_large:
            return ExactRun(DECLINED, work=0)
        compute_exactly(plan.gemm, execution.inputs, arithmetic)
        return ExactRun(DONE, exact_work(plan.gemm))
