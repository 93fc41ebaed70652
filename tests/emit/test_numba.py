"""Printed numba source, compiled by numba and held against the JIT, bit for bit."""

import copy
import importlib.util
import inspect
import math
import os
from dataclasses import replace

import generated_kernels
import numpy as np
import pytest
from drop_ins import assert_same, function_from, read
from generated_loops import C, Python, loop_source
from generated_programs import Program
from support import as_written, assert_same_bits, explore, loaded, python_function, seeds

import poseidon_lab as lab
from poseidon_lab.calls.printing.numba_source import numba_source
from poseidon_lab.candidates.full_range import with_routines
from poseidon_lab.emit.notes import Notes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.instructions import CHECKED, WRAPS
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, I64
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped

pytest.importorskip("numba")

SEEDS = range(*map(int, os.environ.get("POSEIDON_LAB_NUMBA_SEEDS", "0:2").split(":")))
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 1e-310, 1e-40, 1e30, 720.0, np.inf, -np.inf, np.nan]


def text_of(function, interface=None):
    function = replace(function, name="run")
    return numba_source(function, function, interface, Notes("none"))


def printed(function, interface=None):
    return python_function(text_of(function, interface), "run")


def jit(function):
    return CompiledKernel(CpuProgram(function, optimize=False), {})


def every_operator(type_):
    builder = Builder()
    operands = [builder.param(name, type_).value for name in "abc"]
    results = [builder.operation(op, *operands[: row.arity]) for op, row in OPERATORS.items()]
    # LLVM would rewrite each of these powers, and numba would widen the constants.
    results += [builder.operation("pow", operands[0], Const(power, type_)) for power in (2.0, -1.0, 0.5)]
    results.append(builder.operation("pow", Const(10.0, type_), operands[0]))
    results.append(
        builder.operation("mul", builder.operation("add", operands[0], Const(0.375, type_)), operands[1])
    )
    results.append(builder.cast(builder.cast(operands[0], I64), type_))
    builder.ret(*results)
    return builder.finish("run", [type_] * len(results))


@pytest.mark.slow
@pytest.mark.parametrize("type_", [F64, F32])
def test_every_operator_has_the_jits_bits(type_):
    function = every_operator(type_)
    rng = np.random.default_rng(0)
    columns = np.hstack([rng.normal(size=(3, 3000)) * 3, rng.choice(SPECIAL, (3, 1000))]).astype(type_.dtype)
    for op, got, expected in zip(
        [*OPERATORS, *"123456"], printed(function)(*columns), jit(function)(*columns)
    ):
        assert got.dtype == type_.dtype
        if op in ("fmax", "fmin"):
            # LLVM leaves open which of two zeros wins.
            got, expected = got + 0, expected + 0
        assert_same_bits(got, expected)


@pytest.mark.slow
def test_integers_wrap_or_raise_as_the_kernel_says():
    builder = Builder()
    a, b = (builder.param(name, I64).value for name in "ab")
    wrapped = builder.emit("imul", I64, a, a, flags=[WRAPS])
    builder.ret(wrapped, builder.emit("iadd", I64, a, b, flags=[CHECKED]))
    run = printed(builder.finish("run", [I64, I64]))
    assert run(2**32 + 3, -4) == (6 * 2**32 + 9, 2**32 - 1)
    with pytest.raises(ValueError, match="overflows"):
        run(2**62, 2**62)


def planck(x, t=2.0):
    return x * x / (np.exp(x / t) - 1)


@pytest.mark.slow
def test_picks_broadcast_and_keep_their_guards(tmp_path):
    study = explore(planck, lab.call(np.geomspace(1e-3, 20, 300), lab.uniform(1, 3)))
    x = np.concatenate([np.geomspace(1e-5, 3000, 500), SPECIAL])
    for number, choice in enumerate([study.frontier[0], study.frontier[-1]]):
        path = tmp_path / f"planck{number}.py"
        path.write_text(choice.source("numba"))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        assert inspect.signature(module.planck) == inspect.signature(planck)
        assert_same_bits(module.planck(x), choice.jit()(x, 2.0))
        assert_same_bits(module.planck(x[::2, None], t=[1.5, 40]), choice.jit()(x[::2, None], [1.5, 40]))


def test_a_formula_takes_numbers_and_arrays():
    choice = as_written(
        "(FPCore gap (x step) (- (sqrt (+ x step)) (sqrt x)))", {"x": (1, 9), "step": 1.0}
    ).baseline
    gap = python_function(choice.source("numba"), "gap")
    assert_same(gap(16, step=9), np.float64(1))
    assert_same_bits(gap([[0], [-1]], 4.0), [[2], [np.nan]])
    assert gap(np.empty((0, 3)), 1.0).shape == (0, 3)


def relax(u, weights, *, mode="even"):
    for i in range(1, len(u)):
        u[i] += weights[i - 1] * u[i - 1]
    return {"last": u[-1], "steps": np.diff(u)}


def test_an_array_program_is_called_as_the_original_and_keeps_its_checks():
    reading = read(relax, np.ones(20), np.ones(19))
    run = printed(reading.kernel.body, reading.interface)
    ours, theirs = np.arange(60.0), np.arange(60.0)
    assert_same(run(ours[::2], np.full(29, 0.5)), relax(theirs[::2], np.full(29, 0.5)))
    assert_same(ours, theirs)
    with pytest.raises(ValueError, match="out of bounds"):
        run(np.ones(30), np.ones(28))
    with pytest.raises(ValueError, match="made for mode='even'"):
        run(np.ones(3), np.ones(3), mode="odd")


