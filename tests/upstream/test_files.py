import json
import math
import re

import pandas as pd
import pytest
from support import COSTS, as_written, explore, upstream_file

import poseidon_lab as lab
from poseidon_lab.upstream.dialects import G2, G3
from poseidon_lab.upstream.profiles import file_name


def gauss(x):
    return math.exp(x * x * -0.5) / 3


@pytest.fixture(scope="module")
def profile():
    return as_written(gauss, {"x": (-2, 2)}, num_samples=64).profile


@pytest.mark.parametrize("folder", ["gen1_fma_opt", "gen2_wave", "gen2_gram", "gen3_shortpoly"])
def test_real_profiles(folder, tmp_path):
    (file,) = upstream_file(folder).glob("*.fpprofile")
    profile = lab.read_profile(file.parent)
    frame = profile.to_frame()
    assert sorted(frame["sum_sens"]) == sorted(map(float, re.findall(r"SumSens = (\S+)", file.read_text())))
    assert all(len(profile.plot(show).data[0].y) == len(frame) for show in ("sensitivity", "range"))
    saved = profile.save(tmp_path, f"G{folder[3]}")
    assert saved.name == file.name
    pd.testing.assert_frame_equal(lab.read_profile(saved).to_frame(), frame)


@pytest.mark.parametrize(
    ("dialect", "name", "keys"),
    [
        ("G1", "preprocess_gauss", "0 MinRes MaxRes SumValue SumSens SumGrad Exec NumOperands"),
        (
            "G2",
            "preprocess_gauss",
            "WrittenBy SiteId CanonicalHash 0 MinRes MaxRes SumValue SumSens SumGrad Exec",
        ),
        ("G3", "gauss", "SiteId CanonicalHash 0 MinRes MaxRes SumSens SumGrad SumAbsGrad Exec"),
    ],
)
def test_each_dialect_has_its_own_lines(profile, tmp_path, dialect, name, keys):
    path = profile.save(tmp_path, dialect)
    assert path.stem == name
    assert " ".join(line.split()[0] for line in path.read_text().splitlines()).startswith(keys)
    assert path.read_text().splitlines()[-1].count(",") == 1 + (dialect == "G3")


def test_a_long_name_is_shortened():
    assert re.fullmatch(r"preprocess_a{149}~[0-9a-f]{16}\.fpprofile", file_name("a" * 190, G2))
    # The MD5 of the stem starts with 15936442c22dab9b.
    assert file_name("a" * 201, G3) == "a" * 160 + "~9bab2dc242649315.fpprofile"


def test_a_profile_with_a_shortened_name_is_found_by_its_plain_name(profile, tmp_path):
    symbol = "_ZN3geo4areaI" + "".join(f"N3geo6Tag{n:03}E" for n in range(20)) + "EEdd"
    text = profile.save(tmp_path).read_text()
    (tmp_path / file_name(symbol, G2)).write_text(text)
    assert lab.read_profile(tmp_path, "geo::area").name.startswith("_ZN3geo4area")


def test_reordered_records_and_crlf_change_nothing(profile, tmp_path):
    path = profile.save(tmp_path)
    header, *records = re.split(r"(?m)^(?=\d+$)", path.read_text())
    clean = lab.read_profile(path).to_frame()
    path.write_text("\ufeff" + header + "".join(records[::-1]) + "\n", encoding="utf-8", newline="\r\n")
    pd.testing.assert_frame_equal(lab.read_profile(path).to_frame(), clean)


def test_a_cut_anywhere_is_noticed(profile, tmp_path):
    path = profile.save(tmp_path)
    text = path.read_text().rstrip()
    for length in range(0, len(text), 37):
        path.write_text(text[:length])
        with pytest.raises(lab.LabError, match=r"line \d+|no record of slot"):
            as_written(gauss, profile=path)


def test_a_profile_of_other_code_is_refused(profile, tmp_path):
    with pytest.raises(lab.LabError, match="has CanonicalHash .* other code"):
        explore(lambda x: math.sin(x * x * 0.5) / 3, profile=profile.save(tmp_path))


@pytest.mark.parametrize("reader", [lab.read_profile, lab.read_cost_model, lab.read_report])
def test_a_foreign_file_names_its_line(tmp_path, reader):
    (path := tmp_path / "notes.txt").write_text("\n<html>\n")
    with pytest.raises(lab.LabError, match="line 2"):
        reader(path)


@pytest.mark.parametrize("name", ["cm_cpu_native.csv", "cm_cgo26_threadripper.csv", "cm_sm_120_RTX5090.csv"])
def test_real_cost_models_survive_a_round_trip(tmp_path, name):
    model = lab.read_cost_model(upstream_file(name))
    model.save(tmp_path / "costs.csv", native_arch="x86-64")
    again = lab.read_cost_model(tmp_path / "costs.csv")
    assert again.header["native_arch"] == "x86-64" and model.rows.items() <= again.rows.items()


def test_g1_prices_are_integers_in_the_same_ratios(tmp_path):
    COSTS.save(path := tmp_path / "costs.csv", "G1")
    assert all(re.fullmatch(r"\w+,\w+,\d+", line) for line in path.read_text().splitlines())
    rows = lab.read_cost_model(path).rows
    assert rows["fdiv", "double"] / rows["fcmp", "float"] == 16
    with pytest.raises(lab.LabError, match="native_arch"):
        COSTS.save(path)


def test_a_real_explanation_is_a_frontier():
    path = upstream_file("cancellation.explain.json")
    report, points = lab.read_report(path), json.loads(path.read_text())["pareto"]
    cheapest = min((p for p in points if p["modelled_rel_error"] <= 1e-15), key=lambda p: p["cost"])
    assert report.pick(tau=1e-15)["apply_rewrites"] == ",".join(cheapest["applied"])
    assert len(report.plot().data[0].x) == len(points) and report.subgraphs["units"].item() == "R0, R1"


def test_a_list_of_rewrites(tmp_path):
    entry = {"id": "PT0_1", "category": "free_win", "description": "All", "computation_cost_delta": -3}
    (path := tmp_path / "f_rewrites.json").write_text(json.dumps({"function": "f", "rewrites": [entry]}))
    assert lab.read_report(path).candidates[["id", "cost_delta"]].values.tolist() == [["PT0_1", -3]]
    with pytest.raises(lab.LabError, match="no frontier"):
        lab.read_report(path).pick(tau=1)
