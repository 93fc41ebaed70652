"""Drops printed statements that repeat earlier ones, and joins tests that raise the same error."""

from collections.abc import Hashable

from poseidon_lab.emit.numpy.arrays import infix
from poseidon_lab.emit.numpy.code import (
    RAISE,
    ZEROS,
    Assign,
    Block,
    Code,
    Effect,
    Literal,
    Statement,
    Variable,
    change_counts,
    changed_in,
    variables_in,
)
from poseidon_lab.ir.types import BOOL

# This has each expression that has been computed, with the variables that it reads and the one that holds it.
_Known = dict[Hashable, tuple[set[Variable], Variable | None]]


def without_repeats(statements: list[Statement]) -> list[Statement]:
    """Let a variable be another name for an earlier one with the same expression, and make no test twice."""
    changes = change_counts(statements)
    same: dict[Variable, Variable] = {}

    def visit(block: list[Statement], known: _Known) -> list[Statement]:
        kept = []
        for statement in block:
            is_loop = isinstance(statement, Block) and statement.is_loop
            if is_loop:
                _forget(known, statement)
            code = _pure_value(statement)
            variable = statement.variable if isinstance(statement, Assign) else None
            if code and (variable is None or (changes[variable] == 1 and not variable.must_be_contiguous)):
                key = _key(code, same), variable is None
                if key not in known:
                    known[key] = {same.get(each, each) for each in variables_in([code])}, variable
                elif isinstance(statement, Assign) and (earlier := known[key][1]):
                    same[statement.variable] = statement.value = earlier
                else:
                    continue
            elif isinstance(statement, Block):
                statement.body = visit(statement.body, dict(known))
                statement.otherwise = visit(statement.otherwise, dict(known))
            _forget(known, statement)
            kept.append(statement)
        return kept

    return visit(statements, {})


def _pure_value(statement: Statement) -> Code | None:
    """Return the expression that a statement computes, or the test under which it raises an error."""
    if isinstance(statement, Assign):
        return statement.value if statement.value.args and statement.value.op != ZEROS else None
    return statement.head if isinstance(statement, Block) and _failure(statement) else None


def _failure(statement: Statement) -> Code | None:
    """Return the `raise` of a statement that only tests whether to raise."""
    match statement:
        case Block(keyword="if", body=[Effect(code=code)], otherwise=[]) if code.op == RAISE:
            return code
    return None


def _forget(known: _Known, statement: Statement) -> None:
    changed = changed_in([statement])
    for key, (read, _) in list(known.items()):
        if not changed.isdisjoint(read):
            del known[key]


def _key(code: Code, same: dict[Variable, Variable]) -> Hashable:
    if isinstance(code, Variable):
        return same.get(code, code)
    if isinstance(code, Literal):
        return code.constant
    return code.form, *(_key(arg, same) for arg in code.args)


def with_joined_tests(statements: list[Statement]) -> list[Statement]:
    joined: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Block):
            statement.body = with_joined_tests(statement.body)
            statement.otherwise = with_joined_tests(statement.otherwise)
            last = joined[-1] if joined else None
            ours = _failure(statement)
            theirs = _failure(last) if last else None
            if isinstance(last, Block) and ours and theirs and _key(ours, {}) == _key(theirs, {}):
                last.head = infix("or", last.head, statement.head, BOOL)
                continue
        joined.append(statement)
    return joined
