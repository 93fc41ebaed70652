"""Which globals of a C file are arguments, and how large its local arrays may be."""

import numpy as np
import pytest
from support import as_written, loaded

import poseidon_lab as lab
from poseidon_lab.emit.cuda import launch_source

START = """#include <stdio.h>
#include <string.h>
double coef[3] = {1, 2, 3}, coefs[3] = {4, 5, 6};
#define KEEP __attribute__((noinline))
"""
KERNEL = "\ndouble kernel(double x) { return coef[0] + x * (coef[1] + x * coef[2]); }"
WRITERS = [
    "void set(int i, double v) { coef[i] = v; }",
    "void set(const double *v) { memcpy(coef, v, sizeof coef); }",
    "void set(int n) { memset(coef + 1, 0, n); }",
    "void set(double v) { __atomic_exchange(&coef[1], &v, &v, __ATOMIC_SEQ_CST); }",
    "void set(int which, int i) { (which ? coef : coefs)[i] = 0; }",
    "void fill(double *); void set(void) { fill(coef); }",
    "void set(void (*fill)(double *)) { fill(coef + 1); }",
    "KEEP void put(int i, double *p) { p[i] = 0; } void set(int i) { put(i, coef); }",
    "double *get(void) { return coef; }",
    "void get(double **p) { *p = coef + 2; }",
    "double *current = coef;",
]
READERS = [
    "void set(int i, double v) { coefs[i] = coef[i] * v; }",
    "void get(double *v, int n) { memcpy(v, coef, n); }",
    "KEEP double at(double *p, int i) { return p[i]; } double get(int i) { return at(coef, i); }",
    "KEEP static double *at(int i) { return coef + i; } double get(int i) { return *at(i); }",
    'void show(void) { for (double *p = coef; p < coef + 3; p++) printf("%g %p", *p, p); }',
    "long place(double *p) { return p - coef; }",
]


@pytest.mark.parametrize("other", WRITERS)
def test_a_global_that_some_function_may_write_is_an_argument(tmp_path, other):
    kernel = loaded(tmp_path, START + other + KERNEL, name="kernel")
    assert kernel.arguments == ("x", "coef")
    assert [param.name for param in kernel.canonical.params] == ["x", "coef"]


@pytest.mark.parametrize("flags", ["-O2", "-O0"])
@pytest.mark.parametrize("other", READERS)
def test_a_global_that_is_only_read_keeps_its_value(tmp_path, other, flags):
    kernel = loaded(tmp_path, START + other + KERNEL, name="kernel", flags=flags)
    assert kernel.arguments == ("x",)
    assert [param.name for param in kernel.canonical.params] == ["x"]


def test_a_field_of_a_global_struct_may_be_written(tmp_path):
    text = """struct { double gain, taps[2]; } filter = {2, {3, 4}};
    void set(int i, double v) { filter.taps[i] = v; }
    double kernel(double x) { return filter.gain * x + filter.taps[1]; }"""
    study = as_written(loaded(tmp_path, text, name="kernel"), {"x": (0, 1), "filter": (0, 1)})
    assert study.baseline.jit()(2.0, [5.0, 6.0, 7.0]) == 17


def with_locals(folder, names, length):
    declared = "".join(f"double {name}[{length}];" for name in names)
    filled = "".join(f"{name}[i] = x + {k + 1} * i;" for k, name in enumerate(names))
    summed = " + ".join(f"{name}[i * 7 % n]" for name in names)
    loop = "for (int i = 0; i < n; i++)"
    text = f"double kernel(double x, int n) {{ {declared} {loop} {{ {filled} }} double s = 0; {loop} s += {summed};"
    return loaded(folder, text + " return s; }")


@pytest.mark.parametrize(("names", "length"), [("abcdefghpq", 60_000), ("a", 200_000)])
def test_large_local_arrays_do_not_overflow_a_thread_s_stack(tmp_path, names, length):
    kernel = with_locals(tmp_path, names, length)
    baseline = as_written(kernel, {"x": [0.0, 0.5, 1.0], "n": 50}).baseline.jit()
    expected = sum(k + 1 for k in range(len(names))) * sum(range(50))
    assert (baseline(np.zeros(64), 50, threads=2) == expected).all()
    with pytest.raises(lab.LabError, match="GPU thread"):
        launch_source(kernel.body)
