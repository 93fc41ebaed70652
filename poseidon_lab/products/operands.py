"""Checking and slicing the operands of a product, whether they are NumPy's arrays or CuPy's."""

from typing import Any

import numpy as np

from poseidon_lab.errors import LabError

# The formats that BLAS and cuBLAS multiply with no conversion by the lab, and their dtypes.
NATIVE_DTYPES = {"f64": np.float64, "f32": np.float32}


def check_operands(a: Any, b: Any) -> None:
    """Raise a `LabError` unless `a` and `b` are float matrices of one dtype that can be multiplied."""
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise LabError(f"A product needs matrices of shapes (m, k) and (k, n), not {a.shape} and {b.shape}.")
    if a.dtype != b.dtype or a.dtype not in (np.float32, np.float64):
        raise LabError(f"A product needs two float64 or two float32 matrices, not {a.dtype} and {b.dtype}.")


def slices(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into consecutive slices of `step` indices. The last may be shorter."""
    return [slice(start, start + step) for start in range(0, length, step)]


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    """Return the least multiple of `step` that is not below `size`."""
    return step * ceil_div(size, step)
