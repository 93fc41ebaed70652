"""Finds the rows of a table that are labelled as a total, a mean or the like, and so are no data.

A label alone proves nothing, since Total is also a company. So a row is left out only if its numbers are what
its label says. If they are not, and the row still looks like a summary below the data, the file is refused.

A "clear" label, such as "Grand total", means a summary and little else. A "vague" one, such as "Max", may be a
name. The "footer" is the run of labelled rows at the end of the table.
"""

from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.inputs import printed
from poseidon_lab.inputs.summary_labels import Label
from poseidon_lab.ir.types import Array

# A label that this many rows of data have is a category, and is not checked again.
_CATEGORY_ROWS = 3
# Each check may take a pass over the table. So once more than this many labels have turned out to be data, a
# vague label above the footer is taken for data unchecked.
_MAX_FAILED_LABELS = 30


class LabelledRows:
    """The rows that have a label, as parallel sequences, which stay small even if every row has one."""

    def __init__(self) -> None:
        # The position of each among the rows of data, in rising order.
        self.rows = array("q")
        self.lines = array("q")
        self.labels: list[Label] = []

    def add(self, row: int, line: int, label: Label) -> None:
        self.rows.append(row)
        self.lines.append(line)
        self.labels.append(label)


def labelled_summaries(path: Path, columns: Sequence[Array], labelled: LabelledRows) -> dict[int, int]:
    """Return the line of each row whose numbers are what its label says, by the row's position.

    It warns of a clear label whose row is read as data, and raises a LabError for a row that may be either.
    """
    search = _SummarySearch(path, columns, labelled.rows)
    for row, line, label in zip(labelled.rows, labelled.lines, labelled.labels):
        if search.is_worth_checking(row, label):
            search.classify(row, line, label)
    for text, line in search.doubtful.items():
        if search.rows_read_as_data[text] < _CATEGORY_ROWS:
            message = f"{path}, line {line}: {text!r} is read as data, since it does not sum up other rows."
            warn(message, stacklevel=2)
    return search.summaries


class _SummarySearch:
    """Sorts the labelled rows of a table into summaries and data, from the top down."""

    def __init__(self, path: Path, columns: Sequence[Array], labelled_rows: Sequence[int]) -> None:
        self._path = path
        self._columns = columns
        row_count = len(columns[0])
        self._is_data = np.ones(row_count, bool)
        self._footer_start = _footer_start(labelled_rows, row_count)
        self._second_labelled_row = labelled_rows[1] if len(labelled_rows) > 1 else row_count
        # The rows between the previous summary and the present run of summaries, which a subtotal covers.
        self._group = slice(0, 0)
        self._next_group_start = 0
        # The line of each summary, by its row.
        self.summaries: dict[int, int] = {}
        # For each label, how many of its rows turned out to be data.
        self.rows_read_as_data: Counter[str] = Counter()
        # For each clear label that was read as data, the last line that has it.
        self.doubtful: dict[str, int] = {}

    def is_worth_checking(self, row: int, label: Label) -> bool:
        """Tell whether a row may still be a summary, given how many labels have turned out to be data."""
        if self.rows_read_as_data[label.text] >= _CATEGORY_ROWS:
            return False
        if label.is_clear or row >= self._footer_start:
            return True
        return len(self.rows_read_as_data) <= _MAX_FAILED_LABELS

    def classify(self, row: int, line: int, label: Label) -> None:
        """Record a row as a summary or as data, or raise a LabError if it is neither for certain."""
        # Summaries that follow one another, such as a sum and then a mean, cover the same group.
        if row - 1 not in self.summaries:
            self._group = slice(self._next_group_start, row)
        if any(self._summarizes(row, label, span) for span in self._spans_covered_by(row)):
            self.summaries[row] = line
            self._is_data[row] = False
            self._next_group_start = row + 1
            return
        if self._looks_like_footer(row, label):
            raise LabError(
                f"{self._path}, line {line}: {label.text!r} looks like a summary, but its numbers do not follow "
                "from the rows above. Delete the row or, if it is data, give it another label."
            )
        self.rows_read_as_data[label.text] += 1
        every_row_is_labelled = self._footer_start == 0
        if label.is_clear and not every_row_is_labelled:
            self.doubtful[label.text] = line

    def _spans_covered_by(self, row: int) -> list[slice]:
        """Return the ranges of rows that a summary in this row may cover: its group, or all the data."""
        if row == 0:
            # A summary in the first row stands above its rows, which end at the footer or at the next label.
            return [slice(1, self._footer_start), slice(1, self._second_labelled_row)]
        return [self._group, slice(0, row)]

    def _summarizes(self, row: int, label: Label, span: slice) -> bool:
        return all(self._summarizes_column(column, row, label, span) for column in self._columns)

    def _summarizes_column(self, column: Array, row: int, label: Label, span: slice) -> bool:
        """Tell whether the row's number is one of the label's statistics of the data in `span`."""
        terms = column[span][self._is_data[span]]
        fewest_terms = 1 if label.is_clear else 2
        if len(terms) < fewest_terms:
            return False
        with np.errstate(all="ignore"):
            statistics = [float(statistic(terms)) for statistic in label.statistics]
        value = float(column[row])
        for statistic in statistics:
            if printed.agrees(value, statistic, terms):
                return True
            if label.is_clear and _is_rounding_of(value, statistic):
                return True
        return False

    def _looks_like_footer(self, row: int, label: Label) -> bool:
        """Tell whether a row whose numbers do not fit its label is still too like a summary to be read as data."""
        is_below_the_data = 0 < self._footer_start <= row
        if not is_below_the_data or label.text in self.rows_read_as_data:
            return False
        follows_summary = row - 1 in self.summaries
        return label.is_clear or follows_summary or self._is_sum_in_some_column(row, label)

    def _is_sum_in_some_column(self, row: int, label: Label) -> bool:
        """Tell whether the label may mean a sum, and the row summarizes the rows above it in some nonzero column."""
        if np.sum not in label.statistics:
            return False
        nonzero = (column for column in self._columns if column[row] != 0)
        return any(self._summarizes_column(column, row, label, slice(0, row)) for column in nonzero)


def _footer_start(labelled_rows: Sequence[int], row_count: int) -> int:
    """Return the first row of the run of labelled rows that ends the table, or `row_count` if there is no such run."""
    start = row_count
    for row in reversed(labelled_rows):
        if row != start - 1:
            break
        start = row
    return start


def _is_rounding_of(value: float, exact: float) -> bool:
    """Tell whether `value` is `exact` rounded to fewer decimals, as a mean of 2.333 may be shown as 2.3 or 2."""
    return abs(value - exact) <= min(printed.last_place(value), 1.0) / 2
