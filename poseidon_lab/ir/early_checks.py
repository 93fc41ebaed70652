"""Makes at a function's start those checks whose outcome the arguments decide, such as that two shapes agree.

A call that is going to fail one of them then stops before it has written anything.
"""

from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    Branch,
    Cast,
    Check,
    Comparison,
    Instr,
    IntegerOperation,
    Logic,
    Select,
)
from poseidon_lab.ir.values import TRUE, Const, Operand


class EarlyChecks(NamedTuple):
    # This starts with copies of the checks. The originals stay, since later passes learn facts from them.
    function: Function
    # This is the given function without the checks that were copied, and so shows where a call can still stop late.
    remainder: Function


def with_early_checks(function: Function) -> EarlyChecks:
    """Copy each check to the start, if the arguments alone say whether it runs and whether it holds.

    The function stops for the same arguments as before, though perhaps with the message of another check.
    """
    start = _Start(function)
    copied = set()
    for block in function.blocks:
        for instr in block.instrs:
            if isinstance(instr, Check) and start.copy_check(instr, block.label):
                copied.add(id(instr))
    remainder = function.map_instructions(lambda instr: [] if id(instr) in copied else [instr])
    return EarlyChecks(start.finish(), remainder)


class _Start:
    """A new entry block, in which values are computed from the arguments alone."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._builder = Builder.editing(function)
        self._builder.entry = self._builder.current
        self._dominator = cfg.immediate_dominators(function)
        self._post_dominators = cfg.post_dominators(function)
        self._predecessors = cfg.predecessors(function)
        self._loops = cfg.loops(function)
        # The copy of each value so far, or None if it needs more than the arguments.
        self._copies: dict[Operand, Operand | None] = {value: value for value in function.argument_values}
        for value, instr in function.definition.items():
            self._copies[value] = self._copy(instr, self._copies)
        # For each block, a truth value that says whether it ever runs, or None if the arguments do not say.
        self._runs: dict[int, Operand | None] = {function.entry_block.label: TRUE}
        for block in function.blocks[1:]:
            self._runs[block.label] = self._whether_runs(block.label)

    def copy_check(self, check: Check, label: int) -> bool:
        """Emit the check if that is possible, and say whether it was."""
        runs = self._runs[label]
        holds = _looked_up(check.condition, self._copies)
        if runs is None or holds is None:
            return False
        emit = self._builder.operation
        self._builder.append(
            check.with_args([holds if runs == TRUE else emit("or", emit("not", runs), holds)])
        )
        return True

    def finish(self) -> Function:
        function = self._function
        self._builder.jump(function.entry_block.label)
        return passes.remove_dead_code(self._builder.finish(function.name, function.results))

    def _copy(self, instr: Instr, copies: dict[Operand, Operand | None]) -> Operand | None:
        """Emit a copy of an instruction that cannot stop the kernel, if all its operands have copies."""
        if not isinstance(instr, IntegerOperation | Comparison | Logic | Select | Cast) or instr.has_effect:
            return None
        operands = [copy for arg in instr.args if (copy := _looked_up(arg, copies)) is not None]
        if len(operands) < len(instr.args):
            return None
        result = self._builder.value(instr.value.type)
        self._builder.append(replace(instr, args=tuple(operands), result=result))
        return result

    def _whether_runs(self, label: int) -> Operand | None:
        above = self._dominator[label]
        runs_above = self._runs[above]
        if runs_above is None or label in self._post_dominators[above]:
            return runs_above
        branch = self._function.block[above].terminator
        if not isinstance(branch, Branch) or self._predecessors[label] != [above]:
            return None
        condition = _looked_up(branch.condition, self._copies)
        if condition is None and self._is_only_way_on(above, label):
            condition = self._first_test(above, branch)
        if condition is None:
            return None
        emit = self._builder.operation
        return emit("and", runs_above, condition if label == branch.if_true else emit("not", condition))

    def _is_only_way_on(self, header: int, label: int) -> bool:
        """Whether `header` heads a loop, and leaves it unless it goes on to this block."""
        body = self._loops.get(header, set())
        return body.intersection(self._function.block[header].successors) == {label}

    def _first_test(self, header: int, branch: Branch) -> Operand | None:
        """Emit the condition that a loop's header has when the loop is entered."""
        block = self._function.block[header]
        entries = [source for source in self._predecessors[header] if source not in self._loops[header]]
        if len(entries) != 1:
            return None
        copies = dict(self._copies)
        copies |= {phi: _looked_up(start, self._copies) for phi, start in block.edge_copies(entries[0])}
        for instr in block.instrs:
            if instr.result and copies[instr.result] is None:
                copies[instr.result] = self._copy(instr, copies)
        return _looked_up(branch.condition, copies)


def _looked_up(operand: Operand, copies: dict[Operand, Operand | None]) -> Operand | None:
    return operand if isinstance(operand, Const) else copies.get(operand)
