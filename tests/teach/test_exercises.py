"""Each lesson's check, on right and wrong answers. A wrong answer's row has a part of the hint that it gets."""

import functools
import re
import textwrap

import nbformat
import pytest
from support import ROOT, explore

import poseidon_lab as lab

# Some answers draw a warning from the study, which is not what is tested here.
pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")

RIGHT = None
IMPORTS = "import decimal, fractions, math, mpmath\nimport numpy as np\nimport poseidon_lab as lab\n"
# The variable that each check reads, and for a function, its arguments.
NAMES = {2: "versine", 4: "my_total", 5: "potential", 7: "step", 9: "product"}
ARGUMENTS = {2: "x", 4: "x", 5: "r", 7: "v, dt, a, b, c, d", 9: "x, y"}
LESSONS = range(1, 10)


def verdicts(**changed):
    ill = "ill-conditioned problem"
    return repr({"a": "unstable formula", "b": ill, "c": "accurate", "d": ill} | changed)


def loop(step, start="np.float32(0)", result="s", terms="x"):
    return f"s = {start}\nlost = {start}\nfor t in {terms}:\n    {step}\nreturn {result}"


KAHAN = "y = t + lost; r = s + y; lost = y - (r - s); s = r"
NEUMAIER = "r = s + t; lost += (s - r) + t if math.fabs(s) >= math.fabs(t) else (t - r) + s; s = r"
TWO_SUM = "r = s + t; z = r - s; lost += (s - (r - z)) + (t - z); s = r"
PAIRWISE = """
partial = np.zeros(20, np.float32)
for i in range(len(x)):
    s, level, rest = x[i], 0, i
    while rest % 2 == 1:
        s += partial[level]
        partial[level] = 0
        level, rest = level + 1, rest // 2
    partial[level] = s
s = np.float32(0)
for level in range(20):
    s += partial[level]
return s
"""
WIDE_IF_LONG = """
if len(x) > 100:
    wide = np.float64(0)
    for t in x:
        wide += t
    return np.float32(wide)
return sum(x)
"""
NARROW = "1000 * np.exp(-4 * np.float32(r))"
WIDE = "1000 * np.exp(-4 * r)"
SCHEME = "tcec-dispatch wmma m16n16k16 f16/f32"


def scaled(factor, scheme=SCHEME):
    return f"s = {factor}\nreturn s * lab.teach.emulated_product(x / s, y, {scheme!r})"


# The value of `answer`, for the lessons that ask for one.
VALUES = {
    1: [
        ("16_777_217.0", RIGHT),
        ("np.int64(2**24 + 1)", RIGHT),
        ("2**24", "binary32 holds 16,777,216"),
        ("2**23 + 1", "binary32 holds"),
        ("2**24 + 2", "binary32 holds"),
        ("2**24 + 3", "a smaller one too"),
        ("2**53 + 1", "a smaller one too"),
        ("10**5000", "a smaller one too"),
        ("0", "positive integer"),
        ("-(2**24) - 1", "positive integer"),
        ("2**24 + 0.5", "positive integer"),
        ("'16777217'", "positive integer, not '16777217'"),
    ],
    3: [
        (verdicts(a=" Unstable formula"), RIGHT),
        (verdicts(a="ill-conditioned problem"), "in case a"),
        (verdicts(b="accurate"), "in case b"),
        (verdicts(b="unstable formula"), "in case b"),
        (verdicts(c="ill-conditioned problem"), "in case c"),
        (verdicts(d="accurate"), "in case d"),
        (verdicts(d="ill-conditioned"), "case d needs one of"),
        (verdicts(c=["accurate"]), "case c needs one of"),
        ("{'a': 'unstable formula'}", "no verdict for 'b'"),
        (f"list({verdicts()}.values())", "is a dict"),
    ],
    6: [
        ("study.pick(max_ulp=9e6)", RIGHT),
        ("study.apply(study.pick(max_ulp=1e7).rows)", RIGHT),
        ("study.baseline", "worst point"),
        ("study.frontier[0]", "worst point"),
        ("study.pick(tau=1e7 * 2**-52)", "worst point"),
        ("study.pick(tau=1e-11)", "would do"),
        ("study.pick(max_ulp=1e4)", "would do"),
        ("study.most_accurate()", "would do"),
        ("study.add_rewrite('1 / 6 - x * x / 120')", "worst point"),
        ("explore(lambda x: x + 1, {'x': (1, 2)}, enable_rewrites=False).baseline", "another study"),
        ("study.frontier", "one choice"),
        ("study.pick(max_ulp=1e7).jit()", "one choice"),
        ("study.pick", "one choice"),
    ],
    8: [
        ("levels.pick(tau=1e-10, exportable=True).apply_rewrites", RIGHT),
        ("levels.apply(levels.candidates.nsmallest(1, 'measured_error')).apply_rewrites + ' '", RIGHT),
        ("levels.apply(levels.candidates.nlargest(1, 'measured_error')).apply_rewrites", "more operations"),
        ("levels.pick(tau=1e-10)", "is a string"),
        ("3", "is a string"),
        ("'3'", "no string for this kernel"),
        ("'PT0_999'", "no string for this kernel"),
        ("'PT7_0'", "no string for this kernel"),
        ("'R0_0'", "no string for this kernel"),
        ("'All FP64(50%) + FP32(50%)'", "no string for this kernel"),
        ("'.'", "names a folder"),
    ],
}

