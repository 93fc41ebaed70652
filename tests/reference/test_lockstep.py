"""Floats and reals side by side, and the analyses that rest on their steps."""

import math
from fractions import Fraction

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.inputs.domain import bind
from poseidon_lab.reference.condition import condition_numbers
from poseidon_lab.reference.local_errors import local_errors
from poseidon_lab.reference.lockstep import CONSTANT, Lockstep
from poseidon_lab.reference.sampling import Sampler
from poseidon_lab.targets.points import Points


def at(x):
    return {"x": np.array(x)}


def test_a_result_has_pythons_float_beside_the_exact_fraction():
    (result,) = Lockstep(lab.kernel(lambda x: (x + 1) / 3 - x).body).run(at(0.1)).results
    exact = (Fraction(0.1) + 1) / 3 - Fraction(0.1)
    assert result.computed == (0.1 + 1) / 3 - 0.1
    assert result.exact == float(exact)
    assert result.error == float(Fraction(result.computed) - exact)


def test_an_inexact_constant_is_one_step_before_its_first_use_in_each_run():
    lockstep = Lockstep(lab.kernel(lambda x: (x * x + math.pi) * math.pi).body)
    for x in (1.5, 2.5):
        assert [step.instr.op for step in lockstep.run(at(x)).steps] == ["mul", CONSTANT, "add", "mul"]


def test_the_floats_decide_until_their_flips_are_spent():
    def kernel(x):
        first = 1.0 if x + 1 > 1 else 0.0
        second = 2.0 if x + 2 > 2 else 0.0
        return first + second

    lockstep = Lockstep(lab.kernel(kernel).body)
    assert [lockstep.run(at(1e-30), flips=flips).results[0].exact for flips in (0, 1, 2)] == [3, 2, 0]


def test_a_long_run_stops_when_it_has_enough_and_is_refused_at_the_limit():
    def halving(x):
        while x > 0:
            x /= 2
        return x

    lockstep = Lockstep(lab.kernel(halving).body)
    early = lockstep.run(at(1.0), enough=10)
    assert len(early.steps) == 10
    assert early.results == []
    with pytest.raises(lab.LabError, match="over 50 operations"):
        lockstep.run(at(1.0), limit=50)


def test_only_the_subtraction_that_cancels_has_a_local_error():
    function = lab.kernel(lambda x: 3 * (math.sqrt(x + 1) - math.sqrt(x))).body
    errors = local_errors(function, Points(2, {"x": np.array([1e14, 1e15])}))
    assert [function.definition[value].op for value, bits in errors.items() if bits > 2] == ["sub"]


def test_condition_numbers_are_those_of_the_derivatives():
    domain = bind(lab.kernel(lambda x, y: (math.exp(x), x - y)), {"x": [3.0, -40.0], "y": [2.5, 10.0]})
    sample = Sampler(domain).from_points(domain.draw(np.random.default_rng(0), 2))
    np.testing.assert_allclose(condition_numbers(domain.kernel.body, sample), [[3, 11], [40, 1]], rtol=1e-14)
