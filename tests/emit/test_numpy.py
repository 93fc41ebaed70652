"""`choice.source("numpy")`: what it prints, and that its header tells the truth."""

import inspect
import math
import re
import warnings
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from drop_ins import read
from support import ROOT_INPUTS, as_written, assert_same_bits, explore, python_function, root

import poseidon_lab as lab
from poseidon_lab.calls.printing.numpy_source import numpy_module
from poseidon_lab.emit.numpy.helpers import HELPERS
from poseidon_lab.emit.numpy.pieces import Style
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 1.5, 1e-40, 1e30, 720.0, np.inf, -np.inf, np.nan]
DRAG = 0.4712


def header_of(text):
    return " ".join(line.strip("# ") for line in text.splitlines() if line.startswith("#"))


def raised(function, *args):
    """Return the printed baseline of a function and its module, without exploring it."""
    reading = read(function, *args)
    module = numpy_module(reading.kernel.body, reading.interface, Style(frozenset()), converts=False)
    return python_function(module.text, module.name), module


@pytest.fixture(scope="module")
def roots():
    return explore(root, ROOT_INPUTS)


@pytest.mark.parametrize("type_", [F64, F32])
def test_every_operator_gives_what_the_jit_gives(type_):
    builder = Builder()
    operands = [builder.param(name, type_).value for name in "abc"]
    builder.ret(*(builder.operation(op, *operands[: row.arity]) for op, row in OPERATORS.items()))
    function = builder.finish("run", [type_] * len(OPERATORS))
    rng = np.random.default_rng(0)
    columns = np.hstack([rng.normal(size=(3, 300)) * 3, rng.choice(SPECIAL, (3, 900))]).astype(type_.dtype)
    got = python_function(numpy_module(function, None, Style(), converts=True).text, "run")(*columns)
    expected = CompiledKernel(CpuProgram(function, optimize=False), {})(*columns)
    eps = np.finfo(type_.dtype).eps
    for (op, row), ours, theirs in zip(OPERATORS.items(), got, expected):
        assert ours.dtype == type_.dtype, op
        tolerance = 0 if row.is_exact else 16 * eps
        np.testing.assert_allclose(
            ours, theirs, rtol=tolerance, atol=tolerance * (op == "lgamma"), err_msg=op
        )


def test_the_error_of_a_product_is_exact_at_any_size():
    product_error = python_function("import numpy as np\n" + "\n".join(HELPERS.values()), "_product_error")
    rng = np.random.default_rng(0)
    a = rng.normal(size=200) * 10.0 ** rng.choice([0, 30, 305], 200)
    b = rng.normal(size=200) * 1e-20
    with np.errstate(all="ignore"):
        errors = product_error(a, b)
    assert list(map(Fraction, errors)) == [Fraction(x) * Fraction(y) - Fraction(x * y) for x, y in zip(a, b)]


def test_the_header_has_the_figures_of_the_text(roots):
    choice = roots.pick(tau=1e-15)
    text = choice.source("numpy")
    points = roots._state.runs.scoring.sample.points
    b, k = points.column("b"), points.column("k")
    with mpmath.workprec(300):
        exact = np.array(
            [float((mpmath.sqrt(mpmath.mpf(x) ** 2 - 4 * mpmath.mpf(y)) - x) / 2) for x, y in zip(b, k)]
        )
    got = python_function(text, "root")(b, k)
    assert ("gave the bits" in header_of(text)) == np.array_equal(got, choice.jit()(b, k))
    stated = float(re.search(r"mean relative error (\S+),", text)[1])
    error = np.mean(abs((got - exact) / exact))
    assert stated == pytest.approx(error, rel=0.1, abs=0)
    assert error < 1e-15


