import math
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import explore

import poseidon_lab as lab
from poseidon_lab.upstream.pins import Pin, read_pins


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


def test_the_empty_string_is_read_as_the_baseline(study):
    assert study.apply("") == study.baseline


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
def test_bad_strings(study, text, message):
    with pytest.raises(lab.LabError, match=message):
        study.apply(text)


@settings(max_examples=40)
@given(
    kind=st.sampled_from([("R", "R"), ("A", "R"), ("PT", "PT"), ("P", "PT"), ("M", "M")]),
    number=st.integers(0, 99),
    site=st.sampled_from(["", "f:", "space::f:"]),
    selector=st.integers(0, 99)
    | st.sampled_from(["All FP64(0%) + FP32(100%)", "(array<binary64:binary64> v0 v1)"]),
)
def test_an_item_of_any_generation_is_read_in_the_spelling_of_g2(kind, number, site, selector):
    written, in_g2 = kind
    if isinstance(selector, int):
        item = f"{site}{written}{number}_{selector}"
        expected = Pin(f"{in_g2}{number}", selector, None, is_g2=not site and written == in_g2)
    else:
        item = f"{site}{written}{number}={selector}"
        expected = Pin(f"{in_g2}{number}", None, selector, is_g2=False)
    assert read_pins(f" {item} ,, other:PT0_0", ["f", "space::f"]) == [expected]


def test_a_string_for_another_site_is_refused():
    with pytest.raises(lab.LabError, match="for the site other, not for f"):
        read_pins("other:PT0_0", ["f", "g"])
