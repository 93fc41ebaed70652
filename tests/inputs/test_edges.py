"""The unusual points of a domain."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import poseidon_lab as lab
from poseidon_lab.inputs.domain import bind
from poseidon_lab.inputs.edges import Edges
from poseidon_lab.targets.points import Points

KERNEL = lab.kernel(lambda x, y, z: x * y + z)
FINITE = st.floats(allow_nan=False, allow_infinity=False)


def edges_and_points(inputs):
    domain = bind(KERNEL, inputs)
    rng = np.random.default_rng(0)
    return Edges(domain, rng), domain.draw(rng, 200)


@settings(max_examples=25)
@given(FINITE, FINITE)
def test_unusual_points_stay_in_their_ranges_and_leave_data_alone(a, b):
    lo, hi = sorted([a, b])
    edges, points = edges_and_points({"x": lab.all_floats(lo, hi), "y": (-1, 3), "z": 7.5})
    for changed in (edges.at_ends(points, 50), edges.nearly_equal(points, 50), edges.around(points, 50)):
        assert lo <= changed.column("x").min() <= changed.column("x").max() <= hi
        assert -1 <= changed.column("y").min() <= changed.column("y").max() <= 3
        assert (changed.column("z") == 7.5).all()


def test_ends_round_numbers_and_equal_arguments_are_reached():
    edges, points = edges_and_points({"x": (-1, 3), "y": (-1, 3), "z": 0.0})
    assert {-1, 0, 0.5, 1, 2, 3} <= set(edges.at_ends(points, 500).column("x"))
    close = edges.nearly_equal(points, 500)
    assert (close.column("x") == close.column("y")).any()


def test_the_middle_of_two_points_is_counted_in_floats():
    edges, _ = edges_and_points({"x": lab.all_floats(), "y": lab.all_floats(), "z": 0.0})
    first = Points(1, {"x": np.array([1.0]), "y": np.array([-1e308]), "z": np.zeros(1)})
    second = Points(1, {"x": np.array([16.0]), "y": np.array([1e308]), "z": np.zeros(1)})
    assert edges.midway(first, second).at(0) == {"x": 4, "y": 0, "z": 0}
