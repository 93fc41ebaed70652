"""The teaching tools' plots."""

import html
from typing import Any

import numpy as np
import pandas as pd

from poseidon_lab.plots.figures import BLUE, ERROR_FLOOR, GREEN, GREY, ORANGE, new_figure

_COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#56B4E9", "#D55E00")
_DASHES = ("solid", "dash", "dot", "dashdot")


def _style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "dash": _DASHES[index % len(_DASHES)]}


def spacing_plot(frame: pd.DataFrame) -> Any:
    figure = new_figure(
        "The gap to the next float", {"title": "x", "type": "log"}, {"title": "ULP", "type": "log"}
    )
    for index, (name, rows) in enumerate(frame.groupby("format", sort=False)):
        figure.add_scatter(
            x=rows["x"], y=rows["ulp"], name=name, mode="lines", line={"shape": "hv", **_style(index)}
        )
    return figure


def conditioning_plot(frame: pd.DataFrame) -> Any:
    axes = {"title": "1 + condition number", "type": "log"}, {"title": "1 + error in ULPs", "type": "log"}
    figure, condition = new_figure("Is the problem bad, or the formula?", *axes), 1 + frame["condition"]
    looks = {
        "accurate": (BLUE, "circle"),
        "ill-conditioned problem": (GREEN, "square"),
        "unstable formula": (ORANGE, "x"),
    }
    for verdict, (colour, symbol) in looks.items():
        if (rows := frame["verdict"] == verdict).any():
            marker = {"color": colour, "symbol": symbol, "size": 5}
            figure.add_scatter(
                x=condition[rows],
                y=1 + frame["error_ulps"][rows],
                name=verdict,
                mode="markers",
                marker=marker,
            )
    ends = [1, max(100, condition[np.isfinite(condition)].max())]
    line = {"color": GREY, "dash": "dot"}
    figure.add_scatter(x=ends, y=ends, name="what rounded inputs alone would cause", mode="lines", line=line)
    return figure


def growth_plot(frame: pd.DataFrame) -> Any:
    passes = {"title": "pass", "type": "log" if frame["pass"].max() > 300 else "linear"}
    figure = new_figure("Error over the loop", passes, {"title": "relative error", "type": "log"})
    for index, (name, rows) in enumerate(frame.groupby("variable", sort=False)):
        shown = rows.iloc[np.unique(np.geomspace(1, len(rows), 2000).round().astype(int)) - 1]
        errors = shown["relative_error"].clip(ERROR_FLOOR, 1e300)
        figure.add_scatter(
            x=shown["pass"], y=errors, name=html.escape(str(name)), mode="lines", line=_style(index)
        )
    return figure.update_layout(showlegend=True)


def scheme_plot(frame: pd.DataFrame) -> Any:
    ranked = frame.assign(error=frame["error"].clip(ERROR_FLOOR, 1)).sort_values("error")
    labels = {"categoryorder": "array", "categoryarray": list(ranked.index), "dtick": 1}
    figure = new_figure("Each scheme's error", {"title": "normwise error", "type": "log"}, labels)
    for name, colour, symbol in (("offered", BLUE, "circle"), ("refused", ORANGE, "x")):
        own = ranked[(ranked["refused"] != "") == (name == "refused")]
        marker = {"color": colour, "symbol": symbol, "size": 8}
        figure.add_scatter(
            x=own["error"], y=own.index, text=own["refused"], name=name, mode="markers", marker=marker
        )
    return figure.update_layout(height=560)
