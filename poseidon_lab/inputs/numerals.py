"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps with grouped thousands."""

import re
from collections.abc import Iterator, Sequence

OTHER_MARK = {".": ",", ",": "."}
_NUMBER = re.compile(r"[+-]?([\d.,]+)(?:[eE][+-]?\d+)?")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}\b)")
# A line that has a mark, unless it is like 1.234, which can be read in both ways.
_MAY_SHOW_MARK = re.compile(r"^(?![+-]?[1-9]\d{0,2}[.,]\d{3}$)[^.,\n]*[.,].*", re.MULTILINE)


def tidied(cell: str) -> str:
    return _SPACE_IN_NUMBER.sub("", cell.strip()).replace("\u2212", "-")


def shown_mark(cell: str) -> str | None:
    """The decimal mark, if this tidied cell can be read in only one way."""
    digits = found[1] if (found := _NUMBER.fullmatch(cell)) else ""
    marks = re.findall("[.,]", digits)
    if not marks:
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return OTHER_MARK[marks[0]] if _GROUPED[marks[0]].fullmatch(digits) else None
    return None if _GROUPED[marks[-1]].fullmatch(cell.lstrip("+-")) else marks[-1]


def shown_marks(cells: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The position and the decimal mark of each cell that shows one."""
    if _MAY_SHOW_MARK.search("\n".join(cells)):
        for position, cell in enumerate(cells):
            if mark := shown_mark(tidied(cell)):
                yield position, mark


def number(cell: str, mark: str) -> float | None:
    """The value of a tidied cell, if it has one."""
    whole, point, rest = cell.partition(mark)
    if _GROUPED[OTHER_MARK[mark]].fullmatch(whole.lstrip("+-")):
        whole = whole.replace(OTHER_MARK[mark], "")
    try:
        return float(f"{whole}.{rest}" if point else whole)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return any(number(tidied(cell), mark) is not None for mark in OTHER_MARK)


def plain_numbers(cells: Sequence[str], mark: str) -> list[float] | None:
    """A short cut for the usual column. None if any cell needs more than its decimal mark replaced."""
    if mark == ",":
        if "." in "".join(cells):
            return None
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        return list(map(float, cells))
    except ValueError:
        return None
