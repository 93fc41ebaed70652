"""A pick's figures hold on points that the lab never saw."""

import math
import pickle
import warnings

import mpmath
import numpy as np
import pytest
from support import ROOT_INPUTS, as_written, explore, root

import poseidon_lab as lab
from poseidon_lab.reference.compiled import CompiledReference
from poseidon_lab.reference.metrics import metric_for, ulps
from poseidon_lab.solve.intervals import sample_interval
from poseidon_lab.targets.points import Points

pytestmark = pytest.mark.usefixtures("full_confirmation")


def versine(z):
    return (1 - math.cos(math.sqrt(z))) / z


def true_error(choice, seed):
    z = np.random.default_rng(seed).uniform(0, 40, 10**7)
    return np.abs(choice.jit()(z) / (2 * np.sin(np.sqrt(z) / 2) ** 2 / z) - 1).clip(max=1).mean()


@pytest.fixture(scope="module")
def heavy():
    return explore(versine, {"z": (0, 40)})


@pytest.mark.parametrize("tau", [1e-6, 1e-7, 1e-11])
@pytest.mark.slow
def test_a_heavy_tail_does_not_break_the_target(heavy, tau):
    with warnings.catch_warnings():
        warnings.simplefilter("error", lab.LabWarning)
        choice = heavy.pick(tau=tau)
    lo, hi = choice.error_interval
    assert choice.points > 10**6 and lo <= choice.error <= hi <= tau
    assert true_error(choice, 1) <= 1.2 * tau


def test_the_interval_covers_a_tail_that_the_sample_misses(heavy):
    narrow = heavy.apply("PT0_0")
    on_the_sample = narrow.error
    assert narrow.points == 4096 and narrow.confirm() is narrow
    lo, hi = narrow.error_interval
    assert lo <= true_error(narrow, 2) <= hi < 4 * lo and narrow.error != on_the_sample


def test_the_worst_point_is_real_and_is_shown(heavy, tmp_path):
    choice = heavy.pick(tau=1e-6)
    z = choice.worst_input["z"]
    with mpmath.workprec(2400):
        exact = float((1 - mpmath.cos(mpmath.sqrt(z))) / z)
    assert ulps(choice.jit()(np.array([z])), np.array([exact]))[0] == choice.max_ulp
    heavy.report(tmp_path / "report.html", choice)
    shown = [repr(choice), choice._repr_html_(), heavy.compare(choice).worst_input.iloc[-1]]
    for text in [*shown, (tmp_path / "report.html").read_text(), choice.trace().point]:
        assert f"z={z!r}" in text


def test_confirmed_figures_are_saved_and_do_not_depend_on_earlier_picks(heavy, tmp_path):
    choice = heavy.pick(tau=1e-7)
    heavy.save(tmp_path / "saved.study")
    reopened, pickled = lab.read_study(tmp_path / "saved.study").picks[-1], pickle.loads(pickle.dumps(choice))
    fresh = explore(versine, {"z": (0, 40)}).apply(list(choice.rows)).confirm()
    for other in (reopened, pickled, fresh):
        for name in ("error", "bits", "max_ulp", "points", "error_interval", "worst_input"):
            assert getattr(other, name) == getattr(choice, name)


@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [
        (lambda x: x * x - 2, {"x": (0, 3)}),
        (lambda x: 1 - math.cos(x - 0.7), {"x": (0, 3)}),
        (lambda x, y: math.exp(x) - math.exp(y), {"x": (0, 1), "y": (0, 1)}),
        (lambda x: math.exp(x) - 1, {"x": (0, 1)}),
        (lambda x, y: x if math.sqrt(x * x + y * y) < 2.5 else 1.0, {"x": (1, 3), "y": (1, 3)}),
    ],
    ids=["zero", "double zero", "equal arguments", "end of the range", "threshold"],
)
def test_the_attack_finds_what_sampling_does_not(kernel, inputs):
    baseline = as_written(kernel, inputs).baseline
    assert baseline.max_ulp < 2**36 < 2**45 < baseline.confirm().max_ulp


def test_max_ulp_goes_by_the_attack():
    study = explore(lambda x: math.exp(x) - 1 + 1e-3 * x, {"x": (0, 1)})
    assert study.baseline.max_ulp < 1e6
    choice, x = study.pick(max_ulp=1e6), np.geomspace(1e-300, 1, 1000)
    np.testing.assert_allclose(choice.jit()(x), np.expm1(x) + 1e-3 * x, rtol=1e-9)


def test_a_target_that_only_the_sample_meets_gives_a_warning():
    study = as_written(lambda x: x * x - 2, {"x": (0, 3)})
    on_the_sample = study.baseline.error, study.baseline.max_ulp
    with pytest.warns(lab.LabWarning, match="No choice is confirmed to meet tau"):
        assert study.pick(tau=on_the_sample[0]) is study.baseline
    with pytest.warns(lab.LabWarning, match=r"under attack.* at x=1\.41421356"):
        assert study.pick(max_ulp=on_the_sample[1]) is study.baseline


def test_one_bad_row_among_many_is_found():
    x = np.linspace(1, 2, 300_000)
    x[123_456] = 1e15
    study = as_written(lambda x: math.sqrt(x + 1) - math.sqrt(x), {"x": x})
    assert study.baseline.error < 1e-15
    assert study.baseline.confirm().worst_input == {"x": 1e15} and study.baseline.points == len(x)
    assert study.baseline.error > 1e-7


