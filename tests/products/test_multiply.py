"""The CuPy path. Tests that take `xp` run on the stand-in, and again on a GPU where there is one."""

from dataclasses import replace
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest
from support import COSTS, as_written

import poseidon_lab as lab
from poseidon_lab.errors import LabError
from poseidon_lab.products import multiply as multiplying
from poseidon_lab.products.calibration import SCALAR_CUDA, product_rows, scalar_product
from poseidon_lab.products.cuda import device, tensor_kernel, tuning
from poseidon_lab.products.cuda.schedule import UNPIPELINED, Pipeline
from poseidon_lab.products.cuda.variants import Variant, default_variant, tilings
from poseidon_lab.products.emulation import emulate, exact_product, normwise_error
from poseidon_lab.products.multiply import cuda_source, multiply
from poseidon_lab.products.schemes import CPU_SCHEMES, GPU_SCHEMES, scheme_named
from poseidon_lab.progress import watched
from poseidon_lab.targets.cuda.runtime import compile_cuda

# Upstream's other tiles are the same kernels.
DISTINCT = list({scheme.row: scheme for scheme in GPU_SCHEMES[::-1]}.values())[::-1]
HALF = scheme_named("wmma m16n16k16 f16/f32")
OZAKI = scheme_named("ozaki-ii nm=14 wmma m16n16k16 s8/s32")
CORRECTED = scheme_named("tcec-dispatch wmma m16n16k16 f16/f32")
DGEMM = scheme_named("native-dgemm cublas f64/f64")
SGEMM = scheme_named("direct-dispatch cublas f32/f32")
BFLOAT = scheme_named("direct-dispatch cublas bf16/f32")


def matrices(m, n, k, dtype=np.float64):
    rng = np.random.default_rng(k)
    return rng.standard_normal((m, k)).astype(dtype), rng.standard_normal((k, n)).astype(dtype)


def host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def run(xp, scheme, a, b, **options):
    return host(multiply(scheme, xp.asarray(a), xp.asarray(b), xp, **options))


@pytest.mark.parametrize("scheme", DISTINCT, ids=str)
def test_every_kernel_compiles(scheme):
    pytest.importorskip("cuda.bindings.nvrtc")
    _, ptx = compile_cuda(cuda_source(scheme) or SCALAR_CUDA, "sm_90")
    assert ".local" not in ptx
    for instruction in ("mma.sync", "ldmatrix", "cp.async"):
        assert (instruction in ptx) == scheme.in_kernel


