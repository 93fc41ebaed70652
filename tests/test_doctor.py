import os
import re
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import stand_in_gpu

from poseidon_lab.cli import main
from poseidon_lab.doctor import host, report
from poseidon_lab.frontends.llvm.clang import has_clang
from poseidon_lab.targets.cpu import program
from poseidon_lab.targets.cuda import arithmetic, runtime

GPU_CHECKS = [name for name, check in report.CHECKS.items() if check.required_for]


@pytest.fixture
def doctor(capsys, monkeypatch):
    """Runs the command, on all checks or on some. Gives its exit status, and each check's status and text."""

    def run(*args, only=None):
        if only:
            monkeypatch.setattr(report, "CHECKS", {name: report.CHECKS[name] for name in only})
        status = main(["doctor", *args])
        out, err = capsys.readouterr()
        assert "Traceback" not in out + err and f"numpy=={np.__version__}" in out
        lines = re.findall(r"^(ok|missing|skipped|FAILED) +(.{15}) (.*)$", out, re.M)
        assert [name.strip() for _, name, _ in lines] == list(report.CHECKS)
        return status, {name.strip(): f"{verdict}: {text}" for verdict, name, text in lines}

    return run


@pytest.fixture
def simulated(monkeypatch, tmp_path_factory):
    """The stand-in lives in this process, so the checks must too."""
    monkeypatch.setattr(report, "in_own_process", report.attempt)
    return stand_in_gpu.install(monkeypatch, tmp_path_factory.getbasetemp())


def having(status, lines):
    return {name for name, line in lines.items() if line.startswith(status)}


