"""Merging the variables that reach one block along several paths.

SSA form is built directly from the structured source, without dominance frontiers: where paths meet, each variable
that differs among them gets phis. See Brandis and Mössenböck, "Single-pass generation of static single-assignment
form for structured languages" (1994).
"""

from collections.abc import Sequence
from typing import NamedTuple

from poseidon_lab.frontends.python import columns, layouts
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.layouts import ColumnLayout, Layout, Leaf
from poseidon_lab.frontends.python.promotion import to_kind
from poseidon_lab.frontends.python.values import (
    UNBOUND,
    Column,
    PyValue,
    Scalar,
    Unusable,
    Variables,
    merged_dtype,
)
from poseidon_lab.ir.values import Operand, Value

_NOT_MERGEABLE = Unusable("it is not the same kind of thing on every path that leads here")


class Edge(NamedTuple):
    """A block that still lacks its jump, and the variables at its end."""

    label: int
    variables: Variables


class Merge(NamedTuple):
    """What the phis of one variable are made from."""

    name: str
    layout: Layout
    # These are the variable's values on the incoming edges.
    values: Sequence[PyValue]
    # This gives, by the label of each incoming block, one operand for each phi.
    operands: dict[int, list[Operand]]


def join(context: Context, edges: Sequence[Edge]) -> Variables:
    """Lead one or more edges into one block, make that the current block, and return its variables."""
    builder = context.builder
    if len(edges) == 1:
        builder.current = edges[0].label
        return edges[0].variables
    merged: Variables = {}
    merges = []
    names = dict.fromkeys(name for edge in edges for name in edge.variables)
    for name in names:
        values = [edge.variables.get(name, UNBOUND) for edge in edges]
        if all(value is values[0] for value in values):
            merged[name] = values[0]
        elif (layout := layouts.common_layout(values)) is None:
            merged[name] = _NOT_MERGEABLE
        else:
            merges.append(Merge(name, layout, values, _convert_on_edges(context, edges, values, layout)))
    target = builder.new_block()
    for edge in edges:
        builder.current = edge.label
        builder.jump(target)
    builder.current = target
    for merge in merges:
        emit_phis(context, merged, merge)
    return merged


def _convert_on_edges(
    context: Context, edges: Sequence[Edge], values: Sequence[PyValue], layout: Layout
) -> dict[int, list[Operand]]:
    """Convert each value to the layout at the end of its edge's block, and return the operands by label.

    This moves the builder to each of those blocks in turn.
    """
    operands = {}
    for edge, value in zip(edges, values):
        context.builder.current = edge.label
        operands[edge.label] = phi_operands(context, edge.variables, value, layout)
    return operands


def phi_operands(context: Context, variables: Variables, value: PyValue, layout: Layout) -> list[Operand]:
    """Convert the value to the layout in the current block, and return an operand for each of the layout's phis."""
    operands = []
    for leaf, kind in layouts.leaves(value, layout):
        if leaf is UNBOUND:
            number = layouts.undefined(kind)
        else:
            number = to_kind(context, columns.element(variables, leaf), kind)
        operands.append(number.operand)
    return operands


def emit_phis(context: Context, variables: Variables, merge: Merge) -> list[Value]:
    """Emit and return the phis of one variable, and bind it in `variables` to the merged value."""
    builder = context.builder
    labels = list(merge.operands)
    phis = [builder.phi(dict(zip(labels, incoming))) for incoming in zip(*merge.operands.values())]
    # A hidden variable has a name in angle brackets, which the IR should not show.
    is_hidden = not merge.name.isidentifier()
    if not is_hidden:
        for phi in phis:
            builder.name(phi, merge.name)
    remaining = iter(phis)

    def make_leaf(leaf: Leaf, sources: list[PyValue]) -> Scalar | Column:
        phi = next(remaining)
        if isinstance(leaf, ColumnLayout):
            arrays = [source for source in sources if isinstance(source, Column)]
            return columns.new_column(
                context,
                variables,
                Scalar(phi, leaf.kind),
                is_always_array=leaf.is_always_array,
                may_alias=arrays,
            )
        origins = frozenset().union(*(source.origins for source in sources))
        return Scalar(phi, leaf, origins, dtype=merged_dtype(sources, leaf))

    variables[merge.name] = layouts.assemble(merge.layout, merge.values, make_leaf)
    return phis
