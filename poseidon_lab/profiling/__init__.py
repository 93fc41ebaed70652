"""Ranges, counts and adjoints, from a compiled and instrumented run."""
