"""Whole arrays in an elementwise kernel, which NumPy updates in place.

A `Column` is a reference. The element that it holds for the current point is a hidden variable, so
branches and loops merge it as they do any other, and every alias sees an update.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python.values import COLUMN_PREFIX, Column, Context, Kind, Scalar, Variables
from poseidon_lab.ir.function import Function

# This instruction stands for an element that an update may or may not have changed.
_UNKNOWN = "unknown"


def new_column(
    context: Context, variables: Variables, element: Scalar, always: bool, may_be: Iterable[Column] = ()
) -> Column:
    """A new array, or with `may_be` one that on some paths is one of those."""
    number = len(context.columns) + 1
    roots = frozenset([number]).union(*(other.roots for other in may_be))
    roots |= context.learned.column_roots.get(number, frozenset())
    column = Column(number, element.kind, always, roots)
    context.columns.append(column)
    variables[column.key] = replace(element, dtype=element.dtype or element.kind.type.dtype.name)
    return column


def elements(variables: Variables) -> Variables:
    """The hidden variables, which a call passes in and takes back."""
    return {name: value for name, value in variables.items() if name.startswith(COLUMN_PREFIX)}


def element(variables: Variables, value: Any) -> Any:
    return variables[value.key] if isinstance(value, Column) else value


def elementwise(context: Context, compute: Callable[..., Any], *operands: Any) -> Any:
    """What `compute` gives for the operands' elements. It is a new array if any operand is an array."""
    arrays = [operand for operand in operands if isinstance(operand, Column)]
    result = compute(*(element(context.variables, operand) for operand in operands))
    if not arrays:
        return result
    always = any(array.always for array in arrays)
    if isinstance(result, Scalar):
        return new_column(context, context.variables, result, always)
    if type(result) is not tuple or not all(isinstance(part, Scalar) for part in result):
        context.fail("this is not an elementwise operation, and its operand is a whole array")
    return tuple(new_column(context, context.variables, part, always) for part in result)


def update(context: Context, target: Column, result: Column) -> Column:
    """Write `result` into `target`. Returns what the target's name refers to afterwards."""
    variables = context.variables
    value = variables[result.key]
    for other in context.columns:
        if other.key in variables and other.roots & target.roots:
            variables[other.key] = Scalar(context.builder.placeholder(_UNKNOWN, other.kind.type), other.kind)
    context.updates_columns = True
    if not target.always:
        # Where the target is a plain number, its name is rebound and its aliases keep their value.
        return new_column(context, variables, value, result.always, [target])
    if target.kind <= Kind.INT and value.kind > target.kind:
        context.fail(f"NumPy cannot write this result into an array of {target.kind.type.dtype}")
    operand = context.builder.cast(value.operand, target.kind.type)
    variables[target.key] = Scalar(operand, target.kind, dtype=target.kind.type.dtype.name)
    return target


def carry(context: Context, header: Column, end: Column, first: int) -> None:
    """Note that a loop's variable `header` is `end` in the next pass. The loop's arrays start at `first`."""
    # An array that an earlier pass made is not the one that the same line makes in this pass.
    roots = frozenset(-root if root >= first else root for root in end.roots)
    if not roots <= header.roots:
        context.learned.column_roots[header.number] = header.roots | roots
        context.missed_aliases = True


def refuse_unknown(function: Function) -> None:
    """Call it once dead code is gone, so that only an element that matters is a reason to refuse."""
    for instr in function.instructions():
        if instr.op == _UNKNOWN:
            message = (
                "this updates an array in place, and whether another name shares that array depends on the "
                "path taken. Write `a = a + b`, or copy the array first."
            )
            raise LabError(instr.location.explain(message) if instr.location else message)
