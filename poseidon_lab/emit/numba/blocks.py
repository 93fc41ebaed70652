"""Finds the loops that are best run in blocks: each block on the usual path first, and again in full if that fails."""

from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.emit.liveness import own_operands
from poseidon_lab.emit.numba.usual import ASSUMPTION, assumption, calls_library, is_assumed
from poseidon_lab.emit.statements import (
    Assign,
    Comment,
    FlagTest,
    For,
    If,
    Statement,
    assigned_variables,
    nested,
    with_blocks,
)
from poseidon_lab.emit.variables import Variables
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    CHECKED,
    RESTARTS,
    USUALLY_TRUE,
    Branch,
    Check,
    Computation,
    Instr,
    IntegerOperation,
    Load,
    Store,
)
from poseidon_lab.ir.values import Const, Operand


@dataclass(frozen=True)
class Blocked:
    usual_body: list[Statement]
    # A pass hands these variables to the next, so they are restored before a block is run again.
    carried: list[str]


def _is_guard(branch: If) -> bool:
    origin = branch.origin
    return origin is not None and USUALLY_TRUE in origin.flags and branch.condition == origin.condition


def _usual(statements: Sequence[Statement]) -> list[Statement]:
    """Return the statements with an assumption and its first arm in the place of each guard."""
    kept: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If) and _is_guard(statement):
            assert not isinstance(statement.condition, FlagTest)
            kept += [assumption(statement.condition), *_usual(statement.if_true)]
        elif not isinstance(statement, Comment):
            kept.append(with_blocks(statement, _usual))
    return kept


def in_blocks(loop: For, variables: Variables) -> Blocked | None:
    """Return how to run a loop in blocks, if only library calls keep it from being vectorized."""
    is_counted_up = loop.step == 1 and loop.comparison == "lt"
    header = _header(loop, variables.function)
    if not is_counted_up or header is None or _is_in_a_restart(header, variables.function):
        return None
    if not all(map(_is_plain, nested(loop.body))):
        return None
    usual_body = _usual(loop.body)
    instrs = _instructions(loop.body, variables)
    if not any(map(calls_library, instrs)) or any(CHECKED in instr.flags for instr in instrs):
        return None
    if any(calls_library(instr) and not is_assumed(instr) for instr in _instructions(usual_body, variables)):
        return None
    assigned = assigned_variables(loop.body)
    phis = variables.function.block[header].phis
    carried = [variables.names[phi.value] for phi in phis if variables.names[phi.value] in assigned]
    # LLVM does not vectorize a sum of floats, whose order it must keep.
    if any(assigned[name].is_float for name in carried):
        return None
    # Running a block again must overwrite all that the first run wrote, and read none of it.
    stores = [instr for instr in instrs if isinstance(instr, Store)]
    loads = [instr for instr in instrs if isinstance(instr, Load)]
    is_always_stored = len(stores) == sum(isinstance(statement, Store) for statement in loop.body)
    if not is_always_stored or {each.pointer for each in stores} & {each.pointer for each in loads}:
        return None

    def follows_counter(index: Operand) -> bool:
        """Tell whether an index is the same whatever the floats in the loop are."""
        if isinstance(index, Const):
            return True
        if index not in variables.inlined and variables.names[index] not in assigned:
            return True
        instr = variables.function.definition_of(index)
        return isinstance(instr, IntegerOperation) and all(map(follows_counter, instr.args))

    accesses: list[Load | Store] = [*stores, *loads]
    return Blocked(usual_body, carried) if all(follows_counter(each.index) for each in accesses) else None


def _header(loop: For, function: Function) -> int | None:
    """Return the label of the block that heads a loop, if the branch that the loop stands for is known."""
    labels = {block.label for block in function.blocks if block.terminator is loop.origin}
    # Outer loops are listed before the loops inside them.
    headers = [header for header, body in cfg.loops(function).items() if labels & body]
    return headers[-1] if headers else None


def _is_in_a_restart(label: int, function: Function) -> bool:
    """Tell whether a block runs only after a call's guard has failed, which is too rare to be worth more text."""
    dominators = cfg.immediate_dominators(function)
    branches = [block.terminator for block in function.blocks if RESTARTS in block.terminator.flags]
    return any(
        isinstance(each, Branch) and cfg.dominates(dominators, each.if_false, label) for each in branches
    )


def _is_plain(statement: Statement) -> bool:
    """Tell whether a statement neither loops, nor leaves or skips, nor allocates."""
    if isinstance(statement, Check):
        return statement.message == ASSUMPTION
    if isinstance(statement, If):
        return not isinstance(statement.condition, FlagTest)
    return isinstance(statement, Assign | Store | Comment)


def _instructions(statements: Sequence[Statement], variables: Variables) -> list[Instr]:
    """Return the computations and the stores in some statements, however deep."""
    instrs: list[Instr] = []
    for statement in nested(statements):
        instrs += variables.written_out(own_operands(statement))
        if isinstance(statement, Store):
            instrs.append(statement)
        elif isinstance(statement, Assign) and isinstance(statement.source, Computation):
            instrs.append(statement.source)
    return instrs
