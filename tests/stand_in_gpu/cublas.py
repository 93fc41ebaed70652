"""cuBLAS's gemmEx, from its manual and with none of the lab's arithmetic.

The manual fixes the formats, but not the order or the roundings of the sum. This one sums in binary64, which
is exact for INT8, and rounds once.
"""

import ctypes

import numpy as np

# These are the rows of the manual's table. The codes of the operands' type, the result's type and the compute type
# give the dtypes of the operands and of the result. "u2" holds the bits of a bfloat16.
_TYPES = {
    (1, 1, 70): ("f8", "f8"),
    (0, 0, 68): ("f4", "f4"),
    (0, 0, 77): ("f4", "f4"),
    (2, 0, 68): ("f2", "f4"),
    (14, 0, 68): ("u2", "f4"),
    (3, 10, 72): ("i1", "i4"),
}
_FAST_TF32 = 77
# Each product advances the simulated clock by this much.
_SECONDS = 1e-5


class Cublas:
    """Takes the place of `cupy.cuda.cublas`. `gemms` lists the addresses of each call's operands."""

    HANDLE = 42

    class CUBLASError(RuntimeError):
        pass

    def __init__(self, xp):
        self._xp = xp
        self.gemms = []

    def getVersion(self, handle):
        return 130000

    def gemmEx(self, handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, *rest):
        """Set c to alpha a b + beta c. The matrices are stored by columns, and all come as bare addresses."""
        beta, c, c_type, ldc, compute, algorithm = rest
        assert (handle, b_type, algorithm) == (self.HANDLE, a_type, -1)
        operand, result = _TYPES[a_type, c_type, compute]
        if operand == "i1":
            # cuBLAS takes INT8 only with a transposed, and with aligned addresses and sizes.
            assert (a_op, b_op) == (1, 0) and not any(x % 16 for x in (a, b, lda, ldb)) and not m % 4
        alpha, beta = (_matrix_at(scalar, result, 1, 1, 1).item() for scalar in (alpha, beta))
        left = _matrix_at(a, operand, k, m, lda).T if a_op else _matrix_at(a, operand, m, k, lda)
        right = _matrix_at(b, operand, n, k, ldb).T if b_op else _matrix_at(b, operand, k, n, ldb)
        if operand == "u2":
            left, right = ((x.astype(np.uint32) << 16).view(np.float32) for x in (left, right))
        if compute == _FAST_TF32:
            # TF32 lacks the last 13 bits of binary32.
            left, right = ((x.view(np.uint32) >> 13 << 13).view(np.float32) for x in (left, right))
        product = alpha * (left.astype(np.float64) @ right.astype(np.float64))
        out = _matrix_at(c, result, m, n, ldc)
        out[...] = product + beta * out if beta else product
        self.gemms.append((a, b))
        self._xp.clock += _SECONDS


def _matrix_at(address, dtype, rows, columns, leading):
    """Return a view of the memory at an address, as a matrix whose columns are `leading` elements apart."""
    assert leading >= rows
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (size * (leading * (columns - 1) + rows))).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, strides=(size, size * leading))
