"""Generated kernels, printed for NumPy and held against the JIT. POSEIDON_LAB_NUMPY_SEEDS=0:500 tries more."""

import copy
import os
import warnings

import generated_kernels
import numpy as np
import pytest
from drop_ins import assert_same, function_from, read
from generated_loops import C, Python, loop_source
from generated_programs import Map, Program
from support import loaded, python_function, seeds

import poseidon_lab as lab
from poseidon_lab.calls.printing.numpy_source import numpy_module
from poseidon_lab.emit.numpy.pieces import Style
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

SEEDS = range(*map(int, os.environ.get("POSEIDON_LAB_NUMPY_SEEDS", "0:12").split(":")))


def printed(function, interface=None):
    module = numpy_module(function, interface, Style(), converts=False)
    print(module.text[module.text.rindex("@np.errstate") :])
    return python_function(module.text, module.name)


def assert_agrees(function, calls):
    """Compare results and written arrays. Where the JIT stops at an index, the printed code must raise."""
    run = printed(function)
    program = CpuProgram(function, optimize=False)
    for call in calls:
        values = [np.array(value, param.type.dtype) for param, value in zip(function.params, call)]
        points = Points(1, {param.name: value[None].copy() for param, value in zip(function.params, values)})
        try:
            expected = execute(program, points)
        except KernelStopped:
            with pytest.raises((IndexError, ValueError)):
                run(*values)
            continue
        with warnings.catch_warnings(action="error"):
            results = run(*values)
        got = [] if results is None else list(results) if isinstance(results, tuple) else [results]
        got += [value for param, value in zip(function.params, values) if param.written]
        for ours, theirs in zip(got, expected, strict=True):
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1.0)
            np.testing.assert_allclose(np.ravel(ours), theirs[0], rtol=1e-9, atol=1e-11 * scale)


def loop_calls(seed):
    rng = np.random.default_rng(seed)
    for n in [0, 1, 2, 3, 9, 16, 17, 20, 21]:
        arrays = [rng.normal(size=rng.choice([50 * n + 50] * 12 + [n + 1, n // 2 + 1])) for _ in "xyz"]
        yield n, rng.choice([0, 1, 2, 3, 5, 40, -1, -3]), 0.75, *arrays, rng.integers(0, n + 1, n + 5)


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=4))
def test_python_loops(seed):
    types = {"n": ArgumentType(I64), "k": ArgumentType(I64), "picks": ArgumentType(I64, 1)}
    types |= dict.fromkeys("xyz", ArgumentType(F64, 1))
    assert_agrees(lab.kernel(loop_source(seed, Python())).specialized(types).body, loop_calls(seed))


@pytest.mark.parametrize("seed", seeds(SEEDS[::6], quick=0))
def test_c_loops(seed, tmp_path):
    kernel = loaded(tmp_path, loop_source(seed, C("double")))
    assert_agrees(kernel.body if seed % 12 else kernel.with_plain_loops, loop_calls(seed))


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=4))
def test_scalar_kernels_with_branches_and_loops(seed):
    inputs = generated_kernels.inputs(seed)
    source = generated_kernels.source(seed)
    function = bind(lab.kernel(source, name="kernel"), inputs).kernel.body
    if any(param.rank for param in function.params):
        assert_agrees(function, generated_kernels.GeneratedKernel(source, inputs).points(seed, 8))
        return
    rng = np.random.default_rng(seed)
    columns = [rng.uniform(-3, 3, (20, 5)), rng.uniform(-3, 3, 5), rng.integers(1, 5, (20, 1))]
    before = copy.deepcopy(columns)
    run = printed(function)
    with warnings.catch_warnings(action="error"):
        got = np.array(run(*columns), ndmin=3)
        at_first = run(*(column.flat[0].item() for column in columns))
    flat = [np.broadcast_to(column, (20, 5)).ravel() for column in columns]
    points = Points(100, {param.name: column for param, column in zip(function.params, flat)})
    expected = np.reshape(execute(CpuProgram(function, optimize=False), points), got.shape)
    np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(np.ravel(at_first), expected[:, 0, 0], rtol=1e-9, atol=1e-12)
    assert all(map(np.isscalar, at_first if isinstance(at_first, tuple) else [at_first]))
    assert_same(columns, before)


@pytest.mark.parametrize("kind", [Program, Map])
@pytest.mark.parametrize("seed", seeds(SEEDS, quick=2))
def test_numpy_programs_give_what_numpy_gives(seed, kind):
    """Their numbers are small integers, so no order of summation changes a bit."""
    program = kind(seed)
    original = function_from(program.source, "program")
    try:
        reading = read(original, *program.arguments(seed, program.length or 5))
    except lab.LabError:
        pytest.skip("the lab does not read this program")
    run = printed(reading.kernel.body, reading.interface)
    for length in [program.length] if program.length else [7, 2]:
        ours, theirs = (program.arguments(seed + 1, length) for _ in range(2))
        try:
            expected = original(*theirs)
        except (IndexError, ValueError):
            continue
        try:
            got = run(*ours)
        except ValueError:
            # The kernel was not made for such a call, so the drop-in must hand it to the original.
            drop_in = baseline_drop_in(original, *program.arguments(seed, program.length or 5))
            with pytest.warns(lab.LabWarning, match="handed a call"):
                drop_in(*program.arguments(seed + 1, length))
            continue
        np.testing.assert_equal((got, ours), (expected, theirs))
