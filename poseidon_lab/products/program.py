"""Runs kernels whose products are raised: a nest of loops is replaced by a call that multiplies by a scheme."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.ir.function import Function, calls
from poseidon_lab.ir.instructions import Call, Instr
from poseidon_lab.ir.nests import with_calls
from poseidon_lab.ir.routines import DECLINED, DONE
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Operand
from poseidon_lab.products.multiply import multiply
from poseidon_lab.products.recognition.gemm import Gemm, Matrix
from poseidon_lab.products.recognition.nests import ProductNest
from poseidon_lab.products.routines.base import ProductRoutine
from poseidon_lab.products.routines.execution import Execution
from poseidon_lab.products.schemes import Scheme
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.arithmetic import added, converted, scaled
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.points import MAX_STEPS, Points, Program


def with_schemes(function: Function, schemes: Mapping[ProductNest, Scheme]) -> Function:
    """Return the function with each of these nests raised to its scheme.

    The loops stay behind the call, and run whenever the nest is no product for that call's integers.
    """
    return with_calls(function, [RaisedProduct(nest, scheme) for nest, scheme in schemes.items()])


@dataclass(eq=False)
class RaisedProduct(ProductRoutine):
    """A routine that computes its nest's product by a scheme, from and to the host's memory."""

    scheme: Scheme
    # Whether the operands are sent to the GPU. If they are not, a GPU's scheme is emulated.
    on_device: bool = False

    def run(self, arguments: Sequence[Any]) -> int:
        execution = Execution.of(self.nest, arguments)
        plan = execution.plan
        if not plan:
            return DECLINED
        execution.compute(plan.gemm, self._multiply)
        return DONE

    def _multiply(self, a: Array, b: Array) -> Array:
        if not self.on_device:
            return multiply(self.scheme, a, b)
        xp = checked_cupy()
        return xp.asnumpy(multiply(self.scheme, xp.asarray(a), xp.asarray(b), xp))

    def cuda_program(self, function: Function) -> Program:
        """Return a GPU program for a function that calls this routine. The CUDA target cannot compile such a call."""
        return ProductProgram(function)


class ProductProgram:
    """A program for a GPU whose products are raised. A kernel that is nothing but a product stays on the device.

    A thread cannot call a library. So any other kernel runs on the host, and sends each product over.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.xp = checked_cupy()
        self.device = runtime.device_name(self.xp)
        self._sole_product = _sole_product(function)
        if not self._sole_product:
            self.device += ", with the CPU around each product"
        self._host_program = CpuProgram(function.map_instructions(_sending_to_device))

    def __reduce__(self) -> tuple[type["ProductProgram"], tuple[Function]]:
        return ProductProgram, (self.function,)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        if not self._launch_on_device(points):
            self._launch_on_host(points, results, steps)

    def _launch_on_device(self, points: Points) -> bool:
        """Compute the product at every point in the device's memory, and return True.

        Do nothing and return False unless the whole kernel is a product at every point, with no negative stride in
        A or B.
        """
        if not self._sole_product:
            return False
        products = []
        for index in range(points.count):
            execution = Execution(self._sole_product.nest, self._inputs_at(points, index))
            plan = execution.plan
            # CuPy's views cannot step backwards from their first element.
            if not plan or min(*plan.gemm.a.strides, *plan.gemm.b.strides) < 0:
                return False
            products.append((execution, plan.gemm))
        for execution, gemm in products:
            _compute_on_device(self.xp, self._sole_product.scheme, execution, gemm)
        return True

    def _inputs_at(self, points: Points, index: int) -> dict[Operand, Any]:
        """Return what the parameters and their extents hold at one point. An array is flat, and on the device."""
        inputs: dict[Operand, Any] = {}
        for param in self.function.params:
            column = points.arrays[param.name]
            # An argument that all the points share has one row.
            argument = column[index % len(column)]
            inputs[param.value] = argument.reshape(-1) if param.rank else argument.item()
            inputs.update(zip(param.shape, argument.shape))
        return inputs

    def _launch_on_host(self, points: Points, results: Sequence[Array], steps: int) -> None:
        """Copy the arguments to the host, run the kernel there, and copy its results back."""
        arrays = {name: np.ascontiguousarray(self.to_host(array)) for name, array in points.arrays.items()}
        host_results = [np.empty(points.count, type_.dtype) for type_ in self.function.results]
        self._host_program.launch(Points(points.count, arrays), host_results, steps)
        for result, host_result in zip(results, host_results):
            result[...] = self.xp.asarray(host_result)
        for buffer in self.function.buffers:
            points.arrays[buffer.name][...] = self.xp.asarray(arrays[buffer.name])

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        """Time one launch: by the device's clock if it stays on the device, and otherwise by the host's."""
        began = time.perf_counter()
        on_device = runtime.device_seconds(self.xp, lambda: self.launch(points, results))
        return on_device if self._sole_product else time.perf_counter() - began

    def to_host(self, array: Any) -> Array:
        return self.xp.asnumpy(array)


def _sole_product(function: Function) -> RaisedProduct | None:
    """Return the routine that stands in for the whole function, or None if its routines replace only parts of it."""
    # A call that replaces the whole function is its first.
    routine = calls(function)[0].routine
    if isinstance(routine, RaisedProduct) and routine.nest.is_whole_function:
        return routine
    return None


def _sending_to_device(instr: Instr) -> list[Instr]:
    """Let the call of a raised product send its operands to the GPU. Leave any other instruction as it is."""
    if isinstance(instr, Call) and isinstance(instr.routine, RaisedProduct):
        return [replace(instr, routine=replace(instr.routine, on_device=True))]
    return [instr]


def _compute_on_device(xp: Any, scheme: Scheme, execution: Execution, gemm: Gemm) -> None:
    """Do the nest's work in the device's memory, with the same roundings as `Execution.compute`."""
    a, b, c = (_device_view(xp, execution, matrix) for matrix in (gemm.a, gemm.b, gemm.c))
    dtype = np.result_type(a.dtype, b.dtype, c.dtype)
    result = multiply(scheme, converted(xp, a, dtype), converted(xp, b, dtype), xp)
    result = scaled(xp, result, execution.number(gemm.alpha))
    if gemm.beta is not None:
        scaled_c = scaled(xp, c, execution.number(gemm.beta))
        result = added(xp, result, converted(xp, scaled_c, dtype))
    c[...] = converted(xp, result, c.dtype)


def _device_view(xp: Any, execution: Execution, matrix: Matrix) -> Any:
    """Return a matrix in the device's memory as a CuPy array, without copying it."""
    memory = execution.inputs[matrix.pointer]
    strides = [stride * memory.itemsize for stride in matrix.strides]
    return xp.lib.stride_tricks.as_strided(memory[matrix.offset :], matrix.shape, strides)
