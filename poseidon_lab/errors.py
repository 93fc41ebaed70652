"""The errors and warnings that a user can cause."""


class LabError(Exception):
    """Base of every error that a user can cause. Its message says what, where, and what to do."""


class LabWarning(UserWarning):
    """The result is usable, but only under a condition that the message names."""
