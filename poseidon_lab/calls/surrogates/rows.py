"""Cuts the columns of a pointwise kernel down to a sample. Its errors do not depend on how many points there are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from poseidon_lab.ir.types import Array

# Every row that is kept is profiled, confirmed on and saved. This many show a failure at one point in 100,000.
_MOST_ROWS = 2**20
# This keeps the random numbers of the sample apart from all others that come from the study's seed.
_STREAM = 11


def _rows_of_extremes(column: Array) -> list[int]:
    """Return the rows of the least and the greatest finite value, or nothing if none is finite."""
    is_finite = np.isfinite(column)
    if not is_finite.any():
        return []
    first_finite = int(is_finite.argmax())
    if not is_finite.all():
        column = np.where(is_finite, column, column[first_finite])
    rows = (int(column.argmin()), int(column.argmax()))
    return [row if is_finite[row] else first_finite for row in rows]


def sampled_rows(specs: Mapping[str, Any], seed: int) -> tuple[dict[str, Any], str]:
    """Return the specs of a pointwise kernel with a bounded number of rows, and a remark if any are left out.

    One row is drawn from each of many equal stretches. The rows with each column's extremes are kept too, so that
    the ranges which fits and guards are made for are those of all the data.
    """
    columns = {name: spec for name, spec in specs.items() if np.ndim(spec) == 1 and len(spec) > _MOST_ROWS}
    if not columns:
        return dict(specs), ""
    count = len(next(iter(columns.values())))
    bounds = np.arange(_MOST_ROWS + 1) * count // _MOST_ROWS
    drawn = np.random.default_rng([seed, _STREAM]).integers(bounds[:-1], bounds[1:])
    extremes = [row for column in columns.values() for row in _rows_of_extremes(column)]
    rows = np.union1d(drawn, np.array(extremes, int))
    remark = (
        f"The errors rest on an even sample of {len(rows):,} of the {count:,} elements, with their extremes."
    )
    return {**specs, **{name: column[rows] for name, column in columns.items()}}, remark