# The function's body, for the lessons that ask for a function.
BODIES = {
    2: [
        ("return math.sin(x) ** 2 / (1 + math.cos(x))", RIGHT),
        ("return np.tan(x / 2) * np.sin(x)", RIGHT),
        ("return sum((-1) ** (k + 1) * x ** (2 * k) / math.factorial(2 * k) for k in range(1, 11))", RIGHT),
        ("if x > 0.9:\n    return 1 - math.cos(x)\nreturn 2 * math.sin(x / 2) ** 2", RIGHT),
        ("return 0.0", "but 1 - cos(x) is"),
        ("return math.nan", "but 1 - cos(x) is"),
        ("return math.sin(x / 2) ** 2", "but 1 - cos(x) is"),
        ("return x * x / 2", "but 1 - cos(x) is"),
        ("return x * x / 2 if x < 1e-4 else 1 - math.cos(x)", "ULPs off"),
        ("return 2 * math.sin(x / 2) ** 2 if x > 1e-8 else math.nan", "inf ULPs off"),
        ("return 1 - math.sqrt(1 - math.sin(x) ** 2)", "ULPs off"),
        ("return 2 * np.sin(np.float32(x) / 2) ** 2", "ULPs off"),
        ("with mpmath.workdps(60):\n    return float(1 - mpmath.cos(x))", "More digits"),
        ("return float(1 - np.cos(np.longdouble(x)))", "More digits"),
        ("return float(fractions.Fraction(1) - fractions.Fraction(math.cos(x)))", "More digits"),
    ],
    4: [
        (loop(KAHAN, start="0.0"), RIGHT),
        (loop(KAHAN, start="0", result="float(s)"), RIGHT),
        (loop(NEUMAIER, result="s + lost"), RIGHT),
        (loop(TWO_SUM, result="s + lost"), RIGHT),
        (loop(TWO_SUM), "ULPs off"),
        (loop(KAHAN.replace("t + lost", "t - lost")), "ULPs off"),
        (loop(KAHAN.replace("y - (r - s)", "(s + y) - r")), "ULPs off"),
        (loop(KAHAN.replace("t + lost", "abs(t) + lost")), "their sum is -2"),
        (loop(KAHAN, terms="x[1:]"), "their sum is 31"),
        (loop("s += t", start="np.float64(0)", result="np.float32(s)"), "in binary64"),
        (loop("s += float(t)", start="0.0"), "in binary64"),
        (WIDE_IF_LONG, "in binary64"),
        (PAIRWISE, "one large term"),
        ("return np.float32(2000)", "their sum is 31"),
        ("return len(x) * x[0]", "their sum is 31"),
        ("return sum(x)", "ULPs off"),
        ("return np.sum(x)", "Write the loop yourself"),
        ("return x.sum(dtype=np.float64)", "Write the loop yourself"),
        ("return math.fsum(x)", "Write the loop yourself"),
        ("return np.float32(math.fsum(x))", "Write the loop yourself"),
        ("return x[len(x)]", "stops before it has a result"),
        (
            "s, i = np.float32(0), 0\nwhile i < len(x):\n    s += x[i]\nreturn s",
            "stops before it has a result",
        ),
        ("x[0] += x[1]\nreturn x[0]", "change no argument"),
    ],
    5: [
        (f"return float({NARROW}) - 30 / r**6", RIGHT),
        (f"return {NARROW} - 30 / np.float64(r) ** 6", RIGHT),
        ("return 1000 * np.float64(np.exp(np.float32(-4 * r))) - 30 * r ** -6", RIGHT),
        ("return np.float64(1000 * np.float32(math.e) ** (-4 * np.float32(r))) - 30 / (r * r) ** 3", RIGHT),
        (f"return {WIDE} - 30 / r**6", "neither term"),
        (f"return np.float64(np.float32({WIDE})) - 30 / r**6", "neither term"),
        ("return 1000 * math.exp(-4 * np.float32(r)) - 30 / r**6", "neither term"),
        (f"return {WIDE} - 30 / r**6 + np.float64(0 * {NARROW})", "neither term"),
        (f"unused = {NARROW}\nreturn {WIDE} - 30 / r**6", "neither term"),
        (f"return {WIDE} - np.float64(30 / np.float32(r) ** 6)", "Which term"),
        (f"return {NARROW} - np.float32(30 / r**6)", "rounded to binary32"),
        ("return -30 / r**6", "Keep both terms"),
        (f"return np.float64({NARROW}) + 30 / r**6", "Keep both terms"),
        ("return 0.0", "Keep both terms"),
        ("return math.nan", "Keep both terms"),
        ("return float(1000 * mpmath.exp(-4 * r)) - 30 / r**6", "cannot use this function"),
    ],
    7: [
        ("return v + lab.strict(a * d - b * c) * dt", RIGHT),
        ("return v - dt * lab.strict(c * b - d * a)", RIGHT),
        ("return v + dt * (lab.strict(a * d) - lab.strict(b * c))", RIGHT),
        ("p, q = a * d, b * c\nreturn v + dt * lab.strict(p - q)", RIGHT),
        ("return math.fma(dt, lab.strict(a * d - b * c), v)", RIGHT),
        ("return v + dt * lab.strict(a * b - c * d)", "no longer computes"),
        ("return v - dt * lab.strict(a * d - b * c)", "no longer computes"),
        ("return v + lab.strict(a * d - b * c)", "no longer computes"),
        ("return lab.strict(a * d - b * c)", "no longer computes"),
        ("return v", "no longer computes"),
        ("return v + dt * np.float64(np.float32(lab.strict(a * d - b * c)))", "no longer computes"),
        ("t = lab.strict(a * d - b * c)\nreturn v if abs(t) < 1e-15 else v + dt * t", "no longer computes"),
        ("return v + dt * (lab.strict(a * d) - b * c)", "parallel vectors change v"),
        ("return v + dt * (a * d - lab.strict(b * c))", "parallel vectors change v"),
        ("return v + dt * (lab.strict(a * d) + -(b * c))", "parallel vectors change v"),
        ("return v + dt * (lab.strict(a) * lab.strict(d) - b * c)", "parallel vectors change v"),
        ("return v + dt * lab.strict(math.fma(a, d, -(b * c)))", "parallel vectors change v"),
        ("return v + dt * lab.strict(a * d) - dt * lab.strict(b * c)", "parallel vectors change v"),
        ("unused = lab.strict(a * b - c * d)\nreturn v + dt * (a * d - b * c)", "parallel vectors change v"),
        ("return v if a * d == b * c else v + dt * (a * d - b * c)", "protects no operation"),
        ("return lab.strict(v + dt * (a * d - b * c))", "strict too"),
        ("return v + lab.strict(dt * (a * d - b * c))", "strict too"),
        ("return v + dt * np.linalg.det([[a, b], [c, d]])", "cannot use this function"),
    ],
    9: [
        (scaled("256"), RIGHT),
        (scaled("2**32"), RIGHT),
        (scaled("2.0 ** np.frexp(np.abs(x).max(axis=1, keepdims=True))[1]"), RIGHT),
        (f"x /= 4096\ny *= 4\nreturn 1024 * lab.teach.emulated_product(x, y, {SCHEME!r})", RIGHT),
        (scaled("16"), "overflows"),
        (scaled("2.0**45"), "underflow"),
        (scaled("1e7"), "only a float's exponent"),
        (scaled("np.abs(x).max()"), "only a float's exponent"),
        (f"return lab.teach.emulated_product(x / 1024, y, {SCHEME!r})", "scaled back"),
        (scaled("1024", "wmma m16n16k16 f16/f32"), "by the scheme"),
        (scaled("1024", "tcec n=2 wmma m16n16k16 f16/f32"), "roundings are not those"),
        (scaled("1", "direct-dispatch cublas f32/f32"), "roundings are not those"),
        (scaled("1", "native-dgemm cublas f64/f64"), "something else did the work"),
        (scaled("1024", "tcec"), "raises LabError"),
        ("return x @ y", "something else did the work"),
        (f"return x @ y + 0 * lab.teach.emulated_product(x / 1024, y, {SCHEME!r})", "something else did"),
        ("return x.astype(np.float32) @ y.astype(np.float32)", "roundings are not those"),
        ("return x @ y * (1 + 5e-7)", "roundings are not those"),
        ("return big @ b", "its own x and y"),
        ("return np.zeros((16, 16))", "the error is 1.0e+00"),
        ("return y @ x", "has the shape (16, 16)"),
        ("return x * y", "raises ValueError"),
    ],
}

