"""A divisor that a loop does not change is inverted in front of the loop."""

import numpy as np
from support import explore

import poseidon_lab as lab
from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.ir.invariants import unchanging_at
from poseidon_lab.ir.types import F64


def scaled_rows(x, scales, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] / scales[i] + out[i, j] / out[i, 0]


def test_only_what_the_loop_cannot_write_is_unchanging():
    function = python_kernel(scaled_rows, None, F64).body
    by_scale, by_first = [each for each in function.instructions() if each.op == "div"]
    assert unchanging_at(function, by_scale.value, by_scale.args) == [by_scale.args[1]]
    assert unchanging_at(function, by_first.value, by_first.args) == []


def slopes(u, dx):
    return (u[1:] - u[:-1]) / dx


def test_the_reciprocal_is_offered_and_a_tiny_divisor_is_still_right():
    u = np.random.default_rng(0).random(40)
    study = explore(slopes, [lab.call(u, 0.1), lab.call(u, 0.3)], enable_pt=False)
    rows = study.candidates.index[study.candidates.name.str.contains("1 / dx")]
    choice = study.apply([rows[0]])
    assert choice.cost < 1
    for values, dx in [(u, 0.7), (u * 1e-300, 1e-310)]:
        np.testing.assert_allclose(choice.drop_in()(values, dx), slopes(values, dx), rtol=1e-15)
