"""Runs the lab's functions on a GPU."""
