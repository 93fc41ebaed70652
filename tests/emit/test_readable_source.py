"""Printed source reads as a person would write it, and keeps the user's own words."""

import itertools
import math
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from printed_languages import assert_a_choice_agrees, assert_all_languages_agree, scoring_calls
from support import as_written, assert_same_bits, c_code, compiled, explore, loaded, python_function

import poseidon_lab as lab
from poseidon_lab.emit import PRINTERS, source
from poseidon_lab.emit.tidying.preparing import Background
from poseidon_lab.emit.wrapping import WIDTH
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.commentary import Commentary, SourceComment
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64
from poseidon_lab.study.shipping.background import background_for

GRAVITY = 9.80665
NEEDS_CTYPES_IN_BINARY64 = ("lgamma", "tgamma")


def squared_length(a, b):
    # Pythagoras.
    square = a * a + b * b
    return square


def fall(x, E, steps=2.0):
    """Return the "distance" fallen."""
    total = 0.0
    # Odd steps only.
    for i in range(1, 9, 2):
        total += GRAVITY * squared_length(x, i) / E  # in metres
    if total > 1e6:
        # It has landed.
        total = 1e6
    return total * math.pi * steps


def softmax(z):
    """Normalise each row."""
    # This may overflow.
    e = np.exp(z)
    return e / e.sum(axis=1, keepdims=True)


def lines_of(text):
    return [line.strip() for line in text.splitlines()]


def assert_in_order(text, *wanted):
    lines = lines_of(text)
    assert any(lines[start : start + len(wanted)] == list(wanted) for start in range(len(lines))), text


def printed(lines, language):
    text = "def f(x, m: int, n: int):\n" + "".join(f"    {line}\n" for line in lines)
    return source(lab.kernel(text).body, language, "test")


@pytest.fixture(scope="module")
def falling():
    return as_written(fall, {"x": (1, 2), "E": (1, 2)})


def test_python_keeps_the_users_words(falling):
    text = falling.baseline.source("python", guard=False)
    assert_in_order(text, "def fall(x, E, steps=2.0):", '"""Return the "distance" fallen."""')
    assert_in_order(text, "# Odd steps only.", "for i in range(1, 9, 2):")
    assert_in_order(text, "# in metres", "total += GRAVITY * square / E")
    assert_in_order(text, "if total > 1000000.0:", "# It has landed.")
    assert "# Pythagoras." in text
    assert "return total * PI * steps" in text
    assert python_function(text, "fall")(1.5, E=1.25) == fall(1.5, 1.25)


def test_c_keeps_the_users_words(falling):
    text = falling.baseline.source("c")
    assert_in_order(
        text, '// Return the "distance" fallen.', "double fall(double x, double E, double steps) {"
    )
    assert_in_order(text, "// Odd steps only.", "for (long long i = 1; i < 9; i += 2) {")
    assert "const double GRAVITY = 9.80665;" in text


@pytest.mark.parametrize("language", PRINTERS)
def test_every_language_has_the_header(falling, language):
    text = falling.baseline.source(language)
    assert "From poseidon-lab: mean relative error" in text.partition("\n")[0]
    assert "Ranges: x uniform in [1, 2]; E uniform in [1, 2]; steps = 2." in text
    assert "Derivation: It is the kernel as written." in text
    assert '"distance" fallen' in text


def test_comments_survive_saving_and_pickling(falling, tmp_path):
    rows = as_written(softmax, lab.call(np.linspace(0, 1, 6).reshape(2, 3)))
    assert_in_order(
        rows.baseline.source("python"),
        "# This may overflow.",
        "e = np.zeros(np.maximum(z_len0 * z_len1, 0), np.float64)",
    )
    for study in (falling, rows):
        study.save(tmp_path / "saved.study")
        for again in (lab.read_study(tmp_path / "saved.study"), pickle.loads(pickle.dumps(study))):
            assert again.baseline.source("python") == study.baseline.source("python")


C_FILE = """\
#define DECAY 0.8125
/* Sums a decaying
 * series. */
double series(double x, long n) {
    double sum = 0;
    // One term a pass.
    for (long i = 0; i < n; i++) sum += x / (i + 1.0);
    double t = 1;
    while (t > x) { t *= DECAY; sum += t; }
    return sum;
}
"""


def test_clangs_rotated_loops_have_their_tests_first(tmp_path):
    study = as_written(loaded(tmp_path, C_FILE, flags="-fno-unroll-loops"), {"x": (0.01, 2), "n": 5})
    text = source(study.kernel.body, "c", "test", background_for(study._state, ()))
    assert_in_order(text, "// Sums a decaying", "// series.", "double series(double x, long long n) {")
    assert "for (long long i = 0; i < n; i++) {" in text
    assert "// One term a pass." in text
    assert_in_order(text, "while (t > x) {", "t *= DECAY;")
    calls = [{"x": x, "n": n} for x in (0.1, 3.0) for n in (-1, 0, 1, 4)]
    assert assert_all_languages_agree(study.kernel.body, calls, tmp_path)


