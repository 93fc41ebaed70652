import math
import re
from dataclasses import replace

import numpy as np
import pytest
import stand_in_gpu
from support import (
    ROOT_INPUTS,
    as_written,
    assert_same_bits,
    compiled,
    explore,
    root,
    three_results,
)

import poseidon_lab as lab
from poseidon_lab.backends import calibrate, cuda
from poseidon_lab.backends.calling import CompiledKernel
from poseidon_lab.backends.printers import source
from poseidon_lab.backends.printers.cuda import launch_source, pack_size
from poseidon_lab.ir.expr import SYMBOLS
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES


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


@pytest.fixture
def host_as_gpu(monkeypatch, tmp_path):
    return stand_in_gpu.install(monkeypatch, tmp_path)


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
def test_packed_and_unaligned_launches_equal_numpy(host_as_gpu, count, offset):
    kernel = lab.kernel(lambda a, x: (a * x + 1, x / a), precision="binary32")
    x = host_as_gpu.asarray(np.linspace(1, 2, count + offset, dtype=np.float32))[offset:]
    got = CompiledKernel(cuda.CudaProgram(kernel.body), {})(3.0, x)
    assert_same_bits(got, (3 * x + 1, x / 3))
    assert ("lab_pack_of_float" in host_as_gpu.launched[-1]) == (offset == 0)


def test_a_kernel_is_compiled_once_across_processes(host_as_gpu):
    for _ in range(2):
        cuda._module.cache_clear()
        cuda.CudaProgram(lab.kernel(root).body)
    assert len(host_as_gpu.compiled) == 1


class ByInterface:
    __cuda_array_interface__ = None

    def __init__(self, array):
        self.__array_interface__, self.array = array.__array_interface__, array


class ByDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize("foreign", [ByInterface, ByDlpack])
def test_other_libraries_arrays_are_used_in_place(host_as_gpu, foreign):
    run, x, y = (
        CompiledKernel(cuda.CudaProgram(lab.kernel(lambda x: 2 * x).body), {}),
        np.arange(5.0),
        np.zeros(5),
    )
    assert isinstance(run(foreign(x)), host_as_gpu.ndarray)
    assert run(foreign(x), out=(out := foreign(y))) is out
    assert_same_bits(y, 2 * x)


def test_a_gpu_is_calibrated_and_timed_as_a_cpu_is(host_as_gpu, monkeypatch):
    monkeypatch.setattr(calibrate, "_GPU", replace(calibrate._GPU, points=64, streamed=64, calls=1, copies=4))
    monkeypatch.setattr(calibrate, "_REPEATS", 1)
    monkeypatch.setattr(calibrate, "product_rows", lambda *_, **__: {})
    monkeypatch.setattr(calibrate, "OPERATORS", {op: OPERATORS[op] for op in ("add", "mul", "fma", "exp")})
    monkeypatch.setattr(calibrate, "PRIMITIVES", {op: PRIMITIVES[op] for op in calibrate.EXPONENT_OPS})
    model = calibrate.host_cost_model(False, "cuda")
    assert model.is_gpu and model.header["device"] == "host"
    assert all(model.rows[row, t] > 0 for row in ("fadd", "fmul", "exp") for t in ("double", "float"))
    launches = len(host_as_gpu.launched)
    assert calibrate.host_cost_model(False, "cuda") == model and len(host_as_gpu.launched) == launches > 0
