"""The errors and warnings that a user can cause."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class LabError(Exception):
    """Base of every error that a user can cause. Its message says what, where, and what to do."""


class LabWarning(UserWarning):
    """The result is usable, but only under a condition that the message names."""


def warn(message: str, stacklevel: int) -> None:
    """Issue a LabWarning, unless this thread collects them. `stacklevel` is that of `warnings.warn`."""
    collected = _collected.get()
    if collected is None:
        warnings.warn(message, LabWarning, stacklevel=stacklevel + 1)
    else:
        collected.append(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The lab's warnings in this thread. `warnings.catch_warnings` would take those of every thread."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)
