"""The Change protocol, for every kind that is listed."""

import itertools
import json
import math

import pytest
from support import BLAS_COSTS, as_written, explore

import poseidon_lab as lab
from poseidon_lab.candidates.applying import applied
from poseidon_lab.candidates.candidate import conflict
from poseidon_lab.candidates.change import Index, Region
from poseidon_lab.ir import stored
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.values import Value
from poseidon_lab.study.kinds import KINDS

A, B, C = (Value(number, F64) for number in range(3))
FIRST, SECOND = object(), object()


def edit(subgraph, *values, output=None):
    return Region(frozenset(values), exclusive=False, subgraph=subgraph, output=output)


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (edit(FIRST, A), edit(SECOND, B), None),
        (edit(FIRST, A, B), edit(FIRST, A, B), "change the same operations"),
        (edit(FIRST, A, B), edit(FIRST, A, B, output=A), None),
        (edit(FIRST, A, B, output=B), edit(FIRST, A, B, output=A), None),
        (edit(FIRST, A, B, output=A), edit(SECOND, A, B, C, output=A), "replace the same value"),
        (edit(FIRST, A, B, output=A), edit(SECOND, A, B, C, output=C), "change the same operations"),
        (Region(frozenset([A, B]), exclusive=False), edit(FIRST, A), None),
        (Region(frozenset([A, B]), noun="loops"), edit(FIRST, A), "change the same loops"),
        (Region(frozenset([A, B])), Region(frozenset([C])), None),
    ],
)
def test_overlap_is_the_same_from_either_side(a, b, reason):
    assert a.overlap(b) == b.overlap(a) == reason


def series(x):
    total = 0.0
    for i in range(8):
        total += math.exp(x * i) - 1
    return total


def elapsed(dt: float, steps: int):
    t = 0.0
    for _ in range(steps):
        t += dt
    return t


@pytest.fixture(scope="module")
def states():
    matrices = dict.fromkeys("ab", lab.uniform(-1, 1, shape=(20, 20)))
    product = as_written(
        "def f(a, b):\n    return a @ b", matrices, cost_model=BLAS_COSTS, storage="binary32"
    )
    clock = explore(elapsed, {"dt": (0.1, 1.0), "steps": 40})
    norm = explore("def f(x):\n    return (x @ x) ** 0.5", {"x": lab.uniform(1e200, 1e201, shape=3)})
    total = explore("def f(x):\n    return x.max()", {"x": lab.uniform(0, 1, shape=60)})
    studies = [explore(series, {"x": (1e-3, 1)}, storage="binary32"), product, clock, norm, total]
    return [study._state for study in studies]


def test_each_kind_has_a_tag_of_its_own():
    classes = {kind.change for kind in KINDS}
    assert len({change.tag for change in classes}) == len(classes)


@pytest.mark.parametrize(
    "change", dict.fromkeys(kind.change for kind in KINDS), ids=lambda change: change.tag
)
def test_a_change_that_is_written_and_read_does_the_same(states, change):
    checked = 0
    for state in states:
        function = state.request.kernel.canonical
        index = Index(function, state.findings.partition.all)
        for candidate in state.findings.candidates:
            if type(candidate.change) is change:
                fields = json.loads(json.dumps(candidate.change.write(index)))
                again = change.read(fields, index)
                assert again.region == candidate.change.region
                assert again.describe_operations(()) == candidate.change.describe_operations(())
                assert json.loads(json.dumps(again.write(index))) == fields
                checked += 1
    assert checked


def test_the_order_of_picks_does_not_matter(states):
    state = states[0]
    function = state.request.kernel.canonical
    by_kind = {candidate.kind: candidate for candidate in state.findings.candidates}
    pairs = [pair for pair in itertools.combinations(by_kind.values(), 2) if not conflict(*pair)]
    assert len(pairs) > 5
    for a, b in pairs:
        assert stored.write_function(applied(function, [a, b])) == stored.write_function(
            applied(function, [b, a])
        )


def test_storage_conflicts_with_a_product(states):
    storage, product, *_ = states[1].findings.candidates
    assert conflict(storage, product) == "L0 and M0 change the same loops"
