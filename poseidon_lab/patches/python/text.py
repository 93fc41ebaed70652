"""A Python file's text, with the places of its syntax nodes, and edits that leave every other byte alone."""

import ast
import io
import itertools
import re
import tokenize
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from poseidon_lab.errors import LabError

# Python ends a line at these, and not at a form feed or the like, as `splitlines` would.
_NEWLINE = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
INDENT = "    "
# New lines are kept to this many columns.
LONGEST_LINE = 100

Placed: TypeAlias = ast.expr | ast.stmt


class Span(NamedTuple):
    """A range of characters in the text."""

    start: int
    end: int

    def holds(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end


# A span among the parts stands for that piece of the text, with the edits inside it.
Parts: TypeAlias = Sequence[str | Span]


@dataclass(frozen=True, eq=False)
class Edit:
    span: Span
    parts: Parts


def insertion(position: int, text: str) -> Edit:
    return Edit(Span(position, position), [text])


def indented(lines: Iterable[str]) -> list[str]:
    return [f"{INDENT}{line}" if line else line for line in lines]


def wrapped(start: str, operator: str, operands: Sequence[str], end: str) -> list[str]:
    """Return one line with the operands, or if that is long, a line for each."""
    line = f"{start}{operator.join(operands)}{end}"
    if len(line) <= LONGEST_LINE - 2 * len(INDENT):
        return [line]
    first, *rest = operands
    return [f"{start}(", *indented([first, *(f"{operator.lstrip()}{each}" for each in rest)]), f"){end}"]


class SourceText:
    """The decoded text of a file, with its line endings as they are."""

    def __init__(self, data: bytes, name: str) -> None:
        try:
            self.encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            self.text = data.decode(self.encoding)
            self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError) as error:
            raise LabError(f"{name} cannot be read as Python: {error}.") from None
        self.lines: list[str] = _LINE.findall(self.text)
        self._starts = [0, *itertools.accumulate(map(len, self.lines))]
        first_ending = _NEWLINE.search(self.text)
        self._newline = first_ending[0] if first_ending else "\n"
        functions = [node for node in self.tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        self._indent = next(filter(None, (self.indentation(node.body[0]) for node in functions)), INDENT)
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def span(self, node: Placed) -> Span:
        assert node.end_lineno and node.end_col_offset is not None
        return Span(
            self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)
        )

    def _offset(self, line: int, column: int) -> int:
        # The parser counts columns in bytes of UTF-8.
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())

    def name_span(self, function: ast.FunctionDef) -> Span:
        start = self.text.index(function.name, self.span(function).start + len("def"))
        return Span(start, start + len(function.name))

    def of(self, node: Placed) -> str:
        return self.text[slice(*self.span(node))]

    def line_start(self, line: int) -> int:
        return self._starts[line - 1]

    def whole_lines(self, node: ast.stmt) -> Span:
        """Return the span of a statement's lines, from its first decorator to its last line ending."""
        assert node.end_lineno
        return Span(self.line_start(first_line(node)), self._starts[node.end_lineno])

    def above_comments(self, node: ast.stmt) -> int:
        """Return the place above a statement of a function's body, and above the comments that lead up to it."""
        line = first_line(node)
        earlier = [
            each for each in ast.walk(self.parents[node]) if isinstance(each, Placed) and each.lineno < line
        ]
        ends = [each.end_lineno or 0 for each in earlier if (each.end_lineno or 0) < line]
        while line - 1 > max(ends, default=0) and self.lines[line - 2].lstrip().startswith("#"):
            line -= 1
        return self.line_start(line)

    def indentation(self, node: ast.stmt) -> str:
        line = self.lines[node.lineno - 1].lstrip("\f")
        return line[: len(line) - len(line.lstrip(" \t"))]

    def starts_its_line(self, node: ast.stmt) -> bool:
        before = self.text[self.line_start(node.lineno) : self.span(node).start]
        is_continued = node.lineno > 1 and self.lines[node.lineno - 2].rstrip().endswith("\\")
        return not before.strip() and not is_continued

    def after(self, node: ast.stmt) -> str:
        """Return what follows a statement on its last line."""
        return self.text[self.span(node).end : self.whole_lines(node).end].rstrip()

    def is_alone(self, node: ast.stmt) -> bool:
        """Whether a statement shares its lines with nothing but comments."""
        return self.starts_its_line(node) and self.after(node).lstrip()[:1] in ("", "#")

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """Return the node and those that hold it, innermost first."""
        chain = [node]
        while chain[-1] in self.parents:
            chain.append(self.parents[chain[-1]])
        return chain

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(each for each in self.ancestors(node) if isinstance(each, ast.stmt))

    def styled(self, lines: Iterable[str], indentation: str = "") -> str:
        """Return new lines with the file's own indentation and line endings."""
        styled = []
        for line in _NEWLINE.split("\n".join(lines)):
            depth = (len(line) - len(line.lstrip(" "))) // len(INDENT)
            text = self._indent * depth + line[depth * len(INDENT) :]
            styled.append((indentation + text if text else "") + self._newline)
        return "".join(styled)

    def edited(self, span: Span, edits: Sequence[Edit]) -> str:
        """Return a piece of the text with the edits inside it. An edit inside another counts only in its parts."""
        inside = [edit for edit in edits if span.holds(edit.span)]
        # At one place, an insertion comes first, and an outer edit before those inside it.
        inside.sort(key=lambda edit: (edit.span.start, edit.span.end > edit.span.start, -edit.span.end))
        pieces = []
        position = span.start
        for edit in inside:
            if edit.span.start < position:
                continue
            inner = [other for other in inside if other is not edit and other.span.end > other.span.start]
            pieces.append(self.text[position : edit.span.start])
            pieces += [part if isinstance(part, str) else self.edited(part, inner) for part in edit.parts]
            position = edit.span.end
        return "".join([*pieces, self.text[position : span.end]])

    def encoded(self, text: str) -> bytes:
        # Only a new comment can have a letter that the file's encoding lacks.
        return text.encode(self.encoding, "replace")


def first_line(node: ast.stmt | ast.Lambda) -> int:
    """Return the line at which a node begins, which is that of its first decorator if it has one."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
