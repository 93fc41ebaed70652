"""Reads CSV and TSV files as people save them, with titles, comments, totals and either decimal mark.

The file is read in blocks, and more than once: for its header, for its decimal mark, and for its numbers.
Whatever could be read in two ways is refused with its line, since a wrong guess would go unnoticed.
"""

import itertools
from array import array
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.inputs import numerals
from poseidon_lab.inputs.body import Body, DataBlock
from poseidon_lab.inputs.header import MatchColumns, Table, find_table
from poseidon_lab.inputs.numerals import OTHER_MARK
from poseidon_lab.inputs.summaries import LabelledRows, labelled_summaries
from poseidon_lab.inputs.summary_labels import Label, labels_in
from poseidon_lab.inputs.totals import find_unlabelled_total
from poseidon_lab.ir.types import Array

# A warning names this many lines and counts the rest, to stay short.
_MAX_LISTED_LINES = 5


class _DecimalMark(NamedTuple):
    character: str
    # The cell and the line that prove the mark, for messages. It is empty if no number that is read proves it.
    evidence: str = ""


class _Contents(NamedTuple):
    """What one pass over a table collects."""

    # The columns that are read, by their positions.
    columns: dict[int, Array]
    row_count: int
    labelled: LabelledRows
    commented_out: list[int]
    # Whether the last row's unread cells are all empty, though the first unread cell of the row above is not.
    last_row_lacks_id: bool


def read_delimited(path: Path, match: MatchColumns, needed: Sequence[str]) -> dict[str, Array]:
    """Return each argument's data. The header is the first row in which `match` finds every `needed` name."""
    table = find_table(path, match, needed)
    contents = _read_contents(table, _decimal_mark(table))
    summary_lines = _drop_summaries(table, contents)
    _warn_of_lines(path, "commented out", contents.commented_out)
    _warn_of_lines(path, "a summary of other rows", summary_lines)
    data = {}
    for name, position in table.positions.items():
        if isinstance(position, list):
            data[name] = np.column_stack([contents.columns[column] for column in position])
        else:
            data[name] = contents.columns[position]
    return data


def _decimal_mark(table: Table) -> _DecimalMark:
    """Return the table's decimal mark, or raise a LabError if its numbers can be read in two ways.

    The first number that proves a mark decides. If none does, the mark is the usual one for the delimiter, unless
    some number has the other mark, as 1,234 does. Then the columns that are not read must prove a single mark.
    """
    # Spreadsheets delimit by semicolons only in locales whose decimal mark is the comma.
    usual = "," if table.delimiter == ";" else "."
    unusual = OTHER_MARK[usual]
    ambiguous: tuple[int, str] | None = None
    for block in Body(table):
        for column in table.used:
            cells = block.columns[column]
            if proof := next(numerals.revealed_marks(cells), None):
                row, mark = proof
                return _DecimalMark(mark, f"{numerals.normalize(cells[row])!r} on line {block.lines[row]}")
            if ambiguous is None and unusual in "".join(cells):
                ambiguous = next((line, cell) for line, cell in zip(block.lines, cells) if unusual in cell)
    if ambiguous is None:
        return _DecimalMark(usual)
    marks = _marks_in_unused_columns(table)
    if len(marks) == 1:
        return _DecimalMark(marks.pop())
    line, cell = ambiguous
    raise LabError(
        f"{table.path}, line {line}: in {numerals.normalize(cell)!r} the mark may be decimal or may group "
        "thousands, and no other number tells which. Save the file without grouping, and with a fourth decimal."
    )


def _marks_in_unused_columns(table: Table) -> set[str]:
    """Return the decimal marks that are proved by numbers in the columns that no argument reads."""
    marks: set[str] = set()
    for block in Body(table):
        for column in table.unused:
            marks.update(mark for _, mark in numerals.revealed_marks(block.columns[column]))
    return marks


