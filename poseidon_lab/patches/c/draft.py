"""A patched file, before its comment is known: edits to the function, and the helpers and headers that they need."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poseidon_lab.emit.wrapping import wrapped
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import declarations
from poseidon_lab.patches.c.tokens import ENCODING, CannotPatch, Text, directive_word

_COLUMNS = 100
_FAST_MATH = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only", "-ffp-model=fast")
# gcc contracts across statements by default. clang does so only with flags that define __FAST_MATH__.
_BY_COMPILER = """\
#if defined(__clang__) && defined(__FAST_MATH__)
{}
#elif defined(__GNUC__) && !defined(__clang__)
{}
#endif"""
_PROTECTION_BEGINS = (
    "/* The code below needs each operation rounded as it is written. */\n"
    + _BY_COMPILER.format(
        "#pragma float_control(precise, on, push)",
        '#pragma GCC push_options\n#pragma GCC optimize("no-fast-math", "fp-contract=off")',
    )
)
_PROTECTION_ENDS = _BY_COMPILER.format("#pragma float_control(pop)", "#pragma GCC pop_options")


class Edit(NamedTuple):
    """New text for the characters between two offsets. Its lines end in line feeds, whatever the file's do."""

    start: int
    end: int
    text: str


def has_fast_math(flags: Sequence[str]) -> bool:
    return any(flag in _FAST_MATH for flag in flags)


def indented(source: Source, lines: Iterable[str], indentation: str) -> list[str]:
    """Put printed lines into the file's own indentation."""
    result = []
    for line in wrapped(lines, needs_brackets=False):
        code = line.lstrip(" ")
        depth = (len(line) - len(code)) // 4
        result.append(indentation + source.indent_step * depth + code if code else "")
    return result


def applied(text: str, edits: Iterable[Edit], newline: str = "\n") -> str:
    """Make edits that do not overlap. Insertions at one place stay in their order, in front of a replacement."""
    parts = []
    done = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if edit.start < done:
            raise CannotPatch("two of its changes fall on the same text")
        parts += [text[done : edit.start], re.sub(r"\r?\n", newline, edit.text)]
        done = edit.end
    return "".join([*parts, text[done:]])


def lines_before(text: Text, index: int, lines: Sequence[str]) -> Edit:
    """Insert indented lines in front of a token, and in front of the comment that introduces it."""
    if not text.starts_line(index):
        start = text.tokens[index].start
        after_previous = text.tokens[index - 1].end
        if text.text[after_previous:start].strip():
            after_previous = start
        indentation = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
        return Edit(after_previous, start, "".join(f"\n{line}" for line in [*lines, indentation]))
    start = introduction(text, index)
    return Edit(start, start, "".join(f"{line}\n" for line in lines))


def introduction(text: Text, index: int) -> int:
    """Return the start of the line on which a token stands, or of the comments and pragmas right above it."""
    start = text.line_start(text.tokens[index].start)
    pragmas = [
        token
        for token in text.tokens[:index]
        if directive_word(token) == "pragma" and "once" not in token.text
    ]
    for token in sorted([*text.comments, *pragmas], key=lambda token: -token.start):
        if token.start >= start:
            continue
        gap = text.text[token.end : start]
        line_start = text.line_start(token.start)
        if gap.strip() or gap.count("\n") > 1 or text.text[line_start : token.start].strip():
            break
        start = line_start
    # A byte order mark must stay first.
    return 3 if not start and text.text.startswith("\xef\xbb\xbf") else start


