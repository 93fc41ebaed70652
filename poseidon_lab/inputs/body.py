"""The rows below a header that hold data: not the empty ones, the comments or the header again."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.numerals import is_number
from poseidon_lab.inputs.records import (
    Grid,
    Row,
    blocks,
    has_several_lines,
    is_well_quoted,
    open_quote,
    readings,
)
from poseidon_lab.inputs.summary_labels import label_of

# Such as #DIV/0!, #NAME? and #N/A, in any language.
_SPREADSHEET_ERROR = re.compile(r"#[^\s#]+[!?]|#N/[A-Z]|#NV")
# So many are enough to tell what an id looks like.
_SAMPLED_IDS = 1000


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    header: list[str]
    header_line: int
    # The positions of the columns that are read.
    used: list[int]

    @property
    def unused(self) -> list[int]:
        return sorted(set(range(len(self.header))) - set(self.used))

    def numbers_in(self, row: Sequence[str]) -> int:
        return sum(is_number(row[i]) for i in self.used if i < len(row))

    def is_data(self, row: Sequence[str]) -> bool:
        return self.numbers_in(row) == len(self.used)


class Body:
    """One pass over a table. It gives the lines of some rows, and their cells by column."""

    def __init__(self, table: Table) -> None:
        self._table = table
        # The lines that are passed over as comments although they have the numbers of a row.
        self.commented_out: list[int] = []
        self._id_shapes: set[str] = set()
        self._ids_seen = 0
        self._first_hash_id: tuple[int, str] | None = None

    def __iter__(self) -> Iterator[tuple[Sequence[int], Sequence[Sequence[str]]]]:
        for block in blocks(self._table.path, self._table.delimiter):
            if isinstance(block, Grid) and self._is_all_data(block):
                self._note_id_shapes(block.columns[0])
                yield block.lines, block.columns
            elif rows := self._data_in(block):
                yield [row.line for row in rows], list(zip(*(row.cells for row in rows)))

    def _is_all_data(self, grid: Grid) -> bool:
        """A short cut for a block whose rows need no look one by one."""
        table = self._table
        if grid.lines[0] <= table.header_line or len(grid.columns) != len(table.header):
            return False
        numbers = grid.columns[table.used[0]]
        may_have_comment = "#" in "".join(grid.columns[0])
        may_have_header = table.header[table.used[0]] in map(str.strip, numbers)
        may_have_empty_row = not all(map(str.strip, numbers))
        return not (may_have_comment or may_have_header or may_have_empty_row)

    def _data_in(self, block: Iterable[Row]) -> list[Row]:
        table = self._table
        filled: list[Row] = []
        for line, row, text in block:
            if line >= table.header_line and has_several_lines(text):
                self._refuse_swallowed_rows(line, row, text)
            cells = [cell.strip() for cell in row]
            if line > table.header_line and any(cells) and cells != table.header:
                filled.append(Row(line, cells, text))
        self._note_id_shapes([row.cells[0] for row in filled])
        data = (row for row in filled if not (row.cells[0].startswith("#") and self._is_comment(*row)))
        return [Row(line, self._fitted(line, cells), text) for line, cells, text in data]

    def _refuse_swallowed_rows(self, line: int, row: list[str], text: str) -> None:
        """A cell may have several lines, but not ones that are rows of numbers themselves."""
        table = self._table
        numbers = [max(map(table.numbers_in, readings(own, table.delimiter))) for own in text.split("\n")]
        own_rows = 1 if table.is_data(row) else 0
        has_more_rows = numbers.count(len(table.used)) > own_rows
        if any(numbers[1:]) and (has_more_rows or not is_well_quoted(text, table.delimiter)):
            raise open_quote(table.path, line)

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        table = self._table
        width = len(table.header)
        if any(cells[width:]):
            cause = " Is a decimal comma in a cell without quotes?" if table.delimiter == "," else ""
            raise LabError(f"{table.path}, line {line}: this row has more cells than the header.{cause}")
        return cells[:width] + [""] * (width - len(cells))

    def _note_id_shapes(self, cells: Sequence[str]) -> None:
        if 0 not in self._table.used:
            ids = (cell.strip() for cell in cells if not cell.startswith("#"))
            for id_ in itertools.islice(ids, _SAMPLED_IDS - self._ids_seen):
                self._ids_seen += 1
                if not label_of(id_):
                    self._id_shapes.add(_shape(id_))
        if self._id_shapes and self._first_hash_id:
            raise self._unclear_hash(*self._first_hash_id)

    def _is_comment(self, line: int, cells: list[str], text: str) -> bool:
        """Whether a row that starts with # is a comment. That cell could also be an id or a failed formula."""
        table = self._table
        first = cells[0]
        # A spreadsheet shows a number that is too wide for its column as ####.
        too_wide = set(first) == {"#"} and len(first) > 2 and any(map(is_number, cells[1:]))
        if too_wide or _SPREADSHEET_ERROR.fullmatch(first):
            return False
        if 0 in table.used or not table.numbers_in(cells):
            return True
        if text.lstrip().startswith('"'):
            return False
        rest = first.lstrip("#")
        is_prose = rest.startswith(" ") and not rest.strip().isdecimal()
        if rest.startswith(" ") and not table.is_data(cells):
            return True
        if is_prose or _shape(rest.strip()) in self._id_shapes:
            self.commented_out.append(line)
            return True
        if self._id_shapes:
            raise self._unclear_hash(line, first)
        # So far every id starts with #, and nobody comments out a whole table.
        self._first_hash_id = self._first_hash_id or (line, first)
        return False

    def _unclear_hash(self, line: int, cell: str) -> LabError:
        return LabError(
            f"{self._table.path}, line {line}: {cell!r} may be an id or may start a comment. "
            f'To keep the row, write "{cell}" in quotes. Otherwise delete it.'
        )


def _shape(id_: str) -> str:
    """A12 and B7 have one shape, and 12 has another."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", id_))