def _read_contents(table: Table, mark: _DecimalMark) -> _Contents:
    """Return the numbers of every row of data, and which rows have the label of a summary. Refuse an empty table."""
    # The buffers grow in place, so the numbers are never in memory twice.
    buffers = {column: array("d") for column in table.used}
    labelled = LabelledRows()
    body = Body(table)
    row_count = 0
    # These are the unread cells of the last two rows so far.
    last_rows: list[Sequence[str]] = []
    for block in body:
        for column, buffer in buffers.items():
            buffer.fromlist(_parse_column(table, block, column, mark))
        unused = [block.columns[column] for column in table.unused]
        for row, label in _row_labels(unused):
            labelled.add(row_count + row, block.lines[row], label)
        last_rows += zip(*(cells[-2:] for cells in unused))
        last_rows = last_rows[-2:]
        row_count += len(block.lines)
    if not row_count:
        raise LabError(
            f"{table.path} has a header, but no rows below it. A row that starts with # is a comment."
        )
    return _Contents(
        columns={column: np.frombuffer(buffer) for column, buffer in buffers.items()},
        row_count=row_count,
        labelled=labelled,
        commented_out=body.comments.commented_out,
        last_row_lacks_id=_last_row_lacks_id(last_rows),
    )


def _parse_column(table: Table, block: DataBlock, column: int, mark: _DecimalMark) -> list[float]:
    """Return the numbers in one column of a block, or raise a LabError at the first cell that is none."""
    cells = block.columns[column]
    if values := numerals.parse_plain_numbers(cells, mark.character):
        return values
    values = []
    for line, cell in zip(block.lines, map(numerals.normalize, cells)):
        if numerals.revealed_mark(cell) == OTHER_MARK[mark.character]:
            raise LabError(
                f"{table.path} mixes decimal points and decimal commas: {mark.evidence} and {cell!r} "
                f"on line {line}. Use one of them."
            )
        value = numerals.parse_number(cell, mark.character)
        if value is None:
            content = f"{cell!r}, which is not a number" if cell else "no value"
            raise LabError(f"{table.path}, line {line}: the column {table.header[column]} has {content}.")
        values.append(value)
    return values


def _row_labels(columns: Sequence[Sequence[str]]) -> list[tuple[int, Label]]:
    """Return the position and the label of each row that has a summary's label in one of the columns.

    Of a row's several labels, the first that `is_clear` is taken, or else the first of all.
    """
    labels: dict[int, Label] = {}
    for cells in columns:
        for row, label in labels_in(cells):
            if row not in labels or (label.is_clear and not labels[row].is_clear):
                labels[row] = label
    return sorted(labels.items())


def _last_row_lacks_id(last_rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether the last row has no id, though the row above it has one.

    `last_rows` has those two rows' cells in the columns that are not read. The first such cell is taken for an id.
    """
    if len(last_rows) < 2:
        return False
    previous, last = last_rows
    return bool(previous[0].strip()) and not "".join(last).strip()


def _drop_summaries(table: Table, contents: _Contents) -> list[int]:
    """Remove the labelled summaries from `contents.columns`, and return their lines.

    A total that has no label raises a LabError.
    """
    columns = contents.columns
    summaries = labelled_summaries(table.path, list(columns.values()), contents.labelled)
    if summaries:
        for column in table.used:
            columns[column] = np.delete(columns[column], list(summaries))
    last_row_is_kept = contents.row_count - 1 not in summaries
    total = find_unlabelled_total(
        list(columns.values()), last_row_lacks_id=last_row_is_kept and contents.last_row_lacks_id
    )
    if total is not None:
        raise LabError(
            f"{table.path}, line {_line_of(table, total, summaries.values())}: this row is the sum of the rows "
            "above it, so it looks like a total. Delete it or, if it is data, move it to the top."
        )
    return list(summaries.values())


def _line_of(table: Table, row: int, dropped_lines: Collection[int]) -> int:
    """Return the line of a row of data, where `row` counts only the rows that are not on `dropped_lines`.

    The table is read again for this, which spares keeping a line for every row.
    """
    dropped = set(dropped_lines)
    lines = itertools.chain.from_iterable(block.lines for block in Body(table))
    kept_lines = (line for line in lines if line not in dropped)
    return next(itertools.islice(kept_lines, row, None))


def _warn_of_lines(path: Path, reason: str, lines: Sequence[int]) -> None:
    """Warn that these lines are left out, if there are any."""
    if not lines:
        return
    listed = ", ".join(f"line {line}" for line in lines[:_MAX_LISTED_LINES])
    if len(lines) > _MAX_LISTED_LINES:
        listed += f" and {len(lines) - _MAX_LISTED_LINES:,} more"
    warn(f"{path}, {listed}: left out as {reason}.", stacklevel=2)
