"""A trace splits a result's error among the steps that make it, and blames one that matters."""

import math
import random

import generated_kernels
import mpmath
import numpy as np
import pytest
from support import ROOT, ROOT_INPUTS, as_written, explore, loaded, root, three_results

import poseidon_lab as lab
from poseidon_lab import teach
from poseidon_lab.study import tracing
from poseidon_lab.targets.points import Points


def blamed_row(traced):
    return traced.to_frame().loc[traced.blamed]


def assert_adds_up(traced):
    parts = traced.to_frame()["contribution"]
    assert math.fsum(parts) == pytest.approx(traced.error, rel=0, abs=1e-12 * parts.abs().sum())


# Each operation as source, in floats and in mpmath.
OPERATIONS = [
    ("{} + {}", lambda a, b: a + b, lambda a, b: a + b),
    ("{} - {}", lambda a, b: a - b, lambda a, b: a - b),
    ("{} * {}", lambda a, b: a * b, lambda a, b: a * b),
    ("{} / {}", lambda a, b: a / b if b else 0.0, lambda a, b: a / b if b else b),
    ("math.sin({})", math.sin, mpmath.sin),
    ("math.atan({})", math.atan, mpmath.atan),
    ("math.atan2({}, {})", math.atan2, mpmath.atan2),
    ("np.fmax({}, {})", max, max),
]


def random_program(seed):
    """Straight-line code in which values are shared, and some never reach the result."""
    rng = random.Random(seed)
    program = []
    while len(program) < 12:
        operation = rng.choice(OPERATIONS)
        count = 3 + len(program)
        operands = rng.sample(range(max(0, count - 5), count), operation[0].count("{}"))
        program.append((operation, operands))
    return program, [rng.uniform(0.5, 2) / 3 for _ in range(3)]


def exact_values(program, inputs, nudges):
    values = [mpmath.mpf(x) for x in inputs]
    for (_, _, exact), operands in program:
        values.append(exact(*(values[i] for i in operands)) + nudges.get(len(values), 0))
    return values


def test_a_contribution_is_what_that_rounding_alone_does_to_the_exact_result(tmp_path):
    checked = dead = 0
    for seed in range(60):
        program, inputs = random_program(seed)
        lines = ["import math", "import numpy as np", "def kernel(v0, v1, v2):"]
        floats = list(inputs)
        roundings = {}
        with mpmath.workprec(400):
            for (text, rounded, exact), operands in program:
                lines.append(f"    v{len(floats)} = " + text.format(*(f"v{i}" for i in operands)))
                value = rounded(*(floats[i] for i in operands))
                roundings[len(floats)] = value - exact(*(mpmath.mpf(floats[i]) for i in operands))
                floats.append(value)
            plain = exact_values(program, inputs, {})
            alone = {
                i: exact_values(program, inputs, {i: own})[-1] - plain[-1] for i, own in roundings.items()
            }
            error = float(floats[-1] - plain[-1])
            # Where errors cancel exactly, as in (a + b) - b, a trace charges neither of them.
            if any(abs(floats[i] - plain[i]) < 1e-60 < abs(own) for i, own in roundings.items()):
                continue
            # A jump, such as that of a quotient at 0, has no first-order effect to compare with.
            if min(map(abs, plain)) < 1e-6:
                continue
        lines.append(f"    return v{len(floats) - 1}, " + ", ".join(f"v{i}" for i in roundings))
        kernel = loaded(tmp_path, "\n".join(lines), f"{seed}.py", "kernel")
        traced = trace_of(kernel, dict(zip(["v0", "v1", "v2"], inputs)), "result[0]")
        assert traced.error == pytest.approx(error, rel=1e-12, abs=1e-60)
        frame = traced.to_frame()
        scale = float(sum(map(abs, alone.values())))
        for i, expected in alone.items():
            got = frame.loc[frame["line"] == i + 1, "contribution"].sum()
            assert got == pytest.approx(float(expected), rel=0, abs=1e-6 * scale + 1e-60), (seed, i)
            checked += 1
            if roundings[i] != 0 and expected == 0:
                dead += 1
                assert traced.blamed is None or blamed_row(traced)["line"] != i + 1
    assert checked > 400
    assert dead > 50


def trace_of(kernel, point, output):
    body = lab.kernel(kernel).body
    points = Points(1, {name: np.array([value]) for name, value in point.items()})
    return tracing.trace(body, points, 0, output=output)


@pytest.mark.parametrize("seed", range(8))
def test_contributions_add_up_through_loops_branches_and_arrays(tmp_path, seed):
    kernel = loaded(tmp_path, generated_kernels.source(seed), ".py", "kernel")
    baseline = as_written(kernel, generated_kernels.inputs(seed), num_samples=64).baseline
    ulps = baseline.compare()._frame().groupby("point")["ulps"].max()
    for point in [0, int(ulps.idxmax())]:
        traced = baseline.trace(point)
        assert_adds_up(traced)
        assert traced.ulps == ulps[point]


