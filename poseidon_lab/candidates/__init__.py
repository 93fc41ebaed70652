"""Alternatives for parts of a kernel, proposed through one interface."""
