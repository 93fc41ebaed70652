"""The errors and warnings that a user can cause."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# While a thread collects its warnings, this holds the list that they go to.
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class LabError(Exception):
    """The base of every error that a user can cause. Its message says what is wrong, where, and what to do.

    >>> try:
    ...     lab.explore(root, {"b": (1, 100)})
    ... except lab.LabError as error:
    ...     print(error)
    The input for k is missing. Give one, such as {'k': (0, 1)}.
    """

    # If the error refuses a Python function that was read without example calls, this is that function.
    function: Any = None
    # If it refuses a file of several kernels of which none was named, these are their names.
    titles: Sequence[str] = ()


def refusal_of(function: Any, message: str) -> LabError:
    """Return the error that refuses a Python function which was read without example calls."""
    error = LabError(message)
    error.function = function
    return error


class SourceError(LabError):
    """A fault in the user's source text. IPython shows it without a traceback, which would only hide the message."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows in place of a traceback."""
        return [f"LabError: {self}"]


class LabWarning(UserWarning):
    """A warning that a result is usable, but only under a condition that the message names.

    Python's filters apply to it, so a script can have it raised as an error:

    >>> import warnings
    >>> scant = lab.explore(root, {"b": np.linspace(1, 100, 5), "k": 2.0})
    >>> with warnings.catch_warnings(action="error", category=lab.LabWarning):
    ...     scant.pick(tau=1e-6)
    Traceback (most recent call last):
    poseidon_lab.errors.LabWarning: The error rests on only 4 points, and may be anywhere from ...
    """


def warn(message: str, stacklevel: int) -> None:
    """Issue a LabWarning, or inside `collected_warnings`, append the message to that block's list.

    `stacklevel` counts from the caller, as it does for `warnings.warn`.
    """
    collected = _collected.get()
    if collected is None:
        warnings.warn(message, LabWarning, stacklevel=stacklevel + 1)
    else:
        collected.append(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yield a list that gathers this thread's LabWarnings, which are then not issued.

    `warnings.catch_warnings` would gather the warnings of every thread.
    """
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)
