"""Reads the docstring, the comments and the named numbers in a kernel's source.

A comment counts only if an instruction came from its statement, and that line still has the text that the instruction
remembers. So a file that was edited after it was read gives no stray comments.
"""

import ast
import inspect
import linecache
import math
import re
import tokenize
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text
from poseidon_lab.frontends.python.capture import Captured
from poseidon_lab.ir.commentary import Commentary, SourceComment
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.values import Location

# These are lines of one file, by their numbers.
_Lines: TypeAlias = Mapping[int, str]

# Such a comment speaks to a tool about the line as it was written.
_DIRECTIVE = re.compile(r"(noqa|type:|fmt:|pragma|pylint:|pyright:|ruff:|NOLINT|clang-format)")
_C_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
_NAMED_NUMBER = re.compile(
    r"\s*(?:#\s*define\s+(?P<macro>\w+)\s+|(?:\w+\s+)*(?P<name>\w+)\s*(?::\s*[\w.]+\s*)?=\s*)"
    r"\(?(?P<number>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fF]?\)?\s*;?\s*(?:$|#|//|/\*)"
)


class _Commented(NamedTuple):
    """A statement's comments, and the numbers of its lines."""

    comments: list[str]
    numbers: range


def commentary_of(kernel: Kernel) -> Commentary:
    """Return what the kernel has kept, or else what its source says. That is nothing if the source is not at hand."""
    if kernel.commentary is not None:
        return kernel.commentary
    places = {instr.location for instr in kernel.body.instructions() if instr.location}
    if kernel.imported:
        return _of_c_file(kernel.imported.file, kernel, places)
    # Only the definition of a Python kernel has the attribute `captured`, which holds its source.
    if captured := getattr(kernel.definition, "captured", None):
        return _of_captured(captured, places)
    function = inspect.unwrap(getattr(kernel.python, "py_func", kernel.python)) if kernel.python else None
    if not (code := getattr(function, "__code__", None)):
        return Commentary()
    lines = dict(enumerate(linecache.getlines(code.co_filename), 1))
    comments = _kept(_python_statements(lines), lines, places)
    docstring = function.__doc__ if isinstance(function.__doc__, str) else ""
    return Commentary(inspect.cleandoc(docstring), comments, _named_numbers(lines, places))


def _of_captured(captured: Captured, places: set[Location]) -> Commentary:
    comments: list[SourceComment] = []
    constants: dict[str, float] = {}
    for function in dict.fromkeys(_with_helpers(captured)):
        comments += _kept(_python_statements(function.lines), function.lines, places)
        constants |= _named_numbers(function.lines, places)
        for path, value in function.free.items():
            if isinstance(value, float) and math.isfinite(value):
                constants[path.rpartition(".")[2]] = float(value)
    docstring = ast.get_docstring(captured.tree) if isinstance(captured.tree, ast.FunctionDef) else None
    return Commentary(docstring or "", tuple(comments), constants)


def _with_helpers(captured: object) -> Iterator[Captured]:
    if isinstance(captured, Captured):
        yield captured
        for value in captured.free.values():
            yield from _with_helpers(value)


def _python_statements(lines: _Lines) -> list[_Commented]:
    """Return each logical line of Python that has comments above it or within it."""
    offset = min(lines, default=1) - 1
    texts = iter([text.rstrip("\r\n") + "\n" for text in lines.values()])
    found = []
    comments: list[str] = []
    first = None
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(lambda: next(texts, "")):
            if token.type == tokenize.COMMENT:
                comments.append(token.string.lstrip("#").strip())
            elif token.type == tokenize.NEWLINE:
                if comments and first:
                    found.append(_Commented(comments, range(offset + first, offset + token.start[0] + 1)))
                comments = []
                first = None
            elif token.string.strip():
                first = first or token.start[0]
    return found


def _of_c_file(path: Path, kernel: Kernel, places: set[Location]) -> Commentary:
    try:
        text = read_text(path, errors="replace")
    except LabError:
        return Commentary()
    lines = dict(enumerate(text.split("\n"), 1))
    if not any(_is_among(place, lines) for place in places):
        return Commentary()
    statements = _c_statements(text)
    head = re.compile(rf"\w[^=;(]*\b{re.escape(kernel.name)}\s*\([^;]*$")
    docstrings = (each.comments for each in statements if any(head.match(lines[n]) for n in each.numbers))
    docstring = next(docstrings, [])
    others = [each for each in statements if each.comments is not docstring]
    return Commentary("\n".join(docstring), _kept(others, lines, places), _named_numbers(lines, places))


def _c_statements(text: str) -> list[_Commented]:
    """Return each run of C's lines up to a semicolon or a brace that has comments above it or within it."""
    comments_at: dict[int, list[str]] = {}

    def without_comment(token: re.Match[str]) -> str:
        if token[0].startswith("/"):
            inner = token[0][2:].removesuffix("*/") if token[0].startswith("/*") else token[0].lstrip("/")
            words = [line.strip().lstrip("*!").strip() for line in inner.split("\n")]
            comments_at.setdefault(text.count("\n", 0, token.start()) + 1, []).extend(filter(None, words))
        return "\n" * token[0].count("\n")

    found = []
    comments: list[str] = []
    first = None
    for number, code in enumerate(_C_TOKEN.sub(without_comment, text).split("\n"), 1):
        comments = comments + comments_at.get(number, [])
        if code.strip():
            first = first or number
        if first and (code.rstrip().endswith((";", "{", "}")) or code.lstrip().startswith("#")):
            if comments:
                found.append(_Commented(comments, range(first, number + 1)))
            comments = []
            first = None
    return found


def _is_among(place: Location, lines: _Lines) -> bool:
    return bool(place.text) and lines.get(place.line, "").strip() == place.text


def _kept(
    statements: Sequence[_Commented], lines: _Lines, places: set[Location]
) -> tuple[SourceComment, ...]:
    """Return the comments of those statements from which instructions came."""
    known = sorted((place for place in places if _is_among(place, lines)), key=lambda place: place.line)
    comments = []
    for statement in statements:
        own_places = tuple(place for place in known if place.line in statement.numbers)
        texts = tuple(text for text in statement.comments if text and not _DIRECTIVE.match(text))
        if own_places and texts:
            comments.append(SourceComment(texts, own_places))
    return tuple(comments)


def _named_numbers(lines: _Lines, places: set[Location]) -> dict[str, float]:
    """Return the numbers that are given a name once, if the kernel's lines read that name and never assign to it."""
    matches = [match for text in lines.values() if (match := _NAMED_NUMBER.match(text))]
    definitions = Counter(match["macro"] or match["name"] for match in matches)
    words = {word for place in places for word in place.words}
    assigned = {name for place in places for name in re.findall(r"(\w+)\s*[-+*/]?=(?!=)", place.text)}
    numbers = {match["macro"] or match["name"]: float(match["number"]) for match in matches}
    return {
        name: number
        for name, number in numbers.items()
        if definitions[name] == 1 and name in words - assigned and math.isfinite(number)
    }
