import pickle
import warnings

import mpmath
import numpy as np
import pytest
from support import BLAS_COSTS, ROOT, as_written, explore, loaded, upstream_file

import poseidon_lab as lab
from poseidon_lab.products import program, upstream_errors
from poseidon_lab.products.exploring import find_products
from poseidon_lab.profiling import tapes
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.solve.evaluation import at_confidence


def product(A, B):
    return A @ B


def matrices(n, lo=-1, hi=1):
    return {name: lab.uniform(lo, hi, shape=(n, n)) for name in "AB"}


def on_rtx5090(kernel, inputs=None, **options):
    return as_written(
        kernel, inputs, target="cuda", cost_model=upstream_file("cm_sm_120_RTX5090.csv"), **options
    )


def names(choice):
    return " ".join(choice.candidates.name)


@pytest.mark.parametrize("model", ["measured", "poseidon"])
def test_a_tightening_tau_walks_from_direct_through_corrected_to_ozaki(model):
    inputs = {"a": lab.uniform(-1, 1, shape=4096), "b": lab.uniform(-1, 1, shape=4096), "c": lab.output(4096)}
    study = on_rtx5090(
        lab.load(ROOT / "data/matmul.cu"), inputs | {"n": 64}, launch=((4, 4), (16, 16)), model=model
    )
    picks = [study.pick(tau=tau) for tau in (1e-3, 1e-6, 1e-12)]
    assert [names(choice).split()[0] for choice in picks] == ["direct-dispatch", "tcec-dispatch", "ozaki-ii"]
    assert picks[0].cost < picks[1].cost < picks[2].cost < 0.1
    assert all(choice.error <= tau for choice, tau in zip(picks, (1e-3, 1e-6, 1e-12)))
    assert dict(study.profile.header)["RedTrip"].endswith(" 64")
    # With a run-time shape upstream has no code inside the kernel: seven of Ozaki-II, then tcec-dispatch.
    with pytest.warns(lab.LabWarning, match="M0=tcec-dispatch"):
        assert picks[1].apply_rewrites == "M0_7"
    assert study.apply("M0_7") == study.apply("M0=tcec-dispatch wmma m16n16k16 f16/f32") == picks[1]
    generated = study.candidates[study.candidates.name.str.match("wmma|tcec n")]
    assert len(generated) == (11 if model == "measured" else 0) and not generated.exportable.any()


CONSTANT = """
__global__ void f(const double* a, const double* b, double* c) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    double s = 0;
    #pragma unroll 1
    for (int k = 0; k < 48; k++) s += a[i * 48 + k] * b[k * 32 + j];
    c[i * 32 + j] = s;
}
"""


def test_a_constant_loop_exports_its_tensor_core_code_and_needs_only_a_profile(tmp_path):
    kernel = loaded(tmp_path, CONSTANT, ".cu")
    inputs = {"a": lab.uniform(0, 1, shape=1536), "b": lab.uniform(0, 1, shape=1536), "c": lab.output(1024)}
    study = on_rtx5090(kernel, inputs, launch=((2, 2), (16, 16)))
    choice = study.apply("M0_1")
    assert names(choice) == "wmma m16n16k16 f16/f32" and "mma.sync" in choice.source("cuda")
    with warnings.catch_warnings(action="ignore"):
        export = choice.export(tmp_path / "out", "G3")
    assert export.apply_rewrites.endswith(":M0=wmma m16n16k16 f16/f32") and study.apply(export) == choice
    assert "ReductionTrip = 0 48" in next((export.folder / "poseidon.profile").iterdir()).read_text()
    blind = on_rtx5090(kernel, profile=study.profile.save(tmp_path), model="poseidon")
    assert names(blind.pick(tau=1e-10)).startswith("ozaki-ii") and blind.baseline.cost == 1


@pytest.mark.parametrize(("size", "why"), [(1e6, "overflows binary16"), (1e-9, "binary16 flushes")])
@pytest.mark.parametrize("model", ["measured", "poseidon"])
def test_what_binary16_cannot_hold_is_refused(size, why, model):
    inputs = {name: lab.uniform(size, 2 * size, shape=1024) for name in "ab"} | {
        "c": lab.output(1024),
        "n": 32,
    }
    study = on_rtx5090(lab.load(ROOT / "data/matmul.cu"), inputs, launch=((2, 2), (16, 16)), model=model)
    assert not study.candidates.name.str.contains(" f16/").any()
    assert study.remarks.message.str.contains(f"cublas f16/f32 is not offered: .*{why}").any()
    assert "bf16" in names(study.pick(tau=1e-2))


def test_ozaki_is_offered_only_where_it_beats_fp64():
    slow = lab.read_cost_model(upstream_file("cm_sm_120_RTX5090.csv"))
    fast = lab.CostModel(slow.rows | {("ozaki_dispatch_rel", "dgemm"): 0.035}, "", slow.header)
    offered = as_written(product, matrices(24), target="cuda", cost_model=fast).candidates.name
    assert [name.split()[1] for name in offered if "ozaki" in name] == ["nm=8", "nm=9"]


