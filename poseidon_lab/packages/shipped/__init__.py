"""The files that are the same in every package.

They are copied as text, so they import nothing of the lab, and need only NumPy. `_binding.pyi` describes the module
that `binding.c` builds.
"""
