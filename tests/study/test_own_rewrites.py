import contextlib
import itertools
import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from support import ROOT, ROOT_INPUTS, as_written, explore, loaded, root

import poseidon_lab as lab
from poseidon_lab.errors import collected_warnings
from poseidon_lab.progress import Cancelled, watched

pytestmark = pytest.mark.filterwarnings("error")

STABLE = "-2 * k / (b + sqrt(b * b - 4 * k))"
ROUGH = "-k / b"


@pytest.fixture
def study():
    return explore(root, ROOT_INPUTS, enable_rewrites=False)


@pytest.fixture(scope="module")
def searched():
    return explore(root, ROOT_INPUTS)


def quietly_added(study, text, unit=None):
    with collected_warnings():
        return study.add_rewrite(text, unit)


def string_of(choice):
    with collected_warnings():
        return choice.apply_rewrites


def gap(w):
    return math.sqrt(w[0] + w[1]) - math.sqrt(w[0])


def gap_of_copies(w):
    big, small = w[0], w[1]
    return math.sqrt(big + small) - math.sqrt(big)


GAP_INPUTS = {"w": np.random.default_rng(0).uniform(1, 2, (500, 2)) * [1e12, 1]}
C_GAP = "#include <math.h>\ndouble gap(const double *w) { return sqrt(w[0] + w[1]) - sqrt(w[0]); }"


@pytest.mark.parametrize("kernel", [gap, gap_of_copies, C_GAP], ids=["python", "copies", "c"])
def test_a_rewrite_takes_array_elements(kernel, tmp_path):
    study = as_written(loaded(tmp_path, kernel) if kernel is C_GAP else kernel, GAP_INPUTS)
    choice = study.add_rewrite("w[1] / (sqrt(w[0] + w[1]) + sqrt(w[0]))")
    assert study.baseline.bits > 20 and choice.bits < 1
    assert choice.jit()(np.array([1e12, 1.0])) == pytest.approx(5e-7, rel=1e-12, abs=0)
    assert study.add_rewrite(choice.candidates.name.item()) == choice
    assert study.add_rewrite(lambda w: w[1] / (math.sqrt(w[0] + w[1]) + math.sqrt(w[0]))) == choice
    for element in ("w[2]", "w[i]", "v[0]", "w[0, 0]", "w[0:1]", "w[0.0]"):
        with pytest.raises(lab.LabError, match=rf"uses {re.escape(element)}, but its inputs are"):
            study.add_rewrite(f"{element} + 1")


def test_a_rewrite_takes_indices_and_names_as_the_source_has_them():
    def kernel(m, v, θ, e):
        total = 0.0
        for i in range(1, 3):
            total += v[i - 1] * v[i + 1] - m[i, 1] * v[i]
        return (m[0, 1] * θ - m[1][0] * e) * v[-1], total

    inputs = {"m": lab.uniform(1, 2, shape=(3, 2)), "v": lab.uniform(1, 2, shape=4), "θ": (1, 2), "e": (1, 2)}
    study = as_written(kernel, inputs)
    # Without a unit, a rewrite is taken only if it is the same real function as one of the outputs.
    assert study.add_rewrite("fma(m[0][1], θ, -m[1, 0] * e * math.e / math.e) * v[-1]").error < 1e-13
    assert study.add_rewrite("total + fma(v[1 + i], v[i - 1], -m[i, 1] * v[i])").error < 1e-13


def test_an_element_that_is_written_between_two_reads_must_be_named():
    def kernel(w, v):
        first = w[0] * w[1] + w[1]
        w[0] = v[0]
        return first + w[0]

    study = as_written(kernel, {"w": lab.uniform(1, 2, shape=2), "v": lab.uniform(1, 2, shape=1)})
    with pytest.raises(lab.LabError, match=r"w\[0\] has several values here. Write one of w_0, w_0_2"):
        study.add_rewrite("fma(w[0], w[1], w[1]) + w[0]")
    assert study.add_rewrite("fma(w_0, w[1], w[1]) + w_0_2").bits < 1


def test_every_formula_of_the_table_is_known_again(searched):
    before = searched.candidates
    formulas = before[before.kind.isin(["algebraic", "fused", "reciprocal"])]
    assert formulas.name.str.endswith("[binary32]").any() and formulas.name.str.contains(" where ").any()
    for row, candidate in formulas.iterrows():
        pasted = candidate["name"].replace(" ", "\n  ")
        assert quietly_added(searched, pasted, candidate.unit).rows == (row,)
        assert quietly_added(searched, pasted).candidates.name.item() == candidate["name"]
    assert searched.candidates.index.equals(before.index)


def test_a_format_after_the_text_is_the_one_that_it_computes_in(study):
    narrow = study.add_rewrite(f"{STABLE}  [binary32]", "R0")
    assert narrow.candidates.unit.item() == "R1" and 1e-9 < narrow.error < 1e-6
    assert study.add_rewrite(STABLE, "R1") == narrow
    with pytest.warns(lab.LabWarning, match="binary64 throughout"):
        wide = study.add_rewrite(f"{STABLE}  [binary32 and binary64]")
    assert wide.bits < 1
    assert study.add_rewrite(f"{STABLE}  [binary32 and binary64]") == wide


