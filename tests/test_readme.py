"""The README's examples run as they stand, in an empty folder."""

import re
import runpy
import shlex

import numpy as np
import pytest
from support import COSTS, ROOT

from poseidon_lab.cli import main
from poseidon_lab.targets.calibrate import host_model_path

README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path_factory, monkeypatch):
    """The made-up prices stand in the cache, which spares measuring this CPU."""
    monkeypatch.chdir(tmp_path_factory.mktemp("empty"))
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(cache))
    host_model_path().write_text(COSTS.to_csv())


def test_the_command(capsys):
    (command,) = re.findall(r"^poseidon-lab (explore .*)", README, re.MULTILINE)
    assert main(shlex.split(command, comments=True)) == 0
    assert "Picked:" in capsys.readouterr().out


def test_the_python_example(tmp_path, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    script = tmp_path / "example.py"
    script.write_text(example, encoding="utf-8")
    namespace = runpy.run_path(str(script))
    assert namespace["fast"](np.array([1e9]), np.array([2.0])) == pytest.approx(-2e-9, rel=1e-6)
    assert "double root(double b, double k)" in capsys.readouterr().out
