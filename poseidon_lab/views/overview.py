"""The parts of a study's overview, and the HTML page that holds a report.

The overview opens a report, and stands in for a workbench that is not running.
"""

import html
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from poseidon_lab.views import markup
from poseidon_lab.views.summary import Label, short_label

if TYPE_CHECKING:
    import pandas as pd

_PAGE_STYLE = (
    "color-scheme:light dark;font-family:system-ui,sans-serif;max-width:900px;margin:2em auto;padding:0 1em"
)
# The columns of a frontier's table that are shown, in order, each with the format of its numbers.
_COLUMN_FORMATS = {
    "predicted_cost": ".2f",
    "predicted_error": ".1e",
    "measured_error": ".1e",
    "measured_bits": ".2f",
    "worst_ulp_seen": ".3g",
    "size": ".0f",
    "measured_ns": ".3g",
    "measured_speedup": ".2f",
    "speedup_over_original": ".2f",
}
_HEADINGS = {"measured_speedup": "speed-up over the baseline", "speedup_over_original": "over your function"}


def title(kernel_name: str, inputs: str) -> str:
    return markup.paragraph(markup.bold(kernel_name), f" for {inputs}")


def side_by_side(drawings: Iterable[str]) -> str:
    """Set pieces of HTML in a row, which wraps on a narrow page."""
    return f'<div class="pl-row">{"".join(drawings)}</div>'


def frontier_table(frame: "pd.DataFrame", labels: Sequence[Label], picked: Label) -> str:
    """Show a frontier's table, given each point's label. Mark the `picked` point, and leave out empty columns."""
    columns = [name for name in _COLUMN_FORMATS if name in frame and frame[name].notna().any()]
    headings = ["frontier", *(_HEADINGS.get(name, name.replace("_", " ")) for name in columns)]
    rows = []
    for label, point in zip(labels, frame.to_dict("records")):
        numbers = [markup.number(point[name], _COLUMN_FORMATS[name]) for name in columns]
        name = short_label(label)
        if note := point.get("timing_note"):
            name = markup.Raw(markup.text(name) + markup.bold(f" ({note})"))
        rows.append([name, *numbers])
    marks = ['class="pl-on"' if label == picked else "" for label in labels]
    return markup.table(headings, rows, row_attributes=marks, number_columns=range(1, len(headings)))


def document(kernel_name: str, body: str) -> str:
    """Make a whole HTML page of `body`, which needs no script and no other file."""
    head = f'<meta charset="utf-8"><title>{html.escape(kernel_name)}: poseidon-lab</title>'
    return f'<!doctype html><html lang="en" style="{_PAGE_STYLE}">{head}<body>{markup.styled(body)}</body></html>\n'
