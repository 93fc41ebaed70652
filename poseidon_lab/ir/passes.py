"""Clean-ups that leave every computed bit as it was."""

from collections.abc import Container, Hashable, Mapping
from dataclasses import replace

from poseidon_lab.ir import cfg, libm
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Formula, Function
from poseidon_lab.ir.instructions import (
    CHECKED,
    DECIDES,
    FOREIGN,
    FULL_RANGE,
    Alloca,
    Call,
    Check,
    Instr,
    Load,
    Operation,
    Perturb,
    Phi,
    Table,
    Tick,
)
from poseidon_lab.ir.values import Const, Operand, Value

_COMMUTATIVE = {"add", "mul"}


def replace_values(function: Function, replacements: Mapping[Value, Operand]) -> Function:
    """Delete the definitions of the keys, and use their replacements instead.

    A replacement may itself be replaced. An unnamed replacement inherits the name of the value that it replaces.
    The formulas follow the replacements too.
    """
    if not replacements:
        return function

    def resolve(operand: Operand) -> Operand:
        while isinstance(operand, Value) and operand in replacements:
            operand = replacements[operand]
        return operand

    def change(instr: Instr) -> list[Instr]:
        if instr.result in replacements:
            return []
        if any(arg in replacements for arg in instr.args):
            return [instr.with_args(map(resolve, instr.args))]
        return [instr]

    names = dict(function.names)
    for old in replacements:
        new = resolve(old)
        if old.id in names and isinstance(new, Value):
            names.setdefault(new.id, names[old.id])
    formulas = {}
    for value, formula in function.formulas.items():
        result = resolve(value)
        operands = {name: resolve(operand) for name, operand in formula.operands.items()}
        if isinstance(result, Value) and result not in operands.values():
            formulas[result] = Formula(formula.expr, operands)
    return replace(function.map_instructions(change), names=names, formulas=formulas)


def remove_trivial_phis(function: Function) -> Function:
    """Replace each phi that has only one operand besides itself by that operand, until none is left."""
    while trivial := _trivial_phis(function):
        function = replace_values(function, trivial)
    return function


def _trivial_phis(function: Function) -> dict[Value, Operand]:
    """The phis that can be replaced in one round, each with its only operand."""
    trivial: dict[Value, Operand] = {}
    for block in function.blocks:
        for phi in block.phis:
            operands = set(phi.args) - {phi.value}
            # A phi of another trivial phi waits for the next round, so that no two replace each other.
            if len(operands) == 1 and operands.isdisjoint(trivial):
                trivial[phi.value] = operands.pop()
    return trivial


def remove_dead_code(function: Function) -> Function:
    """Keep only the instructions that have an effect, and those whose results they need."""
    live: set[Operand] = set()
    pending = [arg for instr in function.instructions() if instr.has_effect for arg in instr.args]
    while pending:
        operand = pending.pop()
        if operand not in live:
            live.add(operand)
            if definition := function.definition_of(operand):
                pending += definition.args
    return function.map_instructions(
        lambda instr: [instr] if instr.has_effect or instr.result in live else []
    )


def fold_constants(function: Function) -> Function:
    """Evaluate the floating-point operations on constants. Each result keeps the real number that it stands for."""
    folded: dict[Value, Operand] = {}
    for instr in function.instructions():
        if not isinstance(instr, Operation) or FULL_RANGE in instr.flags:
            continue
        constants = [arg for arg in replaced_args(instr, folded) if isinstance(arg, Const)]
        if len(constants) == len(instr.args):
            value = libm.evaluate(instr.op, instr.value.type, [constant.value for constant in constants])
            meaning = Expr(instr.op, tuple(constant.meaning for constant in constants))
            folded[instr.value] = Const(value, instr.value.type, meaning)
    return replace_values(function, folded)


def replaced_args(instr: Instr, replacements: Mapping[Value, Operand]) -> tuple[Operand, ...]:
    """The instruction's operands, with each that is a key swapped for its replacement."""
    return tuple(replacements.get(arg, arg) if isinstance(arg, Value) else arg for arg in instr.args)


def share_common_values(function: Function) -> Function:
    """Replace each instruction by an equal one that dominates it, if there is one.

    This is dominator-based value numbering (Briggs, Cooper and Simpson, "Value Numbering", 1997): a block starts
    with the table of what its immediate dominator has computed.
    """
    dominator = cfg.immediate_dominators(function)
    writable = {param.value for param in function.buffers}
    writable.update(instr.value for instr in function.instructions() if isinstance(instr, Alloca))
    available_after: dict[int, dict[Hashable, Value]] = {}
    duplicates: dict[Value, Operand] = {}
    for block in function.blocks:
        available = dict(available_after[dominator[block.label]]) if block.label in dominator else {}
        for instr in block.instrs:
            if _is_shareable(instr, writable):
                first = available.setdefault(_numbering_key(instr, duplicates), instr.value)
                if first != instr.value:
                    duplicates[instr.value] = first
        available_after[block.label] = available
    return replace_values(function, duplicates)


def _is_shareable(instr: Instr, writable: Container[Operand]) -> bool:
    """Whether an equal instruction is sure to give the same result. `writable` holds the arrays that may change."""
    match instr:
        case Phi() | Alloca():
            return False
        case Load():
            return instr.pointer not in writable
    return instr.result is not None


def _numbering_key(instr: Instr, duplicates: Mapping[Value, Operand]) -> Hashable:
    """A key that two instructions share if one can stand for the other, once the `duplicates` are replaced."""
    args = replaced_args(instr, duplicates)
    operands = frozenset(args) if instr.op in _COMMUTATIVE else args
    return instr.op, instr.value.type, operands, _attributes(instr)


def _attributes(instr: Instr) -> Hashable:
    """What two instructions must agree in to be the same, besides their mnemonic, type and operands."""
    match instr:
        case Operation():
            # Sharing must not change whether an operation is strict, whether upstream sees it, or who computes it.
            is_visible_upstream = instr.has_slot or FOREIGN not in instr.flags
            return instr.is_free, is_visible_upstream, instr.flags & {DECIDES, FULL_RANGE}
        case Table():
            return instr.element_type, instr.values
        case Perturb():
            return instr.size
        case Call():
            return instr.routine
    return None


def tidy(function: Function) -> Function:
    """Remove trivial phis and dead code. Every front end and most passes end with this."""
    return remove_dead_code(remove_trivial_phis(function))


def simplify(function: Function) -> Function:
    """Share equal values, and then tidy."""
    return tidy(share_common_values(function))


def without_checks(function: Function) -> Function:
    """Remove every check, tick and overflow test, which are all that can stop the kernel.

    This is for printed source, which leaves bounds, overflow and endless loops to its own language.
    """

    def change(instr: Instr) -> list[Instr]:
        if isinstance(instr, Check | Tick):
            return []
        return [replace(instr, flags=instr.flags - {CHECKED})]

    return tidy(function.map_instructions(change))
