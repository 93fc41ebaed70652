"""A small local array becomes SSA values, which hold what its elements held on every path."""

import random

import numpy as np
import pytest

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.instructions import Alloca
from poseidon_lab.ir.scalar_replacement import without_small_arrays
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.ir.values import Const, integer
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

LENGTH = 3


def random_steps(rng, depth):
    """Return steps that each have a kind, two positions in the array, and the steps inside them."""
    kinds = ("add", "add", "if", "for") if depth else ("add",)
    steps = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(kinds)
        inner = [] if kind == "add" else random_steps(rng, depth - 1)
        steps.append((kind, rng.randrange(LENGTH), rng.randrange(LENGTH), inner))
    return steps


def run(steps, array, x, count):
    for kind, first, second, inner in steps:
        if kind == "add":
            array[first] = x - array[second] + array[first]
        elif kind == "for":
            for _ in range(count):
                run(inner, array, x, count)
        elif array[first] < array[second]:
            run(inner, array, x, count)


def emit(steps, builder, array, x, count):
    for kind, first, second, inner in steps:
        left, right = (builder.load(F64, array, integer(position)) for position in (first, second))
        if kind == "add":
            total = builder.operation("add", builder.operation("sub", x, right), left)
            builder.store(array, integer(first), total)
        elif kind == "for":
            with builder.counting(count):
                emit(inner, builder, array, x, count)
        else:
            builder.current, after = builder.branch(builder.operation("lt", left, right))
            emit(inner, builder, array, x, count)
            builder.jump(after)
            builder.current = after


def function_of(steps, *, is_indexed_at_run_time=False):
    builder = Builder()
    x = builder.param("x", F64).value
    count = builder.param("count", I64).value
    array = builder.alloca(F64, LENGTH, zeroed=True)
    builder.store(array, count if is_indexed_at_run_time else integer(0), Const(1.0, F64))
    emit(steps, builder, array, x, count)
    builder.ret(*(builder.load(F64, array, integer(position)) for position in range(LENGTH)))
    return builder.finish("steps", [F64] * LENGTH)


@pytest.mark.parametrize("seed", range(12))
def test_the_values_are_those_of_the_elements(seed):
    steps = random_steps(random.Random(seed), 3)
    function = without_small_arrays(function_of(steps))
    assert not any(isinstance(instr, Alloca) for instr in function.instructions())
    kernel = CompiledKernel(CpuProgram(function), {})
    for x, count in [(2.0, 0), (-3.0, 1), (0.5, 2), (-1.0, 3)]:
        expected = [1.0, 0.0, 0.0]
        run(steps, expected, x, count)
        np.testing.assert_array_equal(kernel(x, count), expected)


def test_an_array_with_a_run_time_index_stays():
    function = function_of([], is_indexed_at_run_time=True)
    assert without_small_arrays(function) is function
