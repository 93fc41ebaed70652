"""Writes LLVM IR that runs many points at once, one in each lane. LLVM maps it to AVX2, AVX-512 or NEON.

The entry point is `module.simd_module`. The method is that of Karrenberg and Hack, "Whole-Function
Vectorization" (2011): the blocks run one after another, each under a mask of the lanes that reach it, and a loop
repeats while any lane goes round. Values that are the same in all lanes stay scalars. A lane whose `expect` or
`check` fails is run again alone by the scalar code, which also reports any error.
"""
