"""A reader for S-expressions, the syntax of FPCore and of the lab's own tables."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from poseidon_lab.errors import LabError

# What is read gets translated by recursion, so this bounds the depth of the stack.
MAX_NESTING = 2000
# Numbers are read exactly, so an exponent costs time and memory in proportion to its value. This limit is far
# beyond the range of binary64, in either base.
MAX_EXPONENT = 20000


@dataclass(frozen=True)
class Atom:
    """A symbol or a number, or if it is `quoted`, a string."""

    text: str
    line: int
    quoted: bool = False


@dataclass(frozen=True)
class Form:
    """A list in parentheses or brackets, with the line on which it opens."""

    items: tuple["Node", ...]
    line: int

    @property
    def head(self) -> str:
        """The symbol that the form begins with, or "" if it begins with anything else."""
        first = self.items[0] if self.items else None
        return first.text if isinstance(first, Atom) and not first.quoted else ""


Node: TypeAlias = Atom | Form

# A token is white space, a comment, a string, a bracket, the quote of an unclosed string, or an atom.
_TOKEN = re.compile(r'\s+|;[^\n]*|"(?:[^"\\]|\\.)*"|[()\[\]"]|[^\s()\[\]";]+', re.DOTALL)
_RATIO = re.compile(r"[+-]?\d+/\d*[1-9]\d*")
_DECIMAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e([+-]?\d+))?", re.IGNORECASE)
_HEX = re.compile(r"([+-]?)0x(?=\.?[\da-f])([\da-f]*)\.?([\da-f]*)(?:p([+-]?\d+))?", re.IGNORECASE)


_CLOSER = {"(": ")", "[": "]"}


class _OpenForm(NamedTuple):
    bracket: str
    line: int
    items: list[Node]


def read(text: str, origin: str = "<text>") -> list[Node]:
    """Parse `text`, and return its top-level atoms and forms. A syntax error is a LabError that names `origin`."""

    def error(line: int, problem: str) -> LabError:
        return LabError(f"{origin}, line {line}: {problem}.")

    top_level: list[Node] = []
    open_forms: list[_OpenForm] = []

    def add(node: Node) -> None:
        """Append the node to the innermost open form, or to the top level if none is open."""
        items = open_forms[-1].items if open_forms else top_level
        items.append(node)

    line = 1
    for token in _TOKEN.findall(text):
        if token in _CLOSER:
            if len(open_forms) == MAX_NESTING:
                raise error(line, f"nested deeper than {MAX_NESTING} levels")
            open_forms.append(_OpenForm(token, line, []))
        elif token in _CLOSER.values():
            if not open_forms:
                raise error(line, f"this '{token}' closes nothing")
            form = open_forms.pop()
            if token != _CLOSER[form.bracket]:
                raise error(line, f"'{token}' closes the '{form.bracket}' of line {form.line}")
            add(Form(tuple(form.items), form.line))
        elif token == '"':
            raise error(line, "this string is never closed")
        elif atom := _atom(token, line):
            add(atom)
        line += token.count("\n")
    if open_forms:
        raise error(open_forms[-1].line, f"this '{open_forms[-1].bracket}' is never closed")
    return top_level


def _atom(token: str, line: int) -> Atom | None:
    """The atom that a token other than a bracket spells, or None for white space or a comment."""
    if token.isspace() or token.startswith(";"):
        return None
    if token.startswith('"'):
        unescaped = re.sub(r"\\(.)", r"\1", token[1:-1])
        return Atom(unescaped, line, quoted=True)
    return Atom(token, line)


def number(text: str) -> Fraction | None:
    """The real number that an atom spells, or None if it spells none."""
    if _RATIO.fullmatch(text):
        return Fraction(text)
    if decimal := _DECIMAL.fullmatch(text):
        check_exponent(int(decimal[1] or 0))
        return Fraction(text)
    if hexadecimal := _HEX.fullmatch(text):
        sign, whole, fraction, exponent = hexadecimal.groups()
        # Each hexadecimal digit after the point is worth four bits.
        power = check_exponent(int(exponent or 0)) - 4 * len(fraction)
        return int(sign + whole + fraction, 16) * Fraction(2) ** power
    return None


def check_exponent(exponent: int) -> int:
    """Return the exponent of a literal, or refuse it if it is beyond the limit."""
    if abs(exponent) > MAX_EXPONENT:
        raise LabError(f"the exponent {exponent} is beyond the limit of {MAX_EXPONENT}")
    return exponent
