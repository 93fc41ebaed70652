"""Takes a value apart into the numbers and arrays that its layout merges, and builds the merged value from them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from poseidon_lab.frontends.partial import integers, numbers, sizes, structures
from poseidon_lab.frontends.partial.arrays import creation
from poseidon_lab.frontends.partial.heap import Container, Contents, attributes_of
from poseidon_lab.frontends.partial.interpreter.layouts import (
    ArrayLayout,
    Layout,
    Leaf,
    MaybeLayout,
    NumberLayout,
    OnPath,
    StructureLayout,
    Unchanged,
    child_of,
    container_of,
    if_bound,
    is_array,
)
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.values import UNBOUND, Complex, MaybeBound, Number
from poseidon_lab.frontends.python.promotion import to_kind
from poseidon_lab.frontends.python.values import Kind, Scalar, bool_scalar, int_scalar
from poseidon_lab.ir.values import Operand

_FLAG = NumberLayout(Kind.BOOL, "", is_complex=False)
_EXTENT = NumberLayout(Kind.INT, "", is_complex=False)


def leaves(context: Interpreter, layout: Layout, each: OnPath) -> Iterator[tuple[Leaf, Any]]:
    """Yield each number and array of the value that the layout merges. It is UNBOUND where the path lacks it."""
    match layout:
        case ArrayLayout(is_resized=True):
            for axis in range(layout.rank):
                yield _EXTENT, UNBOUND if each.value is UNBOUND else each.value.shape[axis]
            yield layout, each.value
        case NumberLayout() | ArrayLayout():
            yield layout, each.value
        case StructureLayout():
            for key, part in layout.parts:
                yield from leaves(context, part, child_of(context, each, key))
        case MaybeLayout():
            if isinstance(each.value, MaybeBound):
                yield _FLAG, Scalar(each.value.is_bound, Kind.BOOL)
            else:
                yield _FLAG, bool_scalar(each.value is not UNBOUND)
            yield from leaves(context, layout.inner, if_bound(each))


def containers(context: Interpreter, layout: Layout, each: OnPath) -> Iterator[Container]:
    """Yield each list, dict and dict of attributes in the value that the layout merges."""
    if isinstance(layout, MaybeLayout) and each.value is not UNBOUND:
        yield from containers(context, layout.inner, if_bound(each))
    elif isinstance(layout, StructureLayout):
        container = container_of(context, each.value)
        if container is not None:
            yield container
        for key, part in layout.parts:
            yield from containers(context, part, child_of(context, each, key))


def assemble(
    context: Interpreter, layout: Layout, values: Sequence[OnPath], next_leaf: Callable[[], Any]
) -> Any:
    """Build the value that stands for any of `values`, from leaves that come in the order of `leaves`."""
    bound = [each for each in values if each.value is not UNBOUND]
    match layout:
        case Unchanged():
            return bound[0].value if bound else UNBOUND
        case MaybeLayout():
            flag = next_leaf()
            inner = assemble(context, layout.inner, [if_bound(each) for each in bound], next_leaf)
            return MaybeBound(inner, flag.operand)
        case StructureLayout():
            items = {
                key: assemble(context, part, [child_of(context, each, key) for each in bound], next_leaf)
                for key, part in layout.parts
            }
            return _rebuilt(context, layout.type, items, values)
        case ArrayLayout(is_resized=True):
            phis = [next_leaf().operand for _ in range(layout.rank)]
            whole = next_leaf()
            shape = tuple(
                sizes.of(integers.bounded(context, phi, 0, most)) for phi, most in zip(phis, whole.shape)
            )
            return creation.leading_part(whole, shape)
    return next_leaf()


def _rebuilt(context: Interpreter, kind: type, items: Contents, sources: Sequence[OnPath]) -> Any:
    """Make a new structure of the items, and note that it stands for each of the sources."""
    result: Any
    container: Any
    if issubclass(kind, tuple):
        result = structures.assemble(kind, items)
        container = attributes_of(result)
        if container is None:
            return result
        sources = [each for each in sources if container_of(context, each.value) is not None]
    elif kind is list:
        result = container = list(items.values())
    elif kind is dict:
        result = container = items
    else:
        result = object.__new__(kind)
        container = vars(result)
        container.update(items)
    context.heap.add(container, None)
    for source in sources:
        original = container_of(context, source.value)
        assert original is not None
        context.rebuilt.append((original, container))
    return result


def operands(context: Interpreter, layout: NumberLayout, value: Any) -> list[Operand]:
    """Convert a number to the layout in the current block, and return an operand for each of its phis."""
    if value is UNBOUND:
        value = False
    elif isinstance(value, sizes.Polynomial):
        value = integers.as_value(context, value)
    elif is_array(value):
        value = creation.unwrapped(context, creation.as_array(context, value))
    parts = numbers.parts(numbers.as_number(context, value))
    if layout.is_complex and len(parts) == 1:
        parts.append(int_scalar(0))
    return [to_kind(context, part, layout.kind).operand for part in parts]


def number_from(layout: NumberLayout, phis: Sequence[Operand]) -> Number:
    parts = [Scalar(phi, layout.kind, dtype=layout.dtype) for phi in phis]
    return Complex(*parts) if layout.is_complex else parts[0]
