"""`poseidon-lab doctor` checks this installation by running it.

The entry point is `report.report`. It runs each check of `host` and `gpu` in a process of its own, and prints a
line for it. A check compares a small computation with an independent one, such as NumPy's, so it finds a part
that gives wrong results as well as one that is absent.
"""
