"""Plotly figures of profiles, frontiers and errors."""

import html
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import Array
from poseidon_lab.study.comparison import Comparison, bits_per_point, scalar_inputs

# From Okabe and Ito's palette, which stays distinct to colour-blind eyes.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#E69F00", "#009E73", "#888888"
# An error of exactly 0 has no place on a log axis, so it is drawn here.
_ERROR_FLOOR = 1e-18
_MAX_PLOTTED_POINTS = 2000


def _figure(title: str, x: Mapping[str, Any], y: Mapping[str, Any]) -> Any:
    lines = {
        "gridcolor": "rgba(128,128,128,0.2)",
        "zeroline": False,
        "exponentformat": "power",
        "automargin": True,
    }
    layout = {
        "template": "none",
        "title": {"text": title, "x": 0.01, "y": 0.97, "font": {"size": 14}},
        "height": 340,
        "margin": {"l": 60, "r": 16, "t": 64, "b": 48},
        # No background and a middle grey, so that a figure suits both a light and a dark page.
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": "#808080"},
        "legend": {"orientation": "h", "x": 0, "y": 1.0, "yanchor": "bottom", "itemsizing": "constant"},
        "hovermode": "closest",
        "xaxis": {**lines, **x},
        "yaxis": {**lines, **y},
    }
    return go.Figure(layout=layout)


def profile_plot(frame: pd.DataFrame, show: str) -> Any:
    if show not in ("sensitivity", "range"):
        raise LabError(f"show= must be 'sensitivity' or 'range', not {show!r}.")
    texts = [
        html.escape(f"{row.op} {row.name}" + (f", line {row.line}" if pd.notna(row.line) else ""))
        + f"<br>from {row.min:.3g} to {row.max:.3g}"
        for row in frame.itertuples()
    ]
    if show == "range":
        positions, axis = _axis("value", frame[["min", "max"]].to_numpy().ravel())
        figure = _figure("Range of each operation's results", {"title": "slot"}, axis)
        low, high = positions.reshape(-1, 2).T
        bar = {"color": BLUE, "line": {"color": BLUE, "width": 1}}
        figure.add_bar(x=frame.index, base=low, y=high - low, hovertext=texts, hoverinfo="text", marker=bar)
    else:
        axis = {"title": "sum of |adjoint * value|", "type": "log"}
        figure = _figure("Sensitivity of each operation", {"title": "slot"}, axis)
        heights = np.minimum(frame["sum_sens"], 1e308)
        figure.add_bar(x=frame.index, y=heights, hovertext=texts, marker_color=BLUE)
    if len(frame) <= 24:
        figure.update_xaxes(
            tickvals=list(frame.index), ticktext=[f"{i} {op}" for i, op in frame["op"].items()]
        )
    return figure


def frontier_plot(frame: pd.DataFrame, baseline: Mapping[str, Any], measured: bool = False) -> Any:
    """The first trace holds the frontier's points in order, and the second the baseline."""
    costs = [*frame["predicted_cost"], baseline["predicted_cost"]]
    x_axis = {
        "title": "predicted cost (baseline = 1)",
        "type": "log" if max(costs) > 20 * min(costs) > 0 else "linear",
    }
    error = "measured_error" if measured else "predicted_error"
    title = "measured mean relative error" if measured else "modelled error"
    figure = _figure("Frontier", x_axis, {"title": title, "type": "log"})
    for name, rows, marker in [
        ("choices", frame, {"color": BLUE, "size": 10}),
        ("baseline", pd.DataFrame([baseline]), {"color": ORANGE, "size": 13, "symbol": "diamond"}),
    ]:
        texts = [
            f"{html.escape(row['picks'][:80])}<br>error {row[error]:.2g}"
            + (f", {row['measured_bits']:.2f} bits" if measured else "")
            + (f"<br>{row['measured_ns']:.3g} ns per point" if "measured_ns" in row else "")
            for _, row in rows.iterrows()
        ]
        figure.add_scatter(
            x=rows["predicted_cost"].tolist(),
            y=np.maximum(rows[error], _ERROR_FLOOR).tolist(),
            name=name,
            mode="lines+markers" if len(rows) > 1 else "markers",
            line={"shape": "hv", "width": 1},
            marker=marker,
            hovertext=texts,
            hoverinfo="text",
        )
    return figure


def _axis(name: str, values: Array) -> tuple[Array, dict[str, Any]]:
    """Positions and an axis: linear, or by the order of magnitude on either side of 0."""
    values = np.nan_to_num(values.astype(np.float64))
    sizes = np.abs(values[values != 0])
    if not len(sizes) or np.subtract(*np.quantile(np.log10(sizes), [0.95, 0.25])) < 2:
        return values, {"title": html.escape(name)}
    least = np.floor(np.log10(sizes.min())) - 1
    positions = np.sign(values) * (np.log10(np.maximum(np.abs(values), sizes.min())) - least)
    ticks = np.arange(positions.min().round(), positions.max() + 0.5, np.ceil(np.ptp(positions) / 6))
    labels = [f"{'-' * bool(tick < 0)}1e{abs(tick) + least:.0f}" if tick else "0" for tick in ticks]
    return positions, {"title": html.escape(name), "tickvals": ticks.tolist(), "ticktext": labels}


def varying_inputs(comparison: Comparison) -> list[str]:
    return [name for name, column in scalar_inputs(comparison).items() if (column != column[0]).any()]


def error_plot(comparisons: Mapping[str, Comparison], x: str | None = None) -> Any:
    """Bits of error against one input. The comparisons share their points, and the last is on top."""
    first = next(iter(comparisons.values()))
    inputs = scalar_inputs(first)
    if x is not None and x not in inputs:
        raise LabError(f"{x!r} is no scalar input. Those are: {', '.join(inputs) or 'none'}.")
    x = x or next(iter(varying_inputs(first)), None)
    positions, axis = (
        _axis(x, inputs[x]) if x else (np.arange(len(bits_per_point(first))), {"title": "point"})
    )
    figure = _figure("Error at each point", axis, {"title": "bits of error", "rangemode": "tozero"})
    for (name, comparison), colour in zip(comparisons.items(), [ORANGE, BLUE][-len(comparisons) :]):
        bits = bits_per_point(comparison)
        # A large sample is thinned, but its worst points always stay.
        rows = np.union1d(np.arange(min(len(bits), _MAX_PLOTTED_POINTS)), np.argsort(bits)[-50:])
        figure.add_scatter(
            x=positions[rows],
            y=bits[rows],
            customdata=inputs[x][rows] if x else rows,
            name=name,
            mode="markers",
            marker={"color": colour, "size": 4, "opacity": 0.6},
            hovertemplate="%{y:.1f} bits at %{customdata:.6g}",
        )
    return figure