# No lesson takes these, and none may raise on them.
STRAY_VALUES = [
    "None",
    "...",
    "True",
    "math.nan",
    "math.inf",
    "1j",
    "'text'",
    "[]",
    "{}",
    "np.ones(3)",
    "np.sum",
]
STRAY_VALUES += ["math.fsum", "float", "lambda: 0", "lambda *all: 0"]
STRAY_BODIES = [
    "pass",
    "...",
    "return",
    "return None",
    "return 'text'",
    "return 1, 2",
    "return True",
    "return 1j",
]
STRAY_BODIES += ["return {first}", "return undefined", "return 1 / 0", "raise NotImplementedError", "yield 1"]
STRAY_BODIES += [
    "print({first})",
    "return {name}({arguments})",
    "import math\nreturn math.pi",
    "return 1e308",
]


@functools.cache
def cells(lesson):
    (path,) = (ROOT / "notebooks").glob(f"{lesson:02}_*.ipynb")
    return nbformat.read(path, 4).cells


def cell_tagged(lesson, tag):
    (cell,) = (cell for cell in cells(lesson) if tag in cell.metadata.get("tags", ()))
    return cell.source


def first_code(lesson):
    return next(cell.source for cell in cells(lesson) if cell.cell_type == "code")


def assignment(lesson, value):
    return f"{NAMES.get(lesson, 'answer')} = {value}"


