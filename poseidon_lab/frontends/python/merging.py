"""Joining the values that reach one point along several paths."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from poseidon_lab.frontends.python.arithmetic import merged_kind
from poseidon_lab.frontends.python.values import UNBOUND, Context, Kind, Scalar, Unusable, placeholder
from poseidon_lab.ir.function import Operand, Value

Variables: TypeAlias = dict[str, Any]
# A block that still lacks its jump, and the variables at its end.
Edge: TypeAlias = tuple[int, Variables]
# A Kind, or a tuple of layouts: what a variable's phis look like.
Layout: TypeAlias = Any

_DIFFERENT = Unusable("it is not the same kind of thing on every path that leads here")


def layout(values: Sequence[Any]) -> Layout | None:
    """The layout that holds each of `values`, or None if phis cannot merge them."""
    bound = [value for value in values if value is not UNBOUND]
    if bound and all(isinstance(value, Scalar) for value in bound):
        return merged_kind(bound)
    if bound and all(isinstance(value, tuple) and len(value) == len(bound[0]) for value in bound):
        parts = tuple(layout(column) for column in zip(*bound))
        return None if any(part is None for part in parts) else parts
    return None


def leaves(value: Any, shape: Layout) -> Iterator[tuple[Any, Kind]]:
    if isinstance(shape, Kind):
        yield value, shape
    else:
        for position, part in enumerate(shape):
            yield from leaves(value if value is UNBOUND else value[position], part)


def operands(context: Context, value: Any, shape: Layout) -> list[Operand]:
    """`value` converted to the layout. What a path left unassigned is NaN, or 0 for an integer."""
    return [
        placeholder(kind) if leaf is UNBOUND else context.builder.cast(leaf.operand, kind.type)
        for leaf, kind in leaves(value, shape)
    ]


def rebuild(shape: Layout, leaf: Callable[[Kind], Scalar]) -> Any:
    return leaf(shape) if isinstance(shape, Kind) else tuple(rebuild(part, leaf) for part in shape)


def make_phis(
    context: Context, name: str, shape: Layout, incoming: dict[int, list[Operand]], sources: Sequence[Any]
) -> tuple[Any, list[Value]]:
    phis = [context.builder.phi(dict(zip(incoming, column))) for column in zip(*incoming.values())]
    origins = [
        frozenset().union(*(leaf.origins for leaf, _ in column if leaf is not UNBOUND))
        for column in zip(*(leaves(source, shape) for source in sources))
    ]
    for phi in phis:
        if name.isidentifier():
            context.builder.name(phi, name)
    parts = iter(zip(phis, origins))

    def leaf(kind: Kind) -> Scalar:
        phi, origin = next(parts)
        return Scalar(phi, kind, origin)

    return rebuild(shape, leaf), phis


def join(context: Context, edges: Sequence[Edge]) -> Variables | None:
    """Lead `edges` into one block and make it current. Returns its variables, or None if no path arrives."""
    builder = context.builder
    if len(edges) < 2:
        builder.current, only = edges[0] if edges else (builder.current, None)
        return only
    merged: Variables = {}
    pending = []
    for name in dict.fromkeys(name for _, variables in edges for name in variables):
        values = [variables.get(name, UNBOUND) for _, variables in edges]
        shape = layout(values)
        if all(value is values[0] for value in values):
            merged[name] = values[0]
        elif shape is None:
            merged[name] = _DIFFERENT
        else:
            incoming = {}
            for (builder.current, _), value in zip(edges, values):
                incoming[builder.current] = operands(context, value, shape)
            pending.append((name, shape, incoming, values))
    target = builder.new_block()
    for builder.current, _ in edges:
        builder.jump(target)
    builder.current = target
    for name, shape, incoming, values in pending:
        merged[name], _ = make_phis(context, name, shape, incoming, values)
    return merged
