import numpy as np
import pytest
import sympy
from support import compiled

import poseidon_lab as lab
from poseidon_lab.frontends.formula import formula
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.types import F64
from poseidon_lab.targets.arrays import evaluate

x, y = sympy.symbols("x y")
PIECEWISE = sympy.Piecewise((x**2, (x < 0.5) & (y > 1)), (y / 3, x < 1.5), (sympy.log(x), True))


@pytest.mark.parametrize(
    "expr",
    [sympy.sqrt(x + 1) - sympy.sqrt(y), sympy.erfc(x) * sympy.pi / y**3, sympy.Max(x, y, 1), PIECEWISE],
)
def test_a_sympy_kernel_matches_sympys_own_evaluation(expr):
    points = np.random.default_rng(0).uniform(0.1, 2, (2, 20))
    expected = [float(expr.subs({x: a, y: b})) for a, b in points.T]
    np.testing.assert_allclose(compiled(lab.kernel(expr, args=[x, y]))(*points), expected, rtol=1e-13)
    np.testing.assert_allclose(
        evaluate(formula(expr, "xy"), dict(zip("xy", points)), F64), expected, rtol=1e-13
    )


def test_an_unknown_function_or_symbol_is_named():
    with pytest.raises(lab.LabError, match="besselj"):
        lab.kernel(sympy.besselj(0, x))
    with pytest.raises(lab.LabError, match="y"):
        lab.kernel(x + y, args=[x])


def test_a_formula_is_read_back_as_the_lab_shows_it():
    long = "(sqrt(x * x + y * y + 0.5) - exp(x - (y - 1)))"
    expr = formula(f"{long} / -{long} if 0 < x <= y or not x == 2 else fma(x, y, x / (y * 3))", "xy")
    assert " where t1 = " in to_infix(expr)
    assert formula(to_infix(expr), "xy") is expr


def test_a_formula_may_name_a_condition_and_have_inputs_called_where_and_e():
    test = "sqrt(where * where + e * e) < 1 and e > 0 and where > 0"
    expr = formula(f"(where if {test} else e) * where * (2 if {test} else nan)", ["where", "e"])
    assert " where t1 = " in to_infix(expr)
    assert formula(to_infix(expr), ["where", "e"]) is expr
    assert formula("math.e", ["e"]) is formula("e", ["x"]) is not formula("e", ["e"])


@pytest.mark.parametrize(
    "text",
    [
        "t + 1 where t = x < y",
        "x +",
        "x + z",
        "__import__('os')",
        "x[0]",
        "sqrt(x, y)",
        "x if y else 1",
        "(" * 500,
    ],
)
def test_a_bad_formula_is_refused(text):
    with pytest.raises(lab.LabError):
        formula(text, "xy")
