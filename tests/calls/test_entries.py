"""Native entries serve the usual calls without running any bytecode, and leave all else as it was."""

import gc
import inspect
import math
import sys
import threading
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from drop_ins import assert_same

import poseidon_lab as lab
from poseidon_lab.errors import LabWarning
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

SCALE = 2.0
WEIGHTS = [0.5, 0.25]
TABLE = np.array([1.0, 3.0])
Pair = namedtuple("Pair", "low high")


def runs_bytecode(function, *args, **kwargs):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return "call" in events


def is_native(function, *args, **kwargs):
    """Whether the call comes to run no Python function. One that a busy machine holds up puts that off."""
    return not all(runs_bytecode(function, *args, **kwargs) for _ in range(20))


def blend(x, y, share=0.25, *, mode="plain"):
    mixed = share * x + (1 - share) * y
    return mixed if mode == "plain" else -mixed


def scaled(x):
    return SCALE * x + WEIGHTS[0] * math.sqrt(x) + TABLE[1]


@dataclass
class Spring:
    stiffness: float
    label: str = "spring"

    def force(self, x):
        return -self.stiffness * x


def of_structures(state, pair, options, spring):
    x, v = state
    return [v * pair.low, spring.force(x) * options["gain"]], None


def counted(z, n):
    return z * z + n, n + 1, z.real > n


def softened(x, width):
    return np.sqrt(x * x + width), np.float32(2) * width


