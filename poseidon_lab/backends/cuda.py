"""The GPU JIT: NVRTC compiles the kernel, and CuPy launches it."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.backends.points import MAX_STEPS, Points, Stops
from poseidon_lab.backends.printers.cuda import ENTRY, launch_source
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array

# cupy.RawKernel flushes binary32 subnormals whatever its options say, so NVRTC is called directly.
EXACT_OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_BLOCK = 256
_NO_STOP = np.iinfo(np.uint64).max
_ADVICE = "Install the cuda12 or cuda13 extra on a machine with an NVIDIA GPU, or use target='cpu'."


def compile_cuda(source: str, architecture: str) -> tuple[bytes, str]:
    """The cubin and the PTX for an architecture such as "sm_90". This needs no GPU."""
    try:
        from cuda.bindings import nvrtc

        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    except (ImportError, RuntimeError, OSError) as error:
        raise LabError(f"NVRTC cannot be loaded ({error}). {_ADVICE}") from None

    def fetch(part: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return bytes(buffer)

    try:
        options = [option.encode() for option in (*EXACT_OPTIONS, f"--gpu-architecture={architecture}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise LabError(f"NVRTC cannot compile for {architecture}:\n{fetch('ProgramLog')[:-1].decode()}")
        return fetch("CUBIN"), fetch("PTX")[:-1].decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def load_cupy() -> Any:
    """CuPy, if it has a device to run on."""
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except ImportError:
        raise LabError(f"Running on a GPU needs CuPy, which is not installed. {_ADVICE}") from None
    except RuntimeError as error:
        raise LabError(f"CuPy finds no usable GPU ({error}). {_ADVICE}") from None
    return cupy


def has_device() -> bool:
    try:
        load_cupy()
    except LabError:
        return False
    return True


class CudaProgram:
    def __init__(self, function: Function) -> None:
        self.function, self.xp = function, load_cupy()
        self._stops = Stops(function)
        device = self.xp.cuda.Device()
        self.device = self.xp.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
        cubin, _ = compile_cuda(launch_source(function), f"sm_{device.compute_capability}")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(cubin)
            self._module = self.xp.RawModule(path=str(path))
            self._kernel = self._module.get_function(ENTRY)

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaProgram, (self.function,)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        if not points.count:
            return
        status = self.xp.full(1, _NO_STOP, np.uint64)
        args: list[Any] = [np.int64(points.count), np.int64(steps), status]
        for param in self.function.params:
            array = points.arrays[param.name]
            stride = math.prod(array.shape[1:]) * (len(array) > 1)
            args += [array, *map(np.int64, (stride, *array.shape[1:]))]
        self._kernel((-(-points.count // _BLOCK),), (_BLOCK,), (*args, *results))
        # Reading the status waits for the device, so it is read only where the kernel can stop.
        if self._stops.instrs and (code := int(self.to_host(status)[0])) != _NO_STOP:
            raise self._stops.error(code, points, steps)

    def to_host(self, array: Any) -> Array:
        return self.xp.asnumpy(array)
