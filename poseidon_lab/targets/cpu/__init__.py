"""Runs the lab's functions on the CPU.

The entry point is `target.CpuTarget`. It makes a `program.CpuProgram`, which has a function printed as LLVM text,
as a scalar loop over the points or as SIMD code (`vectorizer`), and compiled with llvmlite (`jit`).
`parallel` divides a point's loops among threads, and `entries` makes a call from Python cheap.
"""
