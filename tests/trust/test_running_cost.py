"""The predicted cost of a call, against counts that are worked out on paper."""

from dataclasses import replace

import numpy as np
import pytest
from support import COSTS

import poseidon_lab as lab
from poseidon_lab.ir.types import F64
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.solve.running_cost import block_runs, function_cost
from poseidon_lab.targets.costs import STREAM
from poseidon_lab.targets.points import Points

ADD = COSTS.price("add", F64)
MUL = COSTS.price("mul", F64)
DIV = COSTS.price("div", F64)
COMPARE = COSTS.price("lt", F64)
SIDE_BY_SIDE = replace(COSTS, side_by_side=True)


def profiled(*lines):
    """Returns a function of x and n, and its profile for n = 10 and x = 0, 1, 2, 3."""
    body = "".join(f"\n    {line}" for line in lines)
    function = lab.kernel(f"def kernel(x, n: int):{body}").body
    points = Points(4, {"x": np.arange(4.0), "n": np.array([10])})
    return function, Recorder(function).profile(iter([points]))


def cost(costs, *lines):
    function, profile = profiled(*lines)
    return function_cost(function, function, profile, costs)


def test_a_loop_pays_for_each_pass_but_once_for_what_it_does_not_change():
    loop = ["total = x", "for i in range(n):", "    total += x * x", "return total"]
    assert cost(COSTS, *loop) == 10 * ADD + MUL


def test_a_point_pays_for_its_own_arm_and_a_vector_for_both():
    branch = ["if x < 1:", "    y = x * x * x", "else:", "    y = x + 1", "return y"]
    assert cost(COSTS, *branch) == COMPARE + 0.25 * 2 * MUL + 0.75 * ADD
    assert cost(SIDE_BY_SIDE, *branch) == COMPARE + 2 * MUL + ADD


def test_a_vector_skips_a_long_block_when_no_lane_needs_it():
    function, profile = profiled("if x < 1:", "    x = x" + " * x" * 30, "return x")
    long_block = max(function.blocks, key=lambda block: len(block.instrs))

    def runs(lanes):
        return block_runs(function, function, profile, side_by_side=True, lanes=lanes)[long_block.label]

    assert runs(0) == 1
    assert runs(1) == 0.25
    assert runs(4) == pytest.approx(1 - 0.75**4)


def test_a_vector_division_overlaps_other_work():
    formula = "return (x + 1) / (x * x)"
    assert cost(COSTS, formula) == ADD + MUL + DIV
    assert DIV < cost(SIDE_BY_SIDE, formula) < ADD + MUL + DIV


def test_a_call_costs_at_least_the_streaming_of_its_arguments_and_results():
    slow_memory = replace(SIDE_BY_SIDE, rows={**COSTS.rows, STREAM: 10.0})
    assert cost(slow_memory, "return x + 1") == 10.0 * 3 * 8
