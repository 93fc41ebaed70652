"""Functions on large arrays, which a GPU runs in stages."""

import pickle

import numpy as np
import pytest
from support import assert_same_bits

import poseidon_lab as lab
from poseidon_lab.ir.accumulators import accumulators
from poseidon_lab.ir.folding_loops import Fold
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.partial_results import with_partial_results
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import staged
from poseidon_lab.targets.cuda.target import CudaTarget
from poseidon_lab.targets.points import KernelStopped

# A launch that falls back on one thread warns.
pytestmark = pytest.mark.filterwarnings("error::poseidon_lab.LabWarning")


@pytest.fixture(autouse=True)
def small_arrays_count_as_large(monkeypatch):
    monkeypatch.setattr(staged, "MIN_ELEMENTS", 16)


def relax(u, v, tolerance, steps):
    taken = 0
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i + 1]) / 2
        largest = 0.0
        for i in range(1, len(u) - 1):
            largest = max(largest, abs(v[i] - u[i]))
            if largest >= tolerance:
                break
        if largest < tolerance:
            break
        for i in range(1, len(u) - 1):
            u[i] = v[i]
        taken += 1
    return taken


def on_both(function):
    body = lab.kernel(function).specialized({"u": ArgumentType(rank=1)}).body
    on_gpu = pickle.loads(pickle.dumps(CompiledKernel(CudaTarget().compile(body), {})))
    return on_gpu, CompiledKernel(CpuProgram(body), {})


def threads(launches):
    return [np.prod([*launch.grid, *launch.block]) for launch in launches if "lab_thread" in launch.source]


def test_a_time_loop_launches_a_thread_for_each_element(simulated):
    on_gpu, on_cpu = on_both(relax)
    u = np.random.default_rng(0).uniform(0, 0.1, (2, 40)) + np.linspace(0, 1, 40) ** 2
    for tolerance, steps in [(0.0, 3), (1.0, 5), (0.04, 50), (0.0, 0)]:
        for got, expected in zip(on_gpu(u, 0 * u, tolerance, steps), on_cpu(u, 0 * u, tolerance, steps)):
            assert_same_bits(got, expected)
    simulated.launches.clear()
    on_gpu(u[0], u[1], 0.0, 3)
    assert threads(simulated.launches) == [64] * 6

    with pytest.raises(KernelStopped, match="out of (range|bounds).*tolerance=0.0, steps=1"):
        on_gpu(u[0], np.zeros(20), 0.0, 1)


def test_many_small_points_get_a_thread_each(simulated):
    on_gpu, on_cpu = on_both(relax)
    u = np.random.default_rng(0).uniform(0, 1, (30, 20))
    assert_same_bits(on_gpu(u, u.copy(), 0.0, 2)[1], on_cpu(u, u.copy(), 0.0, 2)[1])
    assert not threads(simulated.launches)


def energy(u):
    total = 0.0
    for i in range(len(u)):
        total += u[i] * u[i]
    return total


@pytest.mark.parametrize(("precision", "count"), [("binary64", 16), ("binary32", 32)])
def test_each_partial_result_of_a_sum_gets_a_thread(simulated, precision, count):
    body = lab.kernel(energy, precision=precision).specialized({"u": ArgumentType(rank=1)}).body
    body = with_partial_results(body, dict.fromkeys(accumulators(body), Fold.SUM))
    u = np.random.default_rng(0).uniform(0, 1, 1001)
    on_gpu = CompiledKernel(CudaTarget().compile(body), {})
    assert_same_bits(on_gpu(u), CompiledKernel(CpuProgram(body), {})(u))
    assert set(threads(simulated.launches)) == {count}
