"""Lists, arrays, scopes and the order of evaluation, held to CPython. A kernel's lines are joined by bars."""

import math

import numpy as np
import pytest
from support import assert_same_bits, python_function

import poseidon_lab as lab
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

PRELUDE = """
import math
import numpy as np
WEIGHTS = [1.0, 2.0, 3.0]
FLAGS = np.array([True, False, True])
BYTES = np.array([200, 100, 3], np.uint8)
HALVES = np.array([0.1, 0.2], np.float16)
HUGE = np.array([2**63 + 1, 1], np.uint64)
TENTHS = np.array([0.1, 0.2, 0.3])
def bump(u):
    u[0] += 1
    return u[0]
def push(u, value):
    u += [value]
def blank(n):
    return [0.0] * n
"""
POINTS = [(0.3, 1), (-1.7, 0), (2.6, 2)]


def source(lines, arguments="x, n: int"):
    body = "".join(f"    {line}\n" for line in lines.split(" | "))
    return f"{PRELUDE}def kernel({arguments}):\n{body}"


def both(text):
    body = lab.kernel(text, name="kernel").body
    return CompiledKernel(CpuProgram(body, optimize=False), {}), python_function(text, "kernel")


def flat(value):
    if isinstance(value, tuple | list | np.ndarray) and getattr(value, "ndim", 1):
        return [number for part in value for number in flat(part)]
    return [float(value)]


