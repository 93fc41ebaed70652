"""Reads and checks the rows of `study.candidates` that a user names."""

import itertools
import numbers
from collections.abc import Iterable
from typing import Any

from poseidon_lab.candidates.candidate import Picks, conflict
from poseidon_lab.errors import LabError
from poseidon_lab.solve.findings import Findings


def is_table_row(value: object) -> bool:
    """Whether the value is a pandas Series, without importing pandas to find out."""
    return all(hasattr(value, name) for name in ("dtype", "name", "index"))


def named_rows(given: Any) -> list[object]:
    """Return the row numbers that `given` names, without checking them.

    `given` is a DataFrame that is part of `study.candidates`, one row of that table, a number, or several numbers.
    """
    is_data_frame = hasattr(given, "columns")
    if is_data_frame:
        return list(given.index)
    # A Series without the label "unit" is no row of the table, and holds row numbers as a list would.
    if is_table_row(given) and "unit" in given.index:
        return [given.name]
    return list(given) if isinstance(given, Iterable) else [given]


def checked_row(findings: Findings, row: object) -> int:
    """Return the row as an int, or raise a LabError if the study does not offer it."""
    if isinstance(row, numbers.Integral):
        if findings.offers(int(row)):
            return int(row)
        if int(row) in findings.removed:
            raise LabError(f"Row {row} was removed from study.candidates. add_rewrite brings it back.")
    raise LabError(f"{row!r} is no row of study.candidates, which has {len(findings.offered_rows)}.")


def checked_picks(findings: Findings, given: Iterable[object]) -> Picks:
    """Return the candidates in these rows, or raise a LabError if they cannot all be picked together."""
    rows = sorted({checked_row(findings, row) for row in given})
    for first, second in itertools.combinations(rows, 2):
        if reason := conflict(findings.candidates[first], findings.candidates[second]):
            raise LabError(f"Rows {first} and {second} cannot be picked together: {reason}.")
    return findings.picks(rows)
