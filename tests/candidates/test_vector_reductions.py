"""Sums and extremes with partial results: which loops get them, and what those loops then compute."""

import ctypes
import math

import numpy as np
import pytest
from support import assert_same_bits, c_library, explore, loaded

import poseidon_lab as lab
from poseidon_lab.ir import cfg
from poseidon_lab.ir.folding_loops import Fold, fold_of, simple_loop
from poseidon_lab.ir.partial_results import with_partial_results
from poseidon_lab.ir.verify import verify
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

LENGTHS = (1, 2, 15, 16, 17, 100)


def source_of(*statements, start="1.5", result="s"):
    body = "".join(f"        {statement}\n" for statement in statements)
    loop = f"    for i in range(len(x)):\n{body}"
    return f"def f(x):\n    s = {start}\n    other = 0.0\n{loop}    return {result}\n"


def folds_in(function):
    found = {}
    for header, body in cfg.loops(function).items():
        loop = simple_loop(function, header, body)
        for phi in function.block[header].phis:
            if loop and (fold := fold_of(function, loop, phi)):
                found[phi.value] = fold
    return found


def runner(function):
    verify(function)
    return CompiledKernel(CpuProgram(function, optimize=False), {})


@pytest.mark.parametrize(
    ("statements", "fold"),
    [
        (["s += x[i]"], Fold.SUM),
        (["s = x[i] * x[i] + s"], Fold.SUM),
        (["s -= x[i]", "s += 2 * x[i]"], Fold.SUM),
        (["if x[i] > 0:", "    s += x[i]", "else:", "    s -= 1"], Fold.SUM),
        (["s = s + x[i] if i % 3 else s"], Fold.SUM),
        (["s = max(s, x[i])"], Fold.MAXIMUM),
        (["s = min(x[i], s)"], Fold.MINIMUM),
        (["if x[i] > s:", "    s = x[i]"], Fold.MAXIMUM),
        (["if s >= x[i]:", "    s = x[i]"], Fold.MINIMUM),
        (["if i % 2:", "    s = max(s, abs(x[i]))"], Fold.MAXIMUM),
        (["s = np.maximum(s, x[i])"], Fold.MAXIMUM),
        (["s = np.fmin(s, x[i])"], Fold.FMIN),
    ],
)
def test_a_fold_of_whole_numbers_gives_the_same_in_any_order(statements, fold):
    function = lab.kernel(source_of(*statements)).canonical
    folds = folds_in(function)
    assert list(folds.values()) == [fold]
    split = with_partial_results(function, folds)
    assert not folds.keys() & split.definition.keys()
    before, after = runner(function), runner(split)
    for length in LENGTHS:
        x = np.random.default_rng(length).integers(-99, 99, length).astype(float)
        assert after(x) == before(x)


@pytest.mark.parametrize(
    ("statements", "result"),
    [
        (["s = x[i] - s"], "s"),
        (["s = 0.5 * s + x[i]"], "s"),
        (["s = s + s + x[i]"], "s"),
        (["s *= x[i]"], "s"),
        (["s += x[i]", "x[i] = s"], "s"),
        (["s = s + x[i] if x[i] > 0 else 0.0"], "s"),
        (["if s < 10:", "    s += x[i]"], "s"),
        (["s += x[i]", "if s > 10:", "    break"], "s"),
        (["other = s", "s += x[i]"], "s + other"),
        (["s = max(s + x[i], 0.0)"], "s"),
        (["s = min(max(s, x[i]), x[i] + 1)"], "s"),
        (["if x[i] > s:", "    s = x[i] + 1"], "s"),
        (["if x[i] > s:", "    s = x[i]", "    other = float(i)"], "s + other"),
        (["if x[i] > s:", "    s = x[i]", "    x[0] = 1.0"], "s"),
        (["s = x[i] if x[i] > 0 else s"], "s"),
    ],
)
def test_a_value_that_depends_on_the_order_is_no_fold(statements, result):
    assert not folds_in(lab.kernel(source_of(*statements, result=result)).canonical)


@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin"])
def test_an_extreme_treats_nan_as_numpy_does(name):
    function = lab.kernel(source_of(f"s = np.{name}(s, x[i])", start="x[0]")).canonical
    (fold,) = folds_in(function).items()
    split = runner(with_partial_results(function, dict([fold])))
    for place in (0, 7, 39):
        x = np.random.default_rng(place).normal(size=40)
        x[place] = np.nan
        assert_same_bits(split(x), getattr(np, name).reduce(x))


def test_a_sum_has_the_stated_order():
    function = lab.kernel(source_of("s += x[i]")).canonical
    x = np.random.default_rng(0).normal(size=16 * 9)
    parts = sum(x.reshape(9, 16))
    while len(parts) > 1:
        parts = parts[: len(parts) // 2] + parts[len(parts) // 2 :]
    assert runner(with_partial_results(function, folds_in(function)))(x) == 1.5 + parts[0]


def test_loops_from_c_are_folds_too(tmp_path):
    source = """
    double kernel(const double *x, int n) {
        double total = 2, largest = -1000;
        for (int i = 0; i < n; i++) { total += x[i] * x[i]; if (x[i] > largest) largest = x[i]; }
        return 1000 * total + largest;
    }"""
    function = loaded(tmp_path, source).canonical
    folds = folds_in(function)
    assert set(folds.values()) == {Fold.SUM, Fold.MAXIMUM}
    split = with_partial_results(function, folds)
    assert not folds.keys() & split.definition.keys()
    for length in LENGTHS:
        x = np.random.default_rng(length).integers(-99, 99, length).astype(float)
        assert runner(split)(x, length) == 1000 * (2 + x @ x) + x.max()


def total_of_exponentials(x):
    return np.sum(np.exp(x))


def test_the_candidate_combines_with_approximations_and_prints_with_the_same_bits(tmp_path):
    study = explore(total_of_exponentials, lab.call(lab.uniform(-1, 1, shape=100)))
    table = study.candidates
    (row,) = table.index[table.kind == "vector reduction"]
    x = np.random.default_rng(1).uniform(-1, 1, 100)
    for fit in table.index[table.kind == "approximation"][[0, -1]]:
        choice = study.apply([row, fit])
        source = choice.source("c")
        assert "_parts" in source
        got = choice.drop_in()(x)
        assert got == pytest.approx(math.fsum(map(math.exp, x)), rel=100 * choice.error + 1e-15)
        printed = c_library(source, tmp_path).total_of_exponentials
        printed.restype = ctypes.c_double
        assert printed(x.ctypes, ctypes.c_longlong(len(x))) == got


def test_a_short_loop_gets_no_candidate():
    study = explore("def f(x):\n    return x.max()", {"x": lab.uniform(0, 1, shape=10)})
    assert "vector reduction" not in set(study.candidates.kind)
