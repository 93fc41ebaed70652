"""The search's tools, each against exact arithmetic, SymPy, mpmath or brute force."""

import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import COSTS

from poseidon_lab.candidates.algebra import egraph, polynomials, regimes, truncation
from poseidon_lab.candidates.algebra.cancellation import repairs
from poseidon_lab.candidates.algebra.compensation import compensated
from poseidon_lab.candidates.algebra.conditioning import condition_numbers, ill_conditioned
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.extraction import extract
from poseidon_lab.candidates.algebra.factoring import factored_quotient, factorize
from poseidon_lab.candidates.algebra.finalists import shortlist
from poseidon_lab.candidates.algebra.node_errors import least_by_class
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.pieces import cut
from poseidon_lab.candidates.algebra.polynomials import TooLarge
from poseidon_lab.candidates.algebra.population import Population
from poseidon_lab.candidates.algebra.powers import as_arithmetic
from poseidon_lab.candidates.algebra.probes import ProbeSampler
from poseidon_lab.candidates.algebra.problem import INTERRUPTED, OUT_OF_TIME, Outcome, Problem, Rewrite
from poseidon_lab.candidates.algebra.ring import Ring
from poseidon_lab.candidates.algebra.scaling import rescaled
from poseidon_lab.candidates.algebra.series import Expansion
from poseidon_lab.frontends.formula import formula
from poseidon_lab.inputs.distributions import all_floats
from poseidon_lab.ir.expr import call, num, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import ulps
from poseidon_lab.targets.arrays import evaluate

COLUMNS = dict(zip("xy", np.random.default_rng(0).uniform(-2, 2, (2, 24))))
LEAVES = [var("x"), var("y"), var("x"), num(1), num(-1), num(2), num(0.25)]
OPS = ["add", "sub", "mul", "div", "add", "sub", "mul", "neg", "sqrt", "fabs", "exp", "fma"]
EVEN_PRICES = dict.fromkeys(OPERATORS, 0.1)
SYMBOLS = sympy.symbols("x y")


def parse(text):
    return fold(formula(text, "xy"))


@st.composite
def expressions(draw, depth):
    if depth == 0:
        return draw(st.sampled_from(LEAVES))
    op = draw(st.sampled_from(OPS))
    depths = [draw(st.integers(0, depth - 1)) for _ in range(OPERATORS[op].arity)]
    return call(op, *(draw(expressions(operand_depth)) for operand_depth in depths))


def assert_same_function(got, expr, columns=COLUMNS):
    expected = exact_values(expr, columns, F64)
    defined = ~np.isnan(expected)
    np.testing.assert_array_equal(
        exact_values(got, columns, F64)[defined], expected[defined], f"{expr} became {got}"
    )


def worst_ulps(got, expr, columns):
    return ulps(evaluate(got, columns, F64), exact_values(expr, columns, F64)).max()


# Normal forms


@settings(max_examples=300)
@given(expressions(4))
def test_normal_forms_and_simplifying_keep_the_real_function(expr):
    assert_same_function(simplified(expr), expr)
    ring = Ring()
    try:
        poly = ring.poly(expr)
        factored = factored_quotient(ring, *ring.over_one_denominator(poly))
    except TooLarge:
        assume(False)
    assert_same_function(ring.expr(poly), expr)
    assert_same_function(factored, expr)


def test_clumsy_forms_go():
    assert simplified(parse("1 / (1 / (x * 1)) + -(-2 * y) * -1")) is parse("x + -2 * y")


@pytest.mark.parametrize(
    ("text", "normal_form"),
    [
        ("(sqrt(x + 1) + sqrt(x)) * (sqrt(x + 1) - sqrt(x))", "1"),
        ("exp(2 * x) * exp(-x) - exp(x)", "0"),
        ("sin(x + y) - sin(y + x)", "0"),
        ("hypot(x, y) ** 2 - y * y", "x * x"),
    ],
)
def test_atoms_cancel_by_their_relations(text, normal_form):
    ring = Ring()
    assert ring.expr(ring.poly(parse(text))) is parse(normal_form)


def as_sympy(poly):
    terms = []
    for monomial, coefficient in poly.items():
        terms.append(sympy.Rational(coefficient) * math.prod(SYMBOLS[atom] ** n for atom, n in monomial))
    return sympy.Poly(sum(terms), *SYMBOLS, domain="QQ")


