"""To be deleted once its caller uses `lessons.schedule_plot`."""

from dataclasses import asdict
from typing import Any

from poseidon_lab.plots.lessons import schedule_plot


def timeline(schedule: Any) -> Any:
    import pandas as pd

    steps = [*schedule.prologue, *(step for segment in schedule.segments for step in segment)]
    return schedule_plot(pd.DataFrame(map(asdict, steps)))
