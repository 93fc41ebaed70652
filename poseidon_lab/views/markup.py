"""Small pieces of HTML. Whatever is not wrapped in `Raw` is escaped."""

import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from poseidon_lab.excerpts import excerpt

STYLE = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("style.css", "formulas.css"))
# A share below this would be printed as 0%.
VISIBLE_SHARE = 0.005
# A point with large arrays would fill the page.
_MAX_POINT_LETTERS = 400


class Raw(str):
    """Markup that the lab wrote."""


def text(value: Any) -> str:
    # A notebook would typeset what stands between two dollar signs.
    return value if isinstance(value, Raw) else html.escape(str(value)).replace("$", "<span>$</span>")


def styled(body: str) -> str:
    return f'<style>{STYLE}</style><div class="pl tex2jax_ignore mathjax_ignore">{body}</div>'


def paragraph(*parts: Any, look: str = "") -> str:
    return f'<p class="pl-{look}">{"".join(map(text, parts))}</p>' if any(parts) else ""


def heading(title: str) -> str:
    return f"<h4>{text(title)}</h4>"


def bold(value: Any) -> Raw:
    return Raw(f"<b>{text(value)}</b>")


def code(value: Any) -> Raw:
    return Raw(f"<code>{text(value)}</code>")


def point(arguments: str) -> Raw:
    return code(excerpt(arguments, _MAX_POINT_LETTERS))


def scrolling(body: str) -> str:
    return f'<div class="pl-scroll">{body}</div>'


def block(source: str) -> str:
    return scrolling(f"<pre>{text(source)}</pre>")


def copy_button(value: str) -> Raw:
    return Raw(f'<button data-copy="{html.escape(value)}">Copy</button>')


def number(value: float, spec: str) -> str:
    return "" if value != value else format(value, spec)


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Any]],
    attributes: Sequence[str] = (),
    numbers: Sequence[int] = (),
) -> str:
    """`attributes` has an entry per row, and `numbers` lists the columns that are aligned right."""

    def cells(tag: str, row: Sequence[Any]) -> str:
        looks = (' class="pl-number"' * (i in numbers) for i in range(len(row)))
        return "".join(f"<{tag}{look}>{text(cell)}</{tag}>" for look, cell in zip(looks, row))

    body = (
        f"<tr {attributes[i] if attributes else ''}>{cells('td', row)}</tr>" for i, row in enumerate(rows)
    )
    return f"<table><thead><tr>{cells('th', headings)}</tr></thead><tbody>{''.join(body)}</tbody></table>"
