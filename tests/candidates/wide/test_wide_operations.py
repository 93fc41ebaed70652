"""Each operator on wide numbers agrees with mpmath to its width, and with the plain operator where that is special."""

import itertools
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.candidates.wide.operations import METHODS, operate
from poseidon_lab.candidates.wide.words import Formulas, words_of
from poseidon_lab.ir.builder import Builder, named_constant
from poseidon_lab.ir.operators import OPERATORS, ROUNDINGS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.arrays import apply
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

RANGES = {
    **dict.fromkeys(["log", "log2", "log10", "sqrt", "pow"], (0.01, 9)),
    **dict.fromkeys(["asin", "acos", "atanh", "log1p"], (-0.99, 0.99)),
    **dict.fromkeys(["add", "fma"], (0.1, 4)),
    "acosh": (1.01, 9),
    "lgamma": (-5, 60),
    "tgamma": (-5, 20),
}
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    -3.0,
    0.5,
    1e-310,
    1e-40,
    700.0,
    -800.0,
    1e30,
    1.7e308,
    np.inf,
    -np.inf,
    np.nan,
]
WIDTHS = [
    Width(F64, 2),
    *(pytest.param(width, marks=pytest.mark.slow) for width in [Width(F32, 2), Width(F64, 4)]),
]


def computed(op, width, operands):
    """Run an operator on operands that each have a row of words for each point, and return such rows."""
    builder = Builder()
    formulas = Formulas(builder, width)
    arrays = {
        f"x{position}_{word}": np.ascontiguousarray(column)
        for position, rows in enumerate(operands)
        for word, column in enumerate(rows.T)
    }
    words = iter([builder.param(name, width.carrier).value for name in arrays])
    numbers = tuple(formulas.wide([next(words) for _ in rows.T]) for rows in operands)
    results = formulas.emit(*operate(op, numbers).value.words)
    builder.ret(*results)
    program = CpuProgram(builder.finish("f", [width.carrier] * len(results)), optimize=False)
    return np.hstack(execute(program, Points(len(operands[0]), arrays)))


def random_words(rng, lo, hi, width, count):
    numbers = [Fraction(value) * Fraction(10006, 10007) for value in rng.uniform(lo, hi, count)]
    return np.array([width.split(number) for number in numbers], width.carrier.dtype)


@pytest.mark.parametrize("width", WIDTHS, ids=str)
@pytest.mark.parametrize("op", METHODS)
def test_an_operator_is_accurate_and_keeps_special_values(op, width):
    row = OPERATORS[op]
    rng = np.random.default_rng(0)
    count = 24
    ordinary = [random_words(rng, *RANGES.get(op, (-4, 4)), width, count) for _ in range(row.arity)]
    with np.errstate(over="ignore"):
        special = np.array(list(itertools.product(SPECIAL, repeat=row.arity)), width.carrier.dtype).T
    padded = [np.pad(column[:, None], [(0, 0), (0, width.words - 1)]) for column in special]
    got = computed(op, width, [np.vstack(pair) for pair in zip(ordinary, padded)])

    with mpmath.workprec(300):
        for point in range(count):
            exact = row.mp(mpmath.mp, *(mpmath.fsum(rows[point].tolist()) for rows in ordinary))
            # The error of these is absolute, since they have zeros that are no floats, or cancel.
            size = max(abs(exact), 4) if op in ("lgamma", "sub", "fdim") else abs(exact)
            assert abs(mpmath.fsum(got[point].tolist()) - exact) <= size * 2 ** (10 - width.bits)

    with np.errstate(all="ignore"):
        plain = apply(op, width.carrier, *special)
    leading = got[count:, 0]
    format_ = width.carrier.format
    np.testing.assert_allclose(leading, plain, rtol=16 * format_.unit_roundoff, atol=4 * format_.smallest)
    if op not in ("add", "sub", "fma", "fmax", "fmin"):
        is_zero = (plain == 0) & (leading == 0)
        assert np.array_equal(np.signbit(leading[is_zero]), np.signbit(plain[is_zero]))


def test_an_operator_without_a_method_is_corrected_to_first_order(monkeypatch):
    monkeypatch.delitem(METHODS, "sin")
    near_pi = np.array([[np.pi, 1e-16]])
    operate.cache_clear()
    (words,) = computed("sin", Width(F64, 2), [near_pi])
    operate.cache_clear()
    with mpmath.workprec(200):
        assert words[0] == pytest.approx(float(mpmath.sin(mpmath.fsum(near_pi[0]))), rel=1e-14, abs=0)


def test_the_elementary_operators_all_have_a_method():
    assert (
        {"exp", "log", "sin", "pow", "atan2", "tanh", "lgamma", "erfc"} <= METHODS.keys() <= OPERATORS.keys()
    )
    assert METHODS.keys().isdisjoint(ROUNDINGS)


@pytest.mark.parametrize("width", [Width(F64, 4), Width(F32, 3), Width(F64, 1)], ids=str)
def test_a_constant_keeps_the_real_number_that_it_means(width):
    words = words_of(Builder(), named_constant("PI", F32), width)
    with mpmath.workprec(300):
        assert abs(mpmath.fsum(word.value for word in words) - mpmath.pi) < 4 * 2.0**-width.bits
