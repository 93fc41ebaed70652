"""Intervals for a mean error, against laws whose mean is known; and quantiles, against sorting."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poseidon_lab.solve.intervals import interval, sample_interval
from poseidon_lab.solve.scoring import NO_FIGURES, Figures, at_doubling_ranks

relative_errors = st.lists(st.floats(0, 1), min_size=1, max_size=200).map(np.array)


@settings(max_examples=50)
@given(relative_errors)
def test_an_interval_holds_the_mean_and_only_possible_errors(errors):
    with np.errstate(under="ignore"):
        lo, hi = sample_interval(errors)
        assert 0 <= lo <= errors.mean() <= hi <= 1


def test_a_light_tail_gives_about_the_normal_interval():
    errors = np.random.default_rng(0).uniform(0, 1e-10, 4096)
    half_width = 1.96 * errors.std() / np.sqrt(len(errors))
    lo, hi = sample_interval(errors)
    assert errors.mean() - lo == pytest.approx(half_width, rel=1e-9, abs=0)
    assert half_width <= hi - errors.mean() < 1.2 * half_width


def test_the_upper_end_covers_a_heavy_tail_that_the_normal_interval_misses():
    # These errors are 1e-16 * u**-0.9 for a uniform u, so their mean is 1e-16 / (1 - 0.9).
    true_mean = 1e-15
    samples = 1e-16 * np.random.default_rng(0).random((100, 4096)) ** -0.9
    normal_upper_ends = samples.mean(axis=1) + 1.96 * samples.std(axis=1) / np.sqrt(4096)
    assert np.mean(normal_upper_ends >= true_mean) < 0.5
    # Of 100 intervals at 95%, as few as 90 may cover the mean by chance.
    assert np.mean([sample_interval(errors)[1] >= true_mean for errors in samples]) >= 0.9


def test_a_lower_ceiling_shortens_the_tail():
    errors = np.sort(1e-16 / np.random.default_rng(0).random(4096) ** 2)[::-1]

    def upper_end(ceiling):
        return interval(mean=errors.mean(), standard_error=0.0, largest=errors, count=4096, ceiling=ceiling)[
            1
        ]

    assert upper_end(errors[0]) < upper_end(1.0)


@settings(max_examples=50)
@given(relative_errors, st.floats(0.01, 1))
def test_at_least_the_share_of_points_stay_within_a_quantile(errors, share):
    largest = at_doubling_ranks(np.sort(errors)[::-1])
    figures = Figures(NO_FIGURES.score, len(errors), (0.0, 1.0), worst=None, largest=largest)
    assert np.mean(errors <= figures.quantile(share)) >= share - 1e-12
