"""The most accurate choice cures each report: on fresh points and at the reported one, against mpmath."""

import mpmath
import numpy as np
import pytest
from reports.cases import CASES
from support import explore

import poseidon_lab as lab

CALLS = 400
FRESH_POINTS = 200


def drawn(case, rng):
    def value(kind, lo, hi, shape=()):
        if kind == "uniform":
            return rng.uniform(lo, hi, shape)
        return np.sign(lo) * np.exp(rng.uniform(*sorted(np.log(np.abs([lo, hi]))), shape))

    return in_format(case, {name: value(*spec) for name, spec in case["inputs"].items()})


def in_format(case, point):
    return {name: np.asarray(value, case["dtype"])[()] for name, value in point.items()}


def ulps(case, function, point):
    with mpmath.workprec(700):
        arguments = {
            name: np.frompyfunc(mpmath.mpf, 1, 1)(np.float64(value)) for name, value in point.items()
        }
        exact = np.array(case["exact"](**arguments), np.float64).astype(case["dtype"])
    got = np.asarray(function(**point), np.float64)
    assert np.isfinite(got).all(), point
    return np.abs(got - exact) / np.spacing(np.abs(exact))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_most_accurate_choice_is_a_cure(case):
    rng = np.random.default_rng(0)
    study = explore(case["function"], [lab.call(**drawn(case, rng)) for _ in range(CALLS)])
    assert study.baseline.bits > 5
    cure = study.most_accurate().drop_in()

    errors = [ulps(case, cure, drawn(case, rng)) for _ in range(FRESH_POINTS)]
    assert np.mean(np.log2(1 + np.array(errors))) < 1
    assert ulps(case, cure, in_format(case, case["point"])).max() <= 4
    assert cure.fallbacks == 0
