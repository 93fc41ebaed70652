import numpy as np
import pandas as pd
import pytest
from support import compiled

import poseidon_lab as lab
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda.program import CudaProgram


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


def square_and_add(x, y):
    return x * x + y


def dot(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def test_a_result_is_masked_wherever_an_argument_is():
    f = compiled(square_and_add)
    x = np.ma.masked_values([1.0, -999.0, 3.0], -999.0)
    column = np.ma.masked_array([[1], [2]], [[True], [False]])
    for a, b in [(x, 1), (x, column), (np.arange(3.0), x), (x[:0], 1), (np.ma.array([1.0]), 2), (x, x[1])]:
        assert f(a, b).tolist() == square_and_add(a, b).tolist()
    assert f(y=1, x=x, threads=2).filled().tolist() == [2, -999, 10]
    assert f(np.ma.masked, 1) is np.ma.masked
    first, second = compiled(lambda x, y: (x + y, y))(x, 1)
    first[0] = np.ma.masked
    assert second.tolist() == [1, None, 1]
    assert x.tolist() == [1, None, 3]


def test_a_mask_is_kept_on_a_gpu(xp):
    f = CompiledKernel(CudaProgram(lab.kernel(square_and_add).body), {})
    x = np.ma.masked_equal([1.0, -1.0, 3.0], -1)
    assert f(x, 1).tolist() == [2, None, 10]
    assert f(x, xp.asarray(np.arange(3.0)), out=np.ma.empty(3)).tolist() == [1, None, 11]


def test_a_hidden_value_is_never_run():
    def pick(table, i: int):
        return table[i - 1] / 2

    f = compiled(pick)
    assert f([2.0, 4.0], np.ma.masked_equal([1, 99, 2], 99)).tolist() == [1, None, 2]
    assert f([2.0, 4.0], np.ma.masked_invalid([np.nan, 2.0])).tolist() == [None, 2]
    assert f([2.0, 4.0], np.ma.masked_equal([99, 99], 99)).tolist() == [None, None]


def test_a_masked_element_masks_its_point():
    def double(a):
        for i in range(len(a)):
            a[i] *= 2

    rows = np.ma.masked_equal([[1.0, 2.0], [3.0, -1.0], [5.0, 6.0]], -1)
    assert compiled(dot)(rows, [1, 1]).tolist() == [3, None, 11]
    assert compiled(double)(rows).tolist() == [[2, 4], [None, None], [10, 12]]


def test_out_takes_the_mask():
    f = compiled(square_and_add)
    x = np.ma.masked_equal([1.0, -1.0, 3.0], -1)
    out = np.ma.masked_array(np.zeros(3), [True, False, False])
    assert f(x, 1, out=out) is out
    assert out.tolist() == [2, None, 10]
    assert f(np.ones(3), np.ones(3), out=out).tolist() == [2, 2, 2]
    with pytest.raises(lab.LabError, match="out= needs a masked array"):
        f(x, 1, out=np.zeros(3))
    assert f(x, 1, out=x).tolist() == [2, None, 10]


SERIES = pd.Series([1.0, 2.0, 3.0], ["c", "a", "b"])
FRAME = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], ["r", "q"], ["b", "a"])
LEVELS = pd.MultiIndex.from_tuples([("b", 1), ("a", 2), ("a", 1)], names=["k", "n"])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (SERIES, SERIES * 10),
        (SERIES, SERIES[::-1] * 10),
        (SERIES, pd.Series([10, 20], ["b", "z"])),
        (SERIES, SERIES[:1]),
        (SERIES, SERIES[:0]),
        (SERIES, np.arange(3)),
        (pd.Series([1.0, 2.0, 4.0])[1:], pd.Series([1.0, 2.0, 4.0])[:-1]),
        (SERIES.set_axis([1, 1, 0]), SERIES.set_axis([1, 1, 0])),
        (SERIES.set_axis(LEVELS), SERIES.set_axis(LEVELS[::-1])),
        (SERIES.set_axis(LEVELS), pd.Series([10.0, 20.0], pd.Index(["a", "b"], name="k"))),
        (pd.Series([1, None, 3], dtype="Int64"), pd.Series([None, 2.5, 1], [2, 0, 1], "Float64")),
        (pd.Series([1.0, pd.NA], dtype=object), 1),
        (FRAME, FRAME.iloc[::-1, ::-1] * 10),
        (FRAME, FRAME.iloc[:1].convert_dtypes()),
        (FRAME, SERIES),
    ],
)
def test_labels_are_aligned_as_in_pandas(x, y):
    got = compiled(square_and_add)(x, y)
    assert type(got) is np.ndarray
    np.testing.assert_array_equal(got, square_and_add(x, y).to_numpy(float, na_value=np.nan), strict=True)


def test_the_elements_of_arrays_are_aligned():
    f = compiled(dot)
    assert f(SERIES, SERIES[::-1]) == 14
    assert f(FRAME, SERIES[["a", "b"]]).tolist() == (FRAME @ SERIES[["a", "b"]]).tolist()
    with pytest.raises(lab.LabError, match="different labels"):
        f(SERIES[1:], SERIES[:-1])
    line = compiled(lambda c, x: c[0] + c[1] * x)
    assert line(pd.Series([1.0, 2.0]), SERIES).tolist() == [3, 5, 7]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((SERIES, SERIES[::-1], np.arange(3)), "n has none to align it by"),
        ((SERIES, SERIES.set_axis(["a", "a", "b"]), 1), "y has 'a' more than once"),
        ((SERIES, 1, pd.Series([1], ["a"])), "n is an integer in the kernel, but has a missing value"),
        ((SERIES.set_axis(LEVELS), SERIES, 1), "cannot be aligned"),
        ((pd.Series(["a", None]), 1, 1), "x must"),
    ],
)
def test_labels_that_cannot_be_aligned(args, message):
    def kernel(x, y, n: int):
        return x + y * n

    with pytest.raises(lab.LabError, match=message):
        compiled(kernel)(*args)
