"""What all figures share: the colours, the layout, and the treatment of values that cannot be drawn."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

# A `plotly.graph_objects.Figure`. Plotly has no type annotations.
Figure: TypeAlias = Any
# The settings of one axis, under plotly's names.
Axis: TypeAlias = Mapping[str, Any]

# The colours follow Okabe and Ito's palette for colour-blind readers, with a blue that also shows on black.
BLUE = "#1F87CF"
ORANGE = "#E69F00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
SKY_BLUE = "#56B4E9"
VERMILION = "#D55E00"
GREY = "#888888"

# An error of exactly 0 has no place on a log axis, so it is drawn here, below binary64's rounding error.
ERROR_FLOOR = 1e-18
# Plotly leaves out a point at infinity, so an infinite error is drawn here.
ERROR_CEILING = 1e300

_AXIS_STYLE = {
    "gridcolor": "rgba(128,128,128,0.2)",
    "zeroline": False,
    "exponentformat": "power",
    "automargin": True,
}


def new_figure(title: str, x_axis: Axis, y_axis: Axis) -> Figure:
    """Return an empty figure in the lab's style."""
    import plotly.graph_objects as go

    layout = {
        "template": "none",
        "title": {"text": title, "x": 0.01, "y": 0.97, "font": {"size": 14}},
        "height": 330,
        "margin": {"l": 60, "r": 16, "t": 56, "b": 44},
        # A figure with no background and with grey text suits both a light and a dark page.
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": "#808080"},
        "legend": {"orientation": "h", "x": -0.1, "y": 1.0, "yanchor": "bottom", "font": {"size": 11}},
        "hovermode": "closest",
        "xaxis": {**_AXIS_STYLE, **x_axis},
        "yaxis": {**_AXIS_STYLE, **y_axis},
    }
    return go.Figure(layout=layout)


def with_gaps(values: ArrayLike) -> list[Any]:
    """Return the values as (nested) lists with None for each NaN or infinity, which JSON cannot hold."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()
