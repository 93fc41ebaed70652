import ctypes
import pickle

import numpy as np
import pytest
from support import ROOT, as_written, assert_same_bits, c_library, loaded

import poseidon_lab as lab
from poseidon_lab.frontends.llvm import provenance
from poseidon_lab.frontends.llvm.clang import compile_to_ir

UNFUSED = "-ffp-contract=off"
# The file, its symbol, the lengths of its arrays, and the length of the one that it fills.
NATIVE = [
    ("eigen3.cpp", "_Z6eigen3RK10Symmetric3R6Eigen3", {"m": 6}, {"out": 12}),
    ("quaternion.c", "quaternion_derivative", {"w": 3}, {"jacobian": 12}),
    ("hexahedron.c", "hexahedron_volume", {"x": 8, "y": 8, "z": 8}, {}),
]


def natively(function, columns, filled):
    """Calls a C function once per row. Each argument is a double, an int or a pointer."""
    function.restype, rows = ctypes.c_double, []
    for row in zip(*columns):
        out = [np.zeros(size) for size in filled]
        args = [np.ctypeslib.as_ctypes(a) if a.ndim or a.dtype.kind == "f" else int(a) for a in (*row, *out)]
        returned = function(*args)
        rows.append(out[0] if out else returned)
    return np.array(rows)


@pytest.mark.parametrize("level", ["-O1", "-O2 -g0", "-O3"])
@pytest.mark.parametrize(("file", "symbol", "read", "filled"), NATIVE, ids=[case[0] for case in NATIVE])
def test_the_examples_equal_native_code(tmp_path, file, symbol, read, filled, level):
    path, rng = ROOT / "data" / file, np.random.default_rng(0)
    kernel = lab.load(path, flags=f"{level} {UNFUSED}")
    scales = 10.0 ** rng.integers(-10, 1, (60, 1))
    columns = [rng.uniform(-1, 1, (60, size)) * scales for size in read.values()]
    inputs = {name: column[:8] for name, column in zip(kernel.arguments, columns)}
    inputs |= {name: lab.output(size) for name, size in filled.items()}
    native = getattr(c_library(path.read_text(), tmp_path, path.suffix), symbol)
    assert_same_bits(
        as_written(kernel, inputs).baseline.jit()(*columns), natively(native, columns, filled.values())
    )


# Each is `double f(double x, const double *a, int n)`, with 6 elements and n from 0 to 6.
SNIPPETS = {
    "switch": "switch (n) { case 0: return x; case 1: case 4: return x * a[1]; case 2: return exp(x);"
    " default: return a[0] / x; }",
    "table": "static const double c[] = {1, .5, .25, .3, 9, 7, 2}; return c[n] * x + c[6 - n];",
    "memcpy": "double t[6]; memcpy(t, a, sizeof t); t[n % 6] = x; return t[0] - t[3] * t[5];",
    "memset": "double t[8]; memset(t, 0, sizeof t); for (int i = 0; i < n; i++) t[i + 1] = t[i] + a[i];"
    " return t[n] * x;",
    "pointer walk": "double s = 0; for (const double *p = a; p < a + n; p++) s = s * x + *p; return s;",
    "struct": "struct P p = turn((struct P){x, a[0]}, a[1]); return p.x / p.y;",
    "call": "return twice(x, n) - twice(a[2], 1);",
    "integers": "unsigned h = n * 2654435761u; signed char c = h >> 7;"
    " return x * (h % 13) + c / 3 + (-n) % 4;",
    "binary32": "float y = (float)x * 0.1f; return sqrtf(y * y + (float)a[0] * (float)a[0]) + sinf(y);",
    "libm": "return atan2(x, a[0]) + log1p(fabs(x)) + fmax(x, a[1])"
    " + copysign(cbrt(x), a[2]) + floor(4 * x);",
    "while": "double r = 1; while (fabs(x) < 9 && r < 50) { x = x * 2 + a[0]; r++; } return x / r;",
    "goto": "if (x < 0) goto out; x = sqrt(x); if (n > 3) goto out; x += a[n]; out: return x * x;",
    "bits": "uint64_t u; memcpy(&u, &x, 8); u &= ~(1ull << 63); memcpy(&x, &u, 8); return x + a[0];",
}
PRELUDE = """#include <math.h>
#include <stdint.h>
#include <string.h>
struct P { double x, y; };
__attribute__((noinline)) struct P turn(struct P p, double t) { return (struct P){p.x - t * p.y, p.y + t}; }
__attribute__((noinline)) double twice(double x, int n) { return n > 2 ? x + x : x * x; }
"""


