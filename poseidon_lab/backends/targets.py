"""Choosing a back end by name."""

from poseidon_lab.backends.cpu import CpuProgram
from poseidon_lab.backends.gpu.grids import GridProgram
from poseidon_lab.backends.gpu.program import CudaProgram
from poseidon_lab.backends.points import Program
from poseidon_lab.backends.products.program import ProductProgram
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.products.nests import calls


def checked_target(target: str) -> str:
    if target not in ("cpu", "cuda"):
        raise LabError(f"The target must be 'cpu' or 'cuda', not {target!r}.")
    return target


def cpu_program(function: Function, hopeful: Function | None = None) -> Program:
    """`hopeful` is the same function with an `expect` in place of each range guard."""
    program = CpuProgram(function, hopeful=hopeful)
    program.native()
    return program


def gpu_program(function: Function, launch: Launch | None = None, has_product: bool = False) -> Program:
    """`launch` is a CUDA kernel's own. `has_product` says that the kernel's loops multiply matrices."""
    if calls(function):
        return ProductProgram(function)
    if launch or has_product:
        return GridProgram(function, launch)
    return CudaProgram(function)
