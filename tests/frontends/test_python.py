import math
import math as m
import pickle
from math import sqrt as square_root

import numpy as np
import numpy as xp
import pytest
from support import assert_same_bits, compiled, three_results

import poseidon_lab as lab

GRAVITY = 9.81
COEFFICIENTS = (1.0, -0.5, 0.25)
TABLE = np.array([2.0, 3.0, 5.0])


def helper(a, scale=2.0):
    if a < 0:
        return -a * scale
    return a + GRAVITY


def aliases(x, y):
    return m.exp(x) + square_root(abs(y)) + xp.sqrt(x * x) + math.pi * math.erfc(y) + np.fmax(x, y)


def branches(x, y):
    if x > 1 and y > 0:
        return x * y
    elif -1 < x <= 0 or not y:
        z = x - y
    else:
        z = x / 3 if y > x else min(x, y, 0.25)
    return z


def loops(x, y):
    total, n = 0.0, 0
    while True:
        n += 1
        if n % 3 == 0:
            continue
        total += x / n
        if n > 10 + abs(y):
            break
    for i in range(10, 0, -3):
        x, y = y, x + i // 2
    return total + x - y


def tuples_and_calls(x, y):
    a, (b, c) = x, (helper(y), helper(x, scale=y))
    value = 0.0
    for i, coefficient in enumerate(COEFFICIENTS):
        value = value * a + coefficient * TABLE[i]
    return value, b, sum(t * t for t in (a, c))


def powers_and_remainders(x, y):
    return x**2 + abs(y) ** 0.5 + x % 0.7 + y // 0.3 + math.floor(x) + 2**-2


def local_array(x, y):
    work = np.zeros(3)
    for i in range(len(work)):
        work[i] = x * i + y
    work[-1] += work[0]
    return work[1] * work[2]


def closure():
    scale = 0.125
    return lambda x, y: x * scale + y


@pytest.mark.parametrize(
    "function", [aliases, branches, loops, tuples_and_calls, powers_and_remainders, local_array, closure()]
)
def test_the_baseline_equals_python_bit_for_bit(function):
    x, y = np.random.default_rng(0).uniform(-3, 3, (2, 300))
    expected = np.array([function(a, b) for a, b in zip(x.tolist(), y.tolist())])
    assert_same_bits(np.transpose(compiled(function)(x, y)), expected)


def test_integer_arguments():
    assert compiled(three_results)(0.3, 17) == three_results(0.3, 17)


def test_arrays_are_read_and_written():
    def matvec(a, x, y):
        for i in range(a.shape[0]):
            for j in range(len(x)):
                y[i] += a[i, j] * x[j]

    a, x = np.arange(6.0).reshape(2, 3), np.array([[1.0, 2, 3], [4, 5, 6]])
    np.testing.assert_array_equal(compiled(matvec, y=(2,))(a, x), x @ a.T)


def test_binary32_arguments_compute_as_numpy_does():
    def kernel(x: np.float32, y: np.float32):
        return x * 0.1 + np.sqrt(y) / 3

    x, y = np.random.default_rng(0).random((2, 100), np.float32)
    got = compiled(kernel)(x, y)
    assert got.dtype == np.float32
    assert_same_bits(got, kernel(x, y))


def test_kernels_follow_ieee_754_and_not_pythons_exceptions():
    assert_same_bits(
        compiled(lambda x: (1 / x, math.sqrt(x - 1), math.log(x)))(0.0), [np.inf, np.nan, -np.inf]
    )


def test_a_decorated_kernel_can_be_called_and_pickled():
    @lab.kernel
    def double(x):
        return 2 * x

    assert double(4) == compiled(pickle.loads(pickle.dumps(double)))(4) == 8


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("return {x: 1}", "not supported"),
        ("return np.fft.fft(x)", "fft"),
        ("return missing + x", "missing"),
        ("return f(x - 1)", "recursi"),
        ("return x + 1j", "complex"),
        ("return open(x)", "open"),
    ],
)
def test_what_is_not_supported_is_refused_with_its_line(line, reason):
    with pytest.raises(lab.LabError, match=f"(?s)line 3.*{reason}") as caught:
        compiled(f"def f(x):\n    x = x + 1\n    {line}\n")
    assert line in str(caught.value)


def test_a_file_is_read_as_editors_save_it(tmp_path):
    path = tmp_path / "my kernel.py"
    path.write_bytes(
        "\ufeffdef g(x):\r\n\treturn x + 1\r\n\r\ndef f(x):  # é\r\n\treturn g(x) * 2\r\n".encode()
    )
    assert compiled(lab.load(path))(1.0) == 4
    assert compiled(lab.load(path, name="g"))(1.0) == 2
    with pytest.raises(lab.LabError, match="no kernel 'h'"):
        lab.load(path, name="h")
