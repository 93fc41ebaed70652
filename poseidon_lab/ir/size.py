"""How long a function's code is, as a reader of its printed source would count.

Each floating-point operation, comparison and conversion counts once, however often it runs. Indices, loop counters,
loads and stores do not count, since they say how the data are walked and not what is computed.
"""

from collections import Counter

from poseidon_lab.ir import passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Call, Cast, Comparison, Instr, Operation, Primitive
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import Type


def weight_of(op: str) -> int:
    """Return what an operation counts for. An fma counts as its product and its sum, so fusing shortens nothing."""
    return 2 if op == "fma" else 1


def operation_count(function: Function) -> int:
    """Count the operations that are printed for the function, with emulated formats spelled out."""
    return sum(weight_of(instr.op) for instr in _as_printed(function).instructions() if _counts(instr))


def operations_by_format(function: Function) -> Counter[Type]:
    """Count the arithmetic operations that are printed for the function, by the format that they compute in."""
    instrs = _as_printed(function).instructions()
    return Counter(instr.value.type for instr in instrs if isinstance(instr, Operation))


def _as_printed(function: Function) -> Function:
    return passes.without_checks(spelled_out(emulated(function)))


def _counts(instr: Instr) -> bool:
    if isinstance(instr, Operation | Primitive | Call):
        return True
    if isinstance(instr, Comparison | Cast):
        return instr.args[0].type.is_float
    return False
