"""What each scheme computes, worked out in NumPy, so that a GPU's scheme can be scored without a GPU.

`emulate` gives a scheme's result, `exact_product` the result to hold it against, and `normwise_error` the
distance between the two. `refusal` says whether a pair of matrices fits the scheme's formats at all.
"""

from poseidon_lab.products.emulation.exact import exact_product, normwise_error
from poseidon_lab.products.emulation.formats import narrow, refusal
from poseidon_lab.products.emulation.host import emulate, multiply_on_host
from poseidon_lab.products.operands import check_operands

__all__ = [
    "check_operands",
    "emulate",
    "exact_product",
    "multiply_on_host",
    "narrow",
    "normwise_error",
    "refusal",
]
