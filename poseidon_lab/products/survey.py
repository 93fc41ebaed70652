"""Finds the nests that are products, by running the kernel."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.products.calls import Call, with_calls
from poseidon_lab.products.recognition.affine import Miss
from poseidon_lab.products.recognition.nests import Nest, Plan
from poseidon_lab.products.running import Visit
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

MAX_MULTIPLY_ADDS = 2**30
_STEPS = 2**24
_KEPT_PAIRS, _KEPT_ELEMENTS = 64, 2**22


@dataclass(eq=False)
class Seen:
    """What one nest did."""

    nest: Nest
    plans: Counter[Plan] = field(default_factory=Counter)
    # Its first operands.
    pairs: list[tuple[Array, Array]] = field(default_factory=list)
    # The first reason why it was no product.
    miss: Miss | None = None

    def __call__(self, visit: Visit) -> bool:
        # Planning takes time, which is not spent on a nest that has only ever failed.
        if self.miss and not self.plans:
            return False
        if isinstance(plan := visit.verdict, Miss):
            self.miss = self.miss or plan
            return False
        if plan.gemm.multiply_adds > MAX_MULTIPLY_ADDS:
            raise LabError(
                f"A product that is explored may have {MAX_MULTIPLY_ADDS:,} multiply-adds, and this one is "
                f"{' x '.join(map(str, plan.gemm.shape))}. Explore it at a smaller size, then run it at any."
            )
        self.plans[plan] += 1
        if len(self.pairs) < _KEPT_PAIRS and sum(a.size + b.size for a, b in self.pairs) < _KEPT_ELEMENTS:
            self.pairs.append((np.array(visit.view(plan.gemm.a)), np.array(visit.view(plan.gemm.b))))
        visit.compute(plan, np.matmul)
        return True


def census(function: Function, points: Points, nests: list[Nest]) -> list[Seen]:
    """A nest that lies inside a product is never reached."""
    found = [Seen(nest, miss=nest.obstacle) for nest in nests]
    if calls := [Call(seen.nest, seen) for seen in found if not seen.miss]:
        with suppress(KernelStopped):  # Sampling reports it.
            execute(CpuProgram(with_calls(function, calls), optimize=False), points, _STEPS)
    return found


def products_in(found: Sequence[Seen]) -> list[Seen]:
    """Those that were products, and lie in no other that was."""
    own = [seen for seen in found if seen.plans]
    return [seen for seen in own if not any(seen.nest.blocks < other.nest.blocks for other in own)]
