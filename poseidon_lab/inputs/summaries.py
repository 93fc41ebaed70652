"""Rows that sum up other rows, and so are no data.

A label alone proves nothing, since Total is also a company. Nor does a sum alone, since 1 + 2 = 3.
So a row is left out only if both agree, and is refused if one of them speaks strongly.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.inputs.summary_labels import Label
from poseidon_lab.ir.types import Array

# A label that so many rows of data have is a category.
_CATEGORY_ROWS = 3
# Each check may take a pass over the table. After so many vain ones, vague labels are taken for data.
_MAX_VAIN_CHECKS = 30
# Sums that were taken in another order, or printed with 15 digits, differ by less than this share.
_SUM_NOISE = 1e-12
# A number with fewer digits is taken as exact. With more, it and its terms may have been rounded for print.
_ROUNDED_DIGITS = 4
# So many digits of a row do not agree with a sum by chance, even once in the longest file.
_CONVINCING_DIGITS = 12
# So many are enough in the last row, or in one that exceeds all above it, as few rows do.
_TELLING_DIGITS = 5
# So many terms show to how many decimals a column was printed.
_SAMPLED_TERMS = 10
# Numbers that differ by less than this share are neighbours, as in a list of edge cases.
_ALIKE = 1e-6
_ROWS_PER_PASS = 2**16


class Labelled:
    """The rows that have a label: the position of each among the rows, its line, and the label."""

    def __init__(self) -> None:
        self.rows = array("q")
        self.lines = array("q")
        self.labels: list[Label] = []

    def add(self, row: int, line: int, label: Label) -> None:
        self.rows.append(row)
        self.lines.append(line)
        self.labels.append(label)


def labelled_summaries(path: Path, columns: Sequence[Array], labelled: Labelled) -> dict[int, int]:
    """The line of each row whose numbers are what its label says, by the row's position."""
    count = len(columns[0])
    footer = _footer_start(labelled.rows, count)
    summaries: dict[int, int] = {}
    is_data = np.ones(count, bool)
    as_data: Counter[str] = Counter()
    doubtful: dict[str, int] = {}
    group = slice(0, 0)
    group_start = 0
    for row, line, label in zip(labelled.rows, labelled.lines, labelled.labels):
        gave_up = not label.is_clear and len(as_data) > _MAX_VAIN_CHECKS and row < footer
        if gave_up or as_data[label.text] >= _CATEGORY_ROWS:
            continue
        follows_summary = row - 1 in summaries
        if not follows_summary:
            group = slice(group_start, row)
        spans = [group, slice(0, row)] if row else [slice(1, footer), slice(1, _next_row(labelled, count))]
        if any(_sums_up(columns, row, label, span, is_data) for span in spans):
            summaries[row] = line
            is_data[row] = False
            group_start = row + 1
            continue
        in_footer = 0 < footer <= row and label.text not in as_data
        if in_footer and (label.is_clear or follows_summary or _has_a_sum(columns, row, label, is_data)):
            raise LabError(
                f"{path}, line {line}: {label.text!r} looks like a summary, but its numbers do not follow "
                "from the rows above. Delete the row or, if it is data, give it another label."
            )
        as_data[label.text] += 1
        if label.is_clear and footer > 0:
            doubtful[label.text] = line
    for text, line in doubtful.items():
        if as_data[text] < _CATEGORY_ROWS:
            message = f"{path}, line {line}: {text!r} is read as data, since it does not sum up other rows."
            warn(message, stacklevel=2)
    return summaries


def _footer_start(rows: Sequence[int], count: int) -> int:
    """The position from which on every row has a label."""
    start = count
    for row in reversed(rows):
        if row != start - 1:
            break
        start = row
    return start


def _next_row(labelled: Labelled, count: int) -> int:
    """Where the group ends that a summary in the first row stands above."""
    return labelled.rows[1] if len(labelled.rows) > 1 else count


def _sums_up(columns: Sequence[Array], row: int, label: Label, span: slice, is_data: Array) -> bool:
    fewest_terms = 1 if label.is_clear else 2
    for column in columns:
        terms = column[span][is_data[span]]
        if len(terms) < fewest_terms:
            return False
        with np.errstate(all="ignore"):
            expected = [float(statistic(terms)) for statistic in label.statistics]
        value = float(column[row])
        if not any(_agrees(value, own, terms) or _is_rounding_of(value, own, label) for own in expected):
            return False
    return True


def _has_a_sum(columns: Sequence[Array], row: int, label: Label, is_data: Array) -> bool:
    """Whether a row such as "Total 2024" is what it says in one column at least."""
    if np.sum not in label.statistics:
        return False
    return any(column[row] and _sums_up([column], row, label, slice(0, row), is_data) for column in columns)


def _is_rounding_of(value: float, exact: float, label: Label) -> bool:
    """A mean of 2.333 may be shown as 2.3, or as 2."""
    return label.is_clear and abs(value - exact) <= min(_last_place(value), 1.0) / 2


