"""Small pieces of HTML. These functions escape whatever text they are given, unless it is wrapped in `Raw`."""

import html
import math
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from poseidon_lab.excerpts import excerpt

STYLE = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("style.css", "formulas.css"))
# A share below this would be printed as 0%.
VISIBLE_SHARE = 0.005
# The text of a point's arguments is cut here, since a point with large arrays would fill the page.
_MAX_POINT_LETTERS = 400


class Raw(str):
    """HTML that the lab wrote, and that must not be escaped again."""


def text(value: object) -> str:
    """Return the value as HTML: as it is if it is `Raw`, and escaped otherwise."""
    if isinstance(value, Raw):
        return value
    # A notebook would typeset what stands between two dollar signs in one element.
    return html.escape(str(value)).replace("$", "<span>$</span>")


def styled(body: str) -> str:
    """Return the HTML `body` with the lab's style sheet, in a box that MathJax leaves alone."""
    return f'<style>{STYLE}</style><div class="pl tex2jax_ignore mathjax_ignore">{body}</div>'


def paragraph(*parts: object, look: str = "") -> str:
    """Join the parts into a paragraph with the CSS class pl-`look`. If all are empty, return an empty string."""
    if not any(parts):
        return ""
    body = "".join(map(text, parts))
    return f'<p class="pl-{look}">{body}</p>'


def heading(title: str) -> str:
    return f"<h4>{text(title)}</h4>"


def bold(value: object) -> Raw:
    return Raw(f"<b>{text(value)}</b>")


def code(value: object) -> Raw:
    return Raw(f"<code>{text(value)}</code>")


def point(arguments: str) -> Raw:
    """Show the text of a point's arguments as code, cut short if it is long."""
    return code(excerpt(arguments, _MAX_POINT_LETTERS))


def scrolling(body: str) -> str:
    """Put the HTML `body` in a box of limited height, with scroll bars."""
    return f'<div class="pl-scroll">{body}</div>'


def copy_button(value: str) -> Raw:
    """Return a button that copies `value` to the clipboard. It works only in the workbench, which has a script."""
    return Raw(f'<button data-copy="{html.escape(value)}">Copy</button>')


def number(value: float, spec: str) -> str:
    """Format a number for a table's cell. NaN leaves the cell empty."""
    return "" if math.isnan(value) else format(value, spec)


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    row_attributes: Sequence[str] = (),
    number_columns: Container[int] = (),
) -> str:
    """Return a table. `row_attributes` has each row's HTML attributes, and `number_columns` are aligned right."""
    head = _cells("th", headings, number_columns)
    body = []
    for index, row in enumerate(rows):
        attributes = row_attributes[index] if row_attributes else ""
        body.append(f"<tr {attributes}>{_cells('td', row, number_columns)}</tr>")
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(body)}</tbody></table>"


def _cells(tag: str, row: Sequence[object], number_columns: Container[int]) -> str:
    cells = []
    for column, value in enumerate(row):
        attributes = ' class="pl-number"' if column in number_columns else ""
        cells.append(f"<{tag}{attributes}>{text(value)}</{tag}>")
    return "".join(cells)
