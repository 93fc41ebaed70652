"""Clean-ups that leave every computed bit as it was."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from poseidon_lab.ir import cfg, libm
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import CHECKED, FOREIGN, Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Call, Operation, Perturb, Table
from poseidon_lab.ir.operators import OPERATORS

_NOT_SHAREABLE = {"phi", "alloca"}
_COMMUTATIVE = {"add", "mul"}


def replace_values(function: Function, replacements: Mapping[Value, Operand]) -> Function:
    """Remove the definitions of the keys, and use their replacements instead."""

    def resolve(operand: Operand) -> Operand:
        while isinstance(operand, Value) and operand in replacements:
            operand = replacements[operand]
        return operand

    def change(instr: Instr) -> list[Instr]:
        if instr.result in replacements:
            return []
        stale = any(arg in replacements for arg in instr.args)
        return [instr.with_args(map(resolve, instr.args)) if stale else instr]

    if not replacements:
        return function
    names = dict(function.names)
    for old in replacements:
        if old.id in names and isinstance(new := resolve(old), Value):
            names.setdefault(new.id, names[old.id])
    return replace(function.map_instructions(change), names=names)


def remove_trivial_phis(function: Function) -> Function:
    while True:
        trivial: dict[Value, Operand] = {}
        for block in function.blocks:
            for phi in block.phis:
                sources = set(phi.args) - {phi.value}
                if len(sources) == 1 and not sources & trivial.keys():
                    trivial[phi.value] = sources.pop()
        if not trivial:
            return function
        function = replace_values(function, trivial)


def remove_dead_code(function: Function) -> Function:
    live: set[Operand] = set()
    pending = [arg for instr in function.instructions() if instr.has_effect for arg in instr.args]
    while pending:
        if (operand := pending.pop()) not in live:
            live.add(operand)
            if isinstance(operand, Value) and operand in function.definition:
                pending += function.definition[operand].args
    return function.map_instructions(lambda i: [i] if i.has_effect or i.result in live else [])


def fold_constants(function: Function) -> Function:
    """Evaluate operations on constants. Each result keeps the real number that it stands for."""
    folded: dict[Value, Operand] = {}
    for instr in function.instructions():
        operands = [folded.get(arg, arg) if isinstance(arg, Value) else arg for arg in instr.args]
        constants = [operand for operand in operands if isinstance(operand, Const)]
        if instr.op in OPERATORS and len(constants) == len(operands):
            value = libm.evaluate(instr.op, instr.value.type, [c.value for c in constants])
            meaning = Expr(instr.op, tuple(c.meaning for c in constants))
            folded[instr.value] = Const(value, instr.value.type, meaning)
    return replace_values(function, folded)


def share_common_values(function: Function) -> Function:
    """Replace an instruction by an equal one that dominates it."""
    dominator = cfg.immediate_dominators(function)
    mutable = {p.value for p in function.buffers} | {
        i.value for i in function.instructions() if i.op == "alloca"
    }
    available: dict[int, dict[Hashable, Value]] = {}
    same: dict[Value, Operand] = {}
    for block in function.blocks:
        known = available[block.label] = dict(available.get(dominator.get(block.label, -1), {}))
        for instr in block.instrs:
            if instr.result is None or instr.op in _NOT_SHAREABLE:
                continue
            if instr.op == "load" and instr.args[0] in mutable:
                continue
            args = tuple(same.get(arg, arg) if isinstance(arg, Value) else arg for arg in instr.args)
            operands = frozenset(args) if instr.op in _COMMUTATIVE else args
            first = known.setdefault(
                (instr.op, instr.result.type, operands, _attributes(instr)), instr.result
            )
            if first != instr.result:
                same[instr.result] = first
    return replace_values(function, same)


def _attributes(instr: Instr) -> Hashable:
    """What two instructions must agree in to be the same, besides their mnemonic, type and operands."""
    match instr:
        case Operation():
            # Strict and free operations are never merged, so neither loses its standing to the other.
            return instr.is_free, instr.has_slot or FOREIGN not in instr.flags
        case Table():
            return instr.element_type, instr.values
        case Perturb():
            return instr.size
        case Call():
            return instr.routine
    return None


def tidy(function: Function) -> Function:
    """What every front end ends with."""
    return remove_dead_code(remove_trivial_phis(function))


def without_checks(function: Function) -> Function:
    """For printed source, which leaves bounds, overflow and endless loops to its own language."""
    stripped = function.map_instructions(
        lambda i: [] if i.op in ("check", "tick") else [replace(i, flags=i.flags - {CHECKED})]
    )
    return tidy(stripped)
