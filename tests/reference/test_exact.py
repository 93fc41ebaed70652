import math

import mpmath
import numpy as np
import pytest
from support import as_written

import poseidon_lab as lab
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import Reference, Status
from poseidon_lab.targets.points import Points


def certify(source, *values):
    kernel = lab.kernel(source)
    return Reference(kernel.body).certify(Points(len(values), {kernel.arguments[0]: np.array(values)}))


def test_cancellation_that_fools_agreeing_precisions():
    with mpmath.workprec(3000):
        expected = float(mpmath.sqrt(mpmath.mpf(1e300) + 1) - mpmath.sqrt(1e300))
    assert certify(lambda x: math.sqrt(x + 1) - math.sqrt(x), 1e300).values[0, 0] == expected != 0


def test_branches_are_decided_over_the_reals():
    assert certify(lambda x: 1.0 if x + 1 > 1 else 0.0, 1e-30, 0.0).values[:, 0].tolist() == [1, 0]


def test_subnormal_results_and_negative_cube_roots():
    assert certify(lambda x: x * x, 1.5 * 2.0**-537).values[0, 0] == 2 * 5e-324
    assert certify(lambda x: np.cbrt(x), -8.0).values[0, 0] == -2


def test_points_without_a_finite_exact_value_are_told_apart():
    assert certify(lambda x: math.exp(math.sqrt(x)), 1.0, -1.0, 1e10).status.tolist() == [0, 1, 1]
    assert certify(lambda x: math.floor(math.exp(math.log(x))), 3.0).status.tolist() == [Status.UNDECIDABLE]


def test_invalid_points_are_counted_and_mpmath_confirms_the_rest():
    comparison = as_written(lambda x: math.log(x) * math.erf(x), {"x": (-1, 3)}).baseline.compare()
    assert comparison.summary().invalid.iloc[0] == pytest.approx(4096 / 3, rel=0.15)
    assert comparison.to_frame().mpmath_agrees.all()


def test_error_measures():
    exact, got = np.array([1.0, 1.0, 1.0, 0.0]), np.array([1 + 3 * 2.0**-52, np.nan, -np.inf, -0.0])
    assert metrics.bits(got, exact).tolist() == [2, 64, 64, 0]
    assert metrics.relative(got, exact, 1e-300).tolist() == [3 * 2.0**-52, 1, 1, 0]


def test_weights_and_atol():
    def kernel(x):
        return (x + 1e17) - 1e17, x

    errors = [
        as_written(kernel, {"x": (1, 2)}, **options).baseline.error for options in ({}, {"weights": [1, 3]})
    ]
    assert errors == [0.5, 0.25]
    assert as_written(kernel, {"x": 1.5}, atol=150).baseline.error == 0.005
