"""A root's cases are what the kernel computes: put back as they are written, they change no bit of any result.

Set POSEIDON_LAB_SEEDS to a range such as 0:2000 to try more generated kernels.
"""

import os

import generated_kernels
import numpy as np
import pytest
from support import seeds

import poseidon_lab as lab
from poseidon_lab.candidates.applying import change_body
from poseidon_lab.candidates.inlining.cases import cases_of
from poseidon_lab.candidates.inlining.change import Inlining
from poseidon_lab.candidates.inlining.recording import record
from poseidon_lab.candidates.inlining.roots import roots_of
from poseidon_lab.candidates.inlining.structure import Structure
from poseidon_lab.candidates.inlining.terms import Variables
from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import variables
from poseidon_lab.ir.verify import verify
from poseidon_lab.study.entry import enter
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

SEEDS = range(*map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:24").split(":")))


def function_for(source, inputs):
    return enter(lab.kernel(source, name="kernel"), inputs, None, None, 0).domain.kernel.canonical


def drawn(function, count, lengths, n):
    rng = np.random.default_rng(count)
    arrays = {}
    for param in function.params:
        shape = (count, *lengths[: param.rank])
        arrays[param.name] = rng.uniform(-3, 3, shape) if param.type.is_float else rng.choice(n, count)
    return Points(count, arrays)


def all_cases(function, points):
    structure = Structure(function)
    records = record(function, list(roots_of(function)), points)
    return [
        case for root in records for case in cases_of(structure, Variables(function, records[root]), root)
    ]


def put_back(function, cases):
    change = Inlining(tuple(case.arm(case.term.written, None) for case in cases), frozenset(), False)
    changed = change_body(function, [], [change], "off")
    verify(changed)
    return changed


def assert_same_results(function, changed, points):
    expected = execute(CpuProgram(function, optimize=False), points)
    for got, as_written in zip(execute(CpuProgram(changed, optimize=False), points), expected):
        np.testing.assert_array_equal(got, as_written)


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=3))
def test_cases_of_generated_kernels_change_nothing(seed):
    function = function_for(generated_kernels.source(seed), generated_kernels.inputs(seed))
    lengths = (generated_kernels.LENGTH,)
    changed = put_back(function, all_cases(function, drawn(function, 64, lengths, n=[3])))
    assert_same_results(function, changed, drawn(function, 400, lengths, n=[1, 2, 3, 3, 3, 4]))


def kernel_of(*lines):
    source = "def kernel(x, a, n):" + "".join(f"\n    {line}" for line in lines)
    return function_for(source, {"x": (-3, 3), "a": lab.uniform(-3, 3, shape=(90,)), "n": 3})


HORNER = ["s = 0.0", "for i in range(n):", "    s = s * x + a[n - 1 - i]", "return s - 1"]
ROWS = ["t = 0.0", "for k in range(60):", "    s = 0.0", "    for i in range(n):", "        s += a[k + i]"]
ROWS += ["    t += math.sin(s - x)", "return t"]
LOCAL = ["b = np.zeros(8)", "for i in range(n):", "    b[i] = x * i", "if x > 1:", "    b[1] = a[0]"]
LOCAL += ["return b[1] - b[n - 1]"]
LONG = ["s = 0.0", "for i in range(len(a)):", "    s += a[i]", "return (s if x > 0 else -s) - x"]
NESTED = ["s = x", "if x > 0:", "    if a[0] * a[1] > x:", "        s = a[2] * x", "return s - 1"]
FILLED = ["b = np.zeros(64)", "for i in range(50 + n):", "    b[i] = max(a[i] * x, 0.5)", "s = 0.0"]
FILLED += ["for i in range(53):", "    s += math.sin(b[i + 1] - b[i])", "return s"]
CARRIED = ["b = np.zeros(64)", "t = x", "for i in range(60):", "    t = t * 0.5 + a[i]", "    b[i] = t"]
CARRIED += ["return (b[5] if x > 0 else a[0]) - x"]


@pytest.mark.parametrize(
    ("lines", "inputs"),
    [
        (HORNER, [{"x", "a_0", "a_1", "a_2"}]),
        (ROWS, [{"x", "a_i", "a_i_2", "a_i_3"}]),
        (LOCAL, [{"x"}, {"x", "a_0"}]),
        (LONG, [{"x", "s"}]),
        (NESTED, [{"x"}, {"x", "a_2"}]),
        (FILLED, [{"x", "a_i", "a_i_2"}]),
        (CARRIED, [{"x", "b_5"}]),
    ],
    ids=[
        "short loop",
        "short loop in a long one",
        "local array",
        "long loop",
        "nested branches",
        "filled",
        "scan",
    ],
)
def test_what_is_seen_through(lines, inputs):
    function = kernel_of(*lines)
    cases = all_cases(function, drawn(function, 200, (90,), n=[3]))
    seen = [set(variables(case.term.real)) for case in cases if case.term.crosses]
    assert all(each in seen for each in inputs), seen
    assert_same_results(function, put_back(function, cases), drawn(function, 300, (80,), n=[2, 3, 3, 5]))


def test_a_loop_that_no_path_needs_is_removed():
    lines = ["s = x", "for k in range(20):", "    s = s * x + 1", "return s - 1"]
    function = kernel_of(*lines)
    points = drawn(function, 64, (4,), n=[3])
    changed = put_back(function, all_cases(function, points)[:1])
    assert cfg.loops(function) and not cfg.loops(changed)
    assert_same_results(function, changed, points)
