"""Variables that hold different kinds of thing on different paths."""

import math

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.frontends.partial import specialize
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir.verify import verify
from poseidon_lab.study.calls import baseline_drop_in

LAWS = {"low": math.sin, "middle": math.exp, "high": math.sqrt}


def by_name(x):
    if x < 0:
        regime = "low"
    elif x < 2:
        regime = "middle"
    else:
        regime = "high"
    y = LAWS[regime](x)
    return -y if regime == "high" else y


def by_function(x):
    law = math.cos if x > 1 else math.tanh
    return law(x) + law(2 * x)


def root_or_none(x):
    return math.sqrt(x) if x >= 0 else None


def with_default(x):
    root = root_or_none(x)
    if root is None:
        return -1.0
    return root + 1


def number_or_vector(x):
    weights = np.array([x, 1.0]) if x > 1 else 3 * x
    return np.sum(weights * x)


def inside_an_expression(x):
    scale = 2.0 if root_or_none(x) is None else 3.0
    return scale * ({"a": 1.0} if x > 1 else {"b": 0.0, "a": 5.0})["a"] + (math.sin if x > 0 else abs)(x)


@pytest.mark.parametrize(
    "function", [by_name, by_function, with_default, number_or_vector, inside_an_expression]
)
def test_the_code_after_the_read_is_compiled_for_each_alternative(function):
    verify(specialize(Pattern.of(function, [0.5], {})).function)
    drop_in = baseline_drop_in(function, 0.5)
    for x in (-3.0, 0.5, 1.5, 7.0):
        assert drop_in(x) == pytest.approx(function(x), rel=1e-15)
    assert drop_in.fallbacks == 0


def test_a_result_that_may_be_none_leaves_that_case_to_the_original():
    drop_in = baseline_drop_in(root_or_none, 4.0)
    assert drop_in(9.0) == 3.0
    with pytest.warns(lab.LabWarning, match="handed a call to the original"):
        assert drop_in(-1.0) is None
