"""Upstream's canonical body, its slots and its CanonicalHash."""

from dataclasses import replace

from poseidon_lab.ir import libm, passes
from poseidon_lab.ir.folds import fold_operations
from poseidon_lab.ir.function import Function, Instr, Slot
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.operators import OPERATORS


def canonicalize(written: Function) -> Function:
    """Fold constants and share equal values, as LLVM does before upstream counts slots.

    Values keep their ids, which is the map between the two bodies, and every result keeps its bits.
    """
    shared = passes.tidy(passes.share_common_values(passes.fold_constants(written)))
    return passes.tidy(passes.share_common_values(fold_operations(shared)))


def slots(function: Function) -> list[Instr]:
    return sorted((i for i in function.instructions() if i.has_slot), key=lambda instr: instr.layout_rank)


def fnv1a(text: str) -> str:
    state = 14695981039346656037
    for byte in text.encode():
        state = (state ^ byte) * 1099511628211 % 2**64
    return f"{state:016x}"


def _signature(instr: Instr) -> str:
    """An operation's part of the text that is hashed."""
    if isinstance(instr, Operation) and instr.slot:
        return instr.slot.signature
    row, type_ = OPERATORS[instr.op], instr.value.type
    fields = [row.llvm if row.symbol else "call", type_, *(arg.type for arg in instr.args)]
    if row.is_libm_call or instr.op == "sqrt":  # clang keeps sqrt a call, for errno's sake
        fields.append(libm.symbol(instr.op, type_))
    elif not row.symbol:
        fields.append(f"{row.llvm}.f{type_.format.bits}")
    return "|".join(fields)


def canonical_hash(function: Function) -> str:
    return fnv1a("".join(f"{slot}|{_signature(instr)}\n" for slot, instr in enumerate(slots(function))))


def with_fixed_slots(function: Function) -> Function:
    """Each operation carries its slot, so that a pass may move it without changing any of upstream's numbers."""
    fixed = {instr.result: Slot(rank, _signature(instr)) for rank, instr in enumerate(slots(function))}
    return function.map_instructions(
        lambda i: [replace(i, slot=fixed[i.result]) if isinstance(i, Operation) and i.result in fixed else i]
    )
