"""Fits, routines and the analysis behind them, against mpmath and theory; then approximations end to end."""

import math
import re
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from support import COSTS, c_code, explore

import poseidon_lab as lab
from poseidon_lab.candidates.fitting.estimates import reciprocals
from poseidon_lab.candidates.fitting.fits import X, fits_of
from poseidon_lab.candidates.fitting.minimax import lawson, monomial_coefficients
from poseidon_lab.candidates.fitting.node_statistics import path_conditions
from poseidon_lab.candidates.fitting.quotients import merged_divisions
from poseidon_lab.candidates.fitting.regrouping import regrouped
from poseidon_lab.candidates.fitting.routines import inline_routine, limits
from poseidon_lab.candidates.fitting.routines.builder import RoutineBuilder
from poseidon_lab.candidates.fitting.spans import EVERYWHERE, image, range_tests, widened
from poseidon_lab.candidates.fitting.strength_reduction import fused, with_products, with_reciprocals
from poseidon_lab.ir.expr import call, size, stamped, template, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.arrays import evaluate

CALLS = [name for name, row in OPERATORS.items() if row.is_libm_call]
EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "pow": mpmath.power,
    "lgamma": mpmath.loggamma,
    "tgamma": mpmath.gamma,
    "fdim": lambda x, y: max(x - y, 0),
    "fmod": lambda x, y: x - int(x / y) * y,
    "remainder": lambda x, y: x - mpmath.nint(x / y) * y,
}


@pytest.mark.parametrize(("type_", "tolerance"), [(F64, 0.0), (F64, 1e-8), (F32, 0.0)])
@pytest.mark.parametrize("op", CALLS)
def test_each_routine_is_near_mpmath(op, type_, tolerance):
    rng = np.random.default_rng(0)
    arity = OPERATORS[op].arity
    spans = [(max(lo, -8), min(hi, 8)) for lo, hi in limits(op, type_)[:arity]]
    columns = {name: rng.uniform(*span, 60).astype(type_.dtype) for name, span in zip("xy", spans)}
    with mpmath.workprec(120):
        function = EXACT.get(op) or getattr(mpmath, op)
        rows = zip(*(column.tolist() for column in columns.values()))
        exact = np.array([float(function(*map(mpmath.mpf, row))) for row in rows])
    for careful in (True, False):
        builder = RoutineBuilder(type_, tolerance, careful=careful, cost=size)
        expr = inline_routine(builder, op, [var(name, type_) for name in columns], spans)
        got = evaluate(stamped([expr], type_)[0], columns, type_)
        errors = np.abs(got - exact) / np.maximum(np.abs(exact), 1 if op == "lgamma" else 1e-30)
        # The gamma functions go through a logarithm, which costs digits.
        slack = 64 if "gamma" in op else 8
        assert np.median(errors) < 3 * tolerance + slack * type_.format.unit_roundoff
        assert errors.max() < 30 * (3 * tolerance + slack * type_.format.unit_roundoff)


def test_a_fit_is_as_good_as_chebyshevs_of_its_size():
    x = np.linspace(-1, 1, 2001)
    fits = [fit for fit in fits_of(call("exp", X), -1.0, 1.0, F64) if fit.how.endswith(" terms")]
    assert len(fits) > 5 and min(fit.error for fit in fits) < 3e-16
    for fit in fits:
        peer = np.polynomial.Chebyshev.interpolate(np.exp, int(fit.how.split()[0]) - 1)(x)
        fit_error, peer_error = (
            np.abs(y / np.exp(x) - 1).max() for y in (evaluate(fit.expr, {X.value: x}, F64), peer)
        )
        assert fit_error < 2 * peer_error + 1e-15


