"""The ways into NVIDIA's software: NVRTC compiles a kernel, and CuPy loads it.

Whatever is absent or unusable here becomes a `LabError` that names the cure.
"""

import functools
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, write_bytes

# cupy.RawKernel flushes binary32 subnormals whatever its options say, so NVRTC is called directly.
EXACT_OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
INSTALL_EXTRA = (
    'In the clone of poseidon-lab, run pip install ".[cuda12]" or pip install ".[cuda13]", '
    "for the CUDA version that nvidia-smi shows."
)
_OR_USE_THE_CPU = "Without an NVIDIA GPU, use target='cpu'."


class Absent(LabError):
    """A part of the GPU's path is not there at all, as opposed to being there and not working."""


def load_nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        # The shared library is looked for at the first call.
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise Absent(f"NVRTC cannot be loaded ({first_line(error)}). {INSTALL_EXTRA}") from None
    return nvrtc


def nvrtc_version() -> str:
    _, major, minor = load_nvrtc().nvrtcVersion()
    return f"{major}.{minor}"


def compile_cuda(source: str, architecture: str) -> tuple[bytes, str]:
    """The cubin and the PTX for an architecture such as "sm_90". This needs no GPU."""
    nvrtc = load_nvrtc()
    _require_architecture(nvrtc, architecture)
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def fetch(part: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return bytes(buffer)

    try:
        options = [option.encode() for option in (*EXACT_OPTIONS, f"--gpu-architecture={architecture}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
            raise LabError(f"NVRTC cannot load its library nvrtc-builtins. {INSTALL_EXTRA}")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise LabError(f"NVRTC cannot compile for {architecture}:\n{fetch('ProgramLog')[:-1].decode()}")
        return fetch("CUBIN"), fetch("PTX")[:-1].decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _require_architecture(nvrtc: Any, architecture: str) -> None:
    _, supported = nvrtc.nvrtcGetSupportedArchs()
    capability = int(architecture.removeprefix("sm_"))
    if capability in supported:
        return
    if capability < min(supported):
        cure = 'An older card needs CUDA 12: in a new environment, run pip install ".[cuda12]" in the clone.'
    else:
        cure = 'A newer card needs a newer NVRTC: run pip install --upgrade ".[cuda13]" in the clone.'
    raise LabError(f"NVRTC {nvrtc_version()} cannot compile for {architecture}. {cure}")


def load_cupy() -> Any:
    """CuPy, if it has a device to run on. `gpu.first_use.checked_cupy` also tries the device."""
    try:
        import cupy
    except (ImportError, RuntimeError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            message = f"Running on a GPU needs CuPy, which is not installed. {INSTALL_EXTRA}"
            raise Absent(f"{message} {_OR_USE_THE_CPU}") from None
        raise LabError(
            f"CuPy is installed, but cannot be imported. {INSTALL_EXTRA} CuPy says: {str(error).strip()}"
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise _driver_error(cupy.cuda.runtime, error) from None
    return cupy


def _driver_error(runtime: Any, error: RuntimeError) -> LabError:
    """CUDA has one status for a driver that is absent and for one that is too old."""
    driver = runtime.driverGetVersion()
    if not driver:
        return Absent(f"No GPU driver is installed. Install NVIDIA's. {_OR_USE_THE_CPU}")
    if "cudaErrorNoDevice" in str(error):
        return Absent(f"The driver finds no GPU. See nvidia-smi and CUDA_VISIBLE_DEVICES. {_OR_USE_THE_CPU}")
    if "cudaErrorInsufficientDriver" in str(error):
        return LabError(
            f"The GPU driver is for CUDA {dotted(driver)}, which is too old for this CuPy. "
            f"Update the driver, or install the lab in a new environment. {INSTALL_EXTRA}"
        )
    return LabError(f"The GPU driver does not start ({error}). If nvidia-smi fails too, install it again.")


def load_cublas(xp: Any) -> tuple[Any, int]:
    """CuPy's bindings, and the current device's handle."""
    try:
        return xp.cuda.cublas, xp.cuda.get_cublas_handle()
    except ImportError as error:
        raise Absent(f"cuBLAS cannot be loaded ({first_line(error)}). {INSTALL_EXTRA}") from None
    except RuntimeError as error:
        raise LabError(
            f"cuBLAS does not start ({first_line(error)}). Free some of the GPU's memory, or install it again. "
            f"{INSTALL_EXTRA}"
        ) from None


def why_no_device() -> str | None:
    try:
        load_cupy()
    except LabError as error:
        return str(error)
    return None


def has_device() -> bool:
    return why_no_device() is None


def first_line(error: Exception) -> str:
    """A loader's error goes on to list every folder that it searched."""
    return str(error).strip().partition("\n")[0]


def dotted(version: int) -> str:
    """CUDA numbers its version 12.4 as 12040."""
    return f"{version // 1000}.{version % 1000 // 10}"


def device_name(xp: Any) -> str:
    return xp.cuda.runtime.getDeviceProperties(xp.cuda.Device().id)["name"].decode()


def architecture(xp: Any) -> str:
    return f"sm_{xp.cuda.Device().compute_capability}"


def is_ampere_or_later(xp: Any) -> bool:
    """Asynchronous copies, BF16 and TF32 came with compute capability 8.0."""
    return int(xp.cuda.Device().compute_capability) >= 80


def load_kernels(xp: Any, source: str) -> Any:
    """A CuPy module on the current device. A source is compiled once, and kept in the cache folder."""
    return _module(xp, source, xp.cuda.Device().id)


@functools.lru_cache(maxsize=256)
def _module(xp: Any, source: str, device: int) -> Any:
    digest = hashlib.sha256(repr((source, EXACT_OPTIONS, nvrtc_version())).encode()).hexdigest()
    path = cache_folder() / "kernels" / f"{architecture(xp)}-{digest}.cubin"
    with tempfile.TemporaryDirectory() as folder:
        if not path.exists():
            cubin, _ = compile_cuda(source, architecture(xp))
            try:
                write_bytes(path, cubin)
            except LabError:  # A cache that cannot be written only costs time.
                path = Path(folder, path.name)
                write_bytes(path, cubin)
        module = xp.RawModule(path=str(path))
        try:
            module.compile()
        except RuntimeError as error:
            driver = dotted(xp.cuda.runtime.driverGetVersion())
            raise LabError(
                f"The driver, for CUDA {driver}, cannot load a kernel from NVRTC {nvrtc_version()} ({error}). "
                f"If the driver is the older, update it. Otherwise delete {path}."
            ) from None
        return module


def device_seconds(xp: Any, work: Callable[[], object]) -> float:
    """Between two events on the current stream."""
    start, end = xp.cuda.Event(), xp.cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return xp.cuda.get_elapsed_time(start, end) / 1e3
