import math
from decimal import Decimal

import numpy as np
import pytest
from support import as_written, explore, root

import poseidon_lab as lab
from poseidon_lab.emit.notes import Notes
from poseidon_lab.study.shipping.notes import notes_for


@pytest.fixture(scope="module")
def cure():
    return explore(root, {"b": lab.log_uniform(10, 1e9), "k": 1.0}).most_accurate(simplest=True)


def test_notes_state_the_error_the_ranges_and_the_derivation(cure):
    notes = notes_for(cure._state, cure._picks)
    assert notes.lines()[0].startswith(f"From poseidon-lab: mean relative error {cure.error:.2g}, ")
    assert f"{cure.points:,} points" in notes.evidence
    assert notes.ranges == "b log-uniform in [10, 1e+09]; k = 1"
    assert notes.derivation == cure.why


def test_notes_say_that_the_guards_are_missing(cure):
    assert "guards are missing" in notes_for(cure._state, cure._picks, guard=False).outside
    assert "guards are missing" not in notes_for(cure._state, cure._picks).outside


def test_notes_give_the_range_of_data():
    study = as_written(root, {"b": np.array([3.0, 9.0, 5.0]), "k": 1.0})
    assert notes_for(study._state, ()).ranges == "b from data in [3, 9]; k = 1"


@pytest.mark.parametrize(
    "text", ["a */ b", "a /*/ b", "a ???/", "a \\", "a\nb\rc\0d\u2028e", "coding: rot13"]
)
@pytest.mark.parametrize("width", [5, 97])
def test_lines_are_safe_in_any_comment(text, width):
    for line in Notes(error=text, derivation=text).lines(width):
        assert line.isprintable()
        assert not line.endswith("\\")
        assert not any(mark in line for mark in ("*/", "/*", "??", "coding:"))


def test_a_narrow_range_and_a_fixed_value_keep_their_digits():
    study = as_written(root, {"b": (1e6 + 1, 1e6 + 2), "k": 1.0000001})
    assert notes_for(study._state, ()).ranges == "b uniform in [1000001, 1000002]; k = 1.0000001"


def test_notes_say_when_the_worst_error_was_sought(cure):
    assert "includes hard points that were sought" in notes_for(cure._state, cure._picks).evidence


def partly_decimal(x):
    if x > 100:
        return float(Decimal(x).ln())
    return math.exp(x) - 1


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_header_names_a_path_that_the_source_lacks(language):
    source = as_written(partly_decimal, {"x": (0.1, 1)}).baseline.source(language)
    header = " ".join(word for word in source.split() if word not in ("#", "//"))
    assert f"line {partly_decimal.__code__.co_firstlineno + 2} is missing, since decimal.Decimal" in header
    assert "its result may be wrong" in header
