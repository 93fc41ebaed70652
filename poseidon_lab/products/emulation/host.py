"""Computes a product on the processor by any scheme: through BLAS, or by emulating the GPU."""

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.products.emulation.ozaki import ozaki_product
from poseidon_lab.products.emulation.tensor_cores import narrowed_product
from poseidon_lab.products.operands import NATIVE_DTYPES, check_operands
from poseidon_lab.products.schemes import Scheme


def emulate(scheme: Scheme, a: Array, b: Array) -> Array:
    """Return `a @ b` as the scheme computes it in the operands' dtype, widened to float64.

    An entry depends only on its row of `a` and its column of `b`, so a sample of those scores a large product.
    """
    check_operands(a, b)
    if not a.size or not b.size:
        return np.zeros((len(a), b.shape[1]))
    return multiply_on_host(scheme, a, b).astype(np.float64, copy=False)


def multiply_on_host(scheme: Scheme, a: Array, b: Array) -> Array:
    """Return the scheme's result in the operands' dtype. The operands must be checked, and not be empty."""
    with np.errstate(all="ignore"):
        if scheme.family == "blas":
            dtype = NATIVE_DTYPES[scheme.operand]
            result = a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)
        elif scheme.family == "ozaki-ii":
            result = ozaki_product(scheme.parts, a.astype(np.float64), b.astype(np.float64))
        else:
            result = narrowed_product(scheme, a.astype(np.float64), b.astype(np.float64))
        return result.astype(a.dtype, copy=False)
