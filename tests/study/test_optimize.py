"""`lab.optimize` within one process. Decorating a function anew stands for a new run of the program."""

import copy
import functools
import inspect
import math
import pickle
import threading
import warnings
from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pytest
from support import ROOT

import poseidon_lab as lab
from poseidon_lab.solve import trials
from poseidon_lab.study.optimizing import decorator, optimizer, search

PRICES = lab.read_cost_model(ROOT / "data" / "cm_znver5.csv")
# With these, a search only has the kernel as written to offer, and takes a fraction of a second.
NO_CHANGES = {"enable_rewrites": False, "enable_pt": False, "enable_multifloat": False}
X = np.linspace(1, 2, 40)
SCALE = 3.0

slow = pytest.mark.slow


def optimized(function, **keywords):
    return lab.optimize(**{"tau": 1e-12, "min_points": 40, "cost_model": PRICES, **NO_CHANGES, **keywords})(
        function
    )


def runs_as_drop_in(function):
    return "drop-in" in repr(function)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(decorator, "before_the_end", lambda name, speak: None)
    return tmp_path / "cache" / "optimized"


@pytest.fixture(autouse=True)
def speedup(monkeypatch):
    """No test depends on a timing. Setting `speedup.value` says what the timing finds."""

    def fake(choice, settings):
        return fake.value

    fake.value = 2.0
    monkeypatch.setattr(search, "_speedup", fake)
    return fake


@pytest.fixture
def said(capsys):
    return lambda: capsys.readouterr().err


def helper(x):
    return SCALE * x


def scaled(x, mode="square"):
    """Scale a power."""
    if mode not in ("square", "cube"):
        raise KeyError(mode)
    return helper(x * x if mode == "square" else x * x * x)


def gap(x):
    return np.sqrt(x + 1) - np.sqrt(x)


def root_of(x):
    if x < 0:
        raise ValueError("x must not be negative")
    return math.sqrt(x) / (x - 100)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "needs the accuracy"),
        ({"tau": -1}, "tau= must be"),
        ({"tau": 1e9}, "allows any result"),
        ({"tau": 1e-9, "min_points": 0}, "min_points= must be"),
        ({"tau": 1e-9, "sede": 1}, "takes no sede=. Is it seed="),
        ({"tau": 1e-9, "target": "tpu"}, "The target must be"),
        ({"tau": 1e-9, "exclude": ["sqr"]}, "no operator"),
        ({"tau": 1e-9, "atol": "small"}, "atol= takes only"),
        ({"tau": 1e-9, "cost_model": "missing.csv"}, "missing.csv"),
    ],
)
def test_wrong_keywords_are_refused_at_decoration(keywords, message):
    with pytest.raises(lab.LabError, match=message):
        lab.optimize(**keywords)


def test_it_looks_like_the_function(said):
    function = optimized(scaled)
    assert (function.__name__, function.__doc__) == ("scaled", "Scale a power.")
    assert inspect.signature(function) == inspect.signature(scaled)
    assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
    with pytest.raises(lab.LabError, match="has not been called"):
        function.study  # noqa: B018
    function(X[:3])
    assert "study" not in dict(inspect.getmembers(function))
    assert not said()


def test_it_explores_once_and_a_later_run_uses_the_result_at_once(said, monkeypatch):
    function = optimized(scaled)
    function(X[:30])
    assert not said()
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        np.testing.assert_array_equal(function(X[:10]), scaled(X[:10]))
    announced, switched = said().splitlines()
    assert "Exploring scaled for tau=1e-12 on 2 recorded calls" in announced
    assert "now runs as its drop-in" in switched

    later = optimized(scaled)
    np.testing.assert_array_equal(later(X[:1]), scaled(X[:1]))
    assert runs_as_drop_in(later)
    assert not said()
    # The study from the cache has its original to fall back on.
    with pytest.warns(lab.LabWarning, match="handed a call to the original"):
        np.testing.assert_array_equal(later.study.picks[-1].drop_in()(X, "cube"), scaled(X, "cube"))

    for other in (X.astype(np.float32)[:3], X[:4].reshape(2, 2), 1.5, np.arange(3)):
        got = later(other)
        assert type(got) is type(scaled(other))
        np.testing.assert_array_equal(got, scaled(other), strict=True)
    np.testing.assert_array_equal(later(X[:3], mode="cube"), scaled(X[:3], "cube"))
    with pytest.raises(KeyError, match="fifth"):
        later(X, "fifth")
    assert not said()

    for changed in ({"tau": 1e-13}, {"seed": 1}):
        other = optimized(scaled, **changed)
        other(X[:1])
        assert not runs_as_drop_in(other)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    for each in (later, optimized(scaled)):
        np.testing.assert_array_equal(each(X[:3]), 5 * X[:3] ** 2)