def sandwich(A, B, S, C, scale):
    for i in range(len(A)):
        for k in range(A.shape[1]):
            S[i, k] = A[i, k] * A[i, k] - 0.25
    alpha = 3 / scale
    for i in range(len(C)):
        for j in range(C.shape[1]):
            total = 0.0
            for k in range(len(B)):
                total += S[i, k] * B[k, j]
            C[i, j] = alpha * total + 0.5 * C[i, j]
    for i in range(len(C)):
        C[i, 0] = C[i, 0] * C[i, 1] + 1


SANDWICH = matrices(20, 0, 1) | {"S": lab.output(20, 20), "C": lab.inout(np.ones((20, 20))), "scale": (1, 2)}


@pytest.fixture(scope="module")
def mixed():
    return explore(sandwich, SANDWICH, cost_model=BLAS_COSTS, enable_rewrites=False)


def test_adjoints_pass_through_a_product_that_is_not_taped(mixed, monkeypatch):
    state = mixed._state
    function, points = mixed.kernel.canonical, state.runs.scoring.sample.points.take(slice(2))
    taped = Recorder(function).profile(iter([points])).to_frame()
    monkeypatch.setattr(tapes, "_TAPE_ROWS", 2048)
    monkeypatch.setattr(tapes, "MAX_OPERATIONS_PER_POINT", 2048)
    spared = find_products(mixed.kernel, points).recorder().profile(iter([points]))
    columns = [
        "executions",
        "min",
        "max",
        "sum_sens",
        "sum_grad",
        "sum_abs_grad",
        "operand0_max",
        "operand1_min",
    ]
    # So small a product is sampled whole.
    np.testing.assert_allclose(spared.to_frame()[columns], taped[columns], rtol=1e-9, atol=1e-12)


def test_exact_values_and_normwise_errors_agree_with_mpmath():
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(2, 20, 20))
    study = as_written(product, {"A": a, "B": b}, cost_model=BLAS_COSTS)
    with mpmath.workprec(300):
        exact = np.array((mpmath.matrix(a.tolist()) * mpmath.matrix(b.tolist())).tolist(), float)
    frame = study.apply(1).compare().to_frame()
    np.testing.assert_array_equal(frame.exact, exact.ravel())
    assert frame.mpmath_agrees.all()
    expected = np.linalg.norm(study.apply(1).jit()(a, b) - exact) / np.linalg.norm(exact)
    assert study.apply(1).error == pytest.approx(expected)
    assert study.apply(1).predicted_error == pytest.approx(expected, rel=0.2)


def test_a_product_conflicts_with_its_own_loops_and_combines_with_the_rest(mixed):
    rows = mixed.candidates
    single = rows.index[rows.name == "blas f32/f32"][0]
    inside = rows.index[(rows.kind == "precision") & (rows.line == rows.line[single])][0]
    with pytest.raises(lab.LabError, match="same loops"):
        mixed.apply([single, inside])
    cheapest = mixed.pick(tau=1e-5)
    assert single in cheapest.rows and 1e-9 < cheapest.error < 1e-5 and cheapest.cost < 0.3
    assert 1e-9 < mixed.apply([single, rows.index[rows.line == rows.line.min()][0]]).error < 1e-5
    assert names(mixed.pick(tau=1e-14)) == "blas f64/f64"


def test_a_study_with_a_product_is_saved_pickled_and_shown(mixed, tmp_path):
    choice = mixed.pick(tau=1e-5)
    mixed.save(tmp_path / "s.study")
    for copy in (lab.read_study(tmp_path / "s.study"), pickle.loads(pickle.dumps(mixed))):
        again = copy.apply(choice.rows)
        assert again.cost == choice.cost and again.compare().summary()["mean"]["relative"] == pytest.approx(
            choice.error
        )
    mixed.report(tmp_path / "s.html")
    widget = mixed.widget()
    for tab in ("Operations", "Trace", "Inputs", "Export", "Keep", "Candidates"):
        widget.show_tab(tab)
    assert "matrix product" in widget._page
    with pytest.raises(lab.LabError, match="jit"):
        choice.source("c")


def test_confidence_holds_tau_at_a_share_of_the_points():
    assert [at_confidence(range(1, 21), level) for level in (None, 0.5, 0.95, 1)] == [10.5, 10, 19, 20]
    study = as_written(product, matrices(6), cost_model=BLAS_COSTS)
    errors = study.apply(1).compare().to_frame().relative
    tau = errors.quantile(0.8)
    assert [names(study.pick(tau=tau, confidence=c)) for c in (0.7, 0.9)] == ["blas f32/f32", "blas f64/f64"]
    with pytest.raises(lab.LabError, match="confidence="):
        study.pick(tau=1, confidence=95)


def test_an_error_inside_a_product_reaches_the_caller(monkeypatch):
    fast = as_written(product, matrices(4), cost_model=BLAS_COSTS).apply(0).jit()
    monkeypatch.setattr(program, "multiply", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fast(np.eye(2), np.eye(2))


def test_a_product_beyond_the_limit_is_refused():
    with pytest.raises(lab.LabError, match="smaller size"):
        as_written(product, {"A": np.ones((1100, 1100)), "B": np.ones((1100, 1100))})


def test_the_twister_is_mt19937_64():
    stream = upstream_errors.twister(5489)
    # The C++ standard gives the 10,000th output.
    assert np.concatenate([next(stream) for _ in range(33)])[9999] == 9981545732273789042
