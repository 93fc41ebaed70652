"""What `sizes` proves of a polynomial holds for all values of its atoms."""

import operator
import random

import pytest

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.sizes import Applied, Computed, Given
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.types import I64

ROWS, COLUMNS, INTEGER = Given("a", 0), Given("a", 1), Given("k", None)
_builder = Builder()
# These are the counters of a triangular loop nest, and an integer of which nothing is known.
OUTER = Computed(_builder.value(I64), 0, sizes.of(ROWS) - 1)
INNER = Computed(_builder.value(I64), sizes.of(OUTER), sizes.of(ROWS) + 1)
LOADED = Computed(_builder.value(I64))
ATOMS = (ROWS, COLUMNS, INTEGER, OUTER, INNER, LOADED)
ON_INTEGERS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
}
ON_SIZES = ON_INTEGERS | {"//": sizes.quotient, "min": sizes.minimum, "max": sizes.maximum}


def random_values(rng):
    values = {ROWS: rng.randint(1, 7), COLUMNS: rng.randint(0, 7), INTEGER: rng.randint(-7, 7)}
    values[OUTER] = rng.randrange(values[ROWS])
    values[INNER] = rng.randint(values[OUTER], values[ROWS] + 1)
    values[LOADED] = rng.randint(-7, 7)
    return values


def value_of(size, values):
    if isinstance(size, int):
        return size
    total = 0
    for monomial, term in size.terms:
        for atom in monomial:
            if isinstance(atom, Applied):
                term *= ON_INTEGERS[atom.op](value_of(atom.left, values), value_of(atom.right, values))
            else:
                term *= values[atom]
        total += term
    return total


def random_size(rng, points, depth):
    """Return a size, and what Python's integers give for it at each point."""
    if depth == 0 or rng.random() < 0.2:
        leaf = rng.choice((*ATOMS, *ATOMS[:2], -2, -1, 0, 1, 2, 3))
        if isinstance(leaf, int):
            return leaf, [leaf] * len(points)
        return sizes.of(leaf), [point[leaf] for point in points]
    left, left_values = random_size(rng, points, depth - 1)
    right, right_values = random_size(rng, points, depth - 1)
    op = rng.choice([op for op in ON_SIZES if op != "//" or 0 not in right_values])
    return ON_SIZES[op](left, right), list(map(ON_INTEGERS[op], left_values, right_values))


@pytest.mark.parametrize("seed", range(3))
def test_sizes_have_their_values_and_bounds(seed):
    rng = random.Random(seed)
    proofs = 0
    bounds = 0
    for _ in range(400):
        points = [random_values(rng) for _ in range(8)]
        size, values = random_size(rng, points, 3)
        assert [value_of(size, point) for point in points] == values
        if sizes.is_nonnegative(size):
            proofs += 1
            assert min(values) >= 0
        if sizes.is_given(size):
            assert [sizes.evaluate(size, point) for point in points] == values
            continue
        for upper, holds in ((True, operator.ge), (False, operator.le)):
            bound = sizes.given_bound(size, upper=upper)
            if bound is not None:
                bounds += 1
                assert all(holds(sizes.evaluate(bound, point), value) for point, value in zip(points, values))
    assert proofs > 40
    assert bounds > 40


def test_an_offset_in_row_major_order_is_taken_apart_without_a_division():
    rows, row = sizes.of(ROWS), sizes.of(INTEGER)
    assert sizes.quotient(row * rows + sizes.of(OUTER), rows) == row
