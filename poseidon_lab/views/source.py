"""What a user takes away: a choice's printed source, and its flag for Poseidon.

Where a choice cannot be printed or exported, these panels show the reason in its place.
"""

import difflib
import itertools
from contextlib import suppress
from typing import Protocol

from poseidon_lab.errors import LabError, collected_warnings
from poseidon_lab.views import markup
from poseidon_lab.views.markup import paragraph

# A line of a unified diff begins with a sign, which selects its CSS class.
_DIFF_CLASSES = {"+": "pl-added", "-": "pl-removed"}
# A unified diff opens with the names of its two files.
_DIFF_HEADER_LINES = 2
_COMMENT_MARKERS = ("# ", "//", ";")


class Printable(Protocol):
    """The part of a `Choice` that these panels use."""

    def source(self, language: str, *, own_signature: bool = False) -> str: ...

    def patch(self) -> str: ...

    @property
    def apply_rewrites(self) -> str: ...


def _sources(choices: list[Printable], language: str) -> list[str]:
    """Print the choices alike: in the user's own C if all can be, and else in the lab's."""
    if language == "c":
        with suppress(LabError):
            return [choice.source(language, own_signature=True) for choice in choices]
    return [choice.source(language) for choice in choices]


def listing(choice: Printable, language: str, *, copy_button: bool) -> str:
    """Show the choice's source in this language, or the reason why it cannot be printed."""
    try:
        (source,) = _sources([choice], language)
    except LabError as error:
        return paragraph(error, look="note")
    panel = markup.scrolling(f"<pre>{markup.text(source)}</pre>")
    if copy_button:
        panel += paragraph(markup.copy_button(source))
    return panel


def diff(baseline: Printable, choice: Printable, language: str) -> str:
    """Show how the choice's source differs from the baseline's, or the reason why either cannot be printed."""
    try:
        new, old = _sources([choice, baseline], language)
    except LabError as error:
        return paragraph(error, look="note")
    changes = list(difflib.unified_diff(_without_header(old), _without_header(new), lineterm=""))
    return _coloured(changes[_DIFF_HEADER_LINES:])


def patch(choice: Printable) -> str:
    """Show the patch that puts the choice into the user's own file, or the reason why there is none."""
    with collected_warnings() as warnings:
        try:
            text = choice.patch()
        except LabError as error:
            return paragraph(error, look="note")
    shown = text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    panel = "".join(paragraph(warning, look="note") for warning in warnings) + _coloured(shown.splitlines())
    # The clipboard would change line endings, and bytes that are not UTF-8.
    if text and shown == text and "\r" not in text:
        panel += paragraph(markup.copy_button(text))
    return panel


def _coloured(diff_lines: list[str]) -> str:
    lines = []
    for line in diff_lines:
        css_class = _DIFF_CLASSES.get(line[:1], "pl-same")
        lines.append(f'<span class="{css_class}" style="display:block">{markup.text(line)}</span>')
    return markup.scrolling(f"<pre>{''.join(lines) or 'This is the original.'}</pre>")


def _without_header(source: str) -> list[str]:
    """Return the lines after the opening comment, whose figures nearly always differ."""
    return list(itertools.dropwhile(lambda line: line.startswith(_COMMENT_MARKERS), source.splitlines()))


def poseidon_flag(choice: Printable, *, copy_button: bool) -> str:
    """Show the flag that makes Poseidon apply the choice, or the reason why there is no such flag.

    Warnings from making the flag follow as notes. They say what else Poseidon needs in order to apply the choice.
    """
    with collected_warnings() as warnings:
        try:
            flag = f"-poseidon-apply-rewrites={choice.apply_rewrites}"
        except LabError as error:
            return paragraph(error, look="note")
    button = markup.copy_button(flag) if copy_button else ""
    notes = "".join(paragraph(warning, look="note") for warning in warnings)
    return paragraph(markup.code(flag), " ", button) + notes
