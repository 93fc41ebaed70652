from dataclasses import replace

import numpy as np
import pytest
import stand_in_gpu
from support import explore

import poseidon_lab as lab
from poseidon_lab.cli import main
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import F16, F32
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.products.schemes import scheme_named
from poseidon_lab.targets import host_costs, microbenchmarks, microkernels
from poseidon_lab.targets.costs import STREAM, is_libm_call
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import calibration
from poseidon_lab.targets.points import Points, execute
from poseidon_lab.targets.registry import CUDA

DGEMM, HALF = map(scheme_named, ["native-dgemm cublas f64/f64", "wmma m16n16k16 f16/f32"])


@pytest.mark.parametrize(
    ("op", "type_"),
    [*((op, F32) for op in [*OPERATORS, *PRIMITIVES]), *((op, F16) for op in sorted(HALF_OPERATIONS))],
)
def test_no_operation_is_timed_on_nan_or_infinity(op, type_):
    """Every copy's result reaches the sum that is returned."""
    copies = 3 * calibration._GPU.calls if is_libm_call(op) else 4 * calibration._GPU.copies
    function = microkernels.repeated(op, type_, copies if type_ is F32 or op == "mul" else 16)
    (result,) = execute(CpuProgram(function, optimize=False), Points(256, microkernels.operands(F32, 256)))
    assert np.isfinite(result).all()


@pytest.fixture
def small(simulated, monkeypatch, tmp_path):
    """A GPU that is calibrated on a few points, operations and products."""
    monkeypatch.setattr(host_costs, "host_model_path", lambda target: tmp_path / "cached.csv")
    monkeypatch.setattr(calibration, "_GPU", replace(calibration._GPU, points=64, calls=1, copies=2))
    monkeypatch.setattr(calibration, "_STREAMED_POINTS", 1024)
    monkeypatch.setattr(microbenchmarks, "_REPEATS", 1)
    for module in (host_costs, microbenchmarks, calibration):
        monkeypatch.setattr(module, "OPERATORS", {op: OPERATORS[op] for op in (*HALF_OPERATIONS, "log")})
    monkeypatch.setattr(calibration, "PRIMITIVES", {"approx_log2": PRIMITIVES["approx_log2"]})
    monkeypatch.setattr(microbenchmarks, "EXPONENT_OPS", ())
    monkeypatch.setattr("poseidon_lab.products.calibration._GPU_SIZE", 8)
    monkeypatch.setattr("poseidon_lab.products.calibration.GPU_SCHEMES", (HALF, DGEMM))
    return simulated


def gpu_cost_model():
    return host_costs.host_cost_model(CUDA, product_rows, progress=False)


@pytest.mark.slow
def test_a_gpu_is_measured_once(small):
    model = gpu_cost_model()
    assert model.is_gpu and model.header["device"] == "stand-in"
    assert all(model.rows[row, t] > 0 for row in ("fadd", "fmul", "log") for t in ("double", "float"))
    launches = len(small.launches)
    assert gpu_cost_model() == model and len(small.launches) == launches


def test_the_stream_row_leaves_out_the_latency_of_a_launch(small):
    model = gpu_cost_model()
    assert model.rows[STREAM] == pytest.approx(1e9 * stand_in_gpu.SECONDS_PER_BYTE)


def test_the_two_kernels_of_a_price_are_launched_alike(small):
    """The JIT would pack the one with 64 copies, and not the one with 256."""
    CUDA.array_module()
    small.launches.clear()
    mode = replace(calibration._GPU, points=4096, copies=64)
    microbenchmarks.measure_rows(microbenchmarks.Microbenchmark("mul", F32), mode, {})
    short, long = small.launches
    assert short.source != long.source and short.grid == long.grid


@pytest.mark.parametrize(("capability", "formats"), [("90", {"FP16", "BF16"}), ("75", {"FP16"})])
def test_the_16_bit_formats_of_the_card_are_priced_and_offered(small, capability, formats):
    small.device.compute_capability = capability
    model = gpu_cost_model()
    assert any("fma.rn.f16" in launch.source for launch in small.launches)
    for half in model.header["scalar_types"].split(",")[2:]:
        assert model.rows["log", half] > model.rows["log", "float"]
        assert {
            (f"fptrunc_double_to_{half}", "double"),
            (f"fpext_{half}_to_float", half),
        } <= model.rows.keys()
    study = explore(lambda x: x * x + x, {"x": (1, 2)}, cost_model=model, enable_rewrites=False)
    assert {name for name in ("FP16", "BF16") if study.candidates.name.str.contains(name).any()} == formats


def test_without_cublas_the_rest_of_the_model_is_saved(small, tmp_path, capsys):
    small.cuda.library = None
    assert main(["calibrate", "--target", "cuda", "--output", str(tmp_path / "model.csv")]) == 0
    rows = lab.read_cost_model(tmp_path / "model.csv").rows
    assert {("fadd", "double"), HALF.row} <= rows.keys() and DGEMM.row not in rows
    assert "cuBLAS cannot be loaded" in capsys.readouterr().err
