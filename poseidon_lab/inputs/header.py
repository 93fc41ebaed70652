"""Finds the delimiter and the header row of a delimited file, which may have titles above its header."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.numerals import is_number
from poseidon_lab.inputs.records import Row, has_several_lines, open_quote_error, possible_splits, read_blocks

# For each argument, this has the position of its column, or of one column per element of an array.
Positions: TypeAlias = Mapping[str, int | list[int]]
# Given a row of headings, this finds the columns of the arguments.
MatchColumns: TypeAlias = Callable[[Sequence[str]], Positions]

_DELIMITERS = ",;\t|"
# The header must be among this many rows, which bounds what is read of a file for each wrong delimiter.
_MAX_TITLE_ROWS = 200


@dataclass(frozen=True)
class Table:
    """The layout of a delimited file: how its rows are split, where its header is, and which columns are read."""

    path: Path
    delimiter: str
    header: list[str]
    header_line: int
    positions: Positions
    # The positions of the columns that are read, in order.
    used: list[int]

    @property
    def unused(self) -> list[int]:
        return sorted(set(range(len(self.header))) - set(self.used))

    def count_numbers(self, cells: Sequence[str]) -> int:
        """Count the columns that are read and have a number in this row."""
        return sum(is_number(cells[column]) for column in self.used if column < len(cells))

    def has_all_numbers(self, cells: Sequence[str]) -> bool:
        return self.count_numbers(cells) == len(self.used)


def used_columns(positions: Positions) -> list[int]:
    """Return the positions of all the columns that some argument takes, in order."""
    used: set[int] = set()
    for position in positions.values():
        used.update(position if isinstance(position, list) else [position])
    return sorted(used)


def find_table(path: Path, match: MatchColumns, needed: Sequence[str]) -> Table:
    """Return the most plausible layout whose header has every `needed` argument, or raise a LabError if none has."""
    search = _HeaderSearch(path, match, needed)
    tables = [table for delimiter in _DELIMITERS if (table := search.table_with(delimiter))]
    if tables:
        return max(tables, key=_plausibility)
    if search.faults:
        raise search.faults[0]
    missing = ", ".join(name for name in needed if name not in search.most_matched) or "any argument"
    raise LabError(f"{path} has no header row with a column for {missing}.")


def _plausibility(table: Table) -> tuple[int, bool]:
    """Return a sort key that is greatest for the layout whose delimiter splits the header into the most columns.

    A header of one column fits every delimiter. The tab is preferred then, so that a comma in a later row is read
    as part of a number.
    """
    width = len(table.header)
    wins_tie = width == 1 and table.delimiter == "\t"
    return width, wins_tie


class _HeaderSearch:
    """Looks for the header with one delimiter after another, and keeps what explains a failure."""

    def __init__(self, path: Path, match: MatchColumns, needed: Sequence[str]) -> None:
        self._path = path
        self._match = match
        self._needed = set(needed)
        # These errors are raised only if no delimiter works, since each may just come from a wrong delimiter.
        self.faults: list[LabError] = []
        # The arguments that have a column in the row which came nearest to being a header.
        self.most_matched: list[str] = []

    def table_with(self, delimiter: str) -> Table | None:
        """Return the layout whose header is the first row that names every needed argument, or None if no row does.

        It updates `faults` and `most_matched` on the way.
        """
        for row in itertools.islice(self._nonempty_rows(delimiter), _MAX_TITLE_ROWS):
            # numpy.savetxt writes its header as a comment.
            headings = [row.cells[0].lstrip("# "), *row.cells[1:]]
            positions = self._match(headings)
            if len(positions) > len(self.most_matched):
                self.most_matched = list(positions)
            if self._is_complete(positions):
                return Table(self._path, delimiter, headings, row.line, positions, used_columns(positions))
            if has_several_lines(row.text) and self._swallows_header(row, delimiter):
                self.faults.append(open_quote_error(self._path, row.line))
        return None

    def _is_complete(self, positions: Positions) -> bool:
        return bool(positions) and positions.keys() >= self._needed

    def _swallows_header(self, row: Row, delimiter: str) -> bool:
        """Tell whether one of the lines of this row would be the header, but for a quote that was left open."""
        for line in row.text.split("\n"):
            for cells in possible_splits(line, delimiter):
                headings = [cell.strip('"') for cell in cells]
                if self._is_complete(self._match(headings)):
                    return True
        return False

    def _nonempty_rows(self, delimiter: str) -> Iterator[Row]:
        """Yield the rows that hold anything, with their cells stripped.

        An error in reading the file ends the rows, and is added to `faults`.
        """
        try:
            for row in itertools.chain.from_iterable(read_blocks(self._path, delimiter)):
                cells = [cell.strip() for cell in row.cells]
                if any(cells):
                    yield Row(row.line, cells, row.text)
        except LabError as fault:
            self.faults.append(fault)
