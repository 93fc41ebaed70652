"""A choice adds no new failure, and decides as the baseline does."""

import ctypes
import math

import numpy as np
import pytest
from support import ROOT, as_written, assert_same_bits, c_code, c_library, explore, loaded, python_function

import poseidon_lab as lab
from poseidon_lab.candidates.guards.radii import without_roots
from poseidon_lab.ir import passes
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
FORMATS_ONLY = {
    "enable_rewrites": False,
    "formats": ["DoubleDouble", "FP16", "Expansion2"],
    "two_tier_step": 50,
}


def every_choice(study):
    """The frontier depends on prices, so each candidate is tried alone too."""
    alone = (study.apply([row]) for row in range(len(study._state.findings.candidates)))
    return list(dict.fromkeys([*study.frontier, *alone]))


def around(value, count=200):
    """The neighbouring floats, and points up to a millionth away."""
    steps = np.arange(-count, count + 1)
    return np.concatenate([value + steps * math.ulp(value), value * (1 + steps * 5e-9)])


def test_a_root_stays_a_number_and_not_below_zero():
    def kernel(x):
        return math.sqrt(1 - math.sin(x) * math.sin(x))

    for choice in every_choice(explore(kernel, {"x": (0, 3)})):
        got = choice.jit()(np.r_[around(math.pi / 2), 0, 1e-9])
        assert ((got >= 0) & (got <= 1)).all(), choice


def test_a_sign_that_is_evident_on_the_inputs_is_kept():
    def kernel(x):
        return x * (1 - math.cos(x - 1))

    for choice in explore(kernel, {"x": (0.5, 2)}).frontier:
        assert (choice.jit()(1 + np.linspace(-1e-3, 1e-3, 2001)) >= 0).all(), choice


def overflowing(x, y):
    return math.sqrt(x * x + 3 * y * y) / (1 + math.sqrt(x)) / math.sqrt(y)


def test_outside_its_range_a_narrow_format_gives_way_to_the_original(tmp_path):
    study = explore(overflowing, {"x": (1, 100), "y": (1, 100)}, **FORMATS_ONLY)
    x, y = np.array([1e25, 2.0, 1e-30, 1e150, np.inf]), np.array([2.0, 1e-50, 1e-30, 1e150, 1.0])
    expected = study.baseline.jit()(x, y)
    for choice in every_choice(study):
        np.testing.assert_allclose(choice.jit()(x, y), expected, rtol=1e-15, err_msg=repr(choice))
    narrow = study.apply("PT0_0")
    assert np.isinf(narrow.jit(guard=False)(1e25, 2.0))
    in_c = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(("overflowing", c_library(narrow.source("c"), tmp_path)))
    in_python = python_function(narrow.source("python"), "overflowing")
    in_fpcore = as_written(lab.kernel(narrow.source("fpcore")), {"x": (1, 2), "y": (1, 2)}).baseline.jit()
    for printed in (in_c, in_python, in_fpcore):
        assert_same_bits([printed(1e25, 2.0), printed(3.0, 7.0)], narrow.jit()([1e25, 3.0], [2.0, 7.0]))


def test_an_overflow_inside_the_range_is_paid_for():
    study = explore(overflowing, {"x": (1e25, 1e30), "y": (1, 2)}, enable_rewrites=False)
    narrow = study.apply("PT0_0")
    assert narrow.error == study.baseline.error and narrow.cost > 1


def test_double_double_passes_an_infinity_on_as_the_original_does():
    study = explore(lambda x, y: 1 / (1 + math.exp(x) * y), {"x": (0, 1), "y": (1, 2)}, **FORMATS_ONLY)
    for choice in every_choice(study):
        assert choice.jit()(1000.0, 1.5) == 0, choice


def fills(x, out):
    for i in range(len(x)):
        out[i] = math.sqrt(x[i] * x[i] + 1) / x[i]


def updates(x, out):
    for i in range(len(x)):
        out[i] = out[i] * 0.5 + math.sqrt(x[i] * x[i] + 1) / x[i]


@pytest.mark.parametrize("kernel", [fills, updates])
def test_arrays_are_guarded_and_updated_once(kernel):
    inputs = {"x": lab.uniform(1, 2, shape=4), "out": lab.inout(lab.uniform(1, 2, shape=4))}
    x, expected = np.array([1.5, 1e30, 1e-50, np.nan]), np.full(4, 1.25)
    kernel(x, expected)
    for choice in every_choice(explore(kernel, inputs, **FORMATS_ONLY)):
        np.testing.assert_allclose(
            choice.jit()(x, np.full(4, 1.25)), expected, rtol=5e-3, err_msg=repr(choice)
        )


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_each_thread_of_a_launch_is_guarded(target, request):
    if target == "cuda":
        request.getfixturevalue("simulated")
    inputs = {"bodies": lab.uniform(0, 1, shape=16), "out": lab.output(12), "n": 4, "softening": 0.01}
    study = explore(lab.load(ROOT / "data" / "nbody.cu"), inputs, launch=(2, 2), enable_rewrites=False)
    bodies = np.random.default_rng(0).uniform(0, 1, 16)
    narrow, baseline = study.apply("PT0_0").jit(target), study.baseline.jit(target)
    assert 1e-9 < np.abs(narrow(bodies, 4, 0.01) / baseline(bodies, 4, 0.01) - 1).max() < 1e-4
    assert_same_bits(narrow(bodies * 1e20, 4, 0.01), baseline(bodies * 1e20, 4, 0.01))


CLAMPS = [
    "double kernel(double x) { return (x < 0 ? 0 : x) * 0.3 + 0.1; }",
    "double kernel(double x) { return (0.5 < x ? 0.5 : x) * 0.3 + 0.1; }",
    "double kernel(double x) { return (x > 0 ? x : 0) * 0.3 + 0.1; }",
    "void kernel(double *x) { x[0] = (x[0] < 0 ? 0 : x[0]) * 0.3 + 0.1; }",
]


