"""Which points stand in for calls that are too large, or too few, to explore as they are."""

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.calls import reading
from poseidon_lab.calls.surrogates import rows, sizes
from poseidon_lab.calls.surrogates.choosing import stand_in_for

RNG = np.random.default_rng(0)
ANY_SIZES = sizes.Rule(kept=frozenset(), modulus=1, keeps_formulas=False)
WEIGHTS = np.linspace(1, 2, 300)


def explored(function, *args):
    domain, _ = reading.domain_of(reading.read_calls(function, [lab.call(*args)]), None, 0)
    return stand_in_for(domain, 0).domain


def test_sizes_keep_their_order_their_differences_and_the_short_ones():
    new = sizes.shrinking({3, 40, 1000, 1001, 998, 500_000}, 256, ANY_SIZES)
    assert new[3] == 3
    assert new[1001] - 1 == new[1000] == new[998] + 2
    assert 4 <= new[40] < new[998] < new[500_000] / 4 <= 64


def test_sizes_keep_formulas_and_remainders_if_the_rule_says_so():
    new = sizes.shrinking({101, 203, 300, 30_300}, 512, sizes.Rule(frozenset(), 2, keeps_formulas=True))
    assert new[101] % 2 == 1 and new[101] < 101
    assert new[203] == 2 * new[101] + 1
    assert new[30_300] == new[101] * new[300]


def test_windows_are_aligned_parts_of_the_data_and_ranges_are_those_of_all_of_it():
    def flux(edges, density, n):
        total = 0.0
        for i in range(n):
            total += (edges[i + 1] - edges[i]) * density[i]
        return total

    edges = np.arange(100_001.0)
    domain = explored(flux, edges, -edges[:-1], 100_000)
    windows = domain.sources
    assert windows["edges"].shape[1] - 1 == windows["density"].shape[1] == windows["n"].item() < 10_000
    assert np.array_equal(windows["density"], -windows["edges"][:, :-1])
    assert (np.diff(windows["edges"]) == 1).all()
    assert len(np.unique(windows["edges"][:, 0])) == domain.rows > 16
    assert domain.range_of(domain.kernel.body.params[0]) == (0, 100_000)


def test_an_extent_that_the_kernel_needs_is_kept():
    def weighted(x):
        return (x * WEIGHTS).sum(axis=1)

    count, length = explored(weighted, RNG.random((2000, 300))).sources["x"].shape[1:]
    assert length == 300 and count < 100


def test_a_length_that_must_be_odd_or_a_product_stays_so():
    def simpson(y, n, m):
        if n % 2 == 0:
            raise ValueError("n must be odd")
        grid = y.reshape(n, m)
        return (grid[:-2:2] + 4 * grid[1::2] + grid[2::2]).sum()

    windows = explored(simpson, RNG.random(301 * 500), 301, 500).sources
    assert windows["n"].item() % 2 == 1
    assert windows["y"].shape[1] == windows["n"].item() * windows["m"].item() < 20_000


def test_indices_stay_in_range_and_other_integers_as_they_are():
    def gathered(x, index, counts):
        return x[index] * counts

    index = RNG.integers(0, 50_000, 200_000)
    windows = explored(gathered, RNG.random(50_000), index, RNG.integers(10**6, 10**7, 200_000)).sources
    assert len(windows["index"]) > 16
    assert 0 <= windows["index"].min() and windows["index"].max() < windows["x"].shape[1] < 5000
    assert windows["counts"].min() >= 10**6


def test_windows_find_the_one_spot_of_a_field_that_is_not_zero():
    def smooth(u):
        return u[1:, 1:] + u[:-1, :-1]

    field = np.zeros((400, 400))
    field[20:24, 350:354] = RNG.random((4, 4))
    windows = explored(smooth, field).sources["u"]
    assert windows.any(axis=(1, 2)).sum() >= len(windows) - 1 > 8


def test_windows_whose_results_are_not_finite_are_left_out():
    def normalized(x):
        return x / x.sum()

    x = RNG.random(200_000)
    x[:100_000] = 0
    assert explored(normalized, x).sources["x"].any(axis=1).all()


def test_many_steps_on_a_small_array_shrink_and_the_array_is_perturbed():
    def decay(y, steps):
        for _ in range(steps):
            y = y - 1e-6 * y * y[0]
        return y

    windows = explored(decay, np.array([1.0, 2.0, 3.0]), 20_000).sources
    assert windows["steps"].item() < 2000
    assert len(np.unique(windows["y"][:, 1])) > 8
    assert np.allclose(windows["y"], [1, 2, 3], rtol=1e-3)


def test_a_call_that_cannot_be_made_smaller_is_refused_with_advice():
    def integrate(y, dt):
        t = 0.0
        while t < 1:
            y += dt * y
            t += dt

    made = reading.read_calls(integrate, [lab.call(np.ones(3), 0.1)])
    domain, _ = reading.domain_of(made, None, 0)
    with pytest.raises(lab.LabError, match=r"too large to explore.*Give a small call"):
        lab.explore(domain.kernel, {**domain.given, "dt": 1e-8})


def test_copies_keep_symmetry_zeros_signs_and_near_cancellation():
    def row_sums(a):
        return a.sum(axis=1)

    a = np.array([[4.0, -2.0, 0.0], [-2.0, 5.0, 1e8], [0.0, 1e8, -1e8 - 1e-3]])
    first, *copies = explored(row_sums, a).sources["a"]
    assert np.array_equal(first, a) and len(copies) > 8
    for copy in copies:
        assert np.array_equal(copy, copy.T) and np.array_equal(np.sign(copy), np.sign(a))
        assert copy[0, 0] != 4 and copy[2].sum() == pytest.approx(-1e-3, rel=0.05)


def test_no_copy_is_kept_in_which_a_label_has_changed():
    def of_class_two(x, label):
        return np.where(label == 2.0, x, 0.0).sum()

    domain = explored(of_class_two, np.array([0.3, 0.4]), np.array([2.0, 3.0]))
    assert domain.rows == 1 and domain.stand_in is None


def test_a_sample_of_a_long_column_keeps_rows_together_and_has_the_extremes(monkeypatch):
    monkeypatch.setattr(rows, "_MOST_ROWS", 100)
    x = RNG.normal(size=10_000)
    x[0] = np.nan
    specs, remark = rows.sampled_rows({"x": x, "y": 2 * x, "scale": 3.0}, seed=0)
    assert 100 <= len(specs["x"]) <= 102 and "of the 10,000 elements" in remark
    assert np.array_equal(specs["y"], 2 * specs["x"], equal_nan=True) and specs["scale"] == 3
    assert (np.nanmin(specs["x"]), np.nanmax(specs["x"])) == (np.nanmin(x), np.nanmax(x))
