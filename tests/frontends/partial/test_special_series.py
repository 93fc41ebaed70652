"""The functions of `scipy.special` that run to convergence, against mpmath, and against SciPy at special values."""

import itertools
import warnings
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import pytest

from poseidon_lab.frontends.partial import specialize
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.reference.exact import Reference
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.points import Points

special = pytest.importorskip("scipy.special")

EPSILON = 2.0**-52
# A result may be off by so many times what one rounding of it and of each operand would do.
ROUNDINGS = 12
MOST_EXACT_ROWS = 12
EDGES = [0.0, 0.5, 1.0, 3.0, -1.0, -2.5, np.inf, -np.inf, np.nan]


class Case(NamedTuple):
    true_value: Any
    rows: list
    # So many of the first operands are whole numbers, which have no rounding error.
    whole: int = 0


def grid(*columns):
    return list(itertools.product(*columns))


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def upper_beta(a, b, x):
    return lower_beta(b, a, mp.fsub(1, x, exact=True))


def student(freedom, t):
    beyond = lower_beta(freedom / 2, 0.5, freedom / (freedom + t * t)) / 2
    return beyond if t < 0 else 1 - beyond


def fisher(m, n, x):
    return lower_beta(m / 2, n / 2, m * x / (m * x + n))


def inverse(name, function):
    """Return the true inverse of a function in its last operand, which is sought from SciPy's value."""

    def true_value(*row):
        start = mp.mpf(getattr(special, name)(*map(float, row)))

        def residual(factor):
            return mp.log(function(*row[:-1], start * factor) / row[-1])

        return start * mp.findroot(residual, (1, 1 - 1e-14), tol=1e-40)

    return true_value


GAMMA_ROWS = [
    *grid([0.1, 0.5, 3, 15.9, 16, 250], [1e-9, 0.3, 1.5, 4, 17, 240, 600]),
    (1e4, 9900),
    (1e4, 10300),
]
BETA_ROWS = [*grid([0.2, 1, 7.5, 300], [0.5, 4, 120], [1e-7, 0.1, 0.5, 0.72, 0.99]), (0.5, 1e9, 4e-9)]
PROBABILITIES = [1e-30, 0.003, 0.5, 0.8, 1 - 1e-9]
GAMMA_QUANTILES = grid([0.3, 2, 90], PROBABILITIES)
BETA_QUANTILES = grid([0.6, 20], [8, 40], PROBABILITIES)
F_ROWS = grid([1, 6], [3, 200], [1e-8, 0.9, 4, 300])
POISSON_ROWS = grid([0, 3.5, 80], [0.01, 4, 100])
BINOMIAL_ROWS = grid([0, 4, 19], [20, 150], [0.001, 0.3, 0.9])

CASES = {
    "gammainc": Case(lower_gamma, GAMMA_ROWS),
    "gammaincc": Case(upper_gamma, GAMMA_ROWS),
    "chdtr": Case(lambda v, x: lower_gamma(v / 2, x / 2), grid([1, 9], [0.01, 3, 80])),
    "chdtrc": Case(lambda v, x: upper_gamma(v / 2, x / 2), grid([1, 9], [0.01, 3, 80])),
    "pdtr": Case(lambda k, m: upper_gamma(mp.floor(k) + 1, m), POISSON_ROWS, whole=1),
    "pdtrc": Case(lambda k, m: lower_gamma(mp.floor(k) + 1, m), POISSON_ROWS, whole=1),
    "betainc": Case(lower_beta, BETA_ROWS),
    "betaincc": Case(upper_beta, BETA_ROWS),
    "stdtr": Case(student, grid([1, 2.5, 30, 1e7], [-25, -1.8, -1, -1e-9, 0.4, 6])),
    "fdtr": Case(fisher, F_ROWS),
    "fdtrc": Case(lambda m, n, x: fisher(n, m, 1 / x), F_ROWS),
    "bdtr": Case(lambda k, n, p: upper_beta(k + 1, n - k, p), BINOMIAL_ROWS, whole=2),
    "bdtrc": Case(lambda k, n, p: lower_beta(k + 1, n - k, p), BINOMIAL_ROWS, whole=2),
    "gammaincinv": Case(inverse("gammaincinv", lower_gamma), GAMMA_QUANTILES),
    "gammainccinv": Case(inverse("gammainccinv", upper_gamma), [*GAMMA_QUANTILES, (4, 1e-300)]),
    "chdtri": Case(inverse("chdtri", lambda v, x: upper_gamma(v / 2, x / 2)), GAMMA_QUANTILES),
    "betaincinv": Case(inverse("betaincinv", lower_beta), BETA_QUANTILES),
    "betainccinv": Case(inverse("betainccinv", upper_beta), BETA_QUANTILES),
    "stdtrit": Case(inverse("stdtrit", student), grid([1, 4.5, 1e5], [1e-30, 0.025, 0.4999, 0.9])),
    "fdtri": Case(inverse("fdtri", fisher), grid([1, 6], [3, 200], [1e-9, 0.4, 0.99])),
}
# Between them, these run each method.
QUICK = ("gammaincc", "stdtr", "gammaincinv")
NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]


