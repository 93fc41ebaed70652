"""The rows below a header that hold data, which leaves out empty rows, comments and repeats of the header."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.comments import CommentDetector
from poseidon_lab.inputs.header import Table
from poseidon_lab.inputs.records import (
    Grid,
    Row,
    has_several_lines,
    is_well_quoted,
    open_quote_error,
    possible_splits,
    read_blocks,
)


class DataBlock(NamedTuple):
    """Some rows of data: the line of each, and their cells by column."""

    lines: Sequence[int]
    columns: Sequence[Sequence[str]]


class Body:
    """One pass over a table's rows of data, in blocks."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.comments = CommentDetector(table)

    def __iter__(self) -> Iterator[DataBlock]:
        """Yield the rows of data in blocks, showing their first cells to the comment detector on the way."""
        for block in read_blocks(self._table.path, self._table.delimiter):
            if isinstance(block, Grid) and self._is_all_data(block):
                self.comments.learn_ids(block.columns[0])
                yield DataBlock(block.lines, block.columns)
            elif rows := self._data_rows(block):
                columns = list(zip(*(row.cells for row in rows)))
                yield DataBlock([row.line for row in rows], columns)

    def _is_all_data(self, grid: Grid) -> bool:
        """Tell quickly whether every row of a grid is data, so that the rows need not be checked one by one."""
        table = self._table
        if grid.lines[0] <= table.header_line or len(grid.columns) != len(table.header):
            return False
        first_used = table.used[0]
        numbers = grid.columns[first_used]
        may_have_comment = "#" in "".join(grid.columns[0])
        may_have_header = table.header[first_used] in map(str.strip, numbers)
        may_have_empty_row = not all(map(str.strip, numbers))
        return not (may_have_comment or may_have_header or may_have_empty_row)

    def _data_rows(self, block: Iterable[Row]) -> list[Row]:
        """Return the rows of a block that are data, each with one stripped cell per heading.

        The comment detector is shown their first cells. A row with an unclosed quote or too many cells is refused.
        """
        table = self._table
        rows: list[Row] = []
        for row in block:
            if row.line >= table.header_line and has_several_lines(row.text):
                self._refuse_swallowed_rows(row)
            cells = [cell.strip() for cell in row.cells]
            if row.line > table.header_line and any(cells) and cells != table.header:
                rows.append(Row(row.line, cells, row.text))
        self.comments.learn_ids([row.cells[0] for row in rows])
        return [self._fit_to_header(row) for row in rows if not self.comments.is_comment(row)]

    def _refuse_swallowed_rows(self, row: Row) -> None:
        """Refuse a row of several lines if an unclosed quote seems to have taken rows of numbers into a cell."""
        table = self._table
        numbers_per_line = [self._count_numbers(line) for line in row.text.split("\n")]
        if not any(numbers_per_line[1:]):
            return
        complete_lines = numbers_per_line.count(len(table.used))
        # The row's own numbers may make one of its lines look like a complete row.
        expected_lines = 1 if table.has_all_numbers(row.cells) else 0
        if complete_lines > expected_lines or not is_well_quoted(row.text, table.delimiter):
            raise open_quote_error(table.path, row.line)

    def _count_numbers(self, line: str) -> int:
        """Count the numbers that a line would have in the columns that are read, if it were a row by itself."""
        table = self._table
        return max(table.count_numbers(cells) for cells in possible_splits(line, table.delimiter))

    def _fit_to_header(self, row: Row) -> Row:
        """Return the row padded or cut to the header's width, or raise a LabError if a cell to be cut is not empty."""
        table = self._table
        width = len(table.header)
        if any(row.cells[width:]):
            hint = " Is a decimal comma in a cell without quotes?" if table.delimiter == "," else ""
            raise LabError(f"{table.path}, line {row.line}: this row has more cells than the header.{hint}")
        padding = [""] * (width - len(row.cells))
        return Row(row.line, row.cells[:width] + padding, row.text)
