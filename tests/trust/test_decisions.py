"""Which instructions decide, the shadows that they read, and comparisons without a square root."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits

import poseidon_lab as lab
from poseidon_lab.candidates.guards.decisions import feeding_results, is_decision, with_shadows
from poseidon_lab.candidates.guards.radii import without_roots
from poseidon_lab.ir.instructions import Comparison
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.values import Const
from poseidon_lab.profiling.kappa import with_errors
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram


@functools.cache
def function_of(*lines, precision="binary64"):
    body = "".join(f"\n    {line}" for line in lines)
    return lab.kernel(f"def kernel(x, y):{body}", precision=precision).body


def values_of(function, op):
    return {instr.value for instr in function.instructions() if instr.op == op}


def compiled(function):
    return CompiledKernel(CpuProgram(function, optimize=False), {})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1.0 if x * y < 2 else 0.0", ["lt"]),
        ("np.floor(x * y)", ["floor"]),
        ("math.copysign(x, x - y)", ["copysign"]),
        ("math.copysign(x, -y)", []),
        ("max(x * x, y)", []),
        ("np.maximum(x * x, y)", []),
        ("np.where(x < y, x, 2 * y)", ["lt"]),
    ],
)
def test_which_instructions_decide(formula, expected):
    function = function_of(f"return {formula}")
    assert [instr.op for instr in function.instructions() if is_decision(instr, function)] == expected


def test_a_value_that_only_decides_feeds_no_result():
    function = function_of("return x + y if x * y < 2 else 0.0")
    feeding = feeding_results(function)
    assert values_of(function, "add") <= feeding
    assert feeding.isdisjoint(values_of(function, "mul"))


@pytest.mark.parametrize(
    "lines",
    [
        ["p = x * y", "return (1.0 if p < 1 else 0.0), p"],
        ["p = x * y", "return np.floor(p), p"],
        ["p = x * y", "a = np.zeros(2)", "a[int(y) % 2] = p", "return (1.0 if a[1] < 1 else 0.0), a[1]"],
        ["p = x", "while p < 1:", "    p = p * 2", "return np.floor(p * 4), p * y"],
    ],
    ids=["branch", "rounding", "array", "loop"],
)
def test_with_shadows_an_error_reaches_results_but_no_decision(lines):
    function = function_of(*lines)
    errors = dict.fromkeys(values_of(function, "mul"), 0.25)
    x = np.linspace(0.3, 1.7, 57)
    decided, result = compiled(function)(x, 1.0)

    flipped, _ = compiled(with_errors(function, errors))(x, 1.0)
    assert (flipped != decided).any()
    kept, changed = compiled(with_errors(with_shadows(function, errors), errors))(x, 1.0)
    assert_same_bits(kept, decided)
    assert (changed != result).all()


def test_a_function_whose_decisions_read_no_changed_value_stays_as_it_is():
    function = function_of("return x * y if x < 1 else 0.0")
    assert with_shadows(function, values_of(function, "mul")) is function


NUMPY_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def root_compared_with(limit, op):
    """Returns a function that compares a root with the constant, and what `without_roots` makes of it."""
    precision = limit.type.format.name
    template = function_of("return 1.0 if np.sqrt(x) < y else 0.0", precision=precision)

    def with_limit(instr):
        if isinstance(instr, Comparison):
            return [Comparison(op, (instr.left, limit), instr.result)]
        return [instr]

    function = template.map_instructions(with_limit)
    return function, without_roots(function, values_of(function, op))


@settings(max_examples=100)
@given(st.floats(2.0**-60, 2.0**60), st.sampled_from([F32, F64]), st.sampled_from(list(NUMPY_COMPARISONS)))
def test_the_squared_limit_is_the_float_at_which_the_comparison_turns(limit, type_, op):
    real = type_.dtype.type
    _, squared = root_compared_with(Const(float(real(limit)), type_), op)
    first = next(instr for instr in squared.instructions() if isinstance(instr, Comparison))
    assert first.left == squared.params[0].value
    threshold = real(first.right.value)
    squares = np.array([np.nextafter(threshold, real(0)), threshold])
    expected = NUMPY_COMPARISONS[op](np.sqrt(squares), real(limit))
    np.testing.assert_array_equal(NUMPY_COMPARISONS[first.op](squares, threshold), expected)


@pytest.mark.parametrize("limit", [0.0, -2.0, 1e-200, 1e200, np.inf, np.nan])
def test_a_limit_that_cannot_be_squared_keeps_its_root(limit):
    function, rewritten = root_compared_with(Const(limit, F64), "lt")
    assert rewritten.blocks == function.blocks