@dataclass(frozen=True, eq=False)
class Draft:
    source: Source
    edits: Sequence[Edit]
    helpers: Sequence[str]
    # The front end cannot read some helpers. These are definitions of the same value that it can.
    stand_ins: Mapping[str, str]
    includes: Sequence[str]
    # Whether the new code recovers rounding errors.
    is_delicate: bool
    # Whether only the changed statements were replaced.
    is_spliced: bool
    # Whether its products are calls that no compiler contracts.
    has_exact_products: bool

    @property
    def is_protected(self) -> bool:
        """Whether pragmas keep the compiler from rearranging it. They cannot stand in a class, and nvcc has none."""
        source = self.source
        is_needed = self.is_delicate or has_fast_math(source.imported.flags)
        return is_needed and source.outer.stop == source.body.run.stop and source.language != "cuda"

    def data(self, comment: Sequence[str] = ()) -> bytes:
        """Return the file's new bytes, with the lines of a comment at the top of the function's body."""
        edits = [*self._include_edits(), *self._helper_edits(), *self._comment_edits(comment), *self.edits]
        edits += self._closing_brace_edits(edits)
        return applied(self.source.text.text, edits, self.source.newline).encode(ENCODING)

    @property
    def for_trial(self) -> "Draft":
        return replace(self, helpers=[self.stand_ins.get(helper, helper) for helper in self.helpers])

    @property
    def comment_width(self) -> int:
        return _COLUMNS - len(self.source.body_indentation.expandtabs(8)) - len("/* ")

    def _comment_edits(self, comment: Sequence[str]) -> list[Edit]:
        if not comment:
            return []
        source = self.source
        text = source.text
        lines = [f"/* {comment[0]}", *(f" * {line}" for line in comment[1:]), " */"]
        block = "".join(f"\n{source.body_indentation}{line}" for line in lines).encode().decode(ENCODING)
        brace = text.tokens[source.body.run.start]
        if end := text.end_of_line(brace.end):
            return [Edit(end, end, block)]
        is_followed = any(edit.start == brace.end and edit.text.startswith("\n") for edit in self.edits)
        return [
            Edit(brace.end, brace.end, block if is_followed else f"{block}\n{source.body_indentation[:-1]}")
        ]

    def _closing_brace_edits(self, edits: Sequence[Edit]) -> list[Edit]:
        """Give the closing brace a line of its own, if the body was on one line and no longer is."""
        text = self.source.text
        body = self.source.body.run
        start, end = text.span(body)
        inside = [edit for edit in edits if start < edit.start < end]
        if "\n" in text.text[start:end] or not any("\n" in edit.text for edit in inside):
            return []
        brace = end - 1
        gap = len(text.text[:brace].rstrip())
        if any(edit.end > gap for edit in inside):
            return []
        return [Edit(gap, brace, f"\n{text.indentation(body.start)}")]

    def _helper_edits(self) -> list[Edit]:
        source = self.source
        text = source.text
        indentation = text.indentation(source.outer.start)
        parts = ["\n".join(indented(source, helper.split("\n"), indentation)) for helper in self.helpers]
        edits = []
        if self.is_protected:
            parts.insert(0, _PROTECTION_BEGINS)
            end = text.span(source.outer)[1]
            if end_of_line := text.end_of_line(end):
                edits.append(Edit(end_of_line, end_of_line, f"\n{_PROTECTION_ENDS}"))
            else:
                edits.append(Edit(end, end, f"\n{_PROTECTION_ENDS}\n"))
        if parts:
            edits.insert(
                0, _before_declaration(text, self._first_token(), "".join(f"{part}\n\n" for part in parts))
            )
        return edits

    def _first_token(self) -> int:
        """Return the start of the function's declaration, which is an #if where that chooses among its heads."""
        text = self.source.text
        index = self.source.outer.start
        words = [directive_word(text.tokens[each]) for each in range(index, self.source.body.run.start)]
        unopened = words.count("endif") - sum(word.startswith("if") for word in words)
        while unopened > 0 and index:
            index -= 1
            word = directive_word(text.tokens[index])
            unopened += (word == "endif") - word.startswith("if")
        return index

    def _include_edits(self) -> list[Edit]:
        """Add the missing headers after the last #include in front of the file's code, which no #if hides."""
        text = self.source.text
        first_code = next(
            run.start for run in declarations(text) if text.tokens[run.start].kind != "directive"
        )
        first_code = min(first_code, self._first_token())
        conditions: list[int] = []
        includes = []
        for index in range(first_code):
            word = directive_word(text.tokens[index])
            if word.startswith("if"):
                conditions.append(index)
            elif word == "endif" and conditions:
                conditions.pop()
            elif word == "include":
                includes.append((index, list(conditions)))
        # The conditions that are still open also hold for the code, as a header's guard does.
        sure = [index for index, around in includes if around == conditions[: len(around)]]
        present = " ".join(text[index] for index in sure)
        missing = [name for name in self.includes if f"<{name}>" not in present]
        if not missing or (self.source.language == "cuda" and missing == ["math.h"]):
            return []
        lines = "".join(f"\n#include <{name}>" for name in missing)
        if sure:
            end = text.tokens[sure[-1]].end
            return [Edit(end, end, lines)]
        return [_before_declaration(text, first_code, f"{lines[1:]}\n\n")]


def _before_declaration(text: Text, index: int, lines: str) -> Edit:
    start = text.tokens[index].start
    if text.text[text.line_start(start) : start].strip(" \t\xef\xbb\xbf"):
        return Edit(start, start, f"\n{lines}")
    start = introduction(text, index)
    return Edit(start, start, lines)
