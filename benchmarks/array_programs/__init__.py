"""Twenty NumPy programs as people write them, and a runner that sets the lab's baseline beside each.

`catalog.PROGRAMS` lists them. Nothing is imported here, since the runner must choose the number of BLAS
threads before NumPy loads.
"""
