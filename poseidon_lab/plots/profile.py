"""A profile as a bar chart, with a bar for each operation."""

import html
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.plots.axes import fitted_axis
from poseidon_lab.plots.style import BLUE, Figure, new_figure

if TYPE_CHECKING:
    import pandas as pd

# With more bars, there is no room to write an operator's name under each.
_MAX_LABELLED_BARS = 24
# Plotly leaves out a bar of infinite height, so a sum that has overflowed is drawn this high.
_TALLEST_BAR = 1e308


def profile_plot(frame: "pd.DataFrame", show: str) -> Figure:
    """Plot the "sensitivity" or the "range" of each operation, from the table that `Profile.to_frame` gives."""
    if show == "range":
        figure = _range_bars(frame)
    elif show == "sensitivity":
        figure = _sensitivity_bars(frame)
    else:
        raise LabError(f"show= must be 'sensitivity' or 'range', not {show!r}.")
    if len(frame) <= _MAX_LABELLED_BARS:
        labels = [f"{slot} {op}" for slot, op in frame["op"].items()]
        figure.update_xaxes(tickvals=list(frame.index), ticktext=labels)
    return figure


def _range_bars(frame: "pd.DataFrame") -> Figure:
    positions, y_axis = fitted_axis("value", frame[["min", "max"]].to_numpy().ravel())
    low, high = positions.reshape(-1, 2).T
    figure = new_figure("Range of each operation's results", {"title": "slot"}, y_axis)
    return figure.add_bar(
        x=frame.index,
        base=low,
        y=high - low,
        hovertext=[_hover_text(operation) for operation in frame.itertuples()],
        hoverinfo="text",
        # The outline keeps a bar visible where the range is a single value.
        marker={"color": BLUE, "line": {"color": BLUE, "width": 1}},
    )


def _sensitivity_bars(frame: "pd.DataFrame") -> Figure:
    y_axis = {"title": "sum of |adjoint * value|", "type": "log"}
    figure = new_figure("Sensitivity of each operation", {"title": "slot"}, y_axis)
    return figure.add_bar(
        x=frame.index,
        y=np.minimum(frame["sum_sens"], _TALLEST_BAR),
        hovertext=[_hover_text(operation) for operation in frame.itertuples()],
        marker_color=BLUE,
    )


def _hover_text(operation: Any) -> str:
    """Describe one row of the profile's table: the operation, its line and its range."""
    import pandas as pd

    name = f"{operation.op} {operation.name}"
    if pd.notna(operation.line):
        name += f", line {operation.line}"
    return f"{html.escape(name)}<br>from {operation.min:.3g} to {operation.max:.3g}"
