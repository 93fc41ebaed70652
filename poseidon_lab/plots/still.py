"""A plotly scatter figure redrawn as plain SVG, for pages that must show it without a script.

Plotly's own export to SVG needs a browser. This draws only what the lab's scatter figures use: markers, two
axes with a grid, and a legend. The figure's texts are escaped already, since plotly reads them as HTML too.
Here a *trace* is plotly's word for one series of points.
"""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.plots.style import Figure

# The size of the drawing and the edges of the plotting area, in pixels from the top left corner.
_WIDTH = 400
_HEIGHT = 320
_LEFT = 58
_RIGHT = 388
_TOP = 58
_BOTTOM = 276

# A saved notebook holds the drawing, so only a trace's first points and its highest ones are drawn.
_FIRST_POINTS = 500
_HIGHEST_POINTS = 20
# An axis reaches beyond its values by one part in this many of their range, so that no marker lies on its end.
_PADDING_DIVISOR = 20
# With more intervals, the ticks' labels would touch.
_MAX_TICK_INTERVALS = 6
# In the legend, a letter takes about this many pixels, and an entry's marker with its gaps this many more.
_LETTER_PIXELS = 6
_LEGEND_ENTRY_PIXELS = 30


@dataclass(frozen=True)
class _Series:
    """The part of a plotly trace that is drawn. Reading a plotly object's attributes for each point is slow."""

    name: str
    marker: Mapping[str, Any]
    xs: list[float]
    ys: list[float]


class _Scale:
    """Maps the values on one plotly axis to the pixels from `start` to `end`."""

    def __init__(self, axis: Any, values: Sequence[float], start: float, end: float) -> None:
        self._axis = axis
        self._is_log = axis.type == "log"
        self._start = start
        self._end = end
        coordinates = [self._coordinate(value) for value in values]
        extent = max(coordinates) - min(coordinates)
        padding = (extent or 1) / _PADDING_DIVISOR
        self._lo = min(coordinates) - padding
        self._hi = max(coordinates) + padding

    def pixel(self, value: float) -> float:
        share = (self._coordinate(value) - self._lo) / (self._hi - self._lo)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Return the pixel and the label of each tick: those that the figure sets, or else round numbers."""
        if self._axis.tickvals:
            ticks = list(zip(self._axis.tickvals, self._axis.ticktext))
        elif self._is_log:
            ticks = [(10**exponent, f"{10**exponent:.2g}") for exponent in _round_numbers(self._lo, self._hi)]
        else:
            ticks = [(value, f"{value:z.6g}") for value in _round_numbers(self._lo, self._hi)]
        return [(self.pixel(value), label) for value, label in ticks if self._covers(value)]

    def _covers(self, value: float) -> bool:
        return self._lo <= self._coordinate(value) <= self._hi

    def _coordinate(self, value: float) -> float:
        return math.log10(value) if self._is_log else float(value)


def to_svg(figure: Figure) -> str:
    """Return the figure as an <svg> element, or an empty string if it has no point that can be drawn."""
    layout = figure.layout
    all_series = _drawable_series(figure)
    if not all_series:
        return ""
    x_scale = _Scale(layout.xaxis, [x for series in all_series for x in series.xs], _LEFT, _RIGHT)
    y_scale = _Scale(layout.yaxis, [y for series in all_series for y in series.ys], _BOTTOM, _TOP)
    shapes = _grid_and_labels(layout, x_scale, y_scale)
    legend_x = 12.0
    widths = [_LEGEND_ENTRY_PIXELS + _LETTER_PIXELS * len(series.name) for series in all_series]
    # Many entries move closer together, so that the last one is not cut off.
    squeeze = min(1.0, (_WIDTH - legend_x) / sum(widths))
    for series, width in zip(all_series, widths):
        shapes.append(_markers(series, x_scale, y_scale))
        shapes.append(_legend_entry(series, legend_x))
        legend_x += squeeze * width
    return f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img">{"".join(shapes)}</svg>'


def to_image(figure: Figure) -> str:
    """Return the figure as an <img> element, or an empty string if it has no point that can be drawn.

    An untrusted notebook removes <svg> elements, but shows images.
    """
    svg = to_svg(figure)
    if not svg:
        return ""
    # An image does not know the page's colours, so its text is a grey that suits light and dark pages.
    attributes = 'xmlns="http://www.w3.org/2000/svg" fill="#808080" font-family="sans-serif" font-size="11"'
    standalone = svg.replace("<svg", f"<svg {attributes}", 1)
    data = base64.b64encode(standalone.encode()).decode()
    return f'<img alt="{figure.layout.title.text}" src="data:image/svg+xml;base64,{data}">'


def _drawable_series(figure: Figure) -> list[_Series]:
    """Return a series for each trace that has a point to draw. Long traces are thinned.

    A point cannot be drawn if a coordinate is not finite, or if its x is not positive on a log axis.
    """
    all_series = []
    for trace in figure.data:
        if trace.x is None:
            continue
        xs = np.array(trace.x, float)
        ys = np.array(trace.y, float)
        has_place = np.isfinite(xs + ys)
        if figure.layout.xaxis.type == "log":
            has_place &= xs > 0
        if not has_place.any():
            continue
        points = np.union1d(np.arange(len(xs))[:_FIRST_POINTS], np.argsort(ys)[-_HIGHEST_POINTS:])
        points = points[has_place[points]]
        marker = trace.marker.to_plotly_json()
        all_series.append(_Series(trace.name, marker, xs[points].tolist(), ys[points].tolist()))
    return all_series


def _round_numbers(lo: float, hi: float) -> list[float]:
    """Return round numbers between `lo` and `hi` for ticks: the multiples of 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10((hi - lo) / _MAX_TICK_INTERVALS))
    steps = [power * factor for factor in (1, 2, 5, 10)]
    step = next(step for step in steps if (hi - lo) / step <= _MAX_TICK_INTERVALS)
    multiples = np.arange(math.ceil(lo / step), math.floor(hi / step) + 1)
    return (multiples * step).tolist()


