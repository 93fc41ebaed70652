"""The time of a call on single numbers, beside numba and Python."""
