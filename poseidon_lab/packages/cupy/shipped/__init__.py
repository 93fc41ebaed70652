"""The files that are the same in every CuPy submodule.

They are copied as text, so they import nothing of the lab. They mirror `targets.cuda`, and a test holds their launches
against that target's.
"""
