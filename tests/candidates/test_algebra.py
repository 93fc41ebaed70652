"""The search's tools, each against exact arithmetic or brute force."""

import itertools
import random
from fractions import Fraction

import numpy as np
import pytest
import sympy

from poseidon_lab.candidates.algebra import egraph, regimes
from poseidon_lab.candidates.algebra.compensation import compensated
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.extraction import extract
from poseidon_lab.candidates.algebra.neatness import neatened
from poseidon_lab.candidates.algebra.pieces import cut
from poseidon_lab.candidates.algebra.polynomials import Ring, TooLarge
from poseidon_lab.candidates.algebra.scaling import rescaled
from poseidon_lab.candidates.algebra.series import Expansion
from poseidon_lab.frontends.formula import formula
from poseidon_lab.inputs.distributions import all_floats
from poseidon_lab.ir.expr import call, num, var
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import ulps
from poseidon_lab.targets.arrays import evaluate

COLUMNS = dict(zip("xy", np.random.default_rng(0).uniform(-2, 2, (2, 24))))


def parse(text):
    return fold(formula(text, "xy"))


def random_expr(rng, depth):
    if depth == 0:
        return rng.choice([var("x"), var("y"), var("x"), num(1), num(-1), num(2), num(0.25)])
    op = rng.choice(["add", "sub", "mul", "div", "add", "sub", "mul", "neg", "sqrt", "fabs", "exp", "fma"])
    return call(op, *(random_expr(rng, rng.randrange(depth)) for _ in range(OPERATORS[op].arity)))


def assert_same_function(got, expr):
    expected, found = exact_values(expr, COLUMNS, F64), exact_values(got, COLUMNS, F64)
    np.testing.assert_array_equal(
        found[~np.isnan(expected)], expected[~np.isnan(expected)], f"{expr} became {got}"
    )


def test_normal_forms_and_neatening_keep_the_real_function():
    rng, checked = random.Random(0), 0
    for expr in (random_expr(rng, 4) for _ in range(300)):
        assert_same_function(neatened(expr), expr)
        try:
            ring = Ring()
            assert_same_function(ring.expr(ring.poly(expr)), expr)
            assert_same_function(ring.quotient(*ring.over_one_denominator(ring.poly(expr))), expr)
            checked += 1
        except TooLarge:
            pass
    assert checked > 250


def test_whatever_is_extracted_is_the_same_real_function():
    rng, checked = random.Random(1), 0
    for expr in (fold(random_expr(rng, 3) + var("x") * random_expr(rng, 3)) for _ in range(12)):
        for found in extract(egraph.saturate(expr, {}, 1500), COLUMNS, F64, dict.fromkeys(OPERATORS, 0.1)):
            assert_same_function(found, expr)
            checked += 1
    assert checked > 50


def test_clumsy_forms_go():
    assert neatened(parse("1 / (1 / (x * 1)) + -(-2 * y) * -1")) is parse("x + -2 * y")


@pytest.mark.parametrize(
    ("text", "centre"),
    [
        ("(cos(x) - sin(x) / x) / x", 0),
        ("log(1 - x) / log(1 + x) + tanh(x) * erf(x)", 0),
        ("asin(x) * exp(x) - atanh(x) / cosh(x)", 0),
        ("(1 + x) ** (1 + x) + atan(x) * sqrt(x)", 2),
    ],
)
def test_series_match_sympy(text, centre):
    x, t = sympy.symbols("x t")
    expected = sympy.series(sympy.sympify(text).subs(x, centre + t), t, 0, 4).removeO()
    series = Expansion(var("x"), Fraction(centre), 1, 8).of(parse(text))
    got = {series.lead + i: float(c.get((), 0)) for i, c in enumerate(series.coefficients)}
    for power in range(4):
        assert got.get(power, 0) == pytest.approx(float(expected.coeff(t, power)), rel=1e-14)


def test_a_series_at_infinity_may_have_fractional_powers():
    series = Expansion(var("x"), None, 1, 4).of(parse("sqrt(x + 1) - sqrt(x)"))
    assert (series.lead, series.coefficients[:2]) == (0.5, ({(): 0.5}, {(): -0.125}))


@pytest.mark.parametrize("type_", [F64, F32])
@pytest.mark.parametrize(
    "text",
    [
        "x * y / (x * x + y * y)",
        "cbrt(x * x * y) / sqrt(sqrt(y * y))",
        "log(x * x * y * y + 2)",
        "sin(1 / (x * x + 1) / (y * y + 1)) * x * x",
    ],
)
def test_rescaling_is_accurate_over_all_floats(text, type_):
    rng, expr = np.random.default_rng(0), parse(text)
    columns = {name: all_floats().draw(rng, 500, type_) for name in "xy"}
    exact = exact_values(expr, columns, type_)
    errors = [
        ulps(evaluate(e, columns, type_), exact)[np.isfinite(exact)]
        for e in (rescaled(expr, type_, ()), expr)
    ]
    assert errors[0].max() <= 6 < 2**20 < errors[1].max()


@pytest.mark.parametrize(
    "text", ["x * y - y / 3 + x * x * x", "sqrt(x * x + y * y) - cbrt(x / y)", "(x + 0.1) / (y - x * pi)"]
)
def test_compensation_rounds_correctly(text):
    value, correction = compensated(expr := parse(text), F64)
    exact = exact_values(expr, COLUMNS, F64)
    assert (
        ulps(evaluate(value + correction, COLUMNS, F64), exact).max()
        == 0
        < ulps(evaluate(expr, COLUMNS, F64), exact).max()
    )


@pytest.mark.parametrize("seed", range(8))
def test_segments_match_brute_force_and_no_arm_is_tiny(seed):
    rng, least = np.random.default_rng(seed), regimes.MIN_POINTS_PER_ARM
    losses, penalties = rng.exponential(size=(3, 44)), np.full(3, 0.5)

    def total(cuts):
        return sum(part.sum(axis=1).min() + 0.5 for part in np.split(losses, cuts, axis=1))

    every = [
        cuts
        for n in (1, 2)
        for cuts in itertools.combinations(range(44), n)
        if min(np.diff([0, *cuts, 44])) >= least
    ]
    loss, cuts = regimes._segments(losses, np.arange(44.0), penalties, 3)
    assert tuple(cuts) in every
    assert loss == pytest.approx(total(cuts)) == min(map(total, every))


@pytest.mark.parametrize(
    ("lo", "hi", "simplest"), [(-3, 1e-9, 0), (0.123, 0.87, 0.3), (-1e9, -1e5, -1e7), (1.51, 1.53, 1.52)]
)
def test_thresholds_have_few_digits(lo, hi, simplest):
    assert regimes.simplest_between(lo, hi) == simplest


def test_a_term_that_outputs_share_is_a_piece_of_its_own():
    shared = parse("sqrt(x + 1) - sqrt(x)")
    outputs = [shared * var("y"), shared + 2]
    assert cut(outputs) == [shared, *outputs]
