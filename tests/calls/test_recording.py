import functools
import inspect
import threading

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.calls import recording


def scale(x, factor=2.0, *, offset=0.0):
    x *= factor
    return x + offset


class Counter:
    def __init__(self):
        self.total = np.zeros(2)

    def add(self, amount):
        self.total += amount

    def __call__(self, amount):
        self.add(amount)


def test_every_call_is_seen_as_it_was_before_it_ran():
    alias = scale
    code = scale.__code__
    signature = inspect.signature(scale)
    x = np.ones(2)
    with lab.record(scale) as calls:
        assert alias(x, offset=1.0).tolist() == [3, 3]
        assert inspect.signature(scale) == signature
        thread = threading.Thread(target=alias, args=(x, 3.0))
        thread.start()
        thread.join()
        with pytest.raises(TypeError):
            scale(None)
    assert [call.args[0].tolist() for call in calls] == [[1, 1], [2, 2]]
    assert [call.kwargs for call in calls] == [{"offset": 1.0}, {}]
    assert (scale.__code__, vars(scale)) == (code, {})


def test_a_closure_is_restored_when_the_block_fails():
    factor = 3

    @functools.wraps(scale)
    def triple(x):
        return factor * x

    with pytest.raises(ZeroDivisionError), lab.record(triple) as calls:
        triple(2.0) / 0
    assert [call.args for call in calls] == [(2.0,)]
    assert (triple(1), triple.__wrapped__) == (3, scale)


@pytest.mark.parametrize("as_method", [True, False])
def test_only_the_calls_on_its_own_object_are_kept_with_a_copy_of_that(as_method):
    counter, other = Counter(), Counter()
    with lab.record(counter.add if as_method else counter) as calls:
        counter(1.0)
        other(5.0)
        counter(2.0)
    objects = [getattr(call.function, "__self__", call.function) for call in calls]
    assert [each.total[0] for each in objects] == [0, 1]
    assert (counter.total[0], other.total[0]) == (3, 5)


def test_a_partial_is_recorded_without_its_stored_arguments():
    shifted = functools.partial(scale, offset=1.0)
    with lab.record(shifted) as calls:
        assert (shifted(2.0), scale(3.0)) == (5, 6)
    assert [(call.args, call.kwargs) for call in calls] == [((2.0,), {})]


@pytest.mark.slow
def test_a_numba_function_is_recorded():
    compiled = pytest.importorskip("numba").njit(lambda x: 2 * x)
    kind = type(compiled)
    with lab.record(compiled) as calls:
        assert compiled(1.5) == 3
    assert ([call.args for call in calls], type(compiled)) == ([(1.5,)], kind)


@pytest.mark.parametrize(("limit", "value"), [("_MOST_CALLS", 200), ("_MOST_BYTES", 1600)])
def test_the_sample_is_bounded_and_even(monkeypatch, limit, value):
    monkeypatch.setattr(recording, limit, value)
    with lab.record(scale) as calls:
        for number in range(10_000):
            scale(float(number))
    numbers = [call.args[0] for call in calls]
    assert len(numbers) == 200
    assert numbers == sorted(numbers)
    assert np.histogram(numbers, 4, (0, 10_000))[0].min() > 30


@pytest.mark.parametrize("function", [np.sin, 3, Counter])
def test_what_cannot_be_watched_is_refused(function):
    with pytest.raises(lab.LabError, match="lab.record"), lab.record(function):
        pass


def test_an_empty_recording_is_explained():
    with lab.record(scale) as calls, pytest.raises(lab.LabError, match="when the with block ends"):
        lab.explore(scale, calls)
