"""The figures of the teaching tools. Each takes the table that its tool shows."""

import html
from typing import TYPE_CHECKING

import numpy as np

from poseidon_lab.plots.style import (
    BLUE,
    ERROR_CEILING,
    ERROR_FLOOR,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SKY_BLUE,
    VERMILION,
    Figure,
    new_figure,
)

if TYPE_CHECKING:
    import pandas as pd

_LINE_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, VERMILION)
_LINE_DASHES = ("solid", "dash", "dot", "dashdot")
_GUIDE_LINE = {"color": GREY, "dash": "dot"}
_VERDICT_MARKERS = {
    "accurate": {"color": BLUE, "symbol": "circle", "size": 5},
    "ill-conditioned problem": {"color": GREEN, "symbol": "square", "size": 5},
    "unstable formula": {"color": ORANGE, "symbol": "x", "size": 5},
}
_SCHEME_MARKERS = {
    "offered": {"color": BLUE, "symbol": "circle", "size": 8},
    "refused": {"color": ORANGE, "symbol": "x", "size": 8},
}
_STEP_MARKERS = {
    "load": {"color": ORANGE, "symbol": "triangle-down", "size": 10},
    "commit": {"color": PURPLE, "symbol": "diamond", "size": 10},
    "fragments": {"color": GREEN, "symbol": "circle", "size": 10},
    "multiply": {"color": BLUE, "symbol": "square", "size": 10},
}

# The diagonal reaches at least this far, so that it shows even where every point is well conditioned.
_SHORTEST_DIAGONAL = 100
# With more passes than this, the early ones would be too close together on a linear axis.
_PASSES_FOR_LOG_SCALE = 300
# A longer loop is drawn at this many passes, which is more than the figure has pixels across.
_MAX_PLOTTED_PASSES = 2000
# A barrier's line reaches this far beyond the first and the last row of the timeline.
_BARRIER_OVERHANG = 0.4


def spacing_plot(frame: "pd.DataFrame") -> Figure:
    """Plot the column `ulp` against `x`, as a staircase for each `format`."""
    x_axis = {"title": "x", "type": "log"}
    y_axis = {"title": "ULP", "type": "log"}
    figure = new_figure("The gap to the next float", x_axis, y_axis)
    for index, (name, rows) in enumerate(frame.groupby("format", sort=False)):
        line = {"shape": "hv", **_line_style(index)}
        figure.add_scatter(x=rows["x"], y=rows["ulp"], name=name, mode="lines", line=line)
    return figure


def conditioning_plot(frame: "pd.DataFrame") -> Figure:
    """Plot each point's `error_ulps` against its `condition` number, marked by its `verdict`.

    A point far above the diagonal has more error than the conditioning of the problem explains.
    """
    x_axis = {"title": "1 + condition number", "type": "log"}
    y_axis = {"title": "1 + error in ULPs", "type": "log"}
    figure = new_figure("Is the problem bad, or the formula?", x_axis, y_axis)
    # Adding 1 gives 0 a place on the log axes.
    conditions = 1 + frame["condition"]
    errors = 1 + frame["error_ulps"]
    for verdict, marker in _VERDICT_MARKERS.items():
        rows = frame["verdict"] == verdict
        if rows.any():
            figure.add_scatter(
                x=conditions[rows], y=errors[rows], name=verdict, mode="markers", marker=marker
            )
    diagonal = [1, max(_SHORTEST_DIAGONAL, conditions[np.isfinite(conditions)].max())]
    name = "what rounded inputs alone would cause"
    return figure.add_scatter(x=diagonal, y=diagonal, name=name, mode="lines", line=_GUIDE_LINE)