@pytest.mark.parametrize("level", ["-O1", "-O3"])
@pytest.mark.parametrize("name", SNIPPETS)
def test_c_constructs_equal_native_code(tmp_path, name, level):
    source = f"{PRELUDE}double f(double x, const double *a, int n) {{ {SNIPPETS[name]} }}\n"
    rng = np.random.default_rng(1)
    columns = [rng.uniform(-2, 2, 50), rng.uniform(-2, 2, (50, 6)), rng.integers(0, 7, 50)]
    kernel = loaded(tmp_path, source, name="f", flags=[level, UNFUSED])
    study = as_written(kernel, {name: column[:8] for name, column in zip("xan", columns)})
    assert_same_bits(study.baseline.jit()(*columns), natively(c_library(source, tmp_path).f, columns, ()))


def test_fast_math_output_imports():
    kernel = lab.load(ROOT / "data" / "hexahedron.c", flags="-O3 -ffast-math")
    box = np.array([[0, 2, 2, 0] * 2, [0, 0, 3, 3] * 2, [0] * 4 + [5] * 4], float)
    assert as_written(kernel, dict(zip("xyz", box))).baseline.jit()(*box) == pytest.approx(30)


def test_a_cuda_kernel_runs_its_whole_launch():
    bodies = np.random.default_rng(2).uniform(0.5, 2, (7, 4))
    inputs = {"bodies": bodies.ravel(), "out": lab.output(21), "n": 7, "softening": 0.1}
    study = as_written(lab.load(ROOT / "data" / "nbody.cu"), inputs, launch=(2, 4))
    apart = bodies[None, :, :3] - bodies[:, None, :3]
    pulls = bodies[:, 3] / ((apart**2).sum(axis=2) + 0.01) ** 1.5
    expected = (pulls[..., None] * apart).sum(axis=1).ravel()
    np.testing.assert_allclose(study.baseline.jit()(bodies.ravel(), 7, 0.1), expected, rtol=1e-12)
    assert dict(study.profile.header)["MaxBlockDims"] == "4 1 1"
    assert study.profile.name.endswith("_poseidon_body")
    with pytest.raises(lab.LabError, match="launch="):
        as_written(lab.load(ROOT / "data" / "nbody.cu"), inputs)


@pytest.mark.parametrize(
    ("body", "flags", "expected"),
    [
        ("x * y + z", "", "fea337c617ef94c9"),
        ("(x + y) * z + y", "-ffp-contract=fast", "bc5a8b2e59f94ed2"),
        ("exp(x * (x * -0.5)) * cos(4 * x)", "", "f2a5642dca8bec26"),
    ],
)
def test_upstream_hashes(tmp_path, body, flags, expected):
    source = f"#include <math.h>\ndouble f(double x, double y, double z) {{ return {body}; }}"
    assert loaded(tmp_path, source, flags=flags).canonical_hash == expected


def test_peepholes(tmp_path):
    text = """define double @f(double %x, double %y, double %z) {
      %p = fmul double %x, %y
      %d = fsub contract double %p, %z
      %c = fcmp ogt double %d, %x
      %m = select i1 %c, double %d, double %x
      ret double %m
    }"""
    study = as_written(loaded(tmp_path, text, ".ll"), dict.fromkeys("xyz", (0, 1)))
    assert study.profile.to_frame()["op"].tolist() == ["neg", "fma", "fmax"]


def test_slots_know_their_source_lines(tmp_path):
    source = "#include <math.h>\ndouble f(double x) {\n  double e = exp(x);\n\n  return e / x;\n}\n"
    frame = as_written(loaded(tmp_path, source), {"x": (1, 2)}).profile.to_frame()
    assert frame[["op", "line"]].values.tolist() == [["exp", 3], ["div", 5]]


