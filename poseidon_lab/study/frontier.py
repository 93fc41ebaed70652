"""The frontier as users see it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from poseidon_lab.study import tables
from poseidon_lab.study.choice import Choice

if TYPE_CHECKING:
    import pandas as pd


class Frontier(Sequence[Choice]):
    """The choices that no other beats in both cost and error, cheapest first."""

    def __init__(self, choices: Sequence[Choice], baseline: Choice) -> None:
        self._choices, self._baseline = list(choices), baseline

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
        from poseidon_lab.views.plots import frontier_plot

        measured = self._baseline._bench.judges_by_runs
        return frontier_plot(self.to_frame(), self._row(self._baseline), measured)

    def __repr__(self) -> str:
        return self.to_frame().drop(columns="worst_input").to_string()

    def _repr_html_(self) -> str:
        return self.to_frame().to_html()
