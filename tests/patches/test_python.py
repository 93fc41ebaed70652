"""Patches of Python files are applied by git, and the result is run beside the original and mpmath."""

import inspect
import itertools
import math
import re
import statistics
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from fake_page import settled
from python_files import File
from support import as_written, explore, seeds

import poseidon_lab as lab
from poseidon_lab.cli import main

COSTS = Path(__file__).parents[2] / "data" / "cm_znver5.csv"
SMALL = {"x": lab.log_uniform(1e-15, 1)}
TINY = np.geomspace(1e-15, 1, 40)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 5e-324, 1e-200, 1e200, -1e200, 800.0, math.inf, -math.inf, math.nan]


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def close(expected):
    return pytest.approx(expected, rel=1e-15, abs=0)


ROOT = '''
"""Roots."""
import math


def root(b: float, k: float = 1.0) -> float:
    """The small root."""
    if b == 3:
        raise ValueError("not 3")
    # The discriminant.
    d = b*b - 4*k  # may be negative
    return (math.sqrt(d) - b) / 2  # cancels
'''


def test_only_the_statement_changes_and_no_call_fails_anew(tmp_path):
    file = File(tmp_path, ROOT)
    inputs = {"b": lab.log_uniform(10, 1e9), "k": (1e-3, 2)}
    new = file.rewrite(file.old.root, inputs, "-2 * k / (b + sqrt(b * b - 4 * k))").root
    assert file.removed == ["return (math.sqrt(d) - b) / 2  # cancels"]
    assert (inspect.signature(new), new.__doc__) == (inspect.signature(file.old.root), "The small root.")
    with mpmath.workdps(50):
        assert new(1e9) == new(10**9, 1) == close(float((mpmath.sqrt(10**18 - 4) - 10**9) / 2))
    assert str(outcome(new, 3.0)) == "not 3"
    for point in itertools.product(SPECIAL, repeat=2):
        old = outcome(file.old.root, *point)
        if not isinstance(old, Exception):
            assert type(new(*point)) is float
            assert math.isfinite(new(*point)) or not math.isfinite(old)
    assert "# From poseidon-lab: root has mean relative error" in file.patch
    assert "b log-uniform in [10, 1e+09]" in file.patch


def test_a_statement_that_only_fed_the_old_formula_no_longer_raises(tmp_path):
    text = """
        from math import exp, log

        def softplus(x):
            e = exp(x)  # overflows
            e += 1
            return log(e)
    """
    file = File(tmp_path, text)
    new = file.rewrite(file.old.softplus, {"x": (-30, 900)}, "fmax(x, 0) + log1p(exp(-fabs(x)))")
    assert (new.softplus(850.0), new.softplus(-30.0)) == (850, close(math.exp(-30) - math.exp(-60) / 2))
    assert b"# overflows" in file.after
    assert b"from math import log1p" in file.after


GAP = """
    import numpy

    SCALE = 2.5

    def gap(x, step=1.0, mode="up"):
        if mode == "up":
            y = numpy.sqrt(x + step) - numpy.sqrt(x)
        else:
            y = numpy.sqrt(x) - numpy.sqrt(x - step)
        return SCALE * y
"""


@pytest.fixture(scope="module")
def gap(tmp_path_factory):
    file = File(tmp_path_factory.mktemp("gap"), GAP)
    file.rewrite(file.old.gap, lab.call(1 / TINY), "2.5 / (sqrt(x + 1) + sqrt(x))")
    return file


def test_fixed_values_keep_their_meaning(gap, monkeypatch):
    x = np.array([4.0, 1e12])
    assert gap.new.gap(x)[1] == close(2.5 / (math.sqrt(1e12 + 1) + 1e6))
    for options in ({"step": 3.0}, {"mode": "down"}, {"step": np.array([[2.0], [3.0]])}):
        np.testing.assert_array_equal(gap.new.gap(x, **options), gap.old.gap(x, **options))
    monkeypatch.setattr(gap.new, "SCALE", 5.0)
    np.testing.assert_array_equal(gap.new.gap(x), 2 * gap.old.gap(x))


@pytest.mark.parametrize(
    "x",
    [
        4.0,
        4,
        np.float32(4),
        np.array(4.0),
        np.arange(6).reshape(2, 3),
        np.ones(2, np.float32),
        np.array([1j, -2]),
        np.empty((0, 2)),
        np.ma.array([1.0, 2.0], mask=[0, 1]),
        pd.Series([1.0, 2.0]),
    ],
    ids=lambda x: f"{type(x).__name__} of {np.asarray(x).dtype}",
)
def test_array_code_takes_what_it_took_and_gives_the_same_types(gap, x):
    old, new = gap.old.gap(x), gap.new.gap(x)
    assert (type(new), new.dtype, new.shape) == (type(old), old.dtype, old.shape)
    np.testing.assert_allclose(new, old, rtol=1e-14)


