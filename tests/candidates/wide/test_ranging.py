"""Numbers with an exponent of their own give the exact results where floats overflow or underflow on the way."""

import math

import mpmath
import numpy as np
import pytest
from support import explore

import poseidon_lab as lab
from poseidon_lab.candidates.wide.change import Widening
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.verify import verify
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram


def ranged(kernel, inputs):
    function = bind(lab.kernel(kernel), inputs).kernel.canonical
    result = Widening(function, Width(F64, 2), has_exponents=True).apply(function)
    verify(result)
    return CompiledKernel(CpuProgram(result, optimize=False), {})


# Each formula is Python, in which `m` is the math module or mpmath. All but its result may leave the range.
FORMULAS = {
    "m.log(m.exp(x) + m.exp(y))": [(1000.0, 1001.0), (-2000.0, -1999.5), (0.25, -3.0), (1e9, 0.0)],
    "m.sqrt(x * x + y * y)": [(3e300, 4e300), (3e-300, -4e-300), (0.0, 5e-324), (0.0, 0.0), (1e308, 1e308)],
    "m.log(x * x * x) - y": [(1e200, 0.0), (1e-200, 1.0), (1 - 1e-16, 0.0), (1.0, 0.0)],
    "m.log10(x**y)": [(10.0, 400.5), (0.5, 5000.0), (-3.0, 1000.0)],
    "x**3 / (x**3 - y)": [(1e200, 1.0), (-1e-200, 0.0), (0.0, 2.0)],
    "m.sinh(x) / m.cosh(y)": [(1000.0, 999.0), (-1000.0, 1003.0), (0.5, 2.0), (1e-20, 160.0)],
    "m.log1p(m.expm1(x)) * y": [(1000.0, 1.0), (1e-20, 1.0), (2.0, 1.0)],
    "m.gamma(x) / m.gamma(y)": [(300.5, 299.0), (4.5, 2.0)],
    "max(x * x, y * y) / (x * x + y * y)": [(1e200, 3e200), (2e-200, 1e-200)],
    "(x * x * 0 + y) * 2": [(1e300, 1.0)],
    "m.exp(x) * y": [(-760.0, 1e10), (-740.0, 1.0), (720.0, 1e-10)],
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_is_correctly_rounded(formula):
    kernel = ranged(
        f"import math as m\ndef f(x, y):\n    return {formula}", {"x": (1.0, 2.0), "y": (1.0, 2.0)}
    )
    for x, y in FORMULAS[formula]:
        with mpmath.workprec(300):
            exact = float(eval(formula, {"m": mpmath, "x": mpmath.mpf(x), "y": mpmath.mpf(y)}))
        assert abs(kernel(x, y) - exact) <= math.ulp(exact) / 2, (x, y)


def test_infinities_and_nans_come_out_as_written():
    source = "import math\ndef f(x, y):\n    return math.exp(x) * y, math.log(x * y), (x * y) ** y"
    inputs = {"x": (1.0, 2.0), "y": (1.0, 2.0)}
    x, y = np.meshgrid(*[[0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]] * 2)
    with np.errstate(all="ignore"):
        expected = np.exp(x) * y, np.log(x * y), (x * y) ** y
    np.testing.assert_allclose(ranged(source, inputs)(x, y), expected, rtol=1e-15)


def forward(emissions):
    """The log-likelihood of a hidden Markov model with two states."""
    alpha = np.zeros(2)
    alpha[0] = 1.0
    for t in range(len(emissions)):
        stay = 0.75 * alpha[0] + 0.5 * alpha[1]
        alpha[1] = (0.25 * alpha[0] + 0.5 * alpha[1]) * emissions[t]
        alpha[0] = stay * emissions[t] * emissions[t]
    return math.log(alpha[0] + alpha[1])


def test_exponents_pass_through_loops_and_arrays():
    emissions = np.random.default_rng(0).uniform(0.01, 0.1, 1000)
    with mpmath.workprec(200):
        a, b = mpmath.mpf(1), mpmath.mpf(0)
        for e in map(mpmath.mpf, emissions):
            a, b = (0.75 * a + b / 2) * e * e, (a / 4 + b / 2) * e
        exact = float(mpmath.log(a + b))
    assert exact < -3000
    assert ranged(forward, {"emissions": emissions[None]})(emissions) == exact


def guarded_log_of_product(factors):
    product = 1.0
    for factor in factors:
        product *= factor
    if product == 0 or math.log(product) < -1e9:
        return -1.0
    return math.log(product)


def test_a_comparison_sees_that_an_underflow_is_no_zero():
    factors = np.full(2000, 0.25)
    kernel = ranged(guarded_log_of_product, {"factors": factors[None]})
    assert guarded_log_of_product(factors) == -1
    assert kernel(factors) == pytest.approx(2000 * math.log(0.25), rel=1e-15)
    factors[7] = 0
    assert kernel(factors) == -1


def test_a_tie_over_the_reals_goes_as_written():
    source = "def f(x, y):\n    gap = x / y * y - x\n    return 0 if gap == 0 else 1 if gap > 0 else -1"
    x, y = np.random.default_rng(0).uniform(1e100, 2e100, (2, 500))
    kernel = ranged(source, {"x": (1.0, 2.0), "y": (1.0, 2.0)})
    assert kernel(x, y).tolist() == np.sign(x / y * y - x).tolist()


def poisson_cdf(rate: float, count: int):
    term = 1.0
    total = 1.0
    for k in range(1, count + 1):
        term *= rate / k
        total += term
    return total * math.exp(-rate)


@pytest.mark.slow
def test_the_last_resort_cures_an_overflow_in_a_recurrence(tmp_path):
    study = explore(poisson_cdf, [lab.call(float(rate), 1000) for rate in range(900, 1100, 10)])
    study.save(tmp_path / "poisson.study")
    exact = float(mpmath.gammainc(1001, 1000, regularized=True))
    for each in (study, lab.read_study(tmp_path / "poisson.study")):
        assert each.most_accurate().drop_in()(1000.0, 1000) == pytest.approx(exact, rel=1e-15)


def geometric_mean(x):
    return np.prod(x) ** (1 / len(x))


@pytest.mark.slow
def test_a_product_that_overflows_only_at_full_size_is_cured():
    x = np.random.default_rng(0).uniform(1, 1.1, 100_000)
    exact = math.exp(math.fsum(np.log(x)) / len(x))
    assert explore(geometric_mean, lab.call(x)).most_accurate().drop_in()(x) == pytest.approx(
        exact, rel=1e-15
    )
