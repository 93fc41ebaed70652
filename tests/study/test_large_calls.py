"""Studies of calls that are explored on windows, and confirmed at full size."""

import math
import pickle

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.calls import checking
from poseidon_lab.calls.surrogates import choosing
from poseidon_lab.profiling.profile import observed_range

QUICK = {"cost_model": "data/cm_znver5.csv", "progress": False, "enable_rewrites": False}
VALUES = np.random.default_rng(0).random(2_000_000, np.float32)


def running_total(x):
    total = x[0]
    for i in range(1, len(x)):
        total += x[i]
    return total


def relax(u, sweeps):
    for _ in range(sweeps):
        u[1:-1] = (u[:-2] + u[1:-1] + u[2:]) / 3


def softmax(scores):
    weights = np.exp(scores)
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.fixture(autouse=True, scope="module")
def few_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choosing, "_WORK_PER_WINDOW", 2**13)
        patch.setattr(choosing, "_WORK_OF_WINDOWS", 2**16)
        yield


@pytest.fixture(scope="module")
def long_sum(few_windows):
    return lab.explore(running_total, lab.call(VALUES), **(QUICK | {"enable_rewrites": True}))


def error_of_sum(total):
    exact = np.float32(math.fsum(VALUES.tolist()))
    return abs(float(total) - float(exact)) / float(exact)


def test_an_error_that_grows_with_the_size_is_measured_there_and_rejected(long_sum):
    baseline = long_sum.baseline
    assert baseline.evidence == "full-size" and long_sum._state.runs.score(()).relative < 1e-6
    choice = long_sum.pick(tau=1e-6)
    assert baseline.evidence == choice.evidence == "full-size"
    assert baseline.error == pytest.approx(error_of_sum(np.cumsum(VALUES)[-1])) and baseline.error > 1e-6
    assert choice.error == error_of_sum(choice.drop_in()(VALUES)) <= 1e-6
    assert "x=<array of shape (2000000,)>" in repr(baseline)
    assert long_sum.remarks.message.str.contains(r"x of shape \(2000000,\) is too large").any()


def test_it_warns_if_no_choice_holds_at_full_size():
    study = lab.explore(running_total, lab.call(VALUES), enable_pt=False, **QUICK)
    with pytest.warns(lab.LabWarning, match="No choice is confirmed to meet tau=1e-06: on larger calls"):
        study.pick(tau=1e-6)


def test_the_reference_is_not_rounded_in_each_step_in_place():
    u = np.random.default_rng(1).random(300, np.float32)
    study = lab.explore(relax, lab.call(u, 2000), enable_pt=False, **QUICK)
    baseline = study.baseline
    on_windows = study._state.runs.score(()).relative
    baseline.confirm()
    narrow = u.copy()
    wide = u.astype(np.float64)
    relax(narrow, 2000)
    relax(wide, 2000)
    assert baseline.error == pytest.approx(np.mean(np.abs(narrow / wide.astype(np.float32) - 1)), rel=0.01)
    assert baseline.error > 2 * on_windows
    assert baseline.error_interval == (baseline.error, baseline.error)


def geometric_mean(x):
    return np.prod(x) ** (1 / len(x))


@pytest.mark.parametrize("ends", [(1, 1.04), (0.96, 1)], ids=["overflow", "underflow"])
def test_a_product_that_leaves_the_range_only_at_full_size_shows_in_the_baseline(ends):
    x = np.random.default_rng(3).uniform(*ends, 100_000)
    study = lab.explore(geometric_mean, lab.call(x), enable_pt=False, **QUICK)
    with np.errstate(all="ignore"):
        error = min(1, abs(geometric_mean(x) / math.exp(math.fsum(np.log(x)) / len(x)) - 1))
    assert study._state.runs.score(()).relative < 1e-12
    assert study.baseline.error == pytest.approx(error, rel=0.02) and error > 0.01


def length(x):
    return np.sqrt(np.sum(x * x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "x", "exact"),
    [
        (
            geometric_mean,
            1 + VALUES[:100_000].astype(float) / 25,
            lambda x: math.exp(math.fsum(np.log(x)) / len(x)),
        ),
        (length, VALUES[:500_000] * np.float32(1e17), lambda x: math.hypot(*x.tolist())),
    ],
    ids=["product", "norm"],
)
def test_the_most_accurate_choice_is_so_at_full_size_though_the_windows_show_no_error(function, x, exact):
    options = QUICK | {"enable_rewrites": True, "enable_pt": False, "enable_approximations": False}
    choice = lab.explore(function, lab.call(x), **options).most_accurate()
    assert choice.drop_in()(x) == pytest.approx(exact(x), rel=2 * float(np.finfo(x.dtype).eps))


def test_ranges_and_counts_are_those_of_the_whole_call():
    scores = np.random.default_rng(2).normal(size=(300, 400))
    scores[123, 45] = 30
    study = lab.explore(softmax, lab.call(scores), enable_pt=False, **QUICK)
    (division,) = [instr for instr in study.kernel.canonical.instructions() if instr.op == "div"]
    _, greatest = observed_range(study._state.findings.profile, division.args[1])
    assert greatest == pytest.approx(np.exp(scores).sum(axis=1).max())
    assert study._state.findings.site_units
    assert {site.visits for site in study._state.findings.site_units} == {scores.size}


