import decimal
import math
import random
from fractions import Fraction

import pytest

from poseidon_lab.ir.types import F64
from poseidon_lab.reference.digits import digits
from poseidon_lab.reference.lockstep import BITS
from poseidon_lab.reference.pairs import paired
from poseidon_lab.reference.reals import Balls


def shown(computed, exact):
    reals = Balls()
    with reals.precision(BITS):
        value = paired(computed, reals.ratio(Fraction(exact)))
    return digits(value, F64.format)


@pytest.mark.parametrize(
    ("computed", "exact", "expected"),
    [
        (0.5, "0.5", ("0.5", "", "", "0.5")),
        (0.1, "0.1", ("0.10000000000000000", "555", "", "0.10000000000000000000")),
        (0.99996, "1.00002", ("0.999", "9600", "", "1.0000200")),
        (-1.25e-30, "-1.2e-30", ("-1.2", "5000", "e-30", "-1.20000e-30")),
        (1.0, 1 + Fraction(1, 10**40), ("1." + "0" * 23, "", "", "1." + "0" * 23 + "…")),
        (1e-17, "0", ("", "1.00000e-17", "", "0")),
        (math.inf, "9.9999999e399", ("", "inf", "", "1.00000e+400")),
        (0.0, "1e-400", ("", "0", "", "1.00000e-400")),
    ],
)
def test_known_values(computed, exact, expected):
    assert shown(computed, exact) == expected


def test_the_printed_numbers_differ_by_the_error_and_the_marked_digits_cover_it():
    rng = random.Random(0)
    for _ in range(2000):
        computed = rng.choice([-1, 1]) * rng.choice([1, rng.uniform(1, 10)]) * 10.0 ** rng.randint(-25, 25)
        error = Fraction(computed) * Fraction(rng.choice([-1, 1]) * 10 ** rng.uniform(-20, -0.5))
        text = shown(computed, Fraction(computed) - error)
        printed = Fraction(text.right + text.wrong + text.exponent) - Fraction(text.exact)
        assert float(printed / error) == pytest.approx(1, rel=0.011)
        zeros = "".join("0" if c.isdigit() else c for c in text.right.lstrip("-"))
        nines = "".join("9" if c.isdigit() else c for c in text.wrong)
        covered = Fraction(zeros + nines + text.exponent)
        assert abs(error) * Fraction(99, 100) <= covered < abs(error) * 101


def test_the_users_decimal_context_does_not_matter():
    expected = shown(0.1, "0.1")
    with decimal.localcontext(
        prec=2, rounding=decimal.ROUND_UP, traps=[decimal.Inexact, decimal.FloatOperation]
    ):
        assert shown(0.1, "0.1") == expected
