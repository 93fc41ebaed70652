"""Functions that were written after the tuning, in the form that `tuning` has."""

KERNELS = []
