"""Every stage of a study, on kernels that come from NumPy code."""

import ctypes
import math

import numpy as np
import pytest
from support import as_written, assert_same_bits, c_library, explore, python_function

import poseidon_lab as lab
from poseidon_lab.targets.cuda import staged

pytestmark = [
    pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def random(*shape):
    return np.random.default_rng(0).uniform(1, 2, shape)


def shares_of_gaps(a):
    gaps = np.sqrt(a + 1) - np.sqrt(a)
    return gaps / gaps.sum(axis=0)


def diffuse(u, rate, steps):
    peaks = np.empty(steps)
    for step in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
        peaks[step] = u[1:-1].max()
    return peaks


def test_a_trace_names_the_line_and_the_element():
    traced = as_written(shares_of_gaps, lab.call(1e12 * random(3, 5))).baseline.trace(output="result[2, 3]")
    assert traced.output == "result[2, 3]"
    assert traced.explanation.startswith("Cancellation")
    assert f"on line {shares_of_gaps.__code__.co_firstlineno + 1}," in traced.explanation
    assert traced.point == "a=<array of shape (3, 5)>"


@pytest.mark.slow
def test_a_stored_pick_mends_an_array_kernel_in_each_language(tmp_path):
    study = explore(shares_of_gaps, lab.call(1e12 * random(3, 5)), enable_pt=False)
    study.save(tmp_path / "gaps.study")
    choice = lab.read_study(tmp_path / "gaps.study").most_accurate()
    a = 1e12 * random(6, 4)
    gaps = 1 / (np.sqrt(a + 1) + np.sqrt(a))
    got = choice.jit()(a)
    np.testing.assert_allclose(got, gaps / gaps.sum(axis=0), rtol=1e-14)

    from_python = np.empty_like(a)
    python_function(choice.source("python"), "shares_of_gaps")(a, from_python)
    assert_same_bits(from_python, got)
    from_c = np.empty_like(a)
    extents = [ctypes.c_int64(extent) for extent in a.shape]
    c_library(choice.source("c"), tmp_path).shares_of_gaps(a.ctypes, *extents, from_c.ctypes, *extents)
    assert_same_bits(from_c, got)


def test_an_empty_result_has_no_weight():
    def sums(a):
        return np.cumsum(a / 3)

    def with_empty(a):
        return 2 * a[:0], np.cumsum(a / 3)

    expected = as_written(sums, lab.call(random(9))).baseline.error
    assert as_written(with_empty, lab.call(random(9))).baseline.error == expected > 0
    with pytest.raises(lab.LabError, match="empty arrays .* nothing to measure"):
        as_written(half_differences, lab.call(random(1)))


def half_differences(u):
    return 0.5 * np.diff(u)


def test_numbers_and_elements_have_different_labels():
    def summary(a):
        return a.sum(), a.mean(), a / 3

    baseline = as_written(summary, lab.call(random(5))).baseline
    assert "should be " + str(random(5).mean())[:3] in repr(baseline.trace(output="returned[1]"))
    assert "should be " + str(random(5)[1] / 3)[:3] in repr(baseline.trace(output="result[1]"))


@pytest.mark.slow
def test_a_time_loop_with_a_reduction_runs_in_stages(simulated, monkeypatch):
    monkeypatch.setattr(staged, "MIN_ELEMENTS", 16)
    baseline = as_written(diffuse, lab.call(random(7), 0.25, 2), target="cuda").baseline
    drop_in = baseline.drop_in()
    u = random(50)
    expected = u.copy()
    simulated.launches.clear()
    assert_same_bits(drop_in(u, 0.25, 3), diffuse(expected, 0.25, 3))
    assert_same_bits(u, expected)
    assert drop_in.fallbacks == 0
    sources = [launch.source for launch in simulated.launches]
    assert sum("lab_thread" in source and "lab_touch" not in source for source in sources) >= 3


def test_an_arm_that_a_loop_does_not_change_is_saved_only_once():
    def scale(a, t):
        for i in range(len(a)):
            a[i] = a[i] * math.cos(t)

    study = as_written(scale, {"a": lab.uniform(1, 2, shape=50), "t": (0, 1)})
    choice = study.add_rewrite("a_i * (cos(t) if t < 2 else sin(t + pi / 2))")
    assert choice.cost >= study.baseline.cost


def test_a_call_whose_result_holds_a_nan_is_explored_with_predicted_errors():
    def returns(prices):
        result = np.full_like(prices, np.nan)
        result[1:] = prices[1:] / prices[:-1] - 1
        return result

    prices = np.linspace(1, 2, 20)
    with pytest.warns(lab.LabWarning, match="errors are only predicted"):
        study = explore(returns, lab.call(prices), enable_rewrites=False)
    assert study.baseline.evidence == "predicted"
    np.testing.assert_array_equal(study.baseline.drop_in()(prices), returns(prices))
