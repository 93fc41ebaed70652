"""Tapes that overflow, and operand tuples that are drawn across several tapes."""

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.ir.subgraphs import subgraphs
from poseidon_lab.profiling import instrument, sweep, tapes
from poseidon_lab.profiling.operand_tuples import Reservoir
from poseidon_lab.profiling.tapes import TapingProgram
from poseidon_lab.targets.points import Points

# A point takes one row of the tape for each time that x must be doubled to reach 1.
DOUBLING = "def f(x):\n while x < 1:\n  x = 2 * x\n return x"


@pytest.fixture(autouse=True)
def short_tapes(monkeypatch):
    monkeypatch.setattr(tapes, "_TAPE_ROWS", 16)
    monkeypatch.setattr(tapes, "MAX_OPERATIONS_PER_POINT", 64)


def doubling_tapes(passes):
    points = Points(len(passes), {"x": 2.0 ** -np.array(passes)})
    return TapingProgram(lab.kernel(DOUBLING).body, []).tapes(points)


def test_every_point_is_taped_once_however_the_tapes_overflow():
    passes = [3, 9, 9, 1, 40, 2, 30, 30, 30]
    taped_points = []
    for tape in doubling_tapes(passes):
        taped_points += range(len(passes))[tape.points]
        assert len(tape.rows) == instrument.FIRST_ROW + sum(passes[tape.points])
    assert taped_points == list(range(len(passes)))


def test_a_point_that_fits_no_tape_is_an_error():
    with pytest.raises(lab.LabError, match="more than 64 operations"):
        list(doubling_tapes([3, 100]))


def test_operand_tuples_are_drawn_evenly_from_all_the_tapes():
    function = lab.kernel("def f(x, y):\n return (x + y) * x").body
    (subgraph,) = subgraphs(function)
    x = np.arange(1.0, 401)
    reservoir = Reservoir(subgraph, subgraph.outputs[0], limit=100, rng=np.random.default_rng(0))
    for tape in TapingProgram(function, []).tapes(Points(len(x), {"x": x, "y": -3 * x})):
        adjoints = tape.reverse_pass(sweep.empty_totals([2, 2]), relative_seeds=-x[tape.points, None])
        reservoir.add(tape, adjoints, tape.result_rows[:, 0], calls=[])
    kept_x, kept_y = (reservoir.kept.inputs[param.value] for param in function.params)
    assert len(set(kept_x)) == 100
    np.testing.assert_array_equal(kept_y, -3 * kept_x)
    np.testing.assert_array_equal(reservoir.kept.weights, kept_x)
    counts, _ = np.histogram(kept_x, bins=4, range=(1, 400))
    assert counts.min() > 12