def test_the_key_follows_the_kernel_and_not_its_place_in_the_file(tmp_path):
    def version(name, text):
        path = tmp_path / f"{name}.py"
        path.write_text(text)
        namespace = {}
        exec(compile(text, str(path), "exec"), namespace)
        return optimized(namespace["f"])

    text = "def g(x):\n    return x + 1\n\ndef f(x):\n    return g(x) * x\n"
    version("first", text)(X)
    moved = version("moved", f"# A comment.\n\n{text}")
    edited = version("edited", text.replace("+ 1", "+ 2"))
    assert (moved(X[:1]), edited(X[:1])) == (2, 3)
    assert (runs_as_drop_in(moved), runs_as_drop_in(edited)) == (True, False)

    # This function's file is edited after its import, to a text for which the cache has a drop-in.
    stale = version("stale", text.replace("+ 1", "+ 3"))
    (tmp_path / "stale.py").write_text(text)
    assert stale(X[:1]) == 4


def test_scalar_calls_keep_the_originals_exceptions(said):
    function = optimized(root_of, min_points=1000)
    for x in X.tolist():
        function(x)
    assert not said()
    assert function.study.picks[-1].points == len(X)
    assert "Exploring root_of" in said()
    assert function(4.0) == function(np.float64(4.0)) == root_of(4.0)
    with pytest.raises(ValueError, match="must not be negative") as raised:
        function(-1.0)
    assert raised.value.__context__ is None
    with pytest.raises(ZeroDivisionError):
        function(100.0)
    with pytest.raises(TypeError, match="missing 1 required"):
        function()
    assert not said()


def test_a_function_that_cannot_be_read_runs_once_for_each_call(said):
    seen = []

    def logged(x):
        seen.append(x)
        return x * 2

    function = optimized(logged)
    assert [function(float(x)) for x in range(1200)] == [2.0 * x for x in range(1200)]
    assert seen == list(range(1200))
    message = said()
    assert message.count("logged runs as written") == 1
    assert "seen.append(x)" in message
    with pytest.raises(lab.LabError, match="cannot be compiled"):
        function.study  # noqa: B018


def test_a_generator_or_a_coroutine_stays_what_it_is(said):
    def items(x):
        yield 2 * x

    async def later(x):
        return 2 * x

    for function in (items, later):
        assert optimized(function) is function
        assert f"{function.__name__} runs as written, since it is a generator or is async" in said()


def test_the_originals_attributes_and_arguments_can_be_looked_up():
    cached = optimized(functools.cache(gap))
    assert cached.cache_info().currsize == 0
    assert inspect.getfullargspec(optimized(scaled)).args == ["x", "mode"]
    assert not hasattr(cached, "units")


def test_inputs_that_drift_are_told_with_the_file_to_delete(cache, said, monkeypatch):
    runner = Mock(wraps=search.Runner)
    monkeypatch.setattr(search, "Runner", runner)
    optimized(scaled)(X)
    (verdict,) = cache.glob("*.json")
    version, _ = runner.call_args.args
    version.miss_warning.issue({"x": np.array([50.0])})
    assert f"delete {verdict}" in said()