def test_a_rewrite_is_not_added_twice(study):
    first = study.add_rewrite(STABLE)
    count = len(study.candidates)
    for again in (
        STABLE,
        "((-2.0)*k)/(b+math.sqrt((b*b)-(4*k)))",
        "-2 * k / (b + r) where r = sqrt(b * b - 4 * k)",
        lambda b, k: -2 * k / (b + math.sqrt(b * b - 4 * k)),
    ):
        assert study.add_rewrite(again) is first
    assert len(study.candidates) == count
    assert study.add_rewrite("-2 * (k / (b + sqrt(b * b - 4 * k)))").rows == (count,)


def test_a_removed_rewrite_is_used_no_more(study):
    frontier = list(study.frontier)
    stable = study.add_rewrite(STABLE)
    rough = quietly_added(study, ROUGH)
    (row,) = stable.rows
    others = study.candidates.drop(row)
    string = string_of(rough)
    source = stable.source("c")
    assert stable in study.frontier

    study.remove_rewrite(row)
    pd.testing.assert_frame_equal(study.candidates, others)
    assert row not in study.candidates.index and rough.rows[0] in study.candidates.index
    assert study.picks == [rough] and stable not in study.frontier
    assert row not in study.most_accurate().rows
    with pytest.raises(lab.LabError, match="No choice meets"):
        study.pick(tau=1e-15)
    for use in (study.apply, study.remove_rewrite):
        with pytest.raises(lab.LabError, match=f"Row {row} was removed"):
            use(row)
    assert string_of(rough) == string

    study.remove_rewrite(*rough.rows)
    assert list(study.frontier) == frontier
    assert quietly_added(study, "-k / b - k * k / b**3").rows == (row + 2,)
    assert stable.source("c") == source
    assert study.add_rewrite(STABLE) == stable == study.pick(tau=1e-15)


def test_only_a_typed_rewrite_can_be_removed(study):
    (row,) = study.add_rewrite(STABLE).rows
    assert study.candidates.kind[row] == "user" and study.candidates.kind[0] != "user"
    with pytest.raises(lab.LabError, match="Only a rewrite that you added"):
        study.remove_rewrite(0)
    for wrong in (-1, row + 1, STABLE, float(row)):
        with pytest.raises(lab.LabError, match="is no row"):
            study.remove_rewrite(wrong)


@pytest.mark.parametrize("model", ["measured", "poseidon"])
def test_removal_survives_saving_and_pickling(model, tmp_path):
    study = explore(root, {"b": (10, 1e4), "k": (1, 10)}, enable_rewrites=False, model=model)
    (row,) = study.add_rewrite(STABLE).rows
    study.remove_rewrite(row)
    study.save(tmp_path / "saved.study")
    for again in (lab.read_study(tmp_path / "saved.study"), pickle.loads(pickle.dumps(study))):
        quietly_added(again, ROUGH)
        assert row not in again.candidates.index and row + 1 in again.candidates.index
        assert not any(row in choice.rows for choice in again.frontier)
        assert again.add_rewrite(STABLE).rows == (row,)


def test_a_study_of_format_1_takes_and_loses_a_rewrite():
    study = lab.read_study(ROOT / "tests" / "study" / "format-1.study")
    names = study.candidates.name
    study.remove_rewrite(*quietly_added(study, "-k / (b + 1)").rows)
    assert study.candidates.name.equals(names)


def test_an_export_brings_its_removed_rewrite_back_and_an_ordinal_does_not(study, tmp_path):
    choice = study.add_rewrite(STABLE)
    exported = choice.export(tmp_path)
    study.remove_rewrite(*choice.rows)
    with pytest.raises(lab.LabError, match="was removed"):
        study.apply(exported.apply_rewrites)
    assert study.apply(tmp_path) == choice and choice.rows[0] in study.candidates.index


def test_only_a_rewrite_that_differs_warns(study):
    with pytest.warns(lab.LabWarning, match="not the same real function"):
        study.add_rewrite(ROUGH)
    with collected_warnings() as messages:
        study.add_rewrite(STABLE)
    assert messages == []


def state_of(study):
    tables = [study.candidates, study.remarks, study.frontier.to_frame()]
    return [table.to_csv() for table in tables], study.picks, list(study._state.findings.considered)


@contextlib.contextmanager
def cancelled_at(pulse):
    counter = itertools.count()

    def watcher(stage):
        if next(counter) == pulse:
            raise Cancelled

    with watched(watcher):
        yield


@pytest.mark.parametrize("action", ["add", "add again", "remove"])
def test_a_cancelled_change_leaves_the_study_as_it_was(study, action):
    (row,) = study.add_rewrite(STABLE).rows
    if action == "add again":
        study.remove_rewrite(row)

    def change(own):
        if action == "remove":
            own.remove_rewrite(row)
        else:
            quietly_added(own, ROUGH if action == "add" else STABLE)

    undisturbed = pickle.loads(pickle.dumps(study))
    pulses = []
    with watched(pulses.append):
        change(undisturbed)
    before = state_of(study)
    # The first pulses come from the exact values, one for each point, and the last from solving and scoring.
    for pulse in sorted({0, *range(max(0, len(pulses) - 12), len(pulses))}):
        with pytest.raises(Cancelled), cancelled_at(pulse):
            change(study)
        assert state_of(study) == before
    if action == "add":
        # The row that the cancelled rewrite had goes to the next one, with none of its figures.
        assert study.add_rewrite("-2 * (k / (b + sqrt(b * b - 4 * k)))").bits < 1
    else:
        change(study)
        assert state_of(study)[0] == state_of(undisturbed)[0]
