"""Python, SymPy and FPCore, each to a `Kernel`."""
