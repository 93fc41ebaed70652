"""Prints functions that numba compiles to the JIT's bits. `calls.printing.numba_source` makes a module of them.

`printer` prints one function, and `support` keeps the helpers that it calls. `usual` and `blocks` make versions of a
function and of a loop that have no rare path, which LLVM can vectorize.
"""
