"""The C library of a choice, which C, C++ and Fortran call, and on which the package's Python module is built.

The entry point is `c_library`. The library has the very code that the JIT runs:

    programs      which of the JIT's programs the library holds, and what their statuses mean
    linking       their LLVM modules for one instruction set, optimized and linked into one, ready for translation
    interface     the header and the Fortran module
    source        the C file, which describes the kernel in tables, and defines what the header declares
    runtime/      C that is the same in every library: the threads, and the loop over strided points
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from poseidon_lab.calls.launching import Version
from poseidon_lab.emit.notes import Notes
from poseidon_lab.ir.function import Function
from poseidon_lab.packages.library.interface import Interface, library_name
from poseidon_lab.packages.library.linking import INSTRUCTION_SETS, linked_module
from poseidon_lab.packages.library.programs import programs_of
from poseidon_lab.packages.library.source import c_file
from poseidon_lab.packages.translation import translate


@dataclass(frozen=True, eq=False)
class Library:
    # This has each file's text, by its name.
    files: Mapping[str, str]
    # The names of the files, and of all that the header declares, begin with this.
    prefix: str
    function: Function
    may_stop_after_a_write: bool


def c_library(
    version: Version,
    name: str,
    shared_sets: Sequence[frozenset[str]],
    notes: Notes,
    *,
    needs_zeros: bool = True,
) -> Library:
    """Write the library. For each of `shared_sets`, it has code for calls whose points all share those scalars.

    `needs_zeros` says that the kernel may count on the arrays that it makes to start as zeros.
    """
    prefix = library_name(name)
    programs = programs_of(version, shared_sets)
    interface = Interface(programs.function, prefix)
    files = {
        f"{prefix}.h": interface.header(notes),
        f"{prefix}.c": c_file(interface, programs, needs_zeros=needs_zeros),
        f"{prefix}.f90": interface.fortran_module(),
    }
    for part in ("threads", "points"):
        runtime = resources.files(__name__) / "runtime" / f"{part}.inc"
        files[f"{prefix}_{part}.inc"] = runtime.read_text(encoding="utf-8")
    for each in INSTRUCTION_SETS:
        module = linked_module(programs, each)
        files[f"{prefix}_{each.name}.inc"] = translate(
            module, prefix=each.prefix, vector_bits=each.vector_bits
        )
    return Library(files, prefix, programs.function, programs.may_stop_after_a_write)
