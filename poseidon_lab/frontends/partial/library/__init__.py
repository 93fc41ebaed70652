"""What the functions of NumPy, SciPy and the standard library mean on run-time values. See `table`."""
