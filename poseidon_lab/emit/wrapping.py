"""Breaks long lines of printed C and Python, at the operators that bind least."""

import re
from collections.abc import Iterable, Iterator

from poseidon_lab.emit.notes import comment_lines

WIDTH = 100
# However deep a comment stands, its lines may be this long.
_NARROWEST_COMMENT = 40
_INDENT = "    "
# A line is broken in front of the operators of the first group that it has outside all brackets.
_OPERATORS = (
    ("?", ":", "if", "else"),
    ("||", "or"),
    ("&&", "and"),
    ("<", "<=", ">", ">=", "==", "!="),
    ("|", "^", "&"),
    ("+", "-"),
    ("*", "/", "//", "%"),
)
# This splits a statement into what precedes its expression, the expression, and a colon that may follow.
_STATEMENT = re.compile(r"(return |(?:el)?if |while |[^=(]*? [-+*/%|&^]{0,2}= )(.*?)(:?)")


def wrapped(lines: Iterable[str], *, needs_brackets: bool) -> list[str]:
    """Break the long lines, but for directives and strings. With `needs_brackets`, only within brackets."""
    result = []
    for line in lines:
        code = line.lstrip()
        indent = line[: len(line) - len(code)]
        marker, _, text = code.partition(" ")
        if len(line) <= WIDTH:
            result.append(line)
        elif marker in ("#", "//"):
            width = max(WIDTH - len(f"{indent}{marker} "), _NARROWEST_COMMENT)
            result += [f"{indent}{marker} {part}" for part in comment_lines(text, width)]
        elif code.startswith("#") or '"' in code.removeprefix('extern "C"'):
            result.append(line)
        else:
            result += _statement(code, indent, needs_brackets=needs_brackets)
    return result


def _statement(code: str, indent: str, *, needs_brackets: bool) -> list[str]:
    match = _STATEMENT.fullmatch(code)
    if not match or len(_pieces(match[2])) == 1:
        return _at_brackets(code, indent)
    head, expression, colon = match.groups()
    if needs_brackets:
        return [f"{indent}{head}(", *_expression(expression, indent + _INDENT), f"{indent}){colon}"]
    first, *others = _pieces(expression)
    return _filled([head + first, *others], indent, indent + _INDENT)


def _expression(text: str, indent: str) -> list[str]:
    """Return the lines of an expression or a list that stands within brackets."""
    pieces = _pieces(text)
    return _filled(pieces, indent, indent) if len(pieces) > 1 else _at_brackets(text, indent)


def _filled(pieces: list[str], first_indent: str, indent: str) -> list[str]:
    """Put as many pieces on each line as fit. One that is too long by itself is broken in turn."""
    lines: list[str] = []
    has_room = False
    for piece in pieces:
        start = indent if lines else first_indent
        if has_room and len(lines[-1]) + 1 + len(piece) <= WIDTH:
            lines[-1] += f" {piece}"
            continue
        has_room = len(start + piece) <= WIDTH
        lines += [start + piece] if has_room else _long_piece(piece, start)
    return lines


def _long_piece(piece: str, indent: str) -> list[str]:
    pieces = _pieces(piece)
    return _filled(pieces, indent, indent + _INDENT) if len(pieces) > 1 else _at_brackets(piece, indent)


def _at_brackets(text: str, indent: str) -> list[str]:
    """Put the contents of the longest pair of brackets on lines of their own."""
    pairs = list(_outer_brackets(text))
    if len(indent + text) <= WIDTH or not pairs:
        return [indent + text]
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0])
    inside = _expression(text[start + 1 : end], indent + _INDENT)
    return [*_at_brackets(text[: start + 1], indent), *inside, *_at_brackets(text[end:], indent)]


def _outer_brackets(text: str) -> Iterator[tuple[int, int]]:
    """Yield the positions of each pair of brackets that lies in no other, and has something between them."""
    opened = []
    for position, letter in enumerate(text):
        if letter in "([{":
            opened.append(position)
        elif letter in ")]}" and opened:
            start = opened.pop()
            if not opened and position > start + 1:
                yield start, position


def _pieces(text: str) -> list[str]:
    """Split text outside all brackets: after its commas or semicolons, or else before its loosest operators."""
    outside = text
    for start, end in _outer_brackets(text):
        outside = outside[:start] + "_" * (end + 1 - start) + outside[end + 1 :]
    patterns = [r"(?<=;) ", r"(?<=,) "]
    patterns += [f" (?=(?:{'|'.join(map(re.escape, group))}) )" for group in _OPERATORS]
    for pattern in patterns:
        if spaces := [match.start() for match in re.finditer(pattern, outside)]:
            return [text[start + 1 : end] for start, end in zip([-1, *spaces], [*spaces, len(text)])]
    return [text]
