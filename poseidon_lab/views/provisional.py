"""The frontier so far, while an exploration runs: a line of text, and a small drawing that needs no script."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from poseidon_lab.progress import Provisional
from poseidon_lab.views import markup

# These are the drawing's size, and the edges of the area within its axes, in pixels.
_WIDTH = 420
_HEIGHT = 170
_LEFT = 62
_RIGHT = 404
_TOP = 10
_BOTTOM = 130
# An error of 0 is drawn here, below any rounding error of binary64.
_LEAST_ERROR = 1e-19
_MOST_TICKS = 5
_BLUE = "#1f87cf"


class Point(NamedTuple):
    # The cost (baseline = 1).
    cost: float
    # The mean relative error on the scoring sample.
    error: float


def provisional(frontier: Sequence[Point], baseline: Point) -> Provisional:
    """Describe and draw the frontier, which is cheapest first."""
    cheapest = frontier[0]
    most_accurate = frontier[-1]
    line = f"so far error {most_accurate.error:.0e} at cost {most_accurate.cost:.2f}"
    if cheapest != most_accurate:
        line += f", {cheapest.error:.0e} at {cheapest.cost:.2f}"
    caption = f"{markup.bold('Provisional frontier')}, while the search goes on: {markup.text(line)}"
    return Provisional(
        line, f'<div class="pl-provisional"><div>{caption}</div>{_drawing(frontier, baseline)}</div>'
    )


class _Axes:
    """Places points: the cost across from 0, and the logarithm of the error upwards."""

    def __init__(self, points: Sequence[Point]) -> None:
        self.most_cost = math.ceil(max(1, *(point.cost for point in points)))
        decades = [_decade(point.error) for point in points]
        self.lowest = math.floor(min(decades)) - 1
        self.highest = math.floor(max(decades)) + 1

    def x(self, cost: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * cost / self.most_cost, 1)

    def y(self, error: float) -> float:
        share = (_decade(error) - self.lowest) / (self.highest - self.lowest)
        return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

    def drawn(self) -> str:
        parts = [f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="gray"/>']
        for tick in range(_MOST_TICKS):
            cost = self.most_cost * tick / (_MOST_TICKS - 1)
            parts.append(_label(self.x(cost), _BOTTOM + 14, f"{cost:g}"))
        step = math.ceil((self.highest - self.lowest) / (_MOST_TICKS - 1))
        for decade in range(self.lowest, self.highest + 1, step):
            parts.append(_label(_LEFT - 4, self.y(10.0**decade) + 4, f"1e{decade}", anchor="end"))
        parts.append(
            _label((_LEFT + _RIGHT) / 2, _HEIGHT - 8, "predicted cost, as a share of the baseline's")
        )
        upright = _label(-(_TOP + _BOTTOM) / 2, 12, "mean relative error")
        parts.append(f'<g transform="rotate(-90)">{upright}</g>')
        return "".join(parts)


def _decade(error: float) -> float:
    return math.log10(max(error, _LEAST_ERROR))


def _label(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="currentColor" font-size="11">{words}</text>'


def _drawing(frontier: Sequence[Point], baseline: Point) -> str:
    """Draw the frontier as hollow points on a dashed staircase, and the baseline as a square."""
    axes = _Axes([*frontier, baseline])
    places = [(axes.x(point.cost), axes.y(point.error)) for point in frontier]
    stairs = "M{} {}".format(*places[0]) + "".join(f"H{x}V{y}" for x, y in places[1:])
    parts = [axes.drawn(), f'<path d="{stairs}" fill="none" stroke="{_BLUE}" stroke-dasharray="3"/>']
    x = axes.x(baseline.cost)
    y = axes.y(baseline.error)
    parts.append(f'<rect x="{x - 3}" y="{y - 3}" width="6" height="6" fill="currentColor"/>')
    parts.append(_label(x - 7, y + 12, "baseline", anchor="end"))
    parts += [
        f'<circle cx="{x}" cy="{y}" r="4" fill="none" stroke="{_BLUE}" stroke-width="2"/>' for x, y in places
    ]
    attributes = f'width="{_WIDTH}" height="{_HEIGHT}" role="img" aria-label="Provisional frontier"'
    return f"<svg {attributes}>{''.join(parts)}</svg>"