def test_lawson_comes_near_the_known_minimax_error():
    # The best line to exp on [-1, 1] has the slope sinh(1), and an error in closed form.
    slope = math.sinh(1)
    least_error = (math.cosh(1) - slope + slope * math.log(slope)) / 2
    x = chebyshev.chebpts1(128)
    fit = lawson(chebyshev.chebvander(x, 1), np.exp(x), np.full(128, 0.01), denominator_degree=0)
    assert 0.99 < fit.error / (0.01 * least_error) < 1.15


def test_lawson_recovers_a_rational():
    x = chebyshev.chebpts1(64)
    fit = lawson(chebyshev.chebvander(x, 1), (2 + x) / (1 + x / 4), np.ones(64), denominator_degree=1)
    assert [*fit.numerator, *fit.denominator] == pytest.approx([2, 1, 1, 0.25])


@settings(max_examples=20)
@given(st.lists(st.integers(-9, 9), min_size=1, max_size=7), st.integers(-4, 4), st.sampled_from([1, 2, 4]))
def test_the_change_of_basis_matches_numpy(coefficients, lo, width):
    series = np.polynomial.Chebyshev(coefficients, domain=[lo, lo + width])
    monomials = monomial_coefficients(np.array(coefficients, float), lo, lo + width)
    for x in range(lo, lo + 8):
        assert sum(c * x**power for power, c in enumerate(monomials)) == Fraction(series(x))


def test_a_fit_keeps_a_zero_at_the_origin():
    tiny = {X.value: np.array([-1e-200, 0.0, 1e-30])}
    sine_fits = fits_of(call("sin", X), -1.0, 1.0, F64)
    assert sine_fits
    for fit in sine_fits:
        np.testing.assert_array_equal(evaluate(fit.expr, tiny, F64), tiny[X.value])


@pytest.mark.parametrize("type_", [F32, F64])
@pytest.mark.parametrize(
    ("op", "lo", "hi", "zero"),
    [("sin", 3.0, 4.0, math.pi), ("cos", -2.0, 2.0, -math.pi / 2), ("log", 0.6, 1.7, 1)],
)
def test_a_fit_keeps_its_digits_next_to_any_zero(op, lo, hi, zero, type_):
    x = (zero + np.array([-1e-3, -1e-6, 3e-7, 1e-4])).astype(type_.dtype)
    exact = np.array([float(getattr(mpmath, op)(value)) for value in x.tolist()])
    best = min(fits_of(call(op, X), lo, hi, type_), key=lambda fit: fit.error)
    errors = np.abs(evaluate(best.expr, {X.value: x}, type_) / exact - 1)
    assert errors.max() < 8 * type_.format.unit_roundoff


def test_there_is_no_fit_across_a_pole_or_many_zeros():
    assert fits_of(call("tan", X), 1.0, 2.0, F64) == []
    assert fits_of(call("sin", X), 1.0, 20.0, F64) == []


def test_a_fit_near_a_singularity_keeps_the_digits_of_binary32():
    best = min(fits_of(call("cbrt", X), 1.0, 100.0, F32), key=lambda fit: fit.error)
    x = np.geomspace(1, 100, 200).astype(np.float32)
    assert np.abs(evaluate(best.expr, {X.value: x}, F32) / np.cbrt(x, dtype=float) - 1).max() < 1e-6


SPANS = st.lists(st.integers(-40, 40).map(lambda n: n / 4), min_size=2, max_size=2).map(sorted)


@settings(max_examples=100)
@given(
    st.sampled_from(["add", "sub", "mul", "div", "hypot", "sin", "cos", "cosh", "exp", "sqrt"]), SPANS, SPANS
)
def test_an_image_holds_every_result(op, first, second):
    spans = [first, second][: OPERATORS[op].arity]
    node = call(op, *map(var, "xy"[: len(spans)]))
    rng = np.random.default_rng(0)
    results = evaluate(node, {name: rng.uniform(*span, 50) for name, span in zip("xy", spans)}, F64)
    with np.errstate(all="ignore"):
        lo, hi = image(node, spans)
    assert not ((results < lo) | (results > hi)).any()


