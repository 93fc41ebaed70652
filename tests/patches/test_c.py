"""Patches of C, C++ and CUDA files are applied by git, compiled by gcc, run, and compared with mpmath."""

import ctypes
import os
import re
import shutil
import subprocess

import mpmath
import numpy as np
import pytest
from generated_c import COUNT, generated
from support import COSTS, as_written

import poseidon_lab as lab
from poseidon_lab.candidates.versions import Versions
from poseidon_lab.frontends.llvm.clang import has_clang

pytestmark = pytest.mark.skipif(
    not (has_clang() and all(map(shutil.which, ["gcc", "g++", "git"]))), reason="It needs clang, gcc and git."
)
mp = mpmath.mp.clone()
mp.prec = 300
SMALL = lab.log_uniform(1e-9, 1e-1)
DOUBLE = ctypes.c_double
FIRST_SEED, LAST_SEED = map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:1").split(":"))

ROOT = """\
/* Roots of quadratics, in Latin-1: caf\xe9. */
#include <assert.h>
#include <math.h>
#include <stdio.h>

/* The smaller root. */
double root(double a, double b, double c)
{
\tassert(a != 0);
\t// the discriminant
\tdouble disc = b * b - 4 * a * c;
\tif (disc < 0) {
\t\tfputs("no root }", stderr);
\t\treturn NAN;
\t}
\treturn (-b + sqrt(disc)) / (2 * a); /* the textbook's */
}
""".replace("\n", "\r\n")
LOOPS = """\
#include <math.h>
#include <stddef.h>

static double gap(double x) { return sqrt(x + 1) - sqrt(x); }

void decay(size_t n, const double *t, double *left, double *gone) {
    for (size_t i = 0; i < n; i++) {
        double e = exp(-t[i]);  // what is left
        left[i] = e;
        gone[i] = 1 - e;
    }
}

double dot(int n, const double *x, const double *y) {
    double sum = 0;
    for (int i = 0; i < n; ++i)
        sum += x[i] * y[i];
    return sum;
}

double weighted_gap(double x, int k) {
    const double unit = 0.5, step = gap(x);
    return unit * k * step;
}

double plain_gap(double x) { return gap(x); }

void softmax(int n, const double *x, double *y) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += exp(x[i]);
    for (int i = 0; i < n; i++) y[i] = exp(x[i]) / sum;
}
"""


def explored(folder, file, text, name, inputs, flags=None, **options):
    (folder / file).write_bytes(text.encode("latin-1"))
    kernel = lab.load(folder / file, name, flags=flags)
    return lab.explore(kernel, inputs, cost_model=COSTS, progress=False, **options)


def apply(choice, folder):
    """Apply the choice's patch with git, and return the lines that it removes."""
    patch = choice.patch(folder).encode("utf-8", "surrogateescape")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    subprocess.run(["git", "apply", "--whitespace=nowarn", "-"], input=patch, cwd=folder, check=True)
    return [line[1:].strip() for line in patch.decode("latin-1").splitlines() if re.match("-(?!--)", line)]


def built(path, *flags):
    library = path.with_name(f"built{len(list(path.parent.glob('*.so')))}.so")
    compiler = "gcc" if path.suffix == ".c" else "g++"
    command = [
        compiler,
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fPIC",
        *flags,
        "-c",
        path,
        "-o",
        f"{library}.o",
    ]
    subprocess.run(command, check=True)
    # Linking with -ffast-math would make this process flush subnormals.
    subprocess.run([compiler, "-shared", f"{library}.o", "-o", library, "-lm"], check=True)
    return ctypes.CDLL(str(library))


def call(function, *args):
    function.restype = DOUBLE
    by_type = {
        float: DOUBLE,
        int: ctypes.c_int64,
        np.ndarray: lambda array: ctypes.c_void_p(array.ctypes.data),
    }
    return function(*(by_type[type(arg)](arg) for arg in args))


def relative_error(got, exact):
    return float(abs((mp.mpf(float(got)) - exact) / exact))


