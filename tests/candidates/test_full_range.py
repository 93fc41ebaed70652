"""Choices that use the full-range routines: for their own calls, and for the points that miss their guards."""

import ctypes
import json
import math
import pickle
import warnings
import zipfile

import numpy as np
import pytest
from support import COSTS, assert_same_bits, c_library, compiled, explore, python_function

import poseidon_lab as lab
from poseidon_lab.ir.instructions import FULL_RANGE
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.jit import NativeModule

VECTOR_COSTS = lab.CostModel(
    COSTS.rows | {(f"simd_{op}", t): cost / 8 for (op, t), cost in COSTS.rows.items() if cost < 20}, "vectors"
)


def full_range(study):
    return study.apply(list(study.candidates.index[study.candidates.kind == "full range"]))


def as_scored(choice):
    return CompiledKernel(choice._state.runs.programs.for_scoring(choice._picks), {})


def damped(t, rate):
    return np.exp(-rate * t) * np.cos(t)


@pytest.fixture(scope="module")
def study():
    return explore(damped, {"t": (0, 1), "rate": (0.5, 1)}, cost_model=VECTOR_COSTS, enable_pt=False)


def test_a_call_whose_points_all_miss_is_accurate_and_warns_once(study):
    t = np.linspace(0, 1, 3001)
    choice = study.pick(tau=1e-6)
    run = choice.jit()
    with warnings.catch_warnings(action="error", category=lab.LabWarning):
        run(t, 0.75)
        run(t, np.where(t < 0.7, 0.75, 40.0))
        choice.compare({"t": t, "rate": 40.0})
    with pytest.warns(lab.LabWarning, match=r"rate is 40, and was explored from 0.5 to 1\. ") as caught:
        results = run(t, 40.0)
        run(t, 40.0)
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_allclose(results, damped(t, 40.0), rtol=1e-15)
    assert_same_bits(results, as_scored(choice)(t, 40.0))
    assert run._program._guarded_variants


@pytest.mark.parametrize("share", [0.01, 0.3])
def test_hits_and_misses_side_by_side_have_the_bits_that_were_scored(study, share):
    rng = np.random.default_rng(0)
    wild = rng.choice([-3.0, 1e3, 1e200, math.inf, math.nan], 5003)
    t = np.where(rng.random(len(wild)) < share, wild, rng.random(len(wild)))
    choice = study.pick(tau=1e-6)
    expected = as_scored(choice)(t, 0.75)
    assert_same_bits(choice.jit()(t, 0.75), expected)
    assert_same_bits(choice.jit()(t, 0.75, threads=3), expected)


def test_a_drop_in_warns_too_even_after_pickling(study):
    replacement = pickle.loads(pickle.dumps(study.pick(tau=1e-6).drop_in()))
    t = np.linspace(5, 9, 500)
    with pytest.warns(lab.LabWarning, match="t is .*, and was explored from 0 to 1"):
        np.testing.assert_allclose(replacement(t, 0.75), damped(t, 0.75), rtol=1e-15)
    assert replacement.fallbacks == 0


def test_the_candidate_holds_everywhere_runs_in_simd_and_is_saved(study, tmp_path):
    choice = full_range(study)
    t = np.geomspace(1e-300, 1e300, 999)
    assert choice.valid_on == "all inputs"
    assert choice.jit()._program.is_simd
    np.testing.assert_allclose(choice.jit()(t, 1 / t), damped(t, 1 / t), rtol=1e-15)
    study.save(tmp_path / "damped.study")
    assert full_range(lab.read_study(tmp_path / "damped.study")).source("c") == choice.source("c")
    assert choice.trace({"t": 0.3, "rate": 0.7}).ulps <= 2


@pytest.mark.filterwarnings("ignore:Most points")
def test_a_study_of_format_5_keeps_the_library_that_it_was_scored_with(study, tmp_path):
    rows = study.pick(tau=1e-6).rows
    study.save(tmp_path / "new.study")
    with zipfile.ZipFile(tmp_path / "new.study") as new, zipfile.ZipFile(tmp_path / "old.study", "w") as old:
        members = {name: new.read(name) for name in new.namelist()}
        document = json.loads(members["study.json"]) | {"format": 5}
        del document["has_routines"]
        for name, content in (members | {"study.json": json.dumps(document)}).items():
            old.writestr(name, content)
    lab.read_study(tmp_path / "old.study").save(tmp_path / "again.study")
    again = lab.read_study(tmp_path / "again.study")
    t = np.linspace(5, 9, 500)
    assert_same_bits(again.apply(rows).jit()(t, 0.75), again.baseline.jit()(t, 0.75))


