"""The array reading of an elementwise function, held to NumPy. A kernel's lines are joined by bars."""

import pickle

import numpy as np
import pytest
from support import assert_same_bits, python_function

import poseidon_lab as lab
from poseidon_lab.frontends.python import read_on_columns
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.types import F32
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

PRELUDE = """
import numpy as np
TABLE = np.array([1.0, 2.0, 3.0])
def scale(a, k):
    if k > 1:
        a *= 3
        return a
    a *= 2
    return a
def step(g, x):
    return (g * g - x) / (2 * g + 5)
"""
COLUMNS = frozenset("xy")
X, Y = np.array([0.3, 1.7, -0.0, 2.5]), np.array([0.1, -2.2, 0.7, 1.3], np.float32)


def source(lines):
    body = "".join(f"    {line}\n" for line in lines.split(" | "))
    return f"{PRELUDE}def kernel(x, y: np.float32, n: int):\n{body}"


def baseline(kernel):
    return CompiledKernel(CpuProgram(kernel.body, optimize=False), {})


@pytest.mark.parametrize(
    "lines",
    [
        "z = x | z *= 2 | return x + z",
        "z = x | z = z * 2 | return x + z",
        "z = +x | z *= 2 | w = x.copy() | w += 1 | v = np.array(x) | v -= 1 | return x, z, w, v",
        "z = np.asarray(x) | z *= 2 | w = np.asarray(x, dtype=np.float32) | w += 1 | return x, w",
        "z = np.float64(x) | z *= 2 | return x",
        "t = (x, [x, x * 2]) | x += 1 | t[1][1] *= 3 | return t[0], t[1][0], t[1][1]",
        "return x + scale(x, n), x",
        "f = lambda: scale(x, n) | f() | return x",
        "g = x | for _ in range(n): g -= step(g, x) | return g, x",
        "g = x * 1 | for _ in range(n): |     old = g |     g -= step(g, x) |     x += old | return g, x",
        "g = x | for _ in range(n + 1): |     old = g |     g = g - step(g, x) |     g *= 2 | return g, old, x",
        "z = x | i = 0 | while True: |     z += 1 |     i += 1 |     if i > n: break | return x",
        "z = x | if n > 1: z += 1 | return x",
        "for v in (x, y): v += 0.1 | return x, y",
        "total = 0 | for i in range(n + 1): total += x * i | return total, x",
        "s = 0.0 | for _ in range(n + 1): |     for _ in range(n): s = s + 1 |     s += x | return s",
        "total = 0.0 | first = total | total += x | total += x | return total + first, x",
        "k = n | j = k | k += 1 | return x * j",
        "ks = (x, 2 * x, x * x) | return sum(ks[i] for i in range(n + 1))",
        "y += x | return y",
        "z = y * 2 | z /= x + 3 | return z * 0.1",
        "return x * ((x > 0) + (x > 1)), x * ((x > 0) * (y > 0)), (x > 0) + (x > 1) + 1",
        "m = x > 2 | k = m | m += y > 0 | return k * x, sum([x > 0, x > 1])",
        "m = np.isfinite(x) | return (m + True) * x, (abs(m) + m) * x, np.add(m, m) * x",
        "z = np.where(x > 1, x, y) | z += 1 | return z, x, x**0.5, TABLE[(x > 1) * 2]",
    ],
)
def test_the_array_reading_is_what_numpy_computes(lines):
    text = source(lines)
    compiled = baseline(read_on_columns(lab.kernel(text, name="kernel"), COLUMNS))
    for n in range(3):
        assert_same_bits(compiled(X, Y, n), python_function(text, "kernel")(X.copy(), Y.copy(), n))


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("z = x if n else x * 2 | z += 1 | return x", "depends on the path"),
        ("z = x * 2 | for _ in range(n): |     z += 1 |     z = x | return x", "depends on the path"),
        (
            "a, b = +x, +x | for _ in range(n): |     a += 1 |     x = x + b |     a = b = +x | return x",
            "path",
        ),
        ("z = (x, x * 2)[n] | z += 1 | return x", "depends on the path"),
        ("u = [x, x] | u[0] = x * 2 | return u", "whole arrays"),
        ("m = x > 0 | m += x | return m", "cannot write"),
        ("return x if x > 0 else y", "whole array"),
    ],
)
def test_what_the_array_reading_cannot_represent_is_refused(lines, reason):
    kernel = lab.kernel(source(lines), name="kernel")
    with pytest.raises(lab.LabError, match=reason):
        read_on_columns(kernel, COLUMNS)


def test_the_reading_survives_pickling_and_specializing_and_is_not_the_default():
    kernel = lab.kernel(source("z = x | z *= 2 | return x + z"), name="kernel")
    again = pickle.loads(pickle.dumps(read_on_columns(kernel, COLUMNS)))
    assert baseline(again.specialized({"x": ArgumentType(F32)}))(1, 0, 0) == 4
    assert baseline(read_on_columns(kernel, frozenset("y")))(1, 0, 0) == 3
    assert baseline(kernel)(1, 0, 0) == 3