def definition(lesson, body):
    return f"def {NAMES[lesson]}({ARGUMENTS[lesson]}):\n{textwrap.indent(body, '    ')}"


def rows(table):
    return [
        pytest.param(lesson, text, hint, id=f"lesson{lesson}-{position}")
        for lesson in table
        for position, (text, hint) in enumerate(table[lesson])
    ]


# What the cells above each exercise define, where an answer may use it. The studies take the tests' cost model.
SETTINGS = {
    6: first_code(6).replace("lab.explore(", "explore("),
    8: """
def signal_level(t):
    return math.sqrt(1 + t * t) + 1e-5 * math.exp(-t) * math.sin(t)

levels = explore(signal_level, {"t": (0.1, 3)}, enable_rewrites=False)
""",
    9: """
rng = np.random.default_rng(0)
a, b = rng.uniform(-1, 1, (16, 1024)), rng.uniform(-1, 1, (1024, 16))
big = 1e7 * a
""",
}


@pytest.fixture(scope="module")
def run_cell(tmp_path_factory):
    """The lab reads a function's source, so each cell gets a file."""

    def run(source, variables):
        path = tmp_path_factory.mktemp("cell") / "cell.py"
        path.write_text(IMPORTS + source)
        code = compile(path.read_text(), str(path), "exec")
        variables = dict(variables)
        exec(code, variables)
        return variables

    return run


