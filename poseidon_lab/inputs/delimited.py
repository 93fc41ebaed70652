"""CSV and TSV files as people save them, read in one block after another."""

import itertools
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.inputs.body import Body, Table
from poseidon_lab.inputs.numerals import OTHER_MARK, number, plain_numbers, shown_mark, shown_marks, tidied
from poseidon_lab.inputs.records import blocks, has_several_lines, open_quote, readings
from poseidon_lab.inputs.summaries import Labelled, labelled_summaries, unlabelled_sum
from poseidon_lab.inputs.summary_labels import Label, labels_in
from poseidon_lab.ir.types import Array

Positions: TypeAlias = Mapping[str, int | list[int]]
Match: TypeAlias = Callable[[Sequence[str]], Positions]
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 200
_MAX_LISTED_LINES = 5


class _Mark(NamedTuple):
    """A file's decimal mark, and the cell that shows it, if one does."""

    character: str
    source: str = ""


def read_delimited(path: Path, match: Match, needed: Sequence[str]) -> dict[str, Array]:
    """The header is the first row in which `match` finds every `needed` name."""
    table, positions = _find_table(path, match, needed)
    columns = _read_columns(table, _decimal_mark(table))
    return {
        name: np.column_stack([columns[i] for i in at]) if isinstance(at, list) else columns[at]
        for name, at in positions.items()
    }


def _find_table(path: Path, match: Match, needed: Sequence[str]) -> tuple[Table, Positions]:
    def is_header(positions: Positions) -> bool:
        return bool(positions) and positions.keys() >= set(needed)

    tables: list[tuple[Table, Positions]] = []
    faults: list[LabError] = []
    closest: list[str] = []
    for delimiter in _DELIMITERS:
        for line, row, text in itertools.islice(_filled_rows(path, delimiter, faults), _MAX_TITLE_ROWS):
            # numpy.savetxt writes its header as a comment.
            names = [row[0].lstrip("# "), *row[1:]]
            positions = match(names)
            closest = max(closest, list(positions), key=len)
            if is_header(positions):
                used = sorted({int(i) for at in positions.values() for i in np.ravel(at)})
                tables.append((Table(path, delimiter, names, line, used), positions))
                break
            if has_several_lines(text):
                inside = (cells for own in text.split("\n") for cells in readings(own, delimiter))
                if any(is_header(match([cell.strip('"') for cell in cells])) for cells in inside):
                    faults.append(open_quote(path, line))
    if tables:
        return max(tables, key=lambda found: _plausibility(found[0]))
    if faults:
        raise faults[0]
    missing = ", ".join(name for name in needed if name not in closest) or "any argument"
    raise LabError(f"{path} has no header row with a column for {missing}.")


def _plausibility(table: Table) -> tuple[int, bool]:
    # A header of one column has no delimiter, and then a comma below it is part of a number.
    return len(table.header), len(table.header) == 1 and table.delimiter == "\t"


def _filled_rows(path: Path, delimiter: str, faults: list[LabError]) -> Iterator[tuple[int, list[str], str]]:
    """A fault ends the rows and goes to `faults`, since it may only mean that the delimiter is another."""
    try:
        for line, row, text in itertools.chain.from_iterable(blocks(path, delimiter)):
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells, text
    except LabError as fault:
        faults.append(fault)


def _decimal_mark(table: Table) -> _Mark:
    # Spreadsheets write semicolons just where the comma is the decimal mark.
    usual = "," if table.delimiter == ";" else "."
    doubtful: tuple[int, str] | None = None
    for lines, columns in Body(table):
        for cells in (columns[i] for i in table.used):
            for position, mark in shown_marks(cells):
                return _Mark(mark, f"{tidied(cells[position])!r} on line {lines[position]}")
            if not doubtful and OTHER_MARK[usual] in "".join(cells):
                doubtful = next((line, cell) for line, cell in zip(lines, cells) if OTHER_MARK[usual] in cell)
    if not doubtful:
        return _Mark(usual)
    spare = (columns[i] for _, columns in Body(table) for i in table.unused)
    elsewhere = {mark for cells in spare for _, mark in shown_marks(cells)}
    if len(elsewhere) == 1:
        return _Mark(elsewhere.pop())
    line, cell = doubtful
    raise LabError(
        f"{table.path}, line {line}: in {tidied(cell)!r} the mark may be decimal or may group thousands, "
        "and no other number tells which. Save the file without grouping, and with a fourth decimal."
    )


