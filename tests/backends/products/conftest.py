"""A stand-in for CuPy that runs the real CUDA text on the processor, through g++ and shim.cpp."""

import ctypes
import functools
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from stand_in_gpu import DeviceArray, Event

from poseidon_lab.backends import cuda
from poseidon_lab.backends.products.emulation import tensor_step

HERE = Path(__file__).parent
MARGIN, SHARED_LIMIT = 4096, 99 * 1024
OPERAND = re.compile(r'"([+=]?)\w"\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)')
# The rows of cuBLAS's table for gemmEx: the operands', the result's and the compute type.
GEMM_TYPES = {
    (1, 1, 70): ("f8", "f8"),
    (0, 0, 68): ("f4", "f4"),
    (0, 0, 77): ("f4", "f4"),
    (2, 0, 68): ("f2", "f4"),
    (14, 0, 68): ("u2", "f4"),
    (3, 10, 72): ("i1", "i4"),
}


def as_call(statement):
    """An asm statement as a call to the shim's function for that instruction."""
    (name, _, text), operands = statement[1].partition(" "), OPERAND.findall(statement[2])
    outputs = iter(range(sum(bool(mode) for mode, _ in operands)))

    def operand(number):
        return f"{'&' * (next(outputs, None) is not None)}({operands[int(number[1])][1]})"

    text = re.sub(r"%(\d+)", operand, re.sub(r"[\[\]]", "", text))
    return f"{name.replace('.', '_')}({text});"


class Kernel:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, xp, library, source, name):
        self.xp, self.entry = xp, getattr(library, name)
        self.parameters = re.search(rf"\b{name}\((.*?)\) {{", source, re.S)[1].split(",")

    def __call__(self, grid, block, args, shared_mem=0):
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= SHARED_LIMIT
        words, sizes = np.zeros((2, 9), np.int64)
        for index, (parameter, arg) in enumerate(zip(self.parameters, args, strict=True)):
            assert type(arg) is (DeviceArray if "*" in parameter else np.int64), parameter
            words[index], sizes[index] = (arg.data.ptr, arg.nbytes) if "*" in parameter else (arg, 0)
        fault = self.xp.runtime.launch(self.entry, *grid, *block, shared_mem, words.ctypes, sizes.ctypes)
        assert not fault, fault
        for array in (arg for arg in args if isinstance(arg, DeviceArray)):
            whole = self.xp.allocation(array.data.ptr)
            assert (whole[:MARGIN] == 255).all() and (whole[-MARGIN:] == 255).all(), "a store is out of range"


