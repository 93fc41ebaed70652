"""The functions of `scipy.special` that run to convergence, against mpmath, and against SciPy at special values."""

import itertools
import warnings
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.frontends.partial import specialize
from poseidon_lab.frontends.partial.library.table import REAL_ELEMENTS
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.reference.exact import Reference
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.points import Points

special = pytest.importorskip("scipy.special")
stats = pytest.importorskip("scipy.stats")

EPSILON = 2.0**-52
# A result may be off by so many times what one rounding of it and of each operand would do.
ROUNDINGS = 12
MOST_EXACT_ROWS = 12
MOST_CORNERS = 200
WALKED_BY_TEST_SPECIAL = ("elementary", "error_functions", "gamma_functions")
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
POSITIVE = [1e-200, 1e-9, 0.3, 0.99, 1.5, 2.404825557695773, 7.7, 19.0, 29.9, 31.0, 59.0, 61.0, 650.0]
POSITIVE_ROWS = grid(POSITIVE)
SIGNED_ROWS = grid([*POSITIVE, -0.2, -5.0, -45.0])
WAVE_ROWS = [*POSITIVE_ROWS, (1e7,)]
BESSEL_ROWS = [*grid([0, 0.3, 2, 7.5, 40], [0.001, 1.3, 6, 29, 70, 600]), (-3, 4), (100, 90)]
FIRST_KIND_ROWS = [*BESSEL_ROWS, (3, -2), (-1, -9)]
DEGREE_ROWS = grid([0, 1, 6, 41], [-3, -0.999, 1e-9, 0.4, 1])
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
    "lambertw": Case(
        lambda k, x: mp.lambertw(x, int(k)).real,
        [*grid([0, -1], [-0.3678794, -0.26, -0.24, -1e-20]), *grid([0], [-0.3678794411714, 0.5, 30, 1e300])],
        whole=1,
    ),
    "wrightomega": Case(lambda x: mp.lambertw(mp.exp(x)), grid([-300, -2, 0, 1, 40, 499, 501, 1e20])),
    "zeta": Case(mp.zeta, grid([-101, -7.3, -1, -1e-9, 0, 0.5, 0.999, 1.001, 2, 11.5, 80])),
    "hurwitz_zeta": Case(mp.zeta, [*grid([1.01, 2, 9.5], [0.01, 1, 17.3, 1e4]), (150, 2)]),
    "polygamma": Case(lambda n, x: mp.psi(int(n), x), grid([0, 1, 4], [-2.3, 0.01, 3, 500]), whole=1),
    "poch": Case(mp.rf, [*grid([0.3, 12, 1e6], [-0.2, 0.5, 3, 40]), (-2.5, 0.75), (-4, 2)]),
    "iv": Case(lambda v, x: mp.besseli(v, x).real, FIRST_KIND_ROWS, whole=1),
    "ive": Case(lambda v, x: mp.besseli(v, x).real * mp.exp(-abs(x)), FIRST_KIND_ROWS, whole=1),
    "i0": Case(lambda x: mp.besseli(0, x), SIGNED_ROWS),
    "i1": Case(lambda x: mp.besseli(1, x), SIGNED_ROWS),
    "i0e": Case(lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), SIGNED_ROWS),
    "i1e": Case(lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), SIGNED_ROWS),
    "numpy_i0": Case(lambda x: mp.besseli(0, x), SIGNED_ROWS),
    "kv": Case(mp.besselk, grid([0.3, -2.5, 40.5], [0.001, 1.3, 6, 29, 600])),
    "kve": Case(lambda v, x: mp.besselk(v, x) * mp.exp(x), grid([0.3, 99.5], [0.5, 15, 1e8])),
    "k0": Case(lambda x: mp.besselk(0, x), POSITIVE_ROWS[::2]),
    "k1": Case(lambda x: mp.besselk(1, x), POSITIVE_ROWS[1::3]),
    "k0e": Case(lambda x: mp.besselk(0, x) * mp.exp(x), WAVE_ROWS[1::3]),
    "k1e": Case(lambda x: mp.besselk(1, x) * mp.exp(x), WAVE_ROWS[1::3]),
    "jv": Case(lambda v, x: mp.besselj(v, x).real, FIRST_KIND_ROWS, whole=1),
    "j0": Case(lambda x: mp.besselj(0, x), [*WAVE_ROWS, (-4,)]),
    "j1": Case(lambda x: mp.besselj(1, x), [*WAVE_ROWS, (-4,)]),
    "y0": Case(lambda x: mp.bessely(0, x), WAVE_ROWS),
    "y1": Case(lambda x: mp.bessely(1, x), WAVE_ROWS),
    "exp1": Case(mp.e1, POSITIVE_ROWS),
    "expi": Case(mp.ei, SIGNED_ROWS),
    "expn": Case(mp.expint, grid([0, 1, 3, 60], [1e-5, 0.9, 1, 25]), whole=1),
    "dawsn": Case(lambda x: mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2, [*SIGNED_ROWS, (7.8,)]),
    "erfi": Case(mp.erfi, grid([-3, 1e-9, 0.5, 7.7, 7.8, 26.6])),
    "ellipk": Case(mp.ellipk, grid([-1e9, -2, 0, 1e-9, 0.5, 0.9, 1 - 1e-12])),
    "ellipkm1": Case(lambda p: mp.pi / 2 / mp.agm(1, mp.sqrt(p)), POSITIVE_ROWS),
    "ellipe": Case(mp.ellipe, grid([-1e9, -2, -0.3, 0, 1e-9, 0.5, 0.51, 0.9, 1 - 1e-12])),
    "eval_legendre": Case(mp.legendre, DEGREE_ROWS, whole=1),
    "eval_chebyt": Case(mp.chebyt, DEGREE_ROWS, whole=1),
    "eval_hermite": Case(mp.hermite, DEGREE_ROWS, whole=1),
    "eval_genlaguerre": Case(mp.laguerre, grid([0, 1, 30], [-0.5, 2], [-1, 1e-6, 7]), whole=1),
}
# These are not called as `scipy.special.NAME(*floats)`.
CALLERS = {
    "lambertw": lambda k, x: special.lambertw(x, k.astype(int)).real,
    "hurwitz_zeta": lambda s, q: special.zeta(s, q),
    "numpy_i0": lambda x: np.i0(x),
    "eval_hermite": lambda n, x: special.eval_hermite(n.astype(int), x),
}
# Between them, these run the main methods.
QUICK = ("gammaincc", "stdtr", "gammaincinv", "lambertw", "zeta", "ive", "kv", "y1", "expi", "ellipe")
NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]


