"""The ways into NVIDIA's software: NVRTC compiles a kernel, and CuPy loads it.

Whatever is absent or unusable here becomes a `LabError` that names the cure.
"""

import contextlib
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
# Each loaded module holds some of the device's memory, and one that was dropped is only read from disk again.
_KEPT_MODULES = 256
# CUDA's own 8 MiB would not hold the local arrays of a few thousand threads. This is an eighth of a small card.
HEAP_BYTES = 2**29


class Absent(LabError):
    """The GPU, its driver or one of its libraries is missing, as opposed to being installed and not working."""


def load_nvrtc() -> Any:
    """Return NVRTC's bindings, or raise `Absent`."""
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
    """Return the cubin and the PTX for an architecture such as "sm_90". This needs no GPU."""
    nvrtc = load_nvrtc()
    _require_architecture(nvrtc, architecture)
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    try:
        options = [option.encode() for option in (*EXACT_OPTIONS, f"--gpu-architecture={architecture}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
            raise LabError(f"NVRTC cannot load its library nvrtc-builtins. {INSTALL_EXTRA}")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _text_output(nvrtc, program, "ProgramLog")
            raise LabError(f"NVRTC cannot compile for {architecture}:\n{log}")
        return _output(nvrtc, program, "CUBIN"), _text_output(nvrtc, program, "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(nvrtc: Any, program: Any, kind: str) -> bytes:
    """Fetch one output of a compilation, such as "PTX". NVRTC gives its size and its bytes by separate calls."""
    _, size = getattr(nvrtc, f"nvrtcGet{kind}Size")(program)
    buffer = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
    return bytes(buffer)


def _text_output(nvrtc: Any, program: Any, kind: str) -> str:
    return _output(nvrtc, program, kind).removesuffix(b"\0").decode()


def _require_architecture(nvrtc: Any, architecture: str) -> None:
    """Raise a LabError that says which NVRTC to install, if this one does not know the architecture."""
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
    """Return CuPy if it has a device, or raise a LabError. `first_use.checked_cupy` also tries the device."""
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
    """Return the error that explains why CUDA could not count its devices."""
    # CUDA has one status for a driver that is absent and for one that is too old. The version tells them apart.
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
    """Return CuPy's bindings of cuBLAS and the current device's handle, or raise a LabError."""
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
    """Say what keeps CuPy from using a GPU, and how to cure it. Return None if nothing does."""
    try:
        load_cupy()
    except LabError as error:
        return str(error)
    return None


def has_device() -> bool:
    return why_no_device() is None


def first_line(error: Exception) -> str:
    """Return the first line of an error, since a library loader's error goes on to list every folder searched."""
    return str(error).strip().partition("\n")[0]


def dotted(version: int) -> str:
    """Spell one of CUDA's version numbers as people do, so that 12040 becomes "12.4"."""
    return f"{version // 1000}.{version % 1000 // 10}"


def device_name(xp: Any) -> str:
    return xp.cuda.runtime.getDeviceProperties(xp.cuda.Device().id)["name"].decode()


def architecture(xp: Any) -> str:
    return f"sm_{xp.cuda.Device().compute_capability}"


def is_ampere_or_later(xp: Any) -> bool:
    """Tell whether the card has compute capability 8.0 or more, and so asynchronous copies, BF16 and TF32."""
    return int(xp.cuda.Device().compute_capability) >= 80


def enlarge_heap(xp: Any) -> None:
    """Make room for the arrays that threads allocate. CUDA refuses once any kernel has used the heap."""
    limit = xp.cuda.runtime.cudaLimitMallocHeapSize
    with contextlib.suppress(RuntimeError):
        if xp.cuda.runtime.deviceGetLimit(limit) < HEAP_BYTES:
            xp.cuda.runtime.deviceSetLimit(limit, HEAP_BYTES)


def load_kernels(xp: Any, source: str) -> Any:
    """Return the source as a CuPy module on the current device. It is compiled once, and cached on disk."""
    return _module(xp, source, xp.cuda.Device().id)


@functools.lru_cache(maxsize=_KEPT_MODULES)
def _module(xp: Any, source: str, device_id: int) -> Any:
    """Load the source's cubin, compiling it if need be.

    `device_id` only keys the cache, since a module belongs to one device.
    """
    digest = hashlib.sha256(repr((source, EXACT_OPTIONS, nvrtc_version())).encode()).hexdigest()
    cached = cache_folder() / "kernels" / f"{architecture(xp)}-{digest}.cubin"
    if cached.exists():
        return _load_cubin(xp, cached)
    cubin, _ = compile_cuda(source, architecture(xp))
    try:
        write_bytes(cached, cubin)
    except LabError:
        # A cache that cannot be written only costs time, but CuPy still needs a file to load.
        with tempfile.TemporaryDirectory() as folder:
            temporary = Path(folder, cached.name)
            write_bytes(temporary, cubin)
            return _load_cubin(xp, temporary)
    return _load_cubin(xp, cached)


def _load_cubin(xp: Any, path: Path) -> Any:
    """Load a cubin file as a CuPy module, or raise a LabError if the driver rejects it."""
    module = xp.RawModule(path=str(path))
    try:
        # CuPy would put off reading the file until a kernel is asked for.
        module.compile()
    except RuntimeError as error:
        driver = dotted(xp.cuda.runtime.driverGetVersion())
        raise LabError(
            f"The driver, for CUDA {driver}, cannot load a kernel from NVRTC {nvrtc_version()} ({error}). "
            f"If the driver is the older, update it. Otherwise delete {path}."
        ) from None
    return module


def device_seconds(xp: Any, work: Callable[[], object]) -> float:
    """Return the time that the device spends on `work`, as measured by two events on the current stream."""
    start = xp.cuda.Event()
    end = xp.cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return xp.cuda.get_elapsed_time(start, end) / 1e3