def test_a_splice_keeps_the_bytes_of_a_file_and_its_error_paths(tmp_path):
    inputs = {"a": (1, 2), "b": lab.log_uniform(10, 1e8), "c": (0.1, 1)}
    study = explored(tmp_path, "root.c", ROOT, "root", inputs)
    study.save(tmp_path / "root.study")
    choice = lab.read_study(tmp_path / "root.study").most_accurate(simplest=True)
    assert apply(choice, tmp_path) == []
    patched = (tmp_path / "root.c").read_bytes()
    assert patched.count(b"\n") == patched.count(b"\r\n")
    assert b"\t/* From poseidon-lab: mean relative error" in patched
    assert b"b log-uniform in [10, 1e+08]" in patched

    root = built(tmp_path / "root.c").root
    for b in (12.5, 3e4, 9e7, -5.0):
        assert relative_error(call(root, 1.5, b, 0.25), (mp.sqrt(mp.mpf(b) ** 2 - 1.5) - b) / 3) < 1e-15
    assert np.isnan(call(root, 1.0, 1.0, 1.0))

    with pytest.raises(lab.LabError, match="no longer reads to the kernel that was explored"):
        choice.patch()
    (tmp_path / "root.c").unlink()
    with pytest.raises(lab.LabError, match="which is not there"):
        choice.patch()


@pytest.mark.parametrize("count", [64, pytest.param(19, marks=pytest.mark.slow)])
def test_a_compensated_sum_stays_in_the_users_loop_and_survives_fast_math(tmp_path, count):
    terms = lab.uniform(-1, 1, shape=count)
    study = explored(tmp_path, "loops.c", LOOPS, "dot", {"n": count, "x": terms, "y": terms})
    table = study.candidates
    removed = apply(study.apply(list(table.index[table.kind == "compensated"])), tmp_path)
    assert removed == ["for (int i = 0; i < n; ++i)", "sum += x[i] * y[i];", "return sum;"]

    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 1001))
    x[-1], y[-1] = -x[:-1] @ y[:-1] + 1e-9, 1
    exact = mp.fdot(x.tolist(), y.tolist())
    for flags in ([], ["-march=native", "-ffast-math"]):
        assert relative_error(call(built(tmp_path / "loops.c", *flags).dot, len(x), x, y), exact) < 1e-15


@pytest.mark.slow
def test_new_code_reads_an_element_before_the_function_may_overwrite_it(tmp_path):
    times = lab.log_uniform(1e-9, 1, shape=4)
    inputs = {"n": 4, "t": times, "left": lab.output(4), "gone": lab.output(4)}
    study = explored(tmp_path, "loops.c", LOOPS, "decay", inputs)
    assert apply(study.most_accurate(simplest=True), tmp_path) == ["gone[i] = 1 - e;"]
    t = np.geomspace(1e-12, 1, 50)
    in_place, gone = t.copy(), np.zeros(50)
    call(built(tmp_path / "loops.c").decay, 50, in_place, in_place, gone)
    assert max(relative_error(got, -mp.expm1(-each)) for got, each in zip(gone, t.tolist())) < 1e-15


@pytest.mark.slow
def test_a_change_in_a_helper_leaves_its_other_callers_alone(tmp_path):
    study = explored(tmp_path, "loops.c", LOOPS, "weighted_gap", {"x": lab.log_uniform(1, 1e12), "k": 3})
    choice = study.most_accurate(simplest=True)
    own = choice.source("c")
    apply(choice, tmp_path)
    library = built(tmp_path / "loops.c")
    exact = mp.sqrt(mp.mpf(1e12) + 1) - mp.sqrt(1e12)
    assert relative_error(call(library.weighted_gap, 1e12, -8), -4 * exact) < 1e-15
    assert call(library.plain_gap, 1e12) == np.sqrt(1e12 + 1) - np.sqrt(1e12)

    assert "double weighted_gap(double x, int k) {" in own
    assert "softmax" not in own
    (tmp_path / "own.c").write_text(own)
    alone = built(tmp_path / "own.c", "-ffp-contract=off").weighted_gap
    assert all(call(alone, x, 3) == choice.jit()(x, 3) for x in (1.5, 7e5, 1e12, 1e300))


