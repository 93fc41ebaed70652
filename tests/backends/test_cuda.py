import ctypes
import math
import re
import types

import numpy as np
import pytest
from support import (
    ROOT_INPUTS,
    as_written,
    assert_same_bits,
    c_library,
    compiled,
    explore,
    root,
    three_results,
)

import poseidon_lab as lab
from poseidon_lab.backends import cuda
from poseidon_lab.backends.calling import CompiledKernel
from poseidon_lab.backends.printers import source
from poseidon_lab.backends.printers.cuda import launch_source
from poseidon_lab.ir.expr import SYMBOLS
from poseidon_lab.ir.operators import OPERATORS


def gather(table, i, scale, result):
    result[0] = table[i * 2] * scale
    result[1] = math.inf if scale < 0 else table[0] / scale


def ptx(text):
    pytest.importorskip("cuda.bindings.nvrtc")
    cubin, assembly = cuda.compile_cuda(text, "sm_80")
    assert cubin.startswith(b"\x7fELF")
    return assembly


def every_operator(precision):
    calls = (f"({SYMBOLS.get(op, op)} {' '.join('abc'[: row.arity])})" for op, row in OPERATORS.items())
    return f"(FPCore (a b c) :precision {precision} (array {' '.join(calls)}))"


@pytest.mark.parametrize(
    "kernel",
    [root, three_results, gather, every_operator("binary64"), every_operator("binary32")],
    ids=range(5),
)
def test_nvrtc_compiles_what_is_launched_and_what_is_printed(kernel):
    function = lab.kernel(kernel).body
    assert ".entry" in ptx(launch_source(function))
    assert ".entry" in ptx(source(function, "cuda", "test"))


def test_nothing_is_fused_or_flushed():
    assembly = ptx(launch_source(lab.kernel(lambda a, b, c: a * b - c, precision="binary32").body))
    assert "mul.rn.f32" in assembly
    assert not re.search(r"fma\.|\.ftz", assembly)


@pytest.mark.skipif(cuda.has_device(), reason="this machine has a GPU")
def test_without_a_gpu_the_error_says_what_to_do():
    study = as_written(root, ROOT_INPUTS, target="cuda")
    assert study.baseline.evidence == "emulated"
    with pytest.raises(lab.LabError, match="GPU.*target='cpu'"):
        study.baseline.jit()


_HOST_PRELUDE = """#include <math.h>
#define __device__
#define __global__
struct { long long x; } blockIdx, blockDim, threadIdx;
static void atomicMin(unsigned long long *p, unsigned long long v) { if (v < *p) *p = v; }
static long long __mul64hi(long long a, long long b) { return (long long)((__int128)a * b >> 64); }
void set_thread(long long block, long long size, long long thread) {
    blockIdx.x = block; blockDim.x = size; threadIdx.x = thread;
}
"""


@pytest.fixture
def host_as_gpu(monkeypatch, tmp_path):
    """Stands in for CuPy and NVRTC: gcc compiles the launched source, and its threads run in turn."""
    libraries = []

    def compile_with_gcc(text, architecture):
        libraries.append(c_library(_HOST_PRELUDE + text.replace('extern "C" ', ""), tmp_path))
        return b"", ""

    def get_function(name):
        def launch(grid, block, args, library=libraries[-1]):
            words = [a.ctypes if isinstance(a, np.ndarray) else ctypes.c_longlong(a) for a in args]
            for thread in np.ndindex(*grid, *block):
                library.set_thread(*map(ctypes.c_longlong, (thread[0], *block, thread[1])))
                library[name](*words)

        return launch

    space = types.SimpleNamespace
    runtime = space(getDeviceProperties=lambda _: {"name": b"host"})
    device = space(Device=lambda: space(id=0, compute_capability="80"), runtime=runtime)
    cupy = space(
        **vars(np), cuda=device, asnumpy=np.asarray, RawModule=lambda path: space(get_function=get_function)
    )
    monkeypatch.setattr(cuda, "load_cupy", lambda: cupy)
    monkeypatch.setattr(cuda, "compile_cuda", compile_with_gcc)


@pytest.fixture(params=["stand-in", pytest.param("device", marks=pytest.mark.gpu)])
def on_gpu(request):
    if request.param == "stand-in":
        request.getfixturevalue("host_as_gpu")
    return lambda kernel, **outputs: CompiledKernel(cuda.CudaProgram(lab.kernel(kernel).body), outputs)


def test_a_launch_equals_the_cpu(on_gpu):
    x = np.linspace(0.1, 5, 300)
    assert_same_bits(on_gpu(three_results)(x, 9), compiled(three_results)(x, 9))
    args = np.arange(5.0), [0, 1, 2], [[1.0], [-2.0]]
    assert_same_bits(on_gpu(gather, result=(2,))(*args), compiled(gather, result=(2,))(*args))


def test_a_launch_keeps_subnormals_and_does_not_fuse(on_gpu):
    f = on_gpu(lab.kernel(lambda a, b, c: a * b - c, precision="binary32"))
    a = np.array([1e-20, 1 + 2.0**-12], np.float32)
    assert_same_bits(f(a, a, [0, a[1] * a[1]]), [a[0] * a[0], 0])


def test_a_launch_reports_a_bad_index(on_gpu):
    with pytest.raises(lab.LabError, match="out of range for table.*i=3"):
        on_gpu(gather, result=(2,))(np.arange(5.0), [0, 3], 1.0)


@pytest.mark.gpu
def test_cupy_arrays_stay_on_the_device():
    import cupy

    choice, b = explore(root, ROOT_INPUTS).most_accurate(), np.geomspace(10, 1e10, 1000)
    result = choice.jit("cuda")(cupy.asarray(b), 1.0)
    assert isinstance(result, cupy.ndarray)
    assert_same_bits(result.get(), choice.jit()(b, 1.0))
