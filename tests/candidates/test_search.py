import json
import math

import numpy as np
import pytest
from support import ROOT, ROOT_INPUTS, assert_same_bits, c_code, explore, python_function, root

import poseidon_lab as lab
from poseidon_lab.candidates.algebra import egraph, schedule
from poseidon_lab.candidates.algebra.engines import keeping_engines
from poseidon_lab.candidates.algebra.problem import Outcome
from poseidon_lab.ir.expr import template, var
from poseidon_lab.reference.metrics import ulps

FIELD_CASES = json.loads((ROOT / "data" / "field-cases.json").read_text())


@pytest.mark.parametrize("case", FIELD_CASES, ids=lambda case: case["id"])
@pytest.mark.slow
def test_formulas_from_bug_reports(case):
    distribution = lab.log_uniform if case["log"] else lab.uniform
    best = explore(
        case["python"], {name: distribution(*ends) for name, ends in case["ranges"].items()}
    ).most_accurate()
    assert best.bits < 1
    assert ulps(np.array([best.jit()(**case["point"])]), np.array([float(case["right"])])) <= 4


@pytest.mark.parametrize(
    ("text", "lo", "hi"),
    [
        ("math.sqrt(x + 1) - math.sqrt(x)", 1, 1e20),
        ("math.log(1 + x)", 1e-20, 1),
        ("math.exp(x) - 1", 1e-20, 1),
        ("(1 - math.cos(x)) / (x * x)", 1e-12, 3),
        ("x**5 - 5 * x**4 + 10 * x**3 - 10 * x**2 + 5 * x - 1", 0.99, 1.01),
        ("math.cos(x) - 0.5", 1.047, 1.0474),
        ("math.exp(x) / (1 + math.exp(x)) ** 2", 1, 740),
    ],
)
def test_textbook_failures_are_cured(text, lo, hi):
    study = explore(f"def f(x):\n    return {text}", {"x": lab.log_uniform(lo, hi)})
    assert study.most_accurate().bits < 0.6
    assert study.most_accurate().max_ulp < 64 < 1000 < study.baseline.max_ulp
    assert study.most_accurate().candidates.derivation.str.len().all()
    assert study.remarks.message.str.startswith("The search stopped because").any()


def test_a_series_carries_its_range_and_falls_back_outside_it():
    study = explore(lambda x: math.sin(x) / x, {"x": (1e-3, 0.1)})
    choice, x = study.pick(tau=1e-9), np.array([1e-3, 0.1, 0.5, -7.0, np.nan])
    assert choice.candidates.holds_on.tolist() == [choice.valid_on]
    assert choice.valid_on.endswith("x <= 0.1") and choice.jit()(0.0) == 1
    unguarded, written = choice.jit(guard=False)(x), study.baseline.jit()(x)
    expected = [*unguarded[:2], *written[2:]]
    assert abs(unguarded[3] - written[3]) > 0.01
    assert_same_bits(choice.jit()(x), expected)
    assert_same_bits([python_function(choice.source("python"), "lambda_")(a) for a in x], expected)
    assert explore(study.kernel, {"x": (1e-3, 0.1)}, guard=False).apply(choice.rows).cost < choice.cost


def test_one_point_out_of_range_does_not_change_its_neighbours():
    choice = explore(lambda x: math.sin(x) / x, {"x": (1e-3, 0.1)}).pick(tau=1e-9)
    x = np.linspace(1e-3, 0.1, 200_000)
    expected, x[70_000] = choice.jit()(x), 3.0
    expected[70_000] = math.sin(3) / 3
    assert_same_bits(choice.jit()(x, threads=2), expected)


def test_no_candidate_is_infinite_where_the_original_is_right():
    study = explore(lambda x, y: x / y / y * (x / 3), {"x": lab.all_floats(0), "y": lab.all_floats(0)})
    x, y = lab.all_floats(0).draw(np.random.default_rng(5), 6000, study.kernel.body.results[0]).reshape(2, -1)
    frame = study.baseline.compare({"x": x, "y": y}).to_frame().query("relative < 1e-6")
    for row in study.candidates.query("kind == 'algebraic'").index:
        assert np.isfinite(study.apply(row).jit()(frame.x, frame.y)).all()
    assert study.remarks.query("kind == 'dropped'").message.str.contains("NaN or infinite at x=").any()


def test_excluded_operators_do_not_appear():
    inputs = {"x": lab.log_uniform(1e-9, 1)}
    for exclude, used in [((), True), (["expm1", "fma"], False)]:
        study = explore(lambda x: math.exp(x) - 1, inputs, exclude=exclude)
        assert study.candidates.name.str.contains("expm1|fma").any() == used
        assert study.most_accurate().bits < 1
    with pytest.raises(lab.LabError, match="'fmaa'.*Is it 'fma'"):
        explore(root, ROOT_INPUTS, exclude=["fmaa"])


