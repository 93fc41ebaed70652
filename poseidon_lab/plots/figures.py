"""Plotly figures of profiles, frontiers and errors."""

import html
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import Array
from poseidon_lab.study.bench import Timings
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison, bits_per_point, scalar_inputs
from poseidon_lab.study.study import Study

# After Okabe and Ito's palette for colour-blind eyes, with a blue that also shows on black.
BLUE, ORANGE, GREEN, GREY = "#1F87CF", "#E69F00", "#009E73", "#888888"
# An error of exactly 0 has no place on a log axis, so it is drawn here.
ERROR_FLOOR = 1e-18
_MAX_PLOTTED_POINTS = 1200
_CELLS = 16
# With more, the labels between two powers of ten would overlap.
_MOST_LOG_TICKS = 6
# A larger label would not fit in the figure.
_HOVER_LETTERS, _HOVER_LINES = 40, 4


def new_figure(title: str, x: Mapping[str, Any], y: Mapping[str, Any]) -> Any:
    lines = {
        "gridcolor": "rgba(128,128,128,0.2)",
        "zeroline": False,
        "exponentformat": "power",
        "automargin": True,
    }
    layout = {
        "template": "none",
        "title": {"text": title, "x": 0.01, "y": 0.97, "font": {"size": 14}},
        "height": 330,
        "margin": {"l": 60, "r": 16, "t": 56, "b": 44},
        # No background and a middle grey, so that a figure suits both a light and a dark page.
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": "#808080"},
        "legend": {
            "orientation": "h",
            "x": -0.1,
            "y": 1.0,
            "yanchor": "bottom",
            "font": {"size": 11},
        },
        "hovermode": "closest",
        "xaxis": {**lines, **x},
        "yaxis": {**lines, **y},
    }
    return go.Figure(layout=layout)


def _sendable(values: Any) -> Any:
    """Lists with None for a gap, since JSON has no NaN."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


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
        figure = new_figure("Range of each operation's results", {"title": "slot"}, axis)
        low, high = positions.reshape(-1, 2).T
        bar = {"color": BLUE, "line": {"color": BLUE, "width": 1}}
        figure.add_bar(x=frame.index, base=low, y=high - low, hovertext=texts, hoverinfo="text", marker=bar)
    else:
        axis = {"title": "sum of |adjoint * value|", "type": "log"}
        figure = new_figure("Sensitivity of each operation", {"title": "slot"}, axis)
        heights = np.minimum(frame["sum_sens"], 1e308)
        figure.add_bar(x=frame.index, y=heights, hovertext=texts, marker_color=BLUE)
    if len(frame) <= 24:
        figure.update_xaxes(
            tickvals=list(frame.index), ticktext=[f"{i} {op}" for i, op in frame["op"].items()]
        )
    return figure


def frontier_plot(frame: pd.DataFrame, baseline: Mapping[str, Any], measured: bool = False) -> Any:
    """The traces are the frontier's points in order, the baseline, the predictions, and the timings."""
    costs = [*frame["predicted_cost"], baseline["predicted_cost"]]
    x_axis = {"title": "cost (baseline = 1)", "type": "log" if max(costs) > 20 * min(costs) > 0 else "linear"}
    error, title = (
        ("measured_error", "mean relative error") if measured else ("predicted_error", "modelled error")
    )
    # With a format, the ticks between two powers of ten are written in full, not as lone digits.
    y_axis = {"title": title, "type": "log", "tickformat": ".1~e", "nticks": _MOST_LOG_TICKS}
    if 0 in (*frame[error], baseline[error]):
        y_axis["title"] = f"{title} (0 at {ERROR_FLOOR:g})"
    figure = new_figure("Frontier", x_axis | {"tickformat": ".3~g"}, y_axis)
    times = (1 / frame["measured_speedup"]).tolist() if "measured_speedup" in frame else []
    written = pd.DataFrame([baseline])
    for name, rows, x, y, marker in [
        ("choices", frame, costs[:-1], error, {"color": BLUE, "size": 10}),
        ("baseline", written, [1.0], error, {"color": ORANGE, "size": 13, "symbol": "diamond"}),
        (
            "predicted",
            frame,
            costs[:-1] * measured,
            "predicted_error",
            {"color": GREY, "size": 6, "symbol": "circle-open"},
        ),
        ("timed", frame, times, error, {"color": BLUE, "size": 8, "symbol": "diamond-open"}),
    ]:
        texts = [
            f"{_hover_lines(row['picks'])}<br>predicted cost {row['predicted_cost']:.2f}"
            + f", {y.replace('_', ' ')} {row[y]:.2g}"
            + (f"<br>{row['measured_ns']:.3g} ns per point" if row.get("measured_ns", 0) > 0 else "")
            for row in rows.to_dict("records")
        ]
        figure.add_scatter(
            x=_sendable(x),
            y=_sendable(np.clip(rows[y], ERROR_FLOOR, 1e300))[: len(x)],
            name=name,
            mode="lines+markers" if name == "choices" else "markers",
            line={"shape": "hv", "width": 1},
            marker=marker,
            hovertext=texts,
            hoverinfo="text",
            # The choices lie on top, where they can be clicked.
            zorder=int(name in ("choices", "baseline")),
        )
    return figure


