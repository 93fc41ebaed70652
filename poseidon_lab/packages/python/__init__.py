"""Writes the Python module of a package, whose function checks its arguments, runs the kernel and builds the result.

Enter at `module.python_module`. The text that is written calls the modules of `packages.shipped`.
"""