def test_a_finished_search_is_read_from_disk_and_a_damaged_file_is_redone(monkeypatch, tmp_path):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path))
    first = explore(root, ROOT_INPUTS).candidates
    (stored,) = tmp_path.rglob("*.json")
    stored.write_text(stored.read_text()[:100])
    assert explore(root, ROOT_INPUTS).candidates.equals(first)
    monkeypatch.setattr(schedule, "search", pytest.fail)
    assert explore(root, ROOT_INPUTS).candidates.equals(first)


def test_an_interrupt_returns_what_was_found_and_caches_nothing(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path))
    monkeypatch.setattr(egraph, "saturate", interrupt)
    with pytest.warns(lab.LabWarning, match="interrupted"):
        assert explore(root, ROOT_INPUTS).most_accurate().bits < 1
    assert not list(tmp_path.rglob("*.json"))


def test_an_engine_that_is_used_again_gives_the_graph_of_a_new_one():
    first = template("(- (sqrt (+ x 1)) (sqrt x))")
    second = template("(+ (sqrt (- y 2)) (- x y))")
    fresh = egraph.saturate(second, {}, 500)
    with keeping_engines():
        egraph.saturate(first, {var("x"): ["positive"]}, 500)
        assert egraph.saturate(second, {}, 500) == fresh


def test_of_many_outputs_that_share_terms_those_that_lose_most_are_searched_whole(monkeypatch):
    def note(job, seed, deadline):
        if job.effort is schedule._LIGHT:
            whole.append(job.problem.expr)
        return Outcome({job.problem.type: ()}, "it was only noted")

    whole = []
    monkeypatch.setattr(schedule, "_run_job", note)
    accurate = ", ".join(f"shared * {n + 3} + x" for n in range(30))
    source = f"def many(x):\n    shared = math.sqrt(x * x + 1)\n    return {accurate}, (shared - x) / 3"
    explore(lab.kernel(source), {"x": (1e3, 1e4)}, enable_pt=False, enable_approximations=False)
    assert 0 < len(whole) < 30
    assert any(expr.op == "div" for expr in whole)


def test_a_spent_time_budget_is_reported():
    with pytest.warns(lab.LabWarning, match="time budget ran out"):
        study = explore(root, ROOT_INPUTS, time_budget=1e-9)
    assert set(study.candidates.kind) == {"precision", "double-double"}


def test_outputs_keep_sharing_the_term_that_is_cured():
    def kernel(x, y):
        gap = math.sqrt(x + 1) - math.sqrt(x)
        return gap * y, gap / y, math.sin(y) + gap * 1e6

    choice = explore(kernel, {"x": lab.log_uniform(1, 1e15), "y": (1, 2)}).pick(tau=1e-15)
    assert c_code(choice, guard=False).count("sqrt(") <= 2


@pytest.mark.slow
def test_a_large_expression_is_searched_in_pieces():
    terms = " + ".join(
        f"(math.sqrt(x + {i}) - math.sqrt(x + {i - 0.5})) * math.cos(y / {i})" for i in range(1, 10)
    )
    study = explore(f"def f(x, y):\n    return {terms}", {"x": lab.log_uniform(1e6, 1e40), "y": (0, 1)})
    assert study.most_accurate().bits < 1.5 < 40 < study.baseline.bits
    assert study.candidates.derivation.str.contains("piece").any()


def test_a_loops_sum_is_compensated():
    def dot(x, y):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * y[i]
        return total

    study = explore(dot, dict.fromkeys("xy", lab.uniform(-1, 1, shape=40)))
    assert study.most_accurate().bits < 0.01 < 1 < study.baseline.bits
    assert "compensated" in set(study.most_accurate().candidates.kind)


def test_a_region_across_erfc_is_a_unit_that_cannot_be_exported():
    inputs = {"x": lab.log_uniform(1e-9, 1e-3)}
    study = explore(lambda x: (1 - math.erfc(x * x * 0.5)) * x, inputs, enable_approximations=False)
    best = study.most_accurate()
    assert (best.bits < 1, best.candidates.unit.tolist(), best.exportable) == (True, ["L0"], False)


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("math.exp(x * x) * math.erfc(x)", {"x": (0, 100)}),
        ("math.cosh(x) / math.sinh(x + 1)", {"x": (0, 2000)}),
        ("math.lgamma(x + 0.25) - math.lgamma(x)", {"x": lab.log_uniform(100, 1e12)}),
        ("x * math.log(x / y) - x + y", {"x": (7, 7.01), "y": (7, 7.01)}),
    ],
)
@pytest.mark.slow
def test_tails_and_diagonals(body, inputs):
    study = explore(f"def f({', '.join(inputs)}):\n    return {body}", inputs)
    assert study.most_accurate().bits < 1 < 15 < study.baseline.bits