@pytest.mark.slow
def test_a_c_loop_that_counts_down_is_a_for_loop(tmp_path):
    text = "double f(const double *x, int n) { double s = 0;"
    text += "for (int i = n - 1; i >= 0; i--) s = s / 3 + x[i]; return s; }"
    function = loaded(tmp_path, text, flags="-fno-unroll-loops").body
    assert "while" not in source(function, "c", "test")
    assert assert_all_languages_agree(
        function, [{"x": [1.0, 2.0, 5.0], "n": n} for n in range(-1, 4)], tmp_path
    )


def test_a_file_that_was_edited_gives_no_stray_comments(tmp_path):
    study = as_written(loaded(tmp_path, C_FILE), {"x": (0.01, 2), "n": 5})
    (tmp_path / "kernel.c").write_text("// Something else.\nint other;\n" * 6)
    assert "Something else" not in study.baseline.source("python")


@pytest.mark.parametrize(
    "bounds", ["n", "m, n", "1, n - 1", "m, n, 3", "n - 1, -1, -1", "n, m, -2", "2 * m, n + 1", "5, 0, -1"]
)
def test_a_range_is_printed_as_it_was_written(bounds):
    lines = [f"for i in range({bounds}):", "    x = x * 0.5 + i", "return x"]
    text = printed(lines, "python")
    assert f"for i in range({bounds}):" in text
    original = python_function("def f(x, m, n):\n" + "".join(f"    {line}\n" for line in lines), "f")
    again = python_function(text, "f")
    for m, n in itertools.product(range(-3, 5), repeat=2):
        assert again(1.0, m, n) == original(1.0, m, n)


ORDINARY_LOOPS = {
    "a search": [
        "found = -1",
        "for i in range(n):",
        "    if x * i > 3:",
        "        found = i",
        "        break",
        "return x * found",
    ],
    "a loop with an else": [
        "for i in range(n):",
        "    x /= 2",
        "    if x < 0.1:",
        "        break",
        "else:",
        "    x = math.sqrt(x)",
        "return x * 3",
    ],
    "a guarded division": ["while m != 0 and n // m > 1:", "    m += 1", "    x *= 2", "return x"],
    "a test of its own": ["while math.sqrt(x * x + 1) > 1.5:", "    x /= 2", "return x"],
    "either of two": ["if m > 0 or n // (m - 1) < -1:", "    x += 1", "else:", "    x *= 3", "return x * x"],
}


@pytest.mark.parametrize("name", ORDINARY_LOOPS)
def test_ordinary_code_needs_no_flag_and_no_endless_loop(name):
    lines = ORDINARY_LOOPS[name]
    assert not re.search(r"skip|while \(1\)|\bt\d", printed(lines, "c"))
    original = python_function(
        "import math\ndef f(x, m, n):\n" + "".join(f"    {line}\n" for line in lines), "f"
    )
    again = python_function(printed(lines, "python"), "f")
    for m, n in itertools.product(range(-2, 4), range(0, 9, 2)):
        assert again(2.5, m, n) == original(2.5, m, n)


def test_a_new_value_does_not_inherit_the_name_of_one_that_is_gone():
    function = lab.kernel("def f(x):\n    y = x + 1\n    unused = x * 2\n    return y").body
    builder = Builder.extending(replace(function, names={**function.names, function.next_id: "unused"}))
    assert builder.value(F64).id not in builder.names


@pytest.mark.slow
def test_a_compensated_sum_has_helpers_and_a_marked_fall_back(tmp_path):
    study = explore(*lab.gallery.example("dot"), enable_pt=False)
    choice = study.apply([study.candidates.query("kind == 'compensated'").index[0]])
    text = choice.source("c")
    assert "two_sum_error(total, product, next_total)" in text
    assert "two_product_error(x_i, y_i, product)" in text
    assert re.search(r"if \(isfinite\(result\)\) \{\n.*\n.*\n *// Fall-back", text)
    assert "ctypes" not in choice.source("python")
    assert_a_choice_agrees(choice, scoring_calls(study, 5), tmp_path)


@pytest.mark.slow
def test_fitted_functions_are_helpers_with_named_constants(tmp_path):
    study = explore(
        lambda x, y: math.exp(x) / y,
        {"x": (-20, 20), "y": (1, 2)},
        enable_rewrites=False,
        enable_approximations=True,
    )
    rows = study.candidates[study.candidates.kind == "approximation"].index
    for row in (rows[0], rows[-1]):
        choice = study.apply([row])
        code = c_code(choice)
        assert all(word in code for word in ("fitted_exp(", "coefficients[", "LN_2", "X_", "reduced")), code
        for language in ("python", "c", "cuda"):
            assert max(map(len, choice.source(language).splitlines())) <= WIDTH + 3
        assert_a_choice_agrees(choice, scoring_calls(study, 20), tmp_path)