def caller(name):
    if name in CALLERS:
        return CALLERS[name]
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


def test_every_entry_has_a_case():
    entries = {
        name.removeprefix("scipy.special.")
        for name, definition in REAL_ELEMENTS.items()
        if name.startswith("scipy.") and not definition.__module__.endswith(WALKED_BY_TEST_SPECIAL)
    }
    assert entries - set(CASES) == {"_ufuncs._riemann_zeta", "_ufuncs._zeta"}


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
        corners = list(itertools.product(EDGES, repeat=len(columns)))
        for row in corners[:: 1 + len(corners) // MOST_CORNERS]:
            operands = columns_of([row])
            if not np.allclose(drop_in(*operands), function(*operands), 1e-12, 1e-15, equal_nan=True):
                wrong.append((row, drop_in(*operands)[0], function(*operands)[0]))
    assert not wrong


@pytest.mark.slow
@pytest.mark.parametrize("name", [*QUICK, "hurwitz_zeta", "jv", "dawsn"])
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gammaincinv", "y0"])
def test_a_study_finds_the_baseline_accurate(name):
    call = lab.call(*columns_of(CASES[name].rows))
    study = lab.explore(caller(name), call, enable_rewrites=False, enable_pt=False)
    assert study.baseline.error < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("x", [2.5, np.float32(2.5), np.array([[0.5, 9]], np.float32)], ids=repr)
def test_results_have_scipys_types(x):
    def several(x):
        return special.gammainc(3, x), special.lambertw(x), special.zeta(x), special.jn(2, x), np.i0(x)

    drop_in = baseline_drop_in(several, x)
    for got, expected in zip(drop_in(x), several(x)):
        assert type(got) is type(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
    assert drop_in.fallbacks == 0


def test_factorial2_agrees_with_whole_numbers():
    n = np.arange(-2, 40)
    drop_in = baseline_drop_in(lambda n: special.factorial2(n), n)
    expected = [float(special.factorial2(int(each), exact=True)) for each in n]
    np.testing.assert_allclose(drop_in(n), expected, rtol=8 * EPSILON)
    assert drop_in.fallbacks == 0


STATISTICS = {
    "distributions": lambda x, y: (stats.norm.cdf(x), stats.t.sf(x, 5), stats.chi2.cdf(y, 3)),
    "ttest_rel": lambda x, y: tuple(stats.ttest_rel(x, y)),
    "pearsonr": lambda x, y: tuple(stats.pearsonr(x, y)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STATISTICS)
def test_scipys_statistics_compile(name):
    x, y = np.random.default_rng(0).random((2, 20))
    drop_in = baseline_drop_in(STATISTICS[name], x, y)
    np.testing.assert_allclose(drop_in(y, x), STATISTICS[name](y, x), rtol=1e-13)
    assert drop_in.fallbacks == 0


def test_a_tuple_keeps_its_attributes_after_a_branch():
    class Tagged(tuple):
        def __new__(cls, value, tag):
            self = tuple.__new__(cls, (value,))
            self.tag = tag
            return self

    def function(x):
        tagged = Tagged(x, 2 * x) if x > 0 else Tagged(-x, 3 * x)
        return tagged[0] + tagged.tag

    drop_in = baseline_drop_in(function, 1.0)
    assert [drop_in(1.0), drop_in(-1.0), drop_in.fallbacks] == [3.0, -2.0, 0]