def unselected(x):
    gap = math.sqrt(x + 1) - math.sqrt(x)
    return np.fmax(gap, x / 3)


def untaken(x):
    gap = math.sqrt(x + 1) - math.sqrt(x)
    return gap if x < 1 else x / 3


def swamped(x):
    gap = math.sqrt(x + 1) - math.sqrt(x)
    return gap + x / 3


@pytest.mark.parametrize("kernel", [unselected, untaken, swamped])
def test_a_loss_that_the_result_does_not_feel_is_not_blamed(kernel):
    traced = teach.trace(kernel, {"x": 1e15})
    (lost,) = traced.to_frame().query("cause == 'cancellation'").itertuples()
    assert lost.bits_lost > 50
    assert lost.carried < 1e-6
    assert blamed_row(traced)["operation"].endswith("x / 3")
    assert traced.explanation.startswith("No operation")


def test_the_cancellation_that_costs_most_is_blamed_and_not_the_deepest():
    def kernel(x, y):
        deep = math.sqrt(x + 1) - math.sqrt(x)
        shallow = math.sqrt(y + 1) - math.sqrt(y)
        return shallow + 1e-12 * deep

    row = blamed_row(teach.trace(kernel, {"x": 1e15, "y": 1e7}))
    assert row["operation"].startswith("shallow")
    assert row["contribution"] == 0
    assert row["carried"] > 0.99


def test_the_blamed_step_of_an_eigensolver_carries_its_error():
    baseline = as_written(lab.load(ROOT / "data" / "eigen3.cpp"), {"m": (-1, 1)}).baseline
    worst = baseline.trace()
    frame = worst.to_frame()
    # The overlap of two orthogonal vectors has no right digit, and needs none.
    overlap = frame.loc[frame["bits_lost"].idxmax()]
    assert overlap["bits_lost"] > 40
    assert overlap["carried"] < 0.01
    assert blamed_row(worst)["carried"] > 0.5
    for point in range(20):
        traced = baseline.trace(point)
        assert_adds_up(traced)
        assert blamed_row(traced)["carried"] > 0.05


def test_the_passes_of_a_loop_are_added_up():
    def total(x):
        s = np.float32(0)
        for i in range(len(x)):
            s += x[i]
        return s * np.float32(0.7)

    traced = teach.trace(total, {"x": np.full(1000, 0.1, np.float32)})
    assert traced.explanation.startswith("Rounding in s_2 = s + x_i")
    assert "narrowing" not in set(traced.to_frame()["cause"])


def test_a_compensated_rounding_contributes_nothing():
    def kernel(a, b, c):
        total = a + b
        lost = b - (total - a)
        return (total - c) + lost

    traced = teach.trace(kernel, {"a": 1.0, "b": 1e-9 / 3, "c": 0.9})
    first = traced.to_frame().iloc[0]
    assert first["error"] != 0
    assert first["contribution"] == 0
    assert traced.explanation.startswith("No operation")


@pytest.mark.parametrize(
    ("kernel", "x", "cause", "operation", "error"),
    [
        (lambda x: math.sqrt(x * x), 1e200, "Overflow", "x * x", math.inf),
        (lambda x: x / math.sqrt(x * x + 1), 1e200, "Overflow", "x * x", -1),
        (lambda x: x * x - x * (x / 2) * 2, 1e200, "Overflow", "x * x", math.inf),
        (lambda x: math.sqrt(x * x), 1e-200, "Underflow", "x * x", -1e-200),
        (lambda x: x / (math.exp(x) - 1), 1e-20, "Cancellation", " - 1", math.inf),
        (lambda x: math.acos(x * 3 / x / 3), 0.1, "Outside the domain", "acos(t3)", math.inf),
        (lambda x: np.fmin(x * x, x / 3), 1e200, "No operation", "x / 3", None),
        (lambda x: np.floor(x * 10), 0.3, "Ill-conditioning", "floor(t1)", 1),
        (lambda x: math.sin(math.pi * x), 1.0, "Ill-conditioning", "sin(t1)", math.sin(math.pi)),
    ],
)
def test_infinities_and_jumps_are_followed_to_their_start(kernel, x, cause, operation, error):
    traced = teach.trace(kernel, {"x": x})
    assert traced.explanation.startswith(cause)
    assert blamed_row(traced)["operation"].endswith(operation)
    assert blamed_row(traced)["carried"] == pytest.approx(1)
    if error is not None:
        assert traced.error == pytest.approx(error, abs=0)
        assert traced.to_frame()["contribution"].sum() == pytest.approx(error, abs=0)


def test_only_the_flip_that_changes_the_result_is_charged():
    def kernel(x):
        a = 1.0 if x + 2 > 2 else 1.0 + 0 * x
        b = 5.0 if x + 1 > 1 else 3.0
        c = 1.0 if x + 4 > 4 else 1.0 + 0 * x
        return a + b + c

    traced = teach.trace(kernel, {"x": 1e-20})
    frame = traced.to_frame()
    assert list(frame.query("cause == 'flipped branch'")["contribution"]) == [0, -2, 0]
    assert list(frame.query("cause == 'absorption'")["carried"]) == [0, 1, 0]
    assert blamed_row(traced)["operation"].endswith("> 1")