@pytest.mark.parametrize(
    ("formula", "spans", "point"),
    [
        ("(pow x y)", [(-2, -1), (2, 4)], {"x": -2.0, "y": 3.0}),
        ("(pow x x)", [(0.1, 1)] * 2, {"x": 0.37}),
        ("(fma x x x)", [(-1, 0)] * 3, {"x": -0.5}),
    ],
)
def test_an_image_holds_an_extreme_between_the_ends(formula, spans, point):
    node = template(formula)
    (value,) = evaluate(node, {name: np.array([x]) for name, x in point.items()}, F64)
    lo, hi = image(node, spans)
    assert lo <= value <= hi


def test_the_image_of_a_square_is_not_negative():
    assert image(template("(* x x)"), [(-1, 2)] * 2)[0] == 0
    assert image(template("(fma x x y)"), [(-1, 2), (-1, 2), (0, 1)])[0] == 0


def test_a_widened_span_does_not_cross_zero():
    assert widened((1.0, 33.0), 1 / 4) == (1 / 16, 41.0)
    assert widened((-1.0, 3.0), 1 / 4) == (-2.0, 4.0)


def test_only_an_end_that_may_be_passed_is_tested():
    def meanings(required, known):
        return list(range_tests(var("x", F64), var("x"), required, known).values())

    assert meanings((-2, 2), EVERYWHERE) == [template("(<= (fabs x) 2)")]
    assert meanings((-2, 2), (0, 9)) == [template("(<= x 2)")]
    assert meanings((-2, 2), (0, 1)) == []


def test_a_node_has_a_path_condition_only_if_a_branch_can_skip_it():
    conditions = path_conditions(template("(if (< x 0) (exp y) (log x))"))
    assert conditions[template("(log x)")] is template("(not (< x 0))")
    assert conditions[var("y")] is template("(< x 0)")
    assert conditions[var("x")] is None


@pytest.mark.parametrize("of_root", [False, True])
def test_each_newton_step_doubles_the_digits(of_root):
    x = np.geomspace(1e-3, 1e3, 50)
    exact = x**-0.5 if of_root else 1 / x
    steps = reciprocals(var("x", F64), (1e-3, 1e3), of_root=of_root, on_gpu=False)
    for step, bound in zip(steps, (2e-7, 1e-13, 5e-16), strict=True):
        assert np.abs(evaluate(step.expr, {"x": x}, F64) / exact - 1).max() < bound


def test_powers_and_repeated_divisions_become_products():
    assert with_products(template("(pow x -2.5)")) is template("(/ 1 (* (sqrt x) (* x x)))")
    (inverted,) = with_reciprocals([template("(+ (+ (/ a d) (/ b d)) (/ (/ a c) 4))")])
    assert inverted is template("(+ (+ (* a (/ 1 d)) (* b (/ 1 d))) (* (/ a c) 1/4))")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(- (* a b) c)", "(fma a b (- c))"),
        ("(- c (* a b))", "(fma (- a) b c)"),
        ("(- (* a b) (* a b))", "(- (* a b) (* a b))"),
        ("(/ (+ (* a b) c) (* a b))", "(/ (+ (* a b) c) (* a b))"),
    ],
)
def test_a_product_is_fused_only_if_nothing_else_needs_it_rounded(text, expected):
    assert fused([template(text)], [])[template(text)] is template(expected)


def divisions(expr):
    return sum(node.op == "div" for node in walk(expr))