def test_plain_arithmetic_stays_exact_on_integers_and_fractions(tmp_path):
    file = File(tmp_path, "def spread(a, b):\n    return a * a - b * b\n")
    new = file.rewrite(file.old.spread, {"a": (1, 1.001), "b": (1, 1.001)}, "(a - b) * (a + b)").spread
    assert new(1 + 2**-30, 1.0) == 2**-29 + 2**-60
    assert new(10**20 + 1, 10**20) == 2 * 10**20 + 1
    assert new(Fraction(1, 3), 0) == Fraction(1, 9)


def test_a_helper_that_others_call_is_left_as_it_is(tmp_path):
    text = """
        import math

        def gain(x):
            if x > 5:
                return 0.0
            return math.exp(x) - 1

        def model(x):
            return gain(x)
    """
    file = File(tmp_path, text)
    new = file.rewrite(file.old.model, SMALL, "expm1(x)")
    assert (new.model(1e-12), new.model(6.0)) == (math.expm1(1e-12), 0)
    assert new.gain(1e-12) == math.exp(1e-12) - 1
    assert file.removed == ["return gain(x)"]


SHAPES = {
    "method": "class Model:\n    def gain(self, x):\n        return np.exp(x) - 1\nf = Model().gain",
    "nested": "def make():\n    one = 1\n    def gain(x):\n        return np.exp(x) - one\n    return gain\nf = make()",
    "lambda": "g, f = (lambda x: np.exp(x) + 1), (lambda x: np.exp(x) - 1)",
    "decorated": '@np.errstate(all="ignore")\ndef f(x): return np.exp(x) - 1',
    "private helper": "def _gain(x):\n    y = np.exp(x); y -= 1\n    return y\ndef f(x):\n    return _gain(x)",
    "across a helper": "def grown(x):\n    return np.exp(x)\ndef f(x):\n    return (\n  grown(x)\n   - 1)",
    "hidden names": "from numpy import *\n_or_else = 1\ndef f(x, result=0, isfinite=0):\n    return exp(x) - 1",
}


@pytest.mark.parametrize("shape", seeds(list(SHAPES), quick=3))
def test_a_function_of_any_shape_is_patched(tmp_path, shape):
    file = File(tmp_path, f"import numpy as np\n{SHAPES[shape]}")
    new = file.rewrite(file.old.f, lab.call(TINY), "expm1(x)")
    np.testing.assert_array_equal(new.f(TINY), np.expm1(TINY))


PLAIN = "import math\n# caf\xe9\ndef gain(x):\n    \xe9 = math.exp(x)\n    return \xe9 - 1  # \xe9\n"
SAVED_AS = {
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "latin-1": f"# coding: latin-1\n{PLAIN}".encode("latin-1"),
    "tabs, a form feed and no last newline": PLAIN.replace("    ", "\t")
    .replace("# c", "\f\n# c")
    .strip()
    .encode(),
}


@pytest.mark.parametrize("form", seeds(list(SAVED_AS), quick=1))
def test_the_file_keeps_its_encoding_and_its_line_endings(tmp_path, form):
    file = File(tmp_path, SAVED_AS[form], "my model.py")
    assert file.rewrite(file.old.gain, SMALL, "expm1(x)").gain(1e-12) == math.expm1(1e-12)
    assert len(file.removed) == 2
    assert file.after.startswith(file.before[:8])
    assert file.after.endswith(file.before[-6:])
    assert file.after.count(b"\r\n") == (file.after.count(b"\n") if form == "crlf" else 0)
    assert (b"\n    " in file.after) == (b"\n    " in file.before)


