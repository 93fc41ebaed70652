"""Every target keeps the promises of `Target`, and one that is defined elsewhere can be calibrated."""

import math
import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from support import COSTS

import poseidon_lab as lab
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.targets import timing
from poseidon_lab.targets.cpu.target import CpuTarget
from poseidon_lab.targets.host_costs import host_cost_model, host_model_path
from poseidon_lab.targets.points import Points, execute
from poseidon_lab.targets.registry import CPU, CUDA, TARGET_NAMES, TARGETS, target_named

X = np.linspace(1, 2, 33)
POINTS = Points(len(X), {"x": X})


def root(x):
    return math.sqrt(x) / 3 - x * x


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    """Each target in turn, with a device."""
    if request.param == CUDA:
        request.getfixturevalue("simulated")
    return request.param


@pytest.mark.parametrize("name", TARGET_NAMES)
def test_a_target_is_found_by_name_and_pickles_without_its_device(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    target = target_named(name)
    assert target.name == name
    assert {target: name}[pickle.loads(pickle.dumps(target))] == name


@pytest.mark.parametrize("name", ["gpu", "CPU", None, ["cpu"]])
def test_an_unknown_name_is_refused_with_the_choices(name):
    with pytest.raises(lab.LabError, match="must be 'cpu' or 'cuda', not"):
        target_named(name)


def test_both_ways_of_compiling_give_numpys_bits(target):
    function = lab.kernel(root).body
    assert target.why_no_device() is None
    assert target.scoring_target() == target
    for program in (target.compile(function), target.compile_for_scoring(function)):
        assert program.device == target.device_name()
        assert program.xp is target.array_module()
        (result,) = execute(program, POINTS)
        np.testing.assert_array_equal(result.ravel(), np.sqrt(X) / 3 - X * X)


def test_the_cpu_silently_stands_in_for_a_gpu_that_is_absent(monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "needs CuPy" in CUDA.why_no_device()
    assert CUDA.scoring_target() == CPU
    assert not recwarn
    with pytest.raises(lab.LabError, match="needs CuPy"):
        CUDA.compile(lab.kernel(root).body)


class RoutineWithItsOwnProgram:
    def cuda_program(self, function):
        return ("compiled by the routine", function)


def test_a_routine_compiles_its_caller_for_a_gpu():
    builder = Builder()
    builder.ret(builder.call(RoutineWithItsOwnProgram(), builder.param("x", F64).value))
    function = builder.finish("caller", [I64])
    assert CUDA.compile(function) == ("compiled by the routine", function)


class SteadyProgram:
    """A program that takes a fixed time for each point, and counts its runs."""

    xp = np
    device = "steady"

    def __init__(self, nanoseconds):
        self.function = lab.kernel(root).body
        self.nanoseconds = nanoseconds
        self.runs = 0

    def seconds(self, points, results):
        self.runs += 1
        return points.count * self.nanoseconds / 1e9


@pytest.mark.parametrize(("target", "times_baseline_again"), [(CPU, True), (CUDA, False)], ids=str)
def test_a_timer_reports_the_baseline_first(target, times_baseline_again, monkeypatch):
    monkeypatch.setattr(timing, "STREAMED_ELEMENTS", 64)
    baseline = SteadyProgram(8)
    timer = target.timer(baseline, POINTS)
    assert [time.median for time in timer.time([SteadyProgram(2), SteadyProgram(4)])] == pytest.approx(
        [8, 2, 4]
    )
    runs = baseline.runs
    assert [time.median for time in timer.time([])] == pytest.approx([8])
    assert (baseline.runs > runs) == times_baseline_again


@dataclass(frozen=True)
class ImaginaryTarget(CpuTarget):
    name = "imaginary"

    def architecture(self):
        return "imaginary"

    def measure_prices(self, *, progress):
        names = [operator.cost_row for operator in OPERATORS.values()]
        return dict.fromkeys(COSTS.rows, 1.0) | {
            (name, t): 1.23456 for name in names for t in ("double", "float")
        }


def test_a_new_target_is_calibrated_once_with_the_callers_extra_rows(monkeypatch, tmp_path):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path))
    asked = []

    def extra_rows(xp, *, fma_price):
        asked.append((xp, fma_price))
        return {("product", "double"): 7.0}

    target = ImaginaryTarget()
    model = host_cost_model(target, extra_rows)
    assert model.rows["product", "double"] == 7
    assert model.header["native_arch"] == "imaginary"
    assert host_model_path(target).exists() and not host_model_path(CPU).exists()
    assert host_cost_model(target, extra_rows) == model
    assert asked == [(np, 1.23)]
    host_cost_model(target, extra_rows, again=True)
    assert len(asked) == 2
