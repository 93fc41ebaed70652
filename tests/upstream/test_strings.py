"""A string alone says which pick it is."""

import json
import math
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, explore, loaded, upstream_file

import poseidon_lab as lab
from poseidon_lab.candidates.candidate import INCOMPLETE, Remark
from poseidon_lab.study.saving.archive import read_archive, write_archive
from poseidon_lab.upstream import replay

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")

INPUTS = {"x": lab.log_uniform(1, 1e12)}
LOG_GAP_C = "#include <math.h>\ndouble log_gap(double x) { return log(x + 1) - log(x); }\n"


def log_gap(x):
    return math.log(x + 1) - math.log(x)


def reordered(x):
    """Clang moves the first line into the branch, so Poseidon numbers the units the other way round."""
    rare = 1 / (x + 2) - 1 / (x + 3)
    usual = math.log(x + 1) - math.log(x)
    if usual > 1e-6:
        return rare
    return usual


KERNELS = {
    "python": lambda folder: log_gap,
    "c": lambda folder: loaded(folder, LOG_GAP_C),
    "branching": lambda folder: reordered,
}


def pasted(text):
    return text.encode().decode()


def fresh_study(kernel, folder, monkeypatch, **options):
    """With a cache of its own, so that it searches again."""
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(folder))
    return explore(kernel, INPUTS, enable_approximations=False, **options)


@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.slow
def test_each_candidate_has_a_string_that_a_fresh_study_reads_alike(kind, tmp_path, monkeypatch):
    kernel = KERNELS[kind](tmp_path)
    study, other = (fresh_study(kernel, tmp_path / name, monkeypatch) for name in "ab")
    table = study.candidates.query("exportable")
    assert table.query("kind != 'precision'")["unit"].value_counts().max() > 2
    strings = {row: pasted(study.apply(row).apply_rewrites) for row in table.index}
    assert len(set(strings.values())) == len(table)
    for row, text in strings.items():
        assert other.apply(text).source("c") == study.apply(row).source("c")


def test_a_string_holds_on_another_calibrated_cpu():
    here, there = (
        explore(log_gap, INPUTS, cost_model=ROOT / "data" / f"cm_{cpu}.csv", enable_approximations=False)
        for cpu in ("znver4", "znver5")
    )
    for row in here.candidates.query("exportable").itertuples():
        with warnings.catch_warnings(record=True, action="always") as caught:
            text = here.apply(row.Index).apply_rewrites
        assert any("timed prices" in str(w.message) for w in caught) == row.name.startswith("Funcs")
        if not row.name.startswith("Funcs"):
            assert there.apply(text).candidates["name"].tolist() == [row.name]


def twins(x):
    small = large = 0.0
    if x < 1e-3:
        small = math.exp(x) - 1
    if x > 0.1:
        large = math.exp(x) - 1
    return small, large


def test_two_units_that_ask_the_same_question_each_get_their_own_rewrite(tmp_path):
    study = explore(twins, {"x": lab.log_uniform(1e-6, 1)}, enable_approximations=False)
    folder = study.pick(tau=1e-5, exportable=True).export(tmp_path).folder
    (core,) = replay.parse("(FPCore (v0) :precision binary64 (+ (exp v0) -1))")
    reply = replay.reply(core, json.loads((folder / "rewrites.json").read_text()))
    answers = [reply["output"], *(other[2] for other in reply["cost-accuracy"][2])]
    for unit in ("R0", "R2"):
        rows = study.candidates.query("exportable and unit == @unit").index
        assert len(rows) > 1
        for choice in map(study.apply, rows):
            answer = answers[int(choice.apply_rewrites.removeprefix(f"{unit}_"))]
            assert study.apply(f"{unit}={answer}") == study.apply(choice.apply_rewrites) == choice


def test_a_rewrite_of_another_kernel_warns():
    study = explore(log_gap, INPUTS, enable_rewrites=False)
    with pytest.warns(lab.LabWarning, match="from another kernel"):
        study.apply("R0=(*.f64 v0 v0)")


def test_each_warning_points_at_the_users_line(tmp_path):
    study = explore(log_gap, INPUTS, enable_rewrites=False)
    study._state.findings = study._state.findings.with_remarks(Remark("R0", INCOMPLETE, "Time was up."))
    with warnings.catch_warnings(record=True, action="always") as caught:
        text = study.apply("R0=(*.f64 v0 v0)").apply_rewrites
        study.apply(text).export(tmp_path)
    assert [warning.filename for warning in caught] == [__file__] * 4


def test_kernels_of_one_name_have_no_joint_string():
    studies = [explore(log_gap, INPUTS, enable_rewrites=False) for _ in range(2)]
    with pytest.raises(lab.LabError, match="Several kernels are called log_gap"):
        _ = lab.explore_jointly(studies).frontier[0].apply_rewrites


def test_reading_a_string_changes_no_other(tmp_path, monkeypatch):
    study, other = (fresh_study(log_gap, tmp_path / name, monkeypatch) for name in "ab")
    rows = study.candidates.query("exportable").index
    forwards = [study.apply(row).apply_rewrites for row in rows]
    backwards = [other.apply(row).apply_rewrites for row in rows[::-1]]
    assert forwards == backwards[::-1]


@pytest.mark.parametrize("dialect", ["G2", "G3", "G4"])
def test_another_string_in_the_folder_is_another_pick(dialect, tmp_path):
    study = explore(log_gap, INPUTS, enable_approximations=False)
    first, *_, last = map(study.apply, study.candidates.query("exportable and unit == 'R0'").index)
    folder = first.export(tmp_path / "first", dialect).folder
    (folder / "apply-rewrites.txt").write_text(last.export(tmp_path / "last", dialect).apply_rewrites)
    assert study.apply(folder) == last != first
    assert (folder / "rewrites.json").read_text() == (tmp_path / "last" / "rewrites.json").read_text()
    for text, message in [("R0_99", "holds R0_99"), ("", "is empty")]:
        (folder / "apply-rewrites.txt").write_text(text)
        with pytest.raises(lab.LabError, match=message):
            study.apply(folder)