def _agrees(value: float, expected: float, terms: Array) -> bool:
    tolerance = _SUM_NOISE * abs(expected)
    place = min(_last_place(own) for own in [value, *terms[:_SAMPLED_TERMS].tolist()])
    if place < 1 and abs(value) >= place * 10 ** (_ROUNDED_DIGITS - 1):
        # Each term may be off in its last place, and such errors add up like a random walk.
        tolerance += place * np.sqrt(len(terms))
    elif not value:
        tolerance = _SUM_NOISE * float(np.abs(terms).max())
    return bool(np.isfinite(expected) and abs(value - expected) <= tolerance)


def _digits(value: float) -> int:
    return len(Decimal(repr(value)).normalize().as_tuple().digits) if value else 0


def _last_place(value: float) -> float:
    exponent = Decimal(repr(value)).normalize().as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) else 0.0


def unlabelled_sum(columns: Sequence[Array], last_row_differs: bool) -> int | None:
    """The first row that is evidently the sum of those above it.

    `last_row_differs` says that the last row has an empty cell where the one above it has a label.
    """
    last = len(columns[0]) - 1
    for row in _sum_rows(columns):
        if row == last and last_row_differs:
            return row
        if not _continues_a_pattern(columns, row) and _is_no_coincidence(columns, row):
            return row
    return None


def _is_no_coincidence(columns: Sequence[Array], row: int) -> bool:
    values = {float(column[row]) for column in columns} - {0.0}
    digits = sum(map(_digits, values))
    is_last = row == len(columns[0]) - 1
    if digits >= (_TELLING_DIGITS if is_last else _CONVINCING_DIGITS):
        return True
    if not any(abs(column[row]) > np.abs(column[:row]).max() for column in columns):
        return False
    # Any two numbers have a sum that is like them. Each further term counts as a digit does.
    further_terms = int(max(np.count_nonzero(column[:row]) for column in columns)) - 2
    if is_last:
        return further_terms > 0 or len(values) > 1
    # A running sum of mixed signs stays near the size of the rows, and meets one of them sooner or later.
    if not any((np.sign(column[:row]) * np.sign(column[row]) >= 0).all() for column in columns):
        return False
    return digits + further_terms >= _TELLING_DIGITS or (digits > 1 and _is_first_of_several(columns, row))


def _sum_rows(columns: Sequence[Array]) -> Iterator[int]:
    """The rows that are, in every column, the sum of two or more rows above them."""
    for row in _rough_sum_rows(columns):
        with np.errstate(all="ignore"):
            is_sum = all(_agrees(float(c[row]), float(c[:row].sum()), c[:row]) for c in columns)
        if is_sum and not _is_repeat(columns, row):
            yield row


def _is_repeat(columns: Sequence[Array], row: int) -> bool:
    """A row is trivially the sum of its like and of rows that are negligible or cancel."""
    with np.errstate(all="ignore"):
        return all(np.isclose(column[:row], column[row], rtol=_ALIKE, atol=0).any() for column in columns)


def _rough_sum_rows(columns: Sequence[Array]) -> list[int]:
    """The first few rows, and the last row, that are worth an exact look."""
    count = len(columns[0])
    found: list[int] = []
    carried = [0.0] * len(columns)
    for start in range(0, count, _ROWS_PER_PASS):
        parts = [column[start : start + _ROWS_PER_PASS] for column in columns]
        is_near = np.any([part != 0 for part in parts], axis=0)
        for index, part in enumerate(parts):
            with np.errstate(all="ignore"):
                above = np.cumsum(np.r_[carried[index], part])
                is_near &= np.isclose(above[:-1], part, rtol=10.0 ** (2 - _ROUNDED_DIGITS))
            carried[index] = above[-1]
        found += (start + np.flatnonzero(is_near)[: _MAX_VAIN_CHECKS - len(found)]).tolist()
    return [row for row in dict.fromkeys([*found, count - 1]) if row >= 2]


def _continues_a_pattern(columns: Sequence[Array], row: int) -> bool:
    """Even steps, doubling and Fibonacci's numbers all have rows that are the sum of those above."""

    def in_column(column: Array) -> bool:
        before, previous, value = column[row - 2 : row + 1]
        has_even_steps = np.isclose(value - previous, previous - before, atol=0)
        doubles = row > 2 and np.isclose(previous, column[: row - 1].sum(), atol=0)
        goes_on = (
            row + 1 < len(column) and np.isclose(column[row + 1], [value + previous, 2 * value], atol=0).any()
        )
        return bool(has_even_steps or doubles or goes_on)

    with np.errstate(all="ignore"):
        return all(map(in_column, columns))


def _is_first_of_several(columns: Sequence[Array], row: int) -> bool:
    """Whether the rows below have their subtotal too, or the last row is the total of all."""
    below = [column[row + 1 :] for column in columns]
    if not len(below[0]):
        return False
    if any(not _continues_a_pattern(below, own) for own in _sum_rows(below)):
        return True
    # Each number counts twice above a grand total: by itself, and in its subtotal.
    return len(below[0]) > 2 and all(_agrees(float(c[-1]), float(c[:-1].sum()) / 2, c) for c in columns)
