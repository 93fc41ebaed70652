"""A time budget and an interrupt are answered. Stages are counted against a made-up clock, never timed."""

import itertools
import math
import os
import signal
import threading

import pytest
from support import ROOT_INPUTS, as_written, explore, root

import poseidon_lab as lab
from poseidon_lab.targets.cpu.interrupts import interruptibly


def ticking(monkeypatch, seconds):
    """Each look at the clock takes that long. Returns the clock."""
    ticks = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: seconds * next(ticks))
    return lambda: seconds * next(ticks)


def long_sum(x):
    total = 0.0
    for i in range(200_000):
        total += math.sin(x + i) / (i + 1)
    return total


@pytest.mark.parametrize("seconds", [1e-4, 1e-3, 1e-2])
def test_every_stage_keeps_the_budget(seconds, monkeypatch):
    kernel, inputs = lab.gallery.example("eigenvalues")
    clock = ticking(monkeypatch, seconds)
    with pytest.warns(lab.LabWarning, match="holds what was found"):
        study = explore(kernel, inputs, time_budget=2)
    assert clock() < 2 + 2 + 1000 * seconds and study.baseline.points > 0


def test_a_point_that_outlasts_the_budget_is_given_up(monkeypatch):
    ticking(monkeypatch, 0.25)
    with pytest.warns(lab.LabWarning, match="only predicted"):
        study = explore(long_sum, {"x": (0, 1)}, time_budget=5)
    assert study.baseline.evidence == "predicted" and study.baseline.points == 0


def test_after_an_interrupt_nothing_is_fitted(monkeypatch, tmp_path):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path))
    monkeypatch.setattr("poseidon_lab.candidates.algebra.egraph.saturate", interrupted)
    with pytest.warns(lab.LabWarning, match="interrupted"):
        study = explore(root, ROOT_INPUTS)
    assert not {"fused", "approximation"} & set(study.candidates.kind)


@pytest.fixture
def ctrl_c_raises():
    """A shell starts a background job with Ctrl-C ignored, and Python then installs no handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_an_interrupt_does_not_wait_for_the_work():
    release = threading.Event()
    events = []

    def work(abandoned):
        events.append(abandoned)
        os.kill(os.getpid(), signal.SIGINT)
        release.wait()

    with pytest.raises(KeyboardInterrupt):
        interruptibly(work)
    assert events[0].is_set()
    release.set()


def test_a_compiled_loop_runs_where_it_can_be_abandoned(monkeypatch):
    def kernel(x, n):
        for _ in range(n):
            x = math.sin(x) + 1
        return x

    fast, threads = as_written(kernel, {"x": (0, 1), "n": 3}).baseline.jit(), []
    run = type(fast._program)._run_range
    monkeypatch.setattr(
        type(fast._program), "_run_range", lambda *a: threads.append(threading.current_thread()) or run(*a)
    )
    assert fast(0.5, 1000) == kernel(0.5, 1000)
    assert threading.main_thread() not in threads
