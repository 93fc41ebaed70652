"""A returned array whose length the data decide is scored on its elements, and not on the room that it has."""

import numpy as np
import pytest
from support import ROOT

import poseidon_lab as lab

OPTIONS = {"cost_model": ROOT / "data/cm_znver5.csv", "progress": False}


def selected(x):
    small = x[x < 1]
    return (1 + small) - 1


def sampled(step):
    return (1 + 1e-20 * np.arange(step, 1, step)) - 1


@pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (selected, np.array([1e-20, 5, 7, 3e-20, 9, 6])),
        pytest.param(sampled, 0.3, marks=pytest.mark.slow),
    ],
)
def test_unused_room_does_not_dilute_the_error(function, argument):
    study = lab.explore(function, lab.call(argument), **OPTIONS)
    assert not function(argument).any()
    assert study.baseline.error == pytest.approx(1)
