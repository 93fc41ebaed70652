"""A plotly scatter figure as plain SVG, for pages that must show it without a script."""

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 320, 58, 388, 58, 276
_MOST_POINTS = 500


def _scale(
    axis: Any, values: list[float], start: float, end: float
) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    """From a value to its pixel, and the ticks."""
    own = math.log10 if axis.type == "log" else float
    lo, hi = min(map(own, values)), max(map(own, values))
    lo, hi = lo - (hi - lo or 1) / 20, hi + (hi - lo or 1) / 20
    unit = 10 ** math.floor(math.log10((hi - lo) / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (hi - lo) / (unit * factor) <= 6)
    marks = (np.arange(math.ceil(lo / step), math.floor(hi / step) + 1) * step).tolist()
    ticks = [(x, f"{x + 0:.6g}") for x in marks] if own is float else [(10**x, f"{10**x:.2g}") for x in marks]
    ticks = list(zip(axis.tickvals, axis.ticktext)) if axis.tickvals else ticks

    def pixel(value: float) -> float:
        return round(start + (own(value) - lo) / (hi - lo) * (end - start), 1)

    return pixel, [(pixel(value), label) for value, label in ticks if lo <= own(value) <= hi]


def _marker(marker: Mapping[str, Any], x: float, y: float) -> str:
    radius = marker["size"] / 2
    symbol = marker.get("symbol", "")
    paint = f'fill="{marker["color"]}"'
    if "open" in symbol:
        paint = f'fill="none" stroke="{marker["color"]}" stroke-width="1.5"'
    if "diamond" in symbol:
        return (
            f'<path d="M{x - radius} {y}l{radius} {-radius}l{radius} {radius}l{-radius} {radius}z" {paint}/>'
        )
    return f'<circle cx="{x}" cy="{y}" r="{radius}" {paint}/>'


def still(figure: Any) -> str:
    """The figure's texts are escaped already, since plotly reads them as HTML too."""
    layout, series = figure.layout, []
    for trace in (trace for trace in figure.data if trace.x is not None):
        xs, ys = np.array(trace.x, float), np.array(trace.y, float)
        usable = np.isfinite(xs + ys) & ((xs > 0) | (layout.xaxis.type != "log"))
        rows = np.union1d(np.arange(len(xs))[:_MOST_POINTS], np.argsort(ys)[-20:])
        series += [(trace, [(xs[i], ys[i]) for i in rows if usable[i]])] * bool(usable.any())
    if not series:
        return ""
    across, x_ticks = _scale(layout.xaxis, [x for _, own in series for x, _ in own], _LEFT, _RIGHT)
    up, y_ticks = _scale(layout.yaxis, [y for _, own in series for _, y in own], _BOTTOM, _TOP)
    grid = "".join(
        [*(f"M{x} {_TOP}V{_BOTTOM}" for x, _ in x_ticks), *(f"M{_LEFT} {y}H{_RIGHT}" for y, _ in y_ticks)]
    )
    shapes = [
        f'<path d="{grid}" stroke="#888" stroke-opacity="0.25"/>',
        f'<text x="4" y="14" style="font-size:14px">{layout.title.text}</text>',
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 8}" text-anchor="middle">{layout.xaxis.title.text}</text>',
        f'<text transform="translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)" text-anchor="middle">'
        f"{layout.yaxis.title.text}</text>",
        *(f'<text x="{x}" y="{_BOTTOM + 15}" text-anchor="middle">{label}</text>' for x, label in x_ticks),
        *(f'<text x="{_LEFT - 5}" y="{y + 4}" text-anchor="end">{label}</text>' for y, label in y_ticks),
    ]
    left = 12
    for trace, own in series:
        # Each look at an attribute of a plotly object is slow.
        marker = trace.marker.to_plotly_json()
        dots = "".join(_marker(marker, across(x), up(y)) for x, y in own)
        shapes.append(f'<g opacity="{trace.marker.opacity or 1}">{dots}</g>')
        label = f'<text x="{left + trace.marker.size / 2 + 5}" y="40">{trace.name}</text>'
        shapes.append(_marker(marker, left, 36) + label)
        left += 30 + 6 * len(trace.name)
    return f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img">{"".join(shapes)}</svg>'


def picture(figure: Any) -> str:
    """The same as an image. A notebook that is not trusted removes SVG elements, but shows images."""
    drawing = still(figure)
    if not drawing:
        return ""
    # An image does not know the page's colours, so its text is a grey that suits light and dark pages.
    look = 'xmlns="http://www.w3.org/2000/svg" fill="#808080" font-family="sans-serif" font-size="11"'
    data = base64.b64encode(drawing.replace("<svg", f"<svg {look}", 1).encode()).decode()
    return f'<img alt="{figure.layout.title.text}" src="data:image/svg+xml;base64,{data}">'