def test_confirmation_keeps_to_where_and_skips_invalid_points():
    study = as_written(
        lambda x, y: math.sqrt(x) / (x - y), {"x": (-1, 1), "y": (0, 1)}, where=lambda x, y: y > 0.5
    )
    worst = study.baseline.confirm().worst_input
    assert worst["x"] >= 0 and worst["y"] > 0.5 and study.baseline.points > 50_000
    assert study.baseline.error == pytest.approx(
        study.baseline.compare().summary()["mean"]["relative"], rel=0.1
    )


def test_an_infinity_comes_with_a_warning():
    study = as_written(lambda x: math.sqrt(x * x + 1), {"x": lab.log_uniform(1, 1e160)})
    for pick in (lambda: study.pick(tau=0.5), lambda: study.pick(budget=0), study.most_accurate):
        with pytest.warns(lab.LabWarning, match="NaN or infinite at x="):
            pick()


def test_the_most_accurate_is_not_worse_than_the_original():
    """This rewrite has fewer bits of error on the whole, and no right digit at one point in a thousand."""
    study = as_written(root, {"b": (100, 200), "k": (1, 2)})
    with pytest.warns(lab.LabWarning, match="not the same real function"):
        rewritten = study.add_rewrite("-2 * k / (b + sqrt(b * b - 4 * k)) if b > 100.2 else 1.0")
    assert rewritten.bits < study.baseline.bits
    assert study.most_accurate() is study.baseline and study.baseline in study.frontier


def test_a_long_loop_says_that_its_points_are_few_and_is_confirmed_on_more():
    def lorenz(x, y, z):
        for _ in range(2000):
            x, y, z = x + 0.02 * (y - x), y + 0.002 * (x * (28 - z) - y), z + 0.002 * (x * y - 8 / 3 * z)
        return x

    with pytest.warns(lab.LabWarning, match=r"scored on only \d\d points"):
        study = as_written(lorenz, {"x": (-10, 10), "y": (-10, 10), "z": (10, 30)})
    assert study.pick(tau=1e-9).points > 5000


def test_a_pick_on_a_few_rows_warns():
    study = as_written(root, {"b": np.linspace(10, 20, 12), "k": 1.0})
    with pytest.warns(lab.LabWarning, match="only 12 points"):
        study.pick(tau=1e-6)


def test_the_compiled_reference_knows_when_it_is_wrong():
    def kernel(x, y):
        total = 0.0
        for i in range(3):
            total += (math.exp(x) - 1) ** 2 / (y + i * math.pi)
        return total, math.sqrt(y + 1) - math.sqrt(y)

    scoring = as_written(
        kernel, {"x": lab.log_uniform(1e-9, 9), "y": lab.log_uniform(1, 1e20)}
    )._state.runs.scoring
    sample, body = scoring.sample, lab.kernel(kernel).body
    found = CompiledReference(body, scoring.metric, sample.steps)(sample.points)
    error = np.abs(found.values / sample.exact.values - 1)
    assert (error.mean(axis=1) <= 4 * found.uncertainty + 3e-16).all()
    assert error[:, 0].max() > 1e-9 and error[:, 1].max() < 1e-11
    sure = CompiledReference(
        lab.kernel(root).body, as_written(root, ROOT_INPUTS)._state.runs.scoring.metric, 64
    )
    assert sure(Points(1, {"b": np.array([1e6]), "k": np.array([1.0])})).uncertainty[0] == 0


@pytest.mark.parametrize("power", [0, 1, 2])
def test_intervals_cover_the_true_mean(power):
    """The error is 1e-7 / distance**power, at most 1, as beside a zero of that order."""
    true = [1e-7 / 2, 1e-7 * (1 + math.log(1e7)), 2 * math.sqrt(1e-7) - 1e-7][power]
    rng, covered = np.random.default_rng(power), 0
    for _ in range(200):
        distance = rng.random(4096)
        lo, hi = sample_interval(np.minimum(1, 1e-7 / distance**power) if power else 1e-7 * distance)
        covered += lo <= true <= hi
    assert covered >= 185


def test_a_choice_that_stops_where_the_baseline_ends_gives_a_warning():
    table = (1.0, 2.0, 3.0)
    inputs = {"x": (0, 0.99999999)}
    study = explore(lambda x: table[int(x * 3 * x)] * math.exp(x), inputs, enable_rewrites=False, guard=False)
    with pytest.warns(lab.LabWarning, match="stops, or is NaN"):
        study.pick(tau=1e-6)


def test_a_nan_is_not_hidden_by_a_larger_error_in_another_result():
    def kernel(x: np.float32, y):
        return np.exp(x) / (1 + np.exp(x)), math.exp(y) - 3

    with pytest.warns(lab.LabWarning, match="NaN or infinite at x=88"):
        as_written(kernel, {"x": (0, 88.8), "y": (1, 2)}).pick(tau=0.1)


def test_confirming_never_rests_on_fewer_points():
    study = as_written(root, ROOT_INPUTS, where=lambda k: k < 0.04)
    assert study.baseline.confirm().points == 4096


def test_constants_have_an_exact_error():
    choice = as_written(root, {"b": 1e6, "k": 1.0}).baseline
    assert choice.error_interval == (choice.error, choice.error) and choice.error > 0


def test_a_reference_that_never_ends_is_given_up():
    def until_nothing_changes(x):
        term, total = x, 0.0
        while total + term - total != 0:
            total, term = total + term, term * 0.5
        return total

    body = lab.kernel(until_nothing_changes).body
    points = Points(100, {"x": np.linspace(1, 2, 100)})
    reference = CompiledReference(body, metric_for(body, points), steps=1024)
    assert np.isinf(reference(points).uncertainty).all()
    reference._program = None
    assert np.isinf(reference(points).uncertainty).all()
