"""`lab.teach.spacing`: how the gap between floats grows with their size."""

import math
import sys

from poseidon_lab.analysis.bits import bits
from poseidon_lab.analysis.chart import Chart
from poseidon_lab.errors import LabError
from poseidon_lab.plots.lessons import spacing_plot

_DEFAULT_FORMATS = ("binary64", "binary32", "binary16")
# This is the exponent of the largest power of two that a Python float holds.
_MAX_EXPONENT = sys.float_info.max_exp - 1


def spacing(*formats: str | tuple[int, int], between: tuple[float, float] = (1e-9, 1e6)) -> Chart:
    """Chart the gap from each power of two to the next float, in each format.

    The formats are those that `bits` takes: by default binary64, binary32 and binary16.

    >>> lab.teach.spacing("binary16", between=(1024, 4096)).to_frame()["ulp"].tolist()
    [1.0, 2.0, 4.0]
    """
    import pandas as pd

    if not 0 < between[0] < between[1] < math.inf:
        raise LabError(f"between= must be (lo, hi) with 0 < lo < hi, not {between!r}.")
    powers = _powers_of_two_around(between[0], between[1])
    rows = []
    for format_ in formats or _DEFAULT_FORMATS:
        for power in powers:
            rounded = bits(power, format_)
            if 0 < rounded.value < math.inf:
                rows.append([rounded.format, rounded.value, rounded.ulp, rounded.ulp / rounded.value])
    frame = pd.DataFrame(rows, columns=["format", "x", "ulp", "relative"])
    return Chart(frame.drop_duplicates(), spacing_plot)


def _powers_of_two_around(lo: float, hi: float) -> list[float]:
    """List the powers of two from the last that is at most `lo` to the first that is at least `hi`."""
    first = math.floor(math.log2(lo))
    last = min(math.ceil(math.log2(hi)), _MAX_EXPONENT)
    return [2.0**exponent for exponent in range(first, last + 1)]
