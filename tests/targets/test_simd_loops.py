"""Loops that run as SIMD code give the bits and the stops of scalar code."""

import os
from dataclasses import replace

import numpy as np
import pytest
from generated_loops import C, Python, loop_source
from support import assert_same_bits, loaded, seeds

import poseidon_lab as lab
from poseidon_lab.errors import LabError
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.types import F32, F64, I64
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.targets.cpu import program
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS, Points
from poseidon_lab.targets.simd_loops.planning import simd_loops

FIRST_SEED, LAST_SEED = map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:24").split(":"))
SEEDS = range(FIRST_SEED, LAST_SEED)


def python_body(source, real=F64):
    types = {
        "n": ArgumentType(I64),
        "k": ArgumentType(I64),
        "a": ArgumentType(real),
        "picks": ArgumentType(I64, 1),
    }
    types |= dict.fromkeys("xyz", ArgumentType(real, 1))
    return lab.kernel(source).specialized(types).body


def outcome(compiled, arguments, steps):
    """Run one call, and return its results, or the message with which it stopped, and its arrays afterwards."""
    function = compiled.function
    arrays = {param.name: np.array([arguments[param.name]], param.type.dtype) for param in function.params}
    results = [np.zeros(1, type_.dtype) for type_ in function.results]
    message = ""
    try:
        compiled.launch(Points(1, arrays), results, steps)
    except LabError as stop:
        message = str(stop)
    return message, [*results, *arrays.values()]


def calls(seed):
    """Yield arguments and steps for calls that end well, that leave an array, and that run out of steps."""
    rng = np.random.default_rng(seed)
    for n in [0, 1, 3, 4, 9, 16, 33, 70, 101, 101, 101, 150, 150, 150]:
        arguments = {"n": n, "k": rng.choice([0, 1, 2, 3, 5, 40, -1, -3]), "a": 0.75}
        for name in "xyz":
            arguments[name] = rng.normal(size=rng.choice([8 * n + 50] * 8 + [n + 1, n // 2 + 1]))
        arguments["picks"] = rng.integers(0, n + 1, n + 5)
        if rng.random() < 0.15:
            arguments["picks"][n // 2] = 10**6
        yield arguments, rng.choice([MAX_STEPS] * 5 + [10 * n + 1, 40 * n + 1])


def assert_agrees_with_scalar_code(function, seed=0):
    scalar = CpuProgram(function, optimize=False)
    vectorised = CpuProgram(function, obeys_steps=True)
    vectorised.has_simd_loops = True
    for arguments, steps in calls(seed):
        expected_message, expected = outcome(scalar, arguments, steps)
        message, got = outcome(vectorised, arguments, steps)
        assert message == expected_message
        for one, other in zip(got, expected):
            assert_same_bits(one, other)


def with_a_simd_loop(make, seed):
    """Return the first generated function from this seed on that has a SIMD loop."""
    functions = (make(1000 * seed + attempt) for attempt in range(100))
    return next(function for function in functions if simd_loops(function, 256))


def with_guards(function):
    """Return the function with a guard on each product, whose rare arm computes something else."""
    builder = Builder.extending(function)

    def visit(instr):
        if instr.op != "mul" or not isinstance(instr.args[0], Value):
            builder.append(instr)
            return
        factor = instr.args[0]
        is_usual = builder.operation("le", builder.operation("fabs", factor), Const(2.5, factor.type))
        builder.guard(
            is_usual,
            lambda: [builder.operation("mul", *instr.args)],
            lambda: [builder.operation("atan", factor)],
        )
        merge = builder.blocks[builder.current].pop()
        builder.append(replace(merge, result=instr.value))

    builder.copy(function, visit)
    return builder.finish(function.name, function.results)


@pytest.mark.parametrize("seed", seeds(SEEDS[::2], quick=2))
def test_generated_loops_with_guards_agree_with_scalar_code(seed, monkeypatch):
    monkeypatch.setattr(program, "vector_bits", lambda: (256, 512)[seed % 4 // 2])
    real = F32 if seed % 3 == 2 else F64
    function = with_a_simd_loop(
        lambda number: with_guards(python_body(loop_source(number, Python()), real)), seed + 1
    )
    assert_agrees_with_scalar_code(function, seed)


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=4))
def test_generated_python_loops_agree_with_scalar_code(seed, monkeypatch):
    monkeypatch.setattr(program, "vector_bits", lambda: (256, 512, 128)[seed % 3])
    real = F32 if seed % 4 == 3 else F64
    function = with_a_simd_loop(lambda number: python_body(loop_source(number, Python()), real), seed)
    assert_agrees_with_scalar_code(function, seed)


@pytest.mark.parametrize("seed", seeds(SEEDS[::4], quick=1))
def test_generated_c_loops_agree_with_scalar_code(seed, tmp_path):
    language = C("float" if seed % 8 else "double")

    def body(number):
        kernel = loaded(tmp_path, loop_source(number, language))
        return kernel.body if seed % 3 == 2 else kernel.with_plain_loops

    assert_agrees_with_scalar_code(with_a_simd_loop(body, seed), seed)
