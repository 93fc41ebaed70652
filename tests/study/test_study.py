import ctypes
import math
import pickle

import mpmath
import numpy as np
import pytest
import sympy
from support import (
    ROOT_INPUTS,
    as_written,
    assert_same_bits,
    c_library,
    compiled,
    explore,
    python_function,
    root,
    three_results,
)

import poseidon_lab as lab
from poseidon_lab.targets.cpu.jit import NativeModule

B = np.geomspace(10, 1e10, 50)


@pytest.fixture(scope="module")
def study():
    return explore(root, ROOT_INPUTS)


def test_the_main_job_with_this_machines_own_prices():
    study = lab.explore(lab.kernel(root), ROOT_INPUTS)
    choice = study.pick(tau=1e-7)
    with mpmath.workprec(300):
        exact = [float(-mpmath.mpf(b) / 2 + mpmath.sqrt(mpmath.mpf(b) ** 2 - 4) / 2) for b in B]
    np.testing.assert_allclose(choice.jit()(B, np.ones(50)), exact, rtol=1e-6)
    np.testing.assert_allclose(study.most_accurate().jit()(B, 1), exact, rtol=5e-16)
    assert choice.compare().summary()["mean"]["relative"] == pytest.approx(choice.error, rel=0.1)
    assert choice.error <= choice.error_interval[1] <= 1e-7
    assert study.baseline.bits > 30 > 1 > study.most_accurate().bits
    with pytest.warns(lab.LabWarning):
        assert study.pick(tau=1e-7, exportable=True).apply_rewrites.startswith("R")


def test_a_loop_a_branch_and_three_results():
    study, x = explore(three_results, {"x": (0.1, 10), "n": 20}), np.linspace(0.1, 10, 100)
    assert len(study.frontier) >= 3
    assert_same_bits(np.transpose(study.baseline.jit()(x, 20)), [three_results(a, 20) for a in x.tolist()])
    printed = python_function(study.most_accurate().source("python"), "three_results")
    assert_same_bits(np.transpose(study.most_accurate().jit()(x, 20)), [printed(a, 20) for a in x])


def test_the_frontier_is_ordered_and_holds_the_most_accurate(study):
    frame = study.frontier.to_frame()
    assert frame.predicted_cost.is_monotonic_increasing and frame.measured_error.is_monotonic_decreasing
    assert study.most_accurate() in study.frontier
    assert set(frame.evidence) == {"fresh"}


def test_every_point_prints_as_the_program_that_runs(study, tmp_path):
    b, prototype = np.r_[B, 1.0, 1e200], ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)
    for choice in study.frontier:
        expected, module = choice.jit()(b, 0.1), NativeModule(choice.source("llvm"), optimize=True)
        assert_same_bits(compiled(choice.source("fpcore"))(b, 0.1), expected)
        for printed in [
            python_function(choice.source("python"), "root"),
            prototype(("root", c_library(choice.source("c"), tmp_path))),
            prototype(ctypes.cast(module.function("root", 0), ctypes.c_void_p).value),
        ]:
            assert_same_bits([printed(x, 0.1) for x in b], expected)


def test_pick_meets_each_kind_of_target(study):
    assert study.pick(tau=1e-2).cost < study.pick(tau=1e-15).cost
    assert study.pick(max_ulp=4).max_ulp <= 4
    assert study.pick(budget=-0.3).cost <= 0.7
    assert study.pick(budget=100).error == min(choice.error for choice in study.frontier)
    assert study.pick(tau=1e-15, by="measured").error <= 1e-15


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"tau": 1e-30, "exportable": True}, r"No exportable choice.*best reached is tau=\d"),
        ({"budget": -0.999}, "best reached is budget=-0"),
        ({}, "needs a target"),
        ({"tau": math.nan}, "tau= must be"),
        ({"tau": 1, "by": "luck"}, "by= must be"),
    ],
)
def test_a_target_that_cannot_be_met(study, target, message):
    with pytest.raises(lab.LabError, match=message):
        study.pick(**target)