MONOMIALS = st.sampled_from([(), ((0, 1),), ((1, 1),), ((0, 2),), ((0, 1), (1, 1))])
POLYS = st.dictionaries(MONOMIALS, st.sampled_from([-2, -1, 0.5, 1, 3]).map(Fraction), min_size=2, max_size=3)


@settings(max_examples=25)
@given(POLYS, POLYS)
def test_sums_products_and_factors_match_sympy(a, b):
    product = Ring().mul(a, b)
    assert as_sympy(polynomials.add(a, b)) == as_sympy(a) + as_sympy(b)
    assert as_sympy(product) == as_sympy(a) * as_sympy(b)
    _, factors = factorize(product)
    _, expected = as_sympy(product).factor_list()
    assert {as_sympy(base).monic(): n for base, n in factors} == {base.monic(): n for base, n in expected}


def test_a_power_that_would_have_too_many_terms_is_refused():
    with pytest.raises(TooLarge):
        Ring().poly(parse("(x + y + sin(x) + 1) ** 12"))


@pytest.mark.parametrize("text", ["x ** 5", "(x * x) ** -1.5", "fma(x, y, 2) ** 3"])
def test_small_powers_become_arithmetic(text):
    plain = as_arithmetic(parse(text))
    assert not {"pow", "fma"} & {node.op for node in walk(plain)}
    assert_same_function(plain, parse(text))


# E-graphs


@settings(max_examples=12)
@given(expressions(3), expressions(3))
def test_whatever_is_extracted_is_the_same_real_function(a, b):
    expr = fold(a + var("x") * b)
    graph = egraph.saturate(expr, {}, 1500)
    assume(graph is not None)
    extracted = extract(graph, COLUMNS, F64, EVEN_PRICES)
    assert extracted
    for term in extracted:
        assert_same_function(term, expr)


def test_extraction_finds_the_accurate_form_and_avoids_an_excluded_operator():
    graph = egraph.saturate(parse("exp(x) - 1"), {}, 500)
    tiny = {"x": np.geomspace(1e-12, 1e-6, 8)}
    assert next(iter(extract(graph, tiny, F64, EVEN_PRICES))) is parse("expm1(x)")
    for term in extract(graph, tiny, F64, EVEN_PRICES | {"expm1": math.inf}):
        assert "expm1" not in {node.op for node in walk(term)}


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=12))
def test_minima_by_class_match_a_loop(rows):
    table = np.array(sorted(rows, key=lambda row: row[0]))
    classes = table[:, 0]
    scores = table[:, 1:].astype(float)
    minima = least_by_class(scores, classes)
    assert minima.classes.tolist() == sorted(set(classes.tolist()))
    for eclass, least, best_rows in zip(*minima):
        members = np.flatnonzero(classes == eclass)
        assert least.tolist() == scores[members].min(axis=0).tolist()
        assert best_rows.tolist() == members[scores[members].argmin(axis=0)].tolist()


# Conditioning and repairs


@pytest.mark.parametrize("op", ["sin", "log", "exp", "acos", "sqrt", "erf"])
def test_condition_numbers_match_mpmath(op):
    function = getattr(mpmath, op)
    x = 0.99
    (got,) = condition_numbers(op, [np.array([x])], np.array([float(function(x))]), F64)
    assert got[0] == pytest.approx(float(abs(x * mpmath.diff(function, x) / function(x))), rel=1e-9)


def test_only_the_operation_that_cancels_is_blamed_and_only_where_it_does():
    gap = parse("sqrt(x + 1) - sqrt(x)")
    blamed = ill_conditioned(gap * gap, {"x": np.array([0.01, 1e10, 0.02, 1e12])}, F64)
    assert {node: rows.tolist() for node, rows in blamed.items()} == {gap: [1, 3]}


