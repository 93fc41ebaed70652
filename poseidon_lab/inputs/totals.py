"""Finds a row that is the total of the rows above it, although no label that the lab knows says so.

A sum alone proves nothing, since 1 + 2 = 3. So a row counts as a total only if chance and the usual number
sequences cannot explain it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from poseidon_lab.inputs import printed
from poseidon_lab.ir.types import Array

# This many digits of a row do not agree with a sum by chance, even once in the longest file.
_CONVINCING_DIGITS = 12
# This many digits are enough in the last row, or in a row that exceeds all above it, as few rows do.
_TELLING_DIGITS = 5
# Numbers that differ by less than this share are neighbours, as in a list of edge cases.
_NEIGHBOUR_TOLERANCE = 1e-6
# The screening lets a row pass if it is this near to the sum, which allows for terms that were rounded for print.
_SCREENING_TOLERANCE = 10.0 ** (2 - printed.ROUNDED_DIGITS)
# An exact look at a row takes a pass over the table, so only this many rows get one, besides the last.
_MAX_SCREENED_ROWS = 30
# The screening takes this many rows at a time, so that its temporary arrays stay small beside the table.
_ROWS_PER_CHUNK = 2**16
# A sum has at least this many terms.
_FEWEST_TERMS = 2


def find_unlabelled_total(columns: Sequence[Array], *, last_row_lacks_id: bool) -> int | None:
    """Return the first row that is evidently the sum of those above it, if there is one.

    `last_row_lacks_id` says that the last row has an empty cell where the one above it has an id. A sum in such a
    last row needs no further evidence.
    """
    last = len(columns[0]) - 1
    for row in _sum_rows(columns):
        if row == last and last_row_lacks_id:
            return row
        if not _continues_a_pattern(columns, row) and _is_no_coincidence(columns, row):
            return row
    return None


def _sum_rows(columns: Sequence[Array]) -> Iterator[int]:
    """Yield the rows that are, in every column, the sum of the two or more rows above them.

    Only screened rows are checked, and a row that repeats numbers from above it is left out.
    """
    for row in _screened_rows(columns):
        with np.errstate(all="ignore"):
            is_sum = all(_is_sum_of(column[row], column[:row]) for column in columns)
        if is_sum and not _repeats_a_row(columns, row):
            yield row


def _is_sum_of(value: float, terms: Array) -> bool:
    return printed.agrees(float(value), float(terms.sum()), terms)


def _screened_rows(columns: Sequence[Array]) -> list[int]:
    """Return the rows that are worth an exact look: the first few that are near the running sum, and the last."""
    row_count = len(columns[0])
    rows: list[int] = []
    sums_so_far = [0.0] * len(columns)
    for start in range(0, row_count, _ROWS_PER_CHUNK):
        chunks = [column[start : start + _ROWS_PER_CHUNK] for column in columns]
        # A row of zeros is no total.
        passes = np.any([chunk != 0 for chunk in chunks], axis=0)
        for index, chunk in enumerate(chunks):
            with np.errstate(all="ignore"):
                sums_above = np.cumsum(np.r_[sums_so_far[index], chunk])
                passes &= np.isclose(sums_above[:-1], chunk, rtol=_SCREENING_TOLERANCE)
            sums_so_far[index] = sums_above[-1]
        room = _MAX_SCREENED_ROWS - len(rows)
        rows += (start + np.flatnonzero(passes)[:room]).tolist()
    if row_count - 1 not in rows:
        rows.append(row_count - 1)
    return [row for row in rows if row >= _FEWEST_TERMS]


def _repeats_a_row(columns: Sequence[Array], row: int) -> bool:
    """Tell whether each number of a row also occurs, at least nearly, in its column above the row.

    Such a row equals the sum above it whenever the remaining rows are negligible or cancel, so it is no evidence of
    a total.
    """
    with np.errstate(all="ignore"):
        return all(
            np.isclose(column[:row], column[row], rtol=_NEIGHBOUR_TOLERANCE, atol=0).any()
            for column in columns
        )


def _continues_a_pattern(columns: Sequence[Array], row: int) -> bool:
    with np.errstate(all="ignore"):
        return all(_is_in_a_sequence(column, row) for column in columns)


def _is_in_a_sequence(column: Array, row: int) -> bool:
    """Tell whether a row's number seems to be part of an arithmetic, a doubling or a Fibonacci sequence.

    Each of these sequences has terms that are the sum of all before them.
    """
    second_previous, previous, value = column[row - 2 : row + 1]
    has_even_steps = np.isclose(value - previous, previous - second_previous, atol=0)
    previous_is_sum_too = row > _FEWEST_TERMS and np.isclose(previous, column[: row - 1].sum(), atol=0)
    if has_even_steps or previous_is_sum_too:
        return True
    if row + 1 == len(column):
        return False
    possible_next_terms = [value + previous, 2 * value]
    return bool(np.isclose(column[row + 1], possible_next_terms, atol=0).any())


def _is_no_coincidence(columns: Sequence[Array], row: int) -> bool:
    """Tell whether a row that equals the sum above it is unlikely to do so by chance.

    The evidence is the number of digits that agree. Fewer will do in the last row, where totals usually stand,
    and in a row that is larger than all above it.
    """
    values = {float(column[row]) for column in columns} - {0.0}
    digits = sum(map(printed.significant_digits, values))
    is_last = row == len(columns[0]) - 1
    if digits >= (_TELLING_DIGITS if is_last else _CONVINCING_DIGITS):
        return True
    if not any(_exceeds_all_above(column, row) for column in columns):
        return False
    # A sum of two terms is often met by chance. Each further term is as much evidence as one more digit.
    terms = int(max(np.count_nonzero(column[:row]) for column in columns))
    further_terms = terms - _FEWEST_TERMS
    if is_last:
        has_several_sums = len(values) > 1
        return further_terms > 0 or has_several_sums
    # A running sum of mixed signs stays near the size of the rows, and meets one of them sooner or later.
    if not any(_has_sign_of_all_above(column, row) for column in columns):
        return False
    if digits + further_terms >= _TELLING_DIGITS:
        return True
    return digits > 1 and _is_first_of_several_totals(columns, row)


def _exceeds_all_above(column: Array, row: int) -> bool:
    return bool(abs(column[row]) > np.abs(column[:row]).max())


def _has_sign_of_all_above(column: Array, row: int) -> bool:
    return bool((np.sign(column[:row]) * np.sign(column[row]) >= 0).all())


def _is_first_of_several_totals(columns: Sequence[Array], row: int) -> bool:
    """Tell whether the rows below this row have a subtotal too, or the table's last row is a grand total."""
    below = [column[row + 1 :] for column in columns]
    if any(not _continues_a_pattern(below, subtotal) for subtotal in _sum_rows(below)):
        return True
    return len(below[0]) > _FEWEST_TERMS and all(map(_ends_in_grand_total, columns))


def _ends_in_grand_total(column: Array) -> bool:
    # Each number counts twice above a grand total: by itself, and in its subtotal.
    return printed.agrees(float(column[-1]), float(column[:-1].sum()) / 2, column)