def test_an_argument_that_no_kernel_takes_goes_to_the_original(said):
    function = optimized(scaled)
    masked = np.ma.masked_greater(X, 1.5)
    for _ in range(2):
        assert function(masked).count() == masked.count()
    assert said().count("MaskedArray") == 1


def test_calls_that_the_drop_in_cannot_serve_are_told_as_such(said):
    def reverse(x, out):
        out[:] = 2 * x[::-1]

    function = optimized(reverse)
    function(X, np.empty_like(X))
    both = X.copy()
    function(both, both)
    np.testing.assert_array_equal(both, 2 * X[::-1])
    assert "Some calls of reverse run as written" in said()


def test_too_few_calls_are_told_at_the_end(said):
    function = optimized(scaled)
    function(X[:7])
    function._optimizer.say_if_never_explored()
    assert "1 call gave only 7 of the 40 points" in said()


def test_a_failure_of_the_lab_is_told_once_and_remembered(said, monkeypatch):
    def broken(*args, **kwargs):
        raise IndexError("a fault")

    monkeypatch.setattr(search, "explore", broken)
    for searches in (1, 0):
        function = optimized(scaled)
        for _ in range(3):
            np.testing.assert_array_equal(function(X), scaled(X))
        message = said()
        assert (message.count("Exploring"), message.count("IndexError: a fault")) == (searches, 1)


def test_an_interrupt_ends_the_call_and_caches_nothing(said, cache, monkeypatch):
    def interrupted(*args, **kwargs):
        raise KeyboardInterrupt

    function = optimized(scaled)
    with monkeypatch.context() as patch:
        # `explore` catches this one, and returns what it has.
        patch.setattr(trials, "run_tasks", interrupted)
        with pytest.raises(KeyboardInterrupt):
            function(X)
    assert "interrupted" in said()
    assert not list(cache.glob("*.json"))
    monkeypatch.setattr(decorator, "_MOST_FRUITLESS_CALLS", 2)
    for _ in range(3):
        np.testing.assert_array_equal(function(X), scaled(X))
    assert not said()
    assert function.study.picks
    function(X)
    assert function._entries


@slow
def test_the_original_stays_where_nothing_is_faster_or_meets_tau(said, speedup):
    speedup.value = 0.9
    for tau, reason in [(1e-12, "Nothing that meets tau=1e-12 is faster"), (0, "No choice meets tau=0")]:
        for searches in (1, 0):
            function = optimized(scaled, tau=tau)
            function(X)
            function(X)
            message = said()
            assert (message.count("Exploring"), message.count(reason)) == (searches, 1)
            assert not runs_as_drop_in(function)
            assert function.study.kernel.python is scaled


@slow
def test_a_slower_choice_replaces_an_original_that_misses_tau(said, speedup):
    speedup.value = 0.5
    function = lab.optimize(tau=1e-15, cost_model=PRICES)(gap)
    x = np.geomspace(1, 1e16, 1000)
    assert function(x)[-1] == 0
    assert "The original misses tau=1e-15" in said()
    # A later pick of the user's does not change what runs.
    function.study.pick(tau=1)
    np.testing.assert_allclose(function(x), 1 / (np.sqrt(x + 1) + np.sqrt(x)), rtol=1e-14)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(function(np.full(100_000, -5.0)), np.nan)


@slow
@pytest.mark.parametrize("suffix", [".json", ".study"])
def test_a_damaged_cache_is_replaced(suffix, cache, said):
    optimized(scaled)(X)
    (path,) = cache.glob(f"*{suffix}")
    path.write_bytes(path.read_bytes()[:-20])
    said()
    for searches in (1, 0):
        function = optimized(scaled)
        np.testing.assert_array_equal(function(X), scaled(X))
        assert runs_as_drop_in(function)
        assert said().count("Exploring") == searches


@slow
def test_a_cache_that_cannot_be_written_only_costs_time(cache, said):
    cache.parent.write_text("This file is in the folder's way.")
    function = optimized(root_of)
    for x in X.tolist():
        function(x)
    assert "The next run will explore root_of again" in said()
    assert function(np.float64(4.0)) == root_of(4.0)
    assert [bool(kind.runner) for kind in function._optimizer.kinds] == [True, True]