@pytest.mark.parametrize(
    ("text", "lo", "hi"),
    [
        ("sqrt(x + 1) - sqrt(x)", 1e8, 1e12),
        ("cbrt(x + 1) - cbrt(x)", 1e8, 1e12),
        ("1 / (x + 1) - 1 / x", 1e8, 1e12),
        ("exp(x) - cos(x)", 1e-12, 1e-8),
        ("log(x + 1) - log(x)", 1e8, 1e12),
    ],
)
def test_every_repair_is_equal_and_one_is_accurate(text, lo, hi):
    expr = parse(text)
    failing = {"x": np.geomspace(lo, hi, 7)}
    repaired = [step.expr for step in repairs(expr, failing, Ring())]
    for repair in repaired:
        assert_same_function(repair, expr, failing)
    assert (
        min(worst_ulps(repair, expr, failing) for repair in repaired) <= 8 < worst_ulps(expr, expr, failing)
    )


# Series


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


@pytest.mark.parametrize(
    "op", ["exp", "expm1", "log", "log1p", "log10", "cbrt", "tan", "sinh", "acos", "asinh", "atanh", "erfc"]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_each_functions_series_matches_mpmath(op, sign):
    series = Expansion(var("x"), Fraction(3, 8), sign, 4).of(call(op, var("x")))
    with mpmath.workprec(100):
        expected = mpmath.taylor(lambda t: getattr(mpmath, op)(0.375 + sign * t), 0, 3)
    got = [float(coefficient[()]) for coefficient in series.coefficients[:4]]
    assert got == pytest.approx(list(map(float, expected)), rel=1e-14)


def test_a_series_at_infinity_may_have_fractional_powers():
    series = Expansion(var("x"), None, 1, 4).of(parse("sqrt(x + 1) - sqrt(x)"))
    assert (series.lead, series.coefficients[:2]) == (0.5, ({(): 0.5}, {(): -0.125}))


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("(x - sin(x)) / (x * x)", -1e-2),
        ("sqrt(x + 1) - sqrt(x)", 1e3),
        ("cbrt(x + 1) - cbrt(x)", -1e3),
        ("sqrt(x * x + 1) + x", -1e3),
    ],
)
def test_truncations_converge_on_the_side_of_the_points(text, x):
    expr = parse(text)
    columns = {"x": np.array([x])}
    steps = truncation.at_zero_and_infinity(expr, var("x"), columns["x"])
    assert worst_ulps(steps[-1].expr, expr, columns) <= 4 < worst_ulps(steps[0].expr, expr, columns)


def test_a_series_is_centred_on_a_zero_near_the_failing_points():
    expr = parse("cos(x) - 0.5")
    failing = {"x": math.pi / 3 + np.array([1e-9, -1e-7])}
    longest = truncation.near_points(expr, var("x"), failing)[-1]
    assert worst_ulps(longest.expr, expr, failing) <= 4 < worst_ulps(expr, expr, failing)


def test_a_series_may_be_in_a_subexpression_that_holds_all_uses_of_a_variable():
    assert truncation.expansion_variables(parse("sin(x * y) / (x * y)")) == [*map(parse, ["x", "y", "x * y"])]


# Rescaling and compensation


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
    rng = np.random.default_rng(0)
    expr = parse(text)
    columns = {name: all_floats().draw(rng, 500, type_) for name in "xy"}
    exact = exact_values(expr, columns, type_)
    scaled_errors = ulps(evaluate(rescaled(expr, type_, ()), columns, type_), exact)
    plain_errors = ulps(evaluate(expr, columns, type_), exact)
    valid = np.isfinite(exact)
    assert scaled_errors[valid].max() <= 6 < 2**20 < plain_errors[valid].max()


@pytest.mark.parametrize(
    "text", ["exp(x) / cosh(x)", "sinh(-x) / expm1(x)", "erfc(x / 32) * exp(x * x / 1024)"]
)
def test_rescaling_follows_functions_past_the_end_of_the_format(text):
    expr = parse(text)
    columns = {"x": np.array([1000.0, 2048.0])}
    assert not np.isfinite(evaluate(expr, columns, F64)).any()
    assert worst_ulps(rescaled(expr, F64, ()), expr, columns) <= 6


@pytest.mark.parametrize(
    "text", ["x * y - y / 3 + x * x * x", "sqrt(x * x + y * y) - cbrt(x / y)", "(x + 0.1) / (y - x * pi)"]
)
def test_compensation_rounds_correctly(text):
    expr = parse(text)
    value, correction = compensated(expr, F64)
    assert worst_ulps(value + correction, expr, COLUMNS) == 0 < worst_ulps(expr, expr, COLUMNS)


