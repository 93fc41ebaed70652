from fractions import Fraction

import numpy as np

from poseidon_lab.ir.types import F32, F64, from_ordinals, round_to, to_ordinals


def test_rounding_matches_the_hardware_across_the_whole_range():
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 2.0 ** rng.integers(-155, 130, 2000)
    with np.errstate(over="ignore"):
        assert [round_to(Fraction(x), F32) for x in values] == values.astype(np.float32).tolist()


def test_rounding_happens_once():
    just_over_a_tie = 1 + Fraction(1, 2**24) + Fraction(1, 2**80)
    assert round_to(just_over_a_tie, F32) == 1 + 2.0**-23 != np.float32(float(just_over_a_tie))


def test_ordinals_count_neighbours():
    values = np.array([-1.0, -5e-324, 0.0, 1e-310, 3.5])
    np.testing.assert_array_equal(from_ordinals(to_ordinals(values) + 1, F64), np.nextafter(values, np.inf))
