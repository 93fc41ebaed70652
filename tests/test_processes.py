"""The lab in several threads, and in forked processes."""

import math
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction

import pytest
from support import as_written, explore

from poseidon_lab.forks import ProcessLock
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir.expr import Expr, num, var
from poseidon_lab.study.comparison import Comparison

# Only a hang takes this long, in seconds.
PATIENCE = 300
LOCK = ProcessLock()

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def gap(x):
    return math.sqrt(x + 1) - math.sqrt(x)


def frontier(top):
    study = explore(gap, {"x": (1, top)}, enable_pt=False, enable_approximations=False)
    return [(choice.cost, choice.bits, choice.source("c")) for choice in study.frontier]


def in_a_fork(function, *args):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, args).get(PATIENCE)


@pytest.fixture(scope="module")
def serial():
    return {top: frontier(top) for top in (1e9, 1e12)}


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path))


@pytest.fixture
def hasty_switching():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@contextmanager
def held_by_another_thread(context):
    entered = threading.Event()
    done = threading.Event()

    def hold():
        with context:
            entered.set()
            done.wait(PATIENCE)

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait(PATIENCE)
    try:
        yield
    finally:
        done.set()
        thread.join()


@needs_fork
def test_a_search_after_a_fork_gives_the_same_frontier(serial, empty_cache):
    assert in_a_fork(frontier, 1e9) == serial[1e9]


def take_every_lock():
    with LOCK:
        return len(as_written(gap, {"x": [1.0, 2.0, 7.0]}).baseline.compare().to_frame())


@needs_fork
def test_a_fork_inherits_no_held_lock():
    property_lock = getattr(Comparison._confirmed, "lock", threading.Lock())
    with (
        held_by_another_thread(LOCK),
        held_by_another_thread(Expr._interning),
        held_by_another_thread(property_lock),
    ):
        assert in_a_fork(take_every_lock) == 3


def test_threads_explore_as_one_does(serial, empty_cache, hasty_switching):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(frontier, serial)) == list(serial.values())


def test_equal_expressions_are_one_object_across_threads(hasty_switching):
    start = threading.Barrier(4)

    def build(_):
        start.wait(PATIENCE)
        return [var("raced") + num(Fraction(i, 7919)) for i in range(10_000)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(4))
    assert all(a is b for other in others for a, b in zip(first, other))


def test_the_recursion_limit_stays_raised_until_the_last_thread_leaves():
    usual = sys.getrecursionlimit()
    second = deep_recursion("the second")
    with held_by_another_thread(deep_recursion("the first")):
        raised = sys.getrecursionlimit()
        second.__enter__()
    assert sys.getrecursionlimit() == raised
    second.__exit__(None, None, None)
    assert sys.getrecursionlimit() == usual
