"""The body of a kernel as upstream sees it, its slots and its CanonicalHash.

Upstream numbers the operations that it may optimize. Each such number is a slot, and a hash of all the slots
ties upstream's profiles and reports to the function that they were made for.
"""

from dataclasses import replace

from poseidon_lab.ir import libm, passes
from poseidon_lab.ir.folds import fold_operations
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation, Slot
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Value

# These define the 64-bit Fowler-Noll-Vo hash.
_FNV_OFFSET_BASIS = 14695981039346656037
_FNV_PRIME = 1099511628211


def canonicalize(written: Function) -> Function:
    """Fold constants and share equal values, as LLVM does before upstream counts slots.

    A value has the same id in the written and in the canonical body, and every result keeps its bits.
    """
    shared = passes.simplify(passes.fold_constants(written))
    return passes.simplify(fold_operations(shared))


def slots(function: Function) -> list[Operation]:
    """The operations that have a slot, in upstream's order, so that an operation's slot is its index."""
    operations = (
        instr for instr in function.instructions() if isinstance(instr, Operation) and instr.has_slot
    )
    return sorted(operations, key=lambda instr: instr.layout_rank)


def fnv1a(text: str) -> str:
    """The 64-bit FNV-1a hash of the text, in hexadecimal."""
    state = _FNV_OFFSET_BASIS
    for byte in text.encode():
        state = (state ^ byte) * _FNV_PRIME % 2**64
    return f"{state:016x}"


def canonical_hash(function: Function) -> str:
    """Upstream's CanonicalHash: the hash of a text with a line for each slot."""
    lines = (f"{slot}|{_signature(instr)}\n" for slot, instr in enumerate(slots(function)))
    return fnv1a("".join(lines))


def _signature(instr: Operation) -> str:
    """The text by which upstream hashes an operation: its LLVM opcode, its types and its callee, if any.

    An imported operation has this text in its `Slot`. For any other operation it describes what clang would emit.
    """
    if instr.slot:
        return instr.slot.signature
    operator = OPERATORS[instr.op]
    type_ = instr.value.type
    types = [type_, *(arg.type for arg in instr.args)]
    if operator.symbol:
        return "|".join([operator.llvm, *types])
    # There is an intrinsic for sqrt, but clang calls the library, for the sake of errno.
    if operator.is_libm_call or instr.op == "sqrt":
        callee = libm.symbol(instr.op, type_)
    else:
        callee = f"{operator.llvm}.f{type_.format.bits}"
    return "|".join(["call", *types, callee])


def with_fixed_slots(function: Function) -> Function:
    """Make each operation carry its slot, so that a pass may move it without changing any of upstream's numbers."""
    fixed: dict[Value | None, Instr] = {
        instr.value: replace(instr, slot=Slot(rank, _signature(instr)))
        for rank, instr in enumerate(slots(function))
    }
    return function.map_instructions(lambda instr: [fixed.get(instr.result, instr)])