def angle_between(a, b, apart):
    return math.acos(math.sin(a) * math.sin(b) + math.cos(a) * math.cos(b) * math.cos(apart))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Most points")
def test_a_last_bit_at_the_edge_of_a_domain_adds_no_failure():
    options = {"cost_model": VECTOR_COSTS, "enable_pt": False, "enable_approximations": True}
    ranges = {"a": (0, 0.5), "b": (1, 1.5), "apart": (1, 2)}
    found = explore(angle_between, ranges, enable_rewrites=False, **options)
    a = np.linspace(-1.5, 1.5, 20001)
    works = np.isfinite(found.baseline.jit()(a, a, 0.0))
    assert not np.isfinite(full_range(found).jit(guard=False)(a, a, 0.0)[works]).all()
    fit, *_ = found.candidates.index[found.candidates.kind == "approximation"]
    for choice in (full_range(found), found.apply([fit])):
        results = choice.jit()(a, a, 0.0)
        assert np.isfinite(results[works]).all()
        assert_same_bits(results, as_scored(choice)(a, a, 0.0))


@pytest.mark.slow
def test_printed_source_defines_each_routine_once_and_has_the_same_bits(study, tmp_path):
    choice = study.pick(tau=1e-6)
    t = np.array([0.25, -3.0, 900.0, 1e200, -math.inf, *np.linspace(2, 50, 200)])
    expected = as_scored(choice)(t, 0.75)
    assert choice.source("c").count("double lab_exp(") == 1
    in_c = c_library(choice.source("c"), tmp_path)
    in_llvm = NativeModule(choice.source("llvm"), optimize=False)
    prototype = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)
    in_python = python_function(choice.source("python"), "damped")
    for printed in (prototype(("damped", in_c)), prototype(in_llvm.address("damped")), in_python):
        assert_same_bits(np.array([printed(each, 0.75) for each in t]), expected)
    assert_same_bits(compiled(choice.source("fpcore"))(t, 0.75), expected)


@pytest.mark.slow
def test_the_routines_run_on_a_gpu_too(study, xp):
    t = np.linspace(-40, 40, 101)
    np.testing.assert_allclose(full_range(study).jit("cuda")(t, 0.75), damped(t, 0.75), rtol=1e-15)


def gated(x, level):
    gain = 2 * math.exp(x) - 1
    return math.sin(gain) if gain > level else 9.0


@pytest.mark.filterwarnings("ignore:Most points")
def test_a_comparison_goes_as_with_the_library_and_runs_in_simd():
    found = explore(gated, {"x": (0, 1), "level": (1, 4)}, cost_model=VECTOR_COSTS, enable_pt=False)
    choice = full_range(found)
    x = np.random.default_rng(0).random(2000)
    ties = np.array([2 * math.exp(each) - 1 for each in x])
    for level in (ties, np.nextafter(ties, 0), 2.5):
        expected = np.vectorize(gated)(x, level)
        np.testing.assert_allclose(choice.jit()(x, level), expected, atol=1e-14)
        assert_same_bits(choice.jit()(x, level), as_scored(choice)(x, level))
    assert (choice.jit(guard=False)(x, ties) != 9).any()
    calls = [instr for instr in choice.jit()._program._speculative.instructions() if instr.op == "exp"]
    assert calls and all(FULL_RANGE in instr.flags for instr in calls)


def stepped(x):
    return math.floor(math.log(x)) + math.atan(x)


@pytest.mark.slow
def test_a_call_that_is_rounded_stays_with_the_library():
    choice = full_range(explore(stepped, {"x": (1, 1e3)}, cost_model=VECTOR_COSTS, enable_pt=False))
    assert "lab_atan(" in choice.source("c") and "lab_log(" not in choice.source("c")
    x = np.exp(np.arange(-300, 300.0))
    assert choice.jit()._program.is_simd
    np.testing.assert_allclose(choice.jit()(x), [stepped(each) for each in x], rtol=1e-14)


def filled(x, out):
    for i in range(len(x)):
        out[i] = math.log(x[i]) if x[i] > 0 else math.tanh(x[i])


@pytest.mark.slow
def test_a_loop_over_an_array_has_the_bits_of_the_routines():
    x = np.random.default_rng(0).normal(size=(1, 300))
    found = explore(filled, {"x": x[:, :40], "out": np.zeros((1, 40))}, enable_pt=False)
    choice = full_range(found)
    results = choice.jit()(x, np.zeros_like(x))
    assert_same_bits(results, as_scored(choice)(x, np.zeros_like(x)))
    np.testing.assert_allclose(results, np.where(x > 0, np.log(abs(x)), np.tanh(x)), rtol=1e-15)
