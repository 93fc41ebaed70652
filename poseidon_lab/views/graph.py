"""A subgraph as an SVG drawing, in which values flow from left to right."""

import html
from collections.abc import Mapping
from typing import NamedTuple

from poseidon_lab.ir.display import number_text
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.views.graph_layout import Layout, Vertex, lay_out

# In pixels. A node's box holds two lines of text, each of up to _MAX_LETTERS letters.
_BOX_WIDTH = 74
_BOX_HEIGHT = 30
_MAX_LETTERS = 12
# In pixels: the distance between two columns, and the height that a node or a passing edge takes in one.
_COLUMN_PITCH = 108
_NODE_PITCH = 36
_LANE_PITCH = 7
_SIDE_MARGIN = 6
_TOP_MARGIN = 2
# A drawing shrinks to fit its box down to this scale, at which its text can still be read. A wider one scrolls.
_MIN_SCALE = 0.8
_SIGNS = {"add": "+", "sub": "\u2212", "mul": "\u00d7", "div": "\u00f7"}


class Shading(NamedTuple):
    """How an operation or a line of source is coloured. Shadings are ordered by how much they stand out."""

    emphasis: float
    colour: str
    # The quantity or format that the colour stands for, as text.
    caption: str


class _Point(NamedTuple):
    x: float
    y: float


_INPUT_SHADING = Shading(0, "none", "input")


def draw(subgraph: Subgraph, shadings: Mapping[Value, Shading]) -> str:
    """Draw the subgraph, given each operation's shading.

    The operation that stands out most gets the attribute `data-focus`, to which the workbench scrolls.
    """
    layout = _layout(subgraph)
    centres = _centres(layout)
    focus = max(shadings, key=lambda value: shadings[value])
    shapes = [_edges(layout, centres)]
    for vertex, centre in centres.items():
        if vertex in layout.nodes:
            value = vertex.node
            shading = shadings.get(value, _INPUT_SHADING)
            attributes = " data-focus" if value == focus else ""
            shapes.append(f"<g{attributes}>{_node(subgraph, value, shading, centre)}</g>")

    width = max(centre.x for centre in centres.values()) + _BOX_WIDTH / 2 + _SIDE_MARGIN
    height = max(centre.y for centre in centres.values()) + _NODE_PITCH / 2 + _TOP_MARGIN
    style = f"display:block;margin:auto;width:{width}px;max-width:100%;min-width:{width * _MIN_SCALE:.0f}px"
    return f'<svg viewBox="0 0 {width} {height}" style="{style}" role="img">{"".join(shapes)}</svg>'


def _layout(subgraph: Subgraph) -> Layout:
    """Lay out the subgraph's inputs and operations. A constant gets no node, and appears in its operation's label."""
    operands = {}
    for instr in subgraph.in_program_order:
        operands[instr.value] = [arg for arg in instr.args if isinstance(arg, Value)]
    return lay_out(subgraph.inputs, operands, node_height=_NODE_PITCH, lane_height=_LANE_PITCH)


def _centres(layout: Layout) -> dict[Vertex, _Point]:
    """Return the pixel of each vertex's centre, counted from the drawing's top left corner."""
    first_x = _SIDE_MARGIN + _BOX_WIDTH / 2
    top = min(layout.heights.values()) - _NODE_PITCH / 2 - _TOP_MARGIN
    return {
        vertex: _Point(first_x + vertex.column * _COLUMN_PITCH, height - top)
        for vertex, height in layout.heights.items()
    }


def _edges(layout: Layout, centres: Mapping[Vertex, _Point]) -> str:
    """Draw all edges as one path. Each is an S-shaped curve across the gap between two columns."""
    path = []
    for start, end in layout.edges:
        x0 = centres[start].x + _BOX_WIDTH / 2
        y0 = centres[start].y
        x1 = centres[end].x - _BOX_WIDTH / 2
        y1 = centres[end].y
        middle = (x0 + x1) / 2
        path.append(f"M{x0} {y0}C{middle} {y0} {middle} {y1} {x1} {y1}")
        if end not in layout.nodes:
            # `end` is a dummy vertex, which has no box, so the edge runs straight on through its column.
            path.append(f"h{_BOX_WIDTH}")
    return f'<path d="{"".join(path)}" fill="none" stroke="#888" stroke-opacity="0.7"/>'


def _node(subgraph: Subgraph, value: Value, shading: Shading, centre: _Point) -> str:
    """Draw a value's box, with its text and its tooltip. An input's box is round, and an output's is bold."""
    top = centre.y - _BOX_HEIGHT / 2
    is_input = value not in subgraph.members
    corner_radius = _BOX_HEIGHT // 2 if is_input else 4
    stroke_width = 2.5 if value in subgraph.outputs else 1.0
    box = (
        f'<rect x="{centre.x - _BOX_WIDTH / 2}" y="{top}" width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" '
        f'rx="{corner_radius}" fill="{shading.colour}" stroke="#888" stroke-width="{stroke_width}"/>'
    )
    tooltip = f"<title>{html.escape(_tooltip(subgraph, value, shading))}</title>"
    first_line = _centred_text(_first_line(subgraph, value), centre.x, top + 12, opacity=1)
    second_line = _centred_text(shading.caption, centre.x, top + 25, opacity=0.7)
    return tooltip + box + first_line + second_line


def _centred_text(words: str, x: float, y: float, *, opacity: float) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="middle" opacity="{opacity}">{html.escape(words)}</text>'


def _tooltip(subgraph: Subgraph, value: Value, shading: Shading) -> str:
    """Return a value's name, label and caption. For an operation, add its place in the source if that is known."""
    tooltip = f"{subgraph.names[value]}: {_label(subgraph, value)}, {shading.caption}"
    if value not in subgraph.members:
        return tooltip
    if location := subgraph.function.definition[value].location:
        tooltip += f"\n{location.explain('')}"
    return tooltip


def _first_line(subgraph: Subgraph, value: Value) -> str:
    """Return the node's label, cut to fit. The user's name for an operation goes before it if there is room."""
    line = _label(subgraph, value)
    name = subgraph.names[value]
    is_named_in_source = value in subgraph.members and value.id in subgraph.function.names
    if is_named_in_source and len(name + line) < _MAX_LETTERS:
        line = f"{name}: {line}"
    if len(line) > _MAX_LETTERS:
        line = line[: _MAX_LETTERS - 1] + "\u2026"
    return line


def _label(subgraph: Subgraph, value: Value) -> str:
    """Return an input's name, or an operation's operator with its constant operands, as in "+ 1" or "pow 3"."""
    if value not in subgraph.members:
        return subgraph.names[value]
    instr = subgraph.function.definition[value]
    constants = [_constant_text(arg) for arg in instr.args]
    if instr.op in _SIGNS:
        left, right = constants
        words = [left, _SIGNS[instr.op], right]
    else:
        words = [instr.op, *constants]
    return " ".join(word for word in words if word)


def _constant_text(operand: Operand) -> str:
    """Return a constant to three digits, and an empty string for any other operand."""
    if not isinstance(operand, Const):
        return ""
    return f"{float(number_text(operand.value, operand.type)):.3g}"
