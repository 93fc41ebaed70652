"""A choice's C library: it gives the JIT's bits however its points lie, and C, C++ and Fortran can call it."""

import ctypes
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from drop_ins import read

import poseidon_lab as lab
from poseidon_lab.calls.launching import Version
from poseidon_lab.emit.notes import Notes
from poseidon_lab.packages.library import c_library
from poseidon_lab.packages.library.interface import Interface, library_name
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.jit import host
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cpu.target import CpuTarget

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="It needs gcc.")
RNG = np.random.default_rng(0)
STRICT = ["-Wall", "-Wextra", "-Werror"]


class Built:
    """A library that gcc has compiled, beside the JIT's code for the same function."""

    def __init__(self, version, folder, shared_sets=()):
        library = c_library(version, version.function.name, shared_sets, Notes("none measured"))
        for name, text in library.files.items():
            (folder / name).write_text(text)
        self.folder = folder
        self.prefix = library.prefix
        self.jit = CompiledKernel(CpuProgram(version.function), {})
        command = ["gcc", "-O2", *STRICT, "-shared", "-fPIC", f"{self.prefix}.c", "-lm", "-pthread"]
        subprocess.run([*command, "-o", "libkernel.so"], cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "libkernel.so"))

    def __getattr__(self, name):
        return getattr(self.library, f"{self.prefix}_{name}")

    def columns(self, *arrays, extents=()):
        """Call the strided entry on arrays whose first axis has the points."""
        words = ctypes.c_int64 * len(arrays)
        data = words(*[array.ctypes.data for array in arrays])
        steps = words(*[array.strides[0] for array in arrays])
        return self.strided(ctypes.c_int64(len(arrays[0])), data, steps, (ctypes.c_int64 * 16)(*extents))

    def one_point(self, *arrays):
        extents = [extent for array in arrays for extent in array.shape]
        return self.columns(*[array[np.newaxis] for array in arrays], extents=extents)

    def text(self, name, *arguments):
        function = getattr(self, name)
        function.restype = ctypes.c_char_p
        return function(*arguments).decode()

    def instruction_sets(self):
        """Switch to each instruction set that this CPU has, the best one last."""
        for name in (b"plain", b"avx2", b"avx512"):
            if self.use_instruction_set(name) == 0:
                yield name

    def output_of(self, compiler, name, text, *flags):
        (self.folder / name).write_text(text)
        link = ["-L.", "-lkernel", f"-Wl,-rpath,{self.folder}", "-o", "caller"]
        subprocess.run([compiler, *STRICT, *flags, name, *link], cwd=self.folder, check=True)
        return subprocess.run(
            ["./caller"], cwd=self.folder, check=True, capture_output=True, text=True
        ).stdout


def built_from_call(folder, function, *args):
    return Built(Version(read(function, *args).kernel.body, CpuTarget()), folder)


