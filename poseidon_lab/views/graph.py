"""A subgraph as an SVG drawing, flowing from left to right."""

import html
import itertools
import statistics
from collections.abc import Mapping
from typing import TypeAlias

from poseidon_lab.ir.display import number_text
from poseidon_lab.ir.function import Const, Value
from poseidon_lab.ir.subgraphs import Subgraph

# A value, and a column that it stands in or passes.
Stop: TypeAlias = tuple[Value, int]
_WIDTH, _HEIGHT, _COLUMN, _ROW, _LANE = 74, 30, 108, 36, 7
# A drawing shrinks to fit its box while its text can still be read. A wider one scrolls.
_LEAST_SCALE = 0.8
_SIGNS = {"add": "+", "sub": "\u2212", "mul": "\u00d7", "div": "\u00f7"}
_LETTERS = 12


def _layout(part: Subgraph) -> tuple[dict[Stop, tuple[float, float]], list[tuple[Stop, Stop]], set[Stop]]:
    """The centre of each stop, the edges, and the stops that are nodes.

    A value that is used several columns later keeps a lane of its own through those between.
    """
    sources = {i.value: [a for a in i.args if isinstance(a, Value)] for i in part.in_program_order}
    depth = dict.fromkeys(part.inputs, 0)
    for value, own in sources.items():
        depth[value] = 1 + max((depth[arg] for arg in own), default=0)
    for value in part.inputs:
        depth[value] = min(depth[user] for user, own in sources.items() if value in own) - 1
    nodes, edges = list(depth.items()), dict[tuple[Stop, Stop], None]()
    for user, own in sources.items():
        for arg in own:
            lane = [*((arg, n) for n in range(depth[arg], depth[user])), (user, depth[user])]
            edges |= dict.fromkeys(itertools.pairwise(lane))
    heights = {stop: _LANE for edge in edges for stop in edge} | dict.fromkeys(nodes, _ROW)
    columns = [[stop for stop in heights if stop[1] == n] for n in range(max(depth.values()) + 1)]
    before, after = ({stop: list[Stop]() for stop in heights} for _ in range(2))
    for start, end in edges:
        before[end].append(start)
        after[start].append(end)
    place = dict.fromkeys(heights, 0.0)
    for neighbours, order in [(after, columns[::-1]), (before, columns)] * 4:
        for column in order:
            wanted = {stop: statistics.fmean(place[n] for n in neighbours[stop] or [stop]) for stop in column}
            column.sort(key=wanted.__getitem__)
            bottoms = list(itertools.accumulate(map(heights.__getitem__, column)))
            place |= {stop: end - (heights[stop] + bottoms[-1]) / 2 for stop, end in zip(column, bottoms)}
    top = min(place.values()) - _ROW / 2 - 2
    return (
        {stop: (6 + _WIDTH / 2 + stop[1] * _COLUMN, y - top) for stop, y in place.items()},
        [*edges],
        {*nodes},
    )


def _label(part: Subgraph, value: Value) -> str:
    if value not in part.members:
        return part.names[value]
    instr = part.function.definition[value]
    constants = [
        f"{float(number_text(a.value, a.type)):.3g}" if isinstance(a, Const) else "" for a in instr.args
    ]
    if instr.op in _SIGNS:
        return f"{constants[0]} {_SIGNS[instr.op]} {constants[1]}".strip()
    return " ".join([instr.op, *filter(None, constants)])


def draw(part: Subgraph, looks: Mapping[Value, tuple[float, str, str]]) -> str:
    """`looks` holds how much each operation stands out, its colour, and the figure that is written under it."""
    at, edges, nodes = _layout(part)
    path, focus = [], max(looks, key=looks.__getitem__)
    for start, end in edges:
        (x0, y0), (x1, y1) = at[start], at[end]
        x0, x1, through = x0 + _WIDTH / 2, x1 - _WIDTH / 2, f"h{_WIDTH}" * (end not in nodes)
        path.append(f"M{x0} {y0}C{(x0 + x1) / 2} {y0} {(x0 + x1) / 2} {y1} {x1} {y1}{through}")
    shapes = [f'<path d="{"".join(path)}" fill="none" stroke="#888" stroke-opacity="0.7"/>']
    for stop in (stop for stop in at if stop in nodes):
        value, x, y = stop[0], at[stop][0] - _WIDTH / 2, at[stop][1] - _HEIGHT / 2
        (_, colour, figure), label = looks.get(value, (0, "none", "input")), _label(part, value)
        named = value in part.members and value.id in part.function.names
        location = part.function.definition[value].location if value in part.members else None
        tip = f"{part.names[value]}: {label}, {figure}" + (f"\n{location.explain('')}" if location else "")
        box = f'x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="{4 if value in part.members else 15}"'
        top = (
            f"{part.names[value]}: {label}" if named and len(part.names[value] + label) < _LETTERS else label
        )
        lines = [(top[: _LETTERS - 1] + "\u2026" if len(top) > _LETTERS else top, 12, 1), (figure, 25, 0.7)]
        shapes.append(
            f"<g{' data-focus' * (value == focus)}><title>{html.escape(tip)}</title>"
            f'<rect {box} fill="{colour}" stroke="#888" stroke-width="{1 + 1.5 * (value in part.outputs)}"/>'
            + "".join(
                f'<text x="{x + _WIDTH / 2}" y="{y + down}" text-anchor="middle" opacity="{shade}">'
                f"{html.escape(words)}</text>"
                for words, down, shade in lines
            )
            + "</g>"
        )
    right, bottom = map(max, zip(*at.values()))
    width, height = right + _WIDTH / 2 + 6, bottom + _ROW / 2 + 2
    style = f"display:block;margin:auto;width:{width}px;max-width:100%;min-width:{width * _LEAST_SCALE:.0f}px"
    return f'<svg viewBox="0 0 {width} {height}" style="{style}" role="img">{"".join(shapes)}</svg>'