def test_picking_by_hand(study):
    table = study.candidates
    rewrite, other = table.index[table.unit == "R0"][0], table.index[table.unit == "R1"][0]
    assert (
        study.apply(rewrite)
        == study.apply([rewrite])
        == study.apply(table.loc[rewrite])
        == study.apply(table.loc[[rewrite]])
    )
    assert study.apply(rewrite).cost == pytest.approx(1 + table.cost_delta[rewrite])
    assert study.apply([]) == study.baseline
    with pytest.raises(lab.LabError, match="replace the same value"):
        study.apply([rewrite, other])
    with pytest.raises(lab.LabError, match="no row"):
        study.apply(len(table))


def test_timings_have_columns_of_their_own(study):
    frame = study.frontier.measure()
    assert (frame[["measured_ns", "measured_speedup"]] > 0).all(axis=None)
    assert study.baseline.time().device.startswith("CPU")


def test_the_same_question_gets_the_same_answer(study, monkeypatch, tmp_path):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path))
    assert explore(root, ROOT_INPUTS).candidates.name.equals(study.candidates.name)


def test_a_study_pickles(study):
    study.most_accurate().jit()
    copy = pickle.loads(pickle.dumps(study))
    assert_same_bits(copy.pick(tau=1e-7).jit()(B, 1), study.pick(tau=1e-7).jit()(B, 1))
    assert copy.candidates.equals(study.candidates)


def test_with_inputs_keeps_the_rest(study):
    frame = study.with_inputs(b=(10, 20)).baseline.compare().to_frame()
    assert frame.b.max() <= 20 and 9 < frame.k.max() <= 10


def test_with_inputs_replaces_keeps_or_drops_the_condition():
    def signs(study):
        frame = study.baseline.compare().to_frame()
        return set(np.sign(frame.x - frame.y))

    below = as_written(lambda x, y: x * y + x, {"x": (0, 1), "y": (0, 1)}, where=lambda x, y: x < y)
    assert signs(below.with_inputs(x=(0, 2))) == {-1}
    assert signs(below.with_inputs(where=lambda x, y: x > y)) == {1}
    assert signs(below.with_inputs(where=None)) == {-1, 1}
    with pytest.raises(lab.LabError, match="where= must be a function"):
        below.with_inputs(where=(0, 1))
    copy = pickle.loads(pickle.dumps(below))
    with pytest.raises(lab.LabError, match="pass where= again"):
        copy.with_inputs(x=(0, 2))
    assert signs(copy.with_inputs(x=(0, 2), where=lambda x, y: x < y)) == {-1}


def test_an_argument_called_where_takes_inputs():
    def least(study):
        return study.baseline.compare().to_frame()[["where", "x"]].min().round(1).tolist()

    study = as_written(
        lambda where, x: where * x + x, {"where": (0, 1), "x": (0, 1)}, where=lambda x: x > 0.5
    )
    assert least(study.with_inputs(where=(3, 4))) == [3, 0.5]
    assert least(study.with_inputs({"where": (3, 4)}, where=lambda where: where > 3.5)) == [3.5, 0]


def test_a_users_rewrite_competes_with_the_rest():
    study, (b, k) = explore(root, ROOT_INPUTS, enable_rewrites=False), sympy.symbols("b k")
    for rewrite in [
        "-2 * k / (b + sqrt(b * b - 4 * k))",
        lambda k, b: -2 * k / (b + math.sqrt(b * b - 4 * k)) if b > 0 else root(b, k),
        -2 * k / (b + sympy.sqrt(b**2 - 4 * k)),
    ]:
        assert study.add_rewrite(rewrite).bits < 1
    assert study.pick(tau=1e-15).candidates.kind.tolist() == ["user"]
    with pytest.warns(lab.LabWarning, match="not the same real function"):
        assert study.add_rewrite("-k / b", unit="R1").candidates.unit.tolist() == ["R1"]
    with pytest.raises(lab.LabError, match="uses c, but its inputs are b, k"):
        study.add_rewrite("b + c")


@pytest.mark.parametrize("kernel", [lambda x: x, lambda x: 2.5, lambda x: -x])
def test_a_kernel_with_nothing_to_improve(kernel):
    study = explore(kernel, {"x": (0, 1)})
    assert list(study.frontier) == [study.baseline] == [study.pick(tau=0)]
    assert study.candidates.empty and study.subgraphs.empty