@pytest.mark.slow
def test_a_new_body_leaves_overlapping_arrays_to_the_original(tmp_path):
    inputs = {"n": 4, "x": lab.uniform(600, 800, shape=4), "y": lab.output(4)}
    study = explored(tmp_path, "loops.c", LOOPS, "softmax", inputs)
    before = built(tmp_path / "loops.c").softmax
    apply(study.most_accurate(simplest=True), tmp_path)
    after = built(tmp_path / "loops.c").softmax
    x, y = np.linspace(750, 760, 30), np.zeros(30)
    call(after, 30, x, y)
    total = mp.fsum(map(mp.exp, x.tolist()))
    assert max(relative_error(got, mp.exp(each) / total) for got, each in zip(y, x.tolist())) < 1e-14

    old, new = np.linspace(0, 1, 31), np.linspace(0, 1, 31)
    call(before, 30, old, old[1:])
    call(after, 30, new, new[1:])
    assert old.tolist() == new.tolist()


SPRING = """\
#include <cmath>
#include <stdexcept>
namespace physics {
struct Pair { double along, across; };
class Spring {
 public:
  Spring(double stiffness) : stiffness_(stiffness) {}
  Pair pull(Pair angle, unsigned turns) const;
 private:
  double stiffness_;
};
double damping = 0.25;
Pair Spring::pull(Pair angle, unsigned turns) const {
  if (turns == 7) throw std::domain_error("seven");
  return {stiffness_ * (1 - std::cos(angle.along)), damping * turns * angle.across};
}
}
extern "C" double pull(double x, unsigned turns, double damping) {
  physics::damping = damping;
  try {
    physics::Pair force = physics::Spring(3).pull({x, 1}, turns);
    return turns > 1 ? force.across : force.along;
  } catch (const std::domain_error &) {
    return -1;
  }
}
"""


@pytest.mark.slow
def test_a_method_keeps_its_structs_globals_and_exceptions(tmp_path, monkeypatch):
    one = lab.uniform(1, 2, shape=1)
    inputs = {"this": one, "angle_0": SMALL, "angle_1": (1, 2), "turns": 2, "damping": one}
    study = explored(tmp_path, "spring.cpp", SPRING, "physics::Spring::pull", inputs)
    choice = study.most_accurate(simplest=True)
    for is_spliced in (True, False):
        (tmp_path / "spring.cpp").write_text(SPRING)
        apply(choice, tmp_path)
        assert ("Pair result;" not in (tmp_path / "spring.cpp").read_text()) == is_spliced
        pull = built(tmp_path / "spring.cpp").pull
        assert relative_error(call(pull, 1e-7, 1, 0.5), 3 * (1 - mp.cos(1e-7))) < 1e-15
        assert call(pull, 1.0, 2**32 - 2, 0.5) == 2**31 - 1
        assert call(pull, 1.0, 7, 0.5) == -1
        # Without this form of the choice, the function gets a whole new body.
        monkeypatch.setattr(Versions, "without_restart", lambda self, picks: None)


@pytest.mark.slow
def test_a_function_in_a_header_patches_that_header(tmp_path):
    (tmp_path / "include").mkdir()
    header = tmp_path / "include" / "growth.h"
    header.write_text(
        "#pragma once\ndouble exp(double);\ndouble growth(double x) { return RATE * (exp(x) - 1); }\n"
    )
    flags = ["-I", str(tmp_path / "include"), "-DRATE=3"]
    study = explored(tmp_path, "main.c", '#include "growth.h"\n', "growth", {"x": SMALL}, flags)
    choice = study.most_accurate(simplest=True)
    (tmp_path / "own.c").write_text(choice.source("c", own_signature=True))
    apply(choice, tmp_path)
    assert "-DRATE=3" in header.read_text()
    for library in (built(tmp_path / "main.c", *flags), built(tmp_path / "own.c")):
        assert relative_error(call(library.growth, 1e-8), 3 * mp.expm1(1e-8)) < 1e-15


