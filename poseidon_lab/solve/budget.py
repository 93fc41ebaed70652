"""How `explore` divides a time budget among its stages."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Each of these is the share of the budget by which a stage ends. Scoring has the rest, which is the most, since
# it compiles every choice that it tries.
SAMPLED_ONCE = 0.15  # The search has its points.
SAMPLED = 0.3  # The scoring has its points too.
PROFILED = 0.45
SEARCHED = 0.65
# A study is of little use without points, so the stages before the search treat any smaller budget as this one.
_LEAST_SECONDS_TO_PREPARE = 3.0
# For the same reason the first exact value has this long, however late it starts.
_LEAST_SECONDS_FOR_A_POINT = 1.5
# Scoring has this long even if the stages before it ran over, or were interrupted.
_LEAST_SECONDS_TO_SCORE = 0.75


class Budget:
    """A time budget that starts to run when it is made.

    Its deadlines are on the monotonic clock. With `seconds=None` they are all infinite.
    """

    def __init__(self, seconds: float | None) -> None:
        self._began = time.monotonic()
        self._seconds = seconds or math.inf

    def deadline(self, share: float) -> float:
        """Return when the stage must end that has this share of the budget, such as `PROFILED`."""
        seconds = self._seconds
        if share < SEARCHED:
            seconds = max(seconds, _LEAST_SECONDS_TO_PREPARE)
        return self._began + share * seconds

    def deadline_for_first_point(self) -> float:
        """Return when to give up on getting even one exact value, which may use up the search's time."""
        return max(self.deadline(SEARCHED), time.monotonic() + _LEAST_SECONDS_FOR_A_POINT)

    def deadline_for_scoring(self) -> float:
        """Return the end of the whole budget, or a moment from now if that is later."""
        return max(self._began + self._seconds, time.monotonic() + _LEAST_SECONDS_TO_SCORE)

    def end_soon(self) -> None:
        """Give up the rest of the budget, as after an interrupt. Each stage keeps its least time."""
        self._seconds = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the budget's clock, for work that happens once and cannot be cut short, such as calibration."""
        pause_began = time.monotonic()
        yield
        self._began += time.monotonic() - pause_began
