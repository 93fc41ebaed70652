"""`source("python")` in the user's own statements, against the JIT."""

import inspect
import itertools
import linecache
import math
import textwrap

import pytest
from python_files import File
from support import as_written, assert_same_bits, python_function

import poseidon_lab as lab

SPECIAL = [0.0, -0.0, 1.0, -1.0, 3.0, 1e-300, 800.0, 1e300, math.inf, -math.inf, math.nan]
MODEL = '''
import math
from math import exp as grow

RATE = 0.25  # per year


def _grown(x):
    return grow(RATE*x)   # continuous


def gain(x: float, y: "Years" = 2.0) -> tuple[float, float]:
    """The gain."""
    # It cancels.
    gained = _grown(x) - 1
    return gained, y
'''
INPUTS = {"x": lab.log_uniform(1e-12, 1), "y": (1, 3)}


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_the_users_statements_stay_and_give_the_jits_bits(tmp_path, is_rewritten):
    original = File(tmp_path, MODEL).old.gain
    study = as_written(original, INPUTS, guard=False)
    choice = study.add_rewrite("expm1(0.25 * x)") if is_rewritten else study.baseline
    source = choice.source("python")
    kept = ["RATE = 0.25  # per year", "    # It cancels.", "    return gained, y"]
    kept.append('def gain(x: float, y: "Years" = 2.0) -> tuple[float, float]:')
    assert set(kept) <= set(source.split("\n"))
    assert ("math.expm1(" in source) == is_rewritten
    printed = python_function(source, "gain")
    assert inspect.getdoc(printed) == "The gain."
    jit = choice.jit()
    for point in itertools.product(SPECIAL, repeat=2):
        assert_same_bits(printed(*point), jit(*point))


def test_code_that_python_would_round_otherwise_is_left_to_the_printer(tmp_path):
    original = File(tmp_path, "import math\ndef total(x):\n    return math.log(x, 10)  # base\n").old.total
    choice = as_written(original, {"x": (1, 9)}).baseline
    source = choice.source("python")
    assert "math.log(x, 10)" not in source
    assert python_function(source, "total")(7.0) == choice.jit()(7.0)


@pytest.mark.parametrize("is_at_the_top", [True, False])
def test_a_function_from_a_notebook_cell_has_source_and_no_patch(monkeypatch, is_at_the_top):
    cell = "def gain(x: float):\n    return math.exp(x) - 1\n"
    cell = cell if is_at_the_top else f"if True:\n{textwrap.indent(cell, '    ')}"
    name = f"/tmp/ipykernel_1/{int(is_at_the_top)}.py"
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
    namespace = {"math": math}
    exec(compile(cell, name, "exec"), namespace)
    choice = as_written(namespace["gain"], {"x": INPUTS["x"]}, guard=False).add_rewrite("expm1(x)")
    source = choice.source("python")
    assert ("def gain(x: float):" in source) == is_at_the_top
    assert python_function(source, "gain")(1e-12) == math.expm1(1e-12)
    with pytest.raises(lab.LabError, match="notebook cell"):
        choice.patch()
