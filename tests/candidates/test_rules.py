"""Every rule in the table is an identity wherever its left side has a value and its conditions hold."""

import itertools
from dataclasses import replace

import mpmath
import numpy as np
import pytest

from poseidon_lab.candidates.algebra.egglog_program import SIGN_RULES
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS, rule_table
from poseidon_lab.ir.expr import call, var, variables, walk
from poseidon_lab.ir.operators import OPERATORS

MP = mpmath.MPContext()
MP.prec = 160
RULES = [rule for section in rule_table().values() for rule in section]
# Zeros, and operands that are equal, opposite or reciprocal.
SPECIAL = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5]
ANGLES = [MP.pi / 2, -MP.pi / 2, MP.pi]
# What is left of an exact zero, such as cos(pi / 2), is smaller, and what is left of a pole is larger than 1 / NOISE.
NOISE = 1e-40
# The right sides of these have a pole at a right angle. No float is one, so a computed cosine is never 0 and a
# computed tangent never infinite. What they lose near the pole is measured, as for any other candidate.
POLE_AT_A_RIGHT_ANGLE = {
    "cotangent",
    "sin-near-one",
    "sin-near-minus-one",
    "tan-expand-sum",
    "tan-expand-difference",
}
# These would be identities without `nonzero` too. It keeps the e-graph from giving 0 / 0 or 0 ** -1 a value.
NONZERO_ONLY_GUARDS_THE_EGRAPH = {
    "zero-div",
    "div-self",
    "pow-zero",
    "pow-mul-exponents",
    "pow-div-exponents",
    "pow-times-base",
    "div-by-pow",
    "cotangent",
}


def value(expr, point):
    """Return the value of `expr` in mpmath, or None where it has no real value."""
    values = {}
    for node in walk(expr):
        if not node.args:
            leaf = MP.pi if node.op == "PI" else point.get(node.value, node.value)
            values[node] = MP.mpf(leaf.numerator) / leaf.denominator if node.op == "num" else MP.mpf(leaf)
            continue
        try:
            values[node] = OPERATORS[node.op].mp(MP, *(values[arg] for arg in node.args))
        except ZeroDivisionError:
            return None
        if not isinstance(values[node], MP.mpf) or not abs(values[node]) < 1 / NOISE:
            return None
        if abs(values[node]) < NOISE:
            values[node] = MP.zero
    return values[expr]


def test_names_are_unique():
    assert len({rule.name for rule in RULES}) == len(RULES) > 250


def grid(rule, numbers):
    names = variables(rule.left)
    return [dict(zip(names, values)) for values in itertools.product(numbers, repeat=len(names))]


def allowed(rule, points):
    return [p for p in points if all(SIGN_TESTS[test](p[name.value]) for test, name in rule.conditions)]


def verdicts(rule, points):
    """Yield a verdict for each point at which the rule applies and its left side has a value."""
    for point in allowed(rule, points):
        if (left := value(rule.left, point)) is not None:
            right = value(rule.right, point)
            if right is None:
                yield "undefined"
            else:
                # A root turns the noise of a cancellation into the square root of that noise.
                yield "equal" if abs(left - right) <= 1e-20 * (1 + abs(left)) else "different"


def holds_at_special_points(rule):
    return set(verdicts(rule, grid(rule, SPECIAL))) <= {"equal"}


@pytest.mark.parametrize("section", rule_table())
def test_both_sides_are_equal(section):
    rng = np.random.default_rng(0)
    for rule in rule_table()[section]:
        names = variables(rule.left)
        assert set(variables(rule.right)) <= set(names), rule.name
        points = [{name: float(rng.normal() * rng.choice([0.5, 3])) for name in names} for _ in range(60)]
        found = list(verdicts(rule, points))
        assert len(found) >= 3 and set(found) == {"equal"}, rule.name


def test_both_sides_are_equal_at_zeros_and_at_equal_or_opposite_operands():
    assert [rule.name for rule in RULES if not holds_at_special_points(rule)] == []


def test_at_right_angles_a_side_may_have_a_pole_but_no_other_value():
    angular = [rule for rule in RULES if {"sin", "cos", "tan"} & {node.op for node in walk(rule.left)}]
    found = {rule.name: set(verdicts(rule, grid(rule, [0.0, 1.0, *ANGLES]))) for rule in angular}
    assert not [name for name, outcomes in found.items() if "different" in outcomes]
    assert {name for name, outcomes in found.items() if "undefined" in outcomes} == POLE_AT_A_RIGHT_ANGLE


def test_a_rule_fails_without_any_one_of_its_conditions():
    spare = set()
    for rule in RULES:
        for condition in rule.conditions:
            others = tuple(other for other in rule.conditions if other != condition)
            if holds_at_special_points(replace(rule, conditions=others)):
                spare.add((rule.name, condition.test))
    assert spare == {(name, "nonzero") for name in NONZERO_ONLY_GUARDS_THE_EGRAPH}


def test_a_rule_fails_with_zero_added_to_a_strict_sign():
    (rule,) = (rule for rule in RULES if rule.name == "log-pow")
    assert not holds_at_special_points(replace(rule, conditions=(("nonnegative", var("a")),)))


def test_only_what_has_a_value_becomes_a_number():
    """Otherwise the e-graph could prove that 0 = 0 / 0 = 1."""
    for rule in (rule for rule in RULES if rule.right.op == "num"):
        assert all(value(rule.left, p) is not None for p in allowed(rule, grid(rule, SPECIAL))), rule.name


@pytest.mark.parametrize(("op", "signs", "sign"), SIGN_RULES)
def test_signs_spread_as_the_egraph_is_told(op, signs, sign):
    expr = call(op, *map(var, "ab"[: len(signs)]))
    for operands in itertools.product(SPECIAL, repeat=len(signs)):
        if all(SIGN_TESTS[test](operand) for test, operand in zip(signs, operands) if test):
            result = value(expr, dict(zip("ab", operands)))
            assert result is None or SIGN_TESTS[sign](result), operands
