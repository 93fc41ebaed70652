"""What most teaching tools return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from poseidon_lab.plots.style import Figure

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Chart:
    """A table and its plot. A notebook shows the plot, and `print` the table.

    >>> chart = lab.teach.spacing("binary16", between=(1, 4))
    >>> chart.to_frame()["x"].tolist()
    [1.0, 2.0, 4.0]
    >>> figure = chart.plot()
    """

    _frame: "pd.DataFrame"
    _plot: Callable[["pd.DataFrame"], Figure]

    def to_frame(self) -> "pd.DataFrame":
        """Return a copy of the table."""
        return self._frame.copy()

    def plot(self) -> Figure:
        """Return the table as a plotly figure."""
        return self._plot(self._frame)

    def __repr__(self) -> str:
        return repr(self._frame)

    def _ipython_display_(self) -> None:
        self.plot()._ipython_display_()
