"""Wiring: explore, and the objects that it returns."""
