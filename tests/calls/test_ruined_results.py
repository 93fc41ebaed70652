"""Calls whose results rounding has ruined are inputs like any other, also where Python raises an exception."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import as_written, explore

import poseidon_lab as lab
from poseidon_lab.frontends import partial
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir import stored


def far(count, size, seed=0):
    return 1e9 + np.random.default_rng(seed).uniform(0, 2, (count, size))


def deviation(x):
    total = 0.0
    squares = 0.0
    for value in x:
        total += value
        squares += value * value
    return math.sqrt((squares - total * total / len(x)) / (len(x) - 1))


def softplus(x):
    return math.log(1 + math.exp(x))


def length(x):
    return math.sqrt(sum(value**2 for value in x))


def posterior(p, q):
    return math.prod(p) / (math.prod(p) + math.prod(q))


def mean_log(p):
    product = 1.0
    for value in p:
        product *= value
    logarithm = math.log(product)
    if logarithm < -100:
        logarithm /= len(p)
    return logarithm


def leg(x):
    return ((x + 1) * (x + 1) - x * x - 2 * x) ** 0.5


def ordered_leg(x):
    return max(leg(x), 0.5)


@pytest.mark.filterwarnings("ignore:The calls give only")
@pytest.mark.parametrize(
    ("function", "arguments", "exact", "error"),
    [
        (softplus, [1000.0], 1000.0, "OverflowError"),
        (length, [[3e200, 4e200]], 5e200, "OverflowError"),
        (posterior, [[2.0**-600] * 2, [2.0**-600, 3 * 2.0**-600]], 0.25, "ZeroDivisionError"),
        (mean_log, [[1e-9] * 50], math.log(1e-9), "ValueError: math domain error"),
        (leg, [1e9 + 0.5], 1.0, "a complex result"),
        (ordered_leg, [1e9 + 0.5], 1.0, "TypeError"),
    ],
)
def test_the_only_call_is_scored_though_the_original_fails(function, arguments, exact, error):
    study = as_written(function, lab.call(*arguments))
    assert any(error in message for message in study.remarks.message)
    assert study.baseline.bits > 50
    compared = study.baseline.compare(lab.call(*arguments)).to_frame()
    assert compared.exact.tolist() == pytest.approx([exact], rel=1e-15)


def test_every_call_of_a_list_is_kept_and_can_be_timed():
    study = as_written(deviation, [lab.call(row) for row in far(20, 30)])
    assert any("The original fails at" in message for message in study.remarks.message)
    assert len(study.baseline.compare().to_frame()) == 20
    assert study.baseline.time().speedup_over_original > 0


@pytest.mark.parametrize(
    "inputs", [lab.call(lab.uniform(800, 900)), {"x": (800, 900)}], ids=["call", "range"]
)
def test_the_drop_in_of_a_cure_serves_a_call_at_which_the_original_raises(inputs):
    study = explore(softplus, inputs, enable_pt=False, enable_approximations=False)
    cured = study.pick(budget=100).drop_in()
    assert (cured(850.0), cured.fallbacks) == (850.0, 0)


def log_sum_exp(x):
    return math.log(sum(math.exp(value) for value in x))


def test_a_function_is_read_alike_each_time_so_that_its_pickled_drop_in_keeps_the_cure():
    pattern = Pattern.of(log_sum_exp, ([1000.0] * 60,), {})
    readings = [partial.specialize(pattern).function for _ in range(30)]
    assert len({repr(stored.write_function(each)) for each in readings}) == 1


def validated(x):
    if math.exp(-x) == 0:
        raise OverflowError("x is too large")
    return softplus(x)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (validated, 1000.0, "OverflowError: x is too large"),
        (lambda x: x[3] * 2, [1.0], "IndexError"),
        (lambda x: math.sqrt(x), -1.0, "math domain error. Rounding is not the cause"),
        (lambda x: 1 / x, 0.0, "Rounding is not the cause"),
    ],
)
def test_a_mistake_stays_an_error(function, argument, message):
    with pytest.raises(lab.LabError, match=f"itself fails on an example call, with .*{message}"):
        as_written(function, lab.call(argument))


def test_a_recording_keeps_a_call_that_overflows_but_not_one_that_is_refused():
    with lab.record(validated) as calls:
        for x in (720.0, 1000.0):
            with pytest.raises(OverflowError):
                validated(x)
    assert [call.args for call in calls] == [(720.0,)]


def slope(x, y):
    n = len(x)
    return (n * np.dot(x, y) - x.sum() * y.sum()) / (n * np.dot(x, x) - x.sum() ** 2)


def spread(x):
    return (x * x).mean() - x.mean() ** 2


def upper_limit(x, y):
    return x.mean() + np.sqrt(spread(x))


def guarded(x, y):
    return y[0] if spread(x) == 0 else y[0] + 1


def angle(x, y):
    z = 3 * x + y
    return 1 + np.arccos(x @ z / np.linalg.norm(x) / np.linalg.norm(z))


def is_normalized(x, y):
    return y[0] if (y / y.sum()).sum() == 1 else -y[0]


@pytest.mark.parametrize("function", [slope, upper_limit, guarded, angle, is_normalized])
def test_another_order_of_summation_is_never_refused(function):
    ys = np.random.default_rng(1).uniform(0, 1, (60, 50))
    study = as_written(function, [lab.call(x, y) for x, y in zip(far(60, 50), ys)])
    assert study.remarks.query("kind == 'original'").empty


@pytest.mark.parametrize(
    ("original", "read"),
    [
        (lambda x: x.mean() / np.float64(0), lambda x: x.mean() + spread(x)),
        (lambda x: np.sqrt(-x.sum()), lambda x: np.sqrt(x.sum())),
        (lambda x: math.sqrt(-x.sum()), lambda x: math.sqrt(x.sum())),
    ],
    ids=["infinite", "NaN", "raises"],
)
def test_a_failure_that_no_rounding_leads_to_is_refused(monkeypatch, original, read):
    (x,) = far(1, 30)
    specialize = partial.specialize

    def misread(pattern, covered):
        return replace(specialize(Pattern.of(read, (x,), {})), pattern=pattern)

    monkeypatch.setattr(partial, "specialize", misread)
    with pytest.raises(lab.LabError, match=r"rounding cannot explain|itself fails"):
        as_written(original, lab.call(x))


def test_one_ruined_call_gets_copies():
    assert as_written(deviation, lab.call(far(1, 30)[0])).baseline.evidence == "perturbed"


def test_a_large_call_that_overflows_in_every_window_is_explored():
    x = np.random.default_rng(0).uniform(-2000, 2000, 10**6)
    assert as_written(lambda x: np.log(np.sum(np.exp(x))), lab.call(x)).baseline.bits == 64
