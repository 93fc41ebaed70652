import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import COSTS, as_written, explore

import poseidon_lab as lab
from poseidon_lab.cli import main
from poseidon_lab.frontends import partial
from poseidon_lab.frontends.partial.patterns import Pattern

X = np.geomspace(1, 1e12, 300)


def gap(x, step, mode="root"):
    x = np.asarray(x)
    if np.any(x < 0):
        raise ValueError("x is negative")
    return np.sqrt(x + step) - np.sqrt(x) if mode == "root" else x


def centred(x):
    x -= x.mean()
    return {"spread": np.abs(x).max()}


def test_the_elements_of_all_calls_are_pooled_and_other_patterns_left_out():
    calls = [
        lab.call(X[:100], 1.0),
        lab.call(X, 1.0, "plain"),
        lab.call(step=2.0, x=X[100:]),
        lab.call(X[:0], 1.0),
    ]
    with pytest.warns(lab.LabWarning, match="1 of 4 calls are left out.* mode is 'plain', not 'root'"):
        study = as_written(gap, calls)
    assert study.profile.calls == 300
    assert set(study.baseline.compare().inputs.step) == {1, 2}


@pytest.mark.slow
def test_a_float_with_one_value_is_explored_there_and_served_everywhere():
    with pytest.warns(lab.LabWarning, match=r"only step = 1, .*with_inputs\(step=\(lo, hi\)\)"):
        study = explore(gap, lab.call(X, 1.0))
    x = np.geomspace(1, 1e12, 50)
    for choice in study.frontier:
        fast = choice.drop_in()
        for step in (0.0, 1e-60, 1e-3, 7.0, 1e40, -0.5):
            exact = step / (np.sqrt(x + step) + np.sqrt(x))
            allowed = 2 * np.abs(gap(x, step) - exact).max() + 100 * choice.error * np.abs(exact).max()
            assert np.abs(fast(x, step) - exact).max() <= allowed + 1e-15 * np.abs(exact).max()
        assert fast.fallbacks == 0
    assert study.with_inputs(step=(1, 2)).inputs.kind.tolist() == ["data", "uniform"]


def test_distributions_may_be_nested():
    def scaled(options):
        return options["x"] * options["factors"][0]

    study = as_written(
        scaled, lab.call({"x": lab.log_uniform(1, 9, shape=4), "factors": (lab.uniform(2, 3), 0)})
    )
    assert study.inputs.kind.tolist() == ["log_uniform", "uniform"]


def test_an_array_kernel_rests_on_the_commonest_shapes_and_takes_calls_everywhere():
    rng = np.random.default_rng(0)
    calls = [lab.call(rng.random(size)) for size in (9, 5, 5, 5)]
    first = calls[0].args[0].copy()
    study = as_written(centred, calls)
    assert "3 of 4 calls that have the commonest shapes" in " ".join(study.remarks.message)
    assert study.baseline.time().speedup_over_original > 0
    assert (calls[0].args[0] == first).all()
    other = lab.call(np.array([1.0, 2.0, 6.0]))
    assert study.baseline.compare(other).to_frame().got.tolist() == [3, -2, -1, 3]
    assert "[1.0, 2.0, 6.0]" in study.baseline.trace(other).point
    assert study.with_inputs(other).inputs["shape"]["x"] == (3,)
    with pytest.raises(lab.LabError, match="x is a 2-d array"):
        study.baseline.compare(lab.call(np.ones((2, 2))))


def test_a_call_that_the_original_refuses_is_an_error():
    with pytest.raises(
        lab.LabError, match="gap itself fails on an example call, with ValueError: x is negative"
    ):
        as_written(gap, lab.call(-X, 1.0))


def in_place(x):
    x *= 2
    return x + 0


@pytest.mark.parametrize(
    ("original", "read", "message"),
    [
        (lambda x: 2.001 * x, lambda x: 2 * x, "the original gives result"),
        (lambda x: x[1:] * 2, lambda x: x[2:] * 2, r"has the shape \(299,\)"),
        (lambda x: (x * 2, "a"), lambda x: (x * 2, "b"), "is 'a', and not 'b'"),
        (lambda x: (x * 2).astype(np.float32), lambda x: x * 2, "of float32"),
        (in_place, lambda x: x * 2, "changes x in place"),
        (lambda x: x * 2, in_place, "the original gives x"),
        (lambda x: gap(x, 1.0), lambda x: gap(x - 2, 1.0), "cannot run a call"),
    ],
)
def test_a_misreading_is_refused(monkeypatch, original, read, message):
    specialize = partial.specialize

    def misread(pattern, covered):
        return replace(specialize(Pattern.of(read, (X,), {})), pattern=pattern)

    monkeypatch.setattr(partial, "specialize", misread)
    with pytest.raises(lab.LabError, match=message):
        as_written(original, lab.call(X))


@pytest.mark.parametrize(
    "inputs", [{"x": (1, 9), "step": (1, 2)}, pd.DataFrame({"x": X, "step": X, "name": "a"})]
)
def test_named_inputs_reach_the_partial_evaluator(inputs):
    with pytest.raises(lab.LabError):
        lab.kernel(gap)
    fast = as_written(gap, inputs).baseline.drop_in()
    assert (fast(X, X).tolist(), fast.fallbacks) == (gap(X, X).tolist(), 0)


def test_the_command_reaches_the_partial_evaluator(tmp_path, capsys):
    (tmp_path / "f.py").write_text("def f(x, unit=None):\n    return x / {None: 3.0}.get(unit) + 1j\n")
    COSTS.save(tmp_path / "costs.csv", native_arch="x86-64")
    main(["explore", str(tmp_path / "f.py"), "-i", "x=1:2", "--cost-model", str(tmp_path / "costs.csv")])
    assert "times as fast as your function" in capsys.readouterr().out


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_stored_study_keeps_the_plain_data_of_its_calls(tmp_path, is_saved):
    def stored(study):
        study.save(tmp_path / "a.study")
        return lab.read_study(tmp_path / "a.study") if is_saved else pickle.loads(pickle.dumps(study))

    fast = stored(as_written(centred, lab.call(X))).baseline.drop_in()
    x = np.array([1.0, 2.0, 6.0])
    assert (fast(x=x), x.tolist()) == ({"spread": 3}, [-2, -1, 3])
    with pytest.raises(lab.LabError, match="needs the original centred.* x is a float"):
        fast(1.0)
    with pytest.raises(lab.LabError, match="only plain data of its calls, and f is a ufunc"):
        stored(as_written(lambda f, x: f(x), lab.call(np.sqrt, X))).baseline.drop_in()


def test_a_suite_takes_calls():
    entries = [(centred, lab.call(X[:9])), (gap, lab.call(-X, 1.0))]
    table = lab.explore_all(entries, cost_model=COSTS, progress=False, enable_rewrites=False, enable_pt=False)
    assert table.status.tolist() == ["done", "failed"]


def test_a_suite_reads_numpy_code_with_named_inputs():
    def peak(x):
        return x.max()

    def least(x):
        return x.min()

    entries = [(peak, {"x": np.array([1.0, 3.0, 2.0])}), least]
    shared = {"x": lab.uniform(1, 2, shape=3), "other": (0, 1)}
    options = {"cost_model": COSTS, "progress": False, "enable_rewrites": False, "enable_pt": False}
    table = lab.explore_all(entries, inputs=shared, **options)
    assert table.status.tolist() == ["done", "done"]
    assert [lab.read_study(path).baseline.jit()([4.0, 6.0, 5.0]) for path in table.study] == [6, 4]