def test_a_flipped_index_is_charged():
    def kernel(x, table):
        return table[int(x * 10)]

    traced = teach.trace(kernel, {"x": 0.3, "table": np.arange(10.0) ** 2})
    assert traced.explanation.startswith("Flipped integer")
    assert blamed_row(traced)["contribution"] == 9 - 4


def test_a_point_without_an_exact_result_says_so():
    def epsilon(x):
        while 1 + x > 1:
            x /= 2
        return x

    endless = teach.trace(epsilon, {"x": 1.0})
    assert endless.explanation.startswith("Flipped branch")
    assert "could not be certified" in endless.explanation
    assert math.isnan(endless.error)
    invalid = teach.trace(lambda x: math.sqrt(x), {"x": -1.0})
    assert invalid.explanation.startswith("The point is not valid")
    assert invalid.blamed is None


def test_of_several_results_the_worst_that_counts_is_explained():
    def kernel(x):
        return x / 3, math.sqrt(x + 1) - math.sqrt(x)

    inputs = {"x": (1e14, 1e15)}
    baseline = as_written(kernel, inputs).baseline
    assert baseline.trace({"x": 1e15}).output == "result[1]"
    assert baseline.trace({"x": 1e15}, output="result[0]").explanation.startswith("No operation")
    assert as_written(kernel, inputs, weights=[1, 0]).baseline.trace({"x": 1e15}).output == "result[0]"
    with pytest.raises(lab.LabError, match=r"It has result\[0\], result\[1\]"):
        baseline.trace(0, output="result")


def test_an_approximation_is_a_step_with_its_own_error():
    study = as_written(lambda x: math.exp(x), {"x": (0, 0.01)})
    with pytest.warns(lab.LabWarning, match="not the same real function"):
        traced = study.add_rewrite("1 + x + x * x / 2").trace({"x": 0.007})
    last = traced.to_frame().iloc[-1]
    with mpmath.workprec(200):
        x = mpmath.mpf(0.007)
        assert last["contribution"] == pytest.approx(
            float(1 + x + x * x / 2 - mpmath.exp(x)), rel=1e-12, abs=0
        )
        assert last["exact"] == float(mpmath.exp(x))
    assert last["cause"] == "approximation"
    assert traced.blamed == last.name
    assert traced.explanation.startswith("Approximation makes 100%")


def test_an_identity_has_no_error_of_its_own():
    study = as_written(lambda x: math.sqrt(x + 1) - math.sqrt(x), {"x": (1, 1e15)})
    last = study.add_rewrite("1 / (sqrt(x + 1) + sqrt(x))").trace({"x": 1e14}).to_frame().iloc[-1]
    assert last["operation"] == "approximation or rewrite"
    assert last["contribution"] == 0
    assert last["cause"] == ""


def squares(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i] * x[i]
    return s


@pytest.mark.parametrize(
    ("kernel", "inputs", "options"),
    [
        (root, ROOT_INPUTS, {}),
        (lambda x: math.exp(x), {"x": (-9, 9)}, {"formats": ["FP16", "BF16", "Expansion2"]}),
        (squares, {"x": lab.uniform(-1, 1, shape=8)}, {"storage": "binary32"}),
        (three_results, {"x": (0.1, 2), "n": 5}, {"enable_rewrites": False}),
    ],
)
def test_every_kind_of_choice_ends_in_the_error_that_compare_gives(kernel, inputs, options):
    study = explore(kernel, inputs, num_samples=256, **options)
    kinds = study.candidates.groupby("kind")
    for row in {*kinds.head(2).index, *kinds.tail(1).index}:
        choice = study.apply([int(row)])
        compared = choice.compare()._frame()
        for point in [0, int(compared["point"][compared["ulps"].idxmax()])]:
            traced = choice.trace(point)
            results = compared[compared["point"] == point].set_index("output")
            last = traced.to_frame().iloc[-1]
            assert traced.ulps == results["ulps"].max()
            assert last["computed"] == results["got"][traced.output]
            assert last["exact"] == results["exact"][traced.output]
            assert last["error_bits"] == results["bits"][traced.output]
            assert_adds_up(traced)


def test_a_narrow_format_is_not_taken_for_an_approximation():
    options = {"formats": ["BF16"], "storage": "binary32", "enable_rewrites": False}
    study = explore(lambda x, y: x * y + x / y, {"x": (1, 2), "y": (1, 2)}, **options)
    formats = set()
    for row in study.candidates.query("kind in ('precision', 'storage')").index:
        traced = study.apply([int(row)]).trace({"x": 1.1, "y": 1.3})
        assert traced.explanation.startswith("Narrowing")
        assert traced.to_frame()["contribution"].iloc[-1] == 0
        formats.add(blamed_row(traced)["format"])
    assert formats == {"binary32", "bfloat16"}
