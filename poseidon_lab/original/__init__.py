"""Runs the user's own function, the original, beside the baseline, so that a kernel that was misread is refused.

The entry point is `check.check_against_original`. `points` chooses where to compare. `python` calls a Python
function there, and `native` runs compiled C or C++ in a child process, and both give `answers.Answers`.
`agreement` then decides whether rounding explains the differences.
"""
