import json
import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import COSTS, ROOT, ROOT_INPUTS, explore, root

import poseidon_lab as lab
from poseidon_lab.cli import main

QUICK = {"cost_model": COSTS, "progress": False, "enable_rewrites": False}
CORES = "\n".join(f'(FPCore (x) :name "k{i}" :pre (<= 1 x 2) (/ (+ x {i}) (* x x)))' for i in range(1, 5))


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def cores(tmp_path):
    (path := tmp_path / "suite.fpcore").write_text(CORES)
    return path


class Fatal:
    """A predicate that kills the process that calls it, while `flag` exists."""

    def __init__(self, flag, once):
        self.flag, self.once = flag, once
        flag.touch()

    def __call__(self, x):
        if self.flag.exists():
            if self.once:
                self.flag.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return True


@pytest.fixture
def fatal(monkeypatch, tmp_path):
    """As a worker can import it."""
    import inspect

    (tmp_path / "fatal_predicate.py").write_text("import os, signal\n" + inspect.getsource(Fatal))
    monkeypatch.syspath_prepend(tmp_path)
    return lambda once: __import__("fatal_predicate").Fatal(tmp_path / "flag", once)


def test_each_kernel_has_a_row_and_a_failure_stays_in_its_own():
    suite = {"root": (root, ROOT_INPUTS), "unbound": root, "text": "def f(x): return str(x)", "none": 3}
    table = lab.explore_all(suite, tau=1.0, **QUICK).set_index("kernel")
    assert list(table.status) == ["done", "failed", "failed", "failed"]
    assert "b" in table.message["unbound"] and "line 1" in table.message["text"]
    alone = explore(root, ROOT_INPUTS, enable_rewrites=False)
    assert table.baseline_bits["root"] == alone.baseline.bits
    assert table.pick_cost["root"] == alone.pick(tau=1.0).cost
    assert lab.read_study(table.study["root"]).baseline.bits == alone.baseline.bits


def test_only_what_changed_is_explored_again():
    def run(*ranges, **options):
        suite = [(lambda x: math.exp(x) - 1, {"x": own}) for own in ranges]
        return list(lab.explore_all(suite, **QUICK | options).status)

    assert run((0, 1), [1.0, 2.0, 3.0]) == ["done", "done"]
    assert run((0, 1), [1.0, 2.0, 3.0], (0, 2), [1.0, 2.0, 4.0]) == ["cached", "cached", "done", "done"]
    assert run((0, 1), seed=1) == ["done"]
    assert run((0, 1), workers=3) == ["cached"]


def test_a_tau_that_nothing_meets_is_said(cores):
    with ThreadPoolExecutor(1) as executor:
        table = lab.explore_all(cores, tau=0.0, executor=executor, **QUICK)
    assert list(table.kernel) == ["k1", "k2", "k3", "k4"]
    assert table.pick_cost.isna().all() and table.message.str.contains("No choice meets").all()


def test_a_process_that_dies_fails_its_kernel_alone(fatal):
    first, second = CORES.splitlines()[:2]
    table = lab.explore_all([(first, None, {"where": fatal(once=False)}), second], jobs=2, **QUICK)
    assert list(table.status) == ["failed", "done"] and "died" in table.message[0]


@pytest.mark.slow
def test_a_dask_cluster_survives_a_killed_worker(cores, fatal, tmp_path, capsys):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        with distributed.Client(cluster) as client:
            killer = fatal(once=True)
            suite = [(CORES.splitlines()[0], None, {"where": killer}), cores]
            table = lab.explore_all(suite, executor=client, **QUICK)
        assert not killer.flag.exists() and list(table.status) == ["done"] * 5
        assert table.baseline_bits[0] == pytest.approx(table.baseline_bits[1], abs=0.05)
        (costs := tmp_path / "costs.csv").write_text(COSTS.to_csv())
        words = ["-i", "b=10:20", "-i", "k=1:2", "--cost-model", str(costs), "--json"]
        assert not main(
            ["explore", str(ROOT / "data/root.py"), "--scheduler", cluster.scheduler_address, *words]
        )
    assert [(row["kernel"], row["status"]) for row in json.loads(capsys.readouterr().out)] == [
        ("root", "done")
    ]


def test_an_entry_of_none_fails_in_its_own_row():
    table = lab.explore_all([None, (None, ROOT_INPUTS)], **QUICK)
    assert table.message.tolist() == ["None is not a kernel."] * 2


@pytest.mark.parametrize("entry", [(), (root, ROOT_INPUTS, {}, 1e-6)])
def test_a_tuple_of_the_wrong_length_is_refused(entry):
    with pytest.raises(lab.LabError, match=f"tuple of {len(entry)} items"):
        lab.explore_all([entry], **QUICK)


@pytest.mark.parametrize("options", [{"jobs": 0}, {"executor": "dask"}, {"tua": 1}])
def test_bad_options_are_refused_before_any_work(cores, options):
    with pytest.raises(lab.LabError, match=next(iter(options))):
        lab.explore_all(cores, **QUICK | options)
