"""Splits delimited text into rows of cells, a block at a time."""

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
    # Where it starts.
    line: int
    cells: list[str]
    # As it stands in the file, where it may take several lines.
    text: str


@dataclass(frozen=True)
class Grid:
    """The usual block: each line is a row, and all have as many cells. It is held by column."""

    lines: range
    columns: Sequence[Sequence[str]]
    texts: list[str]

    def __iter__(self) -> Iterator[Row]:
        return map(Row, self.lines, map(list, zip(*self.columns)), self.texts)


def blocks(path: Path, delimiter: str) -> Iterator[Grid | list[Row]]:
    with opened_data_text(path) as file:
        line = 1
        while text := file.read(_BLOCK_CHARACTERS):
            rest = file.readline(_MAX_LINE_CHARACTERS)
            if "\0" in text or "\0" in rest:
                raise LabError(f"{path} is not UTF-8 text. Save it as UTF-8.")
            texts = io.StringIO(text + rest).readlines()
            if len(rest) == _MAX_LINE_CHARACTERS:
                raise LabError(f"{path}, line {line + len(texts) - 1}: this line is too long to be a row.")
            if columns := _columns(texts, delimiter):
                yield Grid(range(line, line + len(texts)), columns, texts)
                line += len(texts)
            else:
                rows = _row_by_row(path, texts, line, delimiter, file)
                yield rows
                line = rows[-1].line + rows[-1].text.count("\n")


def _columns(texts: list[str], delimiter: str) -> Sequence[Sequence[str]] | None:
    """None unless the lines form a grid."""
    whole = "".join(texts)
    if '"' in whole:
        return _quoted_columns(texts, delimiter)
    counts = set(map(str.count, texts, itertools.repeat(delimiter)))
    if len(counts) > 1:
        return None
    width = counts.pop() + 1
    cells = whole.removesuffix("\n").replace("\n", delimiter).split(delimiter)
    return [cells[i::width] for i in range(width)]


def _quoted_columns(texts: list[str], delimiter: str) -> Sequence[Sequence[str]] | None:
    try:
        # A quote that is left open in the last line shows by swallowing the empty line that is added.
        *rows, _ = csv.reader([*texts, "\n"], delimiter=delimiter, skipinitialspace=True)
    except csv.Error:
        return None
    if len(rows) < len(texts) or len(set(map(len, rows))) > 1:
        return None
    return list(zip(*rows))


def _row_by_row(path: Path, texts: list[str], line: int, delimiter: str, file: TextIO) -> list[Row]:
    """The last row may go on in `file`."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for text in itertools.chain(texts, file):
            taken.append(text)
            yield text

    rows: list[Row] = []
    end = line + len(texts)
    reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True)
    while line < end:
        try:
            cells = next(reader)
        except csv.Error as error:
            if len(taken) > 1:
                raise open_quote(path, line) from None
            raise LabError(f"{path}, line {line}: {error}.") from None
        rows.append(Row(line, cells, "".join(taken)))
        line += len(taken)
        taken.clear()
    return rows


def has_several_lines(text: str) -> bool:
    return "\n" in text.rstrip("\n")


def readings(line: str, delimiter: str) -> list[list[str]]:
    """The cells that one line has by itself: if its quotes are meant as such, and if they are not."""
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), line.split(delimiter)]


def is_well_quoted(text: str, delimiter: str) -> bool:
    """Whether each quote that opens a cell is closed, and at the end of a cell."""
    try:
        next(csv.reader([re.sub('" +', '"', text)], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def open_quote(path: Path, line: int) -> LabError:
    return LabError(
        f"{path}, line {line}: a quote opens here and takes the rows below it into one cell. "
        "Close it or remove it."
    )
