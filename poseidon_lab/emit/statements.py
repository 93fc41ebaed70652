"""Structured statements, which are what the printers of Python, C and FPCore start from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TypeAlias

from poseidon_lab.ir.instructions import Alloca, Branch, Check, Computation, Return, Store, Table, Tick, Touch
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.ir.values import Location, Operand, integer


@dataclass(frozen=True)
class FlagTest:
    """The condition `name == value`, on an integer or a truth value that only steers the control flow."""

    name: str
    value: int


Condition: TypeAlias = Operand | FlagTest


@dataclass(frozen=True)
class Assign:
    """Sets a variable. `source` is an instruction to compute, an operand to copy, or another variable's name."""

    name: str
    type: Type
    source: Computation | Operand | str
    # A copy has no instruction of its own. This is the user's line that it stands for, if that is known.
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class If:
    condition: Condition
    if_true: list["Statement"]
    if_false: list["Statement"]
    # This is the instruction that the statement stands for, unless it only tests a flag.
    origin: Branch | None = None


@dataclass(frozen=True)
class Loop:
    """A `while` loop. Without a condition, only a jump or a return ends it."""

    condition: Condition | None
    body: list["Statement"]
    origin: Branch | None = None
    # With `is_negated`, the loop goes on while the condition fails.
    is_negated: bool = False
    # With `tests_last`, the test ends each pass, as in do-while. Such a body has no `continue`.
    tests_last: bool = False


@dataclass(frozen=True)
class For:
    """A counted loop. Its body changes neither the counter nor `stop`, and nothing reads the counter afterwards."""

    # This gives the counter its first value.
    start: Assign
    # The loop goes on while this holds between the counter and `stop`: "lt" or "le" upwards, "gt" or "ge" downwards.
    comparison: str
    stop: Operand
    step: int
    body: list["Statement"]
    origin: Branch | None = None


@dataclass(frozen=True)
class Comment:
    text: str
    # A heading speaks of all that follows in its block. Any other comment speaks of the next statement.
    is_heading: bool = False


@dataclass(frozen=True)
class Declare:
    """Declares variables of one type, which the next statement assigns in its blocks."""

    names: tuple[str, ...]
    type: Type
    # A compiler cannot see that these are assigned before they are read, so they start as 0.
    is_zeroed: bool


class LoopJump(Enum):
    BREAK = "break"
    CONTINUE = "continue"


# These instructions are statements as they stand, since they declare memory or are there for their effect.
Effect: TypeAlias = Alloca | Table | Store | Check | Tick | Touch
Statement: TypeAlias = Assign | If | Loop | For | LoopJump | Return | Effect | Comment | Declare


def set_flag(name: str, value: int) -> Assign:
    return Assign(name, I64, integer(value))


def blocks_of(statement: Statement) -> list[list[Statement]]:
    """Return the arms of an `if` or the body of a loop. Any other statement has no blocks."""
    if isinstance(statement, If):
        return [statement.if_true, statement.if_false]
    if isinstance(statement, Loop | For):
        return [statement.body]
    return []


def with_blocks(statement: Statement, change: Callable[[list[Statement]], list[Statement]]) -> Statement:
    """Return the statement with `change` applied to each of its blocks."""
    if isinstance(statement, If):
        return replace(statement, if_true=change(statement.if_true), if_false=change(statement.if_false))
    if isinstance(statement, Loop | For):
        return replace(statement, body=change(statement.body))
    return statement


def nested(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Yield the statements and all those inside them, in the order in which they are printed."""
    for statement in statements:
        yield statement
        for block in blocks_of(statement):
            yield from nested(block)


def own_jumps(statements: Sequence[Statement]) -> list[LoopJump]:
    """Return the `break` and `continue` statements that belong to the loop around these statements."""
    jumps = []
    for statement in statements:
        if isinstance(statement, LoopJump):
            jumps.append(statement)
        elif isinstance(statement, If):
            jumps += own_jumps(statement.if_true + statement.if_false)
    return jumps


def flattened(statements: Sequence[Statement]) -> list[Statement]:
    """Return the same program with less nesting: no `else` follows an arm that never reaches its end."""
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            result += _flattened_if(statement)
        else:
            result.append(with_blocks(statement, flattened))
    return result


def _flattened_if(branch: If) -> list[Statement]:
    """Return an `if` without its `else`, where one arm ends in a jump or a return.

    That arm stays under the `if`, and the other arm follows the `if`. If both arms end so, the shorter one stays.
    If neither does, the `if` keeps both arms, or is dropped if both are empty.
    """
    if_true = flattened(branch.if_true)
    if_false = flattened(branch.if_false)
    if leaves(if_true) and (not leaves(if_false) or len(if_true) <= len(if_false)):
        return [replace(branch, if_true=if_true, if_false=[]), *if_false]
    if leaves(if_false):
        return [replace(branch, if_true=[], if_false=if_false), *if_true]
    if if_true or if_false:
        return [replace(branch, if_true=if_true, if_false=if_false)]
    return []


def leaves(statements: Sequence[Statement]) -> bool:
    """Tell whether the statements end in a `break`, a `continue` or a `return`."""
    return bool(statements) and isinstance(statements[-1], LoopJump | Return)


def assigned_variables(statements: Sequence[Statement]) -> dict[str, Type]:
    """Return every variable that the statements assign, however deep, in the order of their first assignments."""
    types: dict[str, Type] = {}
    for statement in nested(statements):
        if isinstance(statement, Assign):
            types[statement.name] = statement.type
        elif isinstance(statement, For):
            types[statement.start.name] = I64
    return types