COPIES = [
    "u = [x, 2 * x] | old = u[:] | u[0] = 7.0 | return old, u",
    "u = [x, 2 * x] | new = u[::-1] | new[0] = 7.0 | return new, u",
    "u = [x, 2 * x, 1.0] | u[2] = 5.0 | old = u[n:] | u[2] = 7.0 | return sum(old), old[-1]",
    "u = [x, 2 * x, 1.0] | u[2] = 5.0 | new = u[n:] | new[0] = 7.0 | return sum(new), u",
    "u = [x, 1.0, 2.0] | for i, v in enumerate(u[:-1]): u[i + 1] += v | return u",
    "u = [x, 1.0, 2.0] | for _ in range(3): |     old = u[:] |     for i in range(3): u[i] += old[i - 1] | return u",
    "u = [x, 1.0] | a, b, c = list(u), u.copy(), tuple(u) | u[0] = 7.0 | a[1] = 3.0 | return a, b, c, u",
    "m = [[x, 1.0], [2.0, 3.0]] | a = np.asarray(m[:]) | m[0][0] = 9.0 | return a, sum(WEIGHTS[:n])",
    "u = [x, 1.0] | a = u + [] | b = 1 * u | u[0] = 7.0 | return a, b, u",
    "u = WEIGHTS[:] | v = WEIGHTS.copy() | u[n] = x | v[0] = x | return u, v, WEIGHTS",
    "m = [[x, 1.0], [2.0, 3.0]] | c = m[:] | r = m[0][:] | m[0][0] = 7.0 | return c, r",
    "a = np.array([x, 1.0]) | v, c, d, s = a[:], np.array(a), a.copy(), np.asarray(a) | a[0] = 7 | return v, c, d, s",
    "a = np.array([x, 1.0, 2.0]) | v = a[1:] | v[0] = 7.0 | return a",
    "u = [x, 1.0] | u[1] = 2.0 | a = np.asarray(u) | a[0] = 7.0 | return a, u",
    "u = [x, 1.0] | u[1] = 2.0 | a = np.asarray(u[:]) | u[0] = 7.0 | return a, u",
]
ALIASES = [
    "u = [x, 2.0] | v = u | v[0] = 1.0 | return u",
    "u = [x, 2.0] | return bump(u), u",
    "u, v = blank(2), blank(2) | u[0] = x | return u, v",
    "u = [x] | v = u | t = (u, 1.0) | u += [2.0] | return v, t",
    "u = [x] | v = u | u = u + [2.0] | return v, u",
    "u = [x] | v = u | u *= 2 | return v",
    "u = (x,) | v = u | u += (2.0,) | return v, u",
    "u = [x] | push(u, 3.0) | return u",
    "u = [x] | v = u | u += [2.0] | v[0] *= 2 | return u",
    "u = [x] | if n: u += [1.0] | else: u += [2.0] | return u",
    "u = [x, 1.0] | for _ in range(n): |     u += [u[0] + u[1]] |     u = u[1:] | return u",
    "m = [[0.0] * 2] * 2 | m[0][0] = x | return m",
    "m = [[0.0] * 3] * 3 | m[n][1] += x | m[1][n] += 1 | return m",
    "m = [[0.0] * 3 for _ in range(3)] | m[n][1] += x | return m",
    "a, b = [x, 1.0], [2.0, 3.0] | m = [a, b, a] | m[n][0] += 1 | return a, b, m",
    "m = [[x, 1.0], [2.0, 3.0]] | for row in m: row[0] += 1 | return m",
    "m = [np.zeros(2) for _ in range(3)] | m[n][1] = x | return m",
    "a = np.zeros(2) | m = [a, a] | m[0][1] = x | return a, m",
    "y = np.asarray(x, dtype=np.float32) | z = y | y += np.float64(0.1) | return z",
    "m = [[x], [1.0]] | row = m[0] | row += [2.0] | return m",
]
ORDER = [
    "u = [x, 1.0, 2.0] | s = 0.0 | for v in u: |     u[2] = 9.0 |     s += v | return s",
    "u = [x, 1.0, 2.0] | s = 0.0 | for v in reversed(u): |     u[0] = 9.0 |     s += v | return s",
    "u = [x, 1.0] | return [v + bump(u) for v in reversed(u)]",
    "c, u = [0], [x, 1.0, 2.0] | u[bump(c)] += 5 | return u, c",
    "u = [x, 1.0] | u[0] += bump(u) | return u",
    "u = [x, 1.0, 2.0] | i = 0 | u[i] += (i := 2) | return u",
    "c = [0] | m = ((1.0, 2.0, 3.0), (4.0, 5.0, x)) | return m[c[0]][bump(c)]",
    "u = [x, 1.0, 2.0] | u[0], u[n] = u[n], u[0] | i = 0 | i, u[i] = 1, 5.0 | return u",
    "k = x | def f(a=k): return a | k = 7.0 | return f()",
    "fs = [lambda t, i=i: t * i for i in range(3)] | return [f(x) for f in fs]",
    "i = 9 | fs = [lambda t: t * i for i in range(3)] | return [f(x) for f in fs], i",
    "i = 9 | f = lambda: i | return sum(f() * x for i in range(n)), [f() for i in range(2)]",
    "def f(v, seen=[0.0]): |     seen[0] += v |     return seen[0] | return f(x), f(x)",
    "s = 0.0 | t = sum((s := s + x) for _ in range(n)) | u = [(s := s + 1) for _ in range(2)] | return s, t, u",
    "total = x | return sum(total * i for i in range(n + 1))",
    "g = (x * i for i in range(3)) | return sum(g)",
    "u = [math.nan, x] | return max(u), min(u), max(u[::-1]), max(v for v in u if v != 0)",
    "a = np.array([math.nan, x]) | return max(a), min(a), max(a[::-1])",
    "return WEIGHTS[max(i for i in range(n + 1))], -max([0, -n])",
]
KINDS = [
    "u = [0, 0] | u[0] = n | return WEIGHTS[u[0]], -u[1]",
    "s = [n + 12345] | for _ in range(5): s[0] = (s[0] * 1103515245 + 12345) % 2**31 | return s",
    "s = [n + 12345, 0.0] | for _ in range(5): |     s[0] = (s[0] * 1103515245 + 1) % 2**31 |     s[1] += x | return s",
    "u = [2**53 + 1, 0] | u[1] = u[0] - 2**53 | return u[1]",
    "f = [1] * 24 | for i in range(1, 24): f[i] = f[i - 1] * 1024 | return f[23] * x",
    "u = [0, 0] | for i in range(2): u[i] += x | return u",
    "u = [False, True] | u[0] = x > 0 | return u[0] + u[1], u[0] & u[1]",
    "u = [np.float32(x), np.float32(1)] | u[1] = x | return u[0] * u[0], u[1]",
    "u = [0.0, 0.0] | u[0] = np.float32(x) | return u[0] * 0.1",
    "a = np.array([math.floor(x), 1]) | a[1] = x | return a, np.array(BYTES)[n] * x, 2**64 % 7, n % 2**64",
    "return FLAGS[0] + FLAGS[n], FLAGS[0] * FLAGS[n], FLAGS[n] + 1, sum(FLAGS)",
    "return (np.sin(x) > 0) + (np.cos(x) > 0), (x > 0) + (x > -1)",
    "return BYTES[1] + BYTES[2], BYTES[n] * x, int(BYTES[0]) + int(BYTES[1]), float(HALVES[0]) * x",
    "a = np.array([1, 2]) | a[0] = x | return a, a[1] * np.float32(x) * 0.1",
    "a = np.array([np.float32(x), np.float32(0.1)]) | a[1] = x | return a[0] * a[1]",
    "a = np.array([np.float32(x), 0.1]) | return a[0] * a[1]",
    "a = np.array([x > 0, False]) | a[1] = x | return a, a[0] + a[1]",
    "return np.asarray(x, dtype=np.float32) * 0.1, np.array(x, 'f4'), np.asarray(x, int), np.asarray(x, None)",
    "return np.array([x, 0.1], dtype=np.float32), np.array([x, 1.5], int), np.asarray((x, 0.1), np.float32)",
    "a, b, c = np.zeros(1, 'f4'), np.ones(1, dtype=int), np.empty(1, bool) | a[0] = b[0] = c[0] = x | return a, b, c",
    "return np.asarray(TENTHS, dtype=np.float32)[n], np.asarray(TENTHS[1:], np.float32)[0]",
    "a = np.array([x, 0.1]) | b = np.asarray(a, dtype=np.float32) | a[0] = 7.0 | return b",
    "return math.copysign(1.0, x * 0 % 2.0), math.ceil(-0.1 * abs(x)) * 1.0, math.atan2(round(x / 9), -1)",
]


