"""The folder that `choice.package` writes, its own test, and its way through pip."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import types
import venv
import warnings
from pathlib import Path

import numpy as np
import pytest
from built_packages import explored, imported, load, own_test, packaged
from support import BLAS_COSTS, COSTS, ROOT, explore

import poseidon_lab as lab
from poseidon_lab.cli import main
from poseidon_lab.packages import folder as folders
from poseidon_lab.packages.names import names_for

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def third(x):
    return x * 0.375 + 1


@pytest.fixture(scope="module")
def choice():
    return explored(third, {"x": (1, 2)}).baseline


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_same_choice_gives_the_same_files_without_a_path_of_this_machine(choice, tmp_path):
    files = contents(choice.package(tmp_path / "one"))
    assert files == contents(choice.package(tmp_path / "deep" / "two"))
    for path in (ROOT, tmp_path, Path(sys.prefix)):
        assert not [name for name, data in files.items() if os.fsencode(path) in data]
    assert "x uniform in [1, 2]" in files[Path("README.md")].decode()


@pytest.mark.slow
def test_a_new_pick_has_a_new_version_and_never_runs_the_earlier_compiled_code(choice, tmp_path):
    def version():
        return tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["version"]

    module = imported(choice.package(tmp_path))
    earlier = version()
    choice.package(tmp_path)
    assert load(module.__file__, "third").third(8.0) == 4
    explored(lambda x: x * 0.5, {"x": (1, 2)}).baseline.package(tmp_path, name="third")
    assert version() != earlier
    with pytest.raises(ImportError, match="pip install again"):
        load(module.__file__, "third")


def test_a_module_of_the_same_name_is_pointed_out(choice, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(lab.LabWarning, match="`import mine` already finds .*mine.py"):
        folder = choice.package(tmp_path / "package", name="mine")

    # An earlier package that has been built is meant to be replaced.
    (folder / "src" / "mine" / "_binding.so").touch()
    monkeypatch.syspath_prepend(folder / "src")
    with warnings.catch_warnings(action="error", category=lab.LabWarning):
        choice.package(folder, name="mine")


def test_a_folder_of_the_user_is_left_alone(choice, tmp_path):
    (mine := tmp_path / "setup.py").write_text("mine")
    with pytest.raises(lab.LabError, match="no earlier package"):
        choice.package(tmp_path)
    with pytest.raises(lab.LabError, match="is no folder"):
        choice.package(mine)
    assert contents(tmp_path) == {Path("setup.py"): b"mine"}


def test_an_earlier_package_is_replaced_unless_it_was_edited(tmp_path):
    folders.write_package(tmp_path, {"src/old/a.py": b"1", "README.md": b"old"})
    (tmp_path / "notes.txt").write_text("mine")
    folders.write_package(tmp_path, {"src/new/a.py": b"2", "README.md": b"new"})
    assert {str(path) for path in contents(tmp_path)} == {
        "src/new/a.py",
        "README.md",
        "notes.txt",
        folders.RECORD,
    }
    assert not (tmp_path / "src" / "old").exists()

    with pytest.raises(lab.LabError, match="notes.txt is in the way"):
        folders.write_package(tmp_path, {"notes.txt": b"ours"})
    (tmp_path / "README.md").write_text("edited")
    before = contents(tmp_path)
    with pytest.raises(lab.LabError, match="README.md has been changed"):
        folders.write_package(tmp_path, {"README.md": b"newer"})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames_that_work", range(6))
def test_a_failed_write_loses_nothing(tmp_path, monkeypatch, renames_that_work):
    folders.write_package(tmp_path, {"c/a.c": b"1", "README.md": b"old"})
    before = contents(tmp_path), sorted(tmp_path.rglob("*"))
    rename = Path.rename
    calls = []

    def fail_once(source, target):
        calls.append(source)
        if len(calls) == renames_that_work + 1:
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_once)
    with pytest.raises(lab.LabError, match="No space left"):
        folders.write_package(tmp_path, {"d/b.c": b"2", "README.md": b"new"})
    assert (contents(tmp_path), sorted(tmp_path.rglob("*"))) == before


@pytest.mark.parametrize(
    ("kernel", "module", "function", "distribution"),
    [
        ("NMSE example 3.1", "NMSE_example_3_1", "NMSE_example_3_1", "NMSE-example-3-1"),
        ("2sqrt", "v2sqrt", "v2sqrt", "v2sqrt"),
        ("lambda", "lambda_", "lambda_", "lambda"),
        ("_helper", "_helper", "_helper", "helper"),
        ("__call__", "call", "call", "call"),
        ("select", "select_kernel", "select", "select-kernel"),
        ("NumPy", "NumPy_kernel", "NumPy", "NumPy-kernel"),
        ("threads", "threads_", "threads_", "threads"),
        ("größe", "größe", "größe", "gruf6udfe"),
    ],
)
def test_any_kernel_has_names_that_work(kernel, module, function, distribution):
    names = names_for(kernel, None)
    assert (names.module, names.function, names.distribution) == (module, function, distribution)


@pytest.mark.parametrize("name", ["fast-root", "class", "math", "numpy", "", 3])
def test_a_bad_name_is_refused(choice, tmp_path, name):
    with pytest.raises(lab.LabError, match="fast_third"):
        choice.package(tmp_path / "new", name=name)
    assert not list(tmp_path.iterdir())


def test_its_own_test_fails_when_the_code_is_wrong(choice, tmp_path):
    """The constant is wrong by 2**-40 of itself, and only in the code that this CPU would not choose."""
    folder = choice.package(tmp_path, name="fast_third")
    plain = folder / "c" / "fast_third_plain.inc"
    text = plain.read_text()
    assert "0.375" in text
    plain.write_text(text.replace("0.375", "0x1.8000000001p-2"))
    imported(folder)
    failures = {test.id().rpartition(".")[2]: text for test, text in own_test(folder).failures}
    assert "plain: too many ULPs" in failures["test_each_instruction_set_has_the_stated_error"]


@pytest.mark.slow
def test_its_own_test_sees_a_last_bit_and_a_wrong_function(choice, tmp_path):
    folder = choice.package(tmp_path)
    for path in (folder / "c").glob("*.inc"):
        path.write_text(path.read_text().replace("0.375", "0x1.8000000000001p-2"))
    imported(folder).third = np.negative
    failed = [test.id().rpartition(".")[2] for test, _ in own_test(folder).failures]
    assert failed == [
        "test_it_gives_the_recorded_bits_on_the_machine_that_recorded_them",
        "test_the_function_hands_back_what_the_compiled_code_computes",
    ]


@pytest.mark.slow
def test_a_product_that_python_computes_is_refused(tmp_path):
    matrix = np.random.default_rng(0).uniform(1, 2, (40, 40))
    study = explore(lambda a, b: a @ b, lab.call(matrix, matrix.T.copy()), cost_model=BLAS_COSTS)
    choice = study.apply(study.candidates[study.candidates.kind == "product"].head(1))
    with pytest.raises(lab.LabError, match="routine that is written in Python"):
        choice.package(tmp_path / "package")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_saved_study_of_an_object_is_called_as_its_jit_is(tmp_path):
    def energy(body):
        return body.mass * body.speed * body.speed / 2

    explored(energy, lab.call(types.SimpleNamespace(mass=2.0, speed=3.0))).save(tmp_path / "a.study")
    with pytest.warns(lab.LabWarning, match="called as choice.jit"):
        module = packaged(lab.read_study(tmp_path / "a.study").baseline, tmp_path / "package")
    assert module.energy(4.0, 5.0) == 50


@pytest.mark.slow
def test_a_saved_study_and_a_name_that_would_hide_a_module(tmp_path):
    source = '(FPCore (x* lambda) :name "signal" (/ (- (exp x*) 1) lambda))'
    study = explore(source, {"x*": lab.log_uniform(1e-9, 1), "lambda": 3.0})
    study.save(tmp_path / "a.study")
    choice = lab.read_study(tmp_path / "a.study").most_accurate()
    with pytest.warns(lab.LabWarning, match="is called signal_kernel"):
        module = packaged(choice, tmp_path / "package")
    x = np.geomspace(1e-12, 50, 1001)
    assert module.signal(x, lambda_=2.0).tobytes() == choice.jit()(x, 2.0).tobytes()


@pytest.mark.slow
def test_the_command_writes_it(tmp_path, capsys):
    (costs := tmp_path / "costs.csv").write_text(COSTS.to_csv())
    folder = tmp_path / "package"
    flags = ["--package", str(folder), "--package-name", "fast", "--json", "--cost-model", str(costs)]
    (kernel := tmp_path / "both.py").write_text("def both(x):\n    return x + 1, -x\n")
    assert main(["explore", str(kernel), "-i", "x=1:2", "--no-timing", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["pick"]["package"] == str(folder)
    assert imported(folder).both(3.0) == (4, -3)


@pytest.mark.slow
def test_pip_installs_its_source_distribution_where_there_is_no_lab(tmp_path):
    choice = explored(*lab.gallery.example("quadratic_root")).baseline
    folder = choice.package(tmp_path / "package")
    make_sdist = f"from setuptools import build_meta; build_meta.build_sdist({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", make_sdist], cwd=folder, check=True, capture_output=True)
    [sdist] = tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        [test] = [name for name in archive.getnames() if name.endswith("test_quadratic_root.py")]
        assert test.replace("test_quadratic_root.py", "stored_points.npz") in archive.getnames()

    # The environment has NumPy and nothing else, and no index is asked for anything.
    venv.create(tmp_path / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir"]
    # A machine's own flags must change neither the kernel's arithmetic nor that of the process.
    fast_math = os.environ | {"CFLAGS": "-Ofast -ffast-math"}
    subprocess.run(
        [sys.executable, "-m", "pip", *install, "--target", site, sdist], check=True, env=fast_math
    )

    def run(*args):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [tmp_path / "env" / "bin" / "python", *args]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    assert "No module named 'poseidon_lab'" in run("-c", "import poseidon_lab").stderr
    assert run("-m", "unittest").stderr.endswith("\nOK\n")
    assert run("test_quadratic_root.py").stderr.endswith("\nOK\n")
    assert run("-c", "import quadratic_root; print(float('1e-310') * 2)").stdout == "2e-310\n"
    root = run("-c", "from quadratic_root import quadratic_root; print(quadratic_root(1e5, 1.0))").stdout
    assert float(root) == choice.jit()(1e5, 1.0)
