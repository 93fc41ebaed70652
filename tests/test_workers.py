"""Tasks on forked workers, and explorations that use them."""

import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import poseidon_lab as lab
from poseidon_lab.errors import collected_warnings, warn
from poseidon_lab.progress import Cancelled, watched
from poseidon_lab.workers import count
from poseidon_lab.workers.count import default_count, using_workers
from poseidon_lab.workers.tasks import Bar, Task, run_tasks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
ROOT = Path(__file__).parent.parent
FOR_EVER = 600


def results_of(works, results=None, **options):
    results = {} if results is None else results
    tasks = [Task(work, partial(results.__setitem__, number)) for number, work in enumerate(works)]
    with using_workers(3):
        run_tasks(tasks, Bar("Testing", show=False, delay=0), **{"at_once": True, **options})
    return [results[number] for number in range(len(works))]


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_tasks_run_in_other_processes_which_then_end():
    results = results_of([lambda n=n: (n * n, os.getpid()) for n in range(20)])
    assert [square for square, _ in results] == [n * n for n in range(20)]
    assert not any(is_running(process) for _, process in results)


def test_any_thread_can_have_workers():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(results_of, [os.getppid]).result() == [os.getpid()]


def test_a_single_task_starts_no_worker_unless_asked():
    assert results_of([os.getpid], at_once=False) == [os.getpid()]


def test_a_shared_object_keeps_its_identity():
    shared, other = [1], [2]
    ((first, second),) = results_of([lambda: (shared, other)], shared=[shared])
    assert first is shared and second == other and second is not other


def test_an_error_is_raised_here_and_a_dead_workers_task_is_done_here():
    with pytest.raises(ZeroDivisionError):
        results_of([lambda: 1, lambda: 1 / 0])
    here = os.getpid()
    assert results_of([lambda: 1, lambda: 2 if os.getpid() == here else os._exit(1), lambda: 3]) == [1, 2, 3]


def test_a_workers_warnings_are_issued_here():
    with collected_warnings() as messages, pytest.warns(RuntimeWarning, match="other"):
        results_of([lambda: warn("own", 1), lambda: warnings.warn("other", RuntimeWarning, stacklevel=1)])
    assert messages == ["own"]


def test_an_interrupt_reaches_the_running_task_whose_result_is_kept(tmp_path):
    def work():
        try:
            (tmp_path / "begun").touch()
            while True:
                time.sleep(0.01)
        except KeyboardInterrupt:
            return "so far"

    def interrupting():
        wait_until((tmp_path / "begun").exists)
        yield signal.raise_signal(signal.SIGINT)

    results = {}
    with pytest.raises(KeyboardInterrupt):
        results_of([work], results, meanwhile=interrupting())
    assert results == {0: "so far"}


def test_cancelling_ends_the_workers(tmp_path):
    def work():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(FOR_EVER)

    def cancel(stage):
        if any(tmp_path.iterdir()):
            raise Cancelled

    with pytest.raises(Cancelled), watched(cancel):
        results_of([work])
    assert not any(is_running(path.name) for path in tmp_path.iterdir())


def test_workers_end_with_a_parent_that_is_killed(tmp_path):
    def work():
        (tmp_path / str(os.getpid())).touch()
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(FOR_EVER)

    with warnings.catch_warnings(action="ignore"):
        parent = os.fork()
    if parent == 0:
        try:
            results_of([work])
        finally:
            os._exit(0)
    os.waitpid(parent, 0)
    (worker,) = tmp_path.iterdir()
    wait_until(lambda: not is_running(worker.name))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_the_default_keeps_to_the_affinity_and_the_quota(monkeypatch, tmp_path, files, expected):
    for name, text in {"own": "0::/a/b\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("POSEIDON_LAB_WORKERS")
    monkeypatch.setattr(count, "_CGROUPS", tmp_path)
    monkeypatch.setattr(count, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)))
    assert default_count() == expected


def test_a_bad_number_of_workers_is_refused(monkeypatch):
    with pytest.raises(lab.LabError, match="workers= must be a whole number"):
        lab.explore(lambda x: x + 1, {"x": (0, 1)}, workers=0)
    monkeypatch.setenv("POSEIDON_LAB_WORKERS", "many")
    with pytest.raises(lab.LabError, match="POSEIDON_LAB_WORKERS"):
        default_count()


SCRIPT = """
import os, sys
import poseidon_lab as lab
from poseidon_lab.workers import tasks

tasks._SECONDS_WORTH_WORKERS = 0
kernel = lab.kernel('''
def two(x, y):
    t = math.sqrt(x + 1) - math.sqrt(x)
    return t + y, t * y, math.exp(y) if y > 0.5 else y / 3
''')
for workers in (3, 1, 2):
    os.environ["POSEIDON_LAB_CACHE"] = f"{sys.argv[1]}/{workers}"
    study = lab.explore(kernel, {"x": (1, 1e6), "y": (0, 1)}, cost_model="data/cm_znver5.csv", workers=workers)
    tables = [study.candidates, study.remarks, study.frontier.to_frame()]
    print(hash("".join(table.to_csv(float_format=float.hex) for table in tables)), "egglog.bindings" in sys.modules)
"""


@pytest.mark.slow
def test_a_script_without_a_guard_gets_the_same_study_from_any_number_of_workers(tmp_path):
    """The last run forks a process that has run egglog."""
    run = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    digests, has_egglog = zip(*(line.split() for line in run.stdout.splitlines()))
    assert len(set(digests)) == 1
    assert has_egglog == ("False", "True", "True")
