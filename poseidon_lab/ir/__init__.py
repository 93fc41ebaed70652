"""Formats, the operator table, kernels, expressions, and pure passes over them."""
