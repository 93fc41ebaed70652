"""Every function and operator that the Python front end accepts, held to CPython and NumPy at special values."""

import ast
import builtins
import itertools
import math
import warnings

import numpy as np
import pytest
from support import python_function

import poseidon_lab as lab
from poseidon_lab.frontends.python import library
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.interpreter.operators import BINARY_OPERATORS, COMPARISON_OPERATORS
from poseidon_lab.reference.exact import Reference
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points

PREFIXES = {"math": "math.", "numpy": "np.", "builtins": ""}
MODULES = {"math": math, "numpy": np, "builtins": builtins}
SIZES = [0.0, 1e-320, 1e-42, 0.3, 0.5, 1.0, 2.0, 2.5, 4.0, 750.0, 1e17, 3e38, 1.7e308, math.inf]
FLOATS = [math.nan, *SIZES, *(-size for size in SIZES)]
INTEGERS = [0, 1, -1, 2, -3, 7, 20, 200, -160, 1100, -1100, -2090, 2**31 + 5, 2**53 + 1]
# An operand's annotation, its values, and what the original is called with.
OPERANDS = {
    "d": ("float", FLOATS, float),
    "f": ("np.float32", FLOATS, np.float32),
    "i": ("int", INTEGERS, int),
}
# The routines of CPython, NumPy and the C library differ by this many ULPs at most.
ROUNDING_ULPS = 8
# NumPy's choice between two zeros depends on the processor, and its documentation leaves it open.
EITHER_ZERO = ("np.maximum", "np.minimum", "np.fmax", "np.fmin", "np.clip")


def accepted_calls():
    """The front end is asked about every name, so a new entry of its tables is walked without being listed."""
    for own, module in MODULES.items():
        for name, value in sorted(vars(module).items()):
            if not callable(value) or getattr(value, "__name__", "") != name:
                continue
            for count in (1, 2, 3):
                if library.scalar_handler(Builtin(own, name), count):
                    yield f"{PREFIXES[own]}{name}({', '.join('abc'[:count])})"


def operators():
    a, b = ast.Name("a"), ast.Name("b")
    yield from (ast.unparse(ast.BinOp(a, op(), b)) for op in BINARY_OPERATORS)
    yield from (ast.unparse(ast.Compare(a, [op()], [b])) for op in COMPARISON_OPERATORS)
    yield from [
        "-a",
        "+a",
        "not a",
        "a and b",
        "a or b",
        "max(a, b)",
        "min(a, b)",
        "max([a, b])",
        "min([a, b])",
    ]
    yield from ["a << 3", "a >> 3", "a % 2.0", "a % -2", "a // 2", "a // -0.5", "a ** 2", "a ** -1"]
    yield from ["math.ldexp(a, 1100)", "math.ldexp(a, -1080)", "np.ldexp(a, 130)", "math.ldexp(a, 3)"]
    yield from [
        "-round(a)",
        "math.floor(a) * -1",
        "math.ceil(a) % -2",
        "math.copysign(1, a - math.floor(a))",
        "np.clip(a, 0, 1)",
    ]


EXPRESSIONS = [*accepted_calls(), *operators()]


def signatures(expression):
    count = len(
        {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)} & set("abc")
    )
    mixed = ["di", "id", "fi"] if count == 2 else []
    return [letter * count for letter in OPERANDS] + mixed


def python_results(function, signature, expression):
    """The points at which Python raises nothing and gives real numbers, and those numbers."""
    step = 3 if len(signature) == 3 else 1
    columns = [[OPERANDS[letter][2](v) for v in OPERANDS[letter][1]] for letter in signature]
    for point in list(itertools.product(*columns))[::step]:
        is_power = any(word in expression for word in ("pow", "**", "<<", "factorial"))
        if is_power and isinstance(point[-1], int) and abs(point[-1]) > 20:
            continue  # Python would compute millions of digits.
        if expression.startswith("np.power") and point[1] == 0.5 and point[0] in (0, -math.inf):
            continue  # NumPy takes a square root or calls pow, by its version and the exponent's shape.
        if expression.startswith("math.lgamma") and point[0] == -2.5:
            continue  # CPython's own routine loses six bits next to this root.
        try:
            result = function(*point)
            yield point, [float(part) for part in (result if isinstance(result, tuple) else [result])], result
        except (ArithmeticError, ValueError, TypeError):
            continue


