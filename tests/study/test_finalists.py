"""`pick` times its finalists. Every timing here comes from a fake timer."""

import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support import explore

import poseidon_lab as lab
from poseidon_lab.calls import timing as original_timing
from poseidon_lab.cli import main
from poseidon_lab.solve.programs import Programs
from poseidon_lab.study import finalists
from poseidon_lab.targets import clock, timing
from poseidon_lab.targets.points import Points

BASELINE_NS = 100.0
TAU = 1e-3


def cubic(x, y):
    return (x * x * x + y) / (x + y * y) + x * y * 0.3


class Machine:
    """Gives the first program after the baseline `pick_ns`, and any other `rival_ns`."""

    def __init__(self):
        self.device = "this CPU"
        self.pick_ns = 50.0
        self.rival_ns = 60.0
        self.original_ns = 400.0
        self.runs = []

    def time(self, programs, target, points, *, briefly):
        self.runs.append(len(programs))
        times = [BASELINE_NS, self.pick_ns, *[self.rival_ns] * len(programs)]
        return [timing.Timing(ns, 0.0, self.device) for ns in times[: 1 + len(programs)]]


@pytest.fixture
def machine(monkeypatch):
    fake = Machine()
    monkeypatch.delenv("POSEIDON_LAB_TIMING")
    monkeypatch.setattr(Programs, "time", fake.time)
    monkeypatch.setattr(original_timing, "nanoseconds_on_points", lambda *_: fake.original_ns)
    monkeypatch.setattr(finalists, "_COMPILING_SECONDS", np.inf)
    with warnings.catch_warnings(action="error", category=lab.LabWarning):
        yield fake


@pytest.fixture(scope="module")
def explored():
    return explore(cubic, {"x": (1, 2), "y": (1, 2)}, enable_rewrites=False)


@pytest.fixture
def study(explored):
    measured = explored._state.runs.measured
    measured.timings = {}
    measured.timed_here = frozenset()
    return explored


def test_a_pick_stands_if_the_original_raises_while_it_is_timed(study, machine, monkeypatch):
    def fail(*_):
        raise NameError("name 'scale' is not defined")

    monkeypatch.setattr(original_timing, "nanoseconds_on_points", fail)
    choice = study.pick(tau=TAU)
    assert choice.error <= TAU
    with pytest.raises(NameError):
        choice.time()


def test_a_pick_is_timed_once_with_its_rivals_and_quotes_the_timing(study, machine):
    choice = study.pick(tau=TAU)
    assert study.pick(tau=TAU) is choice
    assert machine.runs == [3]
    assert (choice.timing.speedup_over_baseline, choice.timing.speedup_over_original) == (2, 8)
    assert "on this CPU, 2 times as fast as the baseline, and 8 times as fast as your function" in repr(
        choice
    )
    row = study.compare(choice).loc[choice.label]
    assert (row.predicted_cost, row.measured_speedup, row.timing_note) == (choice.cost, 2, "")


def test_a_pick_that_is_no_faster_is_warned_of_and_marked_but_stays_the_pick(study, machine):
    untimed = study.pick(tau=TAU, timed=False)
    frontier = list(study.frontier)
    machine.pick_ns = machine.rival_ns = 125.0
    with pytest.warns(lab.LabWarning, match="ran only 0.8 times as fast as the baseline[.]"):
        assert study.pick(tau=TAU) is untimed
    assert list(study.frontier) == frontier
    point = frontier.index(untimed)
    assert study.frontier.to_frame().timing_note[point] == "no faster"
    (rings,) = [trace for trace in study.frontier.plot().data if trace.name == "no faster"]
    assert rings.x[point] == untimed.cost
    page = study.panels(untimed).overview()
    assert "(no faster)" in page
    assert "but it is not" in page


def test_a_pick_that_is_slower_than_the_users_function_is_warned_of(study, machine):
    machine.original_ns = 25.0
    with pytest.warns(lab.LabWarning, match="ran only 0.5 times as fast as your function"):
        study.pick(tau=TAU)


