from collections import Counter

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.reference import admission
from poseidon_lab.reference.admission import ENDLESS, Termination
from poseidon_lab.targets.points import KernelStopped, Points

# The loop ends for a positive x, and takes longer the smaller x is.
DOUBLING = "def f(x):\n while x < 1:\n  x = 2 * x\n return x"


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(admission, "MAX_EXPLORED_STEPS", 2**16)
    monkeypatch.setattr(admission, "MAX_ENDLESS", 3)


def ending(values, *, drops_endless=True):
    termination = Termination(lab.kernel(DOUBLING).body, [], drops_endless=drops_endless)
    skipped = Counter()
    kept = termination.ending(Points(len(values), {"x": np.array(values)}), skipped)
    return kept.column("x").tolist(), skipped[ENDLESS], termination.steps


def test_endless_points_are_dropped_and_do_not_raise_the_limit_on_steps():
    _, _, steps = ending([0.5, 2.0**-20])
    assert ending([0.5, -1.0, 2.0**-20, 0.0, 0.25]) == ([0.5, 2.0**-20, 0.25], 2, steps)
    assert ending([0.5])[2] < steps < admission.MAX_EXPLORED_STEPS


def test_the_points_after_too_many_endless_ones_are_given_up():
    kept, endless, _ = ending([0.0, 0.5, 0.0, 0.0, 0.25, 0.0])
    assert (kept, endless) == ([0.5], 3)


def test_an_endless_point_that_the_user_gave_is_an_error():
    with pytest.raises(KernelStopped, match="does not end"):
        ending([0.5, 0.0], drops_endless=False)
