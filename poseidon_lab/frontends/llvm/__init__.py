"""The front end for LLVM IR and, through clang, for C, C++ and CUDA. Its entry point is `load_compiled`.

A file passes through these stages, which `loader` runs in order:

1. `clang` compiles source code to IR, and `llvm_passes` verifies the IR and prints it in LLVM's own layout.
2. `module` and `syntax` parse that text, since llvmlite has no accessors for flags or predicates.
3. `selection` finds the kernel, and `canonical` makes the second form of it that Poseidon would see.
4. `importer` translates both forms to the lab's IR. `inliner` walks the blocks, `instructions` and `calls`
   translate each line, `integers` models LLVM's integers, and `memory` models its pointers.
5. `driver` wraps the IR as clang wrote it, so that the original can be run beside the translation.
"""

from poseidon_lab.frontends.llvm.loader import (
    SUFFIXES,
    load_compiled,
    other_reading_of_loops,
    readings_of_format_1,
)

__all__ = ["SUFFIXES", "load_compiled", "other_reading_of_loops", "readings_of_format_1"]
