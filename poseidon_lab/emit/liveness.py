"""Which variables structured statements read, and which are live: still to be read before they are next assigned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from poseidon_lab.emit.statements import (
    Assign,
    Comment,
    Condition,
    Declare,
    FlagTest,
    For,
    If,
    Loop,
    LoopJump,
    Statement,
    flattened,
    nested,
    with_blocks,
)
from poseidon_lab.emit.variables import Variables
from poseidon_lab.ir.instructions import Computation, Load, Return
from poseidon_lab.ir.values import Operand


def own_operands(statement: Statement) -> list[Operand]:
    """Return the operands that a statement reads itself, and not in its blocks."""
    match statement:
        case Assign():
            return _operands(statement.source)
        case If() | Loop():
            return _operands(statement.condition)
        case For():
            return [*own_operands(statement.start), statement.stop]
        case LoopJump() | Comment() | Declare():
            return []
    return list(statement.args)


def _operands(source: Computation | Condition | str | None) -> list[Operand]:
    if isinstance(source, Operand):
        return [source]
    return list(source.args) if isinstance(source, Computation) else []


def own_reads(statement: Statement, variables: Variables) -> set[str]:
    """Name the variables that a statement reads itself, and not in its blocks."""
    match statement:
        case Assign(source=str() as name) | If(condition=FlagTest(name)) | Loop(condition=FlagTest(name)):
            return {name}
        case For():
            return own_reads(statement.start, variables) | variables.read_by([statement.stop])
    return variables.read_by(own_operands(statement))


def all_reads(statements: Sequence[Statement], variables: Variables) -> set[str]:
    """Name the variables that the statements read, however deep."""
    return {name for statement in nested(statements) for name in own_reads(statement, variables)}


def reads_memory(source: Computation | Operand | str, variables: Variables) -> bool:
    """Tell whether the printed form of an operand or of an assignment's source has an array's element in it."""
    instrs = [source, *variables.written_out(_operands(source))]
    return any(isinstance(instr, Load) for instr in instrs)


@dataclass(frozen=True)
class Exits:
    """The variables that are live where some statements end, and where their `break` and `continue` lead."""

    end: frozenset[str] = frozenset()
    at_break: frozenset[str] = frozenset()
    at_continue: frozenset[str] = frozenset()


class Liveness:
    """The usual backward analysis."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables

    def before(self, statements: Sequence[Statement], exits: Exits) -> frozenset[str]:
        """Return what is live where the statements begin."""
        for statement in reversed(statements):
            exits = replace(exits, end=self._before(statement, exits))
        return exits.end

    def exits_of_each(self, statements: Sequence[Statement], exits: Exits) -> list[Exits]:
        """Return the exits of each statement, given those of them all."""
        found = []
        for statement in reversed(statements):
            found.append(exits)
            exits = replace(exits, end=self._before(statement, exits))
        return found[::-1]

    def inside(self, statement: Statement, exits: Exits) -> Exits:
        """Return the exits of a statement's blocks, given its own."""
        if not isinstance(statement, Loop | For):
            return exits
        between_passes = self._between_passes(statement, exits)
        return Exits(end=between_passes, at_break=exits.end, at_continue=between_passes)

    def _between_passes(self, loop: Loop | For, exits: Exits) -> frozenset[str]:
        """Return what is live at a loop's test. One sweep is enough, since a second pass reads nothing new."""
        live = self.before(loop.body, Exits(at_break=exits.end))
        if isinstance(loop, For):
            return live | exits.end | self._variables.read_by([loop.stop]) | {loop.start.name}
        if loop.condition is None:
            return live
        return live | exits.end | own_reads(loop, self._variables)

    def _before(self, statement: Statement, exits: Exits) -> frozenset[str]:
        reads = frozenset(own_reads(statement, self._variables))
        match statement:
            case Assign():
                return (exits.end - {statement.name}) | reads
            case If():
                return self.before(statement.if_true, exits) | self.before(statement.if_false, exits) | reads
            case Loop(tests_last=True):
                return self.before(statement.body, Exits(end=exits.end | reads, at_break=exits.end))
            case Loop():
                return self._between_passes(statement, exits)
            case For():
                return (self._between_passes(statement, exits) - {statement.start.name}) | reads
            case LoopJump():
                return exits.at_break if statement is LoopJump.BREAK else exits.at_continue
            case Return():
                return reads
        return exits.end | reads


def without_dead_assignments(statements: list[Statement], variables: Variables) -> list[Statement]:
    """Remove the assignments that nothing reads, such as those for an `if` that has nothing left to do."""
    liveness = Liveness(variables)

    def pruned(block: list[Statement], exits: Exits) -> list[Statement]:
        result = []
        for statement, own_exits in zip(block, liveness.exits_of_each(block, exits)):
            if not isinstance(statement, Assign) or statement.name in own_exits.end:
                result.append(
                    with_blocks(statement, partial(pruned, exits=liveness.inside(statement, own_exits)))
                )
        return result

    while (shorter := flattened(pruned(statements, Exits()))) != statements:
        statements = shorter
    return statements
