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
            "double dt[] = {1, 2}; void set() { dt[1] = 3; } double f(double x) { return x * dt[1]; }",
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


@pytest.mark.parametrize("name", ["add", "mulf", "div_finite", "fadd", "maximum", "maxnum", "unconstrained"])
def test_a_declared_function_is_not_taken_for_the_operation_of_its_name(tmp_path, name):
    source = f"double {name}(double, double); double f(double x) {{ return {name}(x, 2 * x); }}"
    with pytest.raises(lab.LabError, match=f"{name} is not defined in this file"):
        as_written(loaded(tmp_path, source), {"x": (0, 1)})


@pytest.mark.parametrize("name", ["add", "smax", "expect"])
def test_a_declared_function_of_integers_is_not_taken_for_an_intrinsic(tmp_path, name):
    source = f"int {name}(int, int); double f(double x, int n) {{ return x * {name}(n, 2); }}"
    with pytest.raises(lab.LabError, match=f"{name} is not defined in this file"):
        as_written(loaded(tmp_path, source), {"x": (0, 1), "n": 3})


EXTREMES = [0.0, -0.0, 1.0, -0.75, 2 - 2**-52, 3.5e-310, 5e-324, -1e300, 1.7e308, 1e-40, 3e38, np.inf]


@pytest.mark.parametrize("flags", ["-O2", "-O2 -fno-math-errno"])
@pytest.mark.parametrize(("type_", "f"), [("double", ""), ("float", "f")])
def test_floats_are_split_and_scaled_exactly(tmp_path, type_, f, flags):
    source = f"""#include <math.h>
    void parts({type_} x, int n, {type_} *out) {{
      int e; out[0] = frexp{f}(x, &e); out[1] = e; out[2] = modf{f}(x, out + 3);
      out[4] = ldexp{f}(x, n); out[5] = signbit(x) ? 3 : 2; out[6] = ldexp{f}(x, -1030);
    }}"""
    kernel = loaded(tmp_path, source, flags=flags)
    parts = as_written(kernel, {"x": (1, 9), "n": 2, "out": lab.output(7)}).baseline.jit()
    x, n = (a.ravel() for a in np.meshgrid(EXTREMES, [0, 3, -140, 200, -1074, 1100, -2097, 2090, -9000]))
    with np.errstate(all="ignore"):
        x = x.astype(type_[0])
        expected = [*np.frexp(x), *np.modf(x), np.ldexp(x, n), 2 + np.signbit(x), np.ldexp(x, -1030)]
    assert_same_bits(parts(x, n), np.column_stack(expected))


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ("assert(x <= 4);", "calls __assert_fail"),
        ('fprintf(stderr, "bad %g", x); exit(1);', "calls exit"),
        ('throw std::domain_error("bad " + std::to_string(x));', "throws an exception"),
        ('std::cerr << "bad " << x << std::endl; return 0;', "writes to std::cerr"),
    ],
)
def test_an_error_path_fails_only_when_it_is_taken(tmp_path, report, message):
    headers = "".join(f"#include <{name}>\n" for name in ("cassert", "cstdio", "iostream", "stdexcept"))
    kernel = loaded(
        tmp_path, f"{headers}double f(double x) {{ if (x > 4) {{ {report} }} return x * x; }}", ".cpp"
    )
    assert as_written(kernel, {"x": (0, 4)}).baseline.jit()(3.0) == 9
    with pytest.raises(lab.LabError, match=f"line 5.*{message}"):
        as_written(kernel, {"x": (5, 6)})


def test_printing_does_nothing_but_keeps_its_slots(tmp_path):
    source = '#include <stdio.h>\ndouble f(double x) { printf("%g", x / 3); return x * x; }'
    study = as_written(loaded(tmp_path, source), {"x": (1, 4)})
    assert study.baseline.jit()(3.0) == 9
    assert study.profile.to_frame()["op"].tolist() == ["div", "mul"]


