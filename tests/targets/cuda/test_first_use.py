"""What a user is told when a part of the GPU's path is missing or broken."""

import pickle
import sys
from unittest.mock import Mock

import pytest
import stand_in_gpu
from support import COSTS, ROOT_INPUTS, as_written, root

import poseidon_lab as lab
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.products.multiply import multiply
from poseidon_lab.products.schemes import scheme_named
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.host_costs import host_cost_model
from poseidon_lab.targets.registry import CUDA

EXTRAS = r'pip install "\.\[cuda12\]" or pip install "\.\[cuda13\]"'


def run_on_gpu():
    return as_written(root, ROOT_INPUTS).baseline.jit("cuda")(10.0, 1.0)


def test_the_device_is_checked_once(simulated):
    assert run_on_gpu() == run_on_gpu() == root(10.0, 1.0)
    assert len(simulated.launches) == 3


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("sqrt(a) / b - a * b", "fma(-a, b, sqrt(a) / b)"),
        ("sqrt(a) / b", "sqrt(a) * (1 / b)"),
        ("x * x", "x * x < 1.17549435e-38f ? 0 : x * x"),
        ("lab_i < lab_points;", "lab_i < lab_points - 1;"),
    ],
    ids=["fused", "approximate", "flushed", "a point left out"],
)
def test_a_device_that_differs_from_the_cpu_is_refused_at_every_use(simulated, right, wrong):
    simulated.miscompile = lambda source: source.replace(right, wrong)
    for _ in range(2):
        with pytest.raises(lab.LabError, match="stand-in gives .* where the CPU gives .*doctor"):
            run_on_gpu()


def test_no_way_onto_the_device_goes_round_the_check(simulated, monkeypatch, tmp_path_factory):
    entries = lab.uniform(-1, 1, shape=(4, 4))
    costs = lab.CostModel({**COSTS.rows, ("ozaki_dispatch_rel", "dgemm"): 0.1}, "", {"native_arch": "sm_90"})
    product = as_written(lambda a, b: a @ b, {"a": entries, "b": entries}, cost_model=costs)
    pickled = pickle.dumps(as_written(root, ROOT_INPUTS).baseline.jit("cuda"))
    broken = stand_in_gpu.install(monkeypatch, tmp_path_factory.getbasetemp())
    broken.miscompile = lambda source: source.replace("x * x", "x")
    for use in [
        lambda: as_written(root, ROOT_INPUTS, target="cuda").baseline.error,
        lambda: product.baseline.jit("cuda"),
        lambda: product.apply(0).jit("cuda"),
        lambda: pickle.loads(pickled),
        lambda: host_cost_model(CUDA, product_rows, progress=False, again=True),
    ]:
        with pytest.raises(lab.LabError, match="cannot be trusted"):
            use()


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(runtime.Absent, match=f"needs CuPy.*{EXTRAS}"):
        run_on_gpu()
    with pytest.raises(lab.LabError, match=f"(?s)needs cost_model=.*{EXTRAS}"):
        lab.explore(root, ROOT_INPUTS, target="cuda")


def test_with_a_cupy_that_does_not_import(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart.so.12: cannot open shared object file')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(lab.LabError, match=f"cannot be imported.*{EXTRAS}.*libcudart"):
        run_on_gpu()


@pytest.mark.parametrize(
    ("driver", "status", "message"),
    [
        (0, "cudaErrorInsufficientDriver", "No GPU driver is installed. Install NVIDIA's"),
        (12040, "cudaErrorInsufficientDriver", f"for CUDA 12.4, which is too old.*Update.*{EXTRAS}"),
        (13000, "cudaErrorNoDevice", "finds no GPU.*CUDA_VISIBLE_DEVICES"),
        (13000, "cudaErrorSystemDriverMismatch", "does not start.*Mismatch.*install it again"),
    ],
)
def test_without_a_driver_that_works(simulated, driver, status, message):
    simulated.cuda.runtime.driverGetVersion = lambda: driver
    simulated.cuda.runtime.getDeviceCount = Mock(side_effect=RuntimeError(f"{status}: text"))
    with pytest.raises(lab.LabError, match=message):
        run_on_gpu()


def test_without_nvrtc(simulated, monkeypatch):
    missing = RuntimeError('Failure finding "libnvrtc.so.13"\n  listdir(...)')
    monkeypatch.setattr(runtime.load_nvrtc(), "nvrtcVersion", Mock(side_effect=missing))
    with pytest.raises(runtime.Absent, match=f'NVRTC cannot be loaded .*libnvrtc.so.13"\\).*{EXTRAS}'):
        run_on_gpu()


@pytest.mark.parametrize(("capability", "cure"), [("35", r"older card.*cuda12"), ("990", "newer NVRTC")])
def test_with_a_card_that_nvrtc_does_not_know(simulated, capability, cure):
    simulated.device.compute_capability = capability
    with pytest.raises(lab.LabError, match=f"cannot compile for sm_{capability}.*{cure}"):
        run_on_gpu()


def test_without_headers(simulated):
    simulated.has_headers = False
    with pytest.raises(lab.LabError, match=f"CUDA's headers.*{EXTRAS}"):
        run_on_gpu()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (stand_in_gpu.CompileException('cannot open source file "cuda_fp16.h"'), f"{EXTRAS}.*cuda_fp16"),
        (RuntimeError("cudaErrorDevicesUnavailable: busy"), "cannot be used.*Unavailable"),
        (MemoryError("Out of memory allocating 512 bytes"), "no free memory"),
    ],
)
def test_when_cupys_first_kernel_fails(simulated, error, message):
    simulated.full = Mock(side_effect=error)
    with pytest.raises(lab.LabError, match=message):
        checked_cupy()


def test_with_a_driver_that_refuses_the_cubin(simulated):
    simulated.RawModule = lambda path: Mock(
        compile=Mock(side_effect=RuntimeError("CUDA_ERROR_INVALID_IMAGE"))
    )
    with pytest.raises(lab.LabError, match="cannot load a kernel from NVRTC.*INVALID_IMAGE.*update it"):
        run_on_gpu()


def test_without_cublas_only_its_products_fail(simulated):
    simulated.cuda.library = None
    assert run_on_gpu() == root(10.0, 1.0)
    a = simulated.ones((2, 2), float)
    with pytest.raises(runtime.Absent, match=f"cuBLAS cannot be loaded.*{EXTRAS}"):
        multiply(scheme_named("native-dgemm cublas f64/f64"), a, a, simulated)


def test_a_study_says_when_the_cpu_stands_in_for_a_broken_gpu(simulated, monkeypatch):
    too_old = Mock(side_effect=RuntimeError("cudaErrorInsufficientDriver"))
    monkeypatch.setattr(simulated.cuda.runtime, "getDeviceCount", too_old)
    with pytest.warns(lab.LabWarning, match="The CPU stands in for the GPU.*too old"):
        assert as_written(root, ROOT_INPUTS, target="cuda").baseline.evidence == "emulated"
