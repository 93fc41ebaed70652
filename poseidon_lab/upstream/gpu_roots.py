"""On a GPU, Poseidon turns a library `sqrt` that it narrows to binary32 into NVIDIA's approximate square root."""

import numpy as np

from poseidon_lab.candidates.change import Edit
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.types import F32, Array
from poseidon_lab.ir.values import Value

# Poseidon's bound on the relative error of the approximate root: that of PTX's manual, and one more rounding.
_ERROR_BOUND = 2**-22.9 + 2**-24


def approximated_roots(retyping: Edit) -> list[Value]:
    """Return the square roots that this precision change would make approximate on a GPU."""
    roots = []
    for instr in retyping.subgraph.in_program_order:
        if isinstance(instr, Operation) and instr.op == "sqrt":
            # A slot's signature ends with the name of what it calls. LLVM's own intrinsic stays exact.
            is_intrinsic = instr.slot is not None and "|llvm." in instr.slot.signature
            if not is_intrinsic and retyping.formats.get(instr.value) is F32:
                roots.append(instr.value)
    return roots


def approximate_root(radicand: Array) -> Array:
    """Return Poseidon's model of the GPU's approximate square root, whose real bits differ between GPUs.

    The model is the worst case: the least binary32 number that is too large by the whole error bound.
    """
    with np.errstate(all="ignore"):
        bound = np.sqrt(radicand.astype(np.float64)) * (1 + _ERROR_BOUND)
        nearest = bound.astype(np.float32)
        return np.where(nearest < bound, np.nextafter(nearest, np.float32(np.inf)), nearest)
