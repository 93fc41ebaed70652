from fractions import Fraction

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.ir.accumulators import accumulators, compensate
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram


def dot(x, y):
    total = 0.0
    for a, b in zip(x, y):
        total += a * b
    return total


def nested_and_conditional(x, y):
    total = 0.0
    for a in x:
        for b in y:
            if b > 0:
                total += a * b
            else:
                total -= a
    return total


def compensated(source):
    function = lab.kernel(source).canonical
    (phi,) = accumulators(function)
    return CompiledKernel(CpuProgram(compensate(function, phi)), {})


@pytest.mark.parametrize("kernel", [dot, nested_and_conditional])
def test_a_compensated_sum_is_correctly_rounded(kernel):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 20, 40)) * 10.0 ** rng.integers(-4, 4, (2, 20, 40))

    def exact(a, b):
        if kernel is dot:
            return sum(Fraction(p) * Fraction(q) for p, q in zip(a, b))
        return sum(Fraction(p) * (Fraction(q) if q > 0 else -1) for p in a for q in b)

    expected = [float(exact(a, b)) for a, b in zip(x, y)]
    assert compensated(kernel)(x, y).tolist() == expected != [kernel(a, b) for a, b in zip(x, y)]


def test_a_sum_that_overflows_stays_infinite():
    assert compensated(dot)([1e308, 1e308], [1.0, 1.0]) == np.inf


def test_a_running_product_is_no_accumulator():
    def product(x):
        result = 1.0
        for a in x:
            result = result * a + 1
        return result

    assert not list(accumulators(lab.kernel(product).canonical))
