"""The tabs that only put controls round a panel: Operations, Trace, Export and Keep."""

import re

from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.study.tracing import Trace
from poseidon_lab.views import markup, panels
from poseidon_lab.views.markup import code, paragraph
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State, options


def operations(state: State) -> str:
    parts = state.study._bench.parts.all
    numbered = len(state.study._bench.parts.subgraphs)
    labels = {}
    for index, part in enumerate(parts):
        name = index if index < numbered else "other"
        labels[index] = f"{name}: {len(part.operations)} operations{_lines(part)}"
    settings = controls.row(
        controls.menu("Subgraph", labels, state.part, "part"), _toggle(state, "Colouring", "colouring")
    )
    shown = None if state.part is None else parts[state.part]
    return settings + panels.where(state.choice, shown, state.colouring)


def trace(state: State) -> str:
    hint = "Click a sample in the error plot. At first it is the worst one."
    settings = controls.row(_toggle(state, "Trace of", "traced"), paragraph(hint, look="note"))
    if isinstance(state.trace, Trace):
        return settings + state.trace.to_html()
    return settings + paragraph(state.trace, look="alert")


def export(state: State) -> str:
    settings = controls.row(_toggle(state, "Language", "language"), _toggle(state, "Form", "form"))
    as_diff = state.form == "diff"
    source = panels.source(state.choice, state.study.baseline, state.language, as_diff, buttons=True)
    return settings + panels.export(state.choice, buttons=True) + source


def keep(state: State) -> str:
    stem = re.sub(r"\W+", "_", state.study.kernel.name).strip("_") or "kernel"
    save = [controls.text_field("path", "Study file", f"{stem}.study"), controls.submit_button("Save study")]
    report = [
        controls.text_field("path", "Report file", f"{stem}.html"),
        controls.submit_button("Write report"),
    ]
    variables = (
        f"<label>Study {controls.text_field('study', 'Variable for the study', 'study')}</label>"
        f"<label>Pick {controls.text_field('choice', 'Variable for the pick', 'choice')}</label>"
        f"{controls.submit_button('Assign variables')}"
    )
    snippet = f"choice = study.apply({list(state.choice.rows)})"
    return "".join(
        [
            markup.heading("In a file"),
            controls.form("save", "".join(save), "save"),
            controls.form("report", "".join(report), "report"),
            markup.heading("In the notebook"),
            controls.form("assign", variables, "assign"),
            paragraph("In this study, the pick is ", code(snippet), " ", markup.copy_button(snippet)),
        ]
    )


def _toggle(state: State, label: str, field: str) -> str:
    return controls.toggle(label, options(state)[field], getattr(state, field), "set", field)


def _lines(part: Subgraph) -> str:
    lines = sorted({instr.location.line for instr in part.operations if instr.location})
    if len(lines) > 1:
        return f", lines {lines[0]} to {lines[-1]}"
    return f", line {lines[0]}" if lines else ""
