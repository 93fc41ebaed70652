"""`lab.check` and `poseidon-lab check`."""

import functools
import json
import math
import pickle
from dataclasses import dataclass
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from support import ROOT, explore, loaded

import poseidon_lab as lab
from poseidon_lab.cli import main
from poseidon_lab.study.checking import measuring, subjects

slow = pytest.mark.slow
WIDE = {"x": lab.log_uniform(1, 1e15)}


@pytest.fixture(autouse=True)
def few_points(monkeypatch):
    monkeypatch.setattr(measuring, "_SAMPLED_POINTS", 128)
    monkeypatch.setattr(measuring, "_SAMPLED_ROWS", 128)
    monkeypatch.setattr(measuring, "_MOST_DRAWN_POINTS", 512)
    monkeypatch.setattr(measuring, "_MOST_DRAWN_CALLS", 256)


def failure_of(*args, **kwargs):
    with pytest.raises(lab.CheckFailed) as raised:
        lab.check(*args, **kwargs)
    assert not raised.value.result.passed
    return raised.value.result


def gap(x):
    return math.sqrt(x + 1) - math.sqrt(x)


def array_gap(x, step=1.0):
    return np.sqrt(x + step) - np.sqrt(x)


def stable(x, step=1.0):
    return step / (np.sqrt(x + step) + np.sqrt(x))


def test_a_failure_has_the_worst_point_its_values_and_its_cause():
    result = failure_of(gap, WIDE, tau=1e-12)
    x = result.worst_input["x"]
    with mpmath.workdps(60):
        assert result.exact == float(mpmath.sqrt(mpmath.mpf(x) + 1) - mpmath.sqrt(x))
    assert result.computed == gap(x)
    assert result.cause.startswith("Cancellation")
    assert result.line.endswith("return math.sqrt(x + 1) - math.sqrt(x)")
    for part in ("above tau=1e-12", "your own Python function", repr(x), repr(result.exact), result.line):
        assert part in str(lab.CheckFailed(result))
    assert pickle.loads(pickle.dumps(lab.CheckFailed(result))).result == result
    assert failure_of(gap, WIDE, tau=1e-12) == result


def test_each_limit_is_held_to_its_own_figure():
    x = [1.0, 10.0, 1e6]
    with mpmath.workdps(60):
        exact = [float(mpmath.sqrt(each + 1) - mpmath.sqrt(each)) for each in x]
    mean = np.mean([abs(gap(each) - value) / value for each, value in zip(x, exact)])
    ulps = abs(gap(1e6) - exact[-1]) / math.ulp(exact[-1])
    result = lab.check(gap, {"x": x}, tau=1.01 * mean, max_ulp=ulps)
    assert (result.error, result.max_ulp, result.points) == (pytest.approx(mean), ulps, 3)
    assert len(failure_of(gap, {"x": x}, tau=0.99 * mean, max_ulp=ulps - 1).failures) == 2


def test_what_cannot_be_checked_is_an_error_and_no_pass():
    with pytest.raises(lab.LabError, match="needs a limit"):
        lab.check(gap, WIDE)
    with pytest.raises(lab.LabError, match="tau= must be"):
        lab.check(gap, WIDE, tau=math.nan)
    with pytest.raises(lab.LabError, match="no valid point"):
        lab.check(array_gap, {"x": [-5.0, -6.0, -7.0]}, tau=1)


def test_invalid_points_are_counted():
    result = lab.check(array_gap, lab.call(np.array([1.0, -5.0, 2.0, np.nan])), max_ulp=100)
    assert (result.points, result.skipped) == (2, {"invalid": 2})
    assert "2 invalid" in str(result)


def test_no_finite_result_at_a_valid_point_fails_any_limit():
    def share(x):
        return math.exp(x) / (1 + math.exp(x))

    result = failure_of(share, {"x": [0.0, 1.0, 800.0]}, tau=1)
    assert (result.worst_input, result.exact) == ({"x": 800.0}, 1.0)
    assert "It raises OverflowError" in result.cause


def test_the_attack_finds_a_zero_that_no_sample_comes_near():
    assert failure_of("(FPCore (x) (- (* x x) 2))", {"x": (1, 2)}, max_ulp=1e10).max_ulp > 1e14


def test_a_replacement_is_held_to_the_originals_exact_values():
    result = lab.check(gap, WIDE, max_ulp=4, implementation=stable)
    assert "the replacement stable" in result.checked

    def picky(x):
        if np.any(x == 7):
            raise ValueError("not seven")
        return stable(x)

    result = failure_of(array_gap, lab.call(np.arange(1.0, 20.0)), tau=1, implementation=picky)
    assert (result.worst_input["x"], math.isnan(result.computed)) == (7, True)
    assert "ValueError: not seven" in result.cause
    result = failure_of(
        stable, {"x": [1.0, 2.0, 3.0]}, tau=1e-9, implementation=lambda x, step: 1.001 * stable(x)
    )
    assert result.error == pytest.approx(1e-3)
    assert "the error is that of the replacement" in result.cause


