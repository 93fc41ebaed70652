"""Exact values and error measures."""
