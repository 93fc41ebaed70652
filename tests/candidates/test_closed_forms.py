"""Induction variables are computed from the count of passes."""

from fractions import Fraction

import numpy as np
import pytest
from support import explore, loaded

import poseidon_lab as lab
from poseidon_lab.ir.inductions import inductions
from poseidon_lab.study import kinds

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")


@pytest.fixture(autouse=True)
def only_closed_forms(monkeypatch):
    monkeypatch.setattr("poseidon_lab.solve.samples._SEARCHED_POINTS", 32)
    monkeypatch.setattr("poseidon_lab.solve.samples._SCORED_POINTS", 32)
    monkeypatch.setattr(
        kinds, "KINDS", tuple(kind for kind in kinds.KINDS if kind.change.tag == "closed form")
    )


def closed(kernel, inputs):
    study = explore(kernel, inputs, enable_pt=False, num_samples=64)
    return study, study.apply(list(study.candidates.index))


def schedule(start: float, dt: float, rate: float, n: int):
    up = down = value = discount = start
    sign = count = 1.0
    for _ in range(n):
        up += dt
        down -= dt / 4
        value *= rate
        discount /= rate
        sign *= -1
        count += 1
    return up, down, value, discount, sign * count


def test_sums_and_products_round_only_once_or_twice(tmp_path):
    study, choice = closed(schedule, {"start": (1.0, 2.0), "dt": (0.1, 0.2), "rate": (1.0, 1.1), "n": 40})
    assert sorted(name.split()[-1].split("_")[0] for name in study.candidates.name) == [
        "discount",
        "down",
        "up",
        "value",
    ]
    exact = [float(each) for each in schedule(Fraction(1.5), Fraction(0.1), Fraction(1.01), 3000)]
    got = choice.jit()(1.5, 0.1, 1.01, 3000)
    assert list(got[:2]) == exact[:2] != list(schedule(1.5, 0.1, 1.01, 3000)[:2])
    np.testing.assert_allclose(got[2:], exact[2:], rtol=4e-16)

    # The power alone overflows here, although the product does not.
    assert choice.jit()(1e-300, 0.1, 10.0, 400)[2] == pytest.approx(1e100, rel=1e-14)
    study.save(tmp_path / "schedule.study")
    assert (
        lab.read_study(tmp_path / "schedule.study")
        .apply(list(study.candidates.index))
        .jit()(1.5, 0.1, 1.01, 3000)
        == got
    )


def test_the_clock_of_a_c_loop_decides_its_exit(tmp_path):
    kernel = loaded(
        tmp_path, "float clock_(float dt, float end) { float t = 0; while (t < end) t += dt; return t; }"
    )
    study, choice = closed(kernel, {"dt": (0.01, 0.02), "end": (1.0, 2.0)})
    dt, end = np.float32(0.001), np.float32(100.0005)
    assert choice.jit()(dt, end) == np.float32(100_001 * float(dt)) != study.baseline.jit()(dt, end)


def test_a_step_that_changes_is_no_induction():
    def falling(v: float, g: float, n: int):
        x = 0.0
        for i in range(n):
            v += g * i
            x += v
        return x

    assert not list(inductions(lab.kernel(falling).canonical))
