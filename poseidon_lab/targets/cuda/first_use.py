"""Checks that a GPU gives the CPU's results, before anything else is run on it."""

import functools
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F32, F64, Array
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.launcher import BLOCK, Launcher
from poseidon_lab.targets.points import Points, execute

# These make several blocks of threads that take four points each, and a few points over.
_POINTS = 8 * BLOCK + 3
_ADVICE = "Run `poseidon-lab doctor --target cuda` for a report, and use target='cpu' meanwhile."


def checked_cupy() -> Any:
    """Return CuPy, once its current device has given the CPU's bits for a small kernel."""
    xp = runtime.load_cupy()
    _check(xp, xp.cuda.Device().id)
    return xp


@functools.cache
def _check(xp: Any, device_id: int) -> None:
    """Raise a LabError unless the current device works and gives the CPU's bits.

    A success is cached by `device_id`. An error is not, so a broken device fails at every use.
    """
    _check_cupys_kernels(xp)
    function = probe()
    points = _probe_points()
    expected = execute(CpuProgram(function, optimize=False), points)
    try:
        got = _on_device(xp, function, points)
    except (RuntimeError, MemoryError) as error:
        raise LabError(f"The GPU cannot run a small kernel ({error}). {_ADVICE}") from None
    for computed, wanted in zip(got, expected):
        wrong = np.flatnonzero(computed != wanted.ravel())
        if wrong.size:
            first = int(wrong[0])
            raise LabError(
                f"{runtime.device_name(xp)} gives {computed[first]} where the CPU gives {wanted[first, 0]}, in a "
                f"small kernel at {points.describe(first)}. Its results cannot be trusted. {_ADVICE}"
            )


def _check_cupys_kernels(xp: Any) -> None:
    """Raise a LabError unless CuPy can fill an array.

    CuPy compiles a kernel of its own for that. Unlike the lab's kernels, it needs CUDA's headers.
    """
    runtime.load_nvrtc()
    try:
        xp.asnumpy(xp.full(2, 1.0, np.float64))
    except MemoryError as error:
        raise LabError(f"The GPU has no free memory ({error}). nvidia-smi shows what holds it.") from None
    except (RuntimeError, ImportError, OSError, xp.cuda.compiler.CompileException) as error:
        if str(error).startswith(("cudaError", "CUDA_ERROR")):
            raise LabError(f"The GPU cannot be used ({runtime.first_line(error)}). {_ADVICE}") from None
        raise LabError(
            f"CuPy cannot compile its own kernels, which need NVRTC and CUDA's headers. {runtime.INSTALL_EXTRA} "
            f"CuPy says: {runtime.first_line(error)}"
        ) from None


def probe() -> Function:
    """Return a function that computes sqrt(a) / b - a * b in binary64, and x * x in binary32.

    IEEE 754 fixes every bit of these. The first shows a fused or approximate operation, and the second
    shows a subnormal that is flushed to zero.
    """
    builder = Builder()
    a = builder.param("a", F64).value
    b = builder.param("b", F64).value
    x = builder.param("x", F32).value
    quotient = builder.operation("div", builder.operation("sqrt", a), b)
    difference = builder.operation("sub", quotient, builder.operation("mul", a, b))
    builder.ret(difference, builder.operation("mul", x, x))
    return builder.finish("probe", [F64, F32])


def _probe_points() -> Points:
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 2, (2, _POINTS))
    # The squares of the smaller ones are subnormal in binary32.
    x = np.geomspace(1e-22, 1, _POINTS).astype(np.float32)
    return Points(_POINTS, {"a": a, "b": b, "x": x})


def _on_device(xp: Any, function: Function, points: Points) -> list[Array]:
    """Run a function on the GPU, and return its results on the host.

    This uses a `Launcher` directly, since making a `CudaProgram` would call `checked_cupy` again.
    """
    arrays = {name: xp.asarray(array) for name, array in points.arrays.items()}
    results = [xp.empty(points.count, type_.dtype) for type_ in function.results]
    Launcher(xp, function).run(Points(points.count, arrays), results)
    return [xp.asnumpy(result) for result in results]
