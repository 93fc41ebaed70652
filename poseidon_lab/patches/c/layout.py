"""Lays out the new code for a slot as edits, in the indentation of the statement that it changes."""

from collections.abc import Sequence

from poseidon_lab.patches.c.draft import Edit, indented, lines_before
from poseidon_lab.patches.c.slots import Slot
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import Statement, is_declaration


def needs_braces(source: Source, statement: Statement) -> bool:
    """Whether statements can be put in front of this one only within new braces."""
    assert statement.parent
    return statement.parent.kind != "block" or source.text[statement.run.start - 1] == ":"


def takes_statements(source: Source, slot: Slot) -> bool:
    """Whether the slot's new code may have statements in front of the user's."""
    is_trapped = needs_braces(source, slot.statement) and is_declaration(source.text, slot.statement.run)
    return slot.is_first and not is_trapped


def replaced_expression(source: Source, slot: Slot, expression: str) -> Edit:
    """Put an expression in the slot. `x += y` becomes `x = ...`. Comments within the old text follow the new."""
    text = source.text
    start, end = text.span(slot.run)
    if slot.kind == "assignment" and text[slot.operator] != "=":
        start = text.tokens[slot.operator].start
        expression = f"= {expression}"
    return Edit(start, end, " ".join([expression, *_comments(source, start, end)]))


def _comments(source: Source, start: int, end: int) -> list[str]:
    """Return the comments between two offsets, each in a form that can stand within a line."""
    comments = [token.text for token in source.text.comments if start < token.start < end]
    return [f"/*{each[2:].replace('*/', '* /')} */" if each.startswith("//") else each for each in comments]


def with_statements(
    source: Source, statement: Statement, lines: Sequence[str], *, replaces: bool
) -> list[Edit]:
    """Put lines in front of a statement, or in its place."""
    text = source.text
    first = statement.run.start
    start, end = text.span(statement.run)
    has_braces = needs_braces(source, statement)
    outer = text.indentation(first)
    indentation = outer
    if has_braces and text.starts_line(first):
        outer = text.indentation(first - 1)
    elif not text.starts_line(first):
        indentation = outer + source.indent_step
    lines = [*_comments(source, start, end), *lines] if replaces else lines
    body = "\n".join(indented(source, lines, indentation)).lstrip()
    edits = []
    if has_braces:
        before = text.tokens[first - 1].end
        edits.append(Edit(before, before, " {"))
    if not text.starts_line(first):
        before = text.tokens[first - 1].end
        has_comment = bool(text.text[before:start].strip())
        edits.append(Edit(start if has_comment else before, start, f"\n{indentation}"))
    edits.append(Edit(start, end, body) if replaces else Edit(start, start, f"{body}\n{indentation}"))
    if has_braces:
        last = text.end_of_line(end) or end
        edits.append(Edit(last, last, f"\n{outer}}}"))
    return edits


def in_front_of_loop(source: Source, loop: Statement, lines: Sequence[str]) -> list[Edit]:
    """Put declarations in front of a loop, and in front of the comment and the pragmas that belong to it."""
    text = source.text
    if needs_braces(source, loop) or not text.starts_line(loop.run.start):
        return with_statements(source, loop, lines, replaces=False)
    return [lines_before(text, loop.run.start, indented(source, lines, text.indentation(loop.run.start)))]
