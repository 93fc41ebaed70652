"""Takes in other libraries' arrays, and tells whether two arrays overlap."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import Array

# These are DLPack's codes for device memory and for managed memory.
_DLPACK_CUDA = (2, 13)


def adopted(name: str, value: Any, xp: Any) -> Any:
    """Return another library's GPU array as CuPy's view of the same memory, and any other value as it is.

    Raises a LabError, which calls the value `name`, if it requires a gradient or cannot be shared.
    """
    if getattr(value, "requires_grad", False):
        raise LabError(
            f"{name} is a tensor that requires a gradient, and a compiled kernel records none. "
            "Pass its .detach()."
        )
    if xp is np or isinstance(value, xp.ndarray):
        return value
    try:
        # DLPack makes CuPy's stream wait for the producer's. PyTorch's array interface names no stream.
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA:
            return xp.from_dlpack(value)
        if hasattr(value, "__cuda_array_interface__"):
            return xp.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LabError(f"{name} cannot be shared with CuPy: {error}") from None
    return value


def overlap(a: Any, b: Any) -> bool:
    """Tell whether two arrays, each on the host or on a device, have an element in common.

    CuPy's `shares_memory` sorts the addresses of all elements on the device, and its `may_share_memory`
    misses views that were imported separately. NumPy decides it from addresses, shapes and strides alone.
    """
    if isinstance(a, np.ndarray) != isinstance(b, np.ndarray) or not a.size or not b.size:
        return False
    return np.shares_memory(_layout(a), _layout(b))


def _layout(array: Any) -> Array:
    """Return a NumPy array at the addresses of `array`. For a device array, it must never be read."""
    if isinstance(array, np.ndarray):
        return array
    interface = {
        "version": 3,
        "data": (array.data.ptr, True),
        "typestr": array.dtype.str,
        "shape": array.shape,
        "strides": array.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
