"""CUDA kernels and products with a GPU thread for each of their threads or elements."""

import math
import pickle

import numpy as np
import pytest
from support import COSTS, ROOT, as_written, assert_same_bits, explore, loaded

import poseidon_lab as lab
from poseidon_lab.study.arguments import launched
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda.grids import GridProgram

# A launch that falls back on one thread warns.
pytestmark = pytest.mark.filterwarnings("error::poseidon_lab.LabWarning")
BODIES = {"bodies": lab.uniform(0, 1, shape=24), "out": lab.output(18), "n": 6, "softening": 0.1}


def random(*shape):
    return np.random.default_rng(math.prod(shape)).uniform(-1, 1, shape)


def on_both(function, launch=None):
    return CompiledKernel(GridProgram(function, launch), {}), CompiledKernel(CpuProgram(function), {})


def cuda_kernel(folder, body, launch=(2, 4), parameters="double *y, const double *x, int n"):
    text = f"__global__ void k({parameters}) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"
    kernel = launched(loaded(folder, text, ".cu"), launch, needed=True)
    return on_both(kernel.body, kernel.imported.launch)


def watches(xp):
    return sum("lab_touch" in launch.source for launch in xp.launches)


def test_a_cuda_kernel_and_all_its_picks_are_launched_as_written(simulated, tmp_path):
    options = {"launch": (2, 4), "enable_rewrites": False, "two_tier_step": 100}
    study = explore(lab.load(ROOT / "data" / "nbody.cu"), BODIES, storage="binary32", **options)
    study.save(tmp_path / "saved.study")
    picks = [study.apply(row) for row in study.candidates.groupby("kind").tail(1).index]
    assert len(picks) > 1
    arguments = random(24), 6, 0.1
    for choice in [study.baseline, *picks, lab.read_study(tmp_path / "saved.study").baseline]:
        run = pickle.loads(pickle.dumps(choice.jit("cuda")))
        assert_same_bits(run(*arguments), choice.jit("cpu")(*arguments))
        assert (simulated.launches[-1].grid, simulated.launches[-1].block) == ((2, 1, 1), (4, 1, 1))


def test_a_study_for_the_gpu_is_scored_on_the_grid(simulated):
    study = as_written(lab.load(ROOT / "data" / "nbody.cu"), BODIES, launch=(2, 4), target="cuda")
    assert study.baseline.error < 1e-14 and study.baseline.evidence == "fresh"
    assert simulated.launches[-1].block == (4, 1, 1)


def test_every_thread_of_three_axes_and_several_points_knows_its_place(xp, tmp_path):
    body = """
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int lane = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        y[block * 24 + lane] += x[0] + (block * 24 + lane);"""
    gpu, _ = cuda_kernel(tmp_path, body, launch=((2, 3, 5), (4, 2, 3)))
    got = gpu(np.zeros(720), [[0.25], [0.5]], 0)
    assert_same_bits(got, np.arange(720) + np.array([[0.25], [0.5]]))


@pytest.mark.parametrize(
    "body",
    [
        "for (int j = i; j < n; j += blockDim.x * gridDim.x) y[j] = 2 * y[j] + x[j];",
        "if (x[i] > 0) y[i] = x[i];",
        "y[i] = y[10] * x[i];",
        "double t[4]; for (int j = 0; j < 4; j++) t[(i + j) % 4] = x[i + j]; y[i] = t[n % 4];",
    ],
    ids=["grid stride", "conditional", "shared read", "local array"],
)
def test_threads_that_keep_apart_run_in_parallel(xp, tmp_path, body):
    gpu, cpu = cuda_kernel(tmp_path, body)
    assert_same_bits(gpu(random(21), random(22), 21), cpu(random(21), random(22), 21))


