"""Chooses the programs that a library holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from poseidon_lab.calls.launching import Version, program_for_calls
from poseidon_lab.errors import LabError
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, calls
from poseidon_lab.ir.routines import ExactArithmetic, ExactRun
from poseidon_lab.ir.values import Operand, integer
from poseidon_lab.targets import simd
from poseidon_lab.targets.cpu.parallel.dividing import Divider
from poseidon_lab.targets.cpu.program import CpuProgram


@dataclass(frozen=True, eq=False)
class Programs:
    program: CpuProgram
    # The program is compiled once for each of these sets of scalars that all points share. The last one is empty.
    shared_sets: Sequence[frozenset[str]]
    # This has the kernel with its loops divided among threads, if any can be.
    divider: Divider | None
    may_stop_after_a_write: bool

    @property
    def function(self) -> Function:
        return self.program.function


@dataclass(frozen=True, eq=False)
class PoolRoutine:
    """Has the library's threads run a piece of a loop. Without a piece, it asks how many threads there are."""

    piece: Function | None

    def run(self, arguments: Sequence[Any]) -> int:
        raise AssertionError("Only a library calls it.")

    def run_exactly(self, arithmetic: ExactArithmetic, arguments: Sequence[Any]) -> ExactRun:
        raise AssertionError("Only a library calls it.")


class _LibraryPool:
    def emit_threads(self, builder: Builder) -> Operand:
        # A routine takes at least one word.
        return builder.call(PoolRoutine(None), integer(0))

    def routine_for(self, piece: Function) -> PoolRoutine:
        return PoolRoutine(piece)


def programs_of(version: Version, shared_sets: Sequence[frozenset[str]]) -> Programs:
    """Return the programs that the drop-in would run, for one thread and for several."""
    function = version.function
    if calls(function):
        raise LabError(
            f"This choice hands a matrix product of {function.name} to a routine that is written in Python, so it "
            "cannot be packaged. Pick a choice that leaves the product in the kernel, or use choice.source()."
        )
    scalars = frozenset(param.name for param in function.params if not param.rank)
    is_one_point = not scalars or any(scalars <= shared for shared in shared_sets)
    program, may_stop_after_a_write = program_for_calls(version, is_one_point=is_one_point)
    # Where all scalars are shared, a call has one point or does its work in arrays, and gains nothing from knowing it.
    useful = {shared & scalars for shared in shared_sets} - {scalars, frozenset()}
    largest_first = sorted(useful, key=lambda shared: (-len(shared), sorted(shared)))
    divider = None
    if program.may_run_long and not simd.has_elementwise_shape(function):
        divider = Divider(program, _LibraryPool())
    if divider and not divider.has_pieces:
        divider = None
    return Programs(program, [*largest_first, frozenset()], divider, may_stop_after_a_write)
