"""Writes the submodule `NAME.cuda` of a package, which launches the CUDA target's kernels and needs only CuPy.

The entry point is `submodule.cuda_submodule`. `plan` describes, as plain data and CUDA text, all that `targets.cuda`
might launch for a function. The files in `shipped` follow that plan at run time.
"""
