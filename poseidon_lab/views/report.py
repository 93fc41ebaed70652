"""A study as HTML that needs no script and no other file."""

import html
from collections.abc import Callable, Iterable
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.plots import figures as plots
from poseidon_lab.plots.frontier import mark_pick
from poseidon_lab.plots.point_errors import error_plot
from poseidon_lab.plots.still import to_svg
from poseidon_lab.study.bench import Timings
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.study import Study
from poseidon_lab.views import formulas, markup, panels
from poseidon_lab.views.markup import heading, number, paragraph

_PAGE = (
    "color-scheme:light dark;font-family:system-ui,sans-serif;max-width:900px;margin:2em auto;padding:0 1em"
)
_FORMATS = {
    "predicted_cost": ".2f",
    "predicted_error": ".1e",
    "measured_error": ".1e",
    "measured_bits": ".2f",
    "worst_ulp_seen": ".3g",
    "measured_ns": ".3g",
    "measured_speedup": ".2f",
}


def frontier_frame(study: Study, timings: Timings) -> Any:
    frame = study.frontier.to_frame()
    frame = frame.drop(columns=["measured_ns", "spread_ns", "measured_speedup"], errors="ignore")
    for point, choice in enumerate(study.frontier):
        if choice.rows in timings:
            timing, speedup = timings[choice.rows]
            frame.loc[point, "measured_ns"] = timing.median
            frame.loc[point, "measured_speedup"] = speedup
    return frame


def picked_frontier(study: Study, choice: Choice, timings: Timings) -> Any:
    baseline = study.frontier._row(study.baseline)
    figure = plots.frontier_plot(frontier_frame(study, timings), baseline, study._bench.judges_by_runs)
    mark_pick(figure, choice.cost, choice._shown_error)
    return figure


def title(study: Study) -> str:
    return paragraph(markup.bold(study.kernel.name), f" for {study._bench.domain}")


def overview(study: Study, choice: Choice, draw: Callable[[Any], str]) -> str:
    """The plots, the choice's figures and the frontier. `draw` turns a figure into HTML."""
    bench = study._bench
    comparisons = {}
    if bench.scoring:
        target = None if bench.on_device else "cpu"
        comparisons["baseline"] = study.baseline.compare(target=target)
        comparisons["picked"] = choice.compare(target=target)
    figures = [picked_frontier(study, choice, bench.timings)]
    if comparisons:
        figures.append(
            error_plot(
                comparisons["baseline"].inputs, {name: each.bits for name, each in comparisons.items()}
            )
        )
    return arranged(study, choice, map(draw, figures), comparisons.get("picked"), bench.timings)


def arranged(
    study: Study, choice: Choice, drawings: Iterable[str], comparison: Comparison | None, timings: Timings
) -> str:
    """An overview of what has been measured and drawn already."""
    return "".join(
        [
            title(study),
            f'<div class="pl-row">{"".join(drawings)}</div>',
            panels.summary(choice, comparison, timings.get(choice.rows)),
            _frontier_table(study, choice, timings),
        ]
    )


def _frontier_table(study: Study, choice: Choice, timings: Timings) -> str:
    frame = frontier_frame(study, timings)
    columns = [name for name in _FORMATS if name in frame and frame[name].notna().any()]
    headings = ["frontier", *(name.replace("_", " ") for name in columns)]
    rows = [
        [panels.label(point), *(number(row[name], _FORMATS[name]) for name in columns)]
        for point, row in zip(study.frontier, frame.to_dict("records"))
    ]
    marks = ['class="pl-on"' if point == choice else "" for point in study.frontier]
    return markup.table(headings, rows, row_attributes=marks, number_columns=range(1, len(headings)))


def page(study: Study, choice: Choice) -> str:
    if not isinstance(choice, Choice) or choice._bench is not study._bench:
        raise LabError("A report is about a choice of this study, such as study.pick(tau=1e-7).")
    bench = study._bench
    picks = [[pick.unit, formulas.described(pick, True)] for pick in bench.picks(choice.rows)]
    parts = [overview(study, choice, to_svg)]
    if picks:
        parts += [heading("What is picked"), markup.table(["unit", ""], picks), panels.derivation(choice)]
    try:
        colouring = "local error" if bench.scoring else "sensitivity"
        parts += [heading("Where the digits go"), panels.where(choice, bench.parts.largest, colouring)]
        parts += [heading("The original at its worst point"), study.baseline.trace().to_html()]
    except LabError as error:
        parts.append(paragraph(error, look="note"))
    parts += [heading("Source"), panels.source(choice, study.baseline, "c", False, False)]
    parts += [heading("For Poseidon"), panels.export(choice, False)]
    remarks = [[remark.unit, remark.kind, remark.message] for remark in bench.proposal.remarks]
    if remarks:
        parts += [heading("Remarks"), markup.scrolling(markup.table(["unit", "kind", ""], remarks))]
    head = f'<meta charset="utf-8"><title>{html.escape(study.kernel.name)}: poseidon-lab</title>'
    return f'<!doctype html><html lang="en" style="{_PAGE}">{head}<body>{markup.styled("".join(parts))}</body></html>\n'
