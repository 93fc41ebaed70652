"""Printed text is judged by running it."""

import math

import mpmath
import numpy as np
import pytest
from support import as_written

import poseidon_lab as lab
from poseidon_lab.study.shipping.printed import judge


def gap(x):
    return 1 / (math.sqrt(x + 1) + math.sqrt(x))


@pytest.fixture(scope="module")
def study():
    return as_written(gap, {"x": lab.log_uniform(1, 1e12)})


def test_the_same_operations_give_the_same_bits(study):
    by_point = judge(study._state, (), gap)
    by_column = judge(study._state, (), lambda x: 1 / (np.sqrt(x + 1) + np.sqrt(x)), on_columns=True)
    assert by_point.same_bits
    assert by_column.same_bits
    assert "gave the bits of the compiled choice" in by_point.notes().evidence


def test_other_bits_get_their_own_figures(study):
    def cancelling(x):
        return np.sqrt(x + 1) - np.sqrt(x)

    study.baseline.confirm()
    verdict = judge(study._state, (), cancelling, on_columns=True)
    xs = study._state.runs.scoring.sample.points.arrays["x"]
    with mpmath.workprec(200):
        exact = np.array([float(mpmath.sqrt(mpmath.mpf(x) + 1) - mpmath.sqrt(x)) for x in xs])
    assert verdict.figures.score.relative == pytest.approx(np.mean(abs(cancelling(xs) - exact) / exact))
    assert "since it cancels" in verdict.notes("it cancels").evidence
    with pytest.warns(lab.LabWarning, match="much less accurate"):
        verdict.warn_if_much_worse("It", "", stacklevel=1)


def test_a_point_at_which_the_text_raises_is_a_failure(study):
    verdict = judge(study._state, (), lambda x: gap(x if x < 1e11 else -x))
    assert "ValueError" in verdict.raised
    assert verdict.is_much_worse


def test_text_that_runs_nowhere_is_refused(study):
    def endless(x):
        while x:
            x += 1

    with pytest.raises(lab.LabError, match="takes too long"):
        judge(study._state, (), endless, seconds=0.05)
    with pytest.raises(lab.LabError, match="ZeroDivisionError"):
        judge(study._state, (), lambda x: x / 0)


class Rod:
    def __init__(self, u):
        self.u = u
        self.peak = 0.0

    def step(self, z, *, rate=0.25):
        self.u[1:] += rate * self.u[:-1]
        self.peak = self.u.max()
        return {"scaled": z * rate}


def test_calls_are_made_as_the_original_gets_them():
    def other(self, z, *, rate=0.25):
        return Rod.step(self, z, rate=rate * (1 + 1e-9))

    rod = Rod(np.linspace(1, 2, 9))
    state = as_written(rod.step, lab.call(np.arange(1, 4) * (1 + 2j), rate=lab.uniform(0.2, 0.3)))._state
    assert judge(state, (), Rod.step).same_bits
    assert 1e-10 < judge(state, (), other).figures.score.relative < 1e-9
