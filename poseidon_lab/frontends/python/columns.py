"""Whole arrays in an elementwise kernel, which NumPy updates in place.

A kernel is normally read as if its arguments were single numbers. When the user calls it on whole arrays, though,
`z = x; z *= 2` changes `x` too. To read it that way, such an argument is a `Column`, which is a reference. The
element that it holds for the current point is a hidden variable, so branches and loops merge it as they do any
other, and every alias sees an update.

A column's "roots" are the numbers of the columns that it may be. Two columns may alias if they share a root.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.values import COLUMN_PREFIX, Column, PyValue, Scalar, Variables
from poseidon_lab.ir.function import Function

# A placeholder of this name stands for an element that an update may or may not have changed.
_UNKNOWN = "unknown"


def new_column(
    context: Context,
    variables: Variables,
    element: Scalar,
    *,
    is_always_array: bool,
    may_alias: Iterable[Column] = (),
) -> Column:
    """Make and return a column, record it in the context, and put its element among the variables.

    On some paths the new column may be the same array as one of `may_alias`.
    """
    number = context.columns.next_number
    roots = {number, *context.learned.column_roots.get(number, ())}
    for other in may_alias:
        roots |= other.roots
    column = Column(number, element.kind, is_always_array, frozenset(roots))
    context.columns.made.append(column)
    variables[column.key] = replace(element, dtype=element.dtype or element.kind.dtype)
    return column


def elements(variables: Variables) -> Variables:
    """Return the hidden variables that hold the columns' elements, which an inlined call shares with its caller."""
    return {name: value for name, value in variables.items() if name.startswith(COLUMN_PREFIX)}


def element(variables: Variables, value: PyValue) -> PyValue:
    """Return the present element of a column, and any other value as it is."""
    return variables[value.key] if isinstance(value, Column) else value


def elementwise(context: Context, compute: Callable[..., PyValue], *operands: PyValue) -> PyValue:
    """Apply `compute` to the operands' elements. If any operand is a column, each result is a new column."""
    result = compute(*(element(context.variables, operand) for operand in operands))
    arrays = [operand for operand in operands if isinstance(operand, Column)]
    if not arrays:
        return result
    is_always_array = any(array.is_always_array for array in arrays)

    def as_column(number: Scalar) -> Column:
        return new_column(context, context.variables, number, is_always_array=is_always_array)

    if isinstance(result, Scalar):
        return as_column(result)
    if type(result) is not tuple or not all(isinstance(part, Scalar) for part in result):
        context.fail("this is not an elementwise operation, and its operand is a whole array")
    return tuple(map(as_column, result))


def update_in_place(context: Context, target: Column, result: Column) -> Column:
    """Write `result` into `target`, as `+=` does. Return what the target's name refers to afterwards."""
    variables = context.variables
    value = variables[result.key]
    _forget_possible_aliases(context, target)
    context.columns.has_updates = True
    if not target.is_always_array:
        # Where the target is a plain number, its name is rebound and its aliases keep their value.
        return new_column(
            context, variables, value, is_always_array=result.is_always_array, may_alias=[target]
        )
    if target.kind.is_held_as_integer and value.kind > target.kind:
        context.fail(f"NumPy cannot write this result into an array of {target.kind.dtype}")
    operand = context.builder.cast(value.operand, target.kind.type)
    variables[target.key] = Scalar(operand, target.kind, dtype=target.kind.dtype)
    return target


def _forget_possible_aliases(context: Context, target: Column) -> None:
    """Make the element unknown in every column that may be the same array as `target`, itself included."""
    variables = context.variables
    for column in context.columns.made:
        if column.key in variables and column.roots & target.roots:
            unknown = context.builder.placeholder(_UNKNOWN, column.kind.type)
            variables[column.key] = Scalar(unknown, column.kind)


def carry_aliases(context: Context, at_header: Column, at_end: Column, first_in_loop: int) -> None:
    """Record that a loop's variable may, in the next iteration, alias whatever it may alias at the end of this one.

    `at_header` and `at_end` are the variable's columns at the loop's header and at the end of its body. The columns
    that the loop makes are numbered from `first_in_loop`.
    """
    # A line of the loop makes a different array in each iteration. Negating the number of an earlier
    # iteration's array keeps it apart from the present iteration's.
    roots = frozenset(-root if root >= first_in_loop else root for root in at_end.roots)
    if not roots <= at_header.roots:
        context.learned.column_roots[at_header.number] = at_header.roots | roots
        context.columns.has_missed_aliases = True


def refuse_unknown_elements(function: Function) -> None:
    """Raise a LabError if the function uses an element that an update through a possible alias left unknown.

    Dead code must be gone already, so that only an element that matters is a reason to refuse.
    """
    for instr in function.instructions():
        if instr.op == _UNKNOWN:
            message = (
                "this updates an array in place, and whether another name shares that array depends on the "
                "path taken. Write `a = a + b`, or copy the array first."
            )
            raise LabError(instr.location.explain(message) if instr.location else message)