DECAY = """\
__global__ void decay(const double *t, double *out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    double left = exp(-t[i]);
    out[i] = 1 - left;
  }
}
"""
ONE_THREAD = """\
#include <math.h>
#define __global__ extern "C"
struct Index { int x; } blockIdx = {2}, blockDim = {3}, threadIdx = {1};
#include "decay.cu"
"""


@pytest.mark.slow
def test_a_cuda_kernel_stays_right_for_other_launches(tmp_path):
    inputs = {"n": 4, "t": lab.log_uniform(1e-9, 1, shape=4), "out": lab.output(4)}
    study = explored(tmp_path, "decay.cu", DECAY, "decay", inputs, launch=(2, 2))
    assert apply(study.most_accurate(simplest=True), tmp_path) == [
        "double left = exp(-t[i]);",
        "out[i] = 1 - left;",
    ]
    (tmp_path / "thread.cpp").write_text(ONE_THREAD)
    t, out = np.full(9, 1e-8), np.zeros(9)
    call(built(tmp_path / "thread.cpp").decay, t, out, 9)
    assert np.flatnonzero(out).tolist() == [7]
    assert relative_error(out[7], -mp.expm1(-1e-8)) < 1e-15


@pytest.mark.slow
def test_source_with_pointers_keeps_the_released_convention_unless_asked(tmp_path):
    (tmp_path / "f.c").write_text("void f(double x, double *y) { *y = 1 - 1 / (1 + x); }\n")
    study = lab.explore(
        lab.load(tmp_path / "f.c"), {"x": SMALL, "y": lab.output(1)}, cost_model=COSTS, progress=False
    )
    released = study.baseline.source("c")
    assert "long long y_len" in released
    assert "own_signature=True" in released
    assert "void f(double x, double *y) {" in study.most_accurate(simplest=True).source(
        "c", own_signature=True
    )
    with pytest.raises(lab.LabError, match="own_signature goes with"):
        study.baseline.source("python", own_signature=True)


CENTRE = """\
#include <math.h>
typedef struct { double x, y; } pair;
pair pull(int n, const double *t) {
    pair total = {0, 0};
    for (int i = 0; i < n; i++) {
        total.x += exp(t[i]) - 1;
        total.y += t[i];
    }
    return total;
}
double pull_x(int n, const double *t) { return pull(n, t).x; }
"""


@pytest.mark.slow
def test_a_sum_in_a_member_of_a_struct_is_spliced(tmp_path):
    study = explored(tmp_path, "pull.c", CENTRE, "pull", {"n": 4, "t": lab.log_uniform(1e-9, 1e-6, shape=4)})
    assert apply(study.most_accurate(simplest=True), tmp_path) == ["total.x += exp(t[i]) - 1;"]
    got = call(built(tmp_path / "pull.c").pull_x, 3, np.full(3, 1e-8))
    assert relative_error(got, 3 * mp.expm1(1e-8)) < 1e-15


@pytest.mark.slow
def test_a_template_is_refused(tmp_path):
    text = "template <class T> T f(T x) { return 1 - 1 / (1 + x); }\ntemplate double f(double);\n"
    study = explored(tmp_path, "f.cpp", text, "f", {"x": SMALL})
    with pytest.raises(lab.LabError, match="it is a template"):
        study.most_accurate(simplest=True).patch()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED))
