"""The drop-in for a kernel that was read without calls."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from support import explore

import poseidon_lab as lab

GAIN = 2.0
PLAIN = {"enable_rewrites": False, "enable_pt": False}


def polar(x, y=1.0):
    return GAIN * np.sqrt(x * x + y * y), np.array([x + y, x - y]), x > y


def drift(position, velocity, dt):
    moved = np.zeros(len(position))
    for i in range(len(position)):
        position[i] += dt * velocity[i]
        moved[i] = dt * velocity[i]
    return max(0, math.log(dt)), moved


@pytest.fixture(scope="module")
def study():
    return explore(polar, {"x": (1, 2), "y": (0, 3)}, **PLAIN)


def assert_alike(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, tuple):
        for ours, theirs in zip(got, expected, strict=True):
            assert_alike(ours, theirs)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def test_numbers_and_arrays_give_what_the_original_gives(study):
    fast = study.baseline.drop_in()
    grid = np.arange(6.0).reshape(2, 3)
    for args in [(3.0, 4.0), (3.0,), (grid,), (grid.T, grid.T + 1), (2.0, grid[0]), (np.empty(0),)]:
        assert_alike(fast(*args), polar(*args))
    assert fast.fallbacks == 0


def test_other_dtypes_and_changed_constants_go_to_the_original(study, monkeypatch):
    fast = study.baseline.drop_in()
    narrow = np.ones(3, np.float32)
    with pytest.warns(lab.LabWarning, match="x is a 1-d array of float32, and was explored as float64"):
        assert_alike(fast(narrow), polar(narrow))
    assert fast(3.0, 4.0)[0] == 10
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert (fast(3.0, 4.0)[0], fast.fallbacks) == (15, 2)


def test_arrays_are_written_in_place_and_python_still_raises():
    inputs = {
        "position": lab.uniform(0, 1, shape=3),
        "velocity": lab.uniform(0, 1, shape=3),
        "dt": (0.1, 0.9),
    }
    fast = explore(drift, inputs, **PLAIN).baseline.drop_in()
    position = np.zeros(5)
    growth, moved = fast(position, (1.0, 2.0, 3.0, 4.0, 5.0), dt=2.0)
    assert (growth, position.tolist(), moved.tolist()) == (math.log(2), [2, 4, 6, 8, 10], [2, 4, 6, 8, 10])
    assert fast.fallbacks == 0
    with pytest.warns(lab.LabWarning), pytest.raises(IndexError):
        fast(position, np.ones(2), 2.0)
    assert position.tolist() == [4, 6, 6, 8, 10]


def test_a_series_keeps_its_labels():
    fast = explore(lambda x: x * x + 1, {"x": (1, 2)}, **PLAIN).baseline.drop_in()
    x = pd.Series([1.0, 2.0, np.nan], index=list("abc"), name="depth")
    pd.testing.assert_series_equal(fast(x), x * x + 1)
    assert fast.fallbacks == 0


def test_timings_name_the_original_where_there_is_one(study):
    timing = study.baseline.time()
    assert timing.speedup_over_original > 0
    assert str(timing).endswith("times as fast as your function")
    assert "times as fast as your function" in study.panels(study.baseline).summary()
    assert (study.frontier.measure().speedup_over_original > 0).all()
    copy = pickle.loads(pickle.dumps(study))
    assert copy.measure().speedup_over_original.isna().all()
    with pytest.raises(lab.LabError, match="holds none. Use choice.jit"):
        copy.baseline.drop_in()
