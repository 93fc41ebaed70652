"""Generated kernels, held to CPython."""

import copy

import numpy as np
from generated_kernels import kernels
from hypothesis import given, settings
from hypothesis import strategies as st
from support import as_written, assert_same_bits, python_function

import poseidon_lab as lab
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

SEEDS = st.integers(0, 2**32)


def assert_equals_cpython(baseline, generated, seed):
    original = python_function(generated.source, "kernel")
    for point in generated.points(seed, 8):
        arguments = copy.deepcopy(point)
        expected = [np.ravel(original(*arguments))]
        if "b" in generated.inputs:
            expected.append(arguments[-1])
        got = baseline(*point)
        assert np.isfinite(np.hstack(expected)).all()
        assert_same_bits(np.hstack(got) if isinstance(got, tuple) else got, np.hstack(expected))


@settings(max_examples=100)
@given(kernels(), SEEDS)
def test_the_baseline_has_cpythons_bits(generated, seed):
    body = lab.kernel(generated.source, name="kernel").body
    assert_equals_cpython(CompiledKernel(CpuProgram(body, optimize=False), {}), generated, seed)


@settings(max_examples=5)
@given(kernels(), SEEDS)
def test_explore_takes_a_generated_kernel_with_its_inputs(generated, seed):
    kernel = lab.kernel(generated.source, name="kernel")
    assert_equals_cpython(as_written(kernel, generated.inputs).baseline.jit(), generated, seed)
