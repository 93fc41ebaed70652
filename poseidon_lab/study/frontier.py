"""The frontier as users see it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from poseidon_lab.plots.frontier import frontier_plot
from poseidon_lab.study import tables
from poseidon_lab.study.choice import Choice

if TYPE_CHECKING:
    import pandas as pd

# At this mean relative error, not even the first bit of a result is right. Such a choice is cheap because
# it computes something else, such as 0, and would only crowd the points that are worth a look.
USELESS_ERROR = 0.5


class Frontier(Sequence[Choice]):
    """The choices that no other beats in both cost and error, cheapest first.

    `omitted` has those that are left out as useless, since their error is near 1.
    """

    def __init__(self, choices: Sequence[Choice], baseline: Choice, omitted: Sequence[Choice] = ()) -> None:
        self._choices, self._baseline = list(choices), baseline
        self.omitted = tuple(omitted)

    @overload
    def __getitem__(self, index: int) -> Choice: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Choice]: ...
    def __getitem__(self, index: int | slice) -> Choice | Sequence[Choice]:
        return self._choices[index]

    def __len__(self) -> int:
        return len(self._choices)

    def measure(self) -> "pd.DataFrame":
        """Time every point and the baseline on the study's target. Returns `to_frame()`, with the times."""
        self._baseline._bench.measure(choice.rows for choice in self._choices)
        return self.to_frame()

    def to_frame(self) -> "pd.DataFrame":
        """A row per point. Predicted figures and measured ones have columns of their own."""
        import pandas as pd

        return pd.DataFrame([self._row(choice) for choice in self._choices]).rename_axis("point")

    def _row(self, choice: Choice) -> dict[str, Any]:
        row = {
            "picks": tables.label(choice._bench, choice.rows),
            "predicted_cost": choice.cost,
            "predicted_error": choice.predicted_error,
            "measured_error": choice.error,
            "measured_bits": choice.bits,
            "worst_ulp_seen": choice.max_ulp,
            "exportable": choice.exportable,
            "evidence": choice.evidence,
            "points": choice.points,
            "worst_input": choice._worst_text,
        }
        if timed := choice._bench.timings.get(choice.rows):
            timing, speedup = timed
            row |= {"measured_ns": timing.median, "spread_ns": timing.spread, "measured_speedup": speedup}
        return row

    def plot(self) -> Any:
        """A plotly figure of error against cost, with the baseline marked."""
        measured = self._baseline._bench.judges_by_runs
        return frontier_plot(self.to_frame(), self._row(self._baseline), measured)

    @property
    def _footnote(self) -> str:
        count = len(self.omitted)
        if not count:
            return ""
        points = "1 point" if count == 1 else f"{count} points"
        return f"frontier.omitted has {points} more, with a relative error of {USELESS_ERROR} or above."

    def __repr__(self) -> str:
        table = self.to_frame().drop(columns="worst_input").to_string()
        return f"{table}\n{self._footnote}" if self.omitted else table

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html()
        return f"{table}<p>{self._footnote}</p>" if self.omitted else table