@pytest.fixture(scope="module")
def setting(run_cell):
    return functools.cache(
        lambda lesson: run_cell(SETTINGS.get(lesson, ""), {"__name__": "lesson", "explore": explore})
    )


@pytest.fixture
def verdict(run_cell, setting, capsys):
    """What a lesson's own check cell prints after `source` has run."""

    def judge(lesson, source):
        variables = run_cell(source, setting(lesson))
        capsys.readouterr()
        exec(cell_tagged(lesson, "check"), variables)
        return capsys.readouterr().out

    return judge


def assert_verdict(printed, hint):
    if hint is RIGHT:
        assert printed.startswith("Right: ")
    else:
        assert printed.startswith("Not yet: ")
        assert hint in printed


@pytest.mark.parametrize("lesson", LESSONS)
def test_the_starter_is_refused_and_the_solution_passes(lesson, verdict):
    assert verdict(lesson, cell_tagged(lesson, "exercise")).startswith("Not yet: ")
    (solution,) = re.findall(r"```python\n(.*?)```", cell_tagged(lesson, "solution"), re.DOTALL)
    assert verdict(lesson, solution).startswith("Right: ")


@pytest.mark.parametrize(("lesson", "value", "hint"), rows(VALUES))
def test_a_value_is_judged(lesson, value, hint, verdict):
    assert_verdict(verdict(lesson, assignment(lesson, value)), hint)


@pytest.mark.parametrize(("lesson", "body", "hint"), rows(BODIES))
def test_a_function_is_judged(lesson, body, hint, verdict):
    assert_verdict(verdict(lesson, definition(lesson, body)), hint)


@pytest.mark.parametrize("lesson", LESSONS)
def test_an_answer_of_the_wrong_type_gets_a_hint(lesson, verdict):
    for value in STRAY_VALUES:
        assert verdict(lesson, assignment(lesson, value)).startswith("Not yet: "), value


@pytest.mark.parametrize("lesson", BODIES)
def test_a_function_that_is_unfinished_or_broken_gets_a_hint(lesson, verdict):
    arguments = ARGUMENTS[lesson]
    for template in STRAY_BODIES:
        body = template.format(name=NAMES[lesson], arguments=arguments, first=arguments.split(",")[0])
        assert "Not yet: " in verdict(lesson, definition(lesson, body)), body


@pytest.mark.parametrize(
    "source",
    [
        "versine = lambda angle: 2 * math.sin(angle / 2) ** 2",
        "@lab.kernel\ndef versine(x):\n    return 2 * math.sin(x / 2) ** 2",
        "def versine(x, half=0.5):\n    return 2 * math.sin(half * x) ** 2",
        "def square(y):\n    return y * y\ndef versine(x):\n    return 2 * square(math.sin(x / 2))",
    ],
)
def test_a_function_may_be_written_in_any_form(source, verdict):
    assert verdict(2, source).startswith("Right: ")


def test_no_point_of_the_frontier_answers_lesson_6(setting, verdict):
    points = len(setting(6)["study"].frontier)
    assert points > 3
    for position in range(points):
        assert verdict(6, f"answer = study.frontier[{position}]").startswith("Not yet: ")


def test_lesson_8_refuses_a_rewrite(verdict):
    source = """
levels = explore(signal_level, {"t": (0.1, 3)}, enable_rewrites=False)
rewrite = levels.add_rewrite("hypot(1, t) + 1e-5 * exp(-t) * sin(t)")
answer = rewrite.apply_rewrites
"""
    assert "holds a rewrite" in verdict(8, source)


def test_a_check_needs_a_lesson_and_its_study(capsys):
    with pytest.raises(lab.LabError, match="from 1 to 9"):
        lab.teach.check(10, 1)
    lab.teach.check(6, None)
    assert "needs the lesson's study" in capsys.readouterr().out
