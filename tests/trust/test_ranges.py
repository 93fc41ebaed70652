"""Evident ranges, against the values that NumPy computes."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import poseidon_lab as lab
from poseidon_lab.candidates.guards.ranges import UNBOUNDED, evident_ranges, within, within_narrowed
from poseidon_lab.ir.expr import var, walk
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.arrays import evaluate

spans = st.lists(st.integers(-24, 24), min_size=2, max_size=2).map(
    lambda ends: (min(ends) / 4, max(ends) / 4)
)


def result_range(function, *argument_ranges):
    given = {param.value: span for param, span in zip(function.params, argument_ranges)}
    (result,) = function.blocks[-1].terminator.args
    return evident_ranges(function, given)[result]


def function_of(formula):
    return lab.kernel(f"def kernel(x, y):\n    return {formula}").body


@pytest.mark.parametrize(
    "formula",
    ["x - y", "x * y", "x / y", "np.sqrt(x) + np.exp(y)", "np.log(x * x) * np.cos(y)", "np.hypot(x, y)",
     "np.arccos(x) - np.cosh(y)", "np.tan(x) + y", "np.abs(x) ** y", "np.where(x < y, x * x, -y)"],
)  # fmt: skip
def test_a_range_holds_every_finite_value(formula):
    function = function_of(formula)

    @settings(max_examples=20)
    @given(spans, spans)
    def check(x_span, y_span):
        lo, hi = result_range(function, x_span, y_span)
        x, y = np.meshgrid(np.linspace(*x_span, 25), np.linspace(*y_span, 25))
        with np.errstate(all="ignore"):
            values = eval(formula, {"np": np, "x": x, "y": y})
        values = values[np.isfinite(values)]
        # The ends are not rounded outwards.
        slack = 1e-12 * np.abs(values)
        assert (lo <= values + slack).all() and (values - slack <= hi).all()

    check()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x * x", (0, math.inf)),
        ("x * y", UNBOUNDED),
        ("np.sqrt(x)", (0, math.inf)),
        ("2 * np.sin(x) + 1", (-1, 3)),
        ("1 / (1 + np.exp(x))", (0, 1)),
    ],
)
def test_what_is_evident_for_any_arguments(formula, expected):
    assert result_range(function_of(formula)) == expected


@pytest.mark.parametrize(
    ("term", "expected"), [("x * x", (0, math.inf)), ("-abs(x)", (-math.inf, 0)), ("x", UNBOUNDED)]
)
def test_a_sum_in_a_loop_keeps_only_its_sign(term, expected):
    source = f"def kernel(x, n: int):\n total = 0.0\n for i in range(n):\n  total += {term}\n return total"
    assert result_range(lab.kernel(source).body, (-1.0, 2.0)) == expected


@settings(max_examples=25)
@given(spans)
@example(UNBOUNDED)
@example((-2.0, 2.0))
def test_the_comparisons_hold_just_for_finite_values_in_the_range(span):
    x = np.r_[np.arange(-7, 7, 0.25), np.inf, -np.inf, np.nan]
    passes = np.all([evaluate(test, {"x": x}, F64) for test in within(var("x"), span, F64)], axis=0)
    np.testing.assert_array_equal(passes, np.isfinite(x) & (span[0] <= x) & (x <= span[1]))


@pytest.mark.parametrize(
    ("span", "is_narrow"), [((0.0, 4.0), True), ((1e-60, 4.0), False), ((0.0, 1e60), False)]
)
def test_a_narrowed_value_is_tested_in_binary32_only_if_the_ends_fit(span, is_narrow):
    tests = within_narrowed(var("x"), span, F64)
    assert any(node.type is F32 for node in walk(*tests)) == is_narrow


def test_a_loop_may_start_from_an_extent():
    def sum_backwards(a):
        index = len(a)
        total = 0.0
        while index > 0:
            index -= 1
            total += abs(a[index])
        return total

    assert result_range(lab.kernel(sum_backwards).body) == (0.0, math.inf)
