"""The tokens of C, C++ or CUDA text, as it stands before the preprocessor has run.

A file's bytes are read as Latin-1, so that any encoding survives, and an offset counts bytes as clang's columns do.
"""

import bisect
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from poseidon_lab.errors import LabError

ENCODING = "latin-1"
_COMMENT = r"//(?:\\\r?\n|[^\n])*?(?=\r?\n|\Z)|/\*(?s:.*?)\*/"
_STRING = r""""(?:\\(?s:.)|[^"\\\n])*"|'(?:\\(?s:.)|[^'\\\n])*'"""
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\\\r?\n|\xef\xbb\xbf)
    |(?P<comment>{_COMMENT})
    |(?P<directive>\#(?:\\\r?\n|{_COMMENT}|{_STRING}|[^\r\n])*)
    |(?P<string>(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]*)\((?s:.*?)\)(?P=delimiter)"|{_STRING})
    |(?P<name>[A-Za-z_$\x80-\xff][\w$\x80-\xff]*)
    |(?P<number>\.?\d(?:[eEpP][+-]|'\w|[\w.])*)
    |(?P<symbol><<=|>>=|->|\+\+|--|<<|>>|&&|\|\||::|[-+*/%&|^=!<>]=|(?s:.))""",
    re.VERBOSE | re.ASCII,
)
_REST_OF_LINE = re.compile(r"[ \t]*(//[^\r\n\\]*|/\*((?!\*/)[^\r\n])*\*/[ \t]*)?(?=\r?\n)")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
ASSIGNMENTS = frozenset("= += -= *= /= %= &= |= ^= <<= >>=".split())
STEPS = ("++", "--")


class CannotPatch(LabError):
    """One way of patching does not work. The message is a clause on why."""


class Token(NamedTuple):
    # This is "name", "number", "string", "symbol", "directive" or "comment". A directive is one token.
    kind: str
    text: str
    start: int
    end: int


class Text:
    """A text with its tokens. A run of tokens is a `range` of their indices."""

    def __init__(self, text: str) -> None:
        self.text = text
        found = [Token(match.lastgroup or "", match[0], *match.span()) for match in _TOKEN.finditer(text)]
        self.tokens = [token for token in found if token.kind not in ("space", "comment")]
        self.comments = [token for token in found if token.kind == "comment"]
        self._starts = [token.start for token in self.tokens]
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._partners = self._paired_brackets()

    def __getitem__(self, index: int) -> str:
        """The text of a token, or "" beyond either end."""
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    @property
    def all(self) -> range:
        return range(len(self.tokens))

    def _paired_brackets(self) -> dict[int, int]:
        """Pair the brackets. The arms of an #if may each open a bracket, so each arm starts as the first did."""
        partners = {}
        opened: list[int] = []
        opened_at_if: list[list[int]] = []
        for index, token in enumerate(self.tokens):
            word = directive_word(token)
            if word.startswith("if"):
                opened_at_if.append(list(opened))
            elif word.startswith("el") and opened_at_if:
                opened = list(opened_at_if[-1])
            elif word == "endif" and opened_at_if:
                opened_at_if.pop()
            elif token.text in _CLOSERS:
                opened.append(index)
            elif opened and token.text == _CLOSERS[self[opened[-1]]]:
                partners[index] = opened.pop()
                partners[partners[index]] = index
        return partners

    def partner(self, index: int) -> int:
        """Return the bracket that closes or opens the one at this index."""
        if index not in self._partners:
            raise CannotPatch(f"the bracket on line {self.line(index)} has no partner in the text")
        return self._partners[index]

    def after(self, index: int) -> int:
        """Return the index after a token, or after all that it encloses if it opens a bracket."""
        if self[index] in _CLOSERS:
            return self._partners.get(index, index) + 1
        return index + 1

    def outermost(self, run: range) -> Iterator[int]:
        """Yield the tokens of a run that no bracket of the run encloses, without the closing brackets."""
        index = run.start
        while index < run.stop:
            yield index
            index = self.after(index)

    def find(self, run: range, texts: Container[str]) -> int | None:
        """Return the first of the `outermost` tokens that is one of these."""
        return next((index for index in self.outermost(run) if self[index] in texts), None)

    def split(self, run: range, separator: str = ",") -> list[range]:
        cuts = [index for index in self.outermost(run) if self[index] == separator]
        starts = [run.start, *(cut + 1 for cut in cuts)]
        return [range(start, stop) for start, stop in zip(starts, [*cuts, run.stop]) if stop > start]

    def is_name(self, index: int) -> bool:
        return 0 <= index < len(self.tokens) and self.tokens[index].kind == "name"

    def names(self, run: range) -> set[str]:
        """Return the names in a run, and the words of its directives. A member's name does not count."""
        names = set()
        for index in run:
            if self.is_name(index) and self[index - 1] not in (".", "->"):
                names.add(self[index])
            elif self.tokens[index].kind == "directive":
                names.update(re.findall(r"\w+", self[index]))
        return names

    def span(self, run: range) -> tuple[int, int]:
        return self.tokens[run.start].start, self.tokens[run.stop - 1].end

    def spelled(self, run: range) -> str:
        """Return a run on one line and without comments, with a space wherever the text has any."""
        parts = []
        for index in run:
            is_apart = index > run.start and self.tokens[index].start > self.tokens[index - 1].end
            parts.append(" " * is_apart + self[index])
        return "".join(parts)

    def line(self, index: int) -> int:
        return bisect.bisect_right(self._line_starts, self.tokens[index].start)

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def end_of_line(self, offset: int) -> int | None:
        """Return where the line ends if only white space and a comment follow this offset, and else None."""
        match = _REST_OF_LINE.match(self.text, offset)
        return match.end() if match else None

    def indentation(self, index: int) -> str:
        """Return the white space with which a token's line starts."""
        start = self.tokens[index].start
        before = self.text[self.line_start(start) : start]
        return before[: len(before) - len(before.lstrip(" \t"))]

    def starts_line(self, index: int) -> bool:
        start = self.tokens[index].start
        return not self.text[self.line_start(start) : start].strip()

    def token_at(self, line: int, column: int) -> int | None:
        """Return the token that starts at this place. Both numbers count from 1."""
        if not column or line > len(self._line_starts):
            return None
        offset = self._line_starts[line - 1] + column - 1
        index = bisect.bisect_left(self._starts, offset)
        return index if index < len(self._starts) and self._starts[index] == offset else None


def directive_word(token: Token) -> str:
    """Return the word after a directive's #, such as "include", or "" for any other token."""
    match = re.match(r"#\s*(\w+)", token.text) if token.kind == "directive" else None
    return match[1] if match else ""


def names_in(text: str) -> set[str]:
    tokens = Text(text)
    return tokens.names(tokens.all)
