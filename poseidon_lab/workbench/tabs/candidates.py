"""The Candidates tab: one unit's alternatives, a field for your own, and the pick's derivation."""

import math

from poseidon_lab.candidates.numbering import format_of
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.types import F32
from poseidon_lab.study import tables
from poseidon_lab.study.bench import Bench, Rows
from poseidon_lab.views import formulas, markup, panels
from poseidon_lab.views.markup import Raw, number, paragraph
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.actions import is_rewritable
from poseidon_lab.workbench.state import State, options, rows_of

# These kinds share one unit for each value.
_FITTED = ("approximation", "fused", "reciprocal")
_UNIT_TITLES = {
    "product": "matrix product",
    "compensated": "compensated sum",
    "storage": "storage of arguments and results",
}


def draw(state: State) -> str:
    bench = state.study._bench
    unit = state.unit if is_rewritable(state) else None
    field = controls.text_field("rewrite", "Your rewrite", placeholder="Your own rewrite, in Python's syntax")
    form = controls.form("rewrite", field + controls.submit_button("Add rewrite"), "add_rewrite", unit)
    labels = {pick.unit: _unit_label(pick) for pick in bench.picks(bench.offered_rows)}
    settings = controls.row(
        controls.menu("Unit", labels, state.unit, "unit"),
        controls.toggle("Notation", options(state)["notation"], state.notation, "set", "notation"),
    )
    if not labels:
        return paragraph("There is no candidate. study.remarks says why.") + form
    return settings + _table(state) + form + panels.derivation(state.choice, state.unit)


def _candidate(state: State, row: int) -> Candidate:
    return state.study._bench.proposal.candidates[row]


def _unit_label(candidate: Candidate) -> str:
    what = _UNIT_TITLES.get(candidate.kind, candidate.kind)
    change = candidate.change
    if isinstance(change, Replacement):
        what = "fit or fuse " if candidate.kind in _FITTED else "rewrite "
        what += change.subgraph.names[change.output]
        if candidate.unit.startswith("R") and format_of(candidate.unit) is F32:
            what += " in binary32"
    line = f", line {candidate.location.line}" if candidate.location else ""
    return f"{candidate.unit}: {what}{line}"


def _table(state: State) -> str:
    """A click on a row picks it. The first row is the code as written."""
    bench = state.study._bench
    rows = rows_of(state.study, state.unit)
    typeset = state.notation == "maths"
    change = _candidate(state, rows[0]).change
    written = formulas.as_written(change, typeset) if isinstance(change, Replacement) else ""
    cells: dict[int | None, list[object]] = {None: ["", _noted(written, "as written"), "", _error(bench, ())]}
    for row in rows:
        formula = formulas.described(_candidate(state, row), typeset)
        cost = f"{bench.relative_cost((row,)) - 1:+.0%}"
        cells[row] = [row, _noted(formula, _notes(state, row)), cost, _error(bench, (row,))]

    picked = next((row for row in state.choice.rows if row in rows), None)
    marked = []
    attributes = []
    for key, own in cells.items():
        clickable = f'{controls.sends("choose", state.unit, key)} tabindex="0"'
        marked.append(["\u25c9" if key == picked else "\u25cb", *own])
        attributes.append(f'{clickable} class="pl-on" data-focus' if key == picked else clickable)
    headings = ["", "row", "candidate", "cost", "error alone"]
    return markup.scrolling(
        markup.table(headings, marked, row_attributes=attributes, number_columns=(1, 3, 4))
    )


def _noted(formula: str, notes: str) -> Raw:
    return Raw(f'{markup.text(formula)}<div class="pl-note">{markup.text(notes)}</div>')


def _error(bench: Bench, rows: Rows) -> str:
    """What the model cannot price is run."""
    modelled = bench.predicted_error(rows)
    value = bench.score(rows).relative if math.isnan(modelled) else modelled
    return number(value, ".1e") if value else "0"


def _notes(state: State, row: int) -> Raw:
    bench = state.study._bench
    pick = _candidate(state, row)
    notes = []
    if bench.is_typed(row):
        notes.append("yours")
    if pick.kind in _FITTED:
        notes.append(pick.kind)
    if formats := pick.name.removeprefix(formulas.without_formats(pick)).strip(" []"):
        notes.append(formats)
    if pick.holds_on:
        notes.append("guarded")
    if not pick.item:
        notes.append("not exportable")
    for other, why in tables.conflicts(bench, row, state.choice.rows):
        if _candidate(state, other).unit != pick.unit:
            notes.append(f"replaces row {other}: {why}")
    text = markup.text(", ".join(notes))
    if bench.is_typed(row):
        text += " " + controls.button("Remove", "remove_rewrite", row)
    return Raw(text)