@pytest.mark.slow
def test_this_installation_passes_from_any_folder(doctor, monkeypatch, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the folder must not be on the path')")
    monkeypatch.chdir(tmp_path)
    status, lines = doctor()
    assert status == 0 and having("ok", lines) >= {"JIT", "reference", "search", "widgets"}
    assert lines["clang"].startswith("ok" if has_clang() else "missing")


def test_a_part_that_crashes_or_does_not_import_hides_no_other(doctor, monkeypatch, tmp_path):
    (tmp_path / "egglog.py").write_text("import os; os._exit(139)")
    (tmp_path / "jupyterlab.py").write_text("import a_package_that_is_gone")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    status, lines = doctor(only=["search", "widgets", "JIT"])
    assert status == 1 and having("FAILED", lines) == {"search", "widgets"} and having("ok", lines) == {"JIT"}
    assert "status 139" in lines["search"]
    assert "a_package_that_is_gone" in lines["widgets"] and "pip install" in lines["widgets"]


def test_a_check_that_hangs_fails(doctor, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import threading; threading.Event().wait()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(report, "_SECONDS", 0.1)
    assert doctor(only=["JIT"]) == (1, {"JIT": "FAILED: It did not end within 0.1 seconds."})


@pytest.mark.parametrize("name", ["JIT", "clang"])
def test_a_jit_that_miscompiles_fails(monkeypatch, name):
    if name == "clang" and not has_clang():
        pytest.skip("needs clang")
    native = program.NativeModule

    def miscompiled(text, **options):
        return native(text.replace("fdiv", "fmul"), **options)

    monkeypatch.setattr(program, "NativeModule", miscompiled)
    outcome = report.attempt(name)
    assert outcome.status == "FAILED" and re.search("differs from NumPy|C kernel gives", outcome.detail)


def test_a_wrong_reference_fails(monkeypatch):
    monkeypatch.setattr(host, "_CANCELLING", host._CANCELLING.replace("x + 1", "x + 1.000001"))
    assert report.attempt("reference") == report.Outcome("FAILED", "An exact value is wrong.")


def test_a_search_that_finds_nothing_fails(monkeypatch):
    study = host._study
    monkeypatch.setattr(host, "_study", lambda enable_rewrites: study(enable_rewrites=False))
    outcome = report.attempt("search")
    assert outcome.status == "FAILED" and "The search leaves" in outcome.detail


def test_a_workbench_that_raises_fails(monkeypatch):
    monkeypatch.setattr("poseidon_lab.Panels.frontier_plot", Mock(side_effect=KeyError("marker")))
    assert report.attempt("widgets") == report.Outcome("FAILED", "KeyError: 'marker'")


def test_an_absent_clang_is_missing_and_a_broken_one_fails(doctor, monkeypatch, tmp_path):
    monkeypatch.setattr(report, "in_own_process", report.attempt)
    monkeypatch.setenv("POSEIDON_LAB_CLANG", str(tmp_path / "gone"))
    status, lines = doctor(only=["clang"])
    assert status == 1 and "clang could not compile" in lines["clang"]
    monkeypatch.setattr(host, "has_clang", lambda: False)
    status, lines = doctor("--target", "cuda")
    assert status == 0 and re.match(r'missing: .*pip install "\.\[c\]"', lines["clang"])


def test_a_missing_gpu_fails_only_where_it_is_asked_for(doctor, monkeypatch):
    monkeypatch.setattr(report, "in_own_process", report.attempt)
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, lines = doctor(only=GPU_CHECKS)
    assert status == 0 and re.match(r"missing: .*\[cuda12\].*\[cuda13\]", lines["GPU"])
    status, lines = doctor("--target", "cuda")
    assert (
        status == 1 and "GPU" in having("FAILED", lines) and having("skipped", lines) == set(GPU_CHECKS[2:])
    )


def test_every_gpu_check_passes_on_the_stand_in(doctor, simulated):
    status, lines = doctor("--target", "cuda", only=GPU_CHECKS)
    assert status == 0 and having("ok", lines) == set(GPU_CHECKS)
    assert "stand-in, sm_90, driver for CUDA 13.0" in lines["GPU"]


@pytest.mark.gpu
def test_every_check_passes_on_a_gpu(doctor):
    assert doctor("--target", "cuda")[0] == 0


@pytest.mark.parametrize(
    ("right", "wrong", "failed"),
    [
        ("exp(x)", "expf(x)", {"GPU exact bits"}),
        ("sqrt(x) / 3.0", "sqrt(x) * (1 / 3.0)", {"GPU exact bits"}),
        ("+ lab_lane;", "+ lab_lane + 1;", {"GPU grids"}),
        ("cp.async.commit_group;", "cp.async.wait_group 0;", {"tensor cores"}),
        ("x * x;", "x;", set(GPU_CHECKS[2:])),
    ],
)
def test_a_gpu_that_miscomputes_fails(doctor, simulated, right, wrong, failed):
    simulated.miscompile = lambda source: source.replace(right, wrong)
    status, lines = doctor(only=GPU_CHECKS)
    assert status == 1 and having("FAILED", lines) == failed


def test_a_cast_that_flushes_fails(simulated, monkeypatch):
    monkeypatch.setattr(arithmetic, "_elementwise", lambda xp, op, type_, array: array.astype(type_.dtype))
    outcome = report.attempt("GPU subnormals")
    assert outcome.status == "FAILED" and "loses the binary32 subnormals" in outcome.detail


def test_an_nvrtc_that_flushes_fails(monkeypatch):
    pytest.importorskip("cuda.bindings.nvrtc")
    monkeypatch.setattr(runtime, "EXACT_OPTIONS", ("--fmad=false", "--ftz=true"))
    assert report.attempt("GPU compile").status == "FAILED"


def test_cublas_may_be_wrong_or_missing(doctor, simulated):
    simulated.cuda.library.gemmEx = Mock()
    status, lines = doctor(only=GPU_CHECKS)
    assert status == 1 and having("FAILED", lines) == {"cuBLAS"} and "wrong product" in lines["cuBLAS"]
    simulated.cuda.library = None
    status, lines = doctor()
    assert status == 0 and having("missing", lines) == {"cuBLAS"} and "[cuda12]" in lines["cuBLAS"]
    assert doctor("--target", "cuda")[0] == 1


def test_a_card_too_old_for_the_generated_kernels_is_no_failure(doctor, simulated):
    simulated.device.compute_capability = "75"
    status, lines = doctor("--target", "cuda", only=GPU_CHECKS)
    assert status == 0 and having("skipped", lines) == {"tensor cores"}
