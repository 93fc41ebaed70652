"""Gamma and error functions that cancel, overflow or underflow, and logarithms of exponentials, against mpmath."""

import ctypes
import math

import mpmath
import numpy as np
import pytest
from support import as_written, assert_same_bits, c_library, explore, python_function

import poseidon_lab as lab
from poseidon_lab.candidates.algebra.special.erfcx import erfcx
from poseidon_lab.candidates.algebra.special.logarithms import Weighted, regrouped, total
from poseidon_lab.candidates.algebra.special.precision import fully_compensated, precisions
from poseidon_lab.candidates.algebra.special.sample import Sample
from poseidon_lab.candidates.algebra.special.stirling import in_stirling_form
from poseidon_lab.candidates.algebra.truncation import at_zero_and_infinity
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import template, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.reference.metrics import ulps
from poseidon_lab.targets.arrays import evaluate

special = pytest.importorskip("scipy.special")

MP = mpmath.MPContext()
MP.prec = 400
FEW_POINTS = pytest.mark.filterwarnings("ignore:The error rests on only", "ignore:The calls give only")
FORMATS = pytest.mark.parametrize("type_", [F64, F32], ids=str)


def exact(expr, columns):
    results = []
    for point in zip(*columns.values()):
        values = {var(name): MP.mpf(float(value)) for name, value in zip(columns, point)}
        for node in walk(expr, known=values):
            if node.op == "num":
                values[node] = MP.mpf(node.value.numerator) / node.value.denominator
            else:
                values[node] = OPERATORS[node.op].mp(MP, *(values[arg] for arg in node.args))
        results.append(values[expr])
    return results


def worst_ulps(rewrite, expr, columns, type_):
    expected = np.array([float(value) for value in exact(expr, columns)]).astype(type_.dtype)
    return ulps(evaluate(rewrite, columns, type_), expected).max()


def corrected(expr, precision):
    value, correction = fully_compensated(expr, precision)
    return value + correction


def spread(type_, **ranges):
    rng = np.random.default_rng(0)
    return {
        name: rng.permutation(np.geomspace(*ends, 60)).astype(type_.dtype) for name, ends in ranges.items()
    }


@FORMATS
def test_erfcx_holds_from_minus_a_half_to_infinity(type_):
    x = np.r_[np.linspace(-0.5, 12, 150), np.geomspace(12, 1e30, 50)].astype(type_.dtype)
    definition = template("(* (exp (* x x)) (erfc x))")
    plain, *compensated = precisions(type_)
    assert worst_ulps(erfcx(var("x"), plain), definition, {"x": x}, type_) <= 3
    for precision in compensated:
        assert worst_ulps(corrected(erfcx(var("x"), precision), precision), definition, {"x": x}, type_) <= 1


@FORMATS
@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("(log x)", (1e-30, 1e30)),
        ("(log1p x)", (1e-20, 1e20)),
        ("(log1p (- x))", (1e-20, 0.999)),
        ("(exp (- x))", (1e-9, 50)),
        ("(expm1 x)", (1e-20, 50)),
    ],
)
def test_a_spelled_out_function_has_the_bits_that_its_precision_says(text, ends, type_):
    columns = spread(type_, x=ends)
    columns["zero"] = np.zeros_like(columns["x"])
    expr = template(text) + var("zero")
    for precision in precisions(type_)[1:]:
        values, corrections = (evaluate(part, columns, type_) for part in fully_compensated(expr, precision))
        for value, correction, right in zip(values.tolist(), corrections.tolist(), exact(expr, columns)):
            # The reduction of exp loses as many bits as the operand's whole part has.
            assert abs(MP.mpf(value) + correction - right) < abs(right) * 2.0 ** (4 - precision.bits)


def test_logarithms_that_share_a_weight_become_one():
    a, b = var("a"), var("b")
    columns = spread(F64, a=(1e6, 1e18), b=(1, 1e3))
    terms = [Weighted(a, a), Weighted(b, b), Weighted(-(a + b), a + b)]
    merged = total(regrouped(terms, [], Sample(columns, F64)))
    assert "log1p(b / a)" in to_infix(merged)
    entropy = template("(- (+ (* a (log a)) (* b (log b))) (* (+ a b) (log (+ a b))))")
    assert worst_ulps(merged, entropy, columns, F64) <= 2


@FORMATS
@pytest.mark.parametrize(
    ("text", "ranges"),
    [
        ("(- (+ (lgamma a) (lgamma b)) (lgamma (+ a b)))", {"a": (2, 1e12), "b": (1, 1e9)}),
        ("(- (lgamma (+ x h)) (lgamma x))", {"x": (2, 1e9), "h": (1e-18, 100)}),
        ("(- (lgamma (+ x h)) (lgamma x))", {"x": (1e-3, 0.5), "h": (1e-18, 1e-2)}),
        ("(- (lgamma (/ (+ n 1) 2)) (+ (lgamma (/ n 2)) (/ (log n) 2)))", {"n": (0.1, 1e12)}),
        ("(- (- (* k (log k)) k) (lgamma (+ k 1)))", {"k": (0.1, 1e12)}),
    ],
)
def test_stirlings_form_holds_at_small_large_and_close_operands(text, ranges, type_):
    expr = template(text)
    columns = spread(type_, **ranges)
    calls = [node for node in walk(expr) if node.op == "lgamma"]
    precision = precisions(type_)[-1]
    rewrite = in_stirling_form(
        expr, calls, Sample(columns, type_), precision, lambda e: corrected(e, precision)
    )
    assert worst_ulps(rewrite, expr, columns, type_) <= 1


