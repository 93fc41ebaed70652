"""The functions of `scipy.special` in kernels that are made from calls, against SciPy and mpmath."""

import itertools

import mpmath
import numpy as np
import pytest

from poseidon_lab.frontends.partial import specialize
from poseidon_lab.frontends.partial.library.table import REAL_ELEMENTS
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.reference.exact import Reference
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.points import Points

special = pytest.importorskip("scipy.special")

# The other definitions run to convergence, and test_special_series.py walks them.
MODULES = ("elementary", "error_functions", "gamma_functions")
NAMES = [
    name.removeprefix("scipy.special.")
    for name, definition in REAL_ELEMENTS.items()
    if name.startswith("scipy.special.") and definition.__module__.endswith(MODULES)
]
EDGES = [0.0, 0.5, 1.0, 2.0, 3.0, -0.5, -1.0, -4.0]
# SciPy's own results are further than 1e-13 from the true ones for these.
LOOSE = ("beta", "betaln", "binom", "cosm1", "digamma", "psi")
# On these, SciPy overflows needlessly or gives up at extreme operands.
MODERATE = (*LOOSE, "cosdg", "sindg", "gammasgn", "inv_boxcox1p", "pseudo_huber")
# The sign that SciPy gives to an infinite result of these is not the mathematical one, or there is none.
SIGNLESS_POLES = ("beta", "gammaln", "rgamma")


def compiled(function, *args):
    """Return the results of the function's baseline, which must not hand the call to the original."""
    drop_in = baseline_drop_in(function, *args)
    results = drop_in(*args)
    assert drop_in.fallbacks == 0
    return results


def operands_for(name, dtype):
    count = getattr(special, name).nin
    rng = np.random.default_rng(0)
    edges = EDGES
    spans = [rng.random(200), rng.normal(0, 3, 200), rng.uniform(-45, 45, 200), rng.uniform(-600, 600, 50)]
    if name not in MODERATE:
        limits = np.finfo(dtype)
        edges = [*EDGES, -0.0, np.nan, np.inf, -np.inf]
        spans.append(2.0 ** rng.uniform(limits.minexp, limits.maxexp, 300) * rng.choice([-1, 1], 300))
    corners = np.array(list(itertools.product(edges, repeat=count))).T
    return [
        np.concatenate([corner, rng.permutation(np.concatenate(spans))]).astype(dtype) for corner in corners
    ]


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_each_ufunc_agrees_with_scipy(name, dtype):
    ufunc = getattr(special, name)
    operands = operands_for(name, dtype)
    got = compiled(lambda *args: ufunc(*args), *operands)
    with np.errstate(all="ignore"):
        expected = ufunc(*operands)
    assert got.dtype == expected.dtype
    tolerance = 1e-10 if name in LOOSE else 3e-13
    if dtype is np.float32:
        tolerance = 1e-3 if name in LOOSE else 1e-5
    if name in SIGNLESS_POLES:
        got[np.isinf(got)] = np.inf
        expected[np.isinf(expected)] = np.inf
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=np.finfo(dtype).smallest_normal)


def inverse_of_erfc(y):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.erfc(x) / y), float(special.erfcinv(float(y))))


# Each of these has a series or an iteration, or avoids a cancellation.
TRUE_VALUES = {
    "erfcx": (lambda x: mpmath.exp(x * x) * mpmath.erfc(x), [[-20.1, 0.3, 25.9, 26.0001, 1e6]]),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), [[-1e5, -36.8, -36.7, -1, 0.1]]),
    "erfinv": (mpmath.erfinv, [[1e-9, 0.5, 0.500001, -0.9, 1 - 1e-15]]),
    "erfcinv": (inverse_of_erfc, [[1e-305, 1e-20, 0.01, 0.4999, 0.7]]),
    "digamma": (mpmath.digamma, [[-0.4, 1e-5, 15.9, 16, 1e9]]),
    "cosm1": (lambda x: mpmath.cos(x) - 1, [[1e-9, 0.7, 3]]),
    "betaln": (lambda a, b: mpmath.log(mpmath.beta(a, b)), [[2, 1.1e6, 1e12], [3, 0.4, 1e3]]),
    "binom": (mpmath.binomial, [[40, 0.5, -2.5, 1.25], [19, 0.25, 4, 40]]),
}


@pytest.mark.parametrize("name", TRUE_VALUES)
def test_the_baseline_is_within_a_few_ulps_of_the_true_value(name):
    true_value, columns = TRUE_VALUES[name]
    ufunc = getattr(special, name)
    with mpmath.workdps(60):
        expected = [float(true_value(*map(mpmath.mpf, row))) for row in zip(*columns)]
    got = compiled(lambda *args: ufunc(*args), *(np.array(column, float) for column in columns))
    assert got == pytest.approx(expected, rel=2e-15, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["erfcx", "erfinv", "erfcinv", "digamma"])
def test_the_exact_value_is_the_true_one(name):
    true_value, (column,) = TRUE_VALUES[name]
    ufunc = getattr(special, name)
    with mpmath.workdps(60):
        expected = [float(true_value(mpmath.mpf(x))) for x in column]
    x = np.array(column, float)
    kernel = specialize(Pattern.of(lambda x: ufunc(x), (x,), {})).function
    assert Reference(kernel).certify(Points(len(x), {"x": x})).values[:, 0].tolist() == expected


@pytest.mark.slow
def test_the_functions_that_are_no_ufuncs():
    def counts(n, k):
        repeated = special.comb(n, k, repetition=True)
        return special.comb(n, k), repeated, special.factorial(n), special.softplus(n)

    n, k = np.array(list(itertools.product([-2.0, 0.0, 2.5, 7.0, 60.0], [-1.0, 0.0, 2.0, 30.0]))).T.copy()
    np.testing.assert_allclose(compiled(counts, n, k), counts(n, k), rtol=1e-12)


ROWS = np.array([[0.0, -40.0, -50.0], [1000.0, 1000.0, 999.0], [-np.inf, 2.0, 1.0], [-np.inf] * 3])
WEIGHTS = np.array([2.0, 0.0, -7.0])
REDUCTIONS = {
    "whole": lambda x: special.logsumexp(x),
    "rows": lambda x: special.logsumexp(x, axis=1),
    "signs": lambda x: special.logsumexp(x, axis=(-1,), keepdims=True, return_sign=True),
    "weighted": lambda x: special.logsumexp(x, axis=1, b=WEIGHTS.astype(x.dtype), return_sign=True),
    "scaled": lambda x: special.logsumexp(x, axis=0, b=0.5),
    "softmax": lambda x: special.softmax(x, axis=1),
    "log_softmax": lambda x: special.log_softmax(x, axis=0),
}


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_logsumexp_and_softmax_agree_with_scipy(name, dtype):
    rows = ROWS.astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.array(REDUCTIONS[name](rows))
    got = np.array(compiled(REDUCTIONS[name], rows))
    np.testing.assert_allclose(got, expected, rtol=8 * np.finfo(dtype).eps, strict=True)