def _hover_lines(text: str) -> str:
    lines = textwrap.wrap(text, _HOVER_LETTERS, max_lines=_HOVER_LINES, placeholder=" \u2026")
    return "<br>".join(map(html.escape, lines))


def frontier_frame(study: Study, timings: Timings) -> pd.DataFrame:
    """The frontier's table with these timings, which may be of another target than the study's."""
    frame = study.frontier.to_frame()
    frame = frame.drop(columns=["measured_ns", "spread_ns", "measured_speedup"], errors="ignore")
    for point, choice in enumerate(study.frontier):
        if choice.rows in timings:
            timing, speedup = timings[choice.rows]
            frame.loc[point, "measured_ns"] = timing.median
            frame.loc[point, "measured_speedup"] = speedup
    return frame


def picked_frontier(study: Study, choice: Choice, timings: Timings) -> Any:
    """The frontier with a ring round the choice, which need not be on it."""
    baseline = study.frontier._row(study.baseline)
    figure = frontier_plot(frontier_frame(study, timings), baseline, study._bench.judges_by_runs)
    ring = {"size": 20, "symbol": "circle-open", "color": BLUE, "line": {"width": 3}}
    place = {"x": [choice.cost], "y": [min(max(choice._shown_error, ERROR_FLOOR), 1e300)]}
    return figure.add_scatter(
        **place, name="picked", mode="markers", marker=ring, hoverinfo="skip", zorder=1, showlegend=False
    )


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
    figure = new_figure("Error at each point", axis, {"title": "bits of error"})
    figure.layout.legend.itemsizing = "constant"
    for (name, comparison), colour in zip(comparisons.items(), [ORANGE, BLUE][-len(comparisons) :]):
        bits = bits_per_point(comparison)
        # A large sample is thinned, but its worst points always stay.
        rows = np.union1d(
            np.arange(len(bits))[:: -(-len(bits) // _MAX_PLOTTED_POINTS)], np.argsort(bits)[-50:]
        )
        figure.add_scatter(
            x=positions[rows],
            y=bits[rows],
            customdata=np.column_stack([inputs[x][rows] if x else rows, rows]),
            name=name,
            mode="markers",
            marker={"color": colour, "size": 4, "opacity": 0.6},
            hovertemplate="%{y:.1f} bits at %{customdata[0]:.6g}",
        )
    return figure


def error_map(comparisons: Mapping[str, Comparison], x: str, y: str) -> Any:
    """Mean bits of error over two inputs, side by side. Each cell also holds its worst point's number."""
    inputs = scalar_inputs(next(iter(comparisons.values())))
    for name in (name for name in (x, y) if name not in inputs):
        raise LabError(f"{name!r} is no scalar input. Those are: {', '.join(inputs) or 'none'}.")
    (across, x_axis), (up, y_axis) = _axis(x, inputs[x]), _axis(y, inputs[y])
    figure = new_figure("Mean bits of error: " + ", then ".join(comparisons), x_axis, y_axis)
    edges = [np.linspace(own.min(), own.max(), _CELLS + 1) for own in (across, up)]
    column, row = (np.digitize(own, ends[1:-1]) for own, ends in zip((across, up), edges))
    cells, base = row * _CELLS + column, figure.layout.xaxis.to_plotly_json()
    for index, (name, comparison) in enumerate(comparisons.items()):
        bits, worst, suffix = (
            bits_per_point(comparison),
            np.zeros(_CELLS**2, int),
            str(index + 1) * bool(index),
        )
        worst[cells[np.argsort(bits)]] = np.argsort(bits)
        with np.errstate(invalid="ignore"):
            means = np.bincount(cells, bits, _CELLS**2) / np.bincount(cells, minlength=_CELLS**2)
        domain = [
            index / len(comparisons) + 0.02 * index,
            (index + 1) / len(comparisons) - 0.02 * (1 - index),
        ]
        figure.update_layout(
            {f"xaxis{suffix}": base | {"domain": np.clip(domain, 0, 1), "anchor": "y", "tickangle": -45}}
        )
        figure.add_heatmap(
            x=edges[0],
            y=edges[1],
            z=_sendable(means.reshape(_CELLS, _CELLS)),
            customdata=worst.reshape(_CELLS, _CELLS).tolist(),
            xaxis=f"x{suffix}",
            name=name,
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{z:.1f} bits",
        )
    return figure.update_layout(coloraxis={"colorscale": "Cividis", "cmin": 0, "colorbar": {"thickness": 10}})
