import copy
import functools
import inspect
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from support import as_written

import poseidon_lab as lab
from poseidon_lab.study.calls import baseline_drop_in

Parts = namedtuple("Parts", "double count")
GAIN = 2.0
X = np.linspace(1, 2, 6)


def assert_alike(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_alike(list(got.items()), list(expected.items()))
    elif isinstance(expected, tuple | list):
        for ours, theirs in zip(got, expected, strict=True):
            assert_alike(ours, theirs)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(got, expected)
    elif expected is None or isinstance(expected, str):
        assert got == expected
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)


def assert_serves(fast, original, *args, **kwargs):
    """The drop-in must return and change what the original does."""
    ours, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
    assert_alike(fast(*ours[0], **ours[1]), original(*theirs[0], **theirs[1]))
    assert_alike(ours, theirs)


def affine(x, slope=2.0, *, shift=0.5):
    """Return a line."""
    return GAIN * slope * x + shift


def summary(x, n):
    return {
        "parts": Parts(2 * x, n + 1),
        "large": x > 1.5,
        "mean": x.mean(),
        "rest": [None, "text", np.arange(2)],
    }


def smooth(u, v):
    u[1:] += v[:-1]
    if u[-1] > 100:
        raise OverflowError
    return u


def test_it_has_the_signature_and_takes_any_size():
    fast = baseline_drop_in(affine, X, 3.0)
    assert (fast.__name__, fast.__doc__) == ("affine", "Return a line.")
    assert inspect.signature(fast) == inspect.signature(affine)
    read_only = np.broadcast_to(1.5, 70)
    for x in (np.linspace(0, 1, 1001), X[::-2], X[:0]):
        assert_serves(fast, affine, x)
        assert_serves(fast, affine, shift=0.5, slope=-1.0, x=x)
    assert_alike(fast(read_only), affine(read_only))
    assert fast.fallbacks == 0


@pytest.mark.parametrize(
    "x",
    [1.5, np.float32(1.5), 1.5 + 2j, np.array(1.5), X.astype(np.float32), X + 1j, np.arange(6).reshape(2, 3)],
)
def test_results_have_the_types_of_the_original(x):
    fast = baseline_drop_in(affine, x)
    assert_serves(fast, affine, x)
    assert fast.fallbacks == 0


def test_a_float_and_an_np_float64_stand_for_each_other_unless_they_promote_differently():
    fast = baseline_drop_in(affine, 1.5, np.float64(2))
    for args in [(1.5, 3.0), (np.float64(1.5), 3.0), (1.5, np.float64(3))]:
        assert_serves(fast, affine, *args)
    assert fast.fallbacks == 0
    narrow = X.astype(np.float32)
    with pytest.warns(lab.LabWarning, match="slope is an np.float64, not a float"):
        assert_serves(baseline_drop_in(affine, narrow, 2.0), affine, narrow, np.float64(2))


def test_results_have_the_structure_of_the_original():
    fast = baseline_drop_in(summary, X, 3)
    fast(X, 1)["rest"][2][0] = 7
    assert_serves(fast, summary, np.linspace(0, 3, 11), 8)
    assert fast.fallbacks == 0


def test_another_pattern_or_a_changed_constant_goes_to_the_original_with_one_warning(monkeypatch):
    fast = baseline_drop_in(affine, X)
    with pytest.warns(lab.LabWarning, match="shift is 1.0, not 0.5") as caught:
        assert_serves(fast, affine, X, shift=1.0)
        assert_serves(fast, affine, X.astype(np.float32))
        monkeypatch.setitem(globals(), "GAIN", 3.0)
        assert_serves(fast, affine, X)
    assert (len(caught), caught[0].filename, fast.fallbacks) == (1, __file__, 3)


def test_arrays_are_written_in_place_even_if_they_are_strided():
    fast = baseline_drop_in(smooth, X.copy(), X)
    grid, expected = np.ones((4, 2)), np.ones((4, 2))
    column = grid[:, 0]
    assert fast(column, grid[:, 1]) is column
    smooth(expected[:, 0], expected[:, 1])
    assert (grid.tolist(), fast.fallbacks) == (expected.tolist(), 0)


def test_the_original_finds_the_arrays_as_they_were():
    fast = baseline_drop_in(smooth, X.copy(), X)
    u = np.array([1.0, 2.0, 100.0])
    with pytest.warns(lab.LabWarning, match="the kernel stopped"), pytest.raises(OverflowError):
        fast(u, np.ones(3))
    assert u.tolist() == [1, 3, 101]
    u = np.ones(4)
    assert fast(u, u).tolist() == [1, 2, 2, 2]
    with pytest.raises(ValueError, match="read-only"):
        fast(np.broadcast_to(1.0, 3), np.ones(3))
    assert fast.fallbacks == 3