@pytest.mark.parametrize(
    "body",
    [
        "y[i + 1] = y[i] + x[i];",
        "y[i] = y[i + 1] + x[i];",
        "y[i / 2] = x[i];",
        "atomicAdd(y, x[i]);",
        "y[i] = i + 1; y[8 + i] = x[(int)y[(i + 7) % 8] * (i > 0) - 1 + (i == 0)];",
    ],
    ids=["read after write", "write after read", "two writes", "atomic", "a race that stops"],
)
def test_threads_that_interact_give_the_cpus_result(xp, tmp_path, body):
    gpu, cpu = cuda_kernel(tmp_path, body)
    with pytest.warns(lab.LabWarning, match="One GPU thread runs each call of k, since its threads"):
        assert_same_bits(gpu(random(21), random(22), 0), cpu(random(21), random(22), 0))
    assert "one thread for each call" in repr(gpu)


@pytest.mark.parametrize(
    ("body", "apart", "together"),
    [
        ("y[i * n] = x[i];", (np.arange(8.0), 1), (np.arange(8.0), 0)),
        ("y[(int)x[i]] = i;", (np.arange(8.0), 0), (np.zeros(8), 0)),
        ("if (x[i] < 1) y[0] = i;", (np.arange(8.0), 0), (np.zeros(8), 0)),
        ("int j = i; while (x[j] < 1) j++; y[j] = i;", (np.ones(8), 0), (np.arange(8.0) // 7, 0)),
    ],
    ids=["an integer", "an index", "a condition", "a loop"],
)
def test_a_later_call_may_interact_where_an_earlier_one_did_not(xp, tmp_path, body, apart, together):
    gpu, cpu = cuda_kernel(tmp_path, body)
    assert_same_bits(gpu(np.zeros(8), *apart), cpu(np.zeros(8), *apart))
    with pytest.warns(lab.LabWarning, match="One GPU thread"):
        assert_same_bits(gpu(np.zeros(8), *together), cpu(np.zeros(8), *together))


def test_a_launch_is_watched_once_where_only_integers_steer_it(simulated, tmp_path):
    gpu, _ = cuda_kernel(tmp_path, "if (i < n) y[i] = x[i] > 0 ? sqrt(x[i]) : 0;")
    for x, n, expected in [(random(8), 8, 1), (-random(8), 8, 1), (random(8), 5, 2), (random(8), 8, 2)]:
        gpu(np.zeros(8), x, n)
        assert watches(simulated) == expected


def test_a_thread_that_leaves_its_array_is_reported(xp, tmp_path):
    gpu, _ = cuda_kernel(tmp_path, "y[i] = x[i];")
    with pytest.raises(lab.LabError, match="out of range for y"):
        gpu(np.zeros(7), np.ones(8), 0)


def test_a_launch_that_no_gpu_takes_is_refused(simulated, tmp_path):
    with pytest.raises(lab.LabError, match="No GPU can run.*1,024 threads"):
        cuda_kernel(tmp_path, "y[i] = x[i];", launch=(1, 2048))


def test_a_python_product_has_a_thread_for_each_element(simulated):
    entries = lab.uniform(-1, 1, shape=(4, 4))
    choice = as_written(lambda a, b: a @ b, {"a": entries, "b": entries}).baseline
    for a, b in [
        (random(3, 5, 7), random(7, 2)),
        (random(1, 1), random(1, 1)),
        (random(32, 9), random(9, 64)),
    ]:
        assert_same_bits(choice.jit("cuda")(a, b), choice.jit("cpu")(a, b))
    assert math.prod(simulated.launches[-1].grid + simulated.launches[-1].block) == 32 * 64


ROWS, COLUMNS, DEPTH = (f"for (int {i} = 0; {i} < {n}; {i}++)" for i, n in ("im", "jn", "pk"))
UPDATE = "c[i * n + j] += a[i * k + p] * b[p * n + j];"
PRODUCTS = {
    "dot": f"{ROWS} {COLUMNS} {{ double s = 0; {DEPTH} s += a[i * k + p] * b[p * n + j]; c[i * n + j] = s; }}",
    "ikj": f"{ROWS} {DEPTH} {COLUMNS} {UPDATE}",
    "kji": f"{DEPTH} {COLUMNS} {ROWS} {UPDATE}",
    "zeroed by rows": f"{ROWS} {{ {COLUMNS} c[i * n + j] = 0; {DEPTH} {COLUMNS} {UPDATE} }}",
    "zeroed first": f"{ROWS} {COLUMNS} c[i * n + j] = 0; {ROWS} {COLUMNS} {DEPTH} {UPDATE}",
    "tiled": f"for (int t = 0; t < m; t += 4) {COLUMNS} for (int i = t; i < m && i < t + 4; i++) {DEPTH} {UPDATE}",
}


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O3"])
@pytest.mark.parametrize("loops", PRODUCTS)
@pytest.mark.slow
def test_a_c_product_runs_in_parallel_to_the_cpus_bits(xp, tmp_path, loops, flags):
    text = f"void f(const double *a, const double *b, double *c, int m, int n, int k) {{ {PRODUCTS[loops]} }}"
    gpu, cpu = on_both(loaded(tmp_path, text, flags=flags).body)
    for m, n, k in [(19, 3, 9), (2, 21, 1), (0, 4, 4), (4, 4, 0)]:
        arguments = random(171), random(170), random(60), m, n, k
        assert_same_bits(gpu(*arguments), cpu(*arguments))


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("c[0, 0] += 1", "its loops cannot be divided"),
        ("for i in range(1, len(c)):\n        c[i, 0] += c[i - 1, 0]", "its threads would write"),
    ],
)
def test_work_that_must_follow_a_product_in_order_does(xp, rest, reason):
    gpu, cpu = on_both(lab.kernel(f"def f(a, b, c):\n    c[:] = a @ b\n    {rest}").body)
    arguments = random(5, 3), random(3, 4), random(5, 4)
    with pytest.warns(lab.LabWarning, match=reason):
        assert_same_bits(gpu(*arguments), cpu(*arguments))


