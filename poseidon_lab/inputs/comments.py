"""Decides whether a row that starts with # is a comment. Its first cell may also be an id or a failed formula.

An "id" is a row's first cell, if no argument reads the first column. An id's "shape" is its pattern of letters and
digits (see `_shape`). A row such as `#A12,3.5` is taken as commented out if other ids have the shape of A12.
"""

import itertools
import re
from collections.abc import Sequence

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.header import Table
from poseidon_lab.inputs.numerals import is_number
from poseidon_lab.inputs.records import Row
from poseidon_lab.inputs.summary_labels import label_of

# This matches #DIV/0!, #NAME?, #N/A and their kin, in any language.
_SPREADSHEET_ERROR = re.compile(r"#[^\s#]+[!?]|#N/[A-Z]|#NV")
# A spreadsheet shows a number that is too wide for its column as a run of #. One or two start a comment.
_TOO_WIDE = re.compile("#{3,}")
# This many ids are enough to tell what an id looks like.
_SAMPLED_IDS = 1000


class CommentDetector:
    """Judges the rows of one pass over a table, by what the ids in its first column look like."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._has_id_column = 0 not in table.used
        # The lines that are passed over as comments although they have the numbers of a row.
        self.commented_out: list[int] = []
        self._id_shapes: set[str] = set()
        self._sampled_ids = 0
        # The first row that was taken for data because every id up to it started with #.
        self._first_hash_id: Row | None = None

    def learn_ids(self, first_cells: Sequence[str]) -> None:
        """Record the shapes of the ids that do not start with #, among the first cells of a block.

        If there are such ids, and an earlier row was taken for data only because every id started with #, raise a
        LabError about that row.
        """
        if not self._has_id_column:
            return
        ids = (cell.strip() for cell in first_cells if not cell.startswith("#"))
        for id_ in itertools.islice(ids, _SAMPLED_IDS - self._sampled_ids):
            self._sampled_ids += 1
            # A label such as "Total" says nothing about what ids look like.
            if not label_of(id_):
                self._id_shapes.add(_shape(id_))
        if self._id_shapes and self._first_hash_id:
            raise self._ambiguity_error(self._first_hash_id)

    def is_comment(self, row: Row) -> bool:
        """Tell whether a row is a comment, and raise a LabError if it could as well be data."""
        if not row.cells[0].startswith("#") or _is_spreadsheet_error(row.cells):
            return False
        if not self._has_id_column or not self._table.count_numbers(row.cells):
            return True
        is_quoted = row.text.lstrip().startswith('"')
        if is_quoted:
            return False
        return self._is_comment_with_numbers(row)

    def _is_comment_with_numbers(self, row: Row) -> bool:
        """Tell whether a row that has numbers, and an unquoted # at the start of its id, is a comment.

        A comment that looks like a row of data is recorded in `commented_out`. A row that could as well be data
        as a comment raises a LabError.
        """
        after_hash = row.cells[0].lstrip("#")
        has_space = after_hash.startswith(" ")
        if has_space and not self._table.has_all_numbers(row.cells):
            return True
        is_prose = has_space and not after_hash.strip().isdecimal()
        if is_prose or _shape(after_hash.strip()) in self._id_shapes:
            self.commented_out.append(row.line)
            return True
        if self._id_shapes:
            raise self._ambiguity_error(row)
        # So far every id starts with #, and nobody comments out a whole table.
        if self._first_hash_id is None:
            self._first_hash_id = row
        return False

    def _ambiguity_error(self, row: Row) -> LabError:
        cell = row.cells[0]
        return LabError(
            f"{self._table.path}, line {row.line}: {cell!r} may be an id or may start a comment. "
            f'To keep the row, write "{cell}" in quotes. Otherwise delete it.'
        )


def _is_spreadsheet_error(cells: Sequence[str]) -> bool:
    """Tell whether the first cell is what a spreadsheet shows in place of a value."""
    if _TOO_WIDE.fullmatch(cells[0]):
        return any(map(is_number, cells[1:]))
    return bool(_SPREADSHEET_ERROR.fullmatch(cells[0]))


def _shape(id_: str) -> str:
    """Reduce each run of letters to "a" and each run of digits to "0", so that A12 and B7 have one shape."""
    without_letters = re.sub(r"[^\W\d]+", "a", id_)
    return re.sub(r"\d+", "0", without_letters)
