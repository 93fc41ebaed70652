"""Moves the tests and the counters of loops into their heads, which gives `while`, do-while and `for` loops."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from poseidon_lab.emit.liveness import Exits, Liveness, all_reads, own_reads, reads_memory
from poseidon_lab.emit.statements import (
    Assign,
    FlagTest,
    For,
    If,
    Loop,
    LoopJump,
    Statement,
    assigned_variables,
    flattened,
    leaves,
    nested,
    own_jumps,
    with_blocks,
)
from poseidon_lab.emit.variables import Variables
from poseidon_lab.ir.instructions import Alloca, Comparison, IntegerOperation, Store
from poseidon_lab.ir.operators import MIRRORED, OPPOSITE
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand

_LEFT_EARLY = "left_early"
_UPWARDS = ("lt", "le")
_DOWNWARDS = ("gt", "ge")


def with_loop_heads(
    statements: Sequence[Statement], variables: Variables, *, adds_flags: bool = False
) -> list[Statement]:
    """Return what `structure` gave with the least nesting, and with each loop in the plainest form that it has.

    With `adds_flags`, a loop that has more to do when it runs out than when it breaks gets a flag for which it did.
    """
    taken = set(variables.names.values())
    numbered = (f"{_LEFT_EARLY}_{number}" for number in itertools.count(2))
    flags = (name for name in itertools.chain([_LEFT_EARLY], numbered) if name not in taken)
    tested_first = _with_first_tests(statements, variables, flags if adds_flags else None)
    return _Counters(variables).block(flattened(tested_first), Exits())


def _with_first_tests(
    statements: Sequence[Statement], variables: Variables, flags: Iterator[str] | None
) -> list[Statement]:
    result: list[Statement] = []
    for statement in statements:
        statement = with_blocks(statement, partial(_with_first_tests, variables=variables, flags=flags))
        if isinstance(statement, Loop) and statement.condition is None:
            result += _as_while(statement, variables, flags)
        else:
            result.append(statement)
    return result


def _as_while(loop: Loop, variables: Variables, flags: Iterator[str] | None) -> list[Statement]:
    """Return the statements for an endless loop. If it begins by testing whether to leave, that becomes its condition.

    What the loop does on that way out then stands after the loop, or else before it. If neither is right, it stands
    after the loop under a test of the next of the `flags`.
    """
    if not loop.body or not isinstance(test := loop.body[0], If):
        return [loop]
    for is_negated in (False, True):
        staying, leaving = (test.if_false, test.if_true) if is_negated else (test.if_true, test.if_false)
        if not leaves(leaving):
            continue
        last_steps = leaving[:-1] if leaving[-1] is LoopJump.BREAK else leaving
        if own_jumps(last_steps):
            continue
        tested = Loop(test.condition, [*staying, *loop.body[1:]], test.origin, is_negated)
        if not last_steps or LoopJump.BREAK not in own_jumps(tested.body):
            return [tested, *last_steps]
        if _may_come_first(last_steps, tested, variables):
            return [*last_steps, tested]
        if flags and leaving[-1] is LoopJump.BREAK:
            flag = next(flags)
            flagged = replace(tested, body=_with_breaks_noted(tested.body, Assign(flag, BOOL, TRUE)))
            return [Assign(flag, BOOL, FALSE), flagged, If(FlagTest(flag, value=False), last_steps, [])]
    return [loop]


def _with_breaks_noted(statements: Sequence[Statement], note: Assign) -> list[Statement]:
    """Return a loop's statements with an assignment in front of each of its own breaks."""
    result: list[Statement] = []
    for statement in statements:
        if statement is LoopJump.BREAK:
            result.append(note)
        elif isinstance(statement, If):
            statement = with_blocks(statement, partial(_with_breaks_noted, note=note))
        result.append(statement)
    return result


def _may_come_first(steps: Sequence[Statement], loop: Loop, variables: Variables) -> bool:
    """Tell whether the steps only set defaults, as of a search's result, which the loop changes only when it breaks."""
    if not all(isinstance(step, Assign) and not reads_memory(step.source, variables) for step in steps):
        return False
    defaults = assigned_variables(steps).keys()
    assigned = assigned_variables(loop.body).keys()
    if not assigned.isdisjoint(all_reads(steps, variables)):
        return False
    # A `break` that does not assign a default needs that variable's earlier value.
    needed = Liveness(variables).before([Loop(None, loop.body)], Exits(end=frozenset(defaults)))
    needed |= own_reads(loop, variables)
    return needed.isdisjoint(defaults) and _assigned_in_full_passes(loop.body).isdisjoint(defaults)


def _assigned_in_full_passes(statements: Sequence[Statement]) -> set[str]:
    """Name the variables that a loop's statements may assign on their way to its next pass."""
    if leaves(statements) and LoopJump.CONTINUE not in own_jumps(statements):
        return set()
    names: set[str] = set()
    for statement in statements:
        if isinstance(statement, If):
            names |= _assigned_in_full_passes(statement.if_true) | _assigned_in_full_passes(
                statement.if_false
            )
        else:
            names.update(assigned_variables([statement]))
    return names