def _read_columns(table: Table, mark: _Mark) -> dict[int, Array]:
    # These grow in place, so the numbers are never in memory twice.
    buffers = {i: array("d") for i in table.used}
    labelled = Labelled()
    body = Body(table)
    count = 0
    last_rows: list[list[str]] = []
    for lines, cells in body:
        for i, buffer in buffers.items():
            buffer.fromlist(_numbers(table, table.header[i], lines, cells[i], mark))
        spare = [cells[i] for i in table.unused]
        for position, label in _row_labels(spare):
            labelled.add(count + position, lines[position], label)
        last_rows = [*last_rows[-1:], *map(list, zip(*(column[-2:] for column in spare)))]
        count += len(lines)
    if not count:
        raise LabError(
            f"{table.path} has a header, but no rows below it. A row that starts with # is a comment."
        )
    columns = {i: np.frombuffer(buffers.pop(i)) for i in table.used}
    summaries = labelled_summaries(table.path, list(columns.values()), labelled)
    if summaries:
        for i in table.used:
            columns[i] = np.delete(columns[i], list(summaries))
    last_row_differs = count - 1 not in summaries and _loses_a_label(last_rows)
    row = unlabelled_sum(list(columns.values()), last_row_differs)
    if row is not None:
        raise LabError(
            f"{table.path}, line {_line_of(table, row, summaries.values())}: this row is the sum of the rows "
            "above it, so it looks like a total. Delete it or, if it is data, move it to the top."
        )
    _warn_of_lines(table.path, "commented out", body.commented_out)
    _warn_of_lines(table.path, "a summary of other rows", list(summaries.values()))
    return columns


def _numbers(
    table: Table, heading: str, lines: Sequence[int], cells: Sequence[str], mark: _Mark
) -> list[float]:
    if values := plain_numbers(cells, mark.character):
        return values
    values = []
    for line, cell in zip(lines, map(tidied, cells)):
        if shown_mark(cell) == OTHER_MARK[mark.character]:
            raise LabError(
                f"{table.path} mixes decimal points and decimal commas: {mark.source} and {cell!r} "
                f"on line {line}. Use one of them."
            )
        value = number(cell, mark.character)
        if value is None:
            found = f"{cell!r}, which is not a number" if cell else "no value"
            raise LabError(f"{table.path}, line {line}: the column {heading} has {found}.")
        values.append(value)
    return values


def _row_labels(columns: Sequence[Sequence[str]]) -> list[tuple[int, Label]]:
    """The clearest label of each row that has one."""
    found: dict[int, Label] = {}
    for cells in columns:
        for position, label in labels_in(cells):
            if position not in found or (label.is_clear and not found[position].is_clear):
                found[position] = label
    return sorted(found.items())


def _loses_a_label(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the last of these rows of unread cells has nothing in them, unlike the one before."""
    return len(rows) > 1 and not "".join(rows[-1]).strip() and bool(rows[-2][0].strip())


def _line_of(table: Table, row: int, left_out: Collection[int]) -> int:
    skipped = set(left_out)
    lines = (line for lines, _ in Body(table) for line in lines if line not in skipped)
    return next(itertools.islice(lines, row, None))


def _warn_of_lines(path: Path, what: str, lines: Sequence[int]) -> None:
    if lines:
        listed = ", ".join(f"line {line}" for line in lines[:_MAX_LISTED_LINES])
        if len(lines) > _MAX_LISTED_LINES:
            listed += f" and {len(lines) - _MAX_LISTED_LINES:,} more"
        warn(f"{path}, {listed}: left out as {what}.", stacklevel=2)
