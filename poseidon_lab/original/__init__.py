"""Runs the user's own function beside the baseline, so that a kernel that was misread is refused."""
