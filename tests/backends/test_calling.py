import numpy as np
import pytest
from support import compiled

import poseidon_lab as lab
from poseidon_lab.backends.cpu import CpuProgram


def test_arguments_broadcast_like_a_ufunc():
    f, x, y = compiled(lambda x, y: x - 2 * y), np.arange(12.0).reshape(3, 4), np.arange(4)
    for a, b in [(x, y), (x.T, 1), (x[:, ::2], x[::-1, :1]), (1.5, 2), (x[:0], 1), ([1, 2], [3, 4])]:
        np.testing.assert_array_equal(f(a, b), np.subtract(a, np.multiply(2, b)), strict=False)
    assert f(y=1, x=5) == 3


def test_out_may_overlap_an_input():
    x = np.arange(100.0)
    compiled(lambda x: x + 1)(x[:-1], out=x[1:])
    np.testing.assert_array_equal(x, np.arange(100.0))


def test_threads_give_the_same_values():
    f, x = compiled(lambda x: np.sin(x) * x), np.linspace(0, 9, 10_001)
    np.testing.assert_array_equal(f(x, threads=3), f(x))


def test_arithmetic_is_vectorised_and_never_fused():
    module, _ = CpuProgram(lab.kernel(lambda a, b, c: a * b - c).body).native()
    assert " x double>" in str(module.module)
    a = np.full(64, 1 + 2.0**-30)
    assert not compiled(lambda a, b, c: a * b - c)(a, a, a * a).any()


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((1,), {}, r"takes \(x, y\)"),
        (([1, 2], [1, 2, 3]), {}, "do not match"),
        (("a", 1), {}, "real numbers"),
        ((1j, 1), {}, "real numbers"),
        (([1, 2], 1), {"out": np.zeros(3)}, "out="),
        ((1, 1), {"threads": 0}, "threads="),
    ],
)
def test_bad_calls(args, options, message):
    with pytest.raises(lab.LabError, match=message):
        compiled(lambda x, y: x + y)(*args, **options)


def test_compiled_code_checks_its_indices():
    with pytest.raises(lab.LabError, match=r"out of range for a.*i=3"):
        compiled(lambda a, i: a[i])([1.0, 2.0, 3.0], [0, 3])
