"""Loops over arrays in C, as the lab compiles them and as gcc does with -Ofast.

`tuning.py` has the loops that the lab was tuned on, and `held_out.py` those that were written afterwards.
"""
