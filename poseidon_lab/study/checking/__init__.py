"""`lab.check`: holds a kernel's error on given inputs to a limit. Nothing is searched.

The entry point is `check.check`. `subjects` turns its arguments into what is to be run and where, `python_code` runs a
Python function at many points, `measuring` gets the figures, and `report` has the result and its text.
"""
