import math
import warnings

import pytest
from support import explore

import poseidon_lab as lab


def kernel(x, y):
    return math.exp(x) - 1, math.sqrt(y + 1) - math.sqrt(y)


@pytest.fixture(scope="module")
def study():
    return explore(kernel, {"x": lab.log_uniform(1e-9, 1), "y": lab.log_uniform(1, 1e9)})


def test_units_are_numbered_from_the_last_subgraph(study):
    assert study.subgraphs[["units", "inputs"]].values.tolist() == [
        ["R0, R1, PT0", "y"],
        ["R2, R3, PT1", "x"],
    ]


def test_rewrites_come_before_precision_changes(study):
    table = study.candidates.query("exportable")
    choice = study.apply([table.index[table.unit == "PT0"][1], table.index[table.unit == "R2"][0]])
    with pytest.warns(lab.LabWarning, match="herbie-binary"):
        assert choice.apply_rewrites == "R2_0,PT0_1"


def test_every_exportable_point_round_trips(study):
    with warnings.catch_warnings(action="ignore"):
        for choice in (choice for choice in study.frontier if choice.exportable):
            assert study.apply(choice.apply_rewrites) == choice
    assert study.apply(" PT1_0 ,, PT0_0").apply_rewrites == "PT0_0,PT1_0"


def test_the_baseline_warns_that_an_empty_string_means_solve(study):
    with pytest.warns(lab.LabWarning, match="solve"):
        assert study.baseline.apply_rewrites == ""


def test_what_upstream_cannot_express_raises(study):
    with pytest.raises(lab.LabError, match="cannot be exported.*exportable=True"):
        _ = study.apply(study.candidates.query("not exportable").index[0]).apply_rewrites


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X0_0", "no item"),
        ("PT0_99", "no candidate PT0_99"),
        ("PT0_0,PT0_1", "both belong"),
        ("R2_99", "no candidate R2_99.*needs the export's folder"),
    ],
)
def test_bad_strings(text, message):
    study = explore(kernel, {"x": lab.log_uniform(1e-9, 1), "y": lab.log_uniform(1, 1e9)})
    with pytest.raises(lab.LabError, match=message):
        study.apply(text)
