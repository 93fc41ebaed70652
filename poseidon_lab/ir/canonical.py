"""Upstream's canonical body, its slots and its CanonicalHash."""

from poseidon_lab.ir import libm, passes
from poseidon_lab.ir.folds import fold_operations
from poseidon_lab.ir.function import Function, Instr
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


def canonical_hash(function: Function) -> str:
    lines = []
    for slot, instr in enumerate(slots(function)):
        row, type_ = OPERATORS[instr.op], instr.value.type
        fields = [str(slot), row.llvm if row.symbol else "call", type_, *(arg.type for arg in instr.args)]
        if row.is_libm_call or instr.op == "sqrt":  # clang keeps sqrt a call, for errno's sake
            fields.append(libm.symbol(instr.op, type_))
        elif not row.symbol:
            fields.append(f"{row.llvm}.f{type_.format.bits}")
        lines.append((f"{slot}|{instr.attr.signature}" if instr.attr else "|".join(fields)) + "\n")
    return fnv1a("".join(lines))
