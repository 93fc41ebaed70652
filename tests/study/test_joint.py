import itertools
import math

import numpy as np
import pytest
from support import explore

import poseidon_lab as lab
from poseidon_lab.profiling.kappa import EPSILONS, classify

XS = np.linspace(1, 2, 7)


def growth(x):
    return math.exp(x) * x + 1


def ripple(x):
    return math.sin(x) / x + 2


@pytest.fixture(scope="module")
def studies():
    return [explore(kernel, {"x": (1, 2)}, enable_rewrites=False) for kernel in (growth, ripple)]


def driver(growth, ripple):
    return growth(1.5) + 1e-3 * ripple(XS).sum()


def test_kappa_follows_each_kernels_share_of_the_result(studies):
    sites = lab.explore_jointly(studies, driver).sites
    assert sites["calls"].tolist() == [1, 7]
    assert 0.05 < sites["kappa"][0] < 3 and 0 < sites["kappa"][1] < 5e-3


def test_an_unused_result_has_no_weight(studies):
    joint = lab.explore_jointly(studies, lambda growth, ripple: growth(1.5) + 0 * ripple(1.5))
    assert joint.sites["mark"][1] == "below-noise"
    assert joint.pick(tau=1e-15)[:] == (studies[0].baseline, studies[1].frontier[0])


def test_the_joint_frontier_is_that_of_all_pairs(studies):
    joint = lab.explore_jointly(studies, driver)
    weights, shares = joint.sites["weight"], joint.sites["cost_share"]
    pairs = [
        (shares @ [c.cost for c in pair], weights @ [c.error for c in pair])
        for pair in itertools.product(*(study.frontier for study in studies))
    ]
    for tau in (1e-15, 1e-10, 1e-7):
        assert joint.pick(tau=tau).cost == pytest.approx(min(cost for cost, error in pairs if error <= tau))
    choice = joint.pick(budget=-0.3)
    assert choice.cost <= 0.7 and driver(*choice.jit()) == pytest.approx(driver(*joint.baseline.jit()))
    assert len(joint.plot().data[0].x) == len(joint.to_frame())


def test_a_joint_string_names_its_sites(studies):
    choice = lab.explore_jointly(studies).frontier[0]
    assert choice.apply_rewrites.startswith("growth:PT0=All FP64(0%) + FP32(100%),ripple:PT0=")
    assert [study.apply(choice.apply_rewrites) for study in studies] == list(choice)


@pytest.mark.parametrize(
    ("moves", "noise", "value", "mark"),
    [
        ([2e-8, 3e-6, 1], 0, 2, "ok"),
        ([1e-9, 1e-9, 3e-9], 1e-9, 0, "below-noise"),
        ([math.nan, 1, 1], 0, math.inf, "diverged"),
        ([1e-8, 1e-5, 1e-2], 0, 1, "nonlinear"),
        ([1e-8, 1e-5, math.inf], 0, 1, "ok"),
    ],
)
def test_marks(moves, noise, value, mark):
    kappa = classify(0.0, noise, dict(zip(EPSILONS, moves)))
    assert (kappa.value, kappa.mark) == (pytest.approx(value), mark)


def test_a_driver_must_return_a_number(studies):
    with pytest.raises(lab.LabError, match="one finite number"):
        lab.explore_jointly(studies, lambda growth, ripple: growth(XS))
