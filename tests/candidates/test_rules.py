"""Every rule in the table is an identity wherever its left side has a value and its conditions hold."""

import mpmath
import numpy as np
import pytest

from poseidon_lab.candidates.algebra.rules import SIGN_TESTS, rule_table
from poseidon_lab.ir.expr import variables, walk
from poseidon_lab.ir.operators import OPERATORS

MP = mpmath.MPContext()
MP.prec = 160
RULES = [rule for section in rule_table().values() for rule in section]


def value(expr, point):
    """None where the expression has no real value."""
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
        if not isinstance(values[node], MP.mpf) or not MP.isfinite(values[node]):
            return None
    return values[expr]


def test_names_are_unique():
    assert len({rule.name for rule in RULES}) == len(RULES) > 250


@pytest.mark.parametrize("section", rule_table())
def test_both_sides_are_equal(section):
    rng = np.random.default_rng(0)
    for rule in rule_table()[section]:
        assert set(variables(rule.right)) <= set(variables(rule.left)), rule.name
        checked = 0
        for _ in range(60):
            point = {name: float(rng.normal() * rng.choice([0.5, 3])) for name in variables(rule.left)}
            allowed = all(SIGN_TESTS[test](point[name.value]) for test, name in rule.conditions)
            if allowed and (left := value(rule.left, point)) is not None:
                right = value(rule.right, point)
                assert right is not None and abs(left - right) <= 1e-30 * (1 + abs(left)), (rule.name, point)
                checked += 1
        assert checked >= 3, rule.name
