"""Runs the original on a copy of a call, for a limited time, and notes which lines it executes."""

import copy
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.patterns import Built, Pattern

Line = tuple[str, int]

# An import or a compilation is not the function's own work, and an exception in its midst would leave it half done.
_UNINTERRUPTED_PACKAGES = ("importlib", "_frozen_importlib", "numba", "llvmlite", "jax")


class OutOfTime(BaseException):
    """Ends the user's function. Like an interrupt, it passes `except Exception`."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """A call of the original that has returned."""

    built: Built
    # These are the copies that it was given for the inputs, as it left them.
    values: Mapping[str, Any]
    result: Any


def copy_of(value: Any) -> Any:
    """Return an input's value in memory of its own. An array keeps its order of axes."""
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    return value if isinstance(value, float | int) else copy.deepcopy(value)


def copied_call(pattern: Pattern, values: Mapping[str, Any]) -> tuple[Built, dict[str, Any]]:
    """Return a call with copies of the inputs' values, and those copies."""
    copies = {one.name: copy_of(values[one.name]) for one in pattern.inputs}
    return pattern.build(lambda one: copies[one.name]), copies


class Tracer:
    """Runs calls of the original until `seconds` are spent in all, and gathers the lines that they execute."""

    def __init__(self, seconds: float) -> None:
        self.lines: set[Line] = set()
        self._seconds_left = seconds
        self._deadline = 0.0
        self._paused_at: float | None = None

    def run(self, pattern: Pattern, values: Mapping[str, Any]) -> Outcome:
        """Call the original quietly on copies of the values. Raise OutOfTime, or whatever the original raises."""
        built, copies = copied_call(pattern, values)
        return Outcome(built, copies, self.call(built.function, built.args, built.kwargs))

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a function quietly, and return its result. Raise OutOfTime, or whatever the function raises."""
        outer_tracer = sys.gettrace()
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            self._deadline = time.monotonic() + self._seconds_left
            sys.settrace(self._on_call)
            try:
                return function(*args, **kwargs)
            finally:
                sys.settrace(outer_tracer)
                self._seconds_left = self._deadline - time.monotonic()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._paused_at is not None:
            return None
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _UNINTERRUPTED_PACKAGES:
            return self._on_line
        self._paused_at = time.monotonic()
        return self._while_paused

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            self.lines.add((frame.f_code.co_filename, frame.f_lineno))
            if time.monotonic() > self._deadline:
                raise OutOfTime
        return self._on_line

    def _while_paused(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return" and self._paused_at is not None:
            self._deadline += time.monotonic() - self._paused_at
            self._paused_at = None
        return self._while_paused
