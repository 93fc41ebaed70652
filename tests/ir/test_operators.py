"""Each row of the operator table, against mpmath."""

import mpmath
import numpy as np
import pytest
from support import assert_same_bits, compiled

from poseidon_lab.ir.expr import SYMBOLS, call, partial_derivative, var
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import ulps
from poseidon_lab.targets.arrays import evaluate

MP = mpmath.MPContext()
MP.prec = 200
rows = pytest.mark.parametrize("row", OPERATORS.values(), ids=OPERATORS)


def sample(row, type_):
    """The expression, and operands at which it has a value."""
    rng, names = np.random.default_rng(1), "abc"[: row.arity]
    columns = {name: rng.uniform(-3, 3, 60).astype(type_.dtype) for name in names}
    expr = call(row.name, *map(var, names))
    valid = np.isfinite(exact_values(expr, columns, type_))
    assert valid.sum() > 10
    return expr, {name: column[valid] for name, column in columns.items()}


@rows
@pytest.mark.parametrize("type_", [F64, F32])
def test_arb_mpmath_libm_and_the_jit_agree(row, type_):
    expr, columns = sample(row, type_)
    exact, got = exact_values(expr, columns, type_), evaluate(expr, columns, type_)
    by_mpmath = [float(row.mp(MP, *(MP.mpf(float(x)) for x in point))) for point in zip(*columns.values())]
    np.testing.assert_array_equal(exact, np.array(by_mpmath, type_.dtype))
    assert ulps(got, exact).max() <= (16 if row.is_libm_call else 0)
    names, symbol = " ".join(columns), SYMBOLS.get(row.name, row.name)
    core = f"(FPCore ({names}) :precision {type_.format.name} ({symbol} {names}))"
    assert_same_bits(compiled(core)(*columns.values()), got)


@rows
def test_partial_derivatives_match_finite_differences(row):
    expr, columns = sample(row, F64)
    for index in range(row.arity):
        got = evaluate(partial_derivative(row.name, index, expr.args, expr), columns, F64)
        for slope, point in zip(got, zip(*columns.values())):
            step = MP.mpf(2) ** -60
            above, below = (
                [MP.mpf(x) + sign * step * (i == index) for i, x in enumerate(point)] for sign in (1, -1)
            )
            assert slope == pytest.approx(
                float((row.mp(MP, *above) - row.mp(MP, *below)) / (2 * step)), rel=1e-9, abs=1e-12
            )
