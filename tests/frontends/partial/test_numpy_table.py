"""Each of NumPy's functions in the table, compiled, against NumPy itself. The cases are in numpy_cases.txt.

A seed chooses a line's dtype, and the values and strides of its arguments. POSEIDON_LAB_SEEDS=0:7 tries every line in
every one of its dtypes.
"""

import itertools
import os
import zlib

import numpy as np
import pytest
from numpy_cases import Case, assert_same, outcome, read_cases

from poseidon_lab.frontends.partial.library.table import DEFINITIONS, PRIMITIVES, REAL_ELEMENTS
from poseidon_lab.study.calls import baseline_drop_in

CASES = read_cases()
SEEDS = range(*map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:1").split(":")))
# A kernel is compiled for the first of these on which NumPy does not raise, and must serve all the others.
SIZES = [(4, 5, 3), (6, 6, 2), (7, 3, 4), (12, 19, 5), (9, 9, 3)]
# At these a kernel may hand the call to the original, but it must not give a wrong result.
EDGE_SIZES = [(2, 2, 2), (1, 3, 2), (3, 1, 1), (0, 3, 2), (3, 0, 2), (3, 4, 0), (0, 0, 0)]


def check(case, dtype, seed):
    function = case.function()
    # A result in binary64 may have been computed from binary32 numbers that were rounded in another order.
    tolerance = 2e-5 if dtype in ("float32", "complex64") else 0

    def arguments(draw, sizes):
        return case.arguments(dtype, sizes, np.random.default_rng([seed, draw, *sizes]))

    for example in itertools.product(range(10), SIZES):
        if not isinstance(outcome(function, arguments(*example)), Exception):
            break
    drop_in = baseline_drop_in(function, *arguments(*example))
    for sizes in SIZES + EDGE_SIZES:
        expected = outcome(function, arguments(0, sizes))
        fallbacks = drop_in.fallbacks
        got = outcome(drop_in, arguments(0, sizes))
        if isinstance(expected, Exception):
            assert type(got) is type(expected), f"at {sizes}, NumPy raises {expected!r}"
            continue
        assert_same(got, expected, f"at {sizes}", tolerance)
        if sizes == example[1] or (sizes in SIZES and not case.is_specialized):
            assert drop_in.fallbacks == fallbacks, f"the call at {sizes} went to the original"


def runs():
    for seed, case in itertools.product(SEEDS, CASES):
        # The dtype depends on the line alone, so that a new line does not change what the others test.
        first = zlib.crc32(case.text.encode())
        dtype = case.dtypes[(first + seed) % len(case.dtypes)]
        marks = [pytest.mark.slow] if case.is_slow else []
        yield pytest.param(case, dtype, seed, marks=marks, id=f"{case.text[:60]}-{dtype}-{seed}")


@pytest.mark.parametrize(("case", "dtype", "seed"), list(runs()))
def test_a_compiled_case_does_what_numpy_does(case, dtype, seed):
    # Passes that long loops need are repeated for the whole function, so slow parts are quicker apart.
    for part in case.parts if case.is_slow else [case]:
        check(part, dtype, seed)


def test_every_entry_has_a_case():
    used = set().union(*(case.names for case in CASES))
    entries = [name for name in (*DEFINITIONS, *PRIMITIVES, *REAL_ELEMENTS) if name.startswith("numpy.")]
    assert [name for name in entries if name.split()[0].removesuffix(".__getitem__") not in used] == []


@pytest.mark.parametrize(
    "text",
    [
        "np.sum(A, 0), np.prod(A, 1), np.mean(A, 1), np.any(A), np.cumsum(A, 0), np.linalg.norm(A)",
        "A @ C, np.outer(v, u), np.hstack([A, B]), A.T.ravel(), np.roll(A, 1, 0), np.tril(A), A[A > 0]",
    ],
)
def test_a_kernel_serves_empty_arrays_itself(text):
    case = Case(text, ("float64",))
    function = case.function()
    rng = np.random.default_rng(0)
    drop_in = baseline_drop_in(function, *case.arguments("float64", SIZES[0], rng))
    for sizes in [(0, 3, 2), (3, 0, 2), (0, 0, 0)]:
        arguments = case.arguments("float64", sizes, rng)
        assert_same(outcome(drop_in, arguments), outcome(function, arguments), f"at {sizes}", 0)
    assert drop_in.fallbacks == 0
