"""A short cut for the usual call of a compiled kernel, in which all arguments are plain vectors of one length.

For short vectors the call costs more than the arithmetic, so this code avoids NumPy's slower services, such as
`.ctypes`, broadcasting and `shares_memory`.
"""

from collections.abc import Callable, Sequence
from ctypes import addressof, c_char
from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.targets.points import MAX_STEPS

# It takes a call's positional arguments and its `out=`, and returns the results or None.
FlatCall: TypeAlias = Callable[[Sequence[Any], Any], Any]
# No element is wider, so vectors of n elements that start 8 n bytes apart cannot overlap.
_MAX_ITEM_BYTES = 8


def flat_call(function: Function, run: Callable[[int, int, Sequence[int]], int]) -> FlatCall:
    """Return the short cut for a function whose arguments are all numbers.

    `run(count, steps, addresses)` runs the compiled code on the arguments' and the results' vectors, and returns its
    status. The short cut returns None for a call that it cannot take, and for one that stops. Its caller then
    falls back on the general call, which also raises the errors.
    """
    argument_count = len(function.params)
    result_dtypes = [type_.dtype for type_ in function.results]
    dtypes = [param.type.dtype for param in function.params] + result_dtypes
    has_several_results = len(result_dtypes) > 1

    def call(args: Sequence[Any], out: Any) -> Any:
        if len(args) != argument_count or type(args[0]) is not np.ndarray or args[0].ndim != 1:
            return None
        shape = args[0].shape
        if out is None:
            results = tuple([np.empty(shape, dtype) for dtype in result_dtypes])
        else:
            results = out if type(out) is tuple else (out,)
        addresses = _addresses((*args, *results), dtypes, shape)
        if addresses is None:
            return None
        if out is not None and _results_may_overlap(addresses, argument_count, shape[0]):
            return None
        status = run(shape[0], MAX_STEPS, addresses)
        if status:
            return None
        return results if has_several_results else results[0]

    return call


def _addresses(arrays: Sequence[Any], dtypes: Sequence[Any], shape: tuple[int]) -> list[int] | None:
    """Return where the arrays start, or None unless each is a contiguous NumPy vector of its dtype and this shape."""
    if len(arrays) != len(dtypes):
        return None
    addresses = []
    for array, dtype in zip(arrays, dtypes):
        if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
            return None
        try:
            addresses.append(addressof(c_char.from_buffer(array)))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            # The array is empty, strided or read-only.
            return None
    return addresses


def _results_may_overlap(addresses: Sequence[int], argument_count: int, length: int) -> bool:
    """Tell whether a result's vector, which comes after the arguments', may overlap any vector before it."""
    size = _MAX_ITEM_BYTES * length
    for position in range(argument_count, len(addresses)):
        for earlier in addresses[:position]:
            if abs(addresses[position] - earlier) < size:
                return True
    return False