def growth_plot(frame: "pd.DataFrame") -> Figure:
    """Plot the `relative_error` of each `variable` of a loop against the number of the `pass`."""
    is_long = frame["pass"].max() > _PASSES_FOR_LOG_SCALE
    x_axis = {"title": "pass", "type": "log" if is_long else "linear"}
    figure = new_figure("Error over the loop", x_axis, {"title": "relative error", "type": "log"})
    for index, (name, rows) in enumerate(frame.groupby("variable", sort=False)):
        # The passes that are drawn are evenly spaced on a log axis. They count from 1.
        passes = np.unique(np.geomspace(1, len(rows), _MAX_PLOTTED_PASSES).round().astype(int))
        drawn = rows.iloc[passes - 1]
        figure.add_scatter(
            x=drawn["pass"],
            y=drawn["relative_error"].clip(ERROR_FLOOR, ERROR_CEILING),
            name=html.escape(str(name)),
            mode="lines",
            line=_line_style(index),
        )
    return figure.update_layout(showlegend=True)


def scheme_plot(frame: "pd.DataFrame") -> Figure:
    """Plot the schemes for a matrix product in order of `error`. The column `refused` says why one is not offered."""
    ranked = frame.assign(error=frame["error"].clip(ERROR_FLOOR, 1)).sort_values("error")
    y_axis = {"categoryorder": "array", "categoryarray": list(ranked.index), "dtick": 1}
    figure = new_figure("Each scheme's error", {"title": "normwise error", "type": "log"}, y_axis)
    is_refused = ranked["refused"] != ""
    groups = {"offered": ranked[~is_refused], "refused": ranked[is_refused]}
    for name, schemes in groups.items():
        figure.add_scatter(
            x=schemes["error"],
            y=schemes.index,
            text=schemes["refused"],
            name=name,
            mode="markers",
            marker=_SCHEME_MARKERS[name],
        )
    return figure.update_layout(height=560)


def schedule_plot(frame: "pd.DataFrame") -> Figure:
    """Plot the steps of a generated matrix kernel's loop over K as a timeline, with a row for each tile of K.

    `frame` has a row per step, indexed from 0, with the columns `kind`, `tile`, `piece` and `buffer`.
    """
    tiles = sorted(set(frame["tile"]))
    loads = frame[frame["kind"] == "load"]
    buffer_of_tile = dict(zip(loads["tile"], loads["buffer"]))
    labels = [f"tile {tile}, buffer {buffer_of_tile.get(tile, 0)}" for tile in tiles]
    y_axis = {"tickvals": tiles, "ticktext": labels, "autorange": "reversed"}
    figure = new_figure("The K loop's schedule", {"title": "step", "showgrid": False}, y_axis)

    barriers = frame.index[frame["kind"] == "barrier"].tolist()
    _add_barriers(figure, barriers, top=tiles[0] - _BARRIER_OVERHANG, bottom=tiles[-1] + _BARRIER_OVERHANG)
    for kind, marker in _STEP_MARKERS.items():
        steps = frame[frame["kind"] == kind]
        figure.add_scatter(
            x=steps.index.tolist(),
            y=steps["tile"].tolist(),
            hovertext=[f"{kind} of tile {step.tile}, piece {step.piece}" for step in steps.itertuples()],
            hoverinfo="text",
            name=kind,
            mode="markers",
            marker=marker,
        )
    return figure


def _add_barriers(figure: Figure, steps: list[int], top: float, bottom: float) -> None:
    """Draw a vertical line at each of the steps. The lines form one plotly trace, in which None makes a gap."""
    xs: list[int | None] = []
    ys: list[float | None] = []
    for step in steps:
        xs += [step, step, None]
        ys += [top, bottom, None]
    figure.add_scatter(x=xs, y=ys, name="barrier", mode="lines", line=_GUIDE_LINE)


def _line_style(index: int) -> dict[str, str]:
    """Return the style of a figure's line number `index`. Lines differ in their dashes as well as in colour."""
    return {
        "color": _LINE_COLOURS[index % len(_LINE_COLOURS)],
        "dash": _LINE_DASHES[index % len(_LINE_DASHES)],
    }
