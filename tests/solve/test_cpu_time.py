"""The model of a CPU's time, on made-up prices whose consequences can be worked out by hand."""

import math

import numpy as np
import pytest
from support import COSTS, as_written, explore

import poseidon_lab as lab
from poseidon_lab.api import CostModel
from poseidon_lab.solve.cpu_time import bounds
from poseidon_lab.targets.costs import is_libm_call

ADD = 0.15
ADD_LATENCY = 0.9
FMA_LATENCY = 1.2
LENGTH = 512


def cpu_costs(*, latencies=True):
    """Arithmetic takes half a cycle of 0.3 ns, and a register holds four binary64 numbers."""
    rows = {key: price * ADD / 2 for key, price in COSTS.rows.items()}
    for (name, type_), price in list(rows.items()):
        if is_libm_call(name):
            rows[f"wide_{name}", type_] = 3 * price
        else:
            rows[f"simd_{name}", type_] = price / 4
    if latencies:
        by_row = {"fadd": ADD_LATENCY, "fmul": ADD_LATENCY, "fma": FMA_LATENCY}
        rows |= {(f"latency_{name}", "double"): latency for name, latency in by_row.items()}
    return CostModel(rows, "tests", {"vector_bits": "256"})


def nanoseconds(kernel, inputs, **options):
    return as_written(kernel, inputs, cost_model=cpu_costs(**options))._state.evaluation.baseline_cost


def total(x):
    result = 0.0
    for i in range(len(x)):
        result += x[i]
    return result


def kahan(x):
    result = 0.0
    lost = 0.0
    for i in range(len(x)):
        term = x[i] - lost
        larger = result + term
        lost = (larger - result) - term
        result = larger
    return result


def two_sums(x):
    first = 0.0
    second = 0.0
    for i in range(len(x)):
        first += x[i]
        second += first * first * first
    return second


@pytest.mark.parametrize(("kernel", "links"), [(total, 1), (kahan, 4), (two_sums, 1)])
def test_a_loop_takes_as_long_as_the_chain_that_comes_round(kernel, links):
    per_pass = nanoseconds(kernel, {"x": lab.uniform(0, 1, shape=LENGTH)}) / LENGTH
    assert 0.85 < per_pass / (links * ADD_LATENCY) < 1.5


@pytest.mark.parametrize("latencies", [True, False])
def test_partial_results_are_priced_as_simd_code_and_combined_once(latencies):
    def dot(x, y):
        return np.sum(x * y)

    inputs = dict.fromkeys("xy", lab.uniform(0, 1, shape=LENGTH))
    study = explore(dot, inputs, cost_model=cpu_costs(latencies=latencies), enable_pt=False)
    (row,) = study.candidates.index[study.candidates.kind == "vector reduction"]
    assert 0.05 < study.apply([row]).cost < 0.4


def test_a_chain_costs_more_than_the_same_operations_side_by_side():
    def chain(x):
        return ((((((((x + 1) * x + 2) * x + 3) * x + 4) * x + 5) * x + 6) * x + 7) * x + 8) * x

    def tree(x):
        return (((x + 1) * (x + 2)) * ((x + 3) * (x + 4))) * (((x + 5) * (x + 6)) * ((x + 7) * (x + 8))) * x

    inputs = {"x": (0, 1)}
    assert nanoseconds(chain, inputs, latencies=False) == pytest.approx(
        nanoseconds(tree, inputs, latencies=False)
    )
    assert nanoseconds(chain, inputs) > nanoseconds(tree, inputs) > 16 * ADD / 4


def test_a_points_own_array_is_gathered_lane_by_lane():
    def of_array(v):
        return v[0] * v[1] + v[2]

    def of_numbers(a, b, c):
        return a * b + c

    gathering = nanoseconds(of_array, {"v": lab.uniform(0, 1, shape=3)})
    assert gathering > nanoseconds(of_numbers, dict.fromkeys("abc", (0, 1))) + 3 * 2 * ADD


def test_a_library_call_costs_more_on_wide_operands():
    def wave(x):
        return math.sin(x)

    assert nanoseconds(wave, {"x": (-50, 50)}) > 2 * nanoseconds(wave, {"x": (0.1, 0.9)})


def test_scalar_code_pays_for_a_branch_that_goes_both_ways():
    def either(x):
        return math.exp(x) if x < 0.5 else math.log(x)

    assert nanoseconds(either, {"x": (0.1, 0.9)}) > nanoseconds(either, {"x": (0.1, 0.4)}) + 2 * FMA_LATENCY


def test_limits_combine_to_between_their_largest_and_their_sum():
    assert bounds.combined(2.0, 0.0) == pytest.approx(2)
    assert 2 < bounds.combined(2.0, 2.0) < 4


def test_poseidon_gets_none_of_the_new_rows(tmp_path):
    cpu_costs().save(tmp_path / "prices.csv", native_arch="x86-64")
    names = {name for name, _ in lab.read_cost_model(tmp_path / "prices.csv").rows}
    assert names == {name for name, _ in COSTS.rows} - {"erfc"} | {"powi"}