def test_the_baseline_is_timed_once_and_a_pick_on_as_many_points(simulated, monkeypatch):
    monkeypatch.setattr("poseidon_lab.targets.timing._MAX_DEVICE_ELEMENTS", 256)
    kernel = lab.load(ROOT / "data" / "nbody.cu")
    study = explore(kernel, BODIES, launch=(2, 4), enable_rewrites=False, cost_model=COSTS)
    first = study.baseline.time("cuda")
    baseline, count = simulated.launches[-1], len(simulated.launches)
    assert study.baseline.time("cuda") == first and len(simulated.launches) == count
    assert study.apply(0).time("cuda").device == first.device == "stand-in"
    later = simulated.launches[count:]
    assert baseline.source not in {launch.source for launch in later}
    assert {(launch.grid, launch.block) for launch in later} == {(baseline.grid, baseline.block)}


def test_a_cuda_product_with_a_second_write_is_launched_as_written(simulated, tmp_path):
    source = """__global__ void k(const double *a, const double *b, double *c, double *d) {
        int i = threadIdx.y, j = threadIdx.x;
        double s = 0;
        _Pragma("unroll 1") for (int k = 0; k < 6; k++) s += a[6 * i + k] * b[6 * k + j];
        c[6 * i + j] = s;
        d[6 * i + j] = (a[6 * i + j] + 1) / 3;
    }"""
    entries = lab.uniform(1, 2, shape=36)
    inputs = {"a": entries, "b": entries, "c": lab.output(36), "d": lab.output(36)}
    study = explore(loaded(tmp_path, source, ".cu"), inputs, launch=(1, (6, 6)), enable_rewrites=False)
    assert "product" in study.remarks["kind"].tolist()
    for choice in (study.baseline, study.apply("PT0_0")):
        assert_same_bits(
            choice.jit("cuda")(random(36), random(36)), choice.jit("cpu")(random(36), random(36))
        )
        assert simulated.launches[-1].block == (6, 6, 1)
