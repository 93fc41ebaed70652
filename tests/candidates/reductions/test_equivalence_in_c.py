"""The identities keep what only C can say: counts below zero, unchecked loads, and comparisons in another format."""

from dataclasses import replace

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.candidates.reductions.linearity import merged
from poseidon_lab.candidates.reductions.log_domain import in_log_domain
from poseidon_lab.candidates.reductions.loops import Loops
from poseidon_lab.candidates.reductions.roots import roots_of
from poseidon_lab.candidates.reductions.scaling import scaled
from poseidon_lab.candidates.reductions.shifting import centred_on_first, centred_on_mean
from poseidon_lab.candidates.reductions.splicing import spliced
from poseidon_lab.candidates.reductions.summation import Scheme
from poseidon_lab.ir.verify import verify
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

pytestmark = pytest.mark.slow

IDENTITIES = [lambda term: term, centred_on_mean, centred_on_first, merged, in_log_domain, scaled]
DATA = [0.1, 2.7, 1.3, 5.9, 0.7, 3.1, 1.9, 4.3]
# Each has the type of its floats, and the body of `f(x, n)`.
KERNELS = {
    "an empty range": ("double", "for (long i = 0; i < n; i++) s += x[i]; return s - n * x[7];"),
    "a second count below zero": (
        "double",
        """for (long i = 0; i < n; i++) s += x[i];
        for (long i = 0; i < n - 6; i++) t += x[i];
        return s / n - t / (n - 6);""",
    ),
    "an inner count below zero": (
        "double",
        """for (long i = 0; i < n; i++) {
            for (long j = 0; j < i - 2; j++) s += x[j];
            t += (i - 2) * x[i];
        }
        return s - t;""",
    ),
    "a mask that nothing passes": (
        "double",
        "for (long i = 0; i < n; i++) if (x[i] > 9) { s += x[i]; t += 1; } return s - t * x[7];",
    ),
    "a binary64 threshold": ("float", "for (long i = 0; i < n; i++) if (x[i] > 0.1) s += x[i]; return s;"),
    "a constant limit": (
        "double",
        "for (int i = 0; i < 7; i++) { s += x[i]; t += x[i] * x[i]; } return t / 7 - s * s / 49;",
    ),
    "a constant limit that is included": (
        "double",
        "for (unsigned long i = 1; i <= 7; i += 2) s += exp(x[i]); return log(s);",
    ),
    "a square in a count": (
        "double",
        "for (long i = 0; i < 2 * n * n * n * n * n; i += 2) s += x[0] / (i + 1); return s;",
    ),
    "an element that is updated again": (
        "double",
        """double e[8];
        for (long i = 0; i < 8; i++) e[i] = exp(x[i]);
        for (long i = 0; i < n; i++) s += x[i];
        long k = 0;
        for (long i = 0; i < n; i++) { e[i - k] /= s; k += x[i] > 1; }
        return e[1];""",
    ),
}


def loaded(folder, type_, body):
    path = folder / "kernel.c"
    path.write_text(
        f"#include <math.h>\n{type_} f(const {type_} *x, long n) {{ {type_} s = 0, t = 0; {body} }}"
    )
    return lab.load(path, "f").with_plain_loops


def result_of(function, count):
    x, n = function.params
    arrays = {x.name: np.array([DATA], x.type.dtype), n.name: np.array([count])}
    return execute(CpuProgram(function, optimize=False), Points(1, arrays))


@pytest.mark.parametrize("name", KERNELS)
def test_each_identity_keeps_the_result(name, tmp_path):
    function = loaded(tmp_path, *KERNELS[name])
    roots = roots_of(Loops(function))
    assert roots
    for rewritten in {tuple(identity(root.term) for root in roots) for identity in IDENTITIES}:
        new_roots = [replace(root, term=term) for root, term in zip(roots, rewritten)]
        result = spliced(function, new_roots, Scheme.SEQUENTIAL).function
        verify(result)
        for count in (-2, 0, 1, 5, 8):
            np.testing.assert_allclose(result_of(result, count), result_of(function, count), 1e-6, 1e-12)


def test_merging_leaves_a_load_in_a_loop_that_may_make_no_pass(tmp_path):
    body = "for (long i = 0; i < n; i++) { s += exp(x[i]) * x[0]; t += x[i] * x[0]; } return s - t;"
    (root,) = roots_of(Loops(loaded(tmp_path, "double", body)))
    assert merged(root.term).op == "sum"


def test_a_maximum_that_is_written_as_a_choice_passes_a_nan_on(tmp_path):
    body = "for (long i = 0; i < n; i++) { double r = log(x[i] - 1); s += r < 0 ? 0 : r; } return s;"
    function = loaded(tmp_path, "double", body)
    result = spliced(function, roots_of(Loops(function)), Scheme.SEQUENTIAL).function
    assert np.isnan(result_of(result, len(DATA)))


def test_an_unsigned_start_that_may_have_wrapped_is_not_raised(tmp_path):
    body = "for (unsigned long i = n - 1; i < 8; i++) s += exp(x[i]); return log(s);"
    assert not roots_of(Loops(loaded(tmp_path, "double", body)))