class StandIn:
    """New memory is full of NaNs, and so are the margins round every array."""

    __name__, ndarray, random = "cupy", DeviceArray, property(lambda self: self)

    def __init__(self, folder):
        self.folder, self.allocations, self.gemms = folder, [], []
        self.runtime = self.build((HERE / "shim.cpp").read_text(), "-O2", mode=ctypes.RTLD_GLOBAL)
        self.runtime.launch.restype = ctypes.c_char_p
        self.load_kernels = functools.cache(self.load_kernels)
        attributes = {"MaxSharedMemoryPerBlockOptin": SHARED_LIMIT}
        self.device = SimpleNamespace(id=0, compute_capability="89", attributes=attributes)
        self.lib = SimpleNamespace(
            stride_tricks=SimpleNamespace(
                as_strided=functools.partial(np.lib.stride_tricks.as_strided, subok=True)
            )
        )
        self.cuda = SimpleNamespace(
            Device=lambda: self.device,
            Event=Event,
            get_elapsed_time=lambda start, end: 1e3 * (end.time - start.time),
            get_cublas_handle=lambda: "handle",
            cublas=SimpleNamespace(gemmEx=self.gemm_ex),
        )

    def build(self, text, *options, mode=ctypes.RTLD_LOCAL):
        path = self.folder / f"{len(list(self.folder.iterdir()))}.so"
        command = [
            "g++",
            "-xc++",
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-ffp-contract=off",
            "-pipe",
            f"-I{HERE}",
        ]
        # Without the last macro, math.h brings in templates that take longer to read than a kernel does.
        command += ["-D_GLIBCXX_INCLUDE_NEXT_C_HEADERS", *options, "-o", path, "-"]
        subprocess.run(command, input=text, text=True, check=True)
        return ctypes.CDLL(path, mode)

    def load_kernels(self, source):
        text = re.sub(r'asm(?: volatile)?\("([^"]*);"([^;]*)\);', as_call, source)
        library = self.build('#include "shim.h"\n' + text.replace("extern __shared__", "extern"))
        return SimpleNamespace(get_function=functools.partial(Kernel, self, library, source))

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self.allocations.append(np.full(size + 2 * MARGIN, 255, np.uint8))
        return self.allocations[-1][MARGIN:-MARGIN].view(dtype).reshape(shape).view(DeviceArray)

    def allocation(self, pointer):
        """The bytes that hold an array. NumPy's own temporaries have no margins to look at."""
        holders = (own for own in self.allocations if 0 <= pointer - own.ctypes.data < own.size)
        return next(holders, np.empty(0))

    def asarray(self, values, dtype=None):
        result = self.empty(np.shape(values), dtype or np.asarray(values).dtype)
        result[...] = values
        return result

    ascontiguousarray, shares_memory = asarray, staticmethod(np.shares_memory)

    def asnumpy(self, array):
        return np.array(array)

    def zeros(self, shape, dtype):
        return self.asarray(np.zeros(shape, dtype))

    def default_rng(self, seed):
        draw = np.random.default_rng(seed).standard_normal
        return SimpleNamespace(standard_normal=lambda *args, **options: self.asarray(draw(*args, **options)))

    def gemm_ex(self, handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, *rest):
        """By columns, from bare addresses, as cuBLAS's manual has it."""
        beta, c, c_type, ldc, compute, algorithm = rest
        assert (handle, b_type, algorithm) == ("handle", a_type, -1)
        operand, result = GEMM_TYPES[a_type, c_type, compute]
        if operand == "i1":
            assert (a_op, b_op) == (1, 0) and not any(x % 16 for x in (a, b, lda, ldb)) and not m % 4
        alpha, beta = (matrix_at(scalar, result, 1, 1, 1).item() for scalar in (alpha, beta))
        left = matrix_at(a, operand, k, m, lda).T if a_op else matrix_at(a, operand, m, k, lda)
        right = matrix_at(b, operand, n, k, ldb).T if b_op else matrix_at(b, operand, k, n, ldb)
        if operand == "u2":
            left, right = ((x.astype(np.uint32) << 16).view(np.float32) for x in (left, right))
        left, right = left.astype(np.float64), right.astype(np.float64)
        product = left @ right
        if block := 8 if compute == 77 else 16 * (operand in ("f2", "u2")):
            product[...] = 0
            for i in range(0, k, block):
                product = tensor_step(product, left.T[i : i + block], right[i : i + block], "f32")
        out = matrix_at(c, result, m, n, ldc)
        out[...] = alpha * product + (beta * out if beta else 0)
        self.gemms.append((a, b))


def matrix_at(address, dtype, rows, columns, leading):
    assert leading >= rows
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (size * (leading * (columns - 1) + rows))).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, strides=(size, size * leading))


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    return StandIn(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def simulated(stand_in, monkeypatch):
    monkeypatch.setattr(cuda, "load_kernels", stand_in.load_kernels)
    monkeypatch.setattr(cuda, "load_cupy", lambda: stand_in)
    monkeypatch.setattr(cuda, "device_name", lambda _: "stand-in")
    yield stand_in
    stand_in.allocations.clear()


@pytest.fixture(params=["simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return cuda.load_cupy() if request.param == "cupy" else request.getfixturevalue("simulated")