@pytest.mark.parametrize("source", CLAMPS)
def test_a_clamp_in_c_treats_nan_as_it_is_written(source, tmp_path):
    is_array = "*x" in source
    study = explore(loaded(tmp_path, source), {"x": lab.uniform(-1, 1, shape=1) if is_array else (-1, 1)})
    nan = np.array([math.nan])
    expected = study.baseline.jit()(nan)
    assert np.isnan(expected).all() != ("x > 0" in source)
    for choice in every_choice(study):
        np.testing.assert_allclose(choice.jit()(nan), expected, rtol=1e-6, err_msg=repr(choice))


def test_a_rewrite_that_drops_an_argument_still_passes_on_its_nan():
    study = explore(lambda x, y: (x + y * y) - x, {"x": (1, 1e6), "y": (1, 2)})
    assert study.most_accurate().bits < 0.1 < study.baseline.bits
    for choice in every_choice(study):
        assert np.isnan(choice.jit()(math.nan, 1.5)), choice


TABLE = np.array([1.0, 2.0, 3.0, 4.0, 5.0])


def index(x):
    return TABLE[int(4 * math.sin(x))] * math.exp(x)


def cut_off(x):
    r = math.sqrt(x * x + 2.25)
    return x * 1.5 + r if r < 2.5 else 0.0


def rounding(x):
    return (math.floor(x * x / 4) + 1) * math.exp(x) + (x * 0.7) % 1.4


def trip_count(x):
    total, steps = 0.0, 0.0
    while total < 1.0:
        total, steps = total + x / 20, steps + math.sqrt(x + total)
    return steps


def through_memory(x):
    held = np.zeros(2)
    for i in range(2):
        held[i] = x * x / 4 + i
    return held[1] * 3 if held[0] < 1 else -held[1]


def sign(x):
    return math.exp(x) * math.copysign(1.0, x * x - 4)


def stored_sign(x):
    held = np.zeros(2)
    for i in range(2):
        held[i] = x * x / 4 - 1 + i
    return math.exp(x) * math.copysign(1.0, held[0]) + held[1]


@pytest.mark.parametrize("kernel", [index, cut_off, rounding, trip_count, through_memory, sign, stored_sign])
def test_decisions_go_as_in_the_original(kernel):
    x = around(math.pi / 2 if kernel is index else 2.0)
    expected = [kernel(own) for own in x.tolist()]
    choices = every_choice(explore(kernel, {"x": (0.5, 3)}, two_tier_step=50))
    assert max(choice.error for choice in choices) > 1e-9
    for choice in choices:
        np.testing.assert_allclose(choice.jit()(x), expected, rtol=0.01, err_msg=repr(choice))


def test_a_value_that_is_also_compared_is_still_made_accurate():
    def kernel(x):
        gap = math.sqrt(x + 1) - math.sqrt(x)
        return gap if gap < 0.25 else 0.0

    assert explore(kernel, {"x": lab.log_uniform(1, 1e14)}).most_accurate().bits < 1


def test_a_minimum_needs_no_second_computation():
    study = explore(lambda x: min(math.exp(x) * x, 2.0), {"x": (0, 1)}, enable_rewrites=False)
    assert "exp(" not in c_code(study.apply("PT0_0")).partition("if (")[0]


def test_an_export_says_that_poseidon_may_decide_otherwise():
    choice = explore(cut_off, {"x": (0.5, 3)}, enable_rewrites=False).apply("PT0_0")
    with pytest.warns(lab.LabWarning, match="may go the other way"):
        _ = choice.apply_rewrites


@pytest.mark.parametrize("precision", ["binary64", "binary32"])
@pytest.mark.parametrize("test", ["r < {}", "r <= {}", "r > {}", "{} >= r", "{} < r"])
def test_a_root_is_compared_through_its_square(test, precision):
    real = np.dtype(f"float{precision[-2:]}").type
    for limit in np.random.default_rng(0).uniform(0.1, 9, 6).tolist():
        text = f"def kernel(s):\n r = np.sqrt(s)\n return 1.0 if {test.format(limit)} else 0.0"
        function = lab.kernel(text, precision=precision).body
        compared = {i.value for i in function.instructions() if i.op in ("lt", "le", "gt", "ge")}
        squared = passes.tidy(without_roots(function, compared))
        assert "sqrt" not in [instr.op for instr in squared.instructions()]
        square = real(limit) * real(limit)
        s = np.r_[square + np.arange(-9, 10) * np.spacing(square), -1, -0.0, np.nan, np.inf].astype(real)
        assert_same_bits(*(CompiledKernel(CpuProgram(own, False), {})(s) for own in (squared, function)))


def test_a_narrow_sum_is_not_used_for_far_more_terms():
    def kernel(x, n):
        total = 0.0
        for i in range(n):
            total += math.sqrt(x + i) * x
        return total

    study = explore(kernel, {"x": (1, 2), "n": (1, 10)}, enable_rewrites=False)
    narrow, baseline = study.apply("PT0_0").jit(), study.baseline.jit()
    assert narrow(1.3, 100) != baseline(1.3, 100) and narrow(1.3, 10**6) == baseline(1.3, 10**6)


def test_a_typed_rewrite_that_rounds_in_its_own_way_gives_a_warning():
    study = as_written(lambda x: math.sqrt(x) * (math.floor(x * 10) / 10 + 1), {"x": (0.1, 2)})
    with pytest.warns(lab.LabWarning, match="may round the other way"):
        study.add_rewrite("sqrt(x) * (1 - ceil(-x * 10) / 10)")
