"""What each distribution draws."""

import doctest

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.inputs import distributions
from poseidon_lab.ir.types import F32, F64, I64


def test_the_examples_in_the_docstrings_run():
    outcome = doctest.testmod(distributions, extraglobs={"lab": lab})
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("type_", [F64, F32, I64])
@pytest.mark.parametrize(
    ("distribution", "median"),
    [(lab.uniform(100, 900), 500), (lab.log_uniform(-1e6, -1e2), -1e4)],
)
def test_draws_have_the_type_the_range_and_the_median(distribution, median, type_):
    values = distribution.draw(np.random.default_rng(0), 20_000, type_)
    assert values.dtype == type_.dtype
    assert distribution.lo <= values.min() <= values.max() <= distribution.hi
    assert np.median(values) == pytest.approx(median, rel=0.1)


def test_all_floats_gives_each_binade_the_same_share():
    values = lab.all_floats(1, 16).draw(np.random.default_rng(0), 20_000, F64)
    counts, _ = np.histogram(values, [1, 2, 4, 8, 16])
    assert counts == pytest.approx([5000] * 4, rel=0.05)
