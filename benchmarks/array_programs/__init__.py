"""Twenty NumPy programs as people write them, with runners for the lab's baselines and for its picks.

`catalog.PROGRAMS` lists them. `__main__` checks the baselines, and `picks` sets the picks beside NumPy and numba.
Nothing is imported here, since a runner must choose the number of BLAS threads before NumPy loads.
"""
