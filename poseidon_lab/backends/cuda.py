"""The GPU JIT: NVRTC compiles the kernel, and CuPy launches it."""

import functools
import hashlib
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.backends.points import MAX_STEPS, Points, Stops
from poseidon_lab.backends.printers.cuda import ENTRY, PACK_BYTES, launch_source, pack_size
from poseidon_lab.backends.printers.halves import with_native_halves
from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, write_bytes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array

# cupy.RawKernel flushes binary32 subnormals whatever its options say, so NVRTC is called directly.
EXACT_OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_BLOCK = 256
# Device memory, and managed memory.
_DLPACK_CUDA = (2, 13)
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


def device_name(xp: Any) -> str:
    return xp.cuda.runtime.getDeviceProperties(xp.cuda.Device().id)["name"].decode()


def architecture(xp: Any) -> str:
    return f"sm_{xp.cuda.Device().compute_capability}"


def load_kernels(source: str) -> Any:
    """A CuPy module on the current device. A source is compiled once, and kept in the cache folder."""
    return _module(source, load_cupy().cuda.Device().id)


@functools.lru_cache(maxsize=256)
def _module(source: str, device: int) -> Any:
    xp = load_cupy()
    digest = hashlib.sha256(repr((source, EXACT_OPTIONS)).encode()).hexdigest()
    path = cache_folder() / "kernels" / f"{architecture(xp)}-{digest}.cubin"
    with tempfile.TemporaryDirectory() as folder:
        if not path.exists():
            cubin, _ = compile_cuda(source, architecture(xp))
            try:
                write_bytes(path, cubin)
            except LabError:  # A cache that cannot be written only costs time.
                write_bytes(path := Path(folder, path.name), cubin)
        module = xp.RawModule(path=str(path))
        module.compile()
        return module


def on_device(value: Any, xp: Any) -> Any:
    """Another library's GPU array as CuPy's view of the same memory. Anything else comes back as it is."""
    if xp is np or isinstance(value, xp.ndarray):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        return xp.asarray(value)
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA:
        return xp.from_dlpack(value)
    return value


def device_seconds(xp: Any, work: Callable[[], object]) -> float:
    """Between two events on the current stream."""
    start, end = xp.cuda.Event(), xp.cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return xp.cuda.get_elapsed_time(start, end) / 1e3


class CudaProgram:
    """It launches on CuPy's current device and stream. A scalar that is left on the host is passed by value."""

    def __init__(self, function: Function) -> None:
        self.function, self.xp = function, load_cupy()
        self.device, self._lowered = device_name(self.xp), with_native_halves(function)
        self._stops, self._pack = Stops(self._lowered), pack_size(self._lowered)
        self._kernels: dict[tuple[frozenset[str], int, int], Any] = {}
        self._kernel(frozenset(), self._pack)

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaProgram, (self.function,)

    def _kernel(self, by_value: frozenset[str], pack: int) -> Any:
        if (key := (by_value, pack, self.xp.cuda.Device().id)) not in self._kernels:
            self._kernels[key] = load_kernels(launch_source(self._lowered, by_value, pack)).get_function(
                ENTRY
            )
        return self._kernels[key]

    def _bind(self, points: Points, results: Sequence[Array], steps: int, status: Any) -> Callable[[], None]:
        args: list[Any] = [np.int64(points.count), np.int64(steps), status]
        by_value, arrays = set[str](), list[Any](results)
        for param in self.function.params:
            array = points.arrays[param.name]
            if not isinstance(array, self.xp.ndarray):
                by_value.add(param.name)
                args.append(array[0])
            else:
                stride = math.prod(array.shape[1:]) * (len(array) > 1)
                args += [array, *map(np.int64, (stride, *array.shape[1:]))]
                arrays.append(array)
        aligned = all(len(array) == points.count and array.data.ptr % PACK_BYTES == 0 for array in arrays)
        pack = self._pack if aligned else 1
        grid = (-(-points.count // (_BLOCK * pack)),)
        return functools.partial(self._kernel(frozenset(by_value), pack), grid, (_BLOCK,), (*args, *results))

    def _status(self) -> Any:
        return self.xp.full(1, _NO_STOP, np.uint64) if self._stops.instrs else np.uint64(0)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        if not points.count:
            return
        self._bind(points, results, steps, status := self._status())()
        # Reading the status waits for the device, so it is read only where the kernel can stop.
        if self._stops.instrs and (code := int(self.to_host(status)[0])) != _NO_STOP:
            raise self._stops.error(code, points, steps)

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        return device_seconds(self.xp, self._bind(points, results, MAX_STEPS, self._status()))

    def to_host(self, array: Any) -> Array:
        return self.xp.asnumpy(array)