def agrees(got, expected, dtype, either_zero):
    if math.isnan(got) or math.isnan(expected):
        return math.isnan(got) and math.isnan(expected)
    if got == expected:
        return either_zero or math.copysign(1, got) == math.copysign(1, expected)
    if expected == 0 or math.isinf(expected):
        return False
    return abs(got - expected) <= ROUNDING_ULPS * float(np.spacing(dtype(abs(expected) / 2))) * 2


def differences(expression, signature):
    arguments = ", ".join(f"{name}: {OPERANDS[letter][0]}" for name, letter in zip("abc", signature))
    text = f"import math\nimport numpy as np\ndef kernel({arguments}):\n    return {expression}\n"
    rows = list(python_results(python_function(text, "kernel"), signature, expression))
    if not rows:
        return
    try:
        body = lab.kernel(text).body
    except lab.LabError as error:
        assert "shift must be by a constant" in str(error)
        return
    baseline = CompiledKernel(CpuProgram(body, optimize=False), {})
    for (point, expected, result), got in zip(rows, baseline_results(baseline, rows)):
        first = result[0] if isinstance(result, tuple) else result
        if got is None:
            continue
        # An integer is rounded to binary32 if it is chosen from beside a binary32 number.
        is_rounded = isinstance(first, int) and got[0].dtype == np.float32
        dtype = np.float32 if is_rounded or isinstance(first, np.float32) else np.float64
        either_zero = expression.startswith(EITHER_ZERO) and point.count(0) > 1
        if not all(agrees(float(g), e, dtype, either_zero) for g, e in zip(got, expected, strict=True)):
            yield f"{point}: {got}, not {expected}"
        elif isinstance(first, np.floating) and got[0].dtype != dtype:
            yield f"{point}: {got[0].dtype}, not {dtype.__name__}"


def baseline_results(baseline, rows):
    """None for a point at which an integer overflows, which is an error in a kernel."""
    try:
        results = baseline(*(np.array(column) for column in zip(*(row[0] for row in rows))))
    except lab.LabError as error:
        assert any(word in str(error) for word in ("overflow", "too large", "by zero")), error
        half = len(rows) // 2
        return (
            baseline_results(baseline, rows[:half]) + baseline_results(baseline, rows[half:])
            if half
            else [None]
        )
    return list(zip(*results)) if isinstance(results, tuple) else list(zip(results))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_special_values_give_what_python_gives(expression):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = {own: list(differences(expression, own))[:3] for own in signatures(expression)}
    assert not {own: lines for own, lines in found.items() if lines}


@pytest.mark.parametrize(
    "expression", ["a - math.floor(a)", "math.exp(a - round(a / 0.7) * 0.7)", "a // 2 + a"]
)
def test_a_range_reduction_is_not_divided_by_a_test_for_zero(expression):
    body = lab.kernel(f"def kernel(a):\n    return {expression}\n").body
    assert "eq" not in [instr.op for instr in body.instructions()]


def test_every_entry_of_the_tables_is_walked():
    walked = {expression.partition("(")[0] for expression in EXPRESSIONS}
    listed = {PREFIXES[own] + name for own, names in library._TABLE.items() for name in names}
    # SciPy's ufuncs share their routines with math's functions, and math has fma only from Python 3.13.
    assert listed - walked <= {"np.erf", "np.erfc", "np.gamma", "np.gammaln", "math.fma"}
    bare = {name.rpartition(".")[2] for name in walked}
    assert {
        *library._FORMULAS,
        *library._FLOAT_CASTS,
        *library._OPERATOR_UFUNCS,
        "int",
        "int64",
        "int32",
    } <= bare


@pytest.mark.parametrize(
    "expression",
    [
        *["a % b", "a // b", "(a / 3) % b", "(a / 3) // b", "math.ceil(a / 3) * b", "np.clip(a, b, 2.0)"],
        *[
            "np.logaddexp(a, b)",
            "np.logaddexp(math.sin(a), math.sin(a))",
            "math.ldexp(a * 2.0**-1000, 1100)",
            "math.ldexp(a, round(b) * 200)",
        ],
    ],
)
def test_the_exact_value_is_what_python_gives_to_within_rounding(expression):
    text = f"import math\nimport numpy as np\ndef kernel(a, b):\n    return {expression}\n"
    a, b = (own.ravel() for own in np.meshgrid([0.0, -0.0, -4.0, 0.7, -0.7, 6.5], [2.0, -2.0, 0.75, -5.25]))
    exact = Reference(lab.kernel(text).body).certify(Points(len(a), {"a": a, "b": b}))
    expected = list(map(python_function(text, "kernel"), a.tolist(), b.tolist()))
    np.testing.assert_allclose(exact.values[:, 0], expected, rtol=1e-14)
