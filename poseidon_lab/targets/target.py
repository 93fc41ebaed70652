"""Choosing a back end by name."""

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.products.program import ProductProgram
from poseidon_lab.products.recognition.nests import calls
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda.grids import GridProgram
from poseidon_lab.targets.cuda.program import CudaProgram
from poseidon_lab.targets.points import Program


def checked_target(target: str) -> str:
    if target not in ("cpu", "cuda"):
        raise LabError(f"The target must be 'cpu' or 'cuda', not {target!r}.")
    return target


def cpu_program(function: Function, speculative: Function | None = None) -> Program:
    """`speculative` is the same function with an `expect` in place of each range guard."""
    program = CpuProgram(function, speculative=speculative)
    program.native()
    return program


def gpu_program(function: Function, launch: Launch | None = None, has_product: bool = False) -> Program:
    """`launch` is a CUDA kernel's own. `has_product` says that the kernel's loops multiply matrices."""
    if calls(function):
        return ProductProgram(function)
    if launch or has_product:
        return GridProgram(function, launch)
    return CudaProgram(function)
