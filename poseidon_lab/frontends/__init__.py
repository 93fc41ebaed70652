"""The front ends, which turn each source language into a `Kernel`.

The entry points are `loading.kernel` and `loading.load`, which the user knows as `lab.kernel` and `lab.load`. They
tell the languages apart, and hand the source to `python`, `fpcore`, `symbolic` (SymPy) or `llvm` (LLVM IR, and C,
C++ and CUDA through clang). `formula` reads a single expression, such as a rewrite that a user types.
"""