def test_a_rival_that_is_clearly_faster_is_named(study, machine):
    machine.rival_ns = 25.0
    with pytest.warns(lab.LabWarning, match="but it ran 2 times as fast as this choice") as caught:
        choice = study.pick(tau=TAU)
    rival = str(caught[0].message).partition(" is predicted")[0]
    assert rival != choice.label
    assert study.timings.measured_speedup[rival] == 4


def test_timing_can_be_switched_off(study, machine, monkeypatch):
    assert study.pick(tau=TAU, timed=False).timing is None
    monkeypatch.setenv("POSEIDON_LAB_TIMING", "0")
    assert study.pick(tau=TAU).timing is None
    assert not machine.runs


def test_stored_timings_name_their_machine_and_give_way_to_this_ones(study, machine, tmp_path):
    study.frontier.measure()
    study.save(tmp_path / "saved.study")
    machine.device = "another CPU"
    for again in (lab.read_study(tmp_path / "saved.study"), pickle.loads(pickle.dumps(study))):
        assert "on this CPU" in repr(again.frontier[0])
        assert "on another CPU" in repr(again.pick(tau=TAU))
        assert set(again.timings.device) == {"another CPU"}


def test_the_command_quotes_the_timing_without_a_python_function(study, machine, monkeypatch, capsys):
    monkeypatch.setattr(
        "poseidon_lab.cli.explore.explore", lambda *_, **__: pickle.loads(pickle.dumps(study))
    )
    command = ["explore", "--example", "gelu", "--tau", "1e-3"]
    assert main(command) == 0
    assert (
        "Time:       50 ± 0 ns per point on this CPU, 2 times as fast as the baseline"
        in capsys.readouterr().out
    )
    assert main([*command, "--no-timing"]) == 0
    assert "as fast as" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cost", "speedup", "expected"),
    [
        (0.14, 0.9, True),
        (0.5, 1.02, True),
        (0.98, 0.99, False),
        (0.99, 0.86, True),
        (0.1, 2, False),
        (2, 0.3, False),
    ],
)
def test_noise_is_not_called_a_failed_prediction(cost, speedup, expected):
    assert timing.is_no_faster(cost, speedup) == expected


def test_a_brief_timing_of_a_long_call_takes_few_runs():
    class LongProgram:
        xp = np
        device = "slow"
        function = lab.kernel(cubic).body
        runs = 0

        def seconds(self, points, results):
            self.runs += 1
            return 0.5

    program = LongProgram()
    points = Points(1, {"x": np.ones(1), "y": np.ones(1)})
    (timed,) = timing.time_programs([program], points, 1, briefly=True)
    assert (timed.median, program.runs) == (5e8, 4)


def test_a_coarse_clock_gives_way_to_the_wall_clock(monkeypatch):
    monkeypatch.setattr(clock.time, "thread_time", lambda: 0.015625)
    assert clock.work_clock.__wrapped__() is clock.time.perf_counter


@pytest.mark.parametrize(("work", "on_cpu", "expected"), [(1.0, True, 1), (8.0, True, 4), (1.0, False, 4)])
def test_the_original_is_not_charged_for_other_programs_or_for_its_threads(
    work, on_cpu, expected, monkeypatch
):
    times = SimpleNamespace(
        thread_time=None, process_time=iter([0.0, work]).__next__, perf_counter=iter([0.0, 4.0]).__next__
    )
    monkeypatch.setattr(clock, "time", times)
    monkeypatch.setattr(clock, "work_clock", lambda: times.thread_time)
    assert clock.Stopwatch(on_cpu=on_cpu).seconds() == expected


def test_both_speedups_of_a_study_of_calls_are_those_of_its_drop_ins(machine, monkeypatch):
    monkeypatch.setattr(original_timing, "speedups_on_calls", lambda *_, **__: [2.0, 3.0])
    x = np.linspace(1, 2, 500)
    choice = explore(cubic, lab.call(x, x[::-1].copy()), enable_rewrites=False).pick(tau=TAU)
    assert (choice.timing.speedup_over_baseline, choice.timing.speedup_over_original) == (1.5, 3)
