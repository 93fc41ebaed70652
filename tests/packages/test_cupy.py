"""The CuPy submodule of a package, against the CUDA target: the same launches, and the same bits."""

import copy
import importlib
import itertools
import math
import sys

import numpy as np
import pytest
from built_packages import explored, own_test, packaged
from drop_ins import assert_same, read
from support import COSTS, assert_same_bits, loaded

import poseidon_lab as lab
from poseidon_lab.calls.drop_in import DropIn
from poseidon_lab.calls.finding import Finder
from poseidon_lab.calls.launching import Version
from poseidon_lab.emit.notes import Notes
from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.cupy.submodule import cuda_submodule
from poseidon_lab.study.arguments import launched
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cuda.target import CudaTarget

NUMBERS = itertools.count()
# An array of this many elements is run in stages.
LARGE = 1100


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """Return a function that writes a kernel's submodule, imports it, and returns its function."""
    monkeypatch.syspath_prepend(tmp_path)

    def ship(function, interface=None, shared_sets=(), launch=None):
        name = f"shipped_cuda_{next(NUMBERS)}"
        version = Version(function, CudaTarget())
        (tmp_path / name).mkdir()
        for file, text in cuda_submodule(
            version, Calling(function, interface), "run", shared_sets, Notes("none"), launch
        ).items():
            assert "poseidon_lab" not in text
            (tmp_path / name / file).write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module(name).run

    return ship


def launches_of(xp, function, *args):
    """Return what a call on copies returns, the copies, and its launches. A real GPU keeps no list of those."""
    launches = getattr(xp, "launches", [])
    launches.clear()
    args = copy.deepcopy(args)
    return function(*args), args, [vars(launch) for launch in launches]


def assert_as_the_drop_in(xp, shipped, original, *calls):
    """Hold the submodule against the lab's drop-in on each call, and return its function."""
    reading = read(original, *copy.deepcopy(calls[0]))
    body = reading.kernel.body
    drop_in = DropIn("run", None, Finder(body, Version(body, CudaTarget()), reading.interface))
    ours = shipped(body, reading.interface)
    for args in calls:
        got = launches_of(xp, ours, *args)
        expected = launches_of(xp, drop_in, *args)
        assert_same(got[:2], expected[:2])
        np.testing.assert_equal(got, expected)
    return ours


def test_an_elementwise_kernel_broadcasts_and_keeps_subnormals(xp, shipped):
    body = lab.kernel("(FPCore (x s) :precision binary32 (array (* x s) (+ x s)))").body
    ours = shipped(body, shared_sets=[frozenset("s")])
    jit = CompiledKernel(CudaTarget().compile(body), {})
    x = np.geomspace(1e-30, 1, 1030).astype(np.float32)
    got = launches_of(xp, ours, x, 1e-12)
    np.testing.assert_equal(got, launches_of(xp, jit, x, 1e-12))
    assert_same_bits(got[0][0], x * np.float32(1e-12))
    assert 0 < got[0][0][0] < np.finfo(np.float32).tiny

    product, _ = ours(xp.asarray(x[:3, None]), x[-4:])
    assert isinstance(product, xp.ndarray)
    assert_same_bits(xp.asnumpy(product), x[:3, None] * x[-4:])
    assert ours(2.0, 3.0) == (6, 5)
    assert ours(x[:0], 1.0)[0].shape == (0,)
    with pytest.raises(TypeError, match="x must hold float32, not float64"):
        ours(xp.asarray(np.ones(3)), 1.0)


def diffuse(u, source, steps, rate=0.25):
    for step in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2]) + source[step % 2]
    return {"peak": u.max(), "slope": np.diff(u)}


@pytest.mark.slow
def test_a_time_loop_runs_in_the_targets_stages(xp, shipped):
    u = np.sin(np.arange(LARGE))
    source = np.array([0.5, -0.25])
    ours = assert_as_the_drop_in(xp, shipped, diffuse, (u[:30], source, 2), (u, source, 3), (u, source, 0))

    whole = np.repeat(u, 2)
    on_device = xp.asarray(whole)
    result = ours(on_device[::2], source, 3)
    expected = diffuse(whole[::2], source, 3)
    assert_same_bits(xp.asnumpy(on_device), whole)
    assert_same_bits(xp.asnumpy(result["slope"]), expected["slope"])
    assert_same(result["peak"], expected["peak"])

    for length in (30, LARGE):
        with pytest.raises(ValueError, match="out of"):
            ours(u[:length].copy(), source[:1], 2)
    with pytest.raises(ValueError, match="made for rate=0.25"):
        ours(u, source, 1, rate=0.5)
    with pytest.raises(ValueError, match="must not overlap"):
        ours(on_device[1:], on_device[:2], 1)


