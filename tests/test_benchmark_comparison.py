"""The benchmarks' comparison accepts rounding, and nothing else."""

import math

import numpy as np
import pytest

from benchmarks.comparison import difference

X = np.random.default_rng(0).normal(size=100)


def doubled(x):
    return 2 * x


def doubled_in_place(x):
    x *= 2
    return x


@pytest.mark.parametrize(
    ("replacement", "complaint"),
    [
        (lambda x: 2 * x * (1 + 1e-9), "numbers differ in ['result']"),
        (lambda x: np.where(x == x[7], np.nan, 2 * x), "1 of 100 numbers differ"),
        (lambda x: (2 * x).astype(np.float32), "float32"),
        (lambda x: 2 * x[None], "(1, 100)"),
        (lambda x: (2 * x,), "tuple"),
        (doubled_in_place, "numbers differ in ['args'][0]"),
    ],
)
def test_a_real_difference_is_named(replacement, complaint):
    assert complaint in difference(doubled, replacement, (X,), {})


def test_another_order_of_a_sum_that_cancels_is_only_rounding():
    centered = X - X.mean()
    assert np.sum(centered) != math.fsum(centered)
    assert difference(np.sum, math.fsum, (centered,), {}) is None


def test_an_infinity_matches_only_itself():
    assert difference(lambda x: x * math.inf, lambda x: math.inf, (1.0,), {}) is None
    assert difference(lambda x: x * math.inf, lambda x: 1e308, (1.0,), {})
