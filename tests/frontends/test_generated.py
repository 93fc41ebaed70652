"""Generated kernels, held to CPython."""

import copy

import generated_kernels
import numpy as np
import pytest
from support import as_written, assert_same_bits, python_function

import poseidon_lab as lab
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram


def assert_equals_cpython(baseline, seed):
    original = python_function(generated_kernels.source(seed), "kernel")
    for point in generated_kernels.points(seed, 8):
        arguments = copy.deepcopy(point)
        expected = [np.ravel(original(*arguments))]
        if "b" in generated_kernels.inputs(seed):
            expected.append(arguments[-1])
        got = baseline(*point)
        assert np.isfinite(np.hstack(expected)).all()
        assert_same_bits(np.hstack(got) if isinstance(got, tuple) else got, np.hstack(expected))


@pytest.mark.parametrize("seed", range(48))
def test_the_baseline_has_cpythons_bits(seed):
    body = lab.kernel(generated_kernels.source(seed), name="kernel").body
    assert_equals_cpython(CompiledKernel(CpuProgram(body, optimize=False), {}), seed)


@pytest.mark.parametrize("seed", range(4))
def test_explore_takes_a_generated_kernel_with_its_inputs(seed):
    kernel = lab.kernel(generated_kernels.source(seed), name="kernel")
    assert_equals_cpython(as_written(kernel, generated_kernels.inputs(seed)).baseline.jit(), seed)
