"""Kernels whose products are raised to a scheme."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.ir import instructions
from poseidon_lab.ir.function import Function, Instr, Operand, calls
from poseidon_lab.ir.types import Array
from poseidon_lab.products.calls import Call
from poseidon_lab.products.multiply import multiply
from poseidon_lab.products.recognition.nests import Plan
from poseidon_lab.products.running import Visit
from poseidon_lab.products.schemes import Scheme
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import runtime as cuda
from poseidon_lab.targets.cuda.arithmetic import added, converted, scaled
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.points import MAX_STEPS, Points


@dataclass(frozen=True)
class Multiplying:
    """A `Call`'s method. Off the device, a GPU's scheme is emulated."""

    scheme: Scheme
    on_device: bool = False

    def __call__(self, visit: Visit) -> bool:
        if plan := visit.plan:
            visit.compute(plan, self._sent if self.on_device else functools.partial(multiply, self.scheme))
        return plan is not None

    def _sent(self, a: Array, b: Array) -> Array:
        xp = checked_cupy()
        return xp.asnumpy(multiply(self.scheme, xp.asarray(a), xp.asarray(b), xp))


class ProductProgram:
    """On a GPU. A kernel that is nothing but a product stays there.

    A thread cannot call a library. So any other kernel runs on the host, and sends each product over.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.xp = checked_cupy()
        first = calls(function)[0].routine
        assert isinstance(first, Call)
        self._whole = first if first.nest.header is None else None
        self.device = cuda.device_name(self.xp) + ", with the CPU around each product" * (not self._whole)
        self._host = CpuProgram(function.map_instructions(_sending_to_device))

    def __reduce__(self) -> tuple[Any, ...]:
        return ProductProgram, (self.function,)

    def _visit(self, points: Points, index: int) -> Visit:
        assert self._whole
        inputs: dict[Operand, Any] = {}
        for param in self.function.params:
            own = points.arrays[param.name][index % len(points.arrays[param.name])]
            inputs[param.value] = own.reshape(-1) if param.rank else own.item()
            inputs.update(zip(param.shape, own.shape))
        return Visit(self._whole.nest, inputs)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        xp, visits = self.xp, [self._visit(points, i) for i in range(points.count) if self._whole]
        plans = [plan for visit in visits if (plan := visit.plan)]
        # CuPy's views cannot step backwards from their first element.
        forwards = all(min(*plan.gemm.a.strides, *plan.gemm.b.strides) >= 0 for plan in plans)
        if self._whole and len(plans) == points.count and forwards:
            for visit, plan in zip(visits, plans):
                _compute_on_device(xp, self._whole.method.scheme, visit, plan)
            return
        arrays = {name: np.ascontiguousarray(self.to_host(a)) for name, a in points.arrays.items()}
        returned = [np.empty(points.count, type_.dtype) for type_ in self.function.results]
        self._host.launch(Points(points.count, arrays), returned, steps)
        buffers = [(points.arrays[p.name], arrays[p.name]) for p in self.function.buffers]
        for target, values in (*zip(results, returned), *buffers):
            target[...] = xp.asarray(values)

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        began = time.perf_counter()
        on_device = cuda.device_seconds(self.xp, lambda: self.launch(points, results))
        return on_device if self._whole else time.perf_counter() - began

    def to_host(self, array: Any) -> Array:
        return self.xp.asnumpy(array)


def _sending_to_device(instr: Instr) -> list[Instr]:
    if not isinstance(instr, instructions.Call) or not isinstance(instr.routine, Call):
        return [instr]
    method = replace(instr.routine.method, on_device=True)
    return [replace(instr, routine=replace(instr.routine, method=method))]


def _compute_on_device(xp: Any, scheme: Scheme, visit: Visit, plan: Plan) -> None:
    """With the roundings of `Visit.compute`."""
    gemm = plan.gemm
    a, b, c = (visit.view(matrix, xp) for matrix in (gemm.a, gemm.b, gemm.c))
    dtype = np.result_type(a.dtype, b.dtype, c.dtype)
    result = multiply(scheme, converted(xp, a, dtype), converted(xp, b, dtype), xp)
    result = scaled(xp, result, visit.number(gemm.alpha))
    if gemm.beta is not None:
        kept = scaled(xp, c, visit.number(gemm.beta))
        result = added(xp, result, converted(xp, kept, dtype))
    c[...] = converted(xp, result, c.dtype)
