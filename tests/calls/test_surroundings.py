"""A drop-in notices a change in anything that its function reads, and not only in a global variable."""

import collections
import contextvars
import logging
import os
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import poseidon_lab as lab
from poseidon_lab.study.calls import baseline_drop_in

X = np.linspace(1, 2, 4)
GAIN = contextvars.ContextVar("gain", default=2.0)
HISTORY = collections.deque([2.0])
SETTINGS = collections.defaultdict(float, gain=2.0)
TABLE = pd.DataFrame({"gain": [2.0], "name": ["first"]})
MODEL = types.SimpleNamespace(activation=np.sqrt)


def imported_gain():
    from lab_test_settings import gain

    return gain


def opened_gain():
    with open("gain.txt") as file:
        return float(file.read())


def optional_gain():
    try:
        return float(Path("other.txt").read_text())
    except OSError:
        return 2.0


def set_variable():
    os.environ["LAB_TEST_GAIN"] = "3"


def write_file():
    Path("gain.txt").write_text("3.25")


def make_file():
    Path("other.txt").write_text("3")


def change_table():
    TABLE.loc[0, "gain"] = 3.0


# Each has a function that reads a gain, and one that changes it.
READERS = {
    "getenv": (lambda: float(os.getenv("LAB_TEST_GAIN", "2")), set_variable),
    "environ.get": (lambda: float(os.environ.get("LAB_TEST_GAIN", "2")), set_variable),
    "in environ": (lambda: 3.0 if "LAB_TEST_GAIN" in os.environ else 2.0, set_variable),
    "all of environ": (lambda: float(dict(os.environ).get("LAB_TEST_GAIN", 2)), set_variable),
    "context variable": (lambda: GAIN.get(), lambda: GAIN.set(3.0)),
    "loadtxt": (lambda: np.loadtxt("gain.txt"), write_file),
    "open": (opened_gain, write_file),
    "exists": (lambda: 3.0 if os.path.exists("other.txt") else 2.0, make_file),
    "missing file": (optional_gain, make_file),
    "deque": (lambda: HISTORY[-1], lambda: HISTORY.append(3.0)),
    "defaultdict": (lambda: SETTINGS["gain"], lambda: SETTINGS.update(gain=3.0)),
    "table": (lambda: TABLE["gain"].iloc[0], change_table),
    "function in an object": (lambda: MODEL.activation(4.0), lambda: setattr(MODEL, "activation", np.exp)),
    "import": (imported_gain, lambda: setattr(sys.modules["lab_test_settings"], "gain", 3.0)),
}


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gain.txt").write_text("2")
    module = types.ModuleType("lab_test_settings")
    vars(module).update(gain=2.0, __file__=str(tmp_path / "lab_test_settings.py"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    yield
    os.environ.pop("LAB_TEST_GAIN", None)


@pytest.mark.parametrize(("read", "change"), READERS.values(), ids=READERS)
def test_a_change_sends_the_call_to_the_original(read, change):
    def amplified(x):
        return read() * x

    fast = baseline_drop_in(amplified, X)
    assert (fast(X).tolist(), fast.fallbacks) == ((2 * X).tolist(), 0)
    change()
    with pytest.warns(lab.LabWarning, match="has changed"):
        assert fast(X).tolist() == amplified(X).tolist() != (2 * X).tolist()


def appends(x):
    with open("log.txt", "a") as file:
        file.write("called")
    return 2 * x


def writes(x):
    Path("log.txt").write_text("called")
    return 2 * x


@pytest.mark.parametrize("function", [appends, writes])
def test_a_function_that_writes_a_file_is_refused(function):
    with pytest.raises(lab.LabError, match="writes a file"):
        baseline_drop_in(function, X)


def test_the_logging_modules_own_functions_are_left_out_as_a_loggers_are():
    def logged(x):
        logging.debug("The sum is %g", x.sum())
        return 2 * x

    assert baseline_drop_in(logged, X)(X).tolist() == (2 * X).tolist()
