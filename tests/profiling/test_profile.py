import math

import numpy as np
import pytest
import sympy
from support import as_written

import poseidon_lab as lab
from poseidon_lab.candidates.sites import Site


def test_upstreams_fields_match_sympy():
    def kernel(x, y):
        u = x * y
        v = math.sin(u)
        return v / (u + 3)

    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 50))
    row = as_written(kernel, {"x": x, "y": y}).profile.to_frame().set_index("name").loc["u"]
    u = sympy.Symbol("u")
    adjoint = sympy.lambdify(u, sympy.diff(sympy.sin(u) / (u + 3), u))(x * y)
    assert (row.executions, row["min"], row["max"]) == (50, (x * y).min(), (x * y).max())
    assert (row.operand0_min, row.operand1_max, row.operand1_min_mag) == (x.min(), y.max(), abs(y).min())
    got = row[["sum_value", "sum_grad", "sum_abs_grad", "sum_sens"]].tolist()
    assert got == pytest.approx(
        [sum(x * y), sum(adjoint), sum(abs(adjoint)), sum(abs(adjoint * x * y))], rel=1e-12
    )


def through_everything(x, shift, out):
    start = x + shift
    work = np.zeros(4)
    for i in range(4):
        work[i] = start * (i + 1) if i % 2 else math.exp(start / (i + 1))
    total = 0.0
    for i in range(3):
        if work[i] > 2:
            work[i + 1] = work[i + 1] * work[i]
        total += work[i + 1]
    out[0] = work[0]
    out[0] = out[0] * total
    out[1] = math.sqrt(total)
    return total


def test_adjoints_through_branches_loops_and_memory_match_finite_differences():
    def results(x, shift):
        out = [0.0, 0.0]
        return through_everything(x, shift, out) + sum(out)

    xs = [0.2, 0.8, 1.3]
    profile = as_written(through_everything, {"x": xs, "shift": 0.0, "out": lab.output(2)}).profile
    expected = sum((results(x, 1e-6) - results(x, -1e-6)) / 2e-6 for x in xs)
    assert profile.to_frame().set_index("name").sum_grad["start"] == pytest.approx(expected, rel=1e-8)


def test_counts_follow_the_branches_and_span_many_tapes():
    def kernel(x):
        if x < 0.25:
            return math.exp(x)
        return x * x

    frame = as_written(kernel, {"x": (0, 1)}, num_samples=300_000).profile.to_frame().set_index("op")
    assert frame.executions.sum() == 300_000
    assert frame.executions["exp"] == pytest.approx(75_000, rel=0.02)
    assert frame.operand0_max["exp"] < 0.25 <= frame.operand0_min["mul"]


def test_a_subgraph_is_priced_on_tuples_that_it_really_saw():
    def kernel(x):
        a, b = x, x
        for _ in range(5):
            a, b = a * 2, b * 2 + 0 * a
        return a + b

    sites = list(as_written(kernel, {"x": (1, 2)})._state.findings.site_units)
    site: Site = max(sites, key=lambda site: (site.visits, len(site.columns)))
    np.testing.assert_array_equal(*site.columns.values())
    assert site.visits == 5
    assert 1 <= site.columns["a"].min() < 2 < 16 < site.columns["a"].max() <= 32
