"""What a kernel returns: its numbers, then the arguments that it writes, then the arrays that it makes.

A "made" array is one whose shape is known only at run time. It is a parameter, which the caller allocates.
"""

from dataclasses import replace

from poseidon_lab.frontends.python import columns, sequences
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.promotion import as_scalar, to_kind
from poseidon_lab.frontends.python.values import UNBOUND, ArrayRef, Kind, PyValue, Stream
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.naming import unused
from poseidon_lab.ir.values import Operand


def kernel_results(context: Context, returned: PyValue) -> list[Operand]:
    """Return the numbers in the function's return value, as floats.

    An array that the kernel makes is returned through a parameter. Those parameters are put last, in the order
    in which the return value holds them. A made array that is not returned is refused.
    """
    returned_arrays: list[Param] = []
    numbers = _flatten(context, returned, returned_arrays)
    for param in context.builder.params:
        if param.made and param not in returned_arrays:
            context.fail(
                "an array of a run-time shape must be returned; or else take it as a lab.output argument",
                context.made_arrays[param.value],
            )
    _reorder_made_arrays(context.builder, returned_arrays)
    return numbers


def _flatten(context: Context, value: PyValue, returned_arrays: list[Param]) -> list[Operand]:
    """Return the numbers in the value, and append the made arrays in it to `returned_arrays`."""
    if value is None or value is UNBOUND:
        return []
    # A view in another kind than its memory has is returned number by number, below.
    if isinstance(value, ArrayRef) and value.stored is None:
        if value.argument in context.written_arguments:
            # Every argument that is written is returned anyway.
            return []
        if value.pointer in context.made_arrays:
            param = next(param for param in context.builder.params if param.value == value.pointer)
            if param in returned_arrays:
                context.fail("an array of a run-time shape is returned twice; return a copy of it")
            is_whole_array = len(value.shape) == param.rank
            if is_whole_array:
                returned_arrays.append(param)
                return []
    if isinstance(value, tuple | ArrayRef | Stream):
        numbers = []
        for item in sequences.unpack(context, value):
            numbers += _flatten(context, item, returned_arrays)
        return numbers
    number = as_scalar(context, columns.element(context.variables, value))
    return [to_kind(context, number, max(number.kind, Kind.WEAK)).operand]


def _reorder_made_arrays(builder: Builder, arrays: list[Param]) -> None:
    """Make the arrays the last parameters, and rename them and their extents to follow that order."""
    builder.params = [param for param in builder.params if not param.made]
    for array in arrays:
        name = unused("result", {param.name for param in builder.params})
        builder.params.append(replace(array, name=name))
        for value in (array.value, *array.shape):
            suffix = builder.names[value.id].removeprefix(array.name)
            builder.names[value.id] = name + suffix
