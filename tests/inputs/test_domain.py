import math

import numpy as np
import pandas as pd
import pytest
from support import as_written, explore

import poseidon_lab as lab
from poseidon_lab.ir.types import F64


def add(alpha, beta):
    return alpha + beta


def endless(x):
    while x > 0:
        x = x + 1.0
    return x


@pytest.mark.parametrize(
    ("kernel", "inputs", "message"),
    [
        (add, {"alpha": (0, 1)}, "beta is missing"),
        (add, {"alpha": (0, 1), "betta": (0, 1)}, "no argument 'betta'.*Did you mean 'beta'"),
        (add, {"alpha": (2, 1), "beta": 1}, "alpha.*lo is greater than hi"),
        (add, {"alpha": (0, math.inf), "beta": 1}, "must be finite"),
        (add, {"alpha": [], "beta": 1}, "alpha is an empty array"),
        (add, {"alpha": [1, 2], "beta": [1, 2, 3]}, "alpha has 2, beta has 3"),
        (add, {"alpha": "1", "beta": 1}, "alpha must hold real numbers"),
        (add, [(0, 1), (0, 1)], "must be a dict"),
        (lambda x: math.sqrt(x), {"x": (-2, -1)}, "no valid point"),
        (lambda a: a[5], {"a": lab.uniform(0, 1, shape=3)}, "out of range for a"),
        (lambda a: a[0], {"a": (0, 1)}, "shape="),
        (endless, {"x": (1, 2)}, "(?s)line 17.*loop does not end"),
    ],
)
def test_bad_inputs_are_refused_by_cause(kernel, inputs, message):
    with pytest.raises(lab.LabError, match=message):
        explore(kernel, inputs)


def test_a_log_range_cannot_pass_through_zero():
    with pytest.raises(lab.LabError, match="through 0"):
        lab.log_uniform(-1, 1)


@pytest.mark.parametrize(
    ("distribution", "median"),
    [(lab.uniform(-1, 3), 1), (lab.log_uniform(-1e8, -1), -1e4), (lab.all_floats(2.0**-8, 2.0**8), 1)],
)
def test_distributions_stay_in_range_and_have_their_median(distribution, median):
    values = distribution.draw(np.random.default_rng(0), 100_000, F64)
    assert distribution.lo <= values.min() < values.max() <= distribution.hi
    assert np.median(values) == pytest.approx(median, rel=0.1)


def test_data_is_divided_between_search_and_scoring_where_there_is_enough():
    frame = pd.DataFrame({"alpha": np.arange(200.0), "beta": 0.5, "spare": "text"})
    many, few = as_written(add, frame), as_written(add, frame[:10])
    assert (many.baseline.evidence, len(many.baseline.compare().to_frame()), many.profile.calls) == (
        "fresh",
        100,
        200,
    )
    assert (few.baseline.evidence, len(few.baseline.compare().to_frame())) == ("reused", 10)


def test_where_restricts_the_points():
    study = explore(lambda a, b: math.sqrt(a - b), {"a": (0, 1), "b": (0, 1)}, where=lambda a, b: a > 2 * b)
    frame = study.most_accurate().compare().to_frame()
    assert (frame.a > 2 * frame.b).all()


def test_buffers_are_returned_and_arguments_left_alone():
    def step(state, rate, change):
        for i in range(len(state)):
            change[i] = state[i] * rate
            state[i] += change[i]

    inputs = {"state": lab.inout(lab.uniform(1, 2, shape=2)), "rate": (0, 1), "change": lab.output(2)}
    study, state = as_written(step, inputs), np.array([1.0, 2.0])
    np.testing.assert_array_equal(study.baseline.jit()(state, 0.5), [[1.5, 3], [0.5, 1]])
    assert state.tolist() == [1, 2]
    assert study.baseline.compare({"state": state, "rate": 0.5}).to_frame().exact.tolist() == [1.5, 3, 0.5, 1]
