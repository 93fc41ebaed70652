"""Loops that were written after the tuning, and are reported apart."""

LOOPS = []
