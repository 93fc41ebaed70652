"""How arguments reach a GPU."""

import numpy as np
import pytest
import stand_in_gpu
from support import assert_same_bits, compiled

import poseidon_lab as lab
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cuda.program import CudaProgram


def on_gpu(kernel, **options):
    return CompiledKernel(CudaProgram(lab.kernel(kernel, **options).body), {})


def double(x):
    return x + x


def accumulate(total, x):
    for i in range(len(x)):
        total[i] += x[i]


@pytest.mark.parametrize("place", ["host", "device", "transposed", "strided"])
@pytest.mark.parametrize(("given", "precision"), [(np.float64, "binary32"), (np.float32, "binary64")])
def test_converted_arguments_keep_binary32_subnormals(xp, place, given, precision):
    x = np.array([[1e-40, -3e-45, 1e-46], [-0.0, 1.0, 1.1e-38]], given)
    view = {"transposed": lambda a: a.T, "strided": lambda a: a[:, ::2]}.get(place, lambda a: a)
    argument = x if place == "host" else view(xp.asarray(x))
    got = xp.asnumpy(on_gpu(double, precision=precision)(argument))
    assert_same_bits(got, 2 * view(x).astype(np.float32))
    assert 0 < got[0, 0] < 1e-39


def test_a_subnormal_is_not_taken_for_the_integer_zero(xp):
    pick = on_gpu(lambda table, i: table[i])
    assert pick([5.0, 6.0], xp.asarray(np.float32([1, 0]))).tolist() == [6, 5]
    with pytest.raises(lab.LabError, match="i is an integer"):
        pick([5.0, 6.0], xp.asarray(np.float32([1, 1e-40])))


def test_only_arrays_that_share_an_element_are_refused(xp):
    run, whole = on_gpu(accumulate), xp.asarray(np.arange(8.0))
    assert run(whole[::2], whole[1::2]).tolist() == [1, 5, 9, 13]
    assert run(whole[:4], whole[4:]).tolist() == [4, 6, 8, 10]
    assert run(whole[:4], np.ones(4)).tolist() == [1, 2, 3, 4]
    for total, x in [(whole[:4], whole[3:7]), (whole[::-2], whole[1:5]), (whole, whole)]:
        with pytest.raises(lab.LabError, match="overlaps x"):
            run(total, x)


class ByInterface:
    def __init__(self, array):
        self.array = array

    @property
    def __cuda_array_interface__(self):
        return self.array.__array_interface__


class ByDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, 0


class Tensor(ByInterface, ByDlpack):
    """As PyTorch's: it is still being computed on a stream of its own, which only DLPack waits for."""

    def __init__(self, values, requires_grad=False):
        super().__init__(np.full_like(values, np.nan))
        self.values, self.requires_grad = values, requires_grad

    def __dlpack__(self, stream, **options):
        if self.requires_grad:
            raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
        if stream == stand_in_gpu.STREAM:
            self.array[...] = self.values
        return super().__dlpack__(stream, **options)


@pytest.mark.parametrize("foreign", [ByInterface, ByDlpack])
def test_other_libraries_arrays_are_used_in_place(simulated, foreign):
    run, x, y = on_gpu(double), np.arange(5.0), np.zeros(5)
    assert isinstance(run(foreign(x)), simulated.ndarray)
    out = foreign(y)
    assert run(foreign(x), out=out) is out
    assert_same_bits(y, 2 * x)


def test_an_imported_out_may_overlap_an_imported_argument(simulated):
    x = np.arange(9.0)
    on_gpu(double)(ByDlpack(x[1:]), out=ByDlpack(x[:-1]))
    assert x.tolist() == [2, 4, 6, 8, 10, 12, 14, 16, 8]


def test_a_tensors_stream_is_waited_for_and_a_call_with_one_ends_before_it_returns(simulated):
    run = on_gpu(double)
    run(simulated.asarray(np.ones(3)))
    assert simulated.synchronized == 0
    assert run(Tensor(np.arange(3.0))).tolist() == [0, 2, 4]
    assert simulated.synchronized == 1
    run(np.ones(3), out=ByDlpack(np.zeros(3)))
    assert simulated.synchronized == 2


def test_a_tensor_that_requires_a_gradient_is_refused(simulated):
    tensor = Tensor(np.ones(3), requires_grad=True)
    for run in (on_gpu(double), compiled(double)):
        with pytest.raises(lab.LabError, match=r"x is a tensor that requires a gradient.*\.detach\(\)"):
            run(tensor)
        with pytest.raises(lab.LabError, match="out= is a tensor that requires a gradient"):
            run(np.ones(3), out=tensor)


def test_an_array_that_its_owner_will_not_export_is_named(simulated):
    with pytest.raises(lab.LabError, match="x cannot be shared with CuPy"):
        on_gpu(double)(ByDlpack(np.array(["text"])))


def test_an_out_on_another_gpu_is_refused(simulated):
    out = simulated.empty(3, np.float64)
    out.device.id = 1
    with pytest.raises(lab.LabError, match="out= is on GPU 1"):
        on_gpu(double)(np.ones(3), out=out)
