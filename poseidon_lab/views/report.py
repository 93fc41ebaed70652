"""A study as HTML that needs no script and no other file."""

import html

from poseidon_lab.errors import LabError
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.study import Study
from poseidon_lab.views import formulas, markup, panels, plots
from poseidon_lab.views.markup import heading, number, paragraph
from poseidon_lab.views.still import still
from poseidon_lab.views.trace_table import trace_table

_PAGE = (
    "color-scheme:light dark;font-family:system-ui,sans-serif;max-width:900px;margin:2em auto;padding:0 1em"
)


def title(study: Study) -> str:
    return paragraph(markup.bold(study.kernel.name), f" for {study._bench.domain}")


def overview(study: Study, choice: Choice) -> str:
    """The plots, the choice's figures and the frontier."""
    bench, frame = study._bench, study.frontier.to_frame()
    target = None if bench.on_device else "cpu"
    comparison = choice.compare(target=target) if bench.scoring else None
    figures = [plots.ringed(study.frontier.plot(), choice)]
    if comparison:
        figures.append(
            plots.error_plot({"baseline": study.baseline.compare(target=target), "picked": comparison})
        )
    formats = {
        "predicted_cost": ".2f",
        "predicted_error": ".1e",
        "measured_error": ".1e",
        "measured_bits": ".2f",
    }
    formats |= {"worst_ulp_seen": ".3g", "measured_ns": ".3g", "measured_speedup": ".2f"}
    columns = [name for name in formats if name in frame and frame[name].notna().any()]
    rows = [
        [row["picks"][:120], *(number(row[name], formats[name]) for name in columns)]
        for row in frame.to_dict("records")
    ]
    marks = ['class="pl-on"' * (point == choice) for point in study.frontier]
    return "".join(
        [
            title(study),
            f'<div class="pl-row">{"".join(map(still, figures))}</div>',
            panels.summary(choice, comparison, bench.timings.get(choice.rows)),
            markup.table(
                ["frontier", *(name.replace("_", " ") for name in columns)], rows, marks, range(1, 9)
            ),
        ]
    )


def page(study: Study, choice: Choice) -> str:
    if not isinstance(choice, Choice) or choice._bench is not study._bench:
        raise LabError("A report is about a choice of this study, such as study.pick(tau=1e-7).")
    bench = study._bench
    picks = [[pick.unit, formulas.described(pick, True)] for pick in bench.picks(choice.rows)]
    largest = max(
        [*bench.parts.subgraphs, *bench.parts.others], key=lambda p: len(p.operations), default=None
    )
    parts = [overview(study, choice)]
    parts += [heading("What is picked"), markup.table(["unit", ""], picks), panels.derivation(choice)] * bool(
        picks
    )
    try:
        colouring = "local error" if bench.scoring else "sensitivity"
        parts += [heading("Where the digits go"), panels.where(choice, largest, colouring)]
        parts += [heading("The original at its worst point"), trace_table(study.baseline.trace())]
    except LabError as error:
        parts.append(paragraph(error, look="note"))
    parts += [heading("Source"), panels.source(choice, study.baseline, "c", False, False)]
    parts += [heading("For Poseidon"), panels.export(choice, False)]
    remarks = [[remark.unit, remark.kind, remark.message[:400]] for remark in bench.proposal.remarks]
    parts += [heading("Remarks"), markup.scrolling(markup.table(["unit", "kind", ""], remarks))] * bool(
        remarks
    )
    head = f'<meta charset="utf-8"><title>{html.escape(study.kernel.name)}: poseidon-lab</title>'
    return f'<!doctype html><html lang="en" style="{_PAGE}">{head}<body>{markup.styled("".join(parts))}</body></html>\n'
