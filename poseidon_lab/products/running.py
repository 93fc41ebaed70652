"""What a `product` instruction does when compiled code reaches it."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.ir.function import Const, Operand
from poseidon_lab.ir.types import Array
from poseidon_lab.products.recognition.fit import Matrix
from poseidon_lab.products.recognition.nests import Nest, Plan
from poseidon_lab.products.recognition.sums import Scale


@dataclass(frozen=True, eq=False)
class Visit:
    """One execution of a nest. A `Call`'s method takes it, and says whether it has done the nest's work."""

    nest: Nest
    # What the nest's inputs hold. A pointer is an address on the host, or a flat array on a device.
    inputs: Mapping[Operand, Any]
    # The instruction's further operands.
    extra: Sequence[Any] = ()

    @property
    def verdict(self) -> Any:
        """A `Plan`, or the `Miss` that says why there is none."""
        return self.nest.plan(self.nest.integers([self.inputs[value] for value in self.nest.inputs]))

    @property
    def plan(self) -> Plan | None:
        return verdict if isinstance(verdict := self.verdict, Plan) else None

    def view(self, matrix: Matrix, xp: Any = np) -> Any:
        memory = self.inputs[matrix.pointer]
        if isinstance(memory, int):
            return at_address(memory, self.nest.element_type(matrix.pointer).dtype, matrix)
        strides = [stride * memory.itemsize for stride in matrix.strides]
        return xp.lib.stride_tricks.as_strided(memory[matrix.offset :], matrix.shape, strides)

    def number(self, scale: Scale) -> float:
        factors = (own.value if isinstance(own, Const) else self.inputs[own] for own in scale.factors)
        return float(np.prod([-1.0 if scale.negative else 1.0, *factors]))

    def compute(self, plan: Plan, multiply: Callable[[Any, Any], Any]) -> None:
        """On the host."""
        gemm = plan.gemm
        a, b, c = (self.view(matrix) for matrix in (gemm.a, gemm.b, gemm.c))
        with np.errstate(all="ignore"):
            dtype = np.result_type(a.dtype, b.dtype, c.dtype)
            result = multiply(a.astype(dtype, copy=False), b.astype(dtype, copy=False))
            if (alpha := self.number(gemm.alpha)) != 1:
                result *= alpha
            if gemm.beta is not None:
                result += c if (beta := self.number(gemm.beta)) == 1 else beta * c
            c[...] = result


def at_address(address: int, dtype: np.dtype[Any], matrix: Matrix) -> Array:
    span, size = matrix.span, dtype.itemsize
    memory = (ctypes.c_char * (len(span) * size)).from_address(address + span.start * size)
    strides = [stride * size for stride in matrix.strides]
    return np.ndarray(matrix.shape, dtype, memoryview(memory), (matrix.offset - span.start) * size, strides)