def test_a_narrow_choice_is_not_turned_away_by_its_guards_at_full_size():
    def energy(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i] / 2
        return total

    x = VALUES[:100_000].astype(np.float64)
    study = lab.explore(energy, lab.call(x), **QUICK)
    narrow = max((study.apply([row]) for row in study.candidates.index), key=lambda choice: choice.error)
    assert 1e-12 < abs(narrow.drop_in()(x) / math.fsum(x * x / 2) - 1) < 1e-3


@pytest.mark.slow
def test_a_call_too_long_to_confirm_is_confirmed_smaller_with_a_warning(monkeypatch):
    monkeypatch.setattr(choosing, "_MOST_CONFIRMED_WORK", 2**21)
    monkeypatch.setattr(choosing, "_FURTHER_WORK", 2**20)
    study = lab.explore(running_total, lab.call(VALUES[:500_000]), enable_pt=False, **QUICK)
    with pytest.warns(lab.LabWarning, match=r"rests at most on x of shape \(\d{5},\)"):
        assert study.pick(tau=1e-3).evidence == "surrogate"


def test_a_difference_from_the_original_that_only_shows_at_full_size_is_refused(monkeypatch):
    def differences(x):
        return np.diff(x)

    def wrong_when_large(self, pattern, values):
        outcome = run(self, pattern, values)
        if len(outcome.result) > 100_000:
            outcome.result[::100] += 0.01
        return outcome

    run = checking.Tracer.run
    monkeypatch.setattr(checking.Tracer, "run", wrong_when_large)
    with pytest.raises(lab.LabError, match="At full size, the original gives"):
        lab.explore(differences, lab.call(VALUES[:200_000]), **QUICK)


@pytest.mark.parametrize("how", ["file", "pickle"])
def test_a_stored_study_keeps_its_figures_and_guards_but_not_the_data(long_sum, tmp_path, how):
    choice = long_sum.pick(tau=1e-6)
    path = tmp_path / "stored"
    if how == "file":
        long_sum.save(path)
        stored = lab.read_study(path)
    else:
        path.write_bytes(pickle.dumps(long_sum))
        stored = pickle.loads(path.read_bytes())
    assert path.stat().st_size < VALUES.nbytes / 10
    again = stored.pick(tau=1e-6)
    assert (again.error, again.evidence) == (choice.error, "full-size")
    assert again.source("c") == choice.source("c")
    assert again.drop_in()(VALUES) == choice.drop_in()(VALUES)
    stored._state.runs.measured.confirmed.clear()
    with pytest.warns(lab.LabWarning, match="does not hold large calls"):
        assert stored.pick(tau=1e-6).evidence == "surrogate"


def test_timings_are_those_of_the_real_call(long_sum):
    timed = []
    programs = long_sum._state.runs.programs
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            programs,
            "time",
            lambda *args, **how: timed.append(args[-1]) or type(programs).time(programs, *args, **how),
        )
        long_sum._state.runs.time([], programs.target)
    assert timed[0].arrays["x"].shape == (1, len(VALUES))


def test_compare_and_trace_take_windows_of_a_large_call(long_sum):
    assert long_sum.baseline.trace().explanation
    with pytest.warns(lab.LabWarning, match="windows of it are taken"):
        assert len(long_sum.baseline.compare(lab.call(VALUES)).to_frame()) > 1
    assert long_sum.baseline.compare(lab.call(VALUES[:3])).to_frame().got.item() == running_total(VALUES[:3])


def test_one_small_call_does_not_let_binary32_pass_by_luck():
    def squares(v):
        return (v * v / 4).sum()

    study = lab.explore(squares, lab.call(np.array([1.0, 2.0, 3.0])), **QUICK)
    narrow = max((study.apply([row]) for row in study.candidates.index), key=lambda choice: choice.error)
    assert narrow.drop_in()(np.array([1.0, 2.0, 3.0])) == 3.5
    assert narrow.evidence == "perturbed" and narrow.error > 1e-9


@pytest.mark.slow
def test_new_inputs_a_report_and_the_workbench(tmp_path):
    u = np.random.default_rng(3).random(50_000)
    study = lab.explore(relax, lab.call(u, 10), **QUICK)
    study.save(tmp_path / "relax.study")
    for each in (study, lab.read_study(tmp_path / "relax.study")):
        assert (each.inputs["shape"]["u"], each.inputs["value"]["sweeps"]) == ((50_000,), 10)
        longer = each.with_inputs(sweeps=30)
        assert "u=<array of shape (50000,)>, sweeps=30" in repr(longer.baseline.confirm())
    study.report(tmp_path / "relax.html", study.pick(tau=1e-6))
    assert "evidence full-size" in (tmp_path / "relax.html").read_text()
    assert study.widget().select(0) == study.frontier[0]


@pytest.mark.slow
def test_a_large_distribution_is_drawn_at_both_sizes():
    study = lab.explore(relax, lab.call(lab.uniform(0, 1, shape=20_000), 10), enable_pt=False, **QUICK)
    assert study.inputs.loc["u", "kind"] == "uniform"
    assert "u=<array of shape (20000,)>" in repr(study.pick(tau=1e-12))