def test_generated_functions_score_as_their_comments_say(tmp_path, seed):
    kernel = generated(seed)
    elements = lab.log_uniform(1e-9, 1e-1, shape=COUNT)
    inputs = {"x": SMALL, "y": SMALL, "n": COUNT, "a": elements, "out": lab.output(COUNT)}
    study = explored(tmp_path, "f.c", kernel.text, "f", inputs)
    choices = [choice for choice in study.frontier if choice.rows]
    apply(choices[seed % len(choices)], tmp_path)
    patched = (tmp_path / "f.c").read_text()
    assert (
        "as_written:" in patched
        or "// each element" not in patched
        or set(kernel.kept) <= set(patched.split("\n"))
    )
    promised = float(re.search(r"mean relative error \S+, (\S+) bits", patched)[1])

    function = built(tmp_path / "f.c").f
    names = {name: getattr(mp, name) for name in ("exp", "log", "sqrt", "cos")}
    names |= {"HALF": 0.5, "gap": lambda u: 1 - mp.sqrt(1 - u / (4 + u)), "n": COUNT}
    bits = []
    for x, y, *a in (10 ** np.random.default_rng(seed).uniform(-9, -1, (200, 2 + COUNT))).tolist():
        scope = names | {"x": mp.mpf(x), "y": mp.mpf(y), "a": list(map(mp.mpf, a))}
        with mp.workprec(2000):
            exec(kernel.python, scope)
        out = np.zeros(COUNT)
        got = np.array([call(function, x, y, COUNT, np.array(a), out), *out])
        exact = np.array([float(each) for each in scope["results"]])
        bits.append(np.log2(1.0 + np.abs(got.view(np.int64) - exact.view(np.int64))))
    # The study may weigh the results otherwise, so the promise is held against the better of the two means.
    bits = np.array(bits)
    means = [bits.mean(), (bits[:, 0].mean() + bits[:, 1:].mean()) / 2]
    assert min(means) < 1.15 * promised + 0.5


def test_a_header_tells_of_the_passes_that_an_unrolled_loop_leaves_as_written(tmp_path):
    text = """#include <math.h>
void gaps(int n, const double *x, double *out) {
    for (int i = 0; i < n; i++) out[i] = sqrt(x[i] + 1) - sqrt(x[i]);
}
"""
    inputs = {"n": 4, "x": lab.log_uniform(1, 1e12, shape=4), "out": lab.output(4)}
    study = explored(tmp_path, "gaps.c", text, "gaps", inputs, enable_pt=False, enable_approximations=False)
    cure = study.most_accurate(simplest=True)
    source = cure.source("c")
    has_old_formula = bool(re.search(r"\) - sqrt\(", source.partition("#include")[2]))
    assert ("-fno-unroll-loops" in source) == has_old_formula
    assert "-fno-unroll-loops" not in cure.patch(tmp_path)


def test_a_body_on_one_line_ends_on_a_line_of_its_own(tmp_path):
    text = "#include <math.h>\ndouble grown(double x) { return exp(x) - 1; }\n"
    inputs = {"x": lab.log_uniform(1e-12, 1)}
    study = explored(tmp_path, "grown.c", text, "grown", inputs, enable_pt=False, enable_approximations=False)
    apply(study.most_accurate(simplest=True), tmp_path)
    assert (tmp_path / "grown.c").read_text().endswith("\n    return expm1(x);\n}\n")


def test_a_walking_pointer_is_printed_as_an_index(tmp_path):
    text = "void pairs(double *y, const double *x, int n) { while (n--) { *y++ = x[0] - x[1]; x += 2; } }\n"
    (tmp_path / "pairs.c").write_text(text)
    kernel = lab.load(tmp_path / "pairs.c", flags=["-fno-unroll-loops"])
    baseline = as_written(kernel, {"n": 3, "x": lab.uniform(1, 2, shape=6), "y": lab.output(3)}).baseline
    source = baseline.source("c")
    assert "floor_div" not in source and "while (1)" not in source
    (tmp_path / "printed.c").write_text(source)
    x, y = np.arange(10.0) ** 2, np.zeros(5)
    call(built(tmp_path / "printed.c").pairs, y, 5, x, 10, 5)
    assert y.tolist() == (x[::2] - x[1::2]).tolist()