@pytest.mark.parametrize(
    ("inputs", "replacement", "cause"),
    [
        (lab.call(np.arange(1.0, 4.0)), lambda x: stable(x) + 1j, "a complex number"),
        ({"x": [1.0, 2.0]}, lambda x, step: stable(x) + 1j, "a complex number"),
        (lab.call(np.arange(1.0, 4.0)), lambda x: stable(x)[:, None], "2 axes, and not 1"),
        (lab.call(np.arange(1.0, 4.0)), lambda x: None, "0 axes, and not 1"),
    ],
)
def test_a_replacement_whose_results_are_of_another_kind_fails(inputs, replacement, cause):
    result = failure_of(array_gap, inputs, tau=1e-9, implementation=replacement)
    assert result.cause.startswith("Its results do not fit")
    assert cause in result.cause


def total(x):
    return np.sum(x)


@slow
def test_the_functions_own_results_count_at_full_size():
    x = np.full(200_000, 0.1)
    exact = float(Fraction(0.1) * len(x))
    # NumPy adds pairwise, where the compiled kernel adds in order.
    result = lab.check(total, lab.call(x), max_ulp=100)
    assert result.max_ulp == abs(np.sum(x) - exact) / math.ulp(exact)
    result = failure_of(total, lab.call(x), max_ulp=100, implementation=lambda x: np.cumsum(x)[-1])
    assert result.max_ulp == abs(np.cumsum(x)[-1] - exact) / math.ulp(exact)
    assert "at full size" in str(result)
    assert (result.computed, result.exact) == (np.cumsum(x)[-1], exact)


@slow
def test_one_bad_row_is_found_among_many(full_confirmation):
    x = np.linspace(1, 2, 50_000)
    x[31_234] = 1e12
    x[40_000] = -1
    result = failure_of(array_gap, lab.call(x), max_ulp=1000)
    assert (result.worst_input["x"], result.points, sum(result.skipped.values())) == (1e12, 49_999, 1)


@slow
def test_recorded_calls_of_every_kind_and_shape_are_checked(monkeypatch):
    with lab.record(total) as calls:
        for _ in range(3):
            total(np.array([1.0, 2.0]))
        total(np.ones(0))
        total(np.ones(3))
        total(np.array([1e9, 1, -1e9], np.float32))
    result = failure_of(total, calls, tau=1e-3)
    assert (result.computed, result.exact) == (0, 1)
    monkeypatch.setattr(subjects, "_MOST_GROUPS", 1)
    with pytest.warns(lab.LabWarning, match="3 calls were not checked"):
        lab.check(total, calls, tau=1e-3)
    growing = [lab.call(np.ones(2)), lab.call(np.ones(3)), lab.call(np.array([1e17, 1, -1e17, 1]))]
    assert failure_of(total, growing, tau=1e-3).exact == 2


@slow
def test_calls_with_their_own_numbers_are_run_with_them():
    calls = [lab.call(np.linspace(1, 2, 20), step) for step in (1.0, 2.0, 1e-9)]
    result = failure_of(array_gap, calls, max_ulp=100)
    assert result.worst_input["step"] == 1e-9
    assert result.computed == array_gap(**result.worst_input)
    assert lab.check(array_gap, calls, max_ulp=4, implementation=stable).points == 60


@dataclass
class Spring:
    u: np.ndarray

    def step(self, dt):
        self.u[1:] += dt * self.u[:-1]

    __call__ = step


@slow
@pytest.mark.filterwarnings("ignore:The calls give only")
@pytest.mark.parametrize("bind", [lambda s: s.step, lambda s: s, lambda s: functools.partial(Spring.step, s)])
def test_a_method_and_its_drop_in_run_on_copies_of_the_object(bind):
    spring = Spring(np.linspace(1, 2, 5))
    function = bind(spring)
    drop_in = explore(function, lab.call(0.1), enable_rewrites=False, enable_pt=False).baseline.drop_in()
    for implementation in (None, drop_in):
        result = lab.check(function, lab.call(0.1), max_ulp=1, implementation=implementation)
        assert result.points == 1
    assert spring.u.tolist() == np.linspace(1, 2, 5).tolist()


@slow
def test_a_choice_and_a_saved_study(tmp_path):
    study = explore(gap, WIDE, enable_pt=False, enable_approximations=False, enable_multifloat=False)
    assert failure_of(study, tau=1e-12).checked == "your own Python function"
    choice = study.pick(tau=1e-15)
    assert lab.check(choice, tau=1e-15).checked == f"the choice {choice.label}"
    assert lab.check(choice, {"x": [3.0, 1e14, 5.0]}, max_ulp=4).points == 3
    assert failure_of(choice, max_ulp=0).cause
    study.save(tmp_path / "gap.study")
    assert lab.check(tmp_path / "gap.study", tau=1e-15) == lab.check(choice, tau=1e-15)
    assert main(["check", str(tmp_path / "gap.study"), "--tau", "1e-15"]) == 0


