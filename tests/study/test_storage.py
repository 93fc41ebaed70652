import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import COSTS, ROOT, ROOT_INPUTS, as_written, explore, loaded, root, three_results

import poseidon_lab as lab

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
# The study of format 7 was made from this file.
STORED_GAPS = '''\
import math


def gap(x):
    """Return the step to the next root."""
    return math.sqrt(x + 1) - math.sqrt(x)
'''


def from_a_profile():
    return explore(root, profile=as_written(root, ROOT_INPUTS).profile, model="poseidon")


STUDIES = {
    "python": lambda: explore(root, ROOT_INPUTS, where=lambda b, k: k < b, weights=[2], atol=1e-30),
    "loop": lambda: explore(three_results, {"x": np.linspace(0.1, 2, 80), "n": 9}),
    "fpcore": lambda: explore(lab.load(ROOT / "data" / "examples.fpcore", "square root gap")),
    "cuda": lambda: as_written(
        lab.load(ROOT / "data" / "nbody.cu"),
        {"bodies": lab.uniform(0, 1, shape=8), "out": lab.output(6), "n": 2, "softening": 0.1},
        launch=(1, 2),
    ),
    "profile": from_a_profile,
}


@pytest.mark.parametrize("kind", STUDIES)
def test_a_study_reopens_whole(kind, tmp_path, monkeypatch):
    study = STUDIES[kind]()
    choice = study.apply(list(study.candidates.index[-1:]))
    if kind != "profile":
        study.frontier.measure()
    study.save(path := tmp_path / "saved.study")
    monkeypatch.setattr("poseidon_lab.solve.runs.score", None)
    again = lab.read_study(path)
    for name in ("candidates", "subgraphs", "remarks", "accesses"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(study, name))
    for name in ("frontier", "profile"):
        pd.testing.assert_frame_equal(getattr(again, name).to_frame(), getattr(study, name).to_frame())
    assert again.kernel.canonical_hash == study.kernel.canonical_hash
    monkeypatch.undo()
    assert again.picks[-1].source("c") == choice.source("c")
    again.report(tmp_path / "report.html")
    if kind in ("loop", "cuda"):
        assert again.with_inputs(n=1).baseline.bits == study.with_inputs(n=1).baseline.bits


@pytest.mark.parametrize("number", [1, 2, 3])
def test_each_format_opens(number, tmp_path):
    study = lab.read_study(Path(__file__).with_name(f"format-{number}.study"))
    (pick,) = study.picks
    assert (
        pick.jit(guard=False)(1e10, 1.0) == pytest.approx(-1e-10, rel=1e-14, abs=0)
        and study.baseline.bits > 25
    )
    assert study.frontier.to_frame()["measured_ns"].min() > 0
    for choice in map(study.apply, study.candidates.index):
        if choice._picks not in study._state.runs.measured.confirmed:
            assert choice.compare().summary()["mean"]["bits"] == pytest.approx(choice.bits)
    assert pick.points == (80 if number == 3 else 40) and pick.worst_input.keys() == {"b", "k"}
    study.pick(tau=1e-7, exportable=True).export(tmp_path)


def test_format_4_opens_with_its_arrays_and_its_drop_in():
    study = lab.read_study(Path(__file__).with_name("format-4.study"))
    (pick,) = study.picks
    a = np.geomspace(1e9, 1e11, 11)
    gaps = 1 / (np.sqrt(a[3:] + 1) + np.sqrt(a[3:]))
    shares, total = pick.drop_in()(a, 3)
    np.testing.assert_allclose(shares, gaps / gaps.sum(), rtol=1e-13)
    assert total == pytest.approx(gaps.sum(), rel=1e-13, abs=0)
    assert study.baseline.bits > 25


@pytest.mark.filterwarnings("ignore:The error rests on only")
def test_format_5_opens_with_its_new_loops_and_its_wide_arithmetic():
    study = lab.read_study(Path(__file__).with_name("format-5.study"))
    x = np.array([1e9, 1e9 + 1, 1e9 + 2] * 4)
    for kind in ("reduction", "wide"):
        row, *_ = study.candidates.index[study.candidates.kind == kind]
        assert study.apply([row]).drop_in()(x) == pytest.approx(2 / 3, rel=1e-12)
    assert study.most_accurate(simplest=True).size < study.most_accurate().size


def test_format_6_opens_with_its_routines_and_its_partial_results():
    study = lab.read_study(Path(__file__).with_name("format-6.study"))
    table = study.candidates
    choice = study.apply(table.index[table.kind.isin(["full range", "vector reduction"])])
    assert len(choice.candidates) == 2
    x = np.linspace(-30, 30, 1001)
    assert choice.drop_in()(x) == pytest.approx(np.exp(-x).sum(), rel=1e-14)


def test_format_7_opens_with_the_users_words_and_finds_its_file(tmp_path):
    path = tmp_path / "gaps.study"
    path.write_bytes(Path(__file__).with_name("format-7.study").read_bytes())
    cure = lab.read_study(path).most_accurate(simplest=True, timed=False)
    assert "Return the step to the next root." in cure.source("c")
    assert cure.jit()(1e16) == 5e-9
    (tmp_path / "stored_gaps.py").write_text(STORED_GAPS)
    assert "-    return math.sqrt(x + 1) - math.sqrt(x)" in cure.patch()


def test_damage_and_newer_versions_get_a_clear_error(tmp_path):
    whole, path = Path(__file__).with_name("format-1.study").read_bytes(), tmp_path / "bad.study"
    flipped = bytes(byte ^ (index == len(whole) // 2) for index, byte in enumerate(whole))
    for data in (b"", whole[:-30], flipped, b"x,y\n1,2\n"):
        path.write_bytes(data)
        with pytest.raises(lab.LabError, match="damaged"):
            lab.read_study(path)
    for version, message in [(1, "damaged"), (99, "newer")]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("study.json", json.dumps({"format": version}))
        with pytest.raises(lab.LabError, match=message):
            lab.read_study(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "saved.study").write_text("old")

    def full(self, data):
        self.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(lab.LabError, match="No space"):
        as_written(root, ROOT_INPUTS).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_study_holds_no_folder_of_its_author(tmp_path, monkeypatch):
    (home := tmp_path / "private_home").mkdir()
    (home / "scale.h").write_text("#define SCALE 0.3\n")
    source = "#include <scale.h>\n#include <assert.h>\ndouble f(double x) { assert(x < 9); return x * SCALE + x * x; }"
    kernel = loaded(home, source, flags=["-Irelative/folder", f"-I{home}", "-include", str(home / "scale.h")])
    (shared := tmp_path / "shared").mkdir()
    COSTS.save(home / "costs.csv", native_arch="x86-64")
    study = explore(kernel, {"x": (1, 2)}, enable_rewrites=False, cost_model=home / "costs.csv")
    study.save(path := shared / "saved.study")
    with zipfile.ZipFile(path) as archive:
        text = archive.read("study.json").decode()
    assert "-Irelative/folder" in text and "private_home" not in text and str(tmp_path) not in text
    imported = lab.read_study(path).kernel.imported
    assert (imported.file, imported.flags) == (kernel.imported.file, kernel.imported.flags)
    # Another machine has another cache.
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path / "other_cache"))
    assert lab.read_study(path).kernel.imported.file == shared / "kernel.c"
    with pytest.warns(lab.LabWarning, match="Put the source beside"):
        lab.read_study(path).apply("PT0_0").export(tmp_path / "export")
