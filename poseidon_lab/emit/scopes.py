"""Gives each variable the narrowest scope that it can have, for the languages that declare variables.

A variable that is first assigned in a block is declared by that assignment. It needs a declaration of its own, in front
of an `if` or a loop, only where its value leaves that statement or goes on to the loop's next pass.
"""

from collections.abc import Sequence
from functools import partial

from poseidon_lab.emit.liveness import Exits, Liveness, own_reads
from poseidon_lab.emit.statements import (
    Assign,
    Comment,
    Declare,
    For,
    Statement,
    assigned_variables,
    blocks_of,
    with_blocks,
)
from poseidon_lab.emit.variables import Variables
from poseidon_lab.ir.types import Type


def with_declarations(statements: Sequence[Statement], variables: Variables) -> list[Statement]:
    """Return a function's body with a `Declare` wherever a variable must outlive the blocks that assign it."""
    arguments = frozenset(variables.names[value] for value in variables.function.argument_values)
    return _Declarer(variables).block(statements, Exits(), arguments)


def _position_before_comments(statements: Sequence[Statement]) -> int:
    """Return where the comments begin that end the statements, and so belong to the one that is to follow."""
    position = len(statements)
    while position and isinstance(last := statements[position - 1], Comment) and not last.is_heading:
        position -= 1
    return position


class _Declarer:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._liveness = Liveness(variables)

    def block(
        self, statements: Sequence[Statement], exits: Exits, in_scope: frozenset[str]
    ) -> list[Statement]:
        result: list[Statement] = []
        for statement, own_exits in zip(statements, self._liveness.exits_of_each(statements, exits)):
            if isinstance(statement, Assign):
                in_scope |= {statement.name}
            if not blocks_of(statement):
                result.append(statement)
                continue
            declarations = self._declarations(statement, own_exits, in_scope)
            in_scope = in_scope.union(*(declaration.names for declaration in declarations))
            inner = in_scope | {statement.start.name} if isinstance(statement, For) else in_scope
            change = partial(self.block, exits=self._liveness.inside(statement, own_exits), in_scope=inner)
            position = _position_before_comments(result)
            result[position:position] = declarations
            result.append(with_blocks(statement, change))
        return result

    def _declarations(self, statement: Statement, exits: Exits, in_scope: frozenset[str]) -> list[Declare]:
        """Return the declarations that must stand in front of an `if` or a loop."""
        live_before = self._liveness.before([statement], exits)
        # A do-while loop's test stands outside the scope of its body.
        outliving = exits.end | live_before | own_reads(statement, self._variables)
        groups: dict[tuple[Type, bool], list[str]] = {}
        for name, type_ in assigned_variables([statement]).items():
            if name in outliving and name not in in_scope:
                groups.setdefault((type_, name in live_before), []).append(name)
        return [Declare(tuple(names), type_, is_zeroed) for (type_, is_zeroed), names in groups.items()]