def test_arguments_broadcast_and_stay_as_they_are(roots):
    choice = roots.pick(tau=1e-15)
    run = python_function(choice.source("numpy"), "root")
    # The guard fails for some of these, and the result is NaN for others.
    b = np.array([[1e9], [-1e3], [0.0], [np.inf], [1e200]])
    k = np.array([1.0, -2.0])
    b.flags.writeable = k.flags.writeable = False
    np.testing.assert_allclose(run(b, k), choice.jit()(b, k), rtol=1e-15)
    assert type(run(-5, k=4)) is np.float64
    assert run(np.zeros((0, 3)), 1.0).shape == (0, 3)


def discriminant(a, b, c):
    return b * b - a * c


@pytest.mark.slow
def test_an_fma_gets_a_helper_only_where_the_score_needs_it():
    near = dict.fromkeys("abc", (1, 1 + 1e-6))
    study = explore(discriminant, near)
    text = study.most_accurate().source("numpy")
    a, b, c = 1 + np.random.default_rng(0).random((3, 50)) * 1e-6
    exact = [float(Fraction(y) ** 2 - Fraction(x) * Fraction(z)) for x, y, z in zip(a, b, c)]
    np.testing.assert_allclose(python_function(text, "discriminant")(a, b, c), exact, rtol=5e-16)
    assert "_product_error(" in text
    assert "_fma" not in explore(discriminant, {"a": (-2, -1), "b": (1, 2), "c": (1, 2)}).frontier[0].source(
        "numpy"
    )


def kepler(mean, eccentricity, *, tolerance=1e-12):
    """Solve Kepler's equation."""
    anomaly = mean
    for _ in range(50):
        # This is Newton's step.
        step = (anomaly - eccentricity * math.sin(anomaly) - mean) / (1 - eccentricity * math.cos(anomaly))
        anomaly -= step
        if abs(step) < tolerance:
            break
    return anomaly * DRAG


def test_a_loop_runs_under_a_mask_and_keeps_the_users_words():
    text = as_written(kepler, {"mean": (0.1, 3), "eccentricity": (0, 0.9)}).baseline.source("numpy")
    run = python_function(text, "kepler")
    means = np.linspace(0.1, 3, 40)
    np.testing.assert_allclose(
        run(means, 0.8, tolerance=1e-3), [kepler(m, 0.8, tolerance=1e-3) for m in means], 1e-14
    )
    assert inspect.signature(run) == inspect.signature(kepler)
    assert run.__doc__ == kepler.__doc__
    for line in [
        "for _ in range(50):",
        "# This is Newton's step.\n        step = ",
        "DRAG = np.float64(0.4712)",
    ]:
        assert line in text


def product(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def stencil(u, v):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            v[i, j] = u[i - 1, j] + u[i + 1, j] - 2 * u[i, j + 1]


def prefix_sums(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        y[i] = total


def histogram(x, counts):
    for value in x:
        counts[int(value * 4)] += 1


def peak(x):
    best = x[0]
    place = 0
    for i in range(1, len(x)):
        if x[i] > best:
            best = x[i]
            place = i
    return best, place


def filtered(x, weights, y):
    for i in range(len(y)):
        for k in range(len(weights)):
            y[i] += weights[k] * x[i + k]


def shifted(x):
    for i in range(len(x) - 1):
        x[i] = x[i + 1]


def large_ones(x):
    return x[x > 0.5] * 2


def spiral(z, x):
    return np.cumsum(z * x), np.argmin(x)


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (product, [(4, 5), (5, 6), (4, 6)], " @ "),
        (stencil, [(5, 6), (5, 6)], "u[2:, 1:-1]"),
        (prefix_sums, [7, 7], "_running(np.add"),
        (histogram, [9, 4], "np.add.at("),
        (peak, [9], ".argmax()"),
        (filtered, [12, 3, 10], "_strided("),
        (shifted, [9], "x_array[:-1] = x_array[1:]"),
        (large_ones, [9], "_compress("),
    ],
)
def test_loops_become_whole_array_statements(function, shapes, expected):
    def arguments(seed):
        return [np.random.default_rng(seed).random(shape) for shape in shapes]

    run, module = raised(function, *arguments(0))
    assert expected in module.text
    assert module.piece.kept_loops == 0
    ours, theirs = arguments(1), arguments(1)
    got, wanted = run(*ours), function(*theirs)
    for one, other in zip([*ours, 0 if got is None else got], [*theirs, 0 if wanted is None else wanted]):
        np.testing.assert_allclose(one, other, rtol=1e-14)


