"""The one evaluator: floats against the JIT, and arithmetics that the package does not know."""

import math
import operator
from collections import Counter
from fractions import Fraction

import generated_kernels
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits

import poseidon_lab as lab
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.instructions import WRAPS
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, I64, convert
from poseidon_lab.reference.arithmetic import Arithmetic, unchanged
from poseidon_lab.reference.evaluator import ArrayArgument, Evaluator, as_argument
from poseidon_lab.reference.floats import Floats
from poseidon_lab.reference.translation import CheckFailed, TooLong
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute


def assert_floats_agree_with_the_jit(function, points):
    expected = np.hstack(execute(CpuProgram(function, optimize=False), points))
    evaluator = Evaluator(function, Floats())
    for row in range(points.count):
        arguments = []
        for param in function.params:
            array = points.column(param.name)[row]
            arguments.append(as_argument(evaluator.elements_of(param, array), array.shape))
        assert_same_bits(evaluator(arguments), expected[row])


@pytest.mark.parametrize("seed", range(16))
def test_floats_have_the_bits_of_the_jit_through_loops_branches_and_arrays(seed):
    kernel = lab.kernel(generated_kernels.source(seed), name="kernel")
    domain = bind(kernel, generated_kernels.inputs(seed))
    assert_floats_agree_with_the_jit(domain.kernel.body, domain.draw(np.random.default_rng(seed), 8))


@pytest.mark.parametrize("type_", [F64, F32])
def test_floats_have_the_bits_of_the_jit_for_every_operator(type_):
    builder = Builder()
    operands = [builder.param(name, type_).value for name in "abc"]
    results = [builder.operation(row.name, *operands[: row.arity]) for row in OPERATORS.values()]
    builder.ret(*results)
    function = builder.finish("operators", [type_] * len(results))
    # -0.0 is left out, since fmax and fmin may give either zero.
    values = convert([0.0, 0.1, -0.7, 2.5, -3.0, 1e-40, 1e30, 1e300, math.inf, math.nan], type_)
    rng = np.random.default_rng(0)
    assert_floats_agree_with_the_jit(function, Points(100, {name: rng.choice(values, 100) for name in "abc"}))


def test_floats_convert_to_integers_as_the_jit_does():
    builder = Builder()
    builder.ret(builder.cast(builder.param("x", F64).value, I64))
    function = builder.finish("truncate", [I64])
    xs = [-2.7, 2.7, 9.1e18, -9.1e18, 1e300, -math.inf, math.nan]
    (expected,) = execute(CpuProgram(function, optimize=False), Points(len(xs), {"x": np.array(xs)}))
    evaluator = Evaluator(function, Floats())
    assert [evaluator([x]) for x in xs] == expected.tolist()


class CountedFractions(Arithmetic):
    """Python's fractions, with a count of each operation."""

    def __init__(self):
        self.counts = Counter()

    def number(self, value):
        return Fraction(value)

    def literal(self, constant):
        return Fraction(constant.value)

    def operation(self, instr):
        function = operator.truediv if instr.op == "div" else getattr(operator, instr.op)

        def counted(*operands):
            self.counts[instr.op] += 1
            return function(*operands)

        return counted

    def comparison(self, instr):
        return getattr(operator, instr.op)

    def conversion(self, instr):
        return int if instr.value.type is I64 else Fraction


def running_mean_of_positives(x, means):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += x[i]
        means[i] = total / (i + 1)
    return total


@settings(max_examples=25)
@given(st.lists(st.fractions(-9, 9, max_denominator=99), min_size=1, max_size=6))
def test_a_new_arithmetic_gets_loops_branches_and_memory_from_the_evaluator(xs):
    arithmetic = CountedFractions()
    evaluator = Evaluator(lab.kernel(running_mean_of_positives).body, arithmetic)
    shape = (len(xs),)
    results = evaluator([ArrayArgument(xs, shape), ArrayArgument([None] * len(xs), shape)])
    totals = [sum(x for x in xs[:count] if x > 0) for count in range(1, len(xs) + 1)]
    means = [Fraction(total, count) for count, total in enumerate(totals, 1)]
    assert results == [totals[-1], *means]
    assert arithmetic.counts == Counter(add=sum(x > 0 for x in xs), div=len(xs))


class Intervals(Arithmetic):
    """Sums and products of intervals with rational ends, for code that does not branch on them."""

    def number(self, value):
        return Fraction(value), Fraction(value)

    def literal(self, constant):
        return self.number(constant.value)

    def operation(self, instr):
        def hull(a, b):
            corners = [getattr(operator, instr.op)(x, y) for x in a for y in b]
            return min(corners), max(corners)

        return hull

    def conversion(self, instr):
        return unchanged if instr.operand.type.is_float else self.number


def test_an_interval_arithmetic_bounds_a_loop():
    def horner(x, n):
        total = 0.0
        for i in range(n):
            total = total * x + (i + 1)
        return total

    evaluator = Evaluator(lab.kernel(horner).body, Intervals())
    assert evaluator([(1, 2), 3]) == [(1 + 2 + 3, 4 + 4 + 3)]


def test_the_phis_of_a_block_are_set_all_at_once():
    def swapped(a, b, n):
        for _ in range(n):
            a, b = b, a
        return a, b

    assert Evaluator(lab.kernel(swapped).body, Floats())([1.0, 2.0, 3]) == [2.0, 1.0]


def test_a_wrapping_product_is_taken_modulo_64_bits():
    builder = Builder()
    n = builder.param("n", I64).value
    builder.ret(builder.emit("imul", I64, n, n, flags=[WRAPS]))
    evaluator = Evaluator(builder.finish("square", [I64]), Floats())
    numbers = np.array([3, 3_037_000_500, -(2**62) - 1])
    assert [evaluator([n])[0] for n in numbers.tolist()] == (numbers * numbers).tolist()


def test_a_run_stops_at_a_failed_check_and_at_the_end_of_its_steps():
    def element(x, i):
        return x[i]

    def endless(x):
        while x > 0:
            x *= 2
        return x

    with pytest.raises(CheckFailed, match=r"return x\[i\]"):
        Evaluator(lab.kernel(element).body, Floats())([ArrayArgument([1.0], (1,)), 1])
    with pytest.raises(TooLong):
        Evaluator(lab.kernel(endless).body, Floats())([1.0], steps=1000)


def test_every_executed_instruction_is_counted():
    function = lab.kernel(lambda x: x * x + 1).body
    evaluator = Evaluator(function, Floats())
    evaluator([1.0])
    evaluator([2.0])
    assert evaluator.executed == 2 * len(list(function.instructions()))