def assert_same_values(first, second):
    columns = dict(zip("abcd", np.random.default_rng(0).uniform(1, 2, (4, 50))))
    np.testing.assert_allclose(evaluate(first, columns, F64), evaluate(second, columns, F64), atol=1e-14)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("(* (/ a b) (/ c d))", 1),
        ("(- (/ 1 b) (/ c d))", 1),
        ("(+ (/ a b) (/ c b))", 1),
        ("(/ a (fma (- (/ b c)) d 9))", 1),
        ("(/ (/ (/ a b) c) (/ 1 d))", 1),
        ("(/ (sqrt (/ a b)) c)", 2),
        ("(+ (/ (/ a b) c) (sqrt (/ a b)))", 2),
    ],
)
def test_divisions_that_meet_are_merged(text, count):
    (expr,) = stamped([template(text)], F64)
    merged = merged_divisions([expr]).nodes[expr]
    assert divisions(merged) == count
    assert_same_values(merged, expr)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(/ (* (* a 3) (erfc b)) (* (* b b) 2))", "(* a (/ (* 3/2 (erfc b)) (* b b)))"),
        ("(/ (- a) (* (exp b) 4))", "(/ a (* -4 (exp b)))"),
        ("(* (* (- a) b) (sin a))", "(- (* (* a (sin a)) b))"),
    ],
)
def test_the_factors_of_one_variable_are_brought_together(text, expected):
    assert regrouped([template(text)]) == [template(expected)]
    assert_same_values(template(text), template(expected))


def test_a_power_whose_exponent_binary32_rounds_has_an_accurate_narrow_variant():
    study = explore(lambda x: x**1.11, {"x": (1e-7, 1)}, enable_pt=False)
    fits = study.candidates[study.candidates.kind == "approximation"]
    assert fits[fits.name.str.endswith("[binary32]")].measured_error.min() < 3e-7


def test_a_ladder_of_accuracies_is_guarded_and_free_of_calls():
    study = explore(lambda x: math.exp(x) * math.sin(x), {"x": (-1, 1)})
    choices = [study.pick(tau=tau) for tau in (1e-4, 1e-9, 1e-14)]
    assert choices[0].cost < choices[1].cost < choices[2].cost < 1
    for choice in choices:
        assert not re.search(r"\bexpf?\(", c_code(choice, guard=False))
        assert choice.jit()(9.0) == study.baseline.jit()(9.0)
    assert choices[1].jit(guard=False)(9.0) != pytest.approx(study.baseline.jit()(9.0), rel=1e-9)


def test_a_sine_and_a_cosine_share_their_reduction():
    study = explore(lambda x, y: y * math.sin(x) + math.cos(x), {"x": (-300, 300), "y": (1, 2)}, atol=1.0)
    assert c_code(study.pick(tau=1e-15), guard=False).count("rint(x") == 1


def test_a_gpu_model_brings_the_approximate_instructions():
    pytest.importorskip("cuda.bindings.nvrtc")
    from poseidon_lab.targets.cuda.runtime import compile_cuda

    costs = lab.CostModel(COSTS.rows, "gpu", {"native_arch": "sm_90"})
    inputs = {"x": (-20, 20), "y": (1, 1e4)}
    study = explore(lambda x, y: math.exp(x) / math.sqrt(y), inputs, target="cuda", cost_model=costs)
    quick = study.pick(tau=1e-5)
    assembly = compile_cuda(quick.source("cuda"), "sm_90")[1]
    assert "ex2.approx" in assembly and "rsqrt.approx" in assembly
    assert quick.jit("cpu")(3.0, 4.0) == pytest.approx(math.exp(3) / 2, rel=1e-5)


@pytest.mark.parametrize("condition", ["(< x y)", "(<= x y)"])
def test_an_approximation_keeps_the_precondition_that_its_rewrite_relies_on(condition):
    body = "(- (* (sqrt (* (- y x) (- y x))) (exp (+ x y))) (/ x y))"
    study = explore(f"(FPCore (x y) :pre (and (<= 1 x 2) (<= 1 y 2) {condition}) {body})", enable_pt=False)
    rows = study.candidates.index[study.candidates.name.str.contains("after a rewrite")]
    assert len(rows)
    for row in rows[::4]:
        assert study.apply([row]).jit()(1.75, 1.25) == pytest.approx(0.5 * math.exp(3) - 1.4, rel=1e-2)