SUMS = """
    import numpy as np

    def looped(x):
        total = 0.0
        for term in x:
            if term != 0:
                total -= term
        return -total

    def whole(x):
        return np.sum(x)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["looped", "whole"])
def test_a_sum_is_compensated_in_its_statement(tmp_path, name):
    file = File(tmp_path, SUMS)
    terms = np.random.default_rng(0).normal(size=12) * 1e8
    terms = np.concatenate([terms, [1e-3], -terms[::-1]])
    study = explore(getattr(file.old, name), lab.call(terms), enable_pt=False, enable_approximations=False)
    new = getattr(file.apply(study.apply([int(study.candidates.kind.eq("compensated").idxmax())])), name)
    assert new(terms) == close(math.fsum(terms))
    assert len(file.removed) == 1
    assert (new(np.array([1, 2])), new(np.array([np.inf, 1.0]))) == (3, math.inf)


def test_a_choice_for_speed_warns_that_python_gains_nothing(tmp_path):
    file = File(tmp_path, "import math\ndef wave(x):\n    return math.sin(x)\n")
    with pytest.warns(lab.LabWarning, match="not the same real function"):
        choice = as_written(file.old.wave, {"x": (0, 0.1)}).add_rewrite("x - x * x * x / 6")
    with pytest.warns(lab.LabWarning, match=r"slower than the original.*package") as caught:
        file.apply(choice)
    assert caught[0].filename.endswith("python_files.py")
    assert file.new.wave(0.05) == close(0.05 - 0.05**3 / 6)


GAIN = "import math\nONE = 1.0\ndef gain(x):\n    return math.exp(x) - ONE\n"


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [SMALL, lab.call(SMALL["x"])], ids=["ranges", "calls"])
def test_a_saved_study_patches_its_file_unless_that_has_changed(tmp_path, inputs):
    file = File(tmp_path, GAIN)
    study = as_written(file.old.gain, inputs)
    choice = study.add_rewrite("expm1(x)")
    study.save(tmp_path / "gain.study")
    saved = lab.read_study(tmp_path / "gain.study").apply(list(choice.rows))
    assert saved.patch() == choice.patch() != ""

    file.path.write_text(GAIN.replace("1.0", "2.0"))
    with pytest.raises(lab.LabError, match="has changed since"):
        saved.patch()
    file.path.write_text(GAIN.replace("exp", "cos"))
    with pytest.raises(lab.LabError, match="has changed since"):
        choice.patch()


def test_a_saved_study_runs_its_file_once_for_all_patches(tmp_path, capsys):
    study = as_written(File(tmp_path, f"{GAIN}\nprint('top level')\n").old.gain, SMALL)
    rows = list(study.add_rewrite("expm1(x)").rows)
    study.save(tmp_path / "gain.study")
    capsys.readouterr()
    saved = lab.read_study(tmp_path / "gain.study").apply(rows)
    assert saved.patch() == saved.patch()
    assert capsys.readouterr().out == "top level\n"
    with pytest.raises(lab.LabError, match="A path must be"):
        saved.patch(5)


def test_a_kernel_without_a_file_is_refused():
    choice = as_written("def gain(x):\n    return math.exp(x) - 1", SMALL).add_rewrite("expm1(x)")
    with pytest.raises(lab.LabError, match=r"no file to patch.*source"):
        choice.patch()


@pytest.mark.slow
def test_the_command_prints_only_the_diff_and_overwrites_no_source(tmp_path, capsysbinary, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = File(tmp_path, SAVED_AS["crlf"] + b"\r\nprint('top level')\r\n")
    command = [
        "explore",
        "model.py",
        "-i",
        "x=log:1e-15:1",
        "--simplest",
        "--cost-model",
        str(COSTS),
        "--patch",
    ]
    assert main([*command, "model.py"]) == 2
    assert file.path.read_bytes() == file.before
    capsysbinary.readouterr()
    assert main(command) == 0
    printed = capsysbinary.readouterr().out
    assert printed.startswith(b"diff --git a/model.py b/model.py\n")
    assert b"+    return math.expm1(x)  # \xc3\xa9\r\n" in printed
    assert main([*command, "gain.patch"]) == 0
    assert (tmp_path / "gain.patch").read_bytes() == printed


VARIANCE = '''
import numpy as np

SHIFT = 0.0


def variance(x, ddof=0, mode="plain"):
    """The variance."""
    # Too few numbers have none.
    if len(x) < 2:
        raise ValueError("too short")
    mean = np.sum(x) / len(x)
    spread = np.sum(x * x) / len(x) - mean * mean + SHIFT
    return spread if mode == "plain" else np.sqrt(spread)
'''


@pytest.mark.slow
def test_a_choice_with_new_loops_goes_ahead_of_the_unchanged_body(tmp_path):
    file = File(tmp_path, VARIANCE)
    x = 1e8 + np.random.default_rng(0).uniform(0, 2, 60)
    study = explore(file.old.variance, lab.call(x), enable_pt=False, enable_approximations=False)
    new = file.apply(study.most_accurate(simplest=True))
    assert file.removed == []
    assert new.variance(x) == pytest.approx(statistics.pvariance(x), rel=1e-14)
    assert str(outcome(new.variance, x[:1])) == "too short"
    small = x - 1e8
    assert new.variance(small, mode="root") == file.old.variance(small, mode="root")
    assert type(new.variance(small.astype(np.float32))) is np.float32
    new.SHIFT = 1.0
    assert new.variance(small) == file.old.variance(small) + 1
    new.SHIFT = np.array([1.0, 2.0])
    assert new.variance(small).tolist() == (file.old.variance(small) + new.SHIFT).tolist()
    assert re.search(r"^\+# .*\n(\+@.*\n)?\+def _variance_rewritten", file.patch, re.MULTILINE)


def test_the_workbench_shows_the_patch(tmp_path):
    study = as_written(File(tmp_path, GAIN).old.gain, SMALL)
    widget = study.widget()
    widget.select(study.add_rewrite("expm1(x)"))
    widget.show_tab("Export", "python", "patch")
    assert "math.expm1(x)" in settled(widget).text(".pl-tab pre")
