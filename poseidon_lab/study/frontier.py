"""The frontier as users see it: a sequence of choices, with its table and its plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from poseidon_lab.plots.frontier import frontier_plot
from poseidon_lab.plots.style import Figure
from poseidon_lab.solve.ranking import USELESS_ERROR
from poseidon_lab.study import calls
from poseidon_lab.study.choice import Choice
from poseidon_lab.targets.timing import is_no_faster

if TYPE_CHECKING:
    import pandas as pd


class Frontier(Sequence[Choice]):
    """The choices that no other beats in both cost and error, cheapest first.

    `omitted` has the choices that are left out as useless, since their relative error is near 1.

    >>> cheapest, *_, most_accurate = study.frontier
    >>> cheapest.cost < most_accurate.cost and cheapest.error > most_accurate.error
    True
    >>> study.frontier.to_frame().predicted_cost.is_monotonic_increasing
    True
    >>> "measured_speedup" in study.frontier.measure()
    True
    >>> study.frontier.plot().layout.title.text
    'Frontier'
    """

    def __init__(self, choices: Sequence[Choice], baseline: Choice, omitted: Sequence[Choice] = ()) -> None:
        self._choices = list(choices)
        self._baseline = baseline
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
        """Time every point and the baseline on the study's target. Return `to_frame()`, with the times.

        `measured_speedup` is over the baseline, and `speedup_over_original` over your own Python function.
        """
        state = self._baseline._state
        calls.time(state, [choice._picks for choice in self._choices], state.request.target)
        return self.to_frame()

    def to_frame(self) -> "pd.DataFrame":
        """A row per choice. Predicted values and measured values are in separate columns."""
        import pandas as pd

        frame = pd.DataFrame([frontier_row(choice) for choice in self._choices]).rename_axis("point")
        return with_timing_notes(frame)

    def plot(self) -> Figure:
        """A plotly figure of error against cost, with the baseline marked."""
        is_measured = self._baseline._state.evaluation.by_runs
        return frontier_plot(self.to_frame(), frontier_row(self._baseline), measured=is_measured)

    def __repr__(self) -> str:
        table = self.to_frame().drop(columns="worst_input").to_string()
        return f"{table}\n{self._note_on_omitted()}" if self.omitted else table

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html()
        return f"{table}<p>{self._note_on_omitted()}</p>" if self.omitted else table

    def _note_on_omitted(self) -> str:
        count = len(self.omitted)
        points = "1 point" if count == 1 else f"{count} points"
        return f"frontier.omitted has {points} more, with a relative error of {USELESS_ERROR} or above."


def with_timing_notes(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Add the column `timing_note` if any point was timed. It marks those that are faster only by prediction."""
    if "measured_speedup" not in frame:
        return frame
    failed = map(is_no_faster, frame["predicted_cost"], frame["measured_speedup"])
    return frame.assign(timing_note=["no faster" if has_failed else "" for has_failed in failed])


def frontier_row(choice: Choice) -> dict[str, Any]:
    """Return a choice's row of `Frontier.to_frame()`. It has the columns of a timing only if it was timed."""
    row = {
        "picks": choice.label,
        "predicted_cost": choice.cost,
        "predicted_error": choice.predicted_error,
        "measured_error": choice.error,
        "measured_bits": choice.bits,
        "worst_ulp_seen": choice.max_ulp,
        "size": choice.size,
        "exportable": choice.exportable,
        "evidence": choice.evidence,
        "points": choice.points,
        "worst_input": choice._worst_text,
    }
    if timing := choice.timing:
        row["measured_ns"] = timing.median
        row["spread_ns"] = timing.spread
        row["measured_speedup"] = timing.speedup_over_baseline
        if timing.speedup_over_original is not None:
            row["speedup_over_original"] = timing.speedup_over_original
    return row
