"""Splits delimited text into rows of cells, a block at a time."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from poseidon_lab.errors import LabError
from poseidon_lab.files import opened_data_text

# Blocks of this size stay in the processor's cache, and still spread the cost of a block over many rows.
_BLOCK_CHARACTERS = 2**16
# A line is held whole, so this bounds the memory that a file without line ends takes.
_MAX_LINE_CHARACTERS = 2**26


@dataclass(frozen=True)
class Block:
    """For each row: the line on which it starts, its cells, and its text, which may have several lines."""

    lines: list[int]
    rows: list[list[str]]
    texts: list[str]

    def __iter__(self) -> Iterator[tuple[int, list[str], str]]:
        return zip(self.lines, self.rows, self.texts)

    def add(self, line: int, row: list[str], text: str) -> None:
        self.lines.append(line)
        self.rows.append(row)
        self.texts.append(text)


def blocks(path: Path, delimiter: str) -> Iterator[Block]:
    with opened_data_text(path) as file:
        line = 1
        while text := file.read(_BLOCK_CHARACTERS):
            rest = file.readline(_MAX_LINE_CHARACTERS)
            if "\0" in text or "\0" in rest:
                raise LabError(f"{path} is not UTF-8 text. Save it as UTF-8.")
            texts = io.StringIO(text + rest).readlines()
            if len(rest) == _MAX_LINE_CHARACTERS:
                raise LabError(f"{path}, line {line + len(texts) - 1}: this line is too long to be a row.")
            block = _row_per_line(texts, line, delimiter) or _row_by_row(path, texts, line, delimiter, file)
            yield block
            line = block.lines[-1] + block.texts[-1].count("\n")


def _row_per_line(texts: list[str], line: int, delimiter: str) -> Block | None:
    """None unless each line is one row. A quote left open in the last line swallows the added empty one."""
    try:
        rows = list(csv.reader([*texts, "\n"], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return None
    if len(rows) <= len(texts):
        return None
    return Block(list(range(line, line + len(texts))), rows[:-1], texts)


def _row_by_row(path: Path, texts: list[str], line: int, delimiter: str, file: TextIO) -> Block:
    """The last row may go on in `file`."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for text in itertools.chain(texts, file):
            taken.append(text)
            yield text

    block = Block([], [], [])
    end = line + len(texts)
    reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True)
    while line < end:
        try:
            row = next(reader)
        except csv.Error as error:
            if len(taken) > 1:
                raise open_quote(path, line) from None
            raise LabError(f"{path}, line {line}: {error}.") from None
        block.add(line, row, "".join(taken))
        line += len(taken)
        taken.clear()
    return block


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