# Regimes


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_segments_match_brute_force_and_no_arm_is_tiny(seed):
    points = 44
    penalty = 0.5
    losses = np.random.default_rng(seed).exponential(size=(3, points))

    def total(cuts):
        return sum(part.sum(axis=1).min() + penalty for part in np.split(losses, cuts, axis=1))

    possible = [*itertools.combinations(range(points), 1), *itertools.combinations(range(points), 2)]
    allowed = [cuts for cuts in possible if min(np.diff([0, *cuts, points])) >= regimes.MIN_POINTS_PER_ARM]
    loss, cuts = regimes.best_segmentation(losses, np.arange(float(points)), np.full(3, penalty), 3)
    assert tuple(cuts) in allowed
    assert loss == pytest.approx(total(cuts)) == min(map(total, allowed))


def test_a_tree_finds_regions_that_take_two_features():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 300))
    winner = np.select([x <= 0, y <= 0], [0, 1], default=2)
    losses = (np.arange(3)[:, None] != winner).astype(float)
    tree = regimes.best_tree(losses, {var("x"): x, var("y"): y}, np.full(3, 0.5), F64)
    assert sorted(regimes.leaves(tree)) == [0, 1, 2]
    branches = regimes.as_expression(tree, [num(0), num(1), num(2)])
    np.testing.assert_array_equal(evaluate(branches, {"x": x, "y": y}, F64), winner)


@pytest.mark.parametrize(
    ("lo", "hi", "simplest"), [(-3, 1e-9, 0), (0.123, 0.87, 0.3), (-1e9, -1e5, -1e7), (1.51, 1.53, 1.52)]
)
def test_thresholds_have_few_digits(lo, hi, simplest):
    assert regimes.simplest_between(lo, hi) == simplest


@settings(max_examples=50)
@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2, unique=True))
def test_a_threshold_separates_its_two_points(ends):
    lo, hi = sorted(ends)
    assert lo <= regimes.simplest_between(lo, hi) < hi


# Pieces, probes and the population


def test_a_term_that_outputs_share_is_a_piece_of_its_own_unless_it_is_sensitive():
    shared = parse("sqrt(x + 1) - sqrt(x)")
    outputs = [shared * var("y"), shared + 2]
    assert cut(outputs) == [shared, *outputs]
    assert cut(outputs, sensitive=set(walk(shared))) == outputs


def problem_of(text, lo, hi, **options):
    expr = parse(text)
    columns = {"x": np.geomspace(lo, hi, 100)}
    return Problem(
        expr, expr, F64, columns, exact_values(expr, columns, F64), {"x": (lo, hi)}, COSTS, **options
    )


def test_probes_stay_in_the_domain_and_close_in_on_a_threshold():
    problem = problem_of("log(x)", 1.0, 100.0, precondition=call("lt", var("x"), 50))
    sampler = ProbeSampler(problem, np.random.default_rng(0))
    for probes in (sampler.recombined(200), sampler.extremes(200), sampler.around(problem.columns, 200)):
        assert 1 <= probes["x"].min() < probes["x"].max() < 50
    branching = call("if", call("le", var("x"), 7), 0, 1)
    x = sampler.at_thresholds(branching, F64, problem.columns)["x"]
    assert 7 - 1e-9 < x[x <= 7].max() < x[x > 7].min() < 7 + 1e-9


def test_the_shortlist_drops_what_is_dearer_and_no_better_or_has_no_digit_right():
    population = Population(problem_of("sqrt(x + 1) - sqrt(x)", 1e3, 1e9, exclude=frozenset({"pow"})), F64)
    cheap, accurate = map(parse, ["0.5 / sqrt(x)", "1 / (sqrt(x + 1) + sqrt(x))"])
    dearer, wrong, excluded = map(parse, ["exp(-log(sqrt(x + 1) + sqrt(x)))", "x", "0.5 * x ** -0.5"])
    for expr in (dearer, accurate, wrong, cheap, excluded):
        population.offer(Rewrite(expr))
    assert population.get(excluded) is None
    assert [member.expr for member in shortlist(population, population)] == [cheap, accurate]


def test_an_outcome_knows_whether_it_was_interrupted():
    assert Outcome({}, INTERRUPTED, complete=False).was_interrupted
    assert not Outcome({}, OUT_OF_TIME, complete=False).was_interrupted