def test_python_still_raises_where_the_kernel_is_not_finite():
    fast = baseline_drop_in(lambda x, y: math.sqrt(x) / y, 4.0, 2.0)
    assert_alike(fast(9.0, 2.0), 1.5)
    with pytest.warns(lab.LabWarning), pytest.raises(ZeroDivisionError):
        fast(9.0, 0.0)


class Tank:
    def __init__(self, size):
        self.level = np.ones(size)
        self.steps = 0

    def drain(self, rate):
        self.previous = self.level
        self.level = self.level * rate
        self.steps += 1
        return self


@pytest.mark.parametrize("is_bound", [True, False])
def test_it_works_as_a_method_of_any_object(monkeypatch, is_bound):
    example = Tank(3).drain(1.0)
    fast = baseline_drop_in(example.drain, 0.5) if is_bound else baseline_drop_in(Tank.drain, example, 0.5)
    tank = Tank(5).drain(0.5)
    before = tank.level
    monkeypatch.setattr(Tank, "drain", fast)
    assert tank.drain(rate=0.25) is tank
    assert (tank.level.tolist(), tank.steps, tank.drain.fallbacks) == ([0.125] * 5, 2, 0)
    assert tank.previous is before


def test_it_may_hide_the_method_of_its_own_object():
    tank = Tank(2).drain(1.0)
    tank.drain = baseline_drop_in(tank.drain, 0.5)
    assert (tank.drain(0.5).level.tolist(), tank.drain.fallbacks) == ([0.5, 0.5], 0)


class Logged:
    def __init__(self):
        self.gain = 2.0
        self.log = []

    @property
    def doubled(self):
        return 2 * self.gain

    def by_name(self, x):
        return x * self.doubled

    def by_text(self, x):
        return x * getattr(self, "ga" + "in", 1.0)


def test_attributes_count_only_if_the_function_may_use_them():
    model = Logged()
    by_name = baseline_drop_in(model.by_name, X)
    by_text = baseline_drop_in(model.by_text, X)
    model.gain = 3.0
    assert_alike(by_text(X), 3 * X)
    model.log.append("started")
    model.label = "run 2"
    assert_alike(by_name(X), 6 * X)
    assert (by_name.fallbacks, by_text.fallbacks) == (0, 0)


def test_a_partial_keeps_its_stored_arguments():
    line = functools.partial(affine, slope=4.0)
    fast = baseline_drop_in(line, X)
    assert_serves(fast, line, X + 1)
    assert fast.fallbacks == 0


LABELLED = pd.Series([1.0, 4.0, 2.0, 8.0], index=[3, 1, 0, 2], name="depth")
WITH_NAN = LABELLED.where(LABELLED < 8)


@pytest.mark.parametrize(
    ("function", "args", "fallbacks"),
    [
        (lambda x, y: x * y, (LABELLED, LABELLED + 1), 0),
        (lambda x, y: x * y, (WITH_NAN, LABELLED.rename("other")), 0),
        (lambda x, y: x * y, (LABELLED, np.ones(4)), 0),
        (lambda x: np.where(x > 2, x, 0.0), (LABELLED,), 0),
        (lambda x: (x - x.mean(), x.sum()), (LABELLED,), 0),
        (lambda x, y: x * y, (LABELLED, LABELLED.sort_index()), 1),
        (lambda x: x - x.mean(), (WITH_NAN,), 1),
        (lambda x: x - x[0], (LABELLED,), 1),
        (lambda x: x / x.std(), (LABELLED,), 1),
        (lambda x: x[1:] - x[:-1], (LABELLED.reset_index(drop=True),), 1),
    ],
)
@pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
def test_a_series_means_what_it_does_to_the_original(function, args, fallbacks):
    fast = baseline_drop_in(function, *[X + offset for offset in range(len(args))])
    assert_alike(fast(*args), function(*args))
    assert fast.fallbacks == fallbacks


@pytest.mark.slow
def test_it_runs_on_a_gpu(xp):
    fast = as_written(smooth, lab.call(X, X + 1)).baseline.drop_in("cuda")
    assert_serves(fast, smooth, np.linspace(0, 1, 9), np.ones(9))
    line = as_written(affine, lab.call(X, lab.uniform(1, 2))).baseline.drop_in("cuda")
    assert_serves(line, affine, np.linspace(0, 1, 9), 3.0)
    assert (fast.fallbacks, line.fallbacks) == (0, 0)


@dataclass(frozen=True)
class Spring:
    stiffness: float
    label: str

    def force(self, x):
        return -self.stiffness * x


class ShiftedSpring(Spring):
    def __init__(self, stiffness, label):
        super().__init__(stiffness, label.strip())
        assert self.label

    def force(self, x):
        return super().force(x - 1)


@pytest.mark.parametrize("kind", [Spring, ShiftedSpring])
def test_an_attribute_that_only_the_initializer_names_is_ignored(kind):
    fast = baseline_drop_in(kind.force, kind(2.0, "first"), X)
    assert_alike(fast(kind(3.0, "second"), X), kind(3.0, "second").force(X))
    assert fast.fallbacks == 0
