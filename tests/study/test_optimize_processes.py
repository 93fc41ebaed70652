"""`lab.optimize` in real programs, several of which share one cache."""

import os
import signal
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="sends signals and forks")]

# The predicate runs during the search. If the program is told to, it holds the search up until a line comes in.
PROGRAM = f"""
import multiprocessing, os, sys, time
import numpy as np
import poseidon_lab as lab

def held_up(x):
    if os.environ.pop("HOLD", None):
        print("searching", flush=True)
        sys.stdin.readline()
    return True

PRICES = {str(ROOT / "data" / "cm_znver5.csv")!r}
ONLY_REWRITES = dict(enable_pt=False, enable_approximations=False, enable_multifloat=False)

@lab.optimize(tau=1e-14, min_points=50, where=held_up, cost_model=PRICES, **ONLY_REWRITES)
def gap(x):
    return np.sqrt(x + 1) - np.sqrt(x)

X = np.geomspace(1, 1e16, 50)

def is_cured(count):
    return bool(gap(X[-count:])[-1] > 0)

if __name__ == "__main__":
    exec(sys.argv[1])
"""


@pytest.fixture(scope="module")
def shared_bytecode(tmp_path_factory):
    """Where Python is told to write no bytecode, each program would spend most of its time compiling the lab."""
    if not sys.dont_write_bytecode:
        return {}
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path_factory.mktemp("bytecode"))}


@pytest.fixture
def start(tmp_path, shared_bytecode):
    (tmp_path / "program.py").write_text(PROGRAM)
    started = []

    def start(code, **variables):
        variables |= {"PYTHONPATH": str(ROOT), "POSEIDON_LAB_CACHE": str(tmp_path / "cache")}
        variables |= shared_bytecode
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-W", "error", str(tmp_path / "program.py"), code]
        started.append(subprocess.Popen(command, env=os.environ | variables, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finished(process, text=""):
    out, err = process.communicate(text, timeout=200)
    assert process.returncode == 0, err
    return out.split(), err


def test_one_process_searches_and_the_others_take_up_its_result(start):
    searching = start("is_cured(50); print(is_cured(50))", HOLD="1")
    assert searching.stdout.readline() == "searching\n"
    waiting = start("print(is_cured(50), flush=True)\nwhile not is_cured(50): time.sleep(0.1)")
    assert waiting.stdout.readline() == "False\n"
    out, err = finished(searching, "\n")
    assert (out, err.count("Exploring gap")) == (["True"], 1)
    assert "Exploring" not in finished(waiting)[1]

    in_a_pool = (
        "with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.apply(gap, [X[-1:]])[0] > 0)"
    )
    out, err = finished(start(f"print(is_cured(1))\n{in_a_pool}"))
    assert out == ["True", "True"]
    assert "Exploring" not in err


def test_the_lock_dies_with_its_process_and_an_interrupt_ends_the_program(start, tmp_path):
    killed = start("is_cured(50)", HOLD="1")
    assert killed.stdout.readline() == "searching\n"
    heir = start("print(is_cured(50), flush=True)\nwhile not is_cured(50): time.sleep(0.1)", HOLD="1")
    assert heir.stdout.readline() == "False\n"
    killed.kill()
    assert heir.stdout.readline() == "searching\n"
    heir.send_signal(signal.SIGINT)
    heir.wait(timeout=200)
    err = heir.stderr.read()
    assert "The search was interrupted" in err
    assert err.endswith("KeyboardInterrupt\n")
    assert not list(tmp_path.glob("cache/optimized/*.json"))


def test_a_process_without_the_script_runs_the_function_and_too_few_calls_are_told(start):
    pytest.importorskip("cloudpickle")
    receiver = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(0.0))"
    command = [sys.executable, "-c", receiver]
    sender = f"import cloudpickle, subprocess; subprocess.run({command!r}, input=cloudpickle.dumps(gap))"
    out, err = finished(start(f"{sender}; is_cured(1)"))
    assert out == ["1.0"]
    assert err.count("gap was not explored, since 1 call gave only 1 of the 50 points") == 1
