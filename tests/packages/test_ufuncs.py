"""The package of an elementwise kernel, whose function is a ufunc."""

import inspect
import math
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from built_packages import explored, packaged
from support import loaded

import poseidon_lab as lab

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

X = np.linspace(0.5, 3, 1003)


def blend(x, weight=0.25):
    r"""Mix \sqrt{x} with a "weight"."""
    if weight > 100:
        raise ValueError("too heavy")
    return math.sqrt(x) + weight * 0.5


@pytest.fixture(scope="module")
def choice():
    return explored(blend, [lab.call(lab.uniform(1, 2), lab.uniform(0, 1))] * 2).baseline


@pytest.fixture(scope="module")
def module(choice, tmp_path_factory):
    return packaged(choice, tmp_path_factory.mktemp("package"))


def expected(x, weight):
    return np.sqrt(x) + weight * 0.5


def test_it_is_a_ufunc_with_the_names_and_defaults_of_the_original(module, monkeypatch):
    ufunc = module.blend
    assert isinstance(ufunc, np.ufunc)
    assert blend.__doc__ in ufunc.__doc__
    assert inspect.signature(ufunc) == inspect.signature(blend)
    assert ufunc(2.0) == ufunc(2, 0.25) == ufunc(weight=0.25, x=2.0) == blend(2.0)
    monkeypatch.setitem(sys.modules, "blend", module)
    assert pickle.loads(pickle.dumps(ufunc)) is ufunc
    with pytest.raises(TypeError, match="missing 1 required"):
        ufunc(weight=1.0)


def test_it_broadcasts_with_the_bits_of_the_jit(module, choice):
    for x, weight in [
        (X, 0.5),
        (X[::-3], X[::3]),
        (X[:, None], X[:7]),
        (X[:0], 1.0),
        ([1, 4], np.float32(2)),
    ]:
        got = module.blend(x, weight)
        assert got.tobytes() == choice.jit()(x, weight).tobytes()
        np.testing.assert_array_equal(got, expected(np.array(x), weight), strict=True)


def test_out_where_and_pandas(module):
    out = np.zeros_like(X)
    assert module.blend(X, weight=1.0, out=out, where=X > 2) is out
    np.testing.assert_array_equal(out, np.where(X > 2, expected(X, 1.0), 0))
    series = pd.Series([1.0, 4.0], ["a", "b"], name="x")
    pd.testing.assert_series_equal(module.blend(series), expected(series, 0.25))


def test_points_that_depend_on_each_other_run_in_order(module):
    running = [X[0]]
    for weight in X[1:]:
        running.append(blend(running[-1], weight))
    assert module.blend.accumulate(X).tolist() == running
    assert module.blend.reduce(X) == running[-1]
    x = X.copy()
    module.blend(x[1:], 1.0, out=x[:-1])
    np.testing.assert_array_equal(x[:-1], expected(X[1:], 1.0))


def test_it_raises_where_the_original_does_and_never_warns(module):
    with np.errstate(all="raise"):
        assert np.isnan(module.blend(np.array([-1.0]), 0.0)).all()
    assert math.isnan(module.blend(math.nan))
    with pytest.raises(module.UnsupportedCall, match="not finite"):
        module.blend(-1.0)
    for call in (lambda: module.blend(X, X * 50), lambda: module.blend.reduce(X * 50)):
        with pytest.raises(module.UnsupportedCall, match="blend cannot serve this call: the kernel stopped"):
            call()
    with pytest.raises(module.UnsupportedCall, match="x is a 1-d array of complex128"):
        module.blend(X + 1j)


def test_threads_and_instruction_sets_are_checked(module):
    assert module.instruction_set() in ("avx512", "avx2", "plain")
    with pytest.raises(ValueError, match="1 or more"):
        module.set_threads(0)
    with pytest.raises(ValueError, match="cannot run"):
        module.use_instruction_set("mmx")


@pytest.mark.slow
def test_a_function_that_tells_ranks_apart_takes_only_the_explored_one(tmp_path):
    def halved(x):
        return x / x.sum(axis=1, keepdims=True) if x.ndim == 2 else x * 0.5

    module = packaged(explored(halved, lab.call(X)).baseline, tmp_path)
    np.testing.assert_array_equal(module.halved(X), halved(X))
    with pytest.raises(module.UnsupportedCall, match="x is a 2-d array"):
        module.halved(X.reshape(17, 59))


@pytest.mark.slow
def test_a_function_that_tells_dtypes_apart_takes_only_the_explored_one(tmp_path):
    def brightness(x):
        return (x / 255 if x.dtype == np.uint8 else x) * 0.5

    module = packaged(explored(brightness, lab.call(X)).baseline, tmp_path)
    assert isinstance(module.brightness, np.ufunc)
    image = X.reshape(17, 59).astype(">f8")
    np.testing.assert_array_equal(module.brightness(image), brightness(image))
    with pytest.raises(module.UnsupportedCall, match="uint8, not of float64"):
        module.brightness(image.astype(np.uint8))


@pytest.mark.slow
def test_complex_numbers_truth_values_and_narrow_integers(tmp_path):
    def mixed(z, flip, count, scale):
        turned = np.where(flip, -z, z) * scale
        return turned, turned.real > count

    z = (X + 2j * X[::-1]).astype(np.complex64)
    args = z, X > 2, np.arange(len(X), dtype=np.int32) % 3, 1.5
    choice = explored(mixed, lab.call(*args)).baseline
    ufunc = packaged(choice, tmp_path).mixed
    assert isinstance(ufunc, np.ufunc)
    for call in (args, (z[::-2], args[1][::2], args[2][::2], -2.0)):
        for got, wanted in zip(ufunc(*call), choice.drop_in()(*call), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.slow
def test_a_c_function_takes_what_its_jit_takes(tmp_path):
    kernel = loaded(tmp_path, "float scaled(float I, long n) { return I * n + 0.1f; }")
    choice = explored(kernel, {"I": (1, 2), "n": 3}).baseline
    module = packaged(choice, tmp_path / "package")
    np.testing.assert_array_equal(module.scaled(X, 5), choice.jit()(X, 5), strict=True)
    assert module.scaled(1.1, n=2) == choice.jit()(1.1, 2)
    with pytest.raises(module.UnsupportedCall, match="n is of type float"):
        module.scaled(X, 2.5)


@pytest.mark.slow
def test_narrow_storage_takes_and_returns_float32(tmp_path):
    study = explored(lambda x: x * x + 1, {"x": (1, 2)}, storage="binary32")
    choice = study.apply(study.candidates[study.candidates.kind == "storage"])
    ufunc = packaged(choice, tmp_path).lambda_
    assert ufunc.types == ["f->f"]
    np.testing.assert_array_equal(ufunc(X), choice.jit()(X), strict=True)
