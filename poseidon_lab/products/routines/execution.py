"""One execution of a nest: its plan, and its matrices as arrays in the running kernel's memory."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Table
from poseidon_lab.ir.types import Array, Type
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.gemm import Gemm, Matrix
from poseidon_lab.products.recognition.nests import Plan, ProductNest
from poseidon_lab.products.recognition.sums import Scale


@dataclass(frozen=True, eq=False)
class Execution:
    """A nest, and what its inputs hold as it is about to run."""

    nest: ProductNest
    # A pointer is an address on the host, a flat array on a device, or a flat list over the reals.
    inputs: Mapping[Operand, Any]

    @classmethod
    def of(cls, nest: ProductNest, arguments: Sequence[Any]) -> "Execution":
        """Make an execution from a routine's arguments, which start with the nest's inputs."""
        return cls(nest, dict(zip(nest.inputs, arguments)))

    @property
    def verdict(self) -> Plan | NotAProduct:
        """The plan for this execution's integers, or the reason why there is none."""
        return self.nest.plan(tuple(int(self.inputs[value]) for value in self.nest.integer_inputs))

    @property
    def plan(self) -> Plan | None:
        """The product that the nest computes for this execution's integers, or None if it computes none."""
        verdict = self.verdict
        return verdict if isinstance(verdict, Plan) else None

    def view(self, matrix: Matrix) -> Array:
        """Return a matrix in the host's memory as an array, without copying it."""
        element_type = _element_type(self.nest.function, matrix.pointer)
        return view_at_address(self.inputs[matrix.pointer], element_type.dtype, matrix)

    def number(self, scale: Scale) -> float:
        """Return the value of alpha or beta, or of a part of one."""
        sign = -1.0 if scale.negative else 1.0
        factors = [
            factor.value if isinstance(factor, Const) else self.inputs[factor] for factor in scale.factors
        ]
        return float(np.prod([sign, *factors]))

    def compute(self, gemm: Gemm, multiply: Callable[[Array, Array], Array]) -> None:
        """Store alpha A B + beta C into C, in the host's memory.

        `multiply` computes A B, and gets A and B in the widest of the three matrices' formats.
        """
        a, b, c = (self.view(matrix) for matrix in (gemm.a, gemm.b, gemm.c))
        dtype = np.result_type(a.dtype, b.dtype, c.dtype)
        with np.errstate(all="ignore"):
            result = multiply(a.astype(dtype, copy=False), b.astype(dtype, copy=False))
            alpha = self.number(gemm.alpha)
            if alpha != 1:
                result *= alpha
            if gemm.beta is not None:
                beta = self.number(gemm.beta)
                result += c if beta == 1 else beta * c
            c[...] = result


def view_at_address(address: int, dtype: np.dtype[Any], matrix: Matrix) -> Array:
    """Return a writable view of a matrix within the array that starts at `address`."""
    span = matrix.span
    size = dtype.itemsize
    memory = (ctypes.c_char * (len(span) * size)).from_address(address + span.start * size)
    offset = (matrix.offset - span.start) * size
    strides = [stride * size for stride in matrix.strides]
    return np.ndarray(matrix.shape, dtype, memoryview(memory), offset, strides)


def _element_type(function: Function, pointer: Value) -> Type:
    """Return the type of the elements of an argument, a local array or a table."""
    for param in function.params:
        if param.value == pointer:
            return param.type
    array = function.definition[pointer]
    assert isinstance(array, Alloca | Table)
    return array.element_type
