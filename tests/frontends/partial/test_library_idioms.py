"""Idioms of published packages that need the interpreter's help."""

import math

import numpy as np
import pytest
from scipy import stats

import poseidon_lab as lab
from poseidon_lab.study.calls import baseline_drop_in


def call_price(spot, strike, sigma):
    d = np.log(spot / strike) / sigma + sigma / 2
    return spot * stats.norm.cdf(d) - strike * stats.norm.cdf(d - sigma)


def test_a_distribution_of_scipy_is_read_through_its_generated_code():
    drop_in = baseline_drop_in(call_price, np.array([0.9, 1.2]), 1.0, 0.3)
    spot = np.linspace(0.5, 2, 7)
    np.testing.assert_allclose(drop_in(spot, 1.1, 0.2), call_price(spot, 1.1, 0.2), rtol=1e-11)
    assert drop_in.fallbacks == 0


def series(x):
    return sum(x**k / math.factorial(k) for k in range(40))


def by_floor(x):
    return {0: 1.5, 1: 2.5}.get(int(x), -1.0) * x


def dividing_carefully(x):
    with np.errstate(divide="raise"):
        try:
            return np.float64(1) / x
        except FloatingPointError:
            return 0.0


@pytest.mark.parametrize("function", [series, by_floor, dividing_carefully])
def test_the_baseline_matches(function):
    drop_in = baseline_drop_in(function, 0.5)
    for x in (0.25, 1.5, 7.0):
        assert drop_in(x) == pytest.approx(function(x), rel=1e-14)
    assert drop_in.fallbacks == 0


def test_a_floating_point_error_is_left_to_the_original():
    with pytest.warns(lab.LabWarning, match="FloatingPointError"):
        assert baseline_drop_in(dividing_carefully, 0.5)(0.0) == 0.0


def shared_generator(x):
    terms = (x * k for k in (1.0, 2.0))
    if x > 0:
        return sum(terms)
    return sum(terms) - 1


def test_an_iterator_is_not_exhausted_by_a_path_that_was_not_taken():
    drop_in = baseline_drop_in(shared_generator, 0.5)
    with pytest.warns(lab.LabWarning, match="an iterator"):
        assert drop_in(-1.0) == -4.0


class Point:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


def reflected(x):
    point = Point(x)
    if x < 0:
        point.x = -x
    return point.x + 1


def test_a_slot_is_merged_like_an_attribute():
    drop_in = baseline_drop_in(reflected, 0.5)
    assert (drop_in(2.0), drop_in(-3.0), drop_in.fallbacks) == (3.0, 4.0, 0)


def with_scratch_lists(x):
    total = 0.0
    for value in x:
        pair = sorted([2, 1])
        pair[0] = value
        total += pair[0] * pair[1]
    return total


def test_a_list_that_python_makes_in_a_loop_does_not_fix_the_loop_s_length():
    drop_in = baseline_drop_in(with_scratch_lists, np.arange(30.0))
    assert (drop_in(np.arange(20.0)), drop_in.fallbacks) == (380.0, 0)


def test_a_long_binary32_sum_is_as_accurate_as_numpy_s():
    drop_in = baseline_drop_in(lambda x: (x.sum(), x @ x), np.ones(20, np.float32))
    x = np.full(2**20, 0.1, np.float32)
    total, square = drop_in(x)
    assert total.dtype == square.dtype == np.float32
    assert (total, square) == (2**20 * x[0], 2**20 * (x[0] * x[0]))
