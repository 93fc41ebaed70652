"""Products of CuPy matrices through cuBLAS's gemmEx, on the current stream."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.targets.cuda import runtime

# These are the values that CUDA's headers give to cudaDataType, cublasComputeType_t and cublasOperation_t.
_R_32F = 0
_R_64F = 1
_R_16F = 2
_R_8I = 3
_R_32I = 10
_R_16BF = 14
_COMPUTE_32F = 68
_COMPUTE_64F = 70
_COMPUTE_32I = 72
_COMPUTE_32F_FAST_TF32 = 77
_OP_N = 0
_OP_T = 1
_GEMM_DEFAULT = -1


class _Types(NamedTuple):
    operand: int
    result: int
    compute: int


_TYPES_BY_FORMAT = {
    "f64": _Types(_R_64F, _R_64F, _COMPUTE_64F),
    "f32": _Types(_R_32F, _R_32F, _COMPUTE_32F),
    "tf32": _Types(_R_32F, _R_32F, _COMPUTE_32F_FAST_TF32),
    "f16": _Types(_R_16F, _R_32F, _COMPUTE_32F),
    "bf16": _Types(_R_16BF, _R_32F, _COMPUTE_32F),
    "s8": _Types(_R_8I, _R_32I, _COMPUTE_32I),
}


@dataclass(frozen=True)
class _Layout:
    """A matrix as cuBLAS takes it."""

    array: Any
    # `_OP_N` if the array lies by rows, and `_OP_T` if it lies by columns.
    operation: int
    leading_dimension: int


def gemm(xp: Any, operand: str, a: Any, b: Any, c: Any, *, alpha: float = 1, beta: float = 0) -> None:
    """Set `c`, which must be C-contiguous, to `alpha * a @ b + beta * c`. `operand` is the format of `a` and `b`."""
    types = _TYPES_BY_FORMAT[operand]
    left = _layout(xp, a)
    right = _layout(xp, b)
    m, n = c.shape
    k = a.shape[1]
    scalars = np.array([alpha, beta], c.dtype)
    cublas, handle = runtime.load_cublas(xp)
    try:
        # cuBLAS counts by columns, so it is asked for the transpose of c: which is b.T @ a.T.
        cublas.gemmEx(
            handle,
            right.operation,
            left.operation,
            n,
            m,
            k,
            scalars.ctypes.data,
            right.array.data.ptr,
            types.operand,
            right.leading_dimension,
            left.array.data.ptr,
            types.operand,
            left.leading_dimension,
            scalars[1:].ctypes.data,
            c.data.ptr,
            types.result,
            n,
            types.compute,
            _GEMM_DEFAULT,
        )
    except cublas.CUBLASError as error:
        raise LabError(
            f"cuBLAS cannot multiply these {operand} matrices on this GPU ({error}). Pick another product."
        ) from None


def _layout(xp: Any, x: Any) -> _Layout:
    """Describe `x` in place if it lies by rows or by columns, and otherwise describe a contiguous copy."""
    for operation, view in ((_OP_N, x), (_OP_T, x.T)):
        row_stride, column_stride = view.strides
        if column_stride == x.itemsize and row_stride >= view.shape[1] * x.itemsize:
            return _Layout(x, operation, row_stride // x.itemsize)
    return _Layout(xp.ascontiguousarray(x), _OP_N, x.shape[1])
