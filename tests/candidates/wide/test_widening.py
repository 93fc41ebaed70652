"""The pass gives the exact results through loops, branches and memory, and adds no failure."""

import math
from fractions import Fraction

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.candidates.wide.change import Widening
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.verify import verify
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

DOUBLE_DOUBLE = Width(F64, 2)


def widened(kernel, inputs, width=DOUBLE_DOUBLE, **fields):
    function = bind(lab.kernel(kernel), inputs).kernel.canonical
    wide = Widening(function, width, **fields).apply(function)
    verify(wide)
    return CompiledKernel(CpuProgram(wide, optimize=False), {})


def count_steps(dt: float, end: float):
    t = 0.0
    steps = 0
    while t < end:
        t += dt
        steps += 1
    return steps


def test_a_loop_ends_where_exact_arithmetic_ends_it():
    inputs = {"dt": (0.01, 0.1), "end": (1.0, 2.0)}
    assert count_steps(0.1, 1.0) == 11
    assert widened(count_steps, inputs)(0.1, 1.0) == math.ceil(1 / Fraction(0.1)) == 10
    assert widened(count_steps, inputs, follows_decisions=False)(0.1, 1.0) == 11


def steps_of_a_share(end: float, n: int):
    return count_steps(end / n, end)


def test_a_tie_of_fractions_is_proved():
    counts = np.arange(1, 300)
    assert [steps_of_a_share(0.7, n) for n in counts] != counts.tolist()
    assert widened(steps_of_a_share, {"end": (0.1, 1.0), "n": 10})(0.7, counts).tolist() == counts.tolist()


def beside_a_tie(x: float, tiny: float):
    return 1 if x / 11 * 11 + tiny > x else 0


def test_a_difference_below_the_last_word_is_not_taken_for_a_tie():
    x = np.random.default_rng(0).uniform(1, 2, 500)
    compiled = widened(beside_a_tie, {"x": (1.0, 2.0), "tiny": (0.0, 1.0)})
    assert compiled(x, 1e-60).tolist() == [beside_a_tie(each, 1e-60) for each in x] != [0] * len(x)
    assert compiled(x, 1e-25).all() and not compiled(x, 0.0).any()


def round_trip(x: float):
    gap = math.sqrt(x) ** 2 - x
    return 0 if gap == 0 else 1 if gap > 0 else -1


def test_any_other_tie_goes_as_written_and_not_by_the_noise_of_the_low_words():
    x = np.random.default_rng(0).uniform(1, 2, 500)
    assert widened(round_trip, {"x": (1.0, 2.0)})(x).tolist() == [round_trip(each) for each in x]


def cell(x: float, width: float):
    position = x * 3 / width
    return int(position), position - math.floor(position), math.fmod(x * 3, width)


def test_roundings_follow_the_wide_values():
    # Many of these are nearly a multiple of the width, and some are exactly one.
    x = np.arange(1, 200) / 10
    index, fraction, rest = widened(cell, {"x": (1.0, 2.0), "width": (0.1, 1.0)})(x, 0.3)
    positions = [Fraction(each) * 3 / Fraction(0.3) for each in x]
    assert index.tolist() == [int(position) for position in positions]
    assert index.tolist() != [cell(each, 0.3)[0] for each in x]
    np.testing.assert_allclose(
        fraction, [float(position % 1) for position in positions], rtol=1e-12, atol=1e-29
    )
    np.testing.assert_allclose(rest, fraction * 0.3, rtol=1e-12, atol=1e-29)


def root_of_nothing(x: float):
    return math.sqrt(x / 49 * 49 - x)


def test_a_result_that_only_the_wide_values_spoil_is_computed_as_written():
    x = np.random.default_rng(0).uniform(1, 2, 500)
    x = x[x / 49 * 49 >= x]
    assert np.isfinite(widened(root_of_nothing, {"x": (1.0, 2.0)})(x)).all()


def variance_of_weights(z):
    total = 0.0
    squares = 0.0
    for each in z:
        weight = 1e6 + 1 / (1 + math.exp(each))
        total += weight
        squares += weight * weight
    return squares / len(z) - (total / len(z)) ** 2


def test_an_infinity_on_the_way_costs_no_accuracy():
    compiled = widened(variance_of_weights, {"z": lab.uniform(-1, 1, shape=(4,))})
    assert compiled(np.array([1e3, np.inf, -1e3, -np.inf, 0.0, 0.0])) == pytest.approx(1 / 6, rel=1e-15)


def drift(u, step: float, count: int):
    for _ in range(count):
        for i in range(len(u)):
            if u[i] < 1e9:
                u[i] += step


@pytest.mark.parametrize("width", [Width(F64, 1), Width(F32, 2), Width(F32, 3)], ids=str)
def test_an_argument_that_is_updated_in_place_keeps_its_low_words(width):
    start = np.array([1.0, 100.0, 3000.0], np.float32)
    step = np.float32(1e-4)
    inputs = {"u": lab.inout(start), "step": step, "count": 1000}
    u = widened(drift, inputs, width)(start, step, 1000)
    np.testing.assert_array_equal(u, (start.astype(float) + 1000 * float(step)).astype(np.float32))
