import math
import struct
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from support import ROOT_INPUTS, as_written, explore, root, three_results

import poseidon_lab as lab
from poseidon_lab import teach


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bits_agree_with_numpy(dtype):
    rng, width = np.random.default_rng(0), np.finfo(dtype).bits
    numbers = [
        0.0,
        -0.0,
        65504.0,
        65520.0,
        5e-324,
        math.inf,
        *(rng.normal(size=300) * 10 ** rng.uniform(-9, 6, 300)),
    ]
    for number in numbers:
        with np.errstate(all="ignore"):
            own, rounded = teach.bits(number, f"binary{width}"), dtype(number)
            assert int(own.sign + own.exponent + own.fraction, 2) == rounded.view(f"u{width // 8}")
            assert [own.below, own.above] == [np.nextafter(rounded, dtype(to)) for to in (-np.inf, np.inf)]


def test_text_is_rounded_once_in_any_format():
    assert teach.bits("0.1").rounding_error == pytest.approx(float((Fraction(0.1) - Fraction(1, 10)) * 2**56))
    assert teach.bits("1/3", "bfloat16").value == struct.unpack(">f", b"\x3e\xab\0\0")[0]
    assert (teach.bits(200, (4, 3)).ulp, teach.bits(1e-3, (4, 3)).kind, teach.bits("nan").kind) == (
        16,
        "subnormal",
        "NaN",
    )
    frame = teach.spacing("binary32").to_frame()
    assert (frame["ulp"] == np.spacing(frame["x"].to_numpy(np.float32))).all()
    for bad in [("x",), (1, "binary8"), (1, (40, 3))]:
        with pytest.raises(lab.LabError):
            teach.bits(*bad)


@pytest.mark.parametrize(
    ("kernel", "x", "cause"),
    [
        (lambda x: math.sqrt(x + 1) - math.sqrt(x), 1e12, "Cancellation"),
        (lambda x: x + 1, 1e-20, "Absorption"),
        (lambda x: math.sqrt(x * x), 1e200, "Overflow"),
        (lambda x: math.sqrt(x * x), 1e-200, "Underflow"),
        (lambda x: math.sin(x / 3), 1e12, "Ill-conditioning"),
        (lambda x: 1.0 if x + 1 > 1 else 0.0, 1e-20, "Flipped branch"),
        (lambda x: np.float32(x) * 2, 0.1, "Narrowing"),
        (lambda x: x * x + 1, 0.3, "No operation"),
    ],
)
def test_causes(kernel, x, cause):
    assert teach.trace(kernel, {"x": x}).explanation.startswith(cause)


def test_a_trace_ends_in_the_compiled_and_the_exact_result():
    study = explore(root, ROOT_INPUTS)
    with mpmath.workprec(300):
        assert study.baseline.trace({"b": 1e9, "k": 3}).to_frame()["exact"].iloc[-1] == float(
            mpmath.sqrt(mpmath.mpf(1e9) ** 2 - 12) / 2 - 5e8
        )
    for choice in study.frontier:
        assert choice.trace(7).to_frame()["computed"].iloc[-1] == choice.compare().to_frame()["got"][7]
    frame = teach.trace(three_results, {"x": 0.7, "n": 9}).to_frame()
    assert set(three_results(0.7, 9)) <= set(frame["computed"])


def test_conditioning_tells_the_problem_from_the_formula():
    frame = teach.conditioning(lambda x: math.sin(x / 3), {"x": (1e6, 1e7)}).to_frame()
    np.testing.assert_allclose(frame["condition"], abs(frame["x"] / 3 / np.tan(frame["x"] / 3)), rtol=1e-4)
    assert set(frame["verdict"]) == {"ill-conditioned problem"}
    inputs = {"x": lab.log_uniform(1e-12, 1e-8)}
    chart = teach.conditioning(lambda x: math.exp(x) - 1, inputs)
    assert set(chart.to_frame()["verdict"]) == {"unstable formula"} and chart.plot().data
    assert set(
        teach.conditioning(as_written(lambda x: math.expm1(x), inputs).baseline).to_frame()["verdict"]
    ) == {"accurate"}


def test_a_well_conditioned_problem_is_never_blamed():
    frame = teach.conditioning(lambda x: math.exp(x) - 1, {"x": lab.log_uniform(1e-4, 1e-1)}).to_frame()
    assert frame["condition"].max() < 2 and frame["error_ulps"].between(17, 32).any()
    assert set(frame["verdict"]) == {"accurate", "unstable formula"}


def test_error_growth_follows_a_running_sum():
    def tenths(n):
        total = 0.0
        for _ in range(n):
            total += 0.1
        return total

    chart = teach.error_growth(tenths, {"n": 1000})
    last = chart.to_frame().iloc[-1]
    assert (last["variable"], last["pass"], last["computed"]) == ("total", 1000, tenths(1000))
    assert (
        last["relative_error"] == pytest.approx(abs(tenths(1000) / 100 - 1), rel=0.01, abs=0)
        and chart.plot().data
    )
    with pytest.raises(lab.LabError, match="no loop"):
        teach.error_growth(root, {"b": 10, "k": 1})


@pytest.mark.parametrize("name", lab.gallery.names())
def test_the_gallery_runs_as_plain_python_does(name):
    kernel, inputs = lab.gallery.example(name)
    study = as_written(kernel, inputs, num_samples=10)
    point = study._state.runs.scoring.sample.points.at(0)
    assert study.baseline.jit()(**point) == kernel(**point)
