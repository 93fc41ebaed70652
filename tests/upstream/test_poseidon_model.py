"""The expected numbers are those in Poseidon's own test files."""

import itertools
import json
import math

import pytest
from support import as_written, explore, upstream_file

import poseidon_lab as lab
from poseidon_lab.ir.canonical import slots
from poseidon_lab.profiling import upstream_sampler
from poseidon_lab.profiling.profile import gradient


def tester(x):
    return math.exp(x * (x * -0.5)) * math.cos(x * 4)


tester.__test__ = False


def wave(**options):
    files = {"profile": upstream_file("gen2_wave"), "cost_model": upstream_file("cm_cpu_native.csv")}
    return explore(tester, model="poseidon", **files, **options)


def test_the_first_draws():
    draws = [u * 4 - 2 for u in itertools.islice(upstream_sampler.uniforms(upstream_sampler.SEED), 3)]
    assert draws == [0.2837919457629585, 0.4546318857932885, -1.139462772421929]


def test_the_wave_sweeps():
    study = wave(enable_rewrites=False)
    assert study.profile.to_frame()["sum_sens"].sum() == pytest.approx(2609.436, abs=1e-3)
    assert study.baseline.predicted_error == pytest.approx(7.1e-18, rel=0.01, abs=0)
    narrow = study.apply("PT0_0")
    mostly_wide = study.apply("PT0_5")
    assert (narrow.cost, f"{narrow.predicted_error:.5e}") == (10 / 32, "1.24440e-08")
    assert (mostly_wide.cost, f"{mostly_wide.predicted_error:.1e}") == (31 / 32, "1.1e-09")
    assert mostly_wide.candidates["name"].item() == "All FP64(90%) + FP32(10%)"
    assert study.pick(comp_cost_budget=-22 * 1024) == narrow
    with pytest.raises(lab.LabError, match="-2.25e"):
        study.pick(comp_cost_budget=-22 * 1024 - 1)


def test_the_wave_at_tau():
    choice = wave().pick(tau=1e-6)
    assert (choice.apply_rewrites, choice.evidence) == ("PT0_0", "predicted")
    assert f"{choice.predicted_error:.5e}" == "1.24440e-08" and math.isnan(choice.error)


def test_the_cancellation_report(tmp_path):
    (part,) = json.loads(upstream_file("cancellation.explain.json").read_text())["subgraphs"]
    lo = part["inputs"][0]["min"]
    hi = part["inputs"][0]["max"]

    def kernel(x):
        return (1 - math.cos(x)) / (x * x)

    lines = [f"CanonicalHash = {lab.kernel(kernel).canonical_hash}"]
    for slot, (op, arity) in enumerate(zip(part["ops"], (1, 2, 2, 2))):
        fields = {"MinRes": op["min"], "MaxRes": op["max"], "SumSens": op["sensitivity"]}
        fields |= {"SumGrad": op["gradient"], "Exec": op["executions"], "NumOperands": arity}
        fields |= {f"Operand[{i}]": [lo, hi] for i in range(arity)}
        lines += [str(slot), *(f"\t{key} = {value}" for key, value in fields.items())]
    path = tmp_path / "kernel.fpprofile"
    path.write_text("\n".join(lines))
    study = as_written(kernel, profile=path, model="poseidon", num_samples=256)
    assert study.baseline.predicted_error == pytest.approx(2.770306794452491e-10, rel=1e-9, abs=0)
    with pytest.warns(lab.LabWarning, match="not the same"):
        assert study.add_rewrite("0.5").predicted_error == pytest.approx(1.160770622e-16, rel=1e-6, abs=0)


def test_the_frontier_is_that_of_all_combinations():
    study = explore(
        lambda x, y: (math.exp(x) * x + 1, math.sin(y) / y - y),
        {"x": (0, 1), "y": (2, 3)},
        model="poseidon",
        enable_rewrites=False,
    )
    menus = [[[], *([row] for row in unit.index)] for _, unit in study.candidates.groupby("unit")]
    every = [study.apply([*first, *second]) for first, second in itertools.product(*menus)]
    for point in every:
        assert any(
            c.cost <= point.cost and c.predicted_error <= point.predicted_error for c in study.frontier
        )
    assert len(study.frontier) > 2 and 0 < study.frontier[0].error < 1e-5


def test_ranges_alone_suffice(tmp_path):
    def gap(x):
        return math.sqrt(x + 1) - math.sqrt(x)

    as_written(gap, {"x": (1e6, 1e9)}).profile.save(tmp_path)
    study = explore(gap, profile=tmp_path)
    best = study.most_accurate()
    assert (
        best.evidence == "predicted" and study.baseline.predicted_error > 1e-9 > 1e-15 > best.predicted_error
    )
    assert best.compare({"x": (1e6, 1e9)}).summary().loc["bits", "mean"] < 1
    assert study.with_inputs(x=(1e6, 1e9)).most_accurate().evidence == "fresh"
    with pytest.raises(lab.LabError, match="no points"):
        best.compare()


def test_drop_rules():
    def kernel(x):
        return math.exp(x) / (math.exp(x) + 1)

    options = {"model": "poseidon", "enable_rewrites": False}
    assert len(explore(kernel, {"x": (0, 200)}, **options).candidates) == 4
    with pytest.raises(lab.LabError, match="no precision candidate"):
        explore(kernel, {"x": (0, 200)}, strict_mode=True, **options)


def test_loose_coverage(tmp_path):
    def kernel(x):
        return x * math.sqrt(x) + 1 if x > 0 else math.exp(x) * x

    as_written(kernel, {"x": (1, 2)}).profile.save(tmp_path)
    with pytest.raises(lab.LabError, match="no record of slot.*loose_coverage"):
        explore(kernel, profile=tmp_path)
    for model in ("measured", "poseidon"):
        assert explore(kernel, profile=tmp_path, loose_coverage=True, model=model).frontier[0].cost < 1


def test_aggressive_dce_and_splitting():
    def kernel(x, y):
        t = math.exp(x) + 1
        return t * t + t / y, math.floor(y * y * 3.5) * 1.0

    def sizes(**options):
        return as_written(kernel, {"x": (0, 1), "y": (1, 2)}, **options).subgraphs["operations"].tolist()

    assert sizes() == [3, 5]
    assert sizes(aggressive_dce=True) == [1, 5]
    assert sizes(min_uses_split=3, min_ops_split=2) == [3, 2, 3]


def test_the_gradient_floor():
    def kernel(x, y):
        return (x * x + 1) * 1e-30, y * y + 1

    profile = as_written(kernel, {"x": (0, 1), "y": (0, 1)}, num_samples=100).profile
    weights = [gradient(profile, instr.value) for instr in slots(profile._function)]
    assert weights == pytest.approx([1e-4, 1e-4, 100, 100, 100])
