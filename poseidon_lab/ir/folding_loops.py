"""Finds the values that a loop folds its terms into, where the order of the terms does not matter over the reals.

Such a value is a sum, a maximum or a minimum. The loop may skip terms, but may not look at the running value for any
other purpose. `partial_results` uses this to let several passes of the loop run at once.
"""

import enum
from collections.abc import Collection
from dataclasses import dataclass

from poseidon_lab.ir import cfg
from poseidon_lab.ir.accumulators import carried_operands
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    PASSES_NAN,
    STRICT,
    Branch,
    Check,
    Comparison,
    Instr,
    Logic,
    Operation,
    Phi,
    Select,
    Terminator,
)
from poseidon_lab.ir.types import FORMATS
from poseidon_lab.ir.values import Operand, Value


class Fold(enum.Enum):
    """How two partial results become one. The last two ignore a NaN, as C's `fmax` and `fmin` do."""

    SUM = "sum"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    FMAX = "fmax"
    FMIN = "fmin"


@dataclass(frozen=True)
class SimpleLoop:
    """A loop with one way in, one way round and one way out."""

    header: int
    body: Collection[int]
    before: int
    latch: int
    # The way out is the edge from the block `exiting` to the block `after`.
    exiting: int
    after: int
    # Whether the loop is left at the end of a pass, and not from its header before one.
    tests_last: bool

    @property
    def end_of_pass(self) -> int:
        """A block that ends every pass, the last pass too."""
        return self.exiting if self.tests_last else self.latch


def simple_loop(function: Function, header: int, body: Collection[int]) -> SimpleLoop | None:
    """Describe the loop, unless it has several ways in, round or out, or is left from its middle."""
    sources = cfg.predecessors(function)
    entries = [source for source in sources[header] if source not in body]
    latches = [source for source in sources[header] if source in body]
    exits = [(label, to) for label in body for to in function.block[label].successors if to not in body]
    if len(entries) != 1 or len(latches) != 1 or len(exits) != 1:
        return None
    exiting, after = exits[0]
    # An imported loop has empty blocks on its edges.
    last = latches[0]
    while last != exiting and len(function.block[last].instrs) == 1 and len(sources[last]) == 1:
        (last,) = sources[last]
    if exiting not in (header, last):
        return None
    return SimpleLoop(header, body, entries[0], latches[0], exiting, after, tests_last=exiting == last)


def dependents(function: Function, loop: SimpleLoop, phi: Value) -> list[Instr]:
    """Return the loop's instructions that read the phi, directly or through others, in program order."""
    reached: set[Operand] = {phi}
    found = []
    for block in function.blocks:
        if block.label not in loop.body:
            continue
        for instr in block.instrs:
            if instr.result != phi and not reached.isdisjoint(instr.args):
                found.append(instr)
                reached.add(instr.result or phi)
    return found


def read_afterwards(function: Function, loop: SimpleLoop, phi: Value) -> set[Value]:
    """Return those of the phi and its dependents that the code after the loop reads."""
    values = {phi, *(instr.value for instr in dependents(function, loop, phi) if instr.result)}
    readers = [instr for block in function.blocks if block.label not in loop.body for instr in block.instrs]
    return {arg for instr in readers for arg in instr.args if isinstance(arg, Value) and arg in values}


def fold_of(function: Function, loop: SimpleLoop, phi: Phi) -> Fold | None:
    """Return how the loop folds terms into this phi of its header, or None if it does anything else with it."""
    if phi.value.type not in FORMATS:
        return None
    update = phi.operand_from(loop.latch)
    final = update if loop.tests_last else phi.value
    steps = dependents(function, loop, phi.value)
    if read_afterwards(function, loop, phi.value) != {final} or any(STRICT in step.flags for step in steps):
        return None
    running: set[Operand] = {phi.value, *(step.value for step in steps if step.result)}
    other_phis = [other for other in function.block[loop.header].phis if other is not phi]
    if update not in running or any(running.intersection(other.args) for other in other_phis):
        return None
    if all(_adds(step, running) for step in steps):
        return Fold.SUM if any(isinstance(step, Operation) for step in steps) else None
    return _extreme(function, steps, running)


def _adds(step: Instr, running: set[Operand]) -> bool:
    """Whether the step adds a term to a running sum, or chooses between two running sums."""
    carried = carried_operands(step)
    read = [arg for arg in step.args if arg in running]
    if isinstance(step, Phi | Select):
        return list(carried) == read
    return len(read) == 1 and read[0] in carried


