"""The CPU and GPU compilers, the source printers and the cost model."""
