"""The phis at the head of a run-time loop.

The phis have to be emitted before the body, but only the body shows their types: after `total = 0`, a loop may add
floats to it. So a pass assumes the layouts that earlier passes have learned, and checks them at the end of the
body. If a variable has outgrown its layout, lowering starts again with a wider one.

A variable's "layout" says which phis it needs, and of which kinds. See `layouts`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.frontends.python import columns, merging
from poseidon_lab.frontends.python.context import Context, Restart
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.layouts import Layout, common_layout, representative
from poseidon_lab.frontends.python.merging import Edge, Merge
from poseidon_lab.frontends.python.values import UNBOUND, Column, ListValue, PyValue, Unusable, Variables
from poseidon_lab.ir.values import Location, Value

_EXTENDED_IN_LOOP = Unusable("its list is extended under another name inside a loop")


@dataclass(frozen=True)
class LoopHeader:
    """The head of a loop whose phis still lack their operands from the back edge."""

    label: int
    location: Location | None
    # These are the variables that the loop assigns, with their values before it.
    initial: Variables
    # These are the layouts of those variables. The dict is the one that later passes will get.
    learned_layouts: dict[str, Layout]
    merges: list[Merge]
    phis: dict[str, list[Value]]
    # These are all the variables at the start of an iteration.
    variables: Variables
    # The columns from this number on are made in the loop.
    first_column: int


def open_header(frame: Frame, assigned: Sequence[str]) -> LoopHeader:
    """Jump to a new block, and emit phis there for the variables that the loop assigns."""
    context = frame.context
    builder = frame.builder
    initial = {name: _initial_value(frame, name) for name in assigned}
    learned_layouts = context.next_loop_layouts()
    _widen_to_hold(learned_layouts, initial)
    # Any column may be updated in the loop. The phis of a column that is not updated are later removed as trivial.
    elements = columns.elements(frame.variables)
    layouts = learned_layouts | {name: element.kind for name, element in elements.items()}
    starts = initial | elements
    merges = []
    for name, layout in layouts.items():
        operands = merging.phi_operands(context, frame.variables, starts[name], layout)
        merges.append(Merge(name, layout, [starts[name]], {builder.current: operands}))
    label = builder.new_block()
    builder.jump(label)
    builder.current = label
    first_column = context.columns.next_number
    phis = {merge.name: merging.emit_phis(context, frame.variables, merge) for merge in merges}
    return LoopHeader(
        label=label,
        location=builder.location,
        initial=initial,
        learned_layouts=learned_layouts,
        merges=merges,
        phis=phis,
        variables=dict(frame.variables),
        first_column=first_column,
    )


def _initial_value(frame: Frame, name: str) -> PyValue:
    """Return a variable's value before a loop, or UNBOUND if it is not assigned or is unusable."""
    value = frame.variables.get(name, UNBOUND)
    return UNBOUND if isinstance(value, Unusable) else value


def _widen_to_hold(layouts: dict[str, Layout], initial: Variables) -> None:
    """Widen `layouts` in place to hold the initial values, which may be wider than in an earlier pass."""
    for name, value in initial.items():
        values = [value]
        if name in layouts:
            values.append(representative(layouts[name], value))
        layout = common_layout(values)
        if layout is not None:
            layouts[name] = layout


def close_loop(frame: Frame, header: LoopHeader) -> None:
    """Emit the back edge from the end of the body, and give the header's phis their operands from it."""
    context = frame.context
    builder = frame.builder
    builder.location = header.location
    _restart_if_layouts_widen(frame, header)
    for merge in header.merges:
        at_end = frame.variables[merge.name]
        _carry_aliases(context, header.variables[merge.name], at_end, header.first_column)
        operands = merging.phi_operands(context, frame.variables, at_end, merge.layout)
        for phi, operand in zip(header.phis[merge.name], operands):
            builder.extend_phi(header.label, phi, operand)
    builder.jump(header.label)


def _restart_if_layouts_widen(frame: Frame, header: LoopHeader) -> None:
    """Start again with wider phis if the loop's variables, at the end of its body, no longer fit their layouts.

    A variable that no layout can hold, such as one that is rebound to another array, is refused.
    """
    layouts = header.learned_layouts
    assumed = dict(layouts)
    for name, start in header.initial.items():
        end = frame.variables.get(name, UNBOUND)
        at_header = representative(assumed[name], start) if name in assumed else start
        layout = common_layout([start, at_header, end])
        is_rebound = start is not UNBOUND and end is not start
        if layout is not None:
            layouts[name] = layout
        elif name in assumed or is_rebound:
            frame.context.fail(f"{name} is rebound to another array or kind of value inside this loop")
    if layouts != assumed:
        raise Restart


def _carry_aliases(context: Context, at_header: PyValue, at_end: PyValue, first_column: int) -> None:
    """Record that a variable may refer, at the header, to any array or list that it refers to at the body's end."""
    if isinstance(at_header, Column) and isinstance(at_end, Column) and at_header != at_end:
        columns.carry_aliases(context, at_header, at_end, first_column)
    if isinstance(at_header, ListValue) and isinstance(at_end, ListValue):
        at_header.origins.update(at_end.origins)
    if isinstance(at_header, tuple) and isinstance(at_end, tuple):
        for header_item, end_item in zip(at_header, at_end):
            _carry_aliases(context, header_item, end_item, first_column)


def invalidate_extended_lists(header: LoopHeader, at_end: Variables, exit_edge: Edge) -> None:
    """Make unusable, on the loop's exit edge, each list that the body has extended under another name.

    The loop does not assign such a variable, so it has no phis that could carry the change.
    """
    for name, value in header.variables.items():
        if name not in header.initial and isinstance(value, tuple) and at_end.get(name) is not value:
            exit_edge.variables[name] = _EXTENDED_IN_LOOP
