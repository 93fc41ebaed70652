"""Choosing a back end by name."""

from poseidon_lab.backends.cpu import CpuProgram
from poseidon_lab.backends.cuda import CudaProgram
from poseidon_lab.backends.points import Program
from poseidon_lab.backends.products.program import ProductProgram
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.products.nests import calls


def checked_target(target: str) -> str:
    if target not in ("cpu", "cuda"):
        raise LabError(f"The target must be 'cpu' or 'cuda', not {target!r}.")
    return target


def compile_for(target: str, function: Function, hopeful: Function | None = None) -> Program:
    """`hopeful` is the same function with an `expect` in place of each range guard."""
    if checked_target(target) == "cuda":
        return ProductProgram(function) if calls(function) else CudaProgram(function)
    program = CpuProgram(function, hopeful=hopeful)
    program.native()
    return program