def test_a_typed_rewrite_needs_the_folder_and_says_so(tmp_path):
    study, other = (explore(log_gap, INPUTS, enable_approximations=False) for _ in range(2))
    before = [study.apply(row).apply_rewrites for row in study.candidates.query("exportable").index]
    choice = study.add_rewrite("2 * atanh(0.5 / (x + 0.5))", "R0")
    with pytest.warns(lab.LabWarning, match="is a typed rewrite, so another study needs the folder"):
        text = choice.apply_rewrites
    with pytest.raises(lab.LabError, match="needs the export's folder"):
        other.apply(text)
    x = np.geomspace(1, 1e12, 50)
    assert np.array_equal(other.apply(choice.export(tmp_path)).jit()(x), choice.jit()(x))
    after = [study.apply(row).apply_rewrites for row in study.candidates.query("exportable").index]
    assert after == [*before, text]


def test_a_search_that_was_cut_short_says_so_at_both_ends():
    study = explore(log_gap, INPUTS, enable_approximations=False)
    study._state.findings = study._state.findings.with_remarks(Remark("R0", INCOMPLETE, "Time was up."))
    choice = study.apply(study.candidates.query("exportable and unit == 'R0'").index[0])
    with pytest.warns(lab.LabWarning, match="cut short, so another study needs the folder"):
        text = choice.apply_rewrites
    with pytest.warns(lab.LabWarning, match="cut short, so its ordinals may differ"):
        study.apply(text)


def test_a_rewrite_that_upstream_drops_takes_no_ordinal():
    study = explore(lambda x: math.exp(x) / (math.exp(x) + 1), {"x": (0, 200)}, enable_rewrites=False)
    overflowing = study.add_rewrite("exp(x) / (1 + exp(x))", "R1")
    sound = study.add_rewrite("1 / (1 + exp(-x))", "R1")
    assert not overflowing.exportable and sound.apply_rewrites == "R1_0"


@pytest.mark.parametrize(
    "text",
    [
        "-poseidon-apply-rewrites=PT0_0",
        "'-poseidon-pin=P0_0'",
        "[poseidon] pin: log_gap:P0=All FP64(0%) + FP32(100%)\r\n",
        "other:PT0_1,log_gap:PT0_0",
    ],
)
def test_a_string_may_come_with_what_stood_round_it(text):
    study = explore(log_gap, INPUTS, enable_rewrites=False)
    assert study.apply(text).candidates["name"].tolist() == ["All FP64(0%) + FP32(100%)"]


def test_a_row_of_upstreams_report_is_herbies_own_rewrite(tmp_path):
    report = lab.read_report(upstream_file("cancellation.explain.json"))
    kernel = loaded(tmp_path, "#include <math.h>\ndouble tester(double x) { return (1 - cos(x)) / (x * x); }")
    study = explore(kernel, {"x": (1e-8, 1e-4)}, enable_rewrites=False)
    row = report.frontier.loc[report.frontier["predicted_error"].idxmin()]
    assert row["apply_rewrites"].startswith("R")
    assert study.apply(row).jit()(1e-8) == pytest.approx(0.5, rel=1e-14) != study.baseline.jit()(1e-8)


def format_1_study(folder, exported):
    """The stored study, as if these rows had been given out as strings before it was saved."""
    data = read_archive(Path(__file__).parents[1] / "study" / "format-1.study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("poseidon_lab.study.saving.archive.FORMAT", 1)
        write_archive(folder / "old.study", data | {"exported": exported})
    lab.read_study(folder / "old.study").save(folder / "new.study")
    return [lab.read_study(folder / name) for name in ("old.study", "new.study")]


def test_a_string_of_a_format_1_study_keeps_its_meaning(tmp_path):
    for study in format_1_study(tmp_path, [2]):
        with warnings.catch_warnings(action="error"):
            assert study.apply("R0_0").rows == (2,)
        with pytest.warns(lab.LabWarning, match="keeps the meaning that it had"):
            assert [study.apply(row).apply_rewrites for row in (0, 1, 2)] == ["R0_1", "R0_2", "R0_0"]


def test_a_string_that_format_1_gave_out_twice_warns(tmp_path):
    for study in format_1_study(tmp_path, [1, 2]):
        with pytest.warns(lab.LabWarning, match="R0_0 had been given out for several"):
            assert study.apply("R0_0").rows == (1,)


@pytest.mark.parametrize(
    ("file", "inputs", "launch", "point", "value"),
    [
        (
            "cuda/kernel.cu",
            {"x": lab.uniform(1, 2, shape=3), "y": lab.output(1)},
            (1, 1),
            ([1.1, 1.2, 1.3],),
            2.183333396911621,
        ),
        ("powi/kernel.c", {"x": (1e-3, 1), "n": 3}, None, (0.1, 3), 3.410000801086426),
    ],
)
def test_a_format_1_export_of_a_file_that_is_now_read_otherwise(file, inputs, launch, point, value):
    """The values are those that the exported choices gave in the release that wrote the folders."""
    source = Path(__file__).parent / f"export-format-1-{file}"
    study = explore(lab.load(source), inputs, launch=launch, enable_rewrites=False)
    with pytest.warns(lab.LabWarning, match="belongs to a new study"):
        choice = study.apply(source.parent)
    assert choice.jit()(*point) == value
