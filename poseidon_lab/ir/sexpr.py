"""A reader for S-expressions, the syntax of FPCore and of the lab's own tables."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from poseidon_lab.errors import LabError

MAX_NESTING = 2000
MAX_EXPONENT = 20000


@dataclass(frozen=True)
class Atom:
    text: str
    line: int
    quoted: bool = False


@dataclass(frozen=True)
class Form:
    items: tuple["Node", ...]
    line: int

    @property
    def head(self) -> str:
        first = self.items[0] if self.items else None
        return first.text if isinstance(first, Atom) and not first.quoted else ""


Node: TypeAlias = Atom | Form

_TOKEN = re.compile(r'\s+|;[^\n]*|"(?:[^"\\]|\\.)*"|[()\[\]"]|[^\s()\[\]";]+', re.DOTALL)
_RATIO = re.compile(r"[+-]?\d+/\d*[1-9]\d*")
_DECIMAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e([+-]?\d+))?", re.IGNORECASE)
_HEX = re.compile(r"([+-]?)0x(?=\.?[\da-f])([\da-f]*)\.?([\da-f]*)(?:p([+-]?\d+))?", re.IGNORECASE)


def read(text: str, origin: str = "<text>") -> list[Node]:
    """The top-level forms of `text`; `origin` names it in errors."""
    items: list[Node] = []
    open_forms: list[tuple[list[Node], str, int]] = []
    line = 1
    for token in _TOKEN.findall(text):
        if token in "([":
            if len(open_forms) == MAX_NESTING:
                raise LabError(f"{origin}, line {line}: nested deeper than {MAX_NESTING} levels.")
            open_forms.append((items, token, line))
            items = []
        elif token in ")]":
            if not open_forms:
                raise LabError(f"{origin}, line {line}: this '{token}' closes nothing.")
            outer, opener, start = open_forms.pop()
            if opener + token not in ("()", "[]"):
                raise LabError(f"{origin}, line {line}: '{token}' closes the '{opener}' of line {start}.")
            outer.append(Form(tuple(items), start))
            items = outer
        elif token == '"':
            raise LabError(f"{origin}, line {line}: this string is never closed.")
        elif token[0] == '"':
            items.append(Atom(re.sub(r"\\(.)", r"\1", token[1:-1]), line, quoted=True))
        elif not token[0].isspace() and token[0] != ";":
            items.append(Atom(token, line))
        line += token.count("\n")
    if open_forms:
        _, opener, start = open_forms[-1]
        raise LabError(f"{origin}, line {start}: this '{opener}' is never closed.")
    return items


def number(text: str) -> Fraction | None:
    """The real number that an atom spells, or None if it spells none."""
    if _RATIO.fullmatch(text):
        return Fraction(text)
    if decimal := _DECIMAL.fullmatch(text):
        check_exponent(int(decimal[1] or 0))
        return Fraction(text)
    if hexadecimal := _HEX.fullmatch(text):
        sign, whole, fraction, exponent = hexadecimal.groups()
        power = check_exponent(int(exponent or 0)) - 4 * len(fraction)
        return int(sign + whole + fraction, 16) * Fraction(2) ** power
    return None


def check_exponent(exponent: int) -> int:
    if abs(exponent) > MAX_EXPONENT:
        raise LabError(f"the exponent {exponent} is beyond the limit of {MAX_EXPONENT}")
    return exponent