@pytest.mark.slow
def test_a_block_with_an_unusual_element_is_run_again():
    def tails(x):
        last = -1
        out = np.empty_like(x)
        for i in range(len(x)):
            value = math.exp(x[i])
            last = last if value <= 30 else i
            out[i] = value
        return last, out

    function = with_routines(read(tails, np.linspace(0, 1, 30)).kernel.body)
    assert "is_usual" in text_of(function)
    x = np.linspace(-3, 3, 200)
    x[[70, 10, 199]] = [-720, 709, -np.inf]
    for got, expected in zip(printed(function)(x), jit(function)(x), strict=True):
        assert_same_bits(got, expected)


def damped_sum(x, rate=0.5):
    """Add up a decaying series."""
    total = 0.0
    for i in range(len(x)):
        # Later terms count for less.
        weight = math.exp(-rate * i)
        total += weight * x[i]
    return None, [total]


@pytest.mark.slow
def test_a_pick_of_named_inputs_keeps_the_users_words_and_result():
    study = explore(damped_sum, {"x": lab.uniform(1, 2, shape=300), "rate": (0.01, 0.02)})
    choice = study.frontier[0]
    text = choice.source("numba")
    assert "# Later terms count for less." in text
    run = python_function(text, "damped_sum")
    assert run.__doc__ == damped_sum.__doc__
    x = np.linspace(1, 2, 1001)
    for rate in (0.015, 3.0):
        assert run(x, rate)[1] == [choice.jit()(x, rate)]


@pytest.mark.slow
def test_a_c_function_fills_its_buffer(tmp_path):
    source = "void axpy(int n, float a, float *x, float *y) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }"
    inputs = {
        "n": 8,
        "a": (1, 2),
        "x": lab.uniform(0, 1, shape=8),
        "y": lab.inout(lab.uniform(0, 1, shape=8)),
    }
    choice = as_written(loaded(tmp_path, source), inputs).baseline
    axpy = python_function(choice.source("numba"), "axpy")
    x, y = np.random.default_rng(0).random((2, 50), np.float32)
    expected = choice.jit()(50, 0.3, x, y)
    axpy(50, 0.3, x, y)
    assert_same_bits(y, expected)
    with pytest.raises(ValueError, match="out of range for x"):
        axpy(51, 0.3, x, y)


def assert_agrees(function, run, arguments):
    """Hold the results and the written arrays against the JIT's, or else the two must both stop."""
    ours = copy.deepcopy(arguments)
    try:
        expected = jit(function)(*arguments)
    except KernelStopped:
        with pytest.raises(ValueError):
            run(*ours)
        return
    got = run(*ours)
    got = list(got) if isinstance(got, tuple) else [got]
    got += [array for param, array in zip(function.params, ours) if param.written]
    for one, other in zip(got, expected if isinstance(expected, tuple) else [expected], strict=True):
        assert_same_bits(one, other)


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=0))
def test_generated_kernels(seed):
    kernel = generated_kernels.GeneratedKernel(generated_kernels.source(seed), generated_kernels.inputs(seed))
    types = {"n": ArgumentType(I64)} | {name: ArgumentType(F64, 1) for name in "ab" if name in kernel.inputs}
    function = lab.kernel(kernel.source, name="kernel").specialized(types).body
    run = printed(function)
    for arguments in kernel.points(seed, 5):
        assert_agrees(function, run, arguments)


def with_guards(function):
    """Return the function with a guard on each product, whose rare arm calls the C library."""
    builder = Builder.extending(function)

    def visit(instr):
        factor = instr.args[0] if instr.op == "mul" else None
        if not isinstance(factor, Value):
            builder.append(instr)
            return
        is_usual = builder.operation("le", builder.operation("fabs", factor), Const(2.5, factor.type))
        builder.guard(
            is_usual,
            lambda: [builder.operation("mul", *instr.args)],
            lambda: [builder.operation("atan", factor)],
        )
        builder.append(replace(builder.blocks[builder.current].pop(), result=instr.value))

    builder.copy(function, visit)
    return builder.finish(function.name, function.results)


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=0))
def test_generated_loops(seed, tmp_path):
    real = F32 if seed % 3 == 2 else F64
    types = dict.fromkeys("nk", ArgumentType(I64)) | dict.fromkeys("xyz", ArgumentType(real, 1))
    types |= {"a": ArgumentType(real), "picks": ArgumentType(I64, 1)}
    if seed % 2:
        function = loaded(tmp_path, loop_source(seed, C(real.value))).body
    else:
        function = lab.kernel(loop_source(seed, Python())).specialized(types).body
    function = with_guards(function)
    run = printed(function)
    rng = np.random.default_rng(seed)
    for n in (0, 3, 70, 150, 150):
        lengths = rng.choice([8 * n + 50] * 5 + [n + 1, n // 2 + 1], 3)
        arrays = [rng.normal(size=length).astype(real.dtype) for length in lengths]
        k = int(rng.choice([0, 1, 3, 40, -1]))
        assert_agrees(function, run, [n, k, 0.75, *arrays, rng.integers(0, n + 1, n + 5)])


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=0))
def test_generated_numpy_programs(seed):
    program = Program(seed)
    original = function_from(program.source, "program")
    example = program.arguments(seed, program.length or 5)
    try:
        drop_in = baseline_drop_in(original, *copy.deepcopy(example))
    except lab.LabError:
        pytest.skip("the lab does not read this program")
    reading = read(original, *copy.deepcopy(example))
    run = printed(reading.kernel.body, reading.interface)
    ours, theirs = (program.arguments(seed + 1, program.length or 7) for _ in range(2))
    expected = drop_in(*theirs)
    assert not drop_in.fallbacks
    assert_same((run(*ours), ours), (expected, theirs))
