import math
import re

import numpy as np
import pytest
from support import (
    ROOT_INPUTS,
    as_written,
    assert_same_bits,
    compiled,
    explore,
    loaded,
    root,
    three_results,
)

import poseidon_lab as lab
from poseidon_lab.emit import source
from poseidon_lab.emit.cuda import launch_source, pack_size
from poseidon_lab.ir.expr import SYMBOLS
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.program import CudaProgram


def gather(table, i, scale, result):
    result[0] = table[i * 2] * scale
    result[1] = math.inf if scale < 0 else table[0] / scale


def ptx(text):
    pytest.importorskip("cuda.bindings.nvrtc")
    cubin, assembly = runtime.compile_cuda(text, "sm_80")
    assert cubin.startswith(b"\x7fELF")
    return assembly


def test_an_unsigned_comparison_stays_unsigned(tmp_path):
    function = loaded(tmp_path, "double f(double x, long i) { return i >= 0 && i < 8 ? x : -x; }").body
    assert re.search(r"setp\.\w+\.u64", ptx(launch_source(function)))
    again = loaded(tmp_path, source(function, "c", "test")).body
    assert CompiledKernel(CpuProgram(again), {})(1.0, [-1, 3, 9]).tolist() == [-1, 1, -1]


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


@pytest.mark.skipif(runtime.has_device(), reason="this machine has a GPU")
def test_without_a_gpu_the_error_says_what_to_do():
    study = as_written(root, ROOT_INPUTS, target="cuda")
    assert study.baseline.evidence == "emulated"
    with pytest.raises(lab.LabError, match="GPU.*target='cpu'"):
        study.baseline.jit()


@pytest.fixture
def on_gpu(xp):
    return lambda kernel, **outputs: CompiledKernel(CudaProgram(lab.kernel(kernel).body), outputs)


@pytest.mark.parametrize("type_", ["double", "float"])
def test_a_table_may_hold_infinities_and_nans(on_gpu, tmp_path, type_):
    text = f"""#include <math.h>
    static const {type_} table[] = {{0.1, INFINITY, -INFINITY, NAN, -0.0, 1e-40}};
    {type_} lookup(long i) {{ return table[i]; }}"""
    kernel = loaded(tmp_path, text)
    expected = np.array([0.1, np.inf, -np.inf, np.nan, -0.0, 1e-40], kernel.body.results[0].dtype)
    assert_same_bits(on_gpu(kernel)(np.arange(6)), expected)
    assert ".entry" in ptx(source(kernel.body, "cuda", "test"))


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


def test_cupy_arrays_stay_on_the_device(xp):
    choice, b = explore(root, ROOT_INPUTS).most_accurate(), np.geomspace(10, 1e10, 1000)
    result = choice.jit("cuda")(xp.asarray(b), 1.0)
    assert isinstance(result, xp.ndarray)
    assert_same_bits(result.get(), choice.jit()(b, 1.0))


@pytest.mark.parametrize(
    ("precision", "access"), [("binary32", r"v4\.[fbu]32"), ("binary64", r"v2\.[fbu]64")]
)
def test_a_light_kernel_moves_16_bytes_at_once(precision, access):
    function = lab.kernel(lambda a, x, y: a * x + y, precision=precision).body
    assembly = ptx(launch_source(function, frozenset("a"), pack_size(function)))
    assert len(re.findall(rf"ld\.global\S*\.{access}", assembly)) == 2
    assert len(re.findall(rf"st\.global\S*\.{access}", assembly)) == 1


@pytest.mark.parametrize("count", [1, 3, 4, 1027])
@pytest.mark.parametrize("offset", [0, 1])
def test_packed_and_unaligned_launches_equal_numpy(simulated, count, offset):
    kernel = lab.kernel(lambda a, x: (a * x + 1, x / a), precision="binary32")
    x = np.linspace(1, 2, count + offset, dtype=np.float32)
    got = CompiledKernel(CudaProgram(kernel.body), {})(3.0, simulated.asarray(x)[offset:])
    assert_same_bits([own.get() for own in got], (3 * x[offset:] + 1, x[offset:] / 3))
    assert ("lab_pack_of_float" in simulated.launches[-1].source) == (offset == 0)


def test_a_kernel_is_compiled_once_for_each_version_of_nvrtc(simulated, monkeypatch, tmp_path):
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(tmp_path))
    text = launch_source(lab.kernel(root).body)
    for version, compilations in [("12.9", 1), ("12.9", 1), ("13.0", 2)]:
        monkeypatch.setattr(runtime, "nvrtc_version", lambda version=version: version)
        runtime._module.cache_clear()
        runtime.load_kernels(simulated, text)
        assert len(simulated.compiled) == compilations
