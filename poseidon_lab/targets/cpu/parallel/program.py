"""A program whose loops are divided among threads."""

from collections.abc import Sequence

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Operand, integer
from poseidon_lab.targets.cpu.callbacks import NativeRoutine
from poseidon_lab.targets.cpu.jit import NativeModule
from poseidon_lab.targets.cpu.parallel.dividing import Divider, as_it_is
from poseidon_lab.targets.cpu.parallel.pieces import glue_text
from poseidon_lab.targets.cpu.parallel.pool import share_address
from poseidon_lab.targets.cpu.program import CpuProgram, Variant
from poseidon_lab.targets.points import MAX_STEPS, Points


def with_threads(program: CpuProgram, threads: int) -> CpuProgram:
    """Return a program that divides each point's loops among threads, or the same one if none can be divided."""
    if threads == 1 or not program.may_run_long:
        return program
    pool = _JitPool(threads)
    divider = Divider(program, pool)
    return ThreadedProgram(program, divider, pool) if divider.has_pieces else program


class _JitPool:
    """Compiles each piece, and has this process's native threads run it."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        # These hold the code that the divided function calls.
        self.modules: list[NativeModule] = []

    def emit_threads(self, builder: Builder) -> Operand:
        return integer(self._threads)

    def routine_for(self, piece: Function) -> NativeRoutine:
        code = as_it_is(piece).native().module
        text = glue_text(piece, _pointer(code.address("run")), _pointer(share_address()), self._threads)
        glue = NativeModule(text, optimize=False)
        self.modules += [code, glue]
        return NativeRoutine(glue.address("divide"))


def _pointer(address: int) -> str:
    return f"inttoptr (i64 {address} to ptr)"


class ThreadedProgram(CpuProgram):
    """A program that runs its points one after another, with the code of the divided function."""

    def __init__(self, program: CpuProgram, divider: Divider, pool: _JitPool) -> None:
        super().__init__(program.function)
        self.is_simd = False
        self.may_run_long = True
        self.stops = divider.stops
        self._modules = pool.modules
        self._divided = as_it_is(divider.function)

    def native(self, uniform: frozenset[str] = frozenset(), *, scalar: bool = False) -> Variant:
        return self._divided.native(uniform, scalar=True)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        super().launch(points, results, steps)