def _extreme(function: Function, steps: list[Instr], running: set[Operand]) -> Fold | None:
    """Return the fold if every step keeps the greater of the running value and a term, or every one the lesser."""
    keeps_greater: set[bool] = set()
    ignores_nan = True
    for step in steps:
        match step:
            case Operation(op="fmax" | "fmin") if not running.issuperset(step.args):
                keeps_greater.add(step.op == "fmax")
                ignores_nan &= PASSES_NAN not in step.flags
            case Comparison() if _is_nan_test(step):
                ignores_nan = False
            case Comparison(op="lt" | "le" | "gt" | "ge") if not running.issuperset(step.args):
                chosen = _chosen_if_true(function, step)
                if chosen is None:
                    return None
                keeps_greater.add((chosen == step.left) == (step.op in ("gt", "ge")))
                ignores_nan = False
            case Logic() if _comparison_or_nan(function, step) in running:
                pass
            case Branch() | Select() | Phi() if _only_chooses(function, step, running):
                pass
            case _:
                return None
    if len(keeps_greater) != 1:
        return None
    if keeps_greater.pop():
        return Fold.FMAX if ignores_nan else Fold.MAXIMUM
    return Fold.FMIN if ignores_nan else Fold.MINIMUM


def _is_nan_test(instr: Instr | None) -> bool:
    return isinstance(instr, Comparison) and instr.op == "ne" and instr.left == instr.right


def _comparison_or_nan(function: Function, logic: Logic) -> Operand | None:
    """If the instruction is `a < b or a != a` or the like, as in NumPy's minimum, return the first condition."""
    first, second = (function.definition_of(arg) for arg in (logic.args[0], logic.args[-1]))
    if logic.op != "or" or not isinstance(first, Comparison) or _is_nan_test(first):
        return None
    return first.value if second and _is_nan_test(second) and second.args[0] in first.args else None


def _only_chooses(function: Function, step: Branch | Select | Phi, running: set[Operand]) -> bool:
    """Whether a merge or a branch skips a term, passes on a NaN, or belongs to a comparison with the running value.

    Such a comparison is a step of its own, and is judged with all its users.
    """
    if isinstance(step, Phi):
        branch = _deciding_branch(function, step)
        return running.issuperset(step.args) or (branch is not None and branch.condition in running)
    test = function.definition_of(step.condition)
    if _is_nan_test(test):
        return test is not None and isinstance(step, Select) and _passes_on_nan(step, test, running)
    if step.condition in running:
        return isinstance(test, Comparison | Logic)
    return running.issuperset(step.args[1:])


def _passes_on_nan(select: Select, test: Instr, running: set[Operand]) -> bool:
    return select.if_true == test.args[0] and select.if_false in running


def _chosen_if_true(function: Function, comparison: Comparison) -> Operand | None:
    """If all that the comparison does is choose one of its two operands, return the one that it chooses if it holds."""
    users = function.users[comparison.value]
    if len(users) == 1 and isinstance(users[0], Logic):
        users = function.users[users[0].value]
    if len(users) != 1:
        return None
    match users[0]:
        case Select(args=(_, if_true, if_false)):
            arms: tuple[Operand, Operand] | None = (if_true, if_false)
        case Branch() as branch:
            arms = _merged_operands(function, branch)
        case _:
            return None
    if arms is None or set(arms) != set(comparison.args):
        return None
    return arms[0]


def _deciding_branch(function: Function, phi: Phi) -> Branch | None:
    terminator = function.block[cfg.immediate_dominators(function)[function.home[phi.value]]].terminator
    return terminator if isinstance(terminator, Branch) else None


def _merged_operands(function: Function, branch: Branch) -> tuple[Operand, Operand] | None:
    """If the branch's arms do nothing but meet in one phi, return that phi's operands from the true and false arms."""
    start = next(block.label for block in function.blocks if block.terminator is branch)
    sources = cfg.predecessors(function)
    edges = []
    for target in branch.targets:
        arm = function.block[target]
        if len(sources[target]) > 1:
            edges.append((start, target))
        elif len(arm.successors) == 1 and all(map(_is_harmless_in_an_arm, arm.instrs)):
            edges.append((target, arm.successors[0]))
        else:
            return None
    (true_source, merge), (false_source, other_merge) = edges
    phis = function.block[merge].phis
    if merge != other_merge or len(sources[merge]) != 2 or len(phis) != 1:
        return None
    return phis[0].operand_from(true_source), phis[0].operand_from(false_source)


def _is_harmless_in_an_arm(instr: Instr) -> bool:
    """Whether it may run in other passes than before. A check there is that of the term's index, made once more."""
    return not instr.has_effect or isinstance(instr, Check | Terminator)
