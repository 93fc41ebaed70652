"""Masked arrays and pandas objects as the inputs of a study."""

import numpy as np
import pandas as pd
import pytest
from support import as_written

import poseidon_lab as lab
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.types import F32

KERNEL = lab.kernel(lambda x, y: x * x + y)
MASKED = np.ma.masked_values([1.0, -999.0, 3.0], -999.0)
X = pd.Series([1.0, 2.0, 3.0], ["a", "b", "c"])


def pairs(comparison):
    return sorted(comparison.to_frame()[["x", "y"]].to_numpy().tolist())


@pytest.mark.parametrize(
    "inputs",
    [
        {"x": MASKED, "y": [10, 20, 30]},
        {"x": X, "y": pd.Series([30, 10], ["c", "a"])},
        {"x": X.to_numpy(), "y": pd.Series([10, None, 30], dtype="Int64")},
        pd.DataFrame({"x": X, "y": pd.Series([10, None, 30], X.index, "Float64")}),
        pd.DataFrame({"x": X, "y": pd.Series([10, pd.NA, 30], X.index, object)}),
    ],
)
def test_rows_with_a_gap_are_left_out(inputs):
    with pytest.warns(lab.LabWarning, match="1 of 3 rows are left out"):
        baseline = as_written(KERNEL, inputs).baseline
    assert pairs(baseline.compare()) == [[1, 10], [3, 30]]
    with pytest.warns(lab.LabWarning, match="1 of 3 rows are left out"):
        assert pairs(baseline.compare(inputs)) == [[1, 10], [3, 30]]


def test_series_are_paired_by_label():
    expected = [[1, 10], [2, 20], [3, 30]]
    assert pairs(as_written(KERNEL, {"x": X, "y": X[::-1] * 10}).baseline.compare()) == expected
    study = as_written(KERNEL, pd.DataFrame({"x": X, "y": 0.0}))
    assert pairs(study.with_inputs(y=X[::-1] * 10).baseline.compare()) == expected


@pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
def test_a_masked_element_takes_its_row_along():
    def scale(w, n: int):
        w[0] *= n

    w = np.ma.masked_equal([[1.0, 2.0], [3.0, -1.0], [5.0, 6.0], [7.0, 8.0]], -1)
    domain = bind(lab.kernel(scale), {"w": lab.inout(w), "n": np.ma.masked_invalid([1, 2, 3, np.nan])})
    assert [source.tolist() for source in domain.sources.values()] == [[[1, 2], [5, 6]], [1, 3]]
    assert domain.masked == 2


@pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
def test_a_nullable_column_keeps_its_format():
    domain = bind(KERNEL, {"x": pd.Series([1, None, 2], dtype="Float32"), "y": 1})
    assert domain.kernel.body.params[0].type is F32


def test_data_that_is_all_masked_is_refused():
    with pytest.raises(lab.LabError, match="No point is left"):
        bind(KERNEL, {"x": np.ma.masked, "y": (0, 1)})
