"""Kernels on points beside gcc's fast-math with libmvec, in binary64 and in binary32, on one core.

`tuning.KERNELS` and `held_out.KERNELS` each map a Python function to the range of each of its arguments.
"""
