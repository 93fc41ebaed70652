"""What the functions of NumPy, SciPy and the standard library mean on run-time values.

`table` has the entries, and `names` finds a function's. The other modules hold definitions, which are plain Python that
the partial evaluator reads. Those that must emit IR themselves are in `partial.primitives`.
"""