@pytest.mark.parametrize("scheme", DISTINCT, ids=str)
def test_the_kernels_compute_what_is_emulated(simulated, scheme):
    a, b = matrices(37, 41, 75)
    got, expected = run(simulated, scheme, a, b), emulate(scheme, a, b)
    if scheme.operand == "f64":
        assert normwise_error(got, expected) < 1e-15
    elif scheme.operand == "f32":
        assert 1e-8 < normwise_error(got, a @ b) < normwise_error(expected, a @ b)
    elif scheme.family in ("direct-dispatch", "tcec-dispatch"):
        # The emulation truncates each of its 5 to 10 partial sums, and the stand-in for cuBLAS rounds once.
        assert 0 < normwise_error(got, expected) < 5e-7
    elif scheme.family == "tcec":
        assert normwise_error(got, expected) < 3e-8 and (got == expected).mean() > 0.8
    else:
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(("operand", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_cublas_is_given_the_rounded_entries(xp, operand, dtype):
    a, b = matrices(37, 41, 75, np.float32)
    got = run(xp, scheme_named(f"direct-dispatch cublas {operand}/f32"), a, b)
    left, right = (x.astype(dtype).astype(np.float64) for x in (a, b))
    assert normwise_error(got, left @ right) < 1e-6 and normwise_error(got, a @ b) > 1e-4


@pytest.mark.parametrize("scheme", [DGEMM, SGEMM, BFLOAT, OZAKI], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_conversions_keep_binary32_subnormals(xp, scheme, dtype, monkeypatch):
    monkeypatch.setattr(multiplying, "MAX_DEPTH", 2)
    a = np.arange(1, 10, dtype=dtype).reshape(3, 3) * dtype(2.0**-132)
    np.testing.assert_array_equal(run(xp, scheme, a, np.eye(3, dtype=dtype)), a)


@pytest.mark.parametrize("narrow", ["ABC", "AB", "C"])
def test_alpha_and_beta_keep_binary32_subnormals(xp, narrow):
    kernel = lab.kernel(
        "def f(A, B, C):\n"
        "    for i in range(3):\n"
        "        for j in range(3):\n"
        "            total = 0.0\n"
        "            for k in range(3):\n"
        "                total += A[i, k] * B[k, j]\n"
        "            C[i, j] = 0.5 * total + 0.25 * C[i, j]"
    )
    tiny = np.arange(1.0, 10).reshape(3, 3) * 2.0**-135
    given = {"A": tiny, "B": np.eye(3), "C": tiny.T}
    a, b, c = (x.astype(np.float32 if name in narrow else np.float64) for name, x in given.items())
    costs = lab.CostModel({**COSTS.rows, DGEMM.row: 0.1}, "", {"native_arch": "sm_90"})
    choice = as_written(kernel, {"A": a, "B": b, "C": lab.inout(c)}, cost_model=costs).apply(0)
    np.testing.assert_array_equal(choice.jit("cuda")(a, b, c), tiny / 2 + tiny.T / 4)


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", DISTINCT, ids=str)
def test_a_gpu_errs_within_four_times_the_emulation(scheme):
    import cupy

    a, b = matrices(300, 270, 2001)
    got, a, b = run(cupy, scheme, a, b)[-24:, -24:], a[-24:], b[:, -24:]
    measured, emulated = (normwise_error(c, exact_product(a, b)) for c in (got, emulate(scheme, a, b)))
    assert emulated / 4 < measured < emulated * 4


@pytest.mark.parametrize(
    "variant",
    [
        Variant(tilings(HALF)[0], UNPIPELINED),
        Variant(tilings(HALF)[1], Pipeline(3, 1.0, False)),
        Variant(tilings(HALF)[2], Pipeline(2, 0.25, True)),
        Variant(tilings(HALF)[3], Pipeline(1, 0.0, True)),
    ],
)
def test_variants_agree_to_the_bit_at_any_depth(xp, variant):
    for k in (1, 300):
        a, b = matrices(70, 9, k)
        np.testing.assert_array_equal(run(xp, HALF, a, b, variant=variant), run(xp, HALF, a, b))


@pytest.mark.parametrize("shape", [(1, 1, 1), (129, 257, 17), (1160, 130, 3)])
def test_edges_and_every_block_are_written(xp, shape):
    a, b = (np.rint(8 * x) for x in matrices(*shape))
    np.testing.assert_array_equal(run(xp, HALF, a, b), a @ b)


@pytest.mark.parametrize("scheme", [HALF, OZAKI, CORRECTED, DGEMM], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_strides_give_the_same_product(xp, scheme, dtype):
    whole = np.rint(8 * matrices(40, 1, 40, dtype)[0])
    for views in [
        lambda x: (x[:7, :9].T, x[3:8, 1:8].T),
        lambda x: (x[1:6, 2:35], x[:33, 4:7]),
        lambda x: (x[::-3, ::2], x[::2, ::-5]),
        lambda x: (x[:1].T, x[:, :1].T),
        lambda x: (x[:3, :0], x[:0, :2]),
    ]:
        got = host(multiply(scheme, *views(xp.asarray(whole)), xp))
        assert got.dtype == dtype and got.flags.c_contiguous
        np.testing.assert_array_equal(got, np.matmul(*views(whole)))


def test_native_products_read_transposed_views_in_place(simulated):
    x = simulated.asarray(matrices(9, 1, 9)[0])
    multiply(DGEMM, x[:4].T, x[1:5, :3], simulated)
    assert simulated.cuda.cublas.gemms[-1] == (x[1:].data.ptr, x.data.ptr)


def test_a_long_corrected_product_is_summed_in_slices(xp):
    a, b = matrices(9, 9, 4100)
    assert normwise_error(run(xp, CORRECTED, a, b), exact_product(a, b)) < 1e-6


def test_ozaki_scales_rows_of_any_size(xp):
    a, b = matrices(7, 260, 530)
    a *= np.array([1e-310, 1e-200, 1e-140, 0, 1, 1e140, 1e300])[:, None]
    a[4, 525], b[3, 1] = np.inf, np.nan
    got = run(xp, OZAKI, a, b)
    np.testing.assert_array_equal(got, emulate(OZAKI, a, b))
    assert np.isnan(got[4]).all() and np.isnan(got[:, 1]).all() and np.isnan(got).sum() == 260 + 6
    exact = exact_product(a, b)
    assert max(normwise_error(got[row, 2:], exact[row, 2:]) for row in (0, 1, 2, 3, 5, 6)) < 1e-14


def test_ozaki_slices_a_depth_that_would_overflow(xp, monkeypatch):
    monkeypatch.setattr(multiplying, "MAX_DEPTH", 32)
    a, b = matrices(3, 5, 70)
    assert normwise_error(run(xp, OZAKI, a, b), exact_product(a, b)) < 1e-15


@pytest.mark.parametrize(
    "broken",
    [
        lambda step: [] if step.kind == "barrier" else [step],
        lambda step: [replace(step, pending=step.pending + 1)],
    ],
    ids=["no barrier", "short wait"],
)
def test_a_schedule_that_the_checker_rejects_really_fails(simulated, monkeypatch, broken):
    (a, b), variant = matrices(128, 128, 128), default_variant(HALF)
    segments = tuple(tuple(new for step in own for new in broken(step)) for own in variant.schedule.segments)
    monkeypatch.setattr(Variant, "schedule", replace(variant.schedule, segments=segments))
    monkeypatch.setattr(device, "module_source", device.module_source.__wrapped__)
    with pytest.raises(LabError, match="segment 0"):
        run(simulated, HALF, a, b)
    monkeypatch.setattr(tensor_kernel, "check", lambda schedule: None)
    assert normwise_error(run(simulated, HALF, a, b), a @ b) > 0.1


def test_the_search_finds_the_best_variant_that_fits():
    timed = []

    def time(variant):
        timed.append(variant)
        own = variant.pipeline
        return 20 - 4 * (variant.tiling == tilings(HALF)[1]) - own.in_flight - own.share + own.mixed

    assert tuning.search(HALF, 99 * 1024, time) == Variant(tilings(HALF)[1], Pipeline(3, 1.0, False))
    assert len(timed) == len(set(timed)) < 20
    assert max(variant.shared_bytes(HALF) for variant in timed) <= 99 * 1024


def test_the_search_reports_its_progress_before_each_variant():
    events = []

    def time(variant):
        events.append(None)
        return 10 - variant.pipeline.in_flight

    with watched(events.append):
        tuning.search(HALF, 99 * 1024, time)
    titles, shares = zip(*filter(None, events))
    assert events[0] and set(titles) == {f"Tuning {HALF}, round {number}" for number in (1, 2)}
    assert len(set(shares)) >= events.count(None) - 1 and max(shares) < 1


def test_a_shape_is_tuned_once(xp, monkeypatch):
    times = []

    def search(scheme, limit, time):
        times.append(time(default_variant(scheme)))
        return default_variant(scheme)

    monkeypatch.setattr(tuning, "TUNED_FROM", 1000)
    monkeypatch.setattr(tuning, "search", search)
    monkeypatch.setattr(tuning, "_TUNED", {})
    for shape, searches in [((5, 5, 5), 0), ((20, 20, 20), 1), ((21, 20, 30), 1), ((20, 40, 20), 2)]:
        a, b = matrices(*shape)
        assert normwise_error(run(xp, HALF, a, b), a @ b) < 1e-3 and len(times) == searches
    assert min(times) > 0


def test_what_a_device_cannot_run_is_explained(simulated, monkeypatch):
    a, b = matrices(3, 3, 3)
    with pytest.raises(LabError, match="Convert them"):
        multiply(HALF, a, b, simulated)
    with monkeypatch.context() as patch, pytest.raises(LabError, match="NOT_SUPPORTED.*Pick another"):
        cublas = simulated.cuda.cublas
        patch.setattr(cublas, "gemmEx", Mock(side_effect=cublas.CUBLASError("CUBLAS_STATUS_NOT_SUPPORTED")))
        run(simulated, DGEMM, a, b)
    with pytest.raises(LabError, match="Lower in_flight"):
        run(simulated, HALF, a, b, variant=Variant(tilings(HALF)[3], Pipeline(4)))
    monkeypatch.setattr(simulated.device, "compute_capability", "75")
    with pytest.raises(LabError, match="capability 8.0"):
        run(simulated, HALF, a, b)


@pytest.mark.parametrize("scheme", [*CPU_SCHEMES, HALF], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numpy_multiplies_as_it_emulates(scheme, dtype):
    b, a = (x.T for x in matrices(5, 7, 30, dtype))
    got = multiply(scheme, a, b)
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, emulate(scheme, a, b))


def test_the_scalar_baselines_multiply(xp):
    a, b = matrices(19, 19, 19)
    for module in (np, xp):
        c = module.empty(a.shape, np.float64)
        scalar_product(module, module.asarray(a), module.asarray(b), c)()
        assert normwise_error(host(c), a @ b) < 1e-15


def test_a_device_is_calibrated_under_upstreams_names(xp):
    rows = product_rows(xp, size=8)
    assert rows.keys() == {row for scheme in DISTINCT for row in (scheme.row, scheme.tile_row) if row}
    assert min(rows.values()) > 0


def test_without_cublas_the_generated_kernels_are_still_priced(simulated):
    simulated.cuda.library = None
    with pytest.warns(lab.LabWarning, match=r"13 of the matrix products.*cuBLAS.*\[cuda12\].*calibrate"):
        rows = product_rows(simulated, size=8)
    assert rows.keys() == {row for own in DISTINCT if own.in_kernel for row in (own.row, own.tile_row)}


def test_blas_is_priced_as_a_share_of_the_loops_time(monkeypatch):
    seconds = iter([2.0, 1.0, 5e-6])

    def timed(run, **_):
        run()
        return [next(seconds)]

    monkeypatch.setattr("timeit.repeat", timed)
    monkeypatch.setattr("poseidon_lab.targets.cpu.program.CpuProgram.seconds", lambda *_: 8.0)
    assert product_rows(np, size=8) == {
        ("blas_dispatch_rel", "f64_f64"): 0.25,
        ("blas_dispatch_rel", "f32_f32"): 0.125,
        ("blas_call", "double"): 5000,
    }


@pytest.mark.parametrize("rest", ["", "\n    C[0, 0] = C[0, 0] + 1"], ids=["alone", "among other work"])
def test_a_raised_kernel_runs_on_the_device(xp, rest):
    kernel, (a, b) = lab.kernel("def f(A, B, C):\n    C += A.T @ B" + rest), matrices(9, 5, 20)
    inputs = {"A": a.T, "B": b, "C": lab.inout(np.ones((9, 5)))}
    costs = lab.CostModel({**COSTS.rows, HALF.row: 0.1, HALF.tile_row: 1}, "", {"native_arch": "sm_90"})
    choice = as_written(kernel, inputs, cost_model=costs).apply(0)
    fast = choice.jit("cuda")
    assert ("with the CPU" in repr(fast)) == bool(rest)
    arguments = a.T, b, np.ones((9, 5))
    np.testing.assert_allclose(fast(*arguments), choice.jit("cpu")(*arguments), atol=1e-5)
    assert 1e-5 < choice.compare(target="cpu").summary()["mean"]["relative"] < 1e-3
