"""Products of CuPy matrices through cuBLAS's gemmEx, on the current stream."""

from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.targets.cuda import runtime as cuda

# By format: cudaDataType of the operands and of the result, and cublasComputeType_t.
_TYPES = {
    "f64": (1, 1, 70),
    "f32": (0, 0, 68),
    "tf32": (0, 0, 77),
    "f16": (2, 0, 68),
    "bf16": (14, 0, 68),
    "s8": (3, 10, 72),
}
_DEFAULT_ALGORITHM = -1


def gemm(xp: Any, operand: str, a: Any, b: Any, c: Any, alpha: float = 1, beta: float = 0) -> None:
    """c = alpha * a @ b + beta * c, for a C-contiguous `c`. An operand with no leading dimension is copied."""
    source, result, compute = _TYPES[operand]
    (a, a_flag, a_leading), (b, b_flag, b_leading) = _laid_out(xp, a), _laid_out(xp, b)
    scalars = np.array([alpha, beta], c.dtype)
    cublas, handle = cuda.load_cublas(xp)
    try:
        # cuBLAS counts by columns, so it is asked for the transpose of c: that of b times that of a.
        cublas.gemmEx(
            *(handle, b_flag, a_flag, c.shape[1], c.shape[0], a.shape[1], scalars.ctypes.data),
            *(b.data.ptr, source, b_leading, a.data.ptr, source, a_leading),
            *(scalars[1:].ctypes.data, c.data.ptr, result, c.shape[1], compute, _DEFAULT_ALGORITHM),
        )
    except cublas.CUBLASError as error:
        raise LabError(
            f"cuBLAS cannot multiply these {operand} matrices on this GPU ({error}). Pick another product."
        ) from None


def _laid_out(xp: Any, x: Any) -> tuple[Any, int, int]:
    """The matrix, whether it lies by columns, and its leading dimension."""
    for flag, view in enumerate((x, x.T)):
        if view.strides[1] == x.itemsize and view.strides[0] >= view.shape[1] * x.itemsize:
            return x, flag, view.strides[0] // x.itemsize
    return xp.ascontiguousarray(x), 0, x.shape[1]
