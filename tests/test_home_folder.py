"""Every path that the API or the command takes may begin with a tilde."""

import shutil
from pathlib import Path

import pytest
from support import COSTS, ROOT, as_written, explore, root

import poseidon_lab as lab
from poseidon_lab import cli
from poseidon_lab.files import cache_folder, user_path

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    home.mkdir()
    elsewhere.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.chdir(elsewhere)
    shutil.copy(ROOT / "data" / "root.py", home)
    (home / "costs.csv").write_text(COSTS.to_csv())
    (home / "points.csv").write_text("b,k\n" + "".join(f"{10 + i},{1 + i / 100}\n" for i in range(100)))
    yield home
    assert not list(elsewhere.iterdir())


@pytest.fixture(scope="module")
def study():
    return explore(root, {"b": (10, 20), "k": (1, 2)}, enable_rewrites=False)


@pytest.mark.parametrize("given", [str, Path])
def test_what_is_written_is_read_back(given, study, home):
    choice = study.apply("PT0_0")
    study.save(given("~/root.study"))
    assert lab.read_study(given("~/root.study")).picks[-1].rows == choice.rows
    study.report(given("~/root.html"))
    assert choice.export(given("~/export")).folder == home / "export"
    assert study.apply(given("~/export")) == choice
    assert study.profile.save(given("~/profiles")).parent == home / "profiles"
    assert lab.read_profile(given("~/profiles")).name == "root"
    COSTS.save(given("~/prices.csv"), native_arch="x86-64")
    assert lab.read_cost_model(given("~/prices.csv")).rows["sqrt", "double"] == 12
    assert all((home / name).is_file() for name in ("root.study", "root.html", "prices.csv"))

    again = as_written(given("~/root.py"), profile=given("~/profiles"), cost_model=given("~/prices.csv"))
    assert again.kernel.canonical_hash == study.kernel.canonical_hash


@pytest.mark.parametrize("given", [str, Path])
def test_data_is_found(given, study, home):
    (home / "k.csv").write_text("k\n1\n2\n3\n")
    assert len(study.baseline.compare(given("~/points.csv")).to_frame()) == 100
    from_data = as_written(lab.load(given("~/root.py")), {"b": 10, "k": given("~/k.csv")})
    assert from_data.baseline.points == 3
    assert from_data.with_inputs(given("~/points.csv")).baseline.compare().to_frame().b.max() > 100


def test_a_report_is_found(study, home):
    (home / "root.explain.json").write_text('{"schema": "another"}')
    with pytest.raises(lab.LabError, match="has the schema 'another'"):
        lab.read_report("~/root.explain.json")
    with pytest.raises(lab.LabError, match="has the schema 'another'"):
        study.apply("PT0_0").export("~/export", explain="~/root.explain.json")


def test_a_joint_export_and_a_suite(study, home):
    (written,) = lab.explore_jointly([study]).frontier[0].export("~/joint")
    assert written.folder.parent == home / "joint"
    entry = "~/root.py", "~/points.csv", {"cost_model": Path("~/costs.csv"), "enable_rewrites": False}
    assert lab.explore_all([entry], cost_model="~/costs.csv", progress=False).status.tolist() == ["done"]


@pytest.mark.parametrize(
    "flags",
    ["-I~/include", "-isystem ~/include", ["--include-directory=~/include"], ["-I", Path("~/include")]],
)
def test_clangs_flags(flags, home):
    (home / "include").mkdir()
    (home / "include" / "scale.h").write_text("#define SCALE 3\n")
    (home / "f.c").write_text(
        "#include <scale.h>\nenum { root };\ndouble f(double x) { return x * SCALE + (MASK); }"
    )
    # In a macro, the tilde is C's, even before a user's name.
    flags = f"{flags} -DMASK=~root" if isinstance(flags, str) else [*flags, "-DMASK=~root"]
    assert as_written(lab.load("~/f.c", flags=flags), {"x": (1, 2)}).baseline.jit()(2.0) == 5


def test_the_command(home, monkeypatch):
    options = "--data=~/points.csv --cost-model=~/costs.csv --save=~/a.study --report=~/a.html --export=~/out"
    assert cli.main(["explore", "~/root.py", "--tau=1e-3", *options.split()]) == 0
    assert all((home / name).exists() for name in ("a.study", "a.html", "out/export.json"))
    lab.read_study("~/a.study").profile.save("~/profiles")
    assert cli.main(["explore", "~/root.py", "--profile=~/profiles", "--cost-model=~/costs.csv"]) == 0

    exported_prices = lab.read_cost_model("~/out/cost-model.csv")
    monkeypatch.setattr("poseidon_lab.study.cost_model.host_cost_model", lambda *_, **__: exported_prices)
    assert cli.main(["calibrate", "--output=~/measured.csv"]) == 0
    assert (home / "measured.csv").is_file()

    (home / "in.fpcore").write_text('(FPCore (v0) :name "0" :pre (<= 1 v0 2) (- (+ v0 1) v0))')
    monkeypatch.setenv("POSEIDON_COST_MODEL", "~/costs.csv")
    assert cli.main(["herbie", "report", "~/in.fpcore", "~/answers"]) == 0
    assert (home / "answers" / "results.json").is_file()


def test_the_cache(home, monkeypatch):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", "~/cache")
    assert cache_folder() == home / "cache"


def test_any_other_tilde_is_part_of_a_name():
    for name in ("~no such user.csv", "a/~/b", "points.csv~"):
        assert user_path(name) == Path(name)
