"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps with grouped thousands.

A "mark" is the point or the comma. Whichever of them is not the decimal mark may group thousands.
"""

import re
from collections.abc import Iterator, Sequence

OTHER_MARK = {".": ",", ",": "."}
# This matches a number. Its group holds the digits and marks, without the sign and the exponent.
_NUMBER = re.compile(r"[+-]?([\d.,]+)(?:[eE][+-]?\d+)?")
# For each mark, this matches a whole number whose thousands it groups, such as 1,234,567.
_GROUPED_BY = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
# Spaces and apostrophes also group thousands, as in 1 234 and 1'234.
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}\b)")
# This matches a line that has a mark, unless the line is like 1.234, which can be read in both ways.
_MAY_REVEAL_MARK = re.compile(r"^(?![+-]?[1-9]\d{0,2}[.,]\d{3}$)[^.,\n]*[.,].*", re.MULTILINE)


def normalize(cell: str) -> str:
    """Strip a cell, drop the spaces and apostrophes that group thousands, and make its minus sign ASCII."""
    return _GROUPING_SPACE.sub("", cell.strip()).replace("\u2212", "-")


def revealed_mark(cell: str) -> str | None:
    """Return the decimal mark that a normalized cell proves, or None if it proves none.

    1,5 and 1.234,5 and 1.234.567 all prove a decimal comma. 1.234 proves nothing, since it may be 1234.
    """
    match = _NUMBER.fullmatch(cell)
    if not match:
        return None
    digits = match[1]
    marks = re.findall("[.,]", digits)
    if not marks:
        return None
    last = marks[-1]
    if len(marks) > 1 and len(set(marks)) == 1:
        # A mark that is repeated can only group thousands.
        return OTHER_MARK[last] if _GROUPED_BY[last].fullmatch(digits) else None
    may_group_thousands = _GROUPED_BY[last].fullmatch(cell.lstrip("+-"))
    if may_group_thousands:
        return None
    return last


def revealed_marks(cells: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the position and the decimal mark of each cell that proves one."""
    # One search of the whole column spares most columns a look at each cell.
    if not _MAY_REVEAL_MARK.search("\n".join(cells)):
        return
    for position, cell in enumerate(cells):
        if mark := revealed_mark(normalize(cell)):
            yield position, mark


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """Return the value of a normalized cell, or None if it is not a number."""
    grouping_mark = OTHER_MARK[decimal_mark]
    whole, point, fraction = cell.partition(decimal_mark)
    if _GROUPED_BY[grouping_mark].fullmatch(whole.lstrip("+-")):
        whole = whole.replace(grouping_mark, "")
    try:
        return float(f"{whole}.{fraction}" if point else whole)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number with either decimal mark."""
    return any(parse_number(normalize(cell), mark) is not None for mark in OTHER_MARK)


def parse_plain_numbers(cells: Sequence[str], decimal_mark: str) -> list[float] | None:
    """Return the cells' numbers by a fast path, or None if any cell needs more than its decimal mark replaced."""
    if decimal_mark == ",":
        if "." in "".join(cells):
            return None
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        return list(map(float, cells))
    except ValueError:
        return None