def _grid_and_labels(layout: Any, x_scale: _Scale, y_scale: _Scale) -> list[str]:
    """Return the shapes of the grid, the three titles and the ticks' labels."""
    x_ticks = x_scale.ticks()
    y_ticks = y_scale.ticks()
    vertical_lines = "".join(f"M{x} {_TOP}V{_BOTTOM}" for x, _ in x_ticks)
    horizontal_lines = "".join(f"M{_LEFT} {y}H{_RIGHT}" for y, _ in y_ticks)
    under_x_axis = f'x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 8}"'
    beside_y_axis = f'transform="translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)"'
    return [
        f'<path d="{vertical_lines}{horizontal_lines}" stroke="#888" stroke-opacity="0.25"/>',
        f'<text x="4" y="14" style="font-size:14px">{layout.title.text}</text>',
        f'<text {under_x_axis} text-anchor="middle">{layout.xaxis.title.text}</text>',
        f'<text {beside_y_axis} text-anchor="middle">{layout.yaxis.title.text}</text>',
        *(f'<text x="{x}" y="{_BOTTOM + 15}" text-anchor="middle">{label}</text>' for x, label in x_ticks),
        *(f'<text x="{_LEFT - 5}" y="{y + 4}" text-anchor="end">{label}</text>' for y, label in y_ticks),
    ]


def _markers(series: _Series, x_scale: _Scale, y_scale: _Scale) -> str:
    shapes = [
        _marker(series.marker, x_scale.pixel(x), y_scale.pixel(y)) for x, y in zip(series.xs, series.ys)
    ]
    return f'<g opacity="{series.marker.get("opacity", 1)}">{"".join(shapes)}</g>'


def _legend_entry(series: _Series, x: float) -> str:
    text_x = x + series.marker["size"] / 2 + 5
    return _marker(series.marker, x, 36) + f'<text x="{text_x}" y="40">{series.name}</text>'


def _marker(marker: Mapping[str, Any], x: float, y: float) -> str:
    """Draw a plotly marker around this pixel: a diamond or else a circle, filled or open."""
    radius = marker["size"] / 2
    symbol = marker.get("symbol", "")
    if "open" in symbol:
        paint = f'fill="none" stroke="{marker["color"]}" stroke-width="1.5"'
    else:
        paint = f'fill="{marker["color"]}"'
    if "diamond" in symbol:
        outline = f"M{x - radius} {y}l{radius} {-radius}l{radius} {radius}l{-radius} {radius}z"
        return f'<path d="{outline}" {paint}/>'
    return f'<circle cx="{x}" cy="{y}" r="{radius}" {paint}/>'
