"""Sizes, the simplest cure and its words, and how far guards reach. The right values come from mpmath."""

import json
import math
import re

import mpmath
import numpy as np
import pytest
from fake_page import Page
from support import COSTS, ROOT, ROOT_INPUTS, as_written, c_code, explore, root

import poseidon_lab as lab
from poseidon_lab.candidates.candidate import are_unguarded_copies
from poseidon_lab.cli import main
from poseidon_lab.reference.metrics import ulps

FIELD_CASES = {case["id"]: case for case in json.loads((ROOT / "data" / "field-cases.json").read_text())}
OPCODES = re.compile(r"= (?:fadd|fsub|fmul|fdiv|fneg|fcmp|fpext|fptrunc|call) .*")


def operations_in(choice):
    """Count the arithmetic and the calls in the printed LLVM of a kernel without loops, which has no helpers."""
    return sum(2 if "@llvm.fma." in line else 1 for line in OPCODES.findall(choice.source("llvm")))


def ulps_off(choice, exact, *point):
    with mpmath.workprec(3000):
        right = float(exact(*map(mpmath.mpf, point)))
    return ulps(np.array([float(choice.jit()(*point))]), np.array([right]))[0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("simplest") / "root.study"
    explore(root, ROOT_INPUTS).save(path)
    return path


@pytest.fixture(scope="module")
def study(saved):
    return lab.read_study(saved)


def test_a_size_is_what_is_printed_with_all_guards(study):
    wide = study.apply(study.candidates.query("kind == 'double-double'").head(1))
    for choice in (study.baseline, study.most_accurate(), study.most_accurate(simplest=True), wide):
        assert choice.size == operations_in(choice)
        assert f"size {choice.size}," in repr(choice)
    assert study.frontier.to_frame()["size"].tolist() == [choice.size for choice in study.frontier]


def test_the_simplest_cure_is_short_and_holds_far_from_the_inputs(study):
    cure = study.most_accurate(simplest=True)
    best = study.most_accurate()
    assert cure.bits <= best.bits + 1
    assert cure.size <= 2 * study.baseline.size < best.size
    assert cure.valid_on in ("b > 0", "b >= 1e-300")
    # One root is the cure's, and one the original's, for a negative b.
    assert c_code(cure).count("sqrt(") == 2
    for point in [(1e9, 1.0), (1e40, -3.0), (1e-3, 1e-30), (5.0, 0.0), (-1e9, 1.0), (0.0, -4.0), (0.0, 0.0)]:
        assert ulps_off(cure, lambda b, k: (mpmath.sqrt(b * b - 4 * k) - b) / 2, *point) <= 4
    assert np.isnan(cure.jit()([np.nan, 5.0], [1.0, np.nan])).all()


def test_the_sentence_names_the_fault_and_the_cure(study):
    why = study.most_accurate(simplest=True).why
    assert all(words in why for words in ("sqrt(b * b - 4 * k)", "cancels", "multiply by the conjugate"))
    assert "predicted cost" in study.apply(study.candidates.query("kind == 'precision'").head(1)).why
    assert study.baseline.why == "It is the kernel as written."


def test_a_narrow_format_is_valid_on_the_inputs_only(study):
    narrow = study.apply(study.candidates.query("kind == 'precision' and name.str.contains('FP32')").head(1))
    assert narrow.valid_on == "b >= 10 and b <= 1e+10 and k >= 0.001 and k <= 10"


def test_the_cure_survives_saving_and_leaves_the_frontier_alone(saved, tmp_path):
    study = lab.read_study(saved)
    study.most_accurate()
    frontier = [choice.label for choice in study.frontier]
    cure = study.most_accurate(simplest=True)
    rows = len(study.candidates)
    assert study.apply(cure.rows) is cure is study.most_accurate(simplest=True)
    study.save(tmp_path / "again.study")
    again = lab.read_study(tmp_path / "again.study")
    assert again.current.source("c") == again.most_accurate(simplest=True).source("c") == cure.source("c")
    assert len(again.candidates) == rows
    assert [choice.label for choice in again.frontier] == frontier
    with pytest.warns(lab.LabWarning, match="holds only where b >"):
        assert cure.export(tmp_path / "out").apply_rewrites.startswith("R0_")


def test_the_workbench_and_the_report_show_it(saved, tmp_path):
    widget = lab.read_study(saved).widget()
    cure = widget.simplest()
    assert cure is widget.study.most_accurate(simplest=True)
    summary = Page(widget).text(".pl-summary")
    assert all(text in summary for text in (f"{cure.size} operations", f"Valid on {cure.valid_on}", cure.why))
    widget.study.report(tmp_path / "report.html")
    assert f"{cure.size} operations" in (tmp_path / "report.html").read_text()


def test_the_command_has_a_flag_for_it(tmp_path, capsys):
    (costs := tmp_path / "costs.csv").write_text(COSTS.to_csv())
    command = ["explore", "--example", "quadratic_root", "--cost-model", str(costs), "--simplest"]
    assert main([*command, "--tau", "1e-9"]) == 2
    assert "--simplest and --tau" in capsys.readouterr().err
    assert main([*command, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["pick"]["size"] <= 2 * printed["baseline"]["size"]
    assert printed["pick"]["measured_bits"] < 1 and "conjugate" in printed["pick"]["why"]


def test_an_accurate_kernel_is_its_own_simplest_cure():
    study = as_written(lambda x: x * x + 1, {"x": (1, 2)})
    assert study.most_accurate(simplest=True) is study.baseline


def test_a_profile_alone_cannot_confirm_a_cure(study):
    with pytest.raises(lab.LabError, match="no points to run"):
        as_written(root, profile=study.profile).most_accurate(simplest=True)


def test_guards_stay_where_a_rewrite_adds_a_failure_outside_the_inputs():
    study = as_written(lambda x: 1 - math.cos(x), {"x": lab.log_uniform(1e-9, 1)})
    # It is 0 / 0 at pi, where the original is right.
    study.add_rewrite("sin(x) * sin(x) / (1 + cos(x))")
    cure = study.most_accurate(simplest=True)
    assert cure.bits < 1 and cure.jit()(math.pi) == 2

    study.add_rewrite("2 * sin(x / 2) * sin(x / 2)")
    cure = study.most_accurate(simplest=True)
    assert cure.bits < 1 and "cos" not in c_code(cure)


@pytest.mark.slow
def test_hypot_stands_alone_though_it_drops_a_nan_beside_an_infinity():
    wide = lab.log_uniform(1e-200, 1e200)
    cure = explore(lambda x, y: math.sqrt(x * x + y * y), {"x": wide, "y": wide}).most_accurate(simplest=True)
    assert cure.size == 1 and cure.jit()(-3e200, 4e200) == math.hypot(3e200, 4e200)


@pytest.mark.slow
def test_reductions_are_cured_in_their_own_format():
    def softmax(z):
        e = np.exp(z)
        return e / e.sum()

    rows = np.random.default_rng(0).uniform(-500, 500, (300, 5)).astype(np.float32)
    study = explore(softmax, [lab.call(z) for z in rows])
    cure = study.most_accurate(simplest=True)
    assert cure.size <= 3 * study.baseline.size and "expf(" in c_code(cure)
    assert "exp(z_i)" in cure.why and "largest" in cure.why
    np.testing.assert_allclose(cure.drop_in()(rows[0]), softmax(rows[0].astype(float)), rtol=1e-4, atol=1e-37)


@pytest.mark.slow
def test_a_part_of_an_unguarded_choice_is_guarded():
    study = explore(
        lambda x, y: (math.exp(x) - 1, math.log(1 + y)), dict.fromkeys("xy", lab.log_uniform(1e-12, 1))
    )
    cure = study.most_accurate(simplest=True)
    assert cure.size == 2 and are_unguarded_copies(cure._picks)
    assert study.apply(cure.rows[:1]).size > study.baseline.size


@pytest.mark.slow
def test_every_accurate_choice_takes_in_zero_and_the_other_sign():
    study = explore(lambda x: (math.cos(x) - math.sin(x) / x) / x, {"x": lab.log_uniform(1e-6, 0.3)})
    accurate = [choice for choice in study.frontier if choice.error < 1e-12]
    for choice in (*accurate, study.most_accurate(simplest=True)):
        assert choice.jit()(0.0) == 0
        assert choice.jit()(1e-30) == pytest.approx(-1e-30 / 3, rel=1e-9, abs=0)
        # Far out, no series may stand in for the function.
        assert choice.jit()(40.0) == pytest.approx((math.cos(40) - math.sin(40) / 40) / 40, rel=1e-9)
    for x in (-1e-30, -1e-8, -0.1):
        assert ulps_off(study.most_accurate(), lambda x: (mpmath.cos(x) - mpmath.sin(x) / x) / x, x) <= 4


@pytest.mark.slow
def test_a_binary32_kernel_is_cured_in_binary32():
    def softplus(z):
        return np.log(1 + np.exp(z))

    z = np.random.default_rng(0).uniform(-80, 120, 2000).astype(np.float32)
    cure = explore(softplus, lab.call(z)).most_accurate(simplest=True)
    assert "double" not in c_code(cure)
    assert cure.size <= 3 * 3
    np.testing.assert_allclose(cure.drop_in()(z), np.logaddexp(0, z.astype(float)), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["log1mexp", "acosh-overflow", "planck", "great-circle", "complex-div-real"])
def test_reported_formulas_get_short_cures_that_add_no_failure(name):
    case = FIELD_CASES[name]
    distribution = lab.log_uniform if case["log"] else lab.uniform
    study = explore(case["python"], {name: distribution(*ends) for name, ends in case["ranges"].items()})
    cure = study.most_accurate(simplest=True)
    assert cure.size == operations_in(cure) <= 3 * study.baseline.size
    assert cure.bits < 1
    assert ulps(np.array([cure.jit()(**case["point"])]), np.array([float(case["right"])])) <= 4

    rng = np.random.default_rng(1)
    shape = (len(case["ranges"]), 200_000)
    anywhere = rng.choice([-1, 1], shape) * 10 ** (
        rng.uniform(-1, 1, shape) * rng.choice([1, 20, 300], shape)
    )
    is_finite = np.isfinite(study.baseline.jit()(*anywhere))
    assert np.isfinite(cure.jit()(*anywhere)[is_finite]).all()
