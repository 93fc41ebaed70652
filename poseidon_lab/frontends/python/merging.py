"""Joining the values that reach one point along several paths."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from poseidon_lab.frontends.python import columns
from poseidon_lab.frontends.python.arithmetic import merged_dtype, merged_kind, to_kind
from poseidon_lab.frontends.python.values import (
    UNBOUND,
    ArrayRef,
    Column,
    Context,
    Kind,
    ListValue,
    Scalar,
    Unusable,
    Variables,
    like,
    placeholder,
)
from poseidon_lab.ir.function import Operand, Value

# A block that still lacks its jump, and the variables at its end.
Edge: TypeAlias = tuple[int, Variables]
# What a variable's phis look like: a Kind, a MergedColumn, SAME, or a tuple of layouts.
Layout: TypeAlias = Any

# The layout of an array that is the same one on every path, and so needs no phi.
SAME = "same"
_DIFFERENT = Unusable("it is not the same kind of thing on every path that leads here")


@dataclass(frozen=True)
class MergedColumn:
    kind: Kind
    always: bool


def layout(values: Sequence[Any]) -> Layout | None:
    """The layout that holds each of `values`, or None if phis cannot merge them."""
    bound = [value for value in values if value is not UNBOUND]
    if not bound:
        return None
    if isinstance(values[0], ArrayRef | Column) and all(value == values[0] for value in values):
        return SAME
    if all(isinstance(value, Scalar) for value in bound):
        return merged_kind(bound)
    if all(isinstance(value, Scalar | Column) for value in bound):
        kind = merged_kind([v if isinstance(v, Scalar) else _stand_in(v.kind) for v in bound])
        return MergedColumn(kind, all(isinstance(value, Column) and value.always for value in bound))
    if all(isinstance(value, tuple) and len(value) == len(bound[0]) for value in bound):
        parts = tuple(layout(_parts(values, position)) for position in range(len(bound[0])))
        return None if any(part is None for part in parts) else parts
    return None


def _stand_in(kind: Kind) -> Scalar:
    return Scalar(placeholder(kind), kind)


def _parts(values: Sequence[Any], position: int) -> list[Any]:
    return [value if value is UNBOUND else value[position] for value in values]


def _leaves(value: Any, shape: Layout) -> Iterator[tuple[Any, Kind]]:
    if isinstance(shape, tuple):
        for position, part in enumerate(shape):
            yield from _leaves(value if value is UNBOUND else value[position], part)
    elif shape is not SAME:
        yield value, shape if isinstance(shape, Kind) else shape.kind


def operands(context: Context, variables: Variables, value: Any, shape: Layout) -> list[Operand]:
    """`value` converted to the layout. What a path left unassigned is NaN, or 0 for an integer."""
    return [
        placeholder(kind)
        if leaf is UNBOUND
        else to_kind(context, columns.element(variables, leaf), kind).operand
        for leaf, kind in _leaves(value, shape)
    ]


def _rebuild(shape: Layout, sources: Sequence[Any], leaf: Callable[[Layout, list[Any]], Any]) -> Any:
    if isinstance(shape, tuple):
        return like(sources, [_rebuild(part, _parts(sources, i), leaf) for i, part in enumerate(shape)])
    if shape is SAME:
        return sources[0]
    return leaf(shape, [source for source in sources if source is not UNBOUND])


def assumed(shape: Layout, start: Any) -> Any:
    """A value of the layout, for a loop's variable that begins as `start`."""

    def leaf(own: Layout, _: list[Any]) -> Scalar | Column:
        return _stand_in(own) if isinstance(own, Kind) else Column(0, own.kind, own.always, frozenset())

    return _rebuild(shape, [start], leaf)


def make_phis(
    context: Context,
    variables: Variables,
    name: str,
    shape: Layout,
    incoming: dict[int, list[Operand]],
    sources: Sequence[Any],
) -> list[Value]:
    """Bind `name` in `variables` to the merged value."""
    phis = [context.builder.phi(dict(zip(incoming, column))) for column in zip(*incoming.values())]
    for phi in phis:
        if name.isidentifier():
            context.builder.name(phi, name)
    unused = iter(phis)

    def leaf(own: Layout, bound: list[Any]) -> Scalar | Column:
        if isinstance(own, MergedColumn):
            arrays = [source for source in bound if isinstance(source, Column)]
            return columns.new_column(context, variables, Scalar(next(unused), own.kind), own.always, arrays)
        origins = frozenset().union(*(source.origins for source in bound))
        return Scalar(next(unused), own, origins, dtype=merged_dtype(bound, own))

    variables[name] = _rebuild(shape, sources, leaf)
    return phis


def carry_aliases(context: Context, header: Any, end: Any, first_column: int) -> None:
    """What a variable refers to at the `end` of a loop's pass, it may refer to at the loop's `header`."""
    if isinstance(header, Column) and isinstance(end, Column) and header != end:
        columns.carry(context, header, end, first_column)
    if isinstance(header, ListValue) and isinstance(end, ListValue):
        header.origins.update(end.origins)
    if isinstance(header, tuple) and isinstance(end, tuple):
        for before, after in zip(header, end):
            carry_aliases(context, before, after, first_column)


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
            for (label, variables), value in zip(edges, values):
                builder.current = label
                incoming[label] = operands(context, variables, value, shape)
            pending.append((name, shape, incoming, values))
    target = builder.new_block()
    for builder.current, _ in edges:
        builder.jump(target)
    builder.current = target
    for name, shape, incoming, values in pending:
        make_phis(context, merged, name, shape, incoming, values)
    return merged
