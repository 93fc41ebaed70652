"""The rewrites of reductions cure faulty kernels, and serve like any other choice."""

import inspect
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import reduction_kernels as kernels
from support import explore, loaded, python_function

import poseidon_lab as lab

# The other kinds of change are left out where a test is about this one, since that is several times quicker.
ALONE = {"enable_pt": False, "enable_approximations": False}
FAR = (1e6, 1e6 + 2)
HUGE = (1e200, 1e201)
FAULTS = {
    kernels.correlation: {"x": FAR, "y": FAR},
    kernels.weighted_variance: {"x": FAR, "w": (0, 1)},
    kernels.moments_of_positive: {"x": FAR},
    kernels.variance_of_every_other_backwards: {"x": FAR},
    kernels.third_moment: {"x": FAR},
    kernels.column_variances: {"m": FAR},
    kernels.covariance_matrix: {"m": FAR},
    kernels.standardised_rows: {"m": FAR},
    kernels.squared_distance: {"x": FAR, "y": FAR},
    kernels.log_sum_exp: {"x": (-2000, 2000)},
    kernels.softmax_of_columns: {"m": (-900, 900)},
    kernels.cross_entropy: {"x": (700, 900)},
    kernels.thermal_mean: {"x": (800, 805)},
    kernels.log_likelihood: {"x": (10, 20)},
    kernels.chance_of_any: {"x": (0, 1e-14)},
    kernels.norm: {"x": HUGE},
    kernels.cosine: {"x": HUGE, "y": (1e-200, 1e-199)},
    kernels.p_norm: {"x": HUGE, "w": (0, 1)},
}


def studied(function, ranges, length=12):
    rng = np.random.default_rng(0)
    names = inspect.signature(function).parameters
    shapes = {name: (length, 3) if name == "m" else length for name in names}
    calls = [lab.call(*(rng.uniform(*ranges[name], shapes[name]) for name in names)) for _ in range(24)]
    return explore(function, calls, **ALONE)


def rewrites_of(study):
    rows = study.candidates.query("kind == 'reduction'")
    return {name: study.apply([row]) for row, name in rows.name.items()}


def exact_variance(x):
    values = list(map(Fraction, x))
    return float(sum(v * v for v in values) / len(x) - (sum(values) / len(x)) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("function", FAULTS)
def test_a_rewrite_is_a_cure(function):
    study = studied(function, FAULTS[function])
    assert study.baseline.bits > 8
    assert min(choice.bits for choice in rewrites_of(study).values()) < 1


@pytest.fixture(scope="module")
def variance_study():
    return studied(kernels.variance, {"x": (1e9, 1e9 + 2)})


DATA = 1e9 + np.random.default_rng(1).uniform(0, 2, 50)


def test_the_cure_runs_at_another_size_and_in_printed_source(variance_study):
    choice = rewrites_of(variance_study)["data less their mean"]
    got = choice.drop_in()(DATA)
    assert got == pytest.approx(exact_variance(DATA), rel=1e-15)
    assert python_function(choice.source("python"), "variance")(DATA) == got


@pytest.mark.filterwarnings("ignore:The error rests on only")
def test_a_saved_study_keeps_the_cure(variance_study, tmp_path):
    before = variance_study.most_accurate()
    variance_study.save(tmp_path / "variance.study")
    for study in (lab.read_study(tmp_path / "variance.study"), pickle.loads(pickle.dumps(variance_study))):
        after = study.most_accurate()
        assert (after.bits, after.cost, after.source("c")) == (before.bits, before.cost, before.source("c"))


def test_the_cure_can_be_traced(variance_study):
    assert "total" in str(rewrites_of(variance_study)["data less their mean"].trace({"x": DATA[:12]}))


def test_a_second_pass_over_the_data_has_its_price(variance_study):
    choices = rewrites_of(variance_study)
    assert choices["data less their first element"].cost < choices["data less their mean"].cost


def test_an_element_without_weight_does_not_set_the_scale():
    study = studied(kernels.masked_log_sum_exp, {"x": (700, 900), "w": (0.5, 1.5)})
    cure = rewrites_of(study)["log domain"].drop_in()
    assert cure(np.array([-50.0, 700.0, -30.0]), np.array([0.0, 0.0, 1.0])) == pytest.approx(
        math.log(math.exp(-30) + math.exp(-50)), rel=1e-15
    )


@pytest.mark.slow
def test_long_sums_get_schemes_that_vectorise():
    def total(x):
        return x.sum()

    x = np.random.default_rng(0).uniform(0, 1, 200_000)
    choices = rewrites_of(explore(total, lab.call(x), **ALONE))
    exact = math.fsum(x)
    errors = {name: abs(choice.drop_in()(x) - exact) / math.ulp(exact) for name, choice in choices.items()}
    assert errors["blocked and compensated sums"] == 0
    assert errors["pairwise sums"] <= 1
    assert errors["blocked sums"] <= 8
    assert choices["blocked sums"].cost < 1


@pytest.mark.slow
def test_an_overflow_at_full_size_is_not_taken_for_no_error():
    x = np.random.default_rng(0).uniform(-700, 700, 100_000)
    x[77_777] = 720
    study = explore(kernels.log_sum_exp, lab.call(x), **ALONE)
    exact = 720 + math.log(math.fsum(np.exp(x - 720)))
    assert study.most_accurate().drop_in()(x) == pytest.approx(exact, rel=1e-15)


@pytest.mark.slow
def test_a_cure_is_not_blamed_for_what_double_double_loses_at_full_size():
    x = 1e8 + np.random.default_rng(0).normal(size=10**6)
    cure = rewrites_of(explore(kernels.variance, lab.call(x), **ALONE))["data less their mean, pairwise sums"]
    cure.confirm()
    centred = x - 1e8
    exact = math.fsum(centred**2) / len(x) - (math.fsum(centred) / len(x)) ** 2
    assert cure.drop_in()(x) == pytest.approx(exact, rel=1e-15)
    assert cure.error < 1e-15


C_KERNELS = {
    "an int": "double f(const double *x, int n) { double s = 0, q = 0; for (int i = 0; i < n; i++) "
    "{ s += x[i]; q += x[i] * x[i]; } return q / n - (s / n) * (s / n); }",
    "a size_t": "double f(const double *x, unsigned long n) { double s = 0, q = 0; if (n < 2) return 0; "
    "for (unsigned long i = 0; i < n; i++) { s += x[i]; q += x[i] * x[i]; } return (q - s * s / n) / n; }",
    "a pointer": "double f(const double *x, int n) { double s = 0, q = 0; for (const double *p = x; p < x + n; p++) "
    "{ s += *p; q += *p * *p; } return q / n - (s / n) * (s / n); }",
}


@pytest.mark.slow
@pytest.mark.parametrize("counter", C_KERNELS)
def test_a_loop_in_c_is_cured_although_clang_unrolls_it(counter, tmp_path):
    inputs = {"x": lab.uniform(1e9, 1e9 + 2, shape=30), "n": 30}
    study = explore(loaded(tmp_path, C_KERNELS[counter]), inputs, **ALONE)
    cure = rewrites_of(study)["data less their mean"].jit()
    assert cure(DATA, len(DATA)) == pytest.approx(exact_variance(DATA), rel=1e-15)


def test_a_file_that_has_changed_is_not_compiled_again(tmp_path):
    kernel = loaded(tmp_path, C_KERNELS["an int"])
    (tmp_path / "kernel.c").write_text(C_KERNELS["a size_t"])
    assert kernel.with_plain_loops is kernel.canonical
