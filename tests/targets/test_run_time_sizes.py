"""Local arrays and results whose sizes are known only at run time."""

import ctypes
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import c_library, python_function

from poseidon_lab.emit.c_file import c_source
from poseidon_lab.emit.cuda import cuda_source
from poseidon_lab.emit.llvm.source import llvm_source
from poseidon_lab.emit.python import python_source
from poseidon_lab.errors import LabError
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.stored import read_function, write_function
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.ir.values import Const, integer
from poseidon_lab.ir.verify import verify
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.jit import NativeModule
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.target import CudaTarget
from poseidon_lab.targets.points import KernelStopped


def growing_arrays(zeroed=True):
    """For each i < passes, add x to each of n + i zeros and sum them. The sum of all passes is returned."""
    builder = Builder()
    x = builder.param("x", F64).value
    n = builder.param("n", I64).value
    passes = builder.param("passes", I64).value
    total = builder.alloca(F64, 1)
    with builder.counting(passes) as i:
        length = builder.operation("iadd", n, i)
        array = builder.alloca(F64, length, zeroed=zeroed)
        with builder.counting(length) as j:
            before = builder.load(F64, array, j) if zeroed else Const(0.0, F64)
            builder.store(array, j, builder.operation("add", before, x))
        with builder.counting(length) as j:
            so_far = builder.load(F64, total, integer(0))
            builder.store(total, integer(0), builder.operation("add", so_far, builder.load(F64, array, j)))
    builder.ret(builder.load(F64, total, integer(0)))
    function = builder.finish("growing", [F64])
    verify(function)
    return function


def expected_sum(x, n, passes):
    return x * sum(max(n + i, 0) for i in range(passes))


def counting_up(extent):
    """Return the integers from 0 in an array of the given extent, which may depend on `a` and `n`."""
    builder = Builder()
    builder.param("a", F64, rank=1)
    builder.param("n", I64)
    result = builder.param("result", I64, rank=1, written=True)
    builder.params[-1] = replace(result, made=(extent,))
    with builder.counting(result.shape[0]) as i:
        builder.store(result.value, i, i)
    builder.ret()
    return builder.finish("counting_up", [])


def compiled(function, **options):
    return CompiledKernel(CpuProgram(function, **options), {})


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("zeroed", [False, True])
def test_a_local_array_grows_and_is_zeroed_again(optimize, zeroed):
    kernel = compiled(growing_arrays(zeroed), optimize=optimize)
    sizes = [5, -3, 0, 100_000, 2]
    assert kernel(0.5, sizes, 6).tolist() == [expected_sum(0.5, n, 6) for n in sizes]
    assert kernel(2.0, 7, 2) == expected_sum(2.0, 7, 2)


def test_threads_do_not_share_a_local_array():
    kernel = compiled(growing_arrays())
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda x: kernel(x, 20_000, 3), range(40)))
    assert sums == [expected_sum(x, 20_000, 3) for x in range(40)]


@pytest.mark.parametrize("n", [2**42, 2**61, 2**63 - 2])
def test_an_absurd_local_array_stops_the_kernel(n):
    kernel = compiled(growing_arrays())
    with pytest.raises(KernelStopped, match=f"not enough memory .* n={n}"):
        kernel(1.0, [3, n], 1)
    assert kernel(1.0, 3, 1) == 3.0


@pytest.mark.parametrize(
    ("extent", "length"),
    [
        (("n", None), 3),
        (("+", ("a", 0), -2), 5),
        (("+", ("a", 0), -9), 0),
        (("//", ("*", ("a", 0), 2), ("n", None)), 4),
        (("//", 5, 0), 0),
        (("max", ("min", ("a", 0), ("n", None)), 1), 3),
    ],
)
def test_a_result_takes_its_extent_from_an_expression(extent, length):
    function = read_function(json.loads(json.dumps(write_function(counting_up(extent)))))
    assert function.params[-1].made == (extent,)
    result = compiled(function, optimize=False)(np.ones(7), 3)
    np.testing.assert_array_equal(result, np.arange(length), strict=True)


def test_an_integer_that_sizes_a_result_needs_one_sensible_value():
    kernel = compiled(counting_up(("n", None)))
    assert kernel(np.ones(1), [2, 2]).tolist() == [[0, 1], [0, 1]]
    with pytest.raises(LabError, match="n sets the shape of result, so it needs one value"):
        kernel(np.ones(1), [2, 3])
    with pytest.raises(LabError, match="not enough memory for result"):
        kernel(np.ones(1), 2**60)


def test_a_local_array_is_stored_with_its_length():
    function = growing_arrays(zeroed=False)
    assert read_function(json.loads(json.dumps(write_function(function)))).blocks == function.blocks


CASES = [(0.5, 5, 6), (2.0, -2, 4), (1.0, 3, 0)]
SUMS = [expected_sum(*case) for case in CASES]


def test_printed_python_has_local_arrays():
    function = python_function(python_source(growing_arrays(), ""), "growing")
    assert [function(*case) for case in CASES] == SUMS


@pytest.mark.parametrize("zeroed", [False, True])
def test_printed_c_has_local_arrays(zeroed, tmp_path):
    function = c_library(c_source(growing_arrays(zeroed), ""), tmp_path).growing
    function.argtypes = [ctypes.c_double, ctypes.c_int64, ctypes.c_int64]
    function.restype = ctypes.c_double
    assert [function(*case) for case in CASES] == SUMS


def test_printed_llvm_has_local_arrays():
    module = NativeModule(llvm_source(growing_arrays(), ""), optimize=False)
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int64, ctypes.c_int64)
    function = prototype(module.address("growing"))
    assert [function(*case) for case in CASES] == SUMS


def test_a_gpu_thread_has_local_arrays(xp):
    kernel = CompiledKernel(CudaTarget().compile(growing_arrays()), {})
    assert kernel(*np.transpose(CASES)).tolist() == SUMS
    with pytest.raises(KernelStopped, match="not enough memory"):
        kernel(1.0, 2**61, 1)
    assert runtime.compile_cuda(cuda_source(growing_arrays(), ""), "sm_90")