@slow
def test_compiled_code_is_blamed_by_its_line(tmp_path):
    kernel = loaded(tmp_path, "#include <math.h>\ndouble f(double x) {\n  return exp(x) - 1;\n}\n")
    result = failure_of(kernel, {"x": lab.log_uniform(1e-12, 1)}, max_ulp=100)
    assert result.line == "kernel.c, line 3: return exp(x) - 1;"
    assert lab.check(kernel, {"x": lab.log_uniform(1e-12, 1)}, max_ulp=4, implementation=np.expm1).passed


@pytest.fixture
def kernels(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text("def twice(x):\n    return 2 * x\n\ndef lost(y):\n    return (y + 1e9) - 1e9\n")
    return str(path)


def test_the_commands_exit_status(kernels, capsys):
    assert main(["check", kernels, "--name", "twice", "-i", "x=0.1", "--max-ulp", "0"]) == 0
    assert "twice passes" in capsys.readouterr().out
    assert main(["check", kernels, "-i", "x=0.1", "-i", "y=0.1", "--tau", "1e-12"]) == 1
    out = capsys.readouterr().out
    assert "kernels.py, line 5: return (y + 1e9) - 1e9" in out
    assert out.endswith("1 passed, 1 failed.\n")
    for wrong, message in [
        ([kernels, "-i", "x=1"], "needs a limit"),
        ([kernels, "--tau", "1", "--name", "lost"], "The input for y is missing"),
        ([kernels, "--tau", "1", "--name", "lost", "-i", "y=1", "-i", "z=1"], "z"),
        ([kernels, "--tau", "1e12", "-i", "x=1", "-i", "y=1"], "allows any result"),
        ([kernels, "--tau", "1", "--name", "lost", "-i", "y=1", "-i", "y=2"], "two inputs"),
        ([str(ROOT / "missing.py"), "--tau", "1"], "cannot be read"),
    ]:
        assert main(["check", *wrong]) == 2
        assert message in capsys.readouterr().err


def test_the_commands_json_has_every_kernel(kernels, tmp_path, capsys):
    (tmp_path / "far.fpcore").write_text("(FPCore far (x) (/ (* x x) x))")
    (tmp_path / "points.csv").write_text("x,y\n1e200,0.1\n2,0.5\n")
    files = [kernels, str(tmp_path / "far.fpcore"), str(tmp_path / "missing.c")]
    assert main(["check", *files, "--data", str(tmp_path / "points.csv"), "--max-ulp", "4", "--json"]) == 2
    document = json.loads(capsys.readouterr().out)
    twice, lost, far, missing = document["checks"]
    assert [each["passed"] for each in (document, twice, lost, far, missing)] == [
        False,
        True,
        False,
        False,
        False,
    ]
    assert (lost["worst_input"], lost["computed"], lost["exact"]) == ({"y": 0.1}, (0.1 + 1e9) - 1e9, 0.1)
    assert (far["computed"], far["exact"]) == ("inf", 1e200)
    assert "missing.c" in missing["message"]


def test_a_function_with_the_name_of_an_attribute_is_not_taken_for_a_helper(tmp_path, capsys):
    text = "def sqrt(x):\n    return np.sqrt(x)\n\ndef twice(x):\n    return 2 * x\n"
    (tmp_path / "kernels.py").write_text(text)
    assert main(["check", str(tmp_path / "kernels.py"), "-i", "x=2.0", "--max-ulp", "0"]) == 0
    assert capsys.readouterr().out.endswith("2 passed, 0 failed.\n")


@pytest.mark.parametrize("decorator", ["", "@lab.optimize(tau=1e-9)\n"])
def test_a_script_has_its_kernel_checked_and_prints_nothing_into_the_json(decorator, tmp_path, capsys):
    caller = "def run(n):" if decorator else "def main():"
    text = f"import poseidon_lab as lab\nprint('ready')\n{decorator}def twice(x):\n    return 2 * x\n"
    (tmp_path / "script.py").write_text(f"{text}{caller}\n    print(twice(1.0))\n")
    assert main(["check", str(tmp_path / "script.py"), "-i", "x=2.0", "--max-ulp", "0", "--json"]) == 0
    out, err = capsys.readouterr()
    assert [each["kernel"] for each in json.loads(out)["checks"]] == ["twice"]
    assert err == "ready\n"


@pytest.mark.parametrize(
    ("package", "origin"), [("lab_test_near", "..units"), ("lab_test_far", "lab_test_far.units")]
)
def test_a_module_may_import_from_its_package(package, origin, tmp_path, capsys):
    inner = tmp_path / package / "inner"
    inner.mkdir(parents=True)
    for folder in (inner, inner.parent):
        (folder / "__init__.py").touch()
    (inner.parent / "units.py").write_text("FACTOR = 4.0\n")
    (inner / "kernels.py").write_text(f"from {origin} import FACTOR\ndef scaled(x):\n    return FACTOR * x\n")
    assert main(["check", str(inner / "kernels.py"), "-i", "x=2.0", "--max-ulp", "0"]) == 0
    assert "Computed: 8.0" in capsys.readouterr().out


def test_a_narrow_range_does_not_print_as_one_value():
    assert str(lab.uniform(1e6, 1e6 + 1)) == "uniform(1000000.0, 1000001.0)"
