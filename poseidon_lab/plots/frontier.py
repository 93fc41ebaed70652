"""A frontier as a plot of error against cost. A *trace* here is plotly's word for one series of points."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from poseidon_lab.plots.style import (
    BLUE,
    ERROR_CEILING,
    ERROR_FLOOR,
    GREY,
    ORANGE,
    VERMILION,
    Axis,
    Figure,
    new_figure,
    with_gaps,
)

if TYPE_CHECKING:
    import pandas as pd

# A row of a frontier's table, by the names of its columns.
_Row: TypeAlias = Mapping[Any, Any]

# Where costs differ by more than this factor, a linear axis would crowd the cheap points together.
_COST_RATIO_FOR_LOG_SCALE = 20
# With more ticks, the labels between two powers of ten would overlap.
_MAX_LOG_TICKS = 6
# A hover label that is wider or taller than this would not fit in the figure.
_HOVER_WIDTH = 40
_HOVER_LINES = 4

# How each trace is drawn. The choices and the baseline lie on top, where they can be clicked.
_TRACE_STYLES = {
    "choices": {"mode": "lines+markers", "zorder": 1, "marker": {"color": BLUE, "size": 10}},
    "baseline": {
        "mode": "markers",
        "zorder": 1,
        "marker": {"color": ORANGE, "size": 13, "symbol": "diamond"},
    },
    "predicted": {
        "mode": "markers",
        "zorder": 0,
        "marker": {"color": GREY, "size": 6, "symbol": "circle-open"},
    },
    "timed": {"mode": "markers", "zorder": 0, "marker": {"color": BLUE, "size": 8, "symbol": "diamond-open"}},
    "no faster": {
        "mode": "markers",
        "zorder": 0,
        "marker": {"color": VERMILION, "size": 16, "symbol": "circle-open"},
    },
}


def frontier_plot(frame: "pd.DataFrame", baseline: _Row, measured: bool = False) -> Figure:
    """Plot a frontier and the baseline. `frame` and the row `baseline` have the columns of `Frontier.to_frame`.

    The error is the measured one if `measured` is set, and otherwise the predicted one. There are always four
    traces: "choices", "baseline", "predicted" (the model's error beside the measured one) and "timed" (the
    measured time in place of the predicted cost). The last two are empty where there is nothing to show.
    A fifth, "no faster", rings the points that have a `timing_note`, if there are any.
    """
    rows = frame.to_dict("records")
    costs = frame["predicted_cost"].tolist()
    error_column = "measured_error" if measured else "predicted_error"
    times = []
    if "measured_speedup" in frame:
        times = (1 / frame["measured_speedup"]).tolist()

    x_axis = _cost_axis([*costs, baseline["predicted_cost"]])
    y_axis = _error_axis([*frame[error_column], baseline[error_column]], measured=measured)
    figure = new_figure("Frontier", x_axis, y_axis)
    _add_trace(figure, "choices", rows, costs, error_column)
    _add_trace(figure, "baseline", rows=[baseline], costs=[1.0], error_column=error_column)
    _add_trace(figure, "predicted", rows, costs if measured else [], "predicted_error")
    _add_trace(figure, "timed", rows, times, error_column)
    if any(row.get("timing_note") for row in rows):
        marked = [row["predicted_cost"] if row["timing_note"] else np.nan for row in rows]
        _add_trace(figure, "no faster", rows, marked, error_column)
    return figure


def mark_pick(figure: Figure, cost: float, error: float) -> None:
    """Add a ring at the picked choice to a frontier's plot, as the trace "picked". It need not be on the frontier."""
    figure.add_scatter(
        x=[cost],
        y=[min(max(error, ERROR_FLOOR), ERROR_CEILING)],
        name="picked",
        mode="markers",
        marker={"size": 20, "symbol": "circle-open", "color": BLUE, "line": {"width": 3}},
        hoverinfo="skip",
        zorder=1,
        showlegend=False,
    )


def _cost_axis(costs: Sequence[float]) -> Axis:
    is_wide = min(costs) > 0 and max(costs) > _COST_RATIO_FOR_LOG_SCALE * min(costs)
    return {"title": "cost (baseline = 1)", "type": "log" if is_wide else "linear", "tickformat": ".3~g"}


def _error_axis(errors: Sequence[float], *, measured: bool) -> Axis:
    title = "mean relative error" if measured else "modelled error"
    if 0 in errors:
        title += f" (0 at {ERROR_FLOOR:g})"
    # With a format, the ticks between two powers of ten are written in full, not as lone digits.
    return {"title": title, "type": "log", "tickformat": ".1~e", "nticks": _MAX_LOG_TICKS}


def _add_trace(
    figure: Figure, name: str, rows: Sequence[_Row], costs: Sequence[float], error_column: str
) -> None:
    """Add a trace to the figure, with a point for each row at its entry of `costs`. With no costs, it is empty."""
    errors = [row[error_column] for row in rows] if costs else []
    figure.add_scatter(
        x=with_gaps(costs),
        y=with_gaps(np.clip(errors, ERROR_FLOOR, ERROR_CEILING)),
        name=name,
        line={"shape": "hv", "width": 1},
        hovertext=[_hover_text(row, error_column) for row in rows],
        hoverinfo="text",
        **_TRACE_STYLES[name],
    )


def _hover_text(row: _Row, error_column: str) -> str:
    picks = textwrap.wrap(row["picks"], _HOVER_WIDTH, max_lines=_HOVER_LINES, placeholder=" \u2026")
    text = "<br>".join(html.escape(line) for line in picks)
    error_name = error_column.replace("_", " ")
    text += f"<br>predicted cost {row['predicted_cost']:.2f}, {error_name} {row[error_column]:.2g}"
    # A point that was not timed has no such column, or has NaN in it.
    if row.get("measured_ns", 0) > 0:
        text += f"<br>{row['measured_ns']:.3g} ns per point, {row['measured_speedup']:.2f} times the baseline's speed"
    return text
