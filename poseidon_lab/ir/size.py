"""How long a function's code is, as a reader of its printed source would count.

Each arithmetic operation, comparison and conversion counts once, however often it runs. Those on integers count too,
since more loops and indices are more code to read. Loads, stores and branches do not count.
"""

from poseidon_lab.ir import passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Call, Cast, Comparison, Instr, IntegerOperation, Operation, Primitive
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import Type


def weight_of(op: str) -> int:
    """Return what an operation counts for. An fma counts as its product and its sum, so fusing shortens nothing."""
    return 2 if op == "fma" else 1


def operation_count(function: Function) -> int:
    """Count the operations that are printed for the function, with emulated formats spelled out."""
    return sum(weight_of(instr.op) for instr in _as_printed(function).instructions() if _counts(instr))


def arithmetic_of(function: Function) -> list[tuple[str, Type]]:
    """Return the operator and the format of each arithmetic operation that is printed for the function."""
    instrs = _as_printed(function).instructions()
    return [(instr.op, instr.value.type) for instr in instrs if isinstance(instr, Operation)]


def _as_printed(function: Function) -> Function:
    return passes.without_checks(spelled_out(emulated(function)))


def _counts(instr: Instr) -> bool:
    return isinstance(instr, Operation | IntegerOperation | Primitive | Comparison | Cast | Call)
