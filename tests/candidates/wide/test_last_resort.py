"""Studies of kernels that only wide arithmetic cures, from the search to printed source."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support import ROOT_INPUTS, c_library, explore, python_function, root

import poseidon_lab as lab

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
# Without the search for rewrites, a study is quick and has only formats.
WIDE_ONLY = {"two_tier_step": 100, "enable_three_tier": False, "enable_approximations": False}


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    from poseidon_lab.study import kinds

    monkeypatch.setattr(
        kinds, "KINDS", tuple(kind for kind in kinds.KINDS if kind.change.tag in ("widen", "retype"))
    )


def wide_rows(study):
    return study.candidates[study.candidates.kind == "wide"]


def remarks(study, kind):
    return study.remarks.message[study.remarks.kind == kind].tolist()


def muller(a, b, n):
    for _ in range(n):
        a, b = b, 108 - (815 - 1500 / a) / b
    return b


def test_an_unstable_recurrence_gets_the_words_that_its_growth_takes(tmp_path):
    study = explore(muller, lab.call(4.0, 4.25, 20), **WIDE_ONLY)
    assert wide_rows(study).name.tolist()[:2] == [f"all 4 operations in {n} x binary64" for n in (2, 3)]
    exact = float(muller(Fraction(4), Fraction(17, 4), 20))
    best = study.most_accurate()
    assert best.drop_in()(4.0, 4.25, 20) == exact != pytest.approx(muller(4.0, 4.25, 20), rel=0.5)
    assert python_function(best.source("python"), "muller")(4.0, 4.25, 20) == exact
    assert best.trace().ulps == 0
    assert set(best.operations.precision) == {"3 x binary64"}

    # The error is multiplied by 100 / 5 in each pass.
    (remark,) = remarks(study, "unstable recurrence")
    assert remark.startswith("The recurrence in b is unstable") and "too few" not in remark
    assert float(remark.split("about ")[1].split()[0]) == pytest.approx(math.log2(20), abs=0.3)

    study.save(tmp_path / "muller.study")
    assert lab.read_study(tmp_path / "muller.study").most_accurate().jit()(4.0, 4.25, 20) == exact


def test_a_remark_says_so_where_four_words_are_too_few():
    study = explore(muller, lab.call(4.0, 4.25, 80), **WIDE_ONLY)
    (remark,) = remarks(study, "unstable recurrence")
    assert "4 words of binary64, which hold 212 bits, are too few" in remark


def posterior(p, q):
    a = b = 1.0
    for i in range(len(p)):
        a *= p[i]
        b *= q[i]
    if a + b == 0:
        return 0.5
    return a / (a + b)


def test_a_gradual_underflow_is_cured_and_is_not_called_unstable():
    p, q = np.random.default_rng(0).uniform(0, 1e-3, (2, 110))
    study = explore(posterior, lab.call(p, q), **WIDE_ONLY)
    exact = float(1 / (1 + math.prod(map(Fraction, q)) / math.prod(map(Fraction, p))))
    best = study.most_accurate()
    assert python_function(best.source("python"), "posterior")(p, q) == best.drop_in()(p, q) == exact != 0.5
    assert not remarks(study, "unstable recurrence")


def scaled_spread(x, gain):
    total = np.float32(0)
    squares = np.float32(0)
    for each in x:
        total += each
        squares += each * each
    return np.log1p(squares * len(x) - total * total) * np.exp(gain)


def test_a_binary32_kernel_gets_both_formats_and_only_the_slice_that_cancels():
    rng = np.random.default_rng(0)
    calls = [
        lab.call(rng.uniform(300, 301, 16).astype(np.float32), np.float32(rng.random())) for _ in range(60)
    ]
    study = explore(scaled_spread, calls, **WIDE_ONLY)
    names = wide_rows(study).name
    assert names.str.endswith(" in binary64").any() and names.str.endswith(" x binary32").any()
    assert not remarks(study, "unstable recurrence")

    trimmed = study.apply([names.index[~names.str.startswith("all")][0]])
    precision = trimmed.operations.set_index("op").precision
    assert (precision["sub"], precision["exp"]) == ("binary64", "binary32")
    assert study.baseline.bits > 10 and trimmed.bits < 1

    own_format = study.apply([names.index[names.str.endswith(" x binary32")][-1]])
    assert own_format.bits < 1


def test_an_accurate_kernel_is_offered_none():
    def horner(x):
        y = 0.0
        for k in range(1, 9):
            y = y * x + 1 / k
        return y

    assert wide_rows(explore(horner, {"x": (0.0, 0.3)}, **WIDE_ONLY)).empty
    assert wide_rows(explore(root, ROOT_INPUTS, **WIDE_ONLY)).empty


C_SOURCE = """
#include <math.h>
double integral(double a) {
    double y[21];
    y[0] = (exp(a) - 1) / a;
    for (int k = 1; k <= 20; k++) y[k] = (exp(a) - k * y[k - 1]) / a;
    return y[20];
}
"""


@pytest.mark.slow
def test_a_recurrence_in_a_c_array_is_cured_in_printed_c(tmp_path):
    import ctypes

    import mpmath

    (tmp_path / "integral.c").write_text(C_SOURCE)
    study = explore(lab.load(tmp_path / "integral.c"), {"a": (1.0, 2.0)}, **WIDE_ONLY)
    best = study.most_accurate()
    printed = c_library(best.source("c"), tmp_path).integral
    printed.restype = ctypes.c_double
    with mpmath.workprec(100):
        exact = mpmath.quad(lambda x: x**20 * mpmath.exp(1.5 * x), [0, 1])
    assert printed(ctypes.c_double(1.5)) == best.jit()(1.5) == float(exact)
    assert remarks(study, "unstable recurrence")


def count(x):
    total = np.float32(0)
    for each in x:
        total += each
    return total


@pytest.mark.slow
def test_an_error_that_only_the_real_call_shows_is_cured():
    ones = np.ones(2**24 + 2**20, np.float32)
    study = explore(count, lab.call(ones), **WIDE_ONLY)
    assert study.baseline.drop_in()(ones) == 2**24
    assert study.most_accurate().drop_in()(ones) == len(ones)