def test_text_and_bitcode_give_the_same_kernel(tmp_path):
    import llvmlite.binding as llvm

    text = compile_to_ir(
        ROOT / "data" / "quaternion.c", ["-O2", "-g", "-fno-vectorize", "-fno-slp-vectorize"]
    )
    (tmp_path / "k.bc").write_bytes(llvm.parse_assembly(text).as_bitcode())
    kernels = [lab.load(ROOT / "data" / "quaternion.c"), lab.load(tmp_path / "k.bc")]
    kernels += [loaded(tmp_path, text.replace("\n", "\r\n"), ".ll"), pickle.loads(pickle.dumps(kernels[0]))]
    assert len({kernel.canonical_hash for kernel in kernels}) == 1


def test_names_plain_mangled_and_marked(tmp_path):
    source = """namespace geo { double area(double r) { return r * r * 3; } }
    double twice(double x) { return x + x; }
    float twice(float x) { return x + x; }
    double __poseidon_fp_optimize(void *, ...);
    double driver(double r) { return __poseidon_fp_optimize((void *)geo::area, r); }"""
    for name in (None, "area", "geo::area", "_ZN3geo4areaEd"):
        assert loaded(tmp_path, source, ".cpp", name).imported.symbol == "_ZN3geo4areaEd"
    with pytest.raises(lab.LabError, match="overloaded.*_Z5twiced, _Z5twicef"):
        loaded(tmp_path, source, ".cpp", "twice")


@pytest.mark.parametrize(
    ("source", "suffix", "message"),
    [
        ("double g(double);\ndouble f(double x) {\n return g(x); }", ".c", r"line 3.*\bg\b"),
        ("double f(double x) {\n return (long double)x / 3.1L; }", ".c", "line 2.*x86_fp80"),
        ("double f(double x) { return x +; }", ".c", "(?s)cannot compile.*expected expression"),
        ("define double @f(double %x) {\n  %y = fadd double %x\n}", ".ll", "line 3"),
        ("not bitcode", ".bc", "not valid LLVM IR"),
    ],
)
def test_refusals_name_the_line(tmp_path, source, suffix, message):
    with pytest.raises(lab.LabError, match=message):
        loaded(tmp_path, source, suffix)


POINTERS = """define void @f(ptr %a, ptr %b, ptr %out, double %x) {
  %c = fcmp olt double %x, 0.0
  %either = select i1 %c, ptr %a, ptr %b
  %u = load double, ptr %either
  %i0 = ptrtoint ptr %b to i64
  STEPS
  %back = inttoptr i64 %last to ptr
  %v = load double, ptr %back
  %r = fdiv double %u, %v
  store double %r, ptr %out
  ret void
}"""


@pytest.mark.parametrize(("steps", "touched"), [(2, "b"), (provenance.MAX_VISITED + 2, "anything")])
def test_provenance_is_whole_or_anything(tmp_path, steps, touched):
    chain = [f"%i{n + 1} = add i64 %i{n}, {8 * (-1) ** n}" for n in range(steps)]
    text = POINTERS.replace("STEPS", "\n".join([*chain, f"%last = add i64 %i{steps}, 8"]))
    a, b = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    inputs = {"a": a, "b": b, "out": lab.output(1), "x": (-1, 1)}
    study = as_written(loaded(tmp_path, text, ".ll"), inputs)
    assert study.accesses["may_touch"].tolist() == ["a, b", touched, "out"]
    assert study.baseline.jit()(a, b, [-1, 1]).tolist() == [[0.25], [0.75]]
    assert "double *restrict out" in study.baseline.source("c")


def test_overlapping_arguments_are_refused(tmp_path):
    source = "void f(const double *x, double *y) { for (int i = 0; i < 3; i++) y[i] += 2 * x[i]; }"
    data = np.arange(6.0)
    add = as_written(loaded(tmp_path, source), {"x": data[:3], "y": lab.inout(data[3:])}).baseline.jit()
    assert add(data[:3], data[3:]).tolist() == [3, 6, 9]
    with pytest.raises(lab.LabError, match="overlaps x"):
        add(data[:3], data[1:4])


def test_a_device_function_that_reads_its_thread_returns_an_array(tmp_path):
    source = "__device__ double own(const double *x) { return x[threadIdx.x] * (blockIdx.x + 1); }"
    inputs = {"x": lab.uniform(0, 1, shape=3), "result": lab.output(6)}
    study = as_written(loaded(tmp_path, source, ".cu", name="own"), inputs, launch=(2, 3))
    assert study.baseline.jit()([1.0, 2.0, 3.0]).tolist() == [1, 2, 3, 2, 4, 6]
