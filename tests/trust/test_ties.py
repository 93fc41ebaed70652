"""The exact value decides a tie between two equal irrational numbers."""

import math

import pytest
from support import as_written, explore

import poseidon_lab as lab

INPUTS = {"x": (0, 1), "y": (0, 1)}


def larger_sine(x, y):
    a, b = math.sin(x), math.sin(y)
    m = max(a, b)
    return math.exp(x) * math.cos(y) if m == a else math.log(2 + y)


def computed_twice(x, y):
    return x if min(math.exp(x), math.exp(y) + 0.5) >= math.exp(x) else y


def magnitude(x, y):
    a = math.sin(x) - y
    return 1.0 + x if abs(a) == -a else y


def shifted_to_zero(x, y):
    a, b = math.log(1 + x), math.log(1 + y)
    return math.floor(a - max(a, b)) + (2.0 if a / max(a, b) < 1 else 3.0)


def snapped_twice(x, y):
    a = math.exp(x) - 2
    a -= a % 0.25
    return a - a % 0.25 + (3.0 if (math.sin(y) + 1) - math.sin(y) >= 1 else 3.0000000000000004)


@pytest.mark.parametrize("kernel", [larger_sine, computed_twice, magnitude, shifted_to_zero, snapped_twice])
def test_no_point_is_dropped(kernel):
    comparison = as_written(kernel, INPUTS).baseline.compare()
    assert not comparison.skipped and comparison.summary()["worst_seen"]["ulps"] <= 2


@pytest.mark.filterwarnings("ignore:No choice holds max_ulp")
def test_a_pick_is_accurate_on_both_sides_of_a_tie():
    choice = explore(larger_sine, INPUTS).pick(max_ulp=2)
    assert choice.jit()(0.9, 0.1) == pytest.approx(larger_sine(0.9, 0.1), rel=5e-16, abs=0)


def test_many_undecidable_points_give_a_warning(monkeypatch):
    def kernel(x, y):
        return y if x > 0.5 and math.exp(math.log(x)) == x else x

    monkeypatch.setattr("poseidon_lab.solve.samples._SCORED_POINTS", 64)
    monkeypatch.setattr("poseidon_lab.solve.samples._SEARCHED_POINTS", 64)
    with pytest.warns(lab.LabWarning, match="no exact value that can be decided"):
        as_written(kernel, INPUTS)
