"""Compiles functions for a device, runs them, times them, and says what their operations cost there.

The entry point is `registry.target_named`, which returns a `Target`; `cpu` and `cuda` each implement one. A target
compiles a function into a `points.Program`, which runs batches of points. `calling.CompiledKernel` turns a program
into a Python function, and `timing` times it. `costs.CostModel` holds a device's prices, and `host_costs`
measures them on this machine. A target only translates: it never fuses, reassociates or flushes on its own.
"""
