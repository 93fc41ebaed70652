"""Spares the sampler the loops of a large product, which would pass its limit on steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.ir.instructions import WHILE_TICKS
from poseidon_lab.ir.routines import DECLINED, DONE
from poseidon_lab.products.routines.base import ProductRoutine
from poseidon_lab.products.routines.execution import Execution


@dataclass(eq=False)
class SamplingProduct(ProductRoutine):
    """A `SamplingRoutine` that computes a large product by NumPy."""

    # This bounds the steps that the skipped loops would have taken, over all calls so far.
    steps_saved: int = 0

    def run(self, arguments: Sequence[Any]) -> int:
        """Compute a large product and add to `steps_saved`. Decline anything else, so that the loops run."""
        execution = Execution.of(self.nest, arguments)
        plan = execution.plan
        if not plan or not plan.is_large:
            return DECLINED
        # No pass of a loop spends more steps than one of a while loop, and each pass visits a block.
        self.steps_saved += WHILE_TICKS * sum(plan.block_visits.values())
        execution.compute(plan.gemm, np.matmul)
        return DONE
