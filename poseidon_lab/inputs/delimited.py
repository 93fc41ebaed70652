"""CSV and TSV files as people save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text
from poseidon_lab.ir.types import Array

Positions: TypeAlias = Mapping[str, int | list[int]]
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?([\d.,]+)(?:[eE][+-]?\d+)?")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
# Such as #DIV/0!, #NAME? and #N/A, in any language.
_SPREADSHEET_ERROR = re.compile(r"#[^\s#]+[!?]|#N/[A-Z]|#NV")
_OTHER = {".": ",", ",": "."}


def read_delimited(
    path: Path, match: Callable[[Sequence[str]], Positions], needed: Sequence[str]
) -> dict[str, Array]:
    """The header is the first row in which `match` finds every `needed` name."""
    # Only names and numbers are read, so the encoding of a title does not matter.
    text = read_text(path, errors="replace")
    if "\0" in text:
        raise LabError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    delimiter, header, positions, rows = _table(path, text, match, needed)
    body = [(line, row) for line, row in rows if row != header and not _is_comment(row)]
    if not body:
        raise LabError(f"{path} has a header, but no rows below it. A row that starts with # is a comment.")
    for line, row in body:
        if any(row[len(header) :]):
            cause = " Is a decimal comma in a cell without quotes?" * (delimiter == ",")
            raise LabError(f"{path}, line {line}: this row has more cells than the header.{cause}")
    used = sorted({int(i) for at in positions.values() for i in np.ravel(at)})
    cells = {i: [(line, _tidied(row[i]) if i < len(row) else "") for line, row in body] for i in used}
    spare = (_tidied(cell) for _, row in body for i, cell in enumerate(row) if i not in cells)
    mark = _decimal_mark(path, [cell for column in cells.values() for cell in column], spare, delimiter)
    columns = {i: np.array([_number(path, header[i], *cell, mark) for cell in cells[i]]) for i in used}
    return {
        name: np.column_stack([columns[i] for i in at]) if isinstance(at, list) else columns[at]
        for name, at in positions.items()
    }


def _is_comment(row: Sequence[str]) -> bool:
    # A spreadsheet shows a number that is too wide for its column as ####.
    too_wide = set(row[0]) == {"#"} and len(row[0]) > 2 and any(map(_NUMBER.fullmatch, row[1:]))
    return row[0].startswith("#") and not (too_wide or _SPREADSHEET_ERROR.fullmatch(row[0]))


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise LabError(f"{path}, line {reader.line_num}: {error}.") from None


def _table(
    path: Path, text: str, match: Callable[[Sequence[str]], Positions], needed: Sequence[str]
) -> tuple[str, list[str], Positions, Iterator[tuple[int, list[str]]]]:
    tables, closest = [], list[str]()
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, row in itertools.islice(rows, _MAX_TITLE_ROWS):
            # numpy.savetxt writes its header as a comment.
            positions = match(names := [row[0].lstrip("# "), *row[1:]])
            closest = max(closest, list(positions), key=len)
            if positions and positions.keys() >= set(needed):
                tables.append((delimiter, names, positions, rows))
                break
    if not tables:
        missing = ", ".join(name for name in needed if name not in closest) or "any argument"
        raise LabError(f"{path} has no header row with a column for {missing}.")
    # A header of one column has no delimiter, and then a comma below it is part of a number.
    return max(tables, key=lambda table: (len(table[1]), len(table[1]) == 1 and table[0] == "\t"))


def _tidied(cell: str) -> str:
    return re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", cell).replace("\u2212", "-")


def _shown_mark(cell: str) -> str | None:
    """The decimal mark, if this cell can be read in only one way."""
    digits = found[1] if (found := _NUMBER.fullmatch(cell)) else ""
    marks = re.findall("[.,]", digits)
    if not marks:
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return _OTHER[marks[0]] if _GROUPED[marks[0]].fullmatch(digits) else None
    return None if _GROUPED[marks[-1]].fullmatch(cell.lstrip("+-")) else marks[-1]


def _decimal_mark(path: Path, cells: Sequence[tuple[int, str]], spare: Iterator[str], delimiter: str) -> str:
    shown = {mark: (line, cell) for line, cell in reversed(cells) if (mark := _shown_mark(cell))}
    if len(shown) > 1:
        both = " and ".join(f"{cell!r} on line {line}" for line, cell in shown.values())
        raise LabError(f"{path} mixes decimal points and decimal commas: {both}. Use one of them.")
    # Spreadsheets write semicolons just where the comma is the decimal mark.
    usual = "," if delimiter == ";" else "."
    doubtful = next(((line, cell) for line, cell in cells if _OTHER[usual] in cell), None)
    if shown or not doubtful:
        return next(iter(shown), usual)
    if len(elsewhere := set(filter(None, map(_shown_mark, spare)))) == 1:
        return elsewhere.pop()
    raise LabError(
        f"{path}, line {doubtful[0]}: in {doubtful[1]!r} the mark may be decimal or may group thousands, "
        "and no other number tells which. Save the file without grouping, and with a fourth decimal."
    )


def _number(path: Path, column: str, line: int, cell: str, mark: str) -> float:
    whole, point, rest = cell.partition(mark)
    if _GROUPED[_OTHER[mark]].fullmatch(whole.lstrip("+-")):
        whole = whole.replace(_OTHER[mark], "")
    try:
        return float(whole + "." * bool(point) + rest)
    except ValueError:
        found = f"{cell!r}, which is not a number" if cell else "no value"
        raise LabError(f"{path}, line {line}: the column {column} has {found}.") from None