@pytest.mark.parametrize("x", [[1, np.nan, 5, 5, 2], [np.nan, 3, 1], [-np.inf, np.nan, -np.inf], [4]])
def test_a_search_treats_nan_and_ties_as_its_loop_does(x):
    x = np.array(x, float)
    np.testing.assert_equal(raised(peak, np.arange(5.0))[0](x), peak(x))
    z = np.arange(len(x)) * 1j + 2
    with np.errstate(all="ignore"):
        expected = spiral(z, x)
    np.testing.assert_equal(raised(spiral, np.ones(5, complex), np.arange(5.0))[0](z, x)[1], expected[1])


def smoothed(x, y, mode="plain"):
    level = 0.0
    for i in range(len(x)):
        level += 0.25 * (x[i] - level)
        y[i] = level if mode == "plain" else -level


def test_the_header_names_a_loop_that_stays_scalar_and_a_fixed_argument_is_checked():
    text = as_written(smoothed, lab.call(np.linspace(1, 2, 9), np.zeros(9))).baseline.source("numpy")
    run = python_function(text, "smoothed")
    assert "had to stay scalar" in header_of(text)
    with pytest.raises(ValueError, match="made for mode='plain'"):
        run(np.ones(3), np.zeros(3), mode="other")
    with pytest.raises(IndexError):
        run(np.ones(3), np.zeros(2))


def damped(x, scale=2.0):
    # The mean is taken off first.
    return _centred(x) * DRAG * scale


def _centred(x):
    return x - np.mean(x)


def test_the_baseline_of_numpy_code_is_the_users_own_text(tmp_path):
    x = np.linspace(1, 2, 9) ** 2
    study = as_written(damped, lab.call(x))
    text = study.baseline.source("numpy")
    assert inspect.getsource(damped) in text
    assert_same_bits(python_function(text, "damped")(x, 3.0), damped(x, 3.0))
    # A saved study has no text, and prints its kernel.
    study.save(tmp_path / "damped.study")
    text = lab.read_study(tmp_path / "damped.study").baseline.source("numpy")
    assert "# The mean is taken off first." in text
    np.testing.assert_allclose(python_function(text, "damped")(x), damped(x), rtol=1e-13)


def horner(coefficients, x):
    total = 0.0
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


@pytest.mark.slow
def test_a_kernel_with_a_small_array_takes_arrays_of_points():
    study = as_written(horner, {"coefficients": lab.uniform(0, 1, shape=4), "x": (0, 1)})
    run = python_function(study.baseline.source("numpy"), "horner")
    x = np.linspace(0, 1, 5)
    assert_same_bits(run([1, 2, 3], x), np.polyval([1, 2, 3], x))
    assert_same_bits(run([[1, 2], [3, 4]], 2.0), [4, 10])


def variance(x):
    return np.mean(x * x) - np.mean(x) ** 2


@pytest.mark.slow
def test_accurate_sums_stay_accurate_without_a_scalar_loop():
    x = np.random.default_rng(0).normal(1e4, 1, 3000)
    study = explore(variance, lab.call(x))
    mean = sum(map(Fraction, x)) / len(x)
    exact = float(sum((Fraction(each) - mean) ** 2 for each in x) / len(x))
    rows = study.candidates.index[study.candidates.name.str.contains("less their mean, ")]
    assert len(rows) > 1
    for choice in [study.most_accurate(), *(study.apply([row]) for row in rows)]:
        with warnings.catch_warnings(action="error"):
            text = choice.source("numpy")
        assert not re.search(r"^ +(for|while) ", text, re.MULTILINE)
        assert python_function(text, "variance")(x) == pytest.approx(exact, rel=1e-15, abs=0)