def differences(u, n):
    return (u[1:] - u[:-1]) * np.sum(u), np.zeros((n // 2 + 1, 2))


def relax(u, source):
    u[1:] += 0.5 * source[:-1]
    return u


X = np.linspace(1, 2, 7)
CALLS = [
    (blend, (1.5, 2.5), {}),
    (blend, (np.float64(1.5),), {"mode": "plain", "y": 2.5}),
    (blend, (np.float32(1.5), np.float32(2.5)), {}),
    (scaled, (1.5,), {}),
    (Spring(3.0).force, (1.5,), {}),
    (of_structures, ([1.5, 2.5], Pair(3.5, 4.5), {"gain": 5.5}, Spring(3.0)), {}),
    (counted, (1.5 + 2j, 1000), {}),
    (softened, (np.ones((30, 20)), 0.5), {}),
    (differences, (X, 1001), {}),
]


@pytest.mark.parametrize(("function", "args", "kwargs"), CALLS)
def test_a_usual_call_is_native_and_keeps_no_reference(function, args, kwargs):
    drop_in = baseline_drop_in(function, *args, **kwargs)
    assert is_native(drop_in, *args, **kwargs)
    assert_same(drop_in(*args, **kwargs), function(*args, **kwargs))

    watched = [*args, *kwargs.values(), np.dtype(float), SCALE, WEIGHTS, TABLE, drop_in]
    gc.collect()
    counts = [sys.getrefcount(each) for each in watched]
    blocks = sys.getallocatedblocks()
    for _ in range(2000):
        drop_in(*args, **kwargs)
    assert sys.getallocatedblocks() < blocks + 500
    assert [sys.getrefcount(each) for each in watched] == counts
    assert drop_in.fallbacks == 0


def test_each_spelling_and_each_mix_of_floats_gets_an_entry():
    drop_in = baseline_drop_in(blend, 1.0, 2.0, 0.5)
    for args, kwargs in [((1.0, 3.0), {}), ((np.float64(1), 3.0, 0.5), {}), ((), {"y": 3.0, "x": 1.0})]:
        assert is_native(drop_in, *args, **kwargs)
        assert_same(drop_in(*args, **kwargs), blend(*args, **kwargs))
    assert inspect.signature(drop_in) == inspect.signature(blend)
    with pytest.warns(LabWarning, match="mode is 'other'") as caught:
        assert drop_in(1.0, 3.0, mode="other") == -2.5
    assert caught[0].filename == __file__
    for args, kwargs in [
        ((1.0,), {}),
        ((1.0, 2.0), {"x": 1.0}),
        ((), {"x": 1.0, "z": 3.0}),
        ((1.0, None), {}),
    ]:
        with pytest.raises(TypeError):
            drop_in(*args, **kwargs)


@pytest.mark.filterwarnings("ignore::poseidon_lab.errors.LabWarning")
def test_an_entry_sees_changed_globals_and_leaves_exceptions_to_the_original(monkeypatch):
    drop_in = baseline_drop_in(scaled, 1.5)
    assert is_native(drop_in, 4.0)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        drop_in(-1.0)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert drop_in(4.0) == 16.0
    monkeypatch.undo()
    for table, position, expected in ((WEIGHTS, 0, 14.0), (TABLE, 1, 13.0)):
        table[position] += 1
        try:
            assert drop_in(4.0) == expected
        finally:
            table[position] -= 1
    assert (drop_in(4.0), drop_in.fallbacks) == (12.0, 4)


@pytest.mark.filterwarnings("ignore::poseidon_lab.errors.LabWarning")
def test_an_entry_leaves_awkward_arrays_to_python():
    drop_in = baseline_drop_in(relax, X.copy(), X)
    assert is_native(drop_in, X.copy(), X)
    for source in (X[::-1], np.repeat(X, 2)[::2], X.astype(">f8"), X.astype(np.float32)):
        assert_same(drop_in(X.copy(), source), relax(X.copy(), source))
    ours, theirs = np.arange(8.0), np.arange(8.0)
    assert_same(drop_in(ours[1:], ours[:-1]), relax(theirs[1:], theirs[:-1]))
    with pytest.raises(ValueError, match="read-only"):
        drop_in(np.frombuffer(X.tobytes()), X)
    with pytest.raises(ValueError, match="broadcast"):
        drop_in(X.copy(), X[:4].copy())


def test_a_call_that_may_be_much_longer_than_the_last_is_left_to_python_which_can_be_interrupted():
    def halved(u, steps):
        for _ in range(steps):
            u = u / 2
        return u

    drop_in = baseline_drop_in(halved, X, 2)
    assert is_native(drop_in, np.ones(1000), 2)
    assert runs_bytecode(drop_in, np.ones(1000), 20)
    assert runs_bytecode(drop_in, np.ones(10_000), 20)


def test_the_code_outlives_all_who_can_call_it_and_no_longer():
    results = []

    class CallsAtItsEnd:
        def __del__(self):
            results.append(self.drop_in(1.0, 5.0))

    drop_in = baseline_drop_in(blend, 1.0, 2.0)
    assert is_native(drop_in, 1.0, 2.0)
    drop_in.holder = CallsAtItsEnd()
    drop_in.holder.drop_in = drop_in
    reference = weakref.ref(drop_in)
    del drop_in
    gc.collect()
    assert (results, reference()) == ([4.0], None)


def test_threads_may_share_a_drop_in_from_its_first_call():
    drop_in = baseline_drop_in(softened, X, 0.5)
    agreed = []

    def work(x):
        agreed.append(all(np.array_equal(drop_in(x, 0.5)[0], softened(x, 0.5)[0]) for _ in range(50)))

    threads = [threading.Thread(target=work, args=(np.full(2000, float(k)),)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 4


def test_jit_is_native_on_numbers_and_columns():
    def mixed(x, y):
        return x * y + 1, x - y

    kernel = CompiledKernel(CpuProgram(lab.kernel(mixed).body), {})
    out = (np.empty(7), np.empty(7))
    for args, kwargs in [((2.0, 3), {}), ((X, X), {}), ((X,), {"y": 2.0}), ((X, 2.0), {"out": out})]:
        assert is_native(kernel, *args, **kwargs)
        expected = mixed(np.float64(args[0]), kwargs.get("y", args[-1]))
        assert_same(kernel(*args, **kwargs), expected)
    assert kernel(X, 3.0, out=out)[1] is out[1]
    assert_same(kernel(X, X[:1].copy()), mixed(X, X[:1]))
    assert kernel(X[:0], X[:0])[0].shape == (0,)
    x = X.copy()
    assert_same(kernel(x, 2.0, out=(x, out[1])), mixed(X, 2.0))
    with pytest.raises(lab.LabError, match="out= needs"):
        kernel(X, 2.0, out=(np.empty(6), np.empty(7)))


def test_jit_is_native_on_brief_calls_of_a_kernel_on_arrays():
    def accumulate(u, step):
        for i in range(1, len(u)):
            u[i] += step * u[i - 1]
        return u[len(u) - 1]

    kernel = CompiledKernel(CpuProgram(lab.kernel(accumulate, {"u": X, "step": (0, 1)}).body), {})
    u = X.copy()
    expected = accumulate(u, 0.5), u
    assert is_native(kernel, X, 0.5)
    assert_same(kernel(X, 0.5), expected)
    out = np.empty(()), np.empty(7)
    assert is_native(kernel, X, 0.5, out=out)
    assert_same(out[1], u)
    assert X[-1] == 2
    with pytest.raises(lab.LabError):
        kernel(X[:0], 0.5)
