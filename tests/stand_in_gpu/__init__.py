"""Stands in for CuPy 14 and its GPU.

The real NVRTC compiles every kernel, and g++ compiles the same text to run on the processor. Where CuPy
would surprise a caller, so does this: see `arrays` and `cublas`.
"""

import math
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from poseidon_lab.targets.cuda import runtime
from stand_in_gpu import kernels
from stand_in_gpu.arrays import DeviceArray, Memory
from stand_in_gpu.cublas import Cublas

# The clock is simulated: a launch takes this long, and so much more for each byte of its arrays.
LATENCY = 5e-6
SECONDS_PER_BYTE = 1e-12
# This is the handle of the current stream.
STREAM = 7
# This is CUDA's number for the limit on the size of the heap.
_HEAP_LIMIT = 2
_compile_with_nvrtc = runtime.compile_cuda
# This has the source of every cubin that this process has compiled.
_SOURCES = {}


class CompileException(Exception):
    pass


def install(monkeypatch, folder):
    """Make `import cupy` give a new stand-in, and return it. Compiled files are kept in `folder`."""
    pytest.importorskip("cuda.bindings.nvrtc")
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    xp = StandIn(folder)

    def compile_and_note(source, architecture):
        cubin, ptx = _compile_with_nvrtc(source, architecture)
        _SOURCES[cubin] = source
        xp.compiled.append(source)
        return cubin, ptx

    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(folder / "stand-in"))
    monkeypatch.setattr(runtime, "compile_cuda", compile_and_note)
    monkeypatch.setitem(sys.modules, "cupy", xp)
    return xp


class StandIn(Memory):
    """Takes the place of the module `cupy`.

    It lists the sources that were `compiled` and its `launches`, and counts how often it `synchronized`. A test
    may set `miscompile` to a function that changes a kernel's source before it runs.
    """

    __name__ = "cupy"
    __spec__ = None
    ndarray = DeviceArray

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.clock = 0.0
        self.synchronized = 0
        self.compiled = []
        self.launches = []
        self.miscompile = lambda source: source
        attributes = {"MaxSharedMemoryPerBlockOptin": kernels.SHARED_LIMIT}
        self.device = SimpleNamespace(id=0, compute_capability="90", attributes=attributes)
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=self.as_strided))
        self.cuda = _Cuda(self)

    def RawModule(self, *, path):
        source = _SOURCES[Path(path).read_bytes()]

        def get_function(name):
            return _Kernel(self, source, kernels.runner(self.miscompile(source), name, self.folder))

        return SimpleNamespace(compile=lambda: None, get_function=get_function)

    def from_dlpack(self, array):
        """The producer is told the consumer's stream, which it makes wait for its own."""
        capsule = array.__dlpack__(stream=STREAM, max_version=(1, 0), copy=None)
        return DeviceArray(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)))


class _Cuda:
    """Takes the place of `cupy.cuda`. A test may set `library` to None, for a machine without cuBLAS."""

    def __init__(self, xp):
        self._xp = xp
        self.Device = lambda: xp.device
        self.compiler = SimpleNamespace(CompileException=CompileException)
        self.library = Cublas(xp)
        self.nvrtc = _Nvrtc()
        self.limits = {_HEAP_LIMIT: 2**23}
        self.runtime = SimpleNamespace(
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda _: {"name": b"stand-in"},
            driverGetVersion=lambda: 13000,
            runtimeGetVersion=lambda: 13000,
            cudaLimitMallocHeapSize=_HEAP_LIMIT,
            deviceGetLimit=self.limits.__getitem__,
            deviceSetLimit=self.limits.__setitem__,
        )

    @property
    def cublas(self):
        """CuPy loads the library at the first mention."""
        if self.library is None:
            raise ImportError('Failure finding "libcublasLt.so.13": No such file\n  listdir(...)')
        return self.library

    def get_cublas_handle(self):
        return self.cublas.HANDLE

    def get_current_stream(self):
        def synchronize():
            self._xp.synchronized += 1

        return SimpleNamespace(ptr=STREAM, synchronize=synchronize)

    def Event(self):
        event = SimpleNamespace(synchronize=lambda: None)
        event.record = lambda: setattr(event, "time", self._xp.clock)
        return event

    def get_elapsed_time(self, start, end):
        return 1e3 * (end.time - start.time)


class _Nvrtc:
    """Takes the place of `cupy.cuda.nvrtc`. It accepts no options but those that the lab compiles with."""

    NVRTCError = CompileException

    def createProgram(self, source, name, headers, include_names):
        return SimpleNamespace(source=source)

    def compileProgram(self, program, options):
        *exact, architecture = options
        assert tuple(exact) == runtime.EXACT_OPTIONS
        program.cubin, _ = runtime.compile_cuda(
            program.source, architecture.removeprefix("--gpu-architecture=")
        )

    def getCUBIN(self, program):
        return program.cubin

    def destroyProgram(self, program):
        del program.source


class _Kernel:
    """A loaded kernel. A launch checks CUDA's limits, runs it, and looks for stores outside its arrays."""

    # This is CUDA's limit until the caller raises it.
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, xp, source, run):
        self._xp = xp
        self._source = source
        self._run = run

    def __call__(self, grid, block, args, shared_mem=0):
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= kernels.SHARED_LIMIT
        grid = (*grid, 1, 1)[:3]
        block = (*block, 1, 1)[:3]
        assert min(grid + block) >= 1 and math.prod(block) <= 1024
        self._run(grid, block, args, shared_mem)
        arrays = [arg for arg in args if isinstance(arg, DeviceArray)]
        for array in arrays:
            assert self._xp.margins_are_intact(array), "a store is out of range"
        self._xp.clock += LATENCY + SECONDS_PER_BYTE * sum(array.nbytes for array in arrays)
        self._xp.launches.append(SimpleNamespace(source=self._source, grid=grid, block=block))