@pytest.mark.parametrize("lines", COPIES + ALIASES + ORDER + KINDS)
def test_the_baseline_is_what_python_computes(lines):
    baseline, original = both(source(lines))
    for point in POINTS:
        got, expected = flat(baseline(*point)), flat(original(*point))
        assert len(got) == len(expected)
        assert_same_bits(got, expected)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("u, w = [x], [1.0] | v = u if n else w | v += [2.0] | return u", "changed in place"),
        ("u = [x] | v = u | for _ in range(n): |     u += [1.0] |     u = u[1:] | return v", "extended"),
        ("u = [x] | for v in u: |     if len(u) < 3: u += [v] | return u", "while a loop runs"),
        ("u = [x] | u[0] = 1.0 | u += [x] | return u", "cannot change its length"),
        ("u = WEIGHTS | u += [x] | return u", "outside the kernel"),
        ("u = WEIGHTS | u[0] = x | return u", "cannot be written"),
        ("z = zip((x, 1.0), (2.0, 3.0)) | return sum(a for a, _ in z), sum(b for _, b in z)", "used up"),
        ("g = (x * i for i in range(3)) | x = 2.0 | return sum(g)", "changes before"),
        ("u = [x, 1.0] | g = (v for v in u) | u[0] = 2.0 | return sum(g)", "changes before"),
        ("u = [x] | u += TENTHS | return u", "only by a list"),
        (
            "def g(k): |     f = lambda: k |     if n: return f |     k = x |     return f | return g(2)()",
            "return",
        ),
        ("return HALVES[0] * HALVES[1] * x", "float16"),
        ("return np.sqrt(BYTES[n])", "float16"),
        ("return HUGE[n] * x", r"2\*\*63"),
        ("return BYTES[0] + BYTES[n]", "uint8 overflows"),
        ("return np.int32(2**30) * (n + 1)", "int32 overflows"),
        ("return (n * 2**64 + 1) % 10", "exact remainder"),
        ("return np.asarray(x, dtype=np.float16)", "dtype"),
    ],
)
def test_what_cannot_be_read_rightly_is_an_error(lines, reason):
    with pytest.raises(lab.LabError, match=reason):
        both(source(lines))[0](0.3, 1)


MADE = "p, q = np.zeros(len(a)), np.zeros((len(a), 2)) | p[0] = a[0] | q[1, 1] = -a[1] | "


@pytest.mark.parametrize(
    "lines",
    [
        MADE + "return q, p",
        MADE + "if a[0] > 0: return q, p | p[1] = 1.0 | return q, p",
        MADE + "return p.copy(), q, p",
        "b = np.array(a, dtype=np.float32) | c = a.copy() | c[0] = 1.0 | return c, b",
        "b = np.asarray(a, dtype=np.float32) | return b[0] * b[1], max(a), min(a)",
        "return (a[1] > 0) + (a[2] > 0), np.asarray(a, float)[1]",
    ],
)
@pytest.mark.parametrize("first", [0.1, -0.1, math.nan])
def test_kernels_on_arrays_return_what_numpy_does_in_its_order(lines, first):
    baseline, original = both(source(lines, "a"))
    a = np.array([first, 0.2, 0.3])
    for got, expected in zip(baseline(a), original(a.copy()), strict=True):
        assert np.shape(got) == np.shape(expected)
        assert_same_bits(got, expected)


def test_numbers_come_first_then_written_arguments_then_made_arrays():
    baseline, _ = both(source(MADE + "a[0] = 5.0 | return q, a, p, a[1]", "a"))
    assert [np.shape(part) for part in baseline(np.ones(3))] == [(), (3,), (3, 2), (3,)]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (MADE + "return p, q, p", "returned twice"),
        (MADE + "if a[0] > 0: return q, p | return p, q", "on every path"),
        (MADE + "return p, q[0]", "must be returned"),
        ("b = np.asarray(a, dtype=np.float32) | a[0] = 1.0 | return b[0]", "another dtype"),
    ],
)
def test_arrays_that_cannot_come_back_as_written_are_refused(lines, reason):
    with pytest.raises(lab.LabError, match=reason):
        both(source(lines, "a"))


def test_a_strict_zip_checks_the_lengths():
    def dot(a, b):
        return sum(x * y for x, y in zip(a, b, strict=True))

    compiled = lab.disassemble(dot).jit()
    assert compiled(np.ones(3), np.ones(3)) == 3
    with pytest.raises(lab.LabError, match="the lengths in zip"):
        compiled(np.ones(3), np.ones(2))


def test_an_extent_that_is_a_float_and_an_empty_subscript_are_refused():
    def fractional(x):
        return np.zeros(2.5)[0] + x

    with pytest.raises(lab.LabError, match="an extent must be an integer"):
        lab.kernel(fractional)
    with pytest.raises(lab.LabError, match="a subscript needs an index"):
        lab.kernel(lambda a: a[()])
