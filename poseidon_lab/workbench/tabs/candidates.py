"""The Candidates tab: one unit's alternatives, a field for the user's own, and the pick's derivation."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from poseidon_lab.api import Panels
from poseidon_lab.views import markup
from poseidon_lab.views.markup import Raw, paragraph
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State

_HEADINGS = ["", "row", "candidate", "cost", "error alone"]
_NUMBER_COLUMNS = (1, 3, 4)
_PICKED_MARK = "\u25c9"
_UNPICKED_MARK = "\u25cb"


def draw(state: State, panels: Panels) -> str:
    field = controls.text_field("rewrite", "Your rewrite", placeholder="Your own rewrite, in Python's syntax")
    body = field + controls.submit_button("Add rewrite")
    form = controls.form("rewrite", body, "add_rewrite", state.rewritable_unit)
    if state.unit is None:
        return paragraph("There is no candidate. study.remarks says why.") + form
    settings = controls.row(
        controls.field_menu("Unit", state, "unit", _menu_entries(state.study.units)),
        controls.field_toggle("Notation", state, "notation"),
    )
    alternatives = panels.alternatives(state.unit, typeset=state.notation == "maths")
    return settings + _table(state.unit, alternatives) + form + panels.derivation(state.unit)


def _menu_entries(units: pd.DataFrame) -> dict[str, str]:
    entries = {}
    for unit, description, line in zip(units.index, units["description"], units["line"]):
        entries[unit] = f"{unit}: {description}"
        if pd.notna(line):
            entries[unit] += f", line {line}"
    return entries


def _table(unit: str, alternatives: pd.DataFrame) -> str:
    """Draw the table of a unit's alternatives, in which a click on a row picks it."""
    rows = []
    row_attributes = []
    for alternative in alternatives.to_dict("records"):
        rows.append(_cells(alternative))
        attributes = f'{controls.sends("choose", unit, alternative["row"])} tabindex="0"'
        if alternative["picked"]:
            attributes += ' class="pl-on" data-focus'
        row_attributes.append(attributes)
    table = markup.table(_HEADINGS, rows, row_attributes=row_attributes, number_columns=_NUMBER_COLUMNS)
    return markup.scrolling(table)


def _cells(alternative: Mapping[Any, Any]) -> list[object]:
    """Return the cells for one row of `Panels.alternatives`. For the code as written, `row` and the cost are blank."""
    row = alternative["row"]
    notes = markup.text(alternative["notes"])
    if alternative["removable"]:
        notes += " " + controls.button("Remove", "remove_rewrite", row)
    error = alternative["error"]
    return [
        _PICKED_MARK if alternative["picked"] else _UNPICKED_MARK,
        "" if row is None else row,
        Raw(f'{alternative["html"]}<div class="pl-note">{notes}</div>'),
        "" if row is None else f"{alternative['cost_delta']:+.0%}",
        "0" if error == 0 else markup.number(error, ".1e"),
    ]
