"""Splits delimited text into rows of cells, a block of lines at a time, so that no file is held whole."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from poseidon_lab.errors import LabError
from poseidon_lab.files import opened_data_text

# Blocks of this size stay in the processor's cache, and still spread the cost of a block over many rows.
_BLOCK_CHARACTERS = 2**16
# A line is held whole, so this bounds the memory that a file without line ends takes.
_MAX_LINE_CHARACTERS = 2**26


class Row(NamedTuple):
    # The number of the line on which the row starts, counted from 1.
    line: int
    cells: list[str]
    # The row as it stands in the file, where it may take several lines.
    text: str


@dataclass(frozen=True)
class Grid:
    """A block of the usual form, held by column: each line is a row, and all rows have the same number of cells."""

    lines: range
    columns: Sequence[Sequence[str]]
    texts: list[str]

    def __iter__(self) -> Iterator[Row]:
        cells_by_row = map(list, zip(*self.columns))
        return map(Row, self.lines, cells_by_row, self.texts)


def read_blocks(path: Path, delimiter: str) -> Iterator[Grid | list[Row]]:
    """Yield the file's rows in blocks: a `Grid` where the lines form one, and otherwise a list of rows."""
    with opened_data_text(path) as file:
        line = 1
        while text := file.read(_BLOCK_CHARACTERS):
            rest_of_line = file.readline(_MAX_LINE_CHARACTERS)
            if "\0" in text or "\0" in rest_of_line:
                raise LabError(f"{path} is not UTF-8 text. Save it as UTF-8.")
            texts = io.StringIO(text + rest_of_line).readlines()
            if len(rest_of_line) == _MAX_LINE_CHARACTERS:
                raise LabError(f"{path}, line {line + len(texts) - 1}: this line is too long to be a row.")
            if columns := _grid_columns(texts, delimiter):
                yield Grid(range(line, line + len(texts)), columns, texts)
                line += len(texts)
            else:
                rows = _parse_row_by_row(path, texts, line, delimiter, file)
                yield rows
                line = rows[-1].line + rows[-1].text.count("\n")


def _grid_columns(texts: list[str], delimiter: str) -> Sequence[Sequence[str]] | None:
    """Split lines into columns, or return None if they do not form a grid."""
    block = "".join(texts)
    if '"' in block:
        return _quoted_grid_columns(texts, delimiter)
    delimiter_counts = {text.count(delimiter) for text in texts}
    if len(delimiter_counts) > 1:
        return None
    width = delimiter_counts.pop() + 1
    cells = block.removesuffix("\n").replace("\n", delimiter).split(delimiter)
    return [cells[column::width] for column in range(width)]


def _quoted_grid_columns(texts: list[str], delimiter: str) -> Sequence[Sequence[str]] | None:
    """Split lines that have quotes into columns, or return None if they do not form a grid."""
    try:
        # An empty line is added, so that a quote left open in the last line swallows it and leaves a row too few.
        *rows, _ = csv.reader([*texts, "\n"], delimiter=delimiter, skipinitialspace=True)
    except csv.Error:
        return None
    widths = set(map(len, rows))
    if len(rows) < len(texts) or len(widths) > 1:
        return None
    return list(zip(*rows))


def _parse_row_by_row(path: Path, texts: list[str], line: int, delimiter: str, file: TextIO) -> list[Row]:
    """Parse the rows that start in `texts`, whose first line has the number `line`.

    If a quoted cell of the last row goes on past `texts`, its further lines are read from `file`.
    """
    row_texts: list[str] = []

    def recorded_lines() -> Iterator[str]:
        for text in itertools.chain(texts, file):
            row_texts.append(text)
            yield text

    rows: list[Row] = []
    end = line + len(texts)
    reader = csv.reader(recorded_lines(), delimiter=delimiter, skipinitialspace=True)
    while line < end:
        try:
            cells = next(reader)
        except csv.Error as error:
            if len(row_texts) > 1:
                raise open_quote_error(path, line) from None
            raise LabError(f"{path}, line {line}: {error}.") from None
        rows.append(Row(line, cells, "".join(row_texts)))
        line += len(row_texts)
        row_texts.clear()
    return rows


def has_several_lines(text: str) -> bool:
    return "\n" in text.rstrip("\n")


def possible_splits(line: str, delimiter: str) -> list[list[str]]:
    """Split one line into cells in two ways: as if its quotes enclosed cells, and as if they were plain text."""
    with_quoting = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [with_quoting, line.split(delimiter)]


def is_well_quoted(text: str, delimiter: str) -> bool:
    """Tell whether each quote that opens a cell is closed, and at the end of a cell."""
    without_spaces_after_quotes = re.sub('" +', '"', text)
    reader = csv.reader(
        [without_spaces_after_quotes], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        next(reader)
    except csv.Error:
        return False
    return True


def open_quote_error(path: Path, line: int) -> LabError:
    return LabError(
        f"{path}, line {line}: a quote opens here and takes the rows below it into one cell. "
        "Close it or remove it."
    )
