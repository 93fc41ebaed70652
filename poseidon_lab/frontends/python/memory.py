"""Loading and storing the elements of arrays, and of lists in memory."""

from dataclasses import replace

from poseidon_lab.frontends.python.context import Context, ListsChanged
from poseidon_lab.frontends.python.conversions import require_integer, to_element
from poseidon_lab.frontends.python.integers import MAX_EXACT_INTEGER, integer_op
from poseidon_lab.frontends.python.logic import check_between, is_nonzero
from poseidon_lab.frontends.python.promotion import as_scalar, to_kind
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    ItemType,
    Kind,
    ListType,
    PyValue,
    Scalar,
    int_scalar,
)
from poseidon_lab.ir.values import Const, Operand, Value


def subarray(context: Context, array: ArrayRef, index: Operand) -> ArrayRef:
    """Return the reference to `array[index]`, which has one axis fewer. The index is not checked."""
    offset = index
    for extent in array.shape[1:]:
        offset = integer_op(context, "mul", offset, extent)
    return replace(array, shape=array.shape[1:], offset=integer_op(context, "add", array.offset, offset))


def item(context: Context, array: ArrayRef, index: Operand) -> ArrayRef | Scalar:
    """Return the value of `array[index]`: a loaded number for a vector, and otherwise a reference to a row."""
    part = subarray(context, array, index)
    return part if part.shape else _load(context, part)


def _load(context: Context, element: ArrayRef) -> Scalar:
    """Emit the load of an element, and return it with the type that the user's code sees."""
    kind = element.kind_in_memory
    loaded = Scalar(context.builder.load(kind.type, element.pointer, element.offset), kind)
    if element.list_type:
        context.lists.relied_on.add(element.list_type)
        return _as_list_item(context, loaded, element.list_type.at(_constant_position(element)))
    if element.stored is not None:
        # The array is a view in another kind than its memory has.
        return replace(to_element(context, loaded, element.kind), argument=element.argument)
    origins = frozenset([element.argument] if element.argument else [])
    return replace(loaded, origins=origins, argument=element.argument, dtype=element.dtype or kind.dtype)


def _as_list_item(context: Context, loaded: Scalar, item_type: ItemType) -> Scalar:
    """Convert a number from the kind of a list's memory back to the type that it was stored with."""
    if item_type.kind is Kind.BOOL:
        loaded = is_nonzero(context, loaded)
    operand = context.builder.cast(loaded.operand, item_type.kind.type)
    return Scalar(operand, item_type.kind, dtype=item_type.dtype)


def _constant_position(element: ArrayRef) -> int | None:
    return int(element.offset.value) if isinstance(element.offset, Const) else None


def store(context: Context, element: ArrayRef, value: PyValue) -> None:
    """Store the value in `element`, which is a reference with no axes, converting it as Python or NumPy would.

    A store to an argument is noted in the context. Lowering starts again if the store overturns an assumption: that
    a slice needs no copy, that a list's memory is wide enough, or that an argument is a float.
    """
    number = as_scalar(context, value)
    # A slice or a converting view that reads this memory in place of a copy would wrongly see the store.
    context.restart_unless_in_memory(context.lists.uncopied_slices.get(element.pointer, ()))
    if element.pointer in context.lazily_converted:
        context.fail("this array is written after np.asarray has copied it to another dtype")
    if element.list_type:
        _record_list_store(context, element, element.list_type, number)
    elif element.kind is Kind.INT and element.argument and number.origins:
        # An argument whose value goes into an array of integers is taken for an integer too.
        number = int_scalar(require_integer(context, number, "an element of an integer array"))
    else:
        number = to_element(context, number, element.kind)
    stored = to_kind(context, number, element.kind_in_memory)
    context.builder.store(element.pointer, element.offset, stored.operand)
    if element.argument:
        context.written_arguments.add(element.argument)


def _record_list_store(context: Context, element: ArrayRef, list_type: ListType, number: Scalar) -> None:
    """Widen the list's type to hold the number, and start again if the list then needs other memory.

    It also emits `check_list_item`, and notes a list whose integers may outgrow 64 bits.
    """
    position = _constant_position(element)
    context.lists.record_store(list_type, position, ItemType.of(number))
    if list_type.storage is not element.kind:
        raise ListsChanged
    check_list_item(context, list_type, position, number)
    if _may_grow_quickly(context, number):
        context.lists.growing.add(list_type)
        context.lists.relied_on.add(list_type)


def _may_grow_quickly(context: Context, number: Scalar) -> bool:
    """Whether the number is an integer product or a sum of two variables, as in a table of factorials or binomials."""
    if number.kind is not Kind.INT or not isinstance(number.operand, Value):
        return False
    instr = context.builder.definition.get(number.operand)
    if instr is None:
        return False
    adds_variables = instr.op == "iadd" and all(isinstance(arg, Value) for arg in instr.args)
    return adds_variables or instr.op == "imul"


def check_list_item(context: Context, list_type: ListType, position: int | None, number: Scalar) -> None:
    """Emit a check that an integer will come back unchanged, if the list's memory holds it as a float."""
    if list_type.storage is not Kind.INT and list_type.at(position).kind is Kind.INT:
        message = "an integer beyond 2**53 cannot share a written list with floats"
        check_between(context, number, -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER, message)
