import functools
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from support import COSTS, explore

import poseidon_lab as lab
from poseidon_lab.candidates.applying import applied
from poseidon_lab.candidates.candidate import conflict
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.solve.dynamic_program import solve
from poseidon_lab.solve.pareto import pareto
from poseidon_lab.solve.running_cost import function_cost
from poseidon_lab.solve.site_prices import Measure
from poseidon_lab.targets.points import Points


def sharing(x, y):
    t = math.exp(x) - 1
    return t * y + t, t / y


def two_subgraphs(x, y):
    total = math.sqrt(x + 1) - 1
    for _ in range(3):
        total = total * y + y * y
    return total


def across_erfc(x, y):
    return (1 - math.erfc(x * y / 3)) * y


KERNELS = pytest.mark.parametrize("kernel", [sharing, two_subgraphs, across_erfc])
INPUTS = {"x": lab.log_uniform(1e-9, 1), "y": (1, 2)}


@functools.cache
def scalar_model(kernel, **options):
    """The program adds up the prices of subgraphs. SIMD code is priced once a choice is whole."""
    state = explore(kernel, INPUTS, **options)._state
    versions = replace(state.versions, may_vectorize=False)
    return replace(state.evaluation.model, costs=COSTS, versions=versions), state.findings.candidates


def every_choice(candidates):
    units = {}
    for candidate in candidates:
        units.setdefault(candidate.unit, [None]).append(candidate)
    for combination in itertools.product(
        *(own[:1] + own[1 :: max(2, len(own) // 4)] for own in units.values())
    ):
        picks = [candidate for candidate in combination if candidate]
        if not any(conflict(a, b) for a, b in itertools.combinations(picks, 2)):
            yield picks


@KERNELS
@pytest.mark.parametrize("measure", Measure)
@pytest.mark.slow
def test_the_dynamic_program_equals_brute_force(kernel, measure):
    model, candidates = scalar_model(kernel)
    choices = list(every_choice(candidates))
    assert len(choices) > 5
    cost, error = np.transpose(
        [
            (model.cost_without_guards(p) - model.cost_without_guards([]), model.prices.error(p)[measure])
            for p in choices
        ]
    )
    solutions = solve(model.prices, list(dict.fromkeys(itertools.chain(*choices))), COSTS, measure)
    for solution in solutions:
        assert solution.cost == pytest.approx(
            model.cost_without_guards(solution.picks) - model.cost_without_guards([]), abs=1e-9
        )
        assert solution.error == pytest.approx(
            model.prices.error(solution.picks)[measure], rel=1e-9, abs=1e-300
        )
    for i in pareto(cost, error):
        assert any(s.cost <= cost[i] + 1e-9 and s.error <= error[i] * (1 + 1e-9) for s in solutions)


@KERNELS
def test_a_price_equals_the_instructions_that_really_run(kernel):
    model, candidates = scalar_model(kernel, guard=False)
    checked = 0
    point = Points(1, {"x": np.array([0.5]), "y": np.array([1.5])})
    for picks in itertools.islice(every_choice(candidates), 0, None, 7):
        function = applied(model.prices.function, picks)
        if not any(" if " in pick.name for pick in picks):
            counted = function_cost(function, function, Recorder(function).profile(iter([point])), COSTS)
            # Two subgraphs that narrow the same input each pay for the cast.
            assert model.cost_without_guards(picks) - counted in ((0, 1) if kernel is across_erfc else (0,))
            checked += 1
    assert checked


def test_predicted_errors_are_near_measured_ones():
    frame = explore(two_subgraphs, INPUTS, enable_rewrites=False).frontier.to_frame()
    assert np.all(np.abs(np.log10(frame.predicted_error / frame.measured_error)) < 1)


def test_a_flipped_branch_is_caught_by_scoring_though_adjoints_miss_it():
    def kernel(x):
        return 1.0 if (x + 1e6) * (x + 1e6) - 1e12 > 1e6 else 2.0

    study = explore(kernel, {"x": (0.49, 0.51)}, enable_rewrites=False, guard=False)
    assert study.apply("PT0_0").error > 0.1
    assert study.pick(tau=1e-3).error <= 1e-3


def test_a_choice_that_makes_a_loop_endless_is_dropped_with_its_reason():
    def kernel(x):
        total = x
        while total < x + 1e-9:
            total = total + 5e-11 + 5e-11
        return total

    study = explore(kernel, {"x": (1, 2)}, enable_rewrites=False, guard=False)
    assert study.remarks.message.str.contains("loop does not end").any()
