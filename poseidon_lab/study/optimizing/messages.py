"""Tells the user what a decorated function is doing.

The messages go to standard error and are no warnings, since a filter may turn a warning into a failure of the call.
"""

import atexit
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from poseidon_lab.errors import LabError, collected_warnings

# Reading a function, or loading its drop-in, mostly takes well under this many seconds, and is then not announced.
_SECONDS_UNANNOUNCED = 3.0
# This is by process, since a forked one inherits its parent's.
_last_words: dict[int, dict[str, Callable[[], None]]] = {}


def say(message: str) -> None:
    # A program may have closed its standard error, or have none.
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"poseidon-lab: {message}\n")
        sys.stderr.flush()


@contextmanager
def said_if_slow(message: str) -> Iterator[None]:
    """Say the message if the block is still running after a few seconds. An empty one is never said."""
    if not message:
        yield
        return
    timer = threading.Timer(_SECONDS_UNANNOUNCED, say, [message])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextmanager
def warnings_said() -> Iterator[None]:
    """Say the block's LabWarnings in place of issuing them."""
    with collected_warnings() as warnings:
        yield
    for warning in warnings:
        say(warning)


def described(error: Exception) -> str:
    """Return sentences on an error that the lab has raised."""
    if isinstance(error, LabError):
        return str(error)
    return f"The lab failed with {type(error).__name__}: {error}."


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def before_the_end(name: str, speak: Callable[[], None]) -> None:
    """Have `speak` called when this process ends. It takes the place of any that was given under this name."""
    process = os.getpid()
    if process not in _last_words:
        if multiprocessing.parent_process() is None:
            atexit.register(_speak_last_words)
        else:
            # A worker of multiprocessing ends without running what atexit holds.
            multiprocessing.util.Finalize(None, _speak_last_words, exitpriority=0)
    _last_words.setdefault(process, {})[name] = speak


def _speak_last_words() -> None:
    for speak in _last_words.pop(os.getpid(), {}).values():
        speak()
