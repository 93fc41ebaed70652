"""The public members that the workbench is built on, used without a workbench."""

import math
import re

import numpy as np
import pytest
from support import ROOT_INPUTS, as_written, explore, root

import poseidon_lab as lab


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("panels") / "root.study"
    explore(root, ROOT_INPUTS).save(path)
    return path


@pytest.fixture
def study(saved):
    return lab.read_study(saved)


def test_the_inputs_are_listed_as_they_were_given():
    def scale(v, out, n: int, x):
        v[0] = v[0] * x + n
        out[0] = v[1]

    too_large_for_a_float = 2**53 + 1
    given = {"v": lab.inout(lab.uniform(1, 2, shape=3)), "out": lab.output(1), "n": too_large_for_a_float}
    inputs = as_written(scale, given | {"x": np.linspace(1, 2, 300)}).inputs
    assert inputs.kind.to_dict() == {"v": "uniform", "out": "output", "n": "constant", "x": "data"}
    assert inputs.loc["v", ["lo", "hi", "shape", "inout"]].tolist() == [1, 2, (3,), True]
    assert inputs.value["n"] == too_large_for_a_float


def test_the_units_hold_the_rows_of_the_candidates(study):
    expected = {unit: tuple(rows.index) for unit, rows in study.candidates.groupby("unit")}
    assert study.units.rows.to_dict() == expected
    assert study.units.rewritable[["R0", "PT0"]].tolist() == [True, False]


def test_the_regions_are_the_subgraphs_and_then_what_upstream_skips():
    study = as_written(lambda x: math.erfc(x * x + 1) * x, {"x": (0, 1)})
    regions = study.regions
    assert regions.dropna().operations.tolist() == study.subgraphs.operations.tolist() == [2]
    assert regions.operations[regions.subgraph.isna()].tolist() == [4]


def test_a_conflict_is_what_apply_refuses(study):
    choice = study.apply([0])
    for row in study.candidates.index[1:]:
        if choice.conflicts(row):
            with pytest.raises(lab.LabError, match="cannot be picked together"):
                study.apply([0, row])
        else:
            assert study.apply([0, row]).rows == (0, row)
    assert choice.conflicts(0) == {}


def test_the_current_choice_is_the_latest_of_the_picks(study):
    cheapest = study.frontier[0]
    assert study.current.bits == min(choice.bits for choice in study.frontier)
    study.picks = [cheapest, study.baseline, cheapest]
    assert study.picks == [study.baseline, cheapest]
    assert study.current == cheapest


def test_a_transaction_that_fails_leaves_the_study_as_it_was(study):
    rows = study.candidates.index.tolist()
    with pytest.raises(KeyboardInterrupt), study.transaction():
        study.measure(study.add_rewrite("-2 * k / (b + sqrt(b * b - 4 * k)) + 0 * k"))
        raise KeyboardInterrupt
    assert study.candidates.index.tolist() == rows
    assert study.picks == []
    assert study.timings.empty


def test_a_measurement_is_kept_and_shown(study):
    choice = study.frontier[0]
    assert "ns per point" not in re.sub("<.*?>", "", study.panels(choice).summary())
    timings = study.measure(choice)
    assert timings.index.tolist() == ["baseline", choice.label]
    assert timings.equals(study.timings)
    baseline_ns, choice_ns = timings.measured_ns
    assert study.frontier.to_frame().measured_speedup[0] == baseline_ns / choice_ns
    assert "ns per point" in re.sub("<.*?>", "", study.panels(choice).summary())


def test_the_alternatives_agree_with_the_candidates(study):
    choice = study.apply([1])
    written, *others = study.panels(choice).alternatives("R0").itertuples()
    candidates = study.candidates.query("unit == 'R0'")
    assert written.error == study.baseline.predicted_error
    assert [other.row for other in others] == candidates.index.tolist()
    assert [other.cost_delta for other in others] == candidates.cost_delta.tolist()
    assert [each.row for each in [written, *others] if each.picked] == [1]


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda study, foreign: study.measure(foreign), "choices of this study"),
        (lambda study, foreign: study.panels(foreign), "a choice of this study"),
        (lambda study, foreign: setattr(study, "picks", [foreign]), "choices of this study"),
        (lambda study, foreign: setattr(study, "picks", study.baseline), "a list"),
        (lambda study, foreign: study.measure(target="tpu"), "'cpu' or 'cuda'"),
        (lambda study, foreign: study.baseline.conflicts(999), "no row"),
        (lambda study, foreign: study.panels(study.baseline).alternatives("R9"), "no unit"),
        (lambda study, foreign: study.panels(study.baseline).operations("hue"), "The colourings are"),
        (lambda study, foreign: study.panels(study.baseline).operations(region=7), "no row"),
    ],
)
def test_a_wrong_argument_is_explained(study, saved, misuse, words):
    with pytest.raises(lab.LabError, match=words):
        misuse(study, lab.read_study(saved).baseline)