@pytest.mark.parametrize("precision", ["binary64", "binary32"])
def test_python_gives_the_librarys_bits_for_every_operator(precision):
    """One kernel has them all, since each compilation takes time."""
    rows = [row for row in OPERATORS.values() if not row.symbol]
    calls = " ".join(f"({row.name} {' '.join('abc'[: row.arity])})" for row in rows)
    core = f"(FPCore f (a b c) :precision {precision} (array {calls}))"
    function = lab.kernel(core).body
    text = source(function, "python", "test")
    through_ctypes = set(re.findall(r'libm\("(\w+)"', text))
    if precision == "binary64":
        assert through_ctypes == set(NEEDS_CTYPES_IN_BINARY64)
    else:
        assert through_ctypes.isdisjoint(["fmaf", "sqrtf", "hypotf", "fmodf", "roundf", "remainderf"])

    real = function.results[0].dtype.type
    info = np.finfo(real)
    special = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.0, 800.0, -800.0, np.inf, -np.inf, np.nan]
    special += [np.nextafter(real(0.5), real(0)), info.max, -info.max, info.smallest_subnormal, info.tiny]
    rng = np.random.default_rng(0)
    ordinary = (rng.normal(size=(3, 300)) * 10.0 ** rng.integers(-2, 3, (3, 300))).astype(real)
    # An addend that cancels the product shows whether an fma rounds only once.
    ordinary[2, :100] = -ordinary[0, :100] * ordinary[1, :100]
    points = np.hstack([ordinary, rng.choice(np.array(special, real), (3, 600))])
    in_python = python_function(text, "f")
    got = np.array([in_python(*point) for point in points.T]).T
    for row, ours, expected in zip(rows, got, compiled(core)(*points)):
        # IEEE 754 leaves open which of two zeros is the larger.
        is_open = (points[0] == 0) & (points[1] == 0) & (row.name in ("fmax", "fmin"))
        assert_same_bits(ours[~is_open], expected[~is_open])


def test_a_binary32_fma_is_not_rounded_twice():
    text = source(lab.kernel("(FPCore f (a b c) :precision binary32 (fma a b c))").body, "python", "test")
    # The exact sum lies just above a tie in binary32, and rounds to that tie in binary64.
    assert python_function(text, "f")(1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80) == 1 + 2.0**-11 + 2.0**-23


@pytest.mark.parametrize("text", ['*/ """ \\', "??/\nexit(1)", 'ends in a quote"', "a\rb\0c \\n \u2028 é"])
def test_the_users_words_stay_text(text, tmp_path):
    function = lab.kernel("def f(x):\n    y = x * 1.0625\n    return y + y").body
    places = tuple(instr.location for instr in function.instructions())
    background = Background(Commentary(text, (SourceComment((text,), places),), {text: 1.0625}))

    def print_in(language):
        return source(function, language, text, background)

    assert len(assert_all_languages_agree(function, [{"x": 2.0}], tmp_path, print_in)) == len(PRINTERS)
    docstring = python_function(print_in("python"), "f").__doc__
    assert lines_of(docstring.strip()) == lines_of(text)


def test_the_users_names_hide_no_helper(tmp_path):
    text = (
        "import math\n"
        "def gamma(exp, PI, range, isfinite, θ):\n"
        "    free = math.exp(exp) * math.pi + PI\n"
        "    return free * range + isfinite - θ"
    )
    function = lab.kernel(text).body
    call = {"exp": 0.5, "PI": 3.0, "range": 2.0, "isfinite": 1.0, "θ": 0.25}
    assert len(assert_all_languages_agree(function, [call], tmp_path)) == len(PRINTERS)
    assert "def gamma(exp, PI, range_, isfinite, θ):" in source(function, "python", "test")


@pytest.mark.parametrize(
    ("coefficients", "is_log1p"),
    [
        ([(-1) ** k / (k + 1) for k in range(12)], True),
        ([(-1) ** k / math.factorial(k + 1) for k in range(12)], False),
    ],
    ids=["log1p(x)", "1 - exp(-x)"],
)
def test_a_polynomial_is_named_only_after_the_function_that_it_approximates(coefficients, is_log1p):
    horner = repr(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        horner = f"(fma {horner} x {coefficient!r})"
    kernel = lab.kernel(f"(FPCore series (x) (* x {horner}))")
    assert ("log1p_near_zero" in source(kernel.body, "c", "")) == is_log1p
