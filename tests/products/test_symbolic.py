"""The parts of recognition that reason about integers, against plain enumeration."""

import itertools
import operator
from collections import Counter

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from poseidon_lab.products.recognition.affine import Affine, Assumptions
from poseidon_lab.products.recognition.boxes import Box, covers_once

COUNTER = 0
PASSES = 20
OPERATIONS = {
    "iadd": operator.add,
    "isub": operator.sub,
    "imul": operator.mul,
    "idiv": operator.floordiv,
    "imod": operator.mod,
    "iand": operator.and_,
    "ior": operator.or_,
    "ixor": operator.xor,
}
forms = st.builds(
    lambda start, step: Affine(start).advancing(COUNTER, step),
    st.integers(-40, 40).filter(bool),
    st.sampled_from([0, 0, 1, -1, 2, -3, 8]),
)


def value_in_pass(form, number):
    return form.at(COUNTER, number).start


def assumptions():
    return Assumptions(on_division=lambda *_: None)


@settings(max_examples=200)
@given(st.sampled_from(sorted(OPERATIONS)), forms, forms)
def test_an_affine_result_is_right_for_as_long_as_its_assumptions_hold(op, a, b):
    assumed = assumptions()
    result = assumed.operation(op, a, b)
    passes = assumed.longest(COUNTER, since=0, limit=PASSES)
    assert passes >= 1
    for number in range(passes):
        assert value_in_pass(result, number) == OPERATIONS[op](
            value_in_pass(a, number), value_in_pass(b, number)
        )


@settings(max_examples=100)
@given(st.sampled_from(["lt", "le", "gt", "ge", "eq", "ne"]), forms, forms)
def test_a_range_of_passes_ends_where_a_comparison_changes(op, a, b):
    assumed = assumptions()
    answer = assumed.compare(op, a, b)
    passes = assumed.longest(COUNTER, since=0, limit=PASSES)
    truths = [
        getattr(operator, op)(value_in_pass(a, number), value_in_pass(b, number)) for number in range(PASSES)
    ]
    assert truths[:passes] == [answer] * passes
    # Two unequal forms may also cross without meeting.
    if passes < PASSES and op not in ("eq", "ne"):
        assert truths[passes] != answer


positions = st.lists(st.integers(-1, 2), min_size=1, max_size=2)


@settings(max_examples=100)
@given(st.lists(st.tuples(positions, positions), min_size=1, max_size=3))
@example([([0], [0, 1]), ([1], [1]), ([1], [0])])
@example([([0], [0, 1]), ([0, 1], [1])])
@example([([0, 0], [0, 1])])
def test_boxes_cover_a_grid_once_if_their_points_do(sides):
    boxes = [Box([np.array(rows), np.array(columns)], times=[]) for rows, columns in sides]
    points = Counter(point for rows, columns in sides for point in itertools.product(rows, columns))
    assert covers_once(boxes, (2, 2)) == (points == Counter(itertools.product(range(2), repeat=2)))