@pytest.mark.slow
def test_a_cuda_kernel_keeps_its_launch_and_is_watched_for_races(xp, shipped, tmp_path):
    text = "__global__ void k(double *y, const double *x, int n) { int i = threadIdx.x; y[i % n] += x[i]; }"
    kernel = launched(loaded(tmp_path, text, ".cu"), (1, 8), needed=True)
    launch = kernel.imported.launch
    ours = shipped(kernel.body, launch=launch)
    jit = CompiledKernel(CudaTarget().compile(kernel.body, launch=launch), {})
    x = np.arange(8.0)
    for arguments in [(np.ones(8), x, 8), (np.ones(9), np.stack([x, -x]), np.array([8, 9]))]:
        np.testing.assert_equal(launches_of(xp, ours, *arguments), launches_of(xp, jit, *arguments))
    with pytest.warns(UserWarning, match="One GPU thread"):
        assert ours(np.zeros(2), x, 2).tolist() == [12, 16]


@pytest.mark.slow
def test_points_with_arrays_are_run_as_the_jit_runs_them(xp, shipped):
    body = read(lambda u, s: (np.diff(u) * s, u.sum()), np.ones(20), 2.0).kernel.body
    ours = shipped(body)
    jit = CompiledKernel(CudaTarget().compile(body), {})
    for shape in [(2, 20), (2, LARGE * 2)]:
        arguments = np.sin(np.arange(math.prod(shape))).reshape(shape), np.array([2.0, 3.0])
        np.testing.assert_equal(launches_of(xp, ours, *arguments), launches_of(xp, jit, *arguments))


def gap(x, *, step=1.0):
    return [math.sqrt(x + step) - math.sqrt(x), x > 2]


@pytest.mark.slow
def test_the_package_of_a_cuda_choice_has_the_submodule_and_tests_it(xp, tmp_path, monkeypatch):
    choice = explored(gap, {"x": (1, 9), "step": 1.0}, target="cuda", cost_model=COSTS).baseline
    folder = choice.package(tmp_path / "fast")
    assert "has not run on a real GPU" in (folder / "README.md").read_text()
    assert "CPU's" in (folder / "c" / "gap.h").read_text()
    packaged(choice, folder)
    assert "gap.cuda._running" in sys.modules
    x = np.linspace(1, 9, 50)
    difference, is_large = importlib.import_module("gap.cuda").gap(xp.asarray(x), step=2.0)
    assert_same_bits(xp.asnumpy(difference), choice.jit("cuda")(x, 2.0)[0])
    assert_same(xp.asnumpy(is_large), x > 2)

    monkeypatch.setitem(sys.modules, "cupy", None)
    assert [why for _, why in own_test(folder).skipped] == ["It needs CuPy and an NVIDIA GPU."]


def settle(u, tolerance):
    passes = 0
    while np.abs(u).max() > tolerance:
        u *= 0.5
        passes += 1
    return passes, u[u > 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("original", "make"),
    [
        (settle, lambda n: [np.sin(np.arange(n)), 0.2]),
        (lambda z, w: z[1:] * z[:-1] * w, lambda n: [np.exp(1j * np.arange(n)), 2j]),
    ],
)
def test_array_programs_launch_what_the_target_does(xp, shipped, original, make):
    assert_as_the_drop_in(xp, shipped, original, make(20), make(LARGE))


@pytest.mark.slow
def test_complex_elements_stay_on_the_device(xp, shipped):
    z = np.exp(1j * np.arange(20))
    reading = read(lambda z, s: (z * s, math.sqrt(s)), z, 4.0)
    scaled, root = shipped(reading.kernel.body, reading.interface)(xp.asarray(z), 4.0)
    assert_same((xp.asnumpy(scaled), root), (z * 4, 2.0))


def test_without_cupy_the_import_says_what_to_install(shipped, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="needs CuPy: pip install"):
        shipped(lab.kernel("(FPCore (x) (+ x 1))").body)
