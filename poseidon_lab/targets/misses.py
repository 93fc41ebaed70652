"""Warns when most points of a call are outside the range that a choice was made for."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from poseidon_lab.errors import warn
from poseidon_lab.ir.types import Array

_PACKAGE = str(Path(__file__).parents[1])


@dataclass(frozen=True)
class MissWarning:
    """Words the warning for one kernel. `ranges` has the explored range of each scalar argument, by its name."""

    kernel_name: str
    ranges: Mapping[str, tuple[float, float]]

    def issue(self, arguments: Mapping[str, Array]) -> None:
        """Warn, given the scalar arguments at some of the points that missed."""
        findings = [self._finding(name, values) for name, values in arguments.items() if name in self.ranges]
        cause = (
            "; ".join(filter(None, findings))
            or "they are outside the choice's valid_on, or have no finite result"
        )
        warn(
            f"Most points of a call of {self.kernel_name} missed the choice's guards: {cause}. Such points are "
            f"computed as written, which is slower. {self.advice()} This choice does not warn again.",
            stacklevel=_depth_in_the_lab(),
        )

    def advice(self) -> str:
        return "For full speed, explore again with inputs like these."

    def _finding(self, name: str, values: Array) -> str:
        """Say how an argument leaves its range, or return an empty string if it does not."""
        lo, hi = self.ranges[name]
        outside = values[~((values >= lo) & (values <= hi))]
        if not outside.size:
            return ""
        farthest = outside[np.argmax(np.abs(outside - (lo / 2 + hi / 2)))]
        explored = f"at {lo:.6g}" if lo == hi else f"from {lo:.6g} to {hi:.6g}"
        return f"{name} is {farthest:.6g}, and was explored {explored}"


def _depth_in_the_lab() -> int:
    """Count the frames from the caller's up to the first one of the user's code."""
    frame = inspect.currentframe()
    depth = 0
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        depth += 1
    return depth
