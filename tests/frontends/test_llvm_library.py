"""What real C, C++ and CUDA code takes from its libraries and its surroundings."""

import numpy as np
import pytest
from support import as_written, assert_same_bits, loaded

import poseidon_lab as lab


@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        ("double dt; double f(double x) { return x * dt; }", ".c"),
        ("static double dt = 1; void set(double t) { dt = t; } double f(double x) { return x * dt; }", ".c"),
        (
            "double dt[2] = {1, 2}; void set(double t) { dt[1] = t; } double f(double x) { return x * dt[1]; }",
            ".c",
        ),
        ("__constant__ double dt; __global__ void f(double *x) { *x *= dt; }", ".cu"),
    ],
)
def test_a_global_that_is_set_at_run_time_is_an_argument(tmp_path, source, suffix):
    assert loaded(tmp_path, source, suffix, "f").arguments == ("x", "dt")


def test_other_globals_keep_their_values(tmp_path):
    source = "double g = 9.5; double f(double x) { return x * g; }"
    assert as_written(loaded(tmp_path, source), {"x": (0, 1)}).baseline.jit()(2.0) == 19