@pytest.mark.parametrize("order", ["", ", [](double p, double q) { return p * 2 < q * 2; }"])
def test_std_sort(tmp_path, order):
    source = f"#include <algorithm>\nvoid f(double *a, int n) {{ std::sort(a, a + n{order}); a[0] *= 2; }}"
    a = np.random.default_rng(0).uniform(-1, 1, (20, 16))
    study = as_written(loaded(tmp_path, source, ".cpp"), {"a": lab.inout(a), "n": 16})
    assert_same_bits(study.baseline.jit()(a, 16), np.sort(a) * [2, *[1] * 15])


def test_complex_arithmetic(tmp_path):
    source = "double f(double x) {{ _Complex double z = x + 2i; return __real__(z {} (z + 1)); }}"
    assert as_written(loaded(tmp_path, source.format("*")), {"x": (3, 4)}).baseline.jit()(3.0) == 8
    with pytest.raises(lab.LabError, match="-fcx-limited-range"):
        loaded(tmp_path, source.format("/"))
    loaded(tmp_path, source.format("/"), flags="-fcx-limited-range")


@pytest.mark.parametrize("name", [None, "operator()", "geo::Solver::operator()"])
def test_members_of_templates_are_found_by_name(tmp_path, name):
    source = """namespace geo {
      template <class T, int N> struct Box { T v[N]; };
      template <class T, class B> struct Solver { T operator()(T x) const { return x * x - 1; } };
      template struct Solver<double, Box<double, 3>>;
    }"""
    assert loaded(tmp_path, source, ".cpp", name).arguments == ("x",)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x * __builtin_popcount(n);", "llvm.ctpop.i32 is not supported"),
        ("double *t = new double[n](); t[1] = x; return t[n / 2];", "heap memory"),
        ("static double first = x; return first * x;", "a static local"),
    ],
)
def test_refusals_say_what_the_source_does(tmp_path, body, message):
    with pytest.raises(lab.LabError, match=f"line 2: {message}"):
        loaded(tmp_path, f"double f(double x, int n) {{\n{body} }}", ".cpp")


def test_cuda_device_functions(tmp_path):
    source = """#include <assert.h>
    #include <stdio.h>
    __global__ void sum(double *a) { *a += __shfl_down_sync(~0u, *a, 1); }
    __global__ void f(double x, double *out) {
      dim3 t = threadIdx; int e;
      assert(x < 100); if (x < 0) printf("bad %d %f", t.x, x);
      out[0] = __expf(x - 3) + __fdividef(x, 2) + __saturatef(x);
      out[1] = __dmul_rn(x, x) + __fmaf_rn(x, x, 1);
      out[2] = max(x, 1.f) + min(t.x + 5, 2);
      out[3] = ldexp(frexp(x, &e), 3) + e;
    }"""
    study = as_written(
        loaded(tmp_path, source, ".cu", "f"), {"x": (1, 4), "out": lab.output(4)}, launch=(1, 1)
    )
    assert study.baseline.jit()(3.0).tolist() == [3.5, 19, 5, 8]
    with pytest.raises(lab.LabError, match="line 3: __shfl_down_sync"):
        loaded(tmp_path, source, ".cu", "sum")


def test_an_updated_global_asks_for_its_state(tmp_path):
    kernel = loaded(tmp_path, "double s = 1; void f(double x) { s *= x; }")
    with pytest.raises(lab.LabError, match="input for s is missing"):
        as_written(kernel, {"x": (1, 2)})
    study = as_written(kernel, {"x": (1, 2), "s": lab.inout([1.0])})
    assert study.baseline.jit()(2.0, [3.0]).tolist() == [6]


def test_modulus_and_argument(tmp_path):
    source = "#include <complex.h>\ndouble f(double x) { return cabsf(x + 4 * I) + carg(x + 4 * I); }"
    study = as_written(loaded(tmp_path, source), {"x": (3, 4)})
    assert study.baseline.jit()(3.0) == pytest.approx(5 + np.arctan2(4, 3))


def test_strict_code_truncates_and_converts(tmp_path):
    source = "double f(double x) { return __builtin_trunc(x) * 10 + (int)(float)(x + 1); }"
    kernel = loaded(tmp_path, source, flags="-ffp-model=strict")
    assert as_written(kernel, {"x": (1, 9)}).baseline.jit()(2.5) == 23
