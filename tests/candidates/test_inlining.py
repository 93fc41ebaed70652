"""Rewrites that see through branches, helpers, casts, short loops and complex functions, held against mpmath."""

import cmath
import math

import mpmath as mp
import numpy as np
import pytest
import support
from support import assert_same_bits, c_library, python_function

import poseidon_lab as lab
from poseidon_lab.candidates.inlining.change import Inlining
from poseidon_lab.candidates.inlining.forms import simpler_forms
from poseidon_lab.frontends.partial.library.complex_functions.formulas import FORMULAS
from poseidon_lab.ir.expr import template, walk
from poseidon_lab.ir.types import F64
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.study import kinds

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")


@pytest.fixture(scope="module", autouse=True)
def only_this_kind():
    """The other kinds would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kinds, "KINDS", [kind for kind in kinds.KINDS if kind.change is Inlining])
        yield


def explore(kernel, inputs):
    """Without precision tuning, wide arithmetic is not tried either."""
    return support.explore(kernel, inputs, enable_pt=False)


def inlined(study):
    """Returns the most accurate choice of one candidate of this kind."""
    rows = study.candidates.index[study.candidates.kind == "inlined"]
    return min((study.apply([row]) for row in rows), key=lambda choice: choice.bits)


def ulps(got, exact):
    got = np.asarray(got)
    return metrics.ulps(got, np.array([float(each) for each in exact]).astype(got.dtype))


def sigmoid(z):
    if z >= 0:
        return 1 / (1 + math.exp(-z))
    e = math.exp(z)
    return e / (1 + e)


def log_sigmoid(z):
    return math.log(sigmoid(z))


def growth(rate, n: int):
    total = 1.0
    for _ in range(n):
        total *= 1 + rate
    return total - 1


@pytest.fixture(scope="module")
def growth_study():
    return explore(growth, {"rate": lab.log_uniform(1e-12, 1e-2), "n": 5})


@pytest.fixture(scope="module")
def compounded(growth_study):
    return inlined(growth_study)


RATES = np.geomspace(1e-12, 1e-2, 50)


def test_a_rewrite_sees_through_the_branches_of_a_helper():
    study = explore(log_sigmoid, {"z": (-50, 50)})
    z = np.linspace(-50, 50, 101)
    with mp.workprec(200):
        exact = [-mp.log1p(mp.exp(-mp.mpf(each))) for each in z]
    assert ulps(study.baseline.jit()(z), exact).max() > 1e9
    assert ulps(study.most_accurate().jit()(z), exact).max() <= 4


def test_a_short_loop_is_unrolled_for_its_trip_count(compounded):
    with mp.workprec(200):
        exact = [(1 + mp.mpf(rate)) ** 5 - 1 for rate in RATES]
    assert ulps(compounded.jit()(RATES, 5), exact).max() <= 2


def test_another_trip_count_runs_as_written(compounded):
    for n in (0, 4, 6):
        assert_same_bits(compounded.jit()(RATES, n), [growth(rate, n) for rate in RATES])
    assert np.isnan(compounded.jit()(math.nan, 5))


def test_it_is_printed_and_traced(compounded, tmp_path):
    printed = python_function(compounded.source("python"), "growth")
    for n in (4, 5):
        assert_same_bits([printed(rate, n) for rate in RATES], compounded.jit()(RATES, n))
    assert c_library(compounded.source("c"), tmp_path).growth
    assert len(compounded.trace().to_frame())
    assert "rewritten in binary64" in set(compounded.operations.precision)


def test_it_is_saved(growth_study, compounded, tmp_path):
    growth_study.save(tmp_path / "growth.study")
    again = lab.read_study(tmp_path / "growth.study").apply(list(compounded.rows))
    assert again.source("python").partition("\n")[2] == compounded.source("python").partition("\n")[2]


def test_a_kernel_that_loses_nothing_gets_no_such_candidate():
    study = explore(sigmoid, {"z": (-5, 5)})
    assert "inlined" not in set(study.candidates.kind)


@pytest.mark.parametrize("name", FORMULAS)
def test_the_formula_of_a_complex_function_is_that_function(name):
    columns = dict(zip("abcd", np.random.default_rng(0).uniform(-2, 2, (4, 20))))
    ufunc = getattr(np, name.removeprefix("numpy."))
    expected = ufunc(*[columns["a"] + 1j * columns["b"], columns["c"] + 1j * columns["d"]][: ufunc.nin])
    for formula, part in zip(FORMULAS[name], (expected.real, expected.imag)):
        np.testing.assert_allclose(exact_values(template(formula), columns, F64), part, rtol=1e-12)


def test_simpler_forms_are_the_same_function_and_one_cannot_overflow():
    re, im = "(* (cosh x) (cos y))", "(* (sinh x) (sin y))"
    expr = template(f"(/ (* {re} (sinh x)) (+ (* {re} {re}) (* {im} {im})))")
    columns = dict(zip("xy", np.random.default_rng(0).uniform(-3, 3, (2, 20))))
    forms = [form.expr for form in simpler_forms(expr)]
    for form in forms:
        assert_same_bits(exact_values(form, columns, F64), exact_values(expr, columns, F64))
    assert any("sinh" not in {node.op for node in walk(form)} for form in forms)


def exp_minus_one(z):
    return np.exp(z) - 1


def log_of_one_plus(z):
    return np.log1p(z)


def moebius(z):
    return (z + 1) / (z - 1) - 1


def root_near_one(z):
    return cmath.sqrt((1 + z) * (1 + z) - 1)


def reflection_loss(z):
    return 1 - abs((1 - z) / (1 + z))


def cotangent(z):
    return np.cos(z) / np.sin(z)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "exact", "lo", "hi"),
    [
        (exp_minus_one, mp.expm1, 1e-12, 0.1),
        (log_of_one_plus, mp.log1p, 1e-12, 0.1),
        (moebius, moebius, 1e3, 1e12),
        (root_near_one, lambda z: mp.sqrt(z * (z + 2)), 1e-12, 1e-3),
        (reflection_loss, reflection_loss, 1e-9, 1e-2),
        (cotangent, mp.cot, 1.0, 1500.0),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_complex_function_is_cured_by_its_parts(function, exact, lo, hi):
    points = np.exp(np.random.default_rng(0).uniform(math.log(lo), math.log(hi), (300, 2))) @ [1, 1j]
    study = explore(function, [lab.call(z) for z in points])
    cured = inlined(study).drop_in()
    got = np.array([cured(z) for z in points], complex)
    with mp.workprec(5000):
        expected = [mp.mpc(exact(mp.mpc(z))) for z in points]
    errors = [ulps(got.real, [w.real for w in expected]), ulps(got.imag, [w.imag for w in expected])]
    assert study.baseline.bits > 4
    assert np.log2(1 + np.array(errors)).mean() < 1


def cross_entropy(z, y):
    p = np.clip(1 / (1 + np.exp(-z)), 1e-7, 1 - 1e-7)
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


@pytest.mark.slow
def test_a_clamp_inside_a_reduction_is_seen_through_at_any_length():
    rng = np.random.default_rng(0)

    def drawn(length):
        return rng.uniform(-12, 12, length).astype(np.float32), rng.random(length, np.float32)

    cured = inlined(explore(cross_entropy, [lab.call(*drawn(50)) for _ in range(100)])).drop_in()
    z, y = drawn(7)
    z[0] = 11.9
    exact = cross_entropy(z.astype(float), y.astype(float))
    assert abs(cross_entropy(z, y) / exact - 1) > 1e-5
    assert abs(cured(z, y) / exact - 1) < 3e-7


def nearest_hit(ox, oy, r):
    gap = ox * ox - (ox * ox + oy * oy - r * r)
    if gap < 0:
        return -1.0
    return -ox - math.sqrt(gap)


def test_a_comparison_follows_the_rewritten_value():
    inputs = {"ox": (-1e8, -1e7), "oy": (-0.2, 0.2), "r": (0.1, 0.2)}
    study = explore(nearest_hit, inputs)
    ox, oy, r = np.random.default_rng(0).uniform(*np.transpose(list(inputs.values())), (500, 3)).T
    misses = np.abs(oy) > r
    assert ((study.baseline.jit()(ox, oy, r) == -1) != misses).mean() > 0.05
    np.testing.assert_array_equal(inlined(study).jit()(ox, oy, r) == -1, misses)