@pytest.mark.parametrize(
    "text",
    [
        "(lgamma (+ 1 x))",
        "(- (tgamma (+ 1 (* 2 x))) (pow (tgamma (+ 1 x)) 2))",
        "(- (lgamma (+ 5/2 (* x x))) (lgamma 5/2))",
    ],
)
def test_the_gamma_functions_have_series_at_positive_numbers(text):
    expr = template(text)
    columns = spread(F64, x=(1e-20, 0.01))
    longest = at_zero_and_infinity(expr, var("x"), columns["x"])[-1]
    assert worst_ulps(longest.expr, expr, columns, F64) <= 2


# Each has a formula, its inputs, a point at which it has no right digit or few, and its true value there.
STATISTICS = {
    "log-beta": (
        "def f(a, b):\n    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)",
        {"a": lab.log_uniform(100, 1e20), "b": lab.log_uniform(1, 2e4)},
        [1e20, 3.0],
        MP.log(MP.beta(1e20, 3)),
    ),
    "poisson": (
        "def f(k, rate):\n    return rate**k * math.exp(-rate) / math.gamma(k + 1)",
        {"k": (100, 1000), "rate": (300, 600)},
        [500.0, 480.0],
        MP.mpf(480) ** 500 * MP.exp(-480) / MP.factorial(500),
    ),
    "log-cdf": (
        "def f(x):\n    return math.log((1 + math.erf(x / math.sqrt(2))) / 2)",
        {"x": (-100, 8)},
        [-90.0],
        MP.log(MP.ncdf(-90)),
    ),
    "mean excess": (
        "def f(x):\n    return math.exp(-x * x / 2) * math.sqrt(2 / math.pi) / math.erfc(x / math.sqrt(2)) - x",
        {"x": lab.log_uniform(0.1, 1e6)},
        [1e5],
        MP.npdf(10**5) / MP.ncdf(-(10**5)) - 10**5,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STATISTICS)
def test_formulas_of_statistics_are_cured_in_each_language(name, tmp_path):
    source, inputs, point, right = STATISTICS[name]
    best = explore(source, inputs).most_accurate()
    assert best.bits < 0.5
    result = best.jit()(*point)
    assert ulps(np.array([result]), np.array([float(right)])) <= 2
    assert_same_bits(python_function(best.source("python"), "f")(*point), result)
    in_c = c_library(best.source("c"), tmp_path).f
    in_c.restype = ctypes.c_double
    assert_same_bits(in_c(*map(ctypes.c_double, point)), result)


@pytest.mark.slow
def test_the_simplest_cure_of_a_sum_of_lgamma_is_plain_and_tests_the_operands():
    source, inputs, _, _ = STATISTICS["log-beta"]
    simplest = explore(source, inputs).most_accurate(simplest=True)
    assert simplest.size < 150
    a, b = np.array([1e20, 3e5, 150.0]), np.array([3.0, 1e4, 11.0])
    right = [float(MP.log(MP.beta(*point))) for point in zip(a, b)]
    assert ulps(simplest.jit()(a, b), np.array(right)).max() <= 4


def cross_entropy(z, label):
    p = 1 / (1 + np.exp(-z))
    return -label * np.log(p) - (1 - label) * np.log(1 - p)


def half_angle(squared_sine, cosine):
    return np.arccos(cosine / np.sqrt(squared_sine + cosine * cosine))


@pytest.mark.parametrize(
    ("function", "ranges"),
    [(cross_entropy, [(-120, 120), (0, 1)]), (half_angle, [(0, 1e-6), (0.8, 1)])],
    ids=["softplus", "atan2"],
)
def test_binary32_has_a_short_cure_of_its_own(function, ranges):
    rng = np.random.default_rng(0)
    call = lab.call(*(rng.uniform(*ends, 300).astype(np.float32) for ends in ranges))
    study = explore(function, call, enable_pt=False, enable_approximations=False)
    names = study.candidates.name
    short = study.candidates.index[~names.str.contains("binary64") & (names.str.len() < 200)]
    assert min(study.apply([row]).bits for row in short) < 1 < 8 < study.baseline.bits


def log_beta_of_arrays(a, b):
    return special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)


@pytest.mark.slow
@FEW_POINTS
def test_scipys_functions_are_searched_in_binary32():
    study = explore(log_beta_of_arrays, lab.call(**spread(F32, a=(10, 1e8), b=(1, 100))))
    assert study.most_accurate().bits < 0.5 < 5 < study.baseline.bits


def running_log_sum(x):
    total = x[0]
    for i in range(1, len(x)):
        total = np.log(np.exp(total) + np.exp(x[i]))
    return total


@pytest.mark.slow
@FEW_POINTS
def test_the_body_of_a_loop_is_taken_to_the_log_domain():
    x = np.random.default_rng(0).uniform(-2000, 2000, (40, 12))
    cured = explore(running_log_sum, [lab.call(row) for row in x]).most_accurate().drop_in()
    np.testing.assert_allclose([cured(row) for row in x], np.logaddexp.reduce(x, axis=1), rtol=1e-15)


@FEW_POINTS
def test_other_libraries_may_differ_near_a_zero_of_lgamma_and_where_erfc_is_subnormal():
    def step_of_lgamma(a, b):
        return math.lgamma(a) - math.lgamma(b)

    a, b = 1.9894601652236932, 1.9894601743341116
    study = as_written(step_of_lgamma, lab.call(a, b))
    assert study.baseline.jit()(a, b) == pytest.approx(step_of_lgamma(a, b), rel=1e-6)

    def log_erfc(x):
        return np.log(special.erfc(x))

    study = as_written(log_erfc, lab.call(np.array([1.0, 26.8])))
    assert study.baseline.jit()(26.8) == pytest.approx(float(MP.log(MP.erfc(26.8))))
