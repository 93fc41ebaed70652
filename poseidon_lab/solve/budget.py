"""How `explore` divides a time budget among its stages."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# The share of the budget by which each stage ends. Scoring has the rest.
SAMPLED_ONCE, SAMPLED, PROFILED, SEARCHED = 0.15, 0.3, 0.45, 0.65
# A study is of little use without points, so the stages before the search take a smaller budget for this one.
_LEAST_SECONDS_TO_PREPARE = 3.0
_LEAST_SECONDS_FOR_A_POINT = 1.5
# Scoring has this long even if the stages before it ran over, or were interrupted.
_LEAST_SECONDS_TO_SCORE = 0.75


class Budget:
    """Deadlines are on the monotonic clock, and infinite without a budget."""

    def __init__(self, seconds: float | None) -> None:
        self._began = time.monotonic()
        self._seconds = seconds or math.inf

    def deadline(self, share: float) -> float:
        seconds = self._seconds if share >= SEARCHED else max(self._seconds, _LEAST_SECONDS_TO_PREPARE)
        return self._began + share * seconds

    def deadline_for_first_point(self) -> float:
        return max(self.deadline(SEARCHED), time.monotonic() + _LEAST_SECONDS_FOR_A_POINT)

    def deadline_for_scoring(self) -> float:
        return max(self._began + self._seconds, time.monotonic() + _LEAST_SECONDS_TO_SCORE)

    def end_soon(self) -> None:
        self._seconds = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For measuring a machine's cost model, which happens once and cannot be cut short."""
        began = time.monotonic()
        yield
        self._began += time.monotonic() - began
