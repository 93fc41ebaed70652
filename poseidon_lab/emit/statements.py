"""Structured statements, which are what the printers of Python, C and FPCore start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from poseidon_lab.ir.instructions import Alloca, Check, Computation, Return, Store, Table, Tick, Touch
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.ir.values import Operand, integer


@dataclass(frozen=True)
class FlagTest:
    """The condition `name == value`, on an integer variable that only steers the control flow."""

    name: str
    value: int


Condition: TypeAlias = Operand | FlagTest


@dataclass(frozen=True)
class Assign:
    """Sets a variable. `source` is an instruction to compute, an operand to copy, or another variable's name."""

    name: str
    type: Type
    source: Computation | Operand | str


@dataclass(frozen=True)
class If:
    condition: Condition
    if_true: list["Statement"]
    if_false: list["Statement"]


@dataclass(frozen=True)
class Loop:
    """A `while` loop. Without a condition, only a jump or a return ends it."""

    condition: Condition | None
    body: list["Statement"]


class LoopJump(Enum):
    BREAK = "break"
    CONTINUE = "continue"


# These instructions are statements as they stand, since they declare memory or are there for their effect.
Effect: TypeAlias = Alloca | Table | Store | Check | Tick | Touch
Statement: TypeAlias = Assign | If | Loop | LoopJump | Return | Effect


def set_flag(name: str, value: int) -> Assign:
    return Assign(name, I64, integer(value))


def flattened(statements: Sequence[Statement]) -> list[Statement]:
    """Return the same program with less nesting: no `else` follows an arm that never reaches its end."""
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            result += _flattened_if(statement)
        elif isinstance(statement, Loop):
            result.append(Loop(statement.condition, flattened(statement.body)))
        else:
            result.append(statement)
    return result


def _flattened_if(branch: If) -> list[Statement]:
    """Return an `if` without its `else`, where one arm ends in a jump or a return.

    That arm stays under the `if`, and the other arm follows the `if`. If both arms end so, the shorter one stays.
    If neither does, the `if` keeps both arms, or is dropped if both are empty.
    """
    if_true = flattened(branch.if_true)
    if_false = flattened(branch.if_false)
    if _leaves(if_true) and (not _leaves(if_false) or len(if_true) <= len(if_false)):
        return [If(branch.condition, if_true, []), *if_false]
    if _leaves(if_false):
        return [If(branch.condition, [], if_false), *if_true]
    if if_true or if_false:
        return [If(branch.condition, if_true, if_false)]
    return []


def _leaves(statements: Sequence[Statement]) -> bool:
    """Tell whether the statements end in a `break`, a `continue` or a `return`."""
    return bool(statements) and isinstance(statements[-1], LoopJump | Return)


def assigned_variables(statements: Sequence[Statement]) -> dict[str, Type]:
    """Return every variable that the statements assign, however deep, in the order of their first assignments."""
    types: dict[str, Type] = {}
    for statement in statements:
        if isinstance(statement, Assign):
            types[statement.name] = statement.type
        elif isinstance(statement, If):
            types |= assigned_variables(statement.if_true + statement.if_false)
        elif isinstance(statement, Loop):
            types |= assigned_variables(statement.body)
    return types