def assert_same_bits(got, expected):
    np.testing.assert_array_equal(got, expected)
    assert np.array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A guarded rewrite, with code of its own for a `k` that all points share."""

    def root(b, k):
        return (math.sqrt(b * b - 4 * k) - b) / 2

    inputs = {"b": lab.log_uniform(10, 1e10), "k": (1e-3, 10)}
    study = lab.explore(root, inputs, cost_model="data/cm_znver5.csv", progress=False)
    choice = study.add_rewrite("-2 * k / (sqrt(b * b - 4 * k) + b)")
    versions = study._state.versions
    version = Version(versions.function(choice._picks), CpuTarget(), versions.speculative(choice._picks))
    return Built(version, tmp_path_factory.mktemp("root"), [frozenset({"k"})])


def mixed_points(count, share_outside):
    b = np.exp(RNG.uniform(3, 20, count))
    outside = RNG.random(count) < share_outside
    b[outside] = RNG.choice([-1e9, -3.0, 0.0, 1e300, -1e300, np.inf, np.nan], outside.sum())
    return b, RNG.uniform(0.1, 10, count)


@pytest.mark.parametrize("share_outside", [0, 0.01, 0.7])
@pytest.mark.parametrize("count", [1, 2, 17, 5000, 300_001])
def test_each_instruction_set_gives_the_bits_of_the_jit_on_any_number_of_threads(root, count, share_outside):
    b, k = mixed_points(count, share_outside)
    expected = root.jit(b, k)
    for name in root.instruction_sets():
        assert root.text("instruction_set") == name.decode()
        for threads in (1, 3):
            root.set_threads(threads)
            got = np.empty(count)
            assert root.columns(b, k, got) == 0
            assert_same_bits(got, expected)


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("ziglang", marks=pytest.mark.slow)])
def test_the_best_instruction_set_of_the_cpu_is_the_default(root, compiler):
    path = root.folder / f"fresh_{compiler}.so"
    if compiler == "gcc":
        # A copy is loaded anew, so no test has chosen for it.
        shutil.copy(root.folder / "libkernel.so", path)
    else:
        pytest.importorskip("ziglang")
        command = [sys.executable, "-m", "ziglang", "cc", "-O2", "-shared", "-fPIC", "root.c", "-o", path]
        subprocess.run(command, cwd=root.folder, check=True)
    chosen = ctypes.CDLL(str(path)).root_instruction_set
    chosen.restype = ctypes.c_char_p
    features = set(host().features.split(","))
    expected = b"avx2" if {"+avx2", "+fma", "+bmi2"} <= features else b"plain"
    assert chosen() == (b"avx512" if {"+avx512vl", "+avx512bw"} <= features else expected)


def test_an_unknown_instruction_set_is_refused(root):
    before = root.text("instruction_set")
    assert root.use_instruction_set(b"neon") == -1
    assert root.text("instruction_set") == before


def unaligned(values):
    copy = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype)
    copy[:] = values
    return copy


LAYOUTS = {
    "dense": np.copy,
    "backwards": lambda values: values[::-1].copy()[::-1],
    "every third": lambda values: np.repeat(values, 3)[::3],
    "unaligned": unaligned,
    "shared": lambda values: np.broadcast_to(values[0], values.shape),
}


@pytest.mark.parametrize("of_b", LAYOUTS)
@pytest.mark.parametrize("of_k", LAYOUTS)
def test_columns_may_lie_in_any_way(root, of_b, of_k):
    b, k = mixed_points(2345, 0.05)
    b = LAYOUTS[of_b](b)
    k = LAYOUTS[of_k](k)
    for layout in ("dense", "backwards", "every third", "unaligned"):
        got = LAYOUTS[layout](np.zeros(len(b)))
        assert root.columns(b, k, got) == 0
        assert_same_bits(got, root.jit(b, k))


def test_a_result_may_take_an_arguments_place_even_where_guards_miss(root):
    b, k = mixed_points(3000, 0.05)
    expected = root.jit(b, k)
    assert root.columns(b, k, b) == 0
    assert_same_bits(b, expected)


def test_a_point_sees_what_the_one_before_it_wrote(root):
    k = -RNG.uniform(1, 2, 100)
    chain = np.full(101, 20.0)
    assert root.columns(chain[:-1], k, chain[1:]) == 0
    assert_same_bits(chain[1:], root.jit(chain[:-1], k))
    total = np.array([20.0])
    repeated = np.lib.stride_tricks.as_strided(total, (100,), (0,))
    assert root.columns(repeated, k, repeated) == 0
    assert total[0] == chain[-1]


def test_several_threads_may_call_at_once_and_so_may_a_forked_process(root):
    b, k = mixed_points(400_000, 0.001)
    expected = root.jit(b, k)
    root.set_threads(2)

    def agrees(_=None):
        got = np.empty(len(b))
        return root.columns(b, k, got) == 0 and np.array_equal(got, expected, equal_nan=True)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(agrees, range(12)))
    child = os.fork()
    if child == 0:
        os._exit(0 if agrees() else 1)
    assert os.waitpid(child, 0)[1] == 0


C_CALLER = """
#include <stdio.h>
#include "root.h"
int main(void) {
    double b[2] = {1e9, 5}, k[2] = {1, 4}, roots[2], one;
    int status = root_batch(2, b, k, roots) + root_call(1e9, 1, &one);
    printf("%d %.17g %.17g %.17g", status, roots[0], roots[1], one);
    return 0;
}
"""
FORTRAN_CALLER = """
program caller
  use root_library
  real(c_double) :: roots(2), one(1)
  integer :: status
  status = root_batch(2_c_int64_t, [1d9, 5d0], [1d0, 4d0], roots)
  status = status + root_call(1d9, 1d0, one)
  print *, status, roots, one
