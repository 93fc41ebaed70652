import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from poseidon_lab.solve.evaluation import at_confidence
from poseidon_lab.solve.pareto import Solution, combined, frontier_of, pareto, thinned

# Small whole numbers make ties common, and add up exactly.
POINTS = st.lists(st.tuples(st.integers(-6, 6), st.integers(0, 12)), min_size=1, max_size=8)


def undominated(points):
    return sorted({p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)})


def solutions(points):
    return [Solution((point,), *map(float, point)) for point in points]


@given(POINTS)
def test_pareto_finds_the_first_of_each_undominated_point(points):
    costs, errors = np.transpose(points)
    assert list(pareto(costs, errors)) == [points.index(point) for point in undominated(points)]


@given(st.lists(POINTS, min_size=1, max_size=3))
def test_combining_tables_equals_brute_force(tables):
    sums = [tuple(map(sum, zip(*choice))) for choice in itertools.product(*tables)]
    frontier = combined(map(solutions, tables))
    assert [(each.cost, each.error) for each in frontier] == undominated(sums)
    assert [tuple(map(sum, zip(*each.picks))) for each in frontier] == undominated(sums)


@given(POINTS, st.integers(2, 5))
def test_thinning_keeps_both_ends_and_the_order(points, count):
    frontier = frontier_of(solutions(points))
    kept = thinned(frontier, count)
    assert len(kept) <= count and (kept[0], kept[-1]) == (frontier[0], frontier[-1])
    assert kept == [each for each in frontier if each in kept]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=100), st.integers(1, 100))
def test_a_confidence_gives_the_least_error_that_covers_that_share(errors, percent):
    error = at_confidence(errors, percent / 100)
    assert 100 * sum(each <= error for each in errors) >= percent * len(errors)
    assert 100 * sum(each < error for each in errors) < percent * len(errors)
