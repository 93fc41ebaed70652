"""A large product on the profiler's tape: a row for each element of its result, and none for its multiply-adds.

Adjoints pass back through C = alpha A B + beta C as two more products: A gains alpha C' B^T, and B gains
alpha A^T C', where C' holds the result's adjoints. See Giles, "Collected matrix derivative results for forward and
reverse mode algorithmic differentiation" (2008).

A value's shadow is the number of the tape's row that produced it, or 0 if none did. The shadows of a product's
inputs are its parents. `sweep` is the profiler's reverse pass, and not a precision candidate.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poseidon_lab.ir.routines import DECLINED, DONE
from poseidon_lab.ir.types import I64, Array
from poseidon_lab.ir.values import Operand
from poseidon_lab.products.recognition.gemm import Matrix
from poseidon_lab.products.recognition.nests import Plan
from poseidon_lab.products.recognition.sums import Scale
from poseidon_lab.products.routines.base import ProductRoutine
from poseidon_lab.products.routines.dot_products import DotProductSample, Operands
from poseidon_lab.products.routines.execution import Execution, view_at_address
from poseidon_lab.profiling import instrument, sweep
from poseidon_lab.profiling.routines import TapedCall

# The row of an element of the result has this in place of an operation's index.
_NO_OPERATION = -1


@dataclass(eq=False)
class TapingProduct(ProductRoutine):
    """A `TapingRoutine` that computes a large product by NumPy, and notes what the reverse pass will need."""

    _tape: Array = field(default_factory=lambda: np.empty(0), init=False)
    _calls: list[TapedCall] = field(default_factory=list, init=False)

    def start_tape(self, rows: Array, calls: list[TapedCall]) -> None:
        self._tape = rows
        self._calls = calls

    def run(self, arguments: Sequence[Any]) -> int:
        """Compute a large product, and take a row of the tape for each element of C. Decline anything else.

        The arguments are the nest's inputs, then their shadows, and last the address of the tape's next free row.
        """
        execution = Execution.of(self.nest, arguments)
        plan = execution.plan
        if not plan or not plan.is_large:
            return DECLINED
        *input_shadows, cursor_address = arguments[len(self.nest.inputs) :]
        cursor = ctypes.c_int64.from_address(cursor_address)
        m, n = plan.gemm.c.shape
        rows = slice(cursor.value, cursor.value + m * n)
        # If the rows pass the tape's end, the check that follows the call stops the kernel.
        cursor.value = rows.stop
        if rows.stop <= len(self._tape):
            self._compute_and_tape(execution, plan, rows, shadows=dict(zip(self.nest.inputs, input_shadows)))
        return DONE

    def _compute_and_tape(
        self, execution: Execution, plan: Plan, rows: slice, shadows: Mapping[Operand, int]
    ) -> None:
        """Note the operands and where they came from, compute the product, and make `rows` its elements' shadows.

        In `shadows`, a scalar input has its row of the tape, and an array has the address of an array of rows.
        """
        gemm = plan.gemm
        operands = Operands(*(np.array(execution.view(matrix), float) for matrix in (gemm.a, gemm.b, gemm.c)))
        taped = TapedProduct(
            execution=execution,
            plan=plan,
            rows=rows,
            operands=operands,
            a_parents=_copied_shadows(gemm.a, shadows),
            b_parents=_copied_shadows(gemm.b, shadows),
            c_parents=_copied_shadows(gemm.c, shadows),
            scalar_parents=shadows,
        )
        execution.compute(gemm, np.matmul)
        self._tape[rows, instrument.OPERATION] = _NO_OPERATION
        result_shadows = view_at_address(shadows[gemm.c.pointer], I64.dtype, gemm.c)
        result_shadows[...] = np.arange(rows.start, rows.stop).reshape(gemm.c.shape)
        self._calls.append(taped)


def _copied_shadows(matrix: Matrix, shadows: Mapping[Operand, int]) -> Array | None:
    """Return the rows that made a matrix's elements, or None if the kernel never writes its array."""
    address = shadows[matrix.pointer]
    if not address:
        return None
    return view_at_address(address, I64.dtype, matrix).copy()


@dataclass(frozen=True, eq=False)
class TapedProduct:
    """One execution of a product, as a `TapedCall`."""

    execution: Execution
    plan: Plan
    rows: slice
    operands: Operands
    # The rows of the tape that made the elements of A, B and the old C, and those that made the scalar inputs.
    a_parents: Array | None
    b_parents: Array | None
    c_parents: Array | None
    scalar_parents: Mapping[Operand, int]

    @property
    def block_visits(self) -> Mapping[int, int]:
        return self.plan.block_visits

    def sample(self, adjoints: Array, rng: np.random.Generator) -> DotProductSample:
        return DotProductSample(self.execution, self.plan, self.operands, adjoints[self.rows], rng)

    def pull_back(self, adjoints: Array) -> None:
        for kind in (sweep.PLAIN, sweep.RELATIVE):
            self._pull_back_one_kind(adjoints[:, kind])

    def _pull_back_one_kind(self, adjoints: Array) -> None:
        """Apply the chain rule to A, B, the old C, and the factors of alpha and beta. `adjoints` has one per row."""
        gemm = self.plan.gemm
        a, b, old_c = self.operands
        of_result = adjoints[self.rows].reshape(old_c.shape)
        alpha = self.execution.number(gemm.alpha)
        if self.a_parents is not None:
            np.add.at(adjoints, self.a_parents, alpha * of_result @ b.T)
        if self.b_parents is not None:
            np.add.at(adjoints, self.b_parents, alpha * a.T @ of_result)
        if self.c_parents is not None and gemm.beta:
            np.add.at(adjoints, self.c_parents, self.execution.number(gemm.beta) * of_result)
        if self._has_parents(gemm.alpha):
            self._pull_back_to_factors(gemm.alpha, float(np.vdot(of_result, a @ b)), adjoints)
        if gemm.beta and self._has_parents(gemm.beta):
            self._pull_back_to_factors(gemm.beta, float(np.vdot(of_result, old_c)), adjoints)

    def _has_parents(self, scale: Scale) -> bool:
        """Say whether an operation on the tape made one of the scale's factors."""
        return any(self.scalar_parents.get(factor) for factor in scale.factors)

    def _pull_back_to_factors(self, scale: Scale, scale_adjoint: float, adjoints: Array) -> None:
        """Add to the adjoint of each factor of a scale `scale_adjoint` times the product of the other factors."""
        for position, factor in enumerate(scale.factors):
            if parent := self.scalar_parents.get(factor):
                others = replace(scale, factors=scale.factors[:position] + scale.factors[position + 1 :])
                adjoints[parent] += self.execution.number(others) * scale_adjoint