end program
"""


@pytest.mark.parametrize(
    ("compiler", "name", "text", "flags"),
    [
        ("gcc", "caller.c", C_CALLER, ["-std=c99", "-pedantic"]),
        ("g++", "caller.cpp", C_CALLER, []),
        ("gfortran", "caller.f90", FORTRAN_CALLER, ["-std=f2008", "root.f90"]),
    ],
    ids=["c", "c++", "fortran"],
)
def test_other_languages_call_it(root, compiler, name, text, flags):
    if not shutil.which(compiler):
        pytest.skip(f"It needs {compiler}.")
    printed = root.output_of(compiler, name, text, *flags)
    assert [float(word) for word in printed.split()] == [0, -1e-9, -1, -1e-9]


# SIGUSR1 would end the program if a worker took it.
SIGNALLED_CALLER = """
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include "root.h"
enum { COUNT = 1000000 };
static double b[COUNT], k[COUNT], roots[COUNT];
int main(void) {
    root_set_threads(2);
    root_batch(COUNT, b, k, roots);
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR1);
    sigprocmask(SIG_BLOCK, &awaited, 0);
    kill(getpid(), SIGUSR1);
    int taken;
    sigwait(&awaited, &taken);
    printf("%d", taken == SIGUSR1);
    return 0;
}
"""


def test_the_workers_leave_signals_to_the_program(root):
    assert root.output_of("gcc", "signalled.c", SIGNALLED_CALLER) == "1"


def test_a_cpp_compiler_is_told_that_the_file_is_c(root):
    command = ["g++", "-E", "root.c"]
    assert "This file is C" in subprocess.run(command, cwd=root.folder, capture_output=True, text=True).stderr


def test_fast_math_is_refused_at_compile_time(root):
    command = ["gcc", "-ffast-math", "-fsyntax-only", "root.c"]
    assert "-fno-fast-math" in subprocess.run(command, cwd=root.folder, capture_output=True, text=True).stderr


@pytest.mark.slow
def test_an_array_program_divides_its_loops_and_says_which_check_failed(tmp_path):
    def picked(table, picks):
        return table[picks] * 2.0 + 1.0

    table = RNG.random(50)
    picks = RNG.integers(0, 50, 2_000_000)
    built = built_from_call(tmp_path, picked, table, picks[:9])
    assert "lab_host_share" in (tmp_path / "picked_plain.inc").read_text()
    for threads in (1, 2):
        built.set_threads(threads)
        got = np.empty(len(picks))
        assert built.one_point(table, picks, got) == 0
        assert_same_bits(got, picked(table, picks))
        status = built.one_point(table, np.append(picks[1:], 50), got)
        assert "table[picks]" in built.text("message", status)
    status = built.one_point(table, picks, got[1:])
    assert "shape" in built.text("message", status)


@pytest.mark.slow
def test_a_tiled_product_gives_the_bits_of_the_jit(tmp_path):
    def product(a, b):
        return a @ b

    a = RNG.random((150, 130))
    b = RNG.random((130, 70))
    built = built_from_call(tmp_path, product, a[:4, :5], b[:5, :6])
    expected = built.jit(a, b)
    for _ in built.instruction_sets():
        for threads in (1, 2):
            built.set_threads(threads)
            got = np.zeros((150, 70))
            assert built.one_point(a, b, got) == 0
            assert_same_bits(got, expected)


def test_names_clash_with_nothing_in_c_or_fortran():
    def time(count, Count, I, result, x_length, x):  # noqa: E741
        return count + Count + I + result + x_length + x.sum()

    function = read(time, 1.0, 1.0, 1.0, 1.0, 1.0, np.ones(3)).kernel.body
    names = [each.name for each in Interface(function, library_name("time")).parameters(is_batch=True)]
    assert len({name.lower() for name in names}) == len(names) == 9
    assert "I" not in names
    assert library_name("time") == "time_kernel"