@dataclass
class Rod:
    u: np.ndarray
    rate: float = 0.25
    steps: int = 0

    def step(self, dt):
        self.u[1:] += self.rate * dt * self.u[:-1]
        self.steps += 1
        return self


@slow
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_method_changes_its_object_once_in_each_call(is_bound, said):
    for searches in (1, 0):

        class Faster(Rod):
            step = optimized(Rod.step)

        rod = Rod(X.copy()) if is_bound else Faster(X.copy())
        step = optimized(rod.step) if is_bound else rod.step
        expected = Rod(X.copy())
        for _ in range(3):
            assert step(0.5) is rod
            expected.step(0.5)
        np.testing.assert_array_equal(rod.u, expected.u)
        assert rod.steps == 3
        assert runs_as_drop_in(step if is_bound else Faster.step)
        assert said().count("Exploring") == searches


def power(x, factors):
    return x if factors == "x" else x * power(x, factors[1:])


@slow
def test_recursion_and_other_decorated_functions_are_read_as_written(monkeypatch, said):
    monkeypatch.setitem(globals(), "power", optimized(power))
    for _ in range(2):
        np.testing.assert_array_equal(power(X, "xxx"), X * (X * X))
    assert runs_as_drop_in(power)
    np.testing.assert_array_equal(power(X[:2], "xx"), X[:2] * X[:2])
    assert said().count("Exploring") == 1

    # In binary32 the helper is far from the original, which the outer function's check must not see.
    monkeypatch.setitem(
        globals(), "helper", optimized(helper, tau=1e-3, enable_pt=True, enable_three_tier=False)
    )
    outer = optimized(scaled)
    for _ in range(2):
        outer(X)
    np.testing.assert_array_equal(outer(X), 3 * (X * X))
    assert runs_as_drop_in(outer)


def warned(x):
    if x > 100:
        warnings.warn("x is large", stacklevel=1)
    return x * x + 1


@slow
def test_a_path_that_no_recorded_call_took_is_left_to_the_original(said):
    for calls, searches in [(X, 1), (X[:1], 0)]:
        function = optimized(warned)
        for x in calls.tolist():
            function(x)
        assert runs_as_drop_in(function)
        assert said().count("Exploring") == searches
        with pytest.warns(UserWarning, match="x is large"):
            assert function(200.0) == 40001


@slow
def test_only_a_few_kinds_of_call_are_explored(said, monkeypatch):
    monkeypatch.setattr(optimizer, "_MOST_SEARCHES", 1)
    monkeypatch.setattr(optimizer, "_MOST_KINDS", 2)
    function = optimized(functools.partial(scaled, mode="cube"))
    for x in (X, X.astype(np.float32), X.reshape(2, -1)) * 2:
        np.testing.assert_array_equal(function(x), scaled(x, "cube"), strict=True)
    message = said()
    assert [message.count(text) for text in ("Exploring", "explored 1 other", "had 2 kinds")] == [1, 1, 1]


@slow
def test_other_threads_run_the_original_during_a_search(monkeypatch, said):
    function = optimized(scaled)
    results = []

    def explore(*args, **kwargs):
        other = threading.Thread(target=lambda: results.append(function(X)))
        other.start()
        other.join()
        return lab.explore(*args, **kwargs)

    monkeypatch.setattr(search, "explore", explore)
    function(X)
    np.testing.assert_array_equal(results, [scaled(X)])
    assert said().count("Exploring") == 1


@slow
def test_the_rest_of_the_lab_takes_a_decorated_function_as_its_original(said):
    function = optimized(gap, min_points=1)
    assert lab.kernel(function).arguments == ("x",)
    assert lab.explore(function, lab.call(X), cost_model=PRICES, **NO_CHANGES).kernel.python is gap
    assert lab.check(function, lab.call(X), tau=1e-12).passed
    assert not said()
