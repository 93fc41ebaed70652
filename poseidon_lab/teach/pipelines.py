"""The schedule of a generated tensor-core kernel."""

from dataclasses import asdict
from typing import Any

from poseidon_lab.backends.products.checker import check
from poseidon_lab.backends.products.schedule import Pipeline, plan
from poseidon_lab.teach.errors import Chart


def pipeline(in_flight: int = 2, share: float = 0.5, mixed: bool = True) -> Chart:
    """The checked steps of the K loop, as a table and a timeline.

    Tiles are loaded `in_flight` ahead, and 0 turns prefetching off. `share` of a tile's fragments are read
    ahead of their multiplies. `mixed` spreads the loads among the multiplies.
    """
    import pandas as pd

    check(schedule := plan(Pipeline(in_flight, share, mixed)))
    parts = {"prologue": schedule.prologue} | {f"segment {n}": own for n, own in enumerate(schedule.segments)}
    frame = pd.DataFrame([{"part": part, **asdict(step)} for part, steps in parts.items() for step in steps])

    def plot(_: Any) -> Any:
        from poseidon_lab.views.timeline import timeline

        return timeline(schedule)

    return Chart(frame.rename_axis("step"), plot)