def caller(name):
    function = getattr(special, name)
    return lambda *operands: function(*operands)


def columns_of(rows):
    return [np.array(column, float) for column in zip(*rows)]


def value_and_allowance(case, row):
    """Return the true value, and how far the roundings of it and of the operands could move it."""
    with mp.workdps(50):
        row = [mp.mpf(operand) for operand in row]
        value = case.true_value(*row)
        allowance = abs(value) * EPSILON + np.finfo(float).smallest_normal
        for position in range(case.whole, len(row)):
            moved = list(row)
            moved[position] *= 1 - mp.mpf(EPSILON)
            allowance += abs(case.true_value(*moved) - value)
        return float(value), float(allowance)


@pytest.mark.parametrize("name", NAMES)
def test_the_baseline_agrees_with_mpmath_and_at_special_values_with_scipy(name):
    case = CASES[name]
    function = caller(name)
    columns = columns_of(case.rows)
    drop_in = baseline_drop_in(function, *columns)
    got = drop_in(*columns)
    assert drop_in.fallbacks == 0
    expected, allowance = np.array([value_and_allowance(case, row) for row in case.rows]).T
    roundings = abs(got - expected) / allowance
    assert roundings.max() <= ROUNDINGS, case.rows[roundings.argmax()]

    wrong = []
    with warnings.catch_warnings(action="ignore"):
        for row in itertools.product(EDGES, repeat=len(columns)):
            operands = columns_of([row])
            if not np.allclose(drop_in(*operands), function(*operands), 1e-12, 1e-15, equal_nan=True):
                wrong.append((row, drop_in(*operands)[0], function(*operands)[0]))
    assert not wrong


@pytest.mark.parametrize("name", NAMES)
def test_the_exact_value_is_the_true_one(name):
    case = CASES[name]
    rows = case.rows[:: 1 + len(case.rows) // MOST_EXACT_ROWS]
    columns = columns_of(rows)
    kernel = specialize(Pattern.of(caller(name), tuple(columns), {})).function
    points = Points(len(rows), {param.name: column for param, column in zip(kernel.params, columns)})
    with mp.workdps(50):
        expected = [float(case.true_value(*map(mp.mpf, row))) for row in rows]
    assert Reference(kernel).certify(points).values[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("gammainc", (1e12, 1e12)),
        ("gammaincc", (1e-9, 0.5)),
        ("gammaincinv", (1e-3, 0.1)),
        ("stdtr", (1, -1e200)),
    ],
)
@pytest.mark.slow
def test_a_call_that_would_be_slow_or_inaccurate_goes_to_the_original(name, row):
    function = caller(name)
    drop_in = baseline_drop_in(function, *columns_of(CASES[name].rows))
    with warnings.catch_warnings(action="ignore"):
        assert drop_in(*columns_of([row])) == function(*columns_of([row]))
    assert drop_in.fallbacks == 1
