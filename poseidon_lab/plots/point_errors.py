"""The error at each point of a sample, against one input or over two.

Both figures take `inputs`, a table with a row per point and a column per scalar input, and `bits`, which
holds the bits of error at those points for one or two versions of the kernel, by their names.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from poseidon_lab.errors import LabError
from poseidon_lab.plots.axes import fitted_axis
from poseidon_lab.plots.style import BLUE, ORANGE, Figure, new_figure, with_gaps

if TYPE_CHECKING:
    import pandas as pd

_Array: TypeAlias = NDArray[Any]

# A larger sample is thinned to this many points. More would show little more, and slow each redraw.
_MAX_PLOTTED_POINTS = 1200
# Thinning never drops this many of the worst points, since those are what a user looks for.
_WORST_POINTS_KEPT = 50
# A heat map has this many cells on each side, so that a sample of a few thousand points has several in each.
_CELLS_PER_SIDE = 16
_CELLS = _CELLS_PER_SIDE**2
# Each of two heat maps gives up this share of the figure's width to the gap between them.
_MAP_MARGIN = 0.02


def varying_inputs(inputs: "pd.DataFrame") -> list[str]:
    """Return the names of the inputs that are not the same at every point."""
    columns = {name: inputs[name].to_numpy() for name in inputs.columns}
    return [name for name, column in columns.items() if (column != column[0]).any()]


def error_plot(inputs: "pd.DataFrame", bits: Mapping[str, _Array], x: str | None = None) -> Figure:
    """Plot the bits of error against the input `x`. The last entry of `bits` is drawn on top.

    By default `x` is the first input that varies, or the point's number if none does. Each marker's
    `customdata` holds its value of `x` and the point's number.
    """
    if x is None:
        x = next(iter(varying_inputs(inputs)), None)
    if x is None:
        values = np.arange(len(inputs))
        positions: _Array = values
        x_axis: Mapping[str, Any] = {"title": "point"}
    else:
        values = _column(inputs, x)
        positions, x_axis = fitted_axis(x, values)

    figure = new_figure("Error at each point", x_axis, {"title": "bits of error"})
    figure.layout.legend.itemsizing = "constant"
    colours = [BLUE] if len(bits) == 1 else [ORANGE, BLUE]
    for (name, errors), colour in zip(bits.items(), colours):
        points = _thinned(errors)
        figure.add_scatter(
            x=positions[points],
            y=errors[points],
            customdata=np.column_stack([values[points], points]),
            name=name,
            mode="markers",
            marker={"color": colour, "size": 4, "opacity": 0.6},
            hovertemplate="%{y:.1f} bits at %{customdata[0]:.6g}",
        )
    return figure


def error_map(inputs: "pd.DataFrame", bits: Mapping[str, _Array], x: str, y: str) -> Figure:
    """Plot the mean bits of error over two inputs, as a heat map for each version, side by side.

    Each cell's `customdata` is the number of its worst point.
    """
    x_positions, x_axis = fitted_axis(x, _column(inputs, x))
    y_positions, y_axis = fitted_axis(y, _column(inputs, y))
    x_edges, columns = _binned(x_positions)
    y_edges, rows = _binned(y_positions)
    cells = rows * _CELLS_PER_SIDE + columns

    figure = new_figure("Mean bits of error: " + ", then ".join(bits), x_axis, y_axis)
    shared_x_axis = figure.layout.xaxis.to_plotly_json()
    for index, (name, errors) in enumerate(bits.items()):
        # Plotly calls its horizontal axes x, x2, x3 and so on.
        suffix = "" if index == 0 else str(index + 1)
        placement = {"domain": _share_of_width(index, len(bits)), "anchor": "y", "tickangle": -45}
        figure.update_layout({f"xaxis{suffix}": shared_x_axis | placement})
        figure.add_heatmap(
            x=x_edges,
            y=y_edges,
            z=with_gaps(_mean_by_cell(cells, errors)),
            customdata=_worst_point_by_cell(cells, errors).tolist(),
            xaxis=f"x{suffix}",
            name=name,
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{z:.1f} bits",
        )
    return figure.update_layout(coloraxis={"colorscale": "Cividis", "cmin": 0, "colorbar": {"thickness": 10}})


def _column(inputs: "pd.DataFrame", name: str) -> _Array:
    if name not in inputs:
        raise LabError(f"{name!r} is no scalar input. Those are: {', '.join(inputs.columns) or 'none'}.")
    return inputs[name].to_numpy()


def _thinned(errors: _Array) -> _Array:
    """Return the numbers of the points to draw: evenly spaced ones, and the worst."""
    stride = math.ceil(len(errors) / _MAX_PLOTTED_POINTS)
    worst = np.argsort(errors)[-_WORST_POINTS_KEPT:]
    return np.union1d(np.arange(0, len(errors), stride), worst)


def _binned(positions: _Array) -> tuple[_Array, _Array]:
    """Divide the positions' range into equal bins. Return the bins' edges, and the bin of each position."""
    edges = np.linspace(positions.min(), positions.max(), _CELLS_PER_SIDE + 1)
    return edges, np.digitize(positions, edges[1:-1])


def _mean_by_cell(cells: _Array, errors: _Array) -> _Array:
    """Return the grid of mean errors, given each point's cell. An empty cell holds NaN."""
    totals = np.bincount(cells, weights=errors, minlength=_CELLS)
    counts = np.bincount(cells, minlength=_CELLS)
    with np.errstate(invalid="ignore"):
        return (totals / counts).reshape(_CELLS_PER_SIDE, _CELLS_PER_SIDE)


def _worst_point_by_cell(cells: _Array, errors: _Array) -> _Array:
    """Return the grid of the numbers of the worst points, given each point's cell. An empty cell holds 0."""
    worst = np.zeros(_CELLS, int)
    best_first = np.argsort(errors)
    # Of several assignments to one cell, the last stays.
    worst[cells[best_first]] = best_first
    return worst.reshape(_CELLS_PER_SIDE, _CELLS_PER_SIDE)


def _share_of_width(index: int, count: int) -> _Array:
    """Return where heat map number `index` starts and ends, as shares of the figure's width. `count` is 1 or 2."""
    start = index / count
    end = (index + 1) / count
    if index == 0:
        end -= _MAP_MARGIN
    else:
        start += _MAP_MARGIN
    return np.array([start, end])