def _as_do_while(loop: Loop) -> Loop:
    """Return an endless loop as a do-while loop, if it ends by testing whether to leave."""
    if LoopJump.CONTINUE in own_jumps(loop.body):
        return loop
    match loop.body:
        case [*body, If(condition, [], [LoopJump.BREAK], origin)] if body:
            return Loop(condition, body, origin, tests_last=True)
        case [*body, If(condition, [LoopJump.BREAK], [], origin)] if body:
            return Loop(condition, body, origin, is_negated=True, tests_last=True)
    return loop


class _Counters:
    """Finds the `while` loops that count, and the endless ones that test last."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._liveness = Liveness(variables)

    def block(self, statements: Sequence[Statement], exits: Exits) -> list[Statement]:
        result: list[Statement] = []
        for statement, own_exits in zip(statements, self._liveness.exits_of_each(statements, exits)):
            inside = self._liveness.inside(statement, own_exits)
            statement = with_blocks(statement, partial(self.block, exits=inside))
            if isinstance(statement, Loop) and statement.condition is None:
                statement = _as_do_while(statement)
            elif isinstance(statement, Loop):
                statement = self._as_for(statement, result, own_exits) or statement
            if isinstance(statement, If) and self._only_repeats_a_test(statement):
                result += statement.if_true
            else:
                result.append(statement)
        return result

    def _only_repeats_a_test(self, branch: If) -> bool:
        """Tell whether an `if` only asks if its counted loop will make a pass, as clang's test before a loop does."""
        test = self._variables.computation(branch.condition)
        if not branch.if_true or not isinstance(test, Comparison):
            return False
        *before, loop = branch.if_true
        if not isinstance(loop, For) or before != branch.if_false:
            return False
        first_test = (loop.comparison, loop.start.source, loop.stop)
        return first_test in ((test.op, test.left, test.right), (MIRRORED[test.op], test.right, test.left))

    def _as_for(self, loop: Loop, earlier: list[Statement], exits: Exits) -> For | None:
        """Return the loop as a counted one if it is, and take the counter's first assignment out of `earlier`."""
        test = self._variables.computation(loop.condition)
        if not isinstance(test, Comparison) or test.left.type is not I64:
            return None
        comparison = OPPOSITE[test.op] if loop.is_negated else test.op
        for tested, op, stop in (
            (test.left, comparison, test.right),
            (test.right, MIRRORED[comparison], test.left),
        ):
            counter = self._variables.name_of(tested)
            if counter is None or counter in exits.end or not self._is_invariant(stop, loop):
                continue
            stepping = self._stepping(counter, op, loop.body)
            position = self._position_of_start(counter, earlier)
            if stepping is None or position is None:
                continue
            start = earlier.pop(position)
            assert isinstance(start, Assign)
            step, body = stepping
            return For(start, op, stop, step, body, loop.origin)
        return None

    def _is_invariant(self, operand: Operand, loop: Loop) -> bool:
        writes = any(isinstance(statement, Store | Alloca) for statement in nested(loop.body))
        if writes and reads_memory(operand, self._variables):
            return False
        return self._variables.read_by([operand]).isdisjoint(assigned_variables(loop.body))

    def _stepping(
        self, counter: str, comparison: str, body: Sequence[Statement]
    ) -> tuple[int, list[Statement]] | None:
        """Return the step and the rest of the body, if each pass steps the counter once, after it last reads it."""
        positions = [i for i, statement in enumerate(body) if counter in assigned_variables([statement])]
        if len(positions) != 1 or LoopJump.CONTINUE in own_jumps(body):
            return None
        (position,) = positions
        update = body[position]
        if not isinstance(update, Assign) or counter in all_reads(body[position + 1 :], self._variables):
            return None
        addition = self._variables.computation(update.source)
        if not isinstance(addition, IntegerOperation) or addition.op not in ("iadd", "isub"):
            return None
        if self._variables.name_of(addition.left) != counter or not isinstance(addition.right, Const):
            return None
        step = int(addition.right.value) if addition.op == "iadd" else -int(addition.right.value)
        if step == 0 or comparison not in (_UPWARDS if step > 0 else _DOWNWARDS):
            return None
        # A flag says what an overflow does. A counter that steps by one and stays short of a limit has none.
        if addition.flags and (abs(step) != 1 or comparison not in ("lt", "gt")):
            return None
        return step, [*body[:position], *body[position + 1 :]]

    def _position_of_start(self, counter: str, earlier: Sequence[Statement]) -> int | None:
        """Return the position of the counter's first assignment, if it can move past the assignments that follow."""
        for position in reversed(range(len(earlier))):
            statement = earlier[position]
            if not isinstance(statement, Assign):
                return None
            if statement.name == counter:
                passed = assigned_variables(earlier[position + 1 :])
                return position if own_reads(statement, self._variables).isdisjoint(passed) else None
            if counter in own_reads(statement, self._variables):
                return None
        return None
