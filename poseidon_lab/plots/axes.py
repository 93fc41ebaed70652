"""An axis for values of either sign that may span many orders of magnitude.

Plotly's log axis shows neither 0 nor negative numbers. So such values are mapped to positions on a linear
axis, and its ticks are labelled with the values that they stand for.
"""

import html

import numpy as np
from numpy.typing import ArrayLike, NDArray

from poseidon_lab.plots.style import Axis

# The span of the magnitudes is taken between these quantiles. Even a uniform sample has a few values very
# near 0, so more is left out at the low end.
_LOW_QUANTILE = 0.25
_HIGH_QUANTILE = 0.95
# With a span of this many powers of ten, a linear axis would crowd a quarter of the values into a pixel or two.
_DECADES_FOR_LOG_SCALE = 2
# With more intervals, the ticks' labels would touch in a figure of half a page's width.
_TICK_INTERVALS = 6


def fitted_axis(title: str, values: ArrayLike) -> tuple[NDArray[np.float64], Axis]:
    """Return the position of each value, and the settings of an axis that suits the values.

    The axis is logarithmic on both sides of 0 if the magnitudes span many decades, and otherwise linear. A NaN is
    placed at 0, and an infinity at the largest float.
    """
    finite = np.nan_to_num(np.asarray(values, np.float64))
    magnitudes = np.abs(finite[finite != 0])
    if not _spans_many_decades(magnitudes):
        return finite, {"title": html.escape(title)}

    # A position is the signed number of decades above this exponent. So 0 lies a decade or more from the rest.
    origin = np.floor(np.log10(magnitudes.min())) - 1
    exponents = np.log10(np.maximum(np.abs(finite), magnitudes.min()))
    positions = np.sign(finite) * (exponents - origin)
    decades_per_tick = np.ceil(np.ptp(positions) / _TICK_INTERVALS)
    ticks = np.arange(positions.min().round(), positions.max() + 0.5, decades_per_tick).tolist()
    labels = [_tick_label(tick, origin) for tick in ticks]
    return positions, {"title": html.escape(title), "tickvals": ticks, "ticktext": labels}


def _spans_many_decades(magnitudes: NDArray[np.float64]) -> bool:
    if len(magnitudes) == 0:
        return False
    low, high = np.quantile(np.log10(magnitudes), [_LOW_QUANTILE, _HIGH_QUANTILE])
    return high - low >= _DECADES_FOR_LOG_SCALE


def _tick_label(position: float, origin: float) -> str:
    """Return the label of the tick at a whole-numbered position: "0" at 0, and 10 ** (origin + n) at position n."""
    if position == 0:
        return "0"
    sign = "-" if position < 0 else ""
    return f"{sign}1e{abs(position) + origin:.0f}"
