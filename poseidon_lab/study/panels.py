"""Gathers what a study knows about one choice, and hands it to `views` and `plots` to be drawn."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from poseidon_lab.candidates.candidate import Candidate, Picks
from poseidon_lab.errors import LabError
from poseidon_lab.plots.frontier import frontier_plot, mark_pick
from poseidon_lab.plots.style import Figure
from poseidon_lab.study import candidate_text, tables
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.frontier import Frontier, frontier_row, with_timing_notes
from poseidon_lab.study.listing import listing
from poseidon_lab.views import formulas, markup, overview, summary
from poseidon_lab.views.operations import coloured_operations

if TYPE_CHECKING:
    import pandas as pd


class _Alternative(NamedTuple):
    """A row of `Panels.alternatives()`."""

    row: int | None
    picked: bool
    html: str
    notes: str
    cost_delta: float
    error: float
    removable: bool


class Panels:
    """The pieces that a report and the workbench are built from, for one choice. Get it from `study.panels`.

    The HTML comes without the lab's style sheet, and its markup may change between releases.

    >>> panels = study.panels(study.apply([0]))
    >>> panels.title() in panels.overview() and panels.summary() in panels.overview()
    True
    >>> panels.frontier_plot().data[-1].name
    'picked'
    >>> panels.derivation()
    '<h4>How R0 was derived</h4>...'
    >>> "<svg" in panels.operations("local error", region=0)
    True
    >>> panels.alternatives("R0").query("picked").row.tolist()
    [0]
    """

    def __init__(
        self, choice: Choice, frontier: Frontier, comparison: Comparison | None, timings: "pd.DataFrame"
    ) -> None:
        self._choice = choice
        self._state = choice._state
        self._frontier = frontier
        self._comparison = comparison
        self._timings = timings

    def title(self) -> str:
        """HTML that names the kernel and its inputs."""
        request = self._state.request
        return overview.title(request.kernel.name, str(request.domain))

    def summary(self) -> str:
        """HTML with the choice's cost, error and size, why it works, and its time if that is known."""
        headline = summary.headline(_label(self._choice), self._choice.cost)
        code = self._code()
        has_only_a_profile = self._state.runs.scoring is None
        if has_only_a_profile:
            return headline + summary.modelled_error(self._choice.predicted_error) + code
        return (
            headline + self._measured_error() + self._error_on_another_device() + self._measured_time() + code
        )

    def frontier_plot(self) -> Figure:
        """A plotly figure of the frontier, with a ring round the choice."""
        evaluation = self._state.evaluation
        baseline = frontier_row(self._frontier._baseline)
        figure = frontier_plot(self._frontier_frame, baseline, measured=evaluation.by_runs)
        mark_pick(figure, self._choice.cost, evaluation.best_known_error(self._choice._picks))
        return figure

    def overview(self, drawings: Iterable[str] = ()) -> str:
        """HTML with the title, the `drawings` (each of them HTML), the summary and the frontier's table."""
        labels = [_label(point) for point in self._frontier]
        table = overview.frontier_table(self._frontier_frame, labels, picked=_label(self._choice))
        return self.title() + overview.side_by_side(drawings) + self.summary() + table

    def derivation(self, unit: str | None = None) -> str:
        """HTML that shows how each of the choice's candidates was derived, or only that of one unit."""
        parts = []
        for pick in self._choice._picks:
            if unit is None or pick.unit == unit:
                parts.append(markup.heading(f"How {pick.unit} was derived"))
                parts.append(markup.scrolling(formulas.derivation(candidate_text.view_of(pick))))
        return "".join(parts)

    def operations(self, colouring: str = "sensitivity", *, region: int | None = None) -> str:
        """HTML with the source, coloured by "sensitivity", "local error" or "precision".

        With `region`, a row of `study.regions`, that region's graph is drawn above it.
        """
        regions = self._state.findings.partition.all
        if region is not None and region not in range(len(regions)):
            raise LabError(f"{region!r} is no row of study.regions, which has {len(regions)}.")
        subgraph = None if region is None else regions[region]
        source = listing(self._state.request.kernel)
        return coloured_operations(self._choice.operations, colouring, subgraph, source)

    def alternatives(self, unit: str, *, typeset: bool = True) -> "pd.DataFrame":
        """A row for one unit's code as written, and then one for each of its candidates.

        The columns are the candidate's `row` in `study.candidates`, whether the choice has `picked` it, its
        formula or name as `html`, `notes` on it, its `cost_delta` and its `error` when it is picked alone, and
        whether it is `removable`. Formulas are MathML, or code if `typeset` is False.
        """
        import pandas as pd

        findings = self._state.findings
        candidates = [
            candidate for candidate in findings.picks(findings.offered_rows) if candidate.unit == unit
        ]
        if not candidates:
            raise LabError(f"{unit!r} is no unit of study.candidates.")
        rows = [self._as_written(candidates[0], typeset=typeset)]
        rows += [self._alternative(candidate, typeset=typeset) for candidate in candidates]
        return pd.DataFrame(rows).astype({"row": "Int64"})

    @cached_property
    def _frontier_frame(self) -> "pd.DataFrame":
        """The frontier's table, with the timings that were given to these panels in place of the study's own.

        The given timings may come from another target. If they cover no point, the table has no timing columns.
        """
        frame = self._frontier.to_frame().drop(
            columns=[*tables.TIMING_COLUMNS, "timing_note"], errors="ignore"
        )
        if not frame["picks"].isin(self._timings.index).any():
            return frame
        return with_timing_notes(frame.join(self._timings.reindex(columns=tables.TIMING_COLUMNS), on="picks"))

    def _code(self) -> str:
        choice = self._choice
        if not choice.rows:
            return summary.size_as_written(choice.size)
        return summary.changed_code(choice.size, self._frontier._baseline.size, choice.valid_on, choice.why)

    def _measured_error(self) -> str:
        choice = self._choice
        measured = summary.MeasuredError(
            bits=choice.bits,
            error=choice.error,
            error_interval=choice.error_interval,
            points=choice.points,
            evidence=choice.evidence,
            max_ulp=choice.max_ulp,
            worst_input=choice._worst_text,
            doubts=choice.doubts,
        )
        return summary.measured_error(measured)

    def _error_on_another_device(self) -> str:
        """Return HTML with the comparison's error, if there is a comparison and it ran on another device.

        The summary already gives the error on the device that the study scores on.
        """
        comparison = self._comparison
        if comparison is None or comparison.device == self._state.runs.programs.scoring_target.device_name():
            return ""
        return summary.error_on_device(comparison.device, comparison.bits.mean(), len(comparison.bits))

    def _measured_time(self) -> str:
        """Return HTML with the choice's time, or nothing if the choice has not been timed."""
        timing = self._timings.to_dict("index").get(self._choice.label)
        if timing is None:
            return ""
        return summary.measured_time(
            predicted_cost=self._choice.cost,
            median_ns=timing["measured_ns"],
            spread_ns=timing["spread_ns"],
            speedup=timing["measured_speedup"],
            device=timing["device"],
            speedup_over_original=timing.get("speedup_over_original", math.nan),
        )

    def _as_written(self, candidate: Candidate, *, typeset: bool) -> _Alternative:
        """Return the row of `alternatives` that leaves this candidate's unit as the user wrote it."""
        html = ""
        if replacement := candidate.replacement:
            html = formulas.as_written(replacement.subgraph.expressions[replacement.output], typeset=typeset)
        return _Alternative(
            row=None,
            picked=all(pick.unit != candidate.unit for pick in self._choice._picks),
            html=html,
            notes="as written",
            cost_delta=0.0,
            error=self._estimated_error(picks=()),
            removable=False,
        )

    def _alternative(self, candidate: Candidate, *, typeset: bool) -> _Alternative:
        """Return a candidate's row of `alternatives`. Its notes name the other units' picks that it would displace."""
        findings = self._state.findings
        row = findings.row_of[candidate]
        notes = candidate_text.notes(candidate)
        for other_row, reason in self._choice.conflicts(row).items():
            # That a candidate replaces the pick of its own unit goes without saying.
            if findings.candidates[other_row].unit != candidate.unit:
                notes.append(f"replaces row {other_row}: {reason}")
        return _Alternative(
            row=row,
            picked=row in self._choice.rows,
            html=formulas.described(candidate_text.view_of(candidate), typeset=typeset),
            notes=", ".join(notes),
            cost_delta=self._state.evaluation.cost((candidate,)) - 1,
            error=self._estimated_error((candidate,)),
            removable=candidate.is_typed,
        )

    def _estimated_error(self, picks: Picks) -> float:
        """Return the predicted error of the picks. If there is no prediction, compile and run them to measure it."""
        predicted = self._state.evaluation.predicted_error(picks)
        if math.isnan(predicted):
            return self._state.runs.score(picks).relative
        return predicted


def _label(choice: Choice) -> summary.Label:
    return summary.Label(choice.label, changes=len(choice.rows))
