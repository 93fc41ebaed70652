"""Prints a Python function that is called as the original is, and that hands its work to a printed kernel.

It is to printed source what `drop_in` is to the JIT. Where a drop-in hands a call to the original, it raises an error.
The entry point is `wrapper.WrapperPrinter`. `unpacking` prints the way from a call to its inputs, `returning` the way
from the kernel's outputs to the result, and `scope` keeps the names and the helpers that those lines use.
`literals` spells plain data, for these and for a package's Python module.
"""
