"""Checks that are copied to a function's start."""

import itertools

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.ir.early_checks import with_early_checks
from poseidon_lab.ir.instructions import Check
from poseidon_lab.ir.verify import verify
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

SOURCE = """
def f(x, steps: int, place: int):
    x[0] += 1
    for _ in range(steps):
        x[1] += 1
        if place > 2:
            x[place] += 1
        if x[0] > 100:
            x[7] += 1
"""


def outcome(kernel, *args):
    try:
        return kernel(*args).tolist()
    except lab.LabError:
        return "stopped"


def test_a_function_stops_for_the_same_arguments():
    function = lab.kernel(SOURCE).canonical
    early = with_early_checks(function)
    verify(early.function)
    before, after = (CompiledKernel(CpuProgram(f, optimize=False), {}) for f in (function, early.function))
    seen = set()
    for length, steps, place, fill in itertools.product((1, 2, 4, 8), (-1, 0, 2), (0, 3, 9), (0.0, 200.0)):
        arguments = np.full(length, fill), steps, place
        assert outcome(after, *arguments) == outcome(before, *arguments)
        seen.add(outcome(before, *arguments) == "stopped")
    assert seen == {True, False}
    # Only the data say whether the last line runs.
    left = [instr for instr in early.remainder.instructions() if isinstance(instr, Check)]
    assert {check.location.line for check in left} == {9}


def relax(u, v, steps):
    for _ in range(steps):
        u += 1
        u += v


@pytest.mark.filterwarnings("ignore:The drop-in")
def test_a_drop_in_that_copies_no_array_leaves_the_original_its_arguments():
    drop_in = baseline_drop_in(relax, np.zeros(5), np.ones(5), 2)
    u = np.zeros(5)
    drop_in(u, np.ones(3), 0)
    assert drop_in.fallbacks == 0
    drop_in(u, np.ones(1), 2)
    assert u.tolist() == [4.0] * 5
    with pytest.raises(ValueError, match="broadcast"):
        drop_in(u, np.ones(3), 2)
    assert u.tolist() == [5.0] * 5
