"""Places the nodes of a data-flow graph in columns, so that its edges run from left to right.

The method is that of Sugiyama, Tagawa and Toda, "Methods for Visual Understanding of Hierarchical System
Structures" (1981). Each node gets a column. An edge that spans several columns gets a dummy vertex in each
column that it crosses, which keeps a lane free for it. Then the columns are swept back and forth, and each is
sorted by the mean height of its vertices' neighbours (the barycentre heuristic), so that few edges cross.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.ir.values import Value

# Each sweep goes left and then right. More sweeps cost time, and change the order less and less.
_SWEEPS = 4


@dataclass(frozen=True)
class Vertex:
    """A node in its own column, or a dummy vertex where an edge from that node crosses a later column."""

    node: Value
    column: int


@dataclass(frozen=True)
class Layout:
    # The height of each vertex's centre. Every column is centred on 0.
    heights: Mapping[Vertex, float]
    # Each edge joins two neighbouring columns.
    edges: Sequence[tuple[Vertex, Vertex]]
    # The vertices that are real nodes, as opposed to dummies.
    nodes: frozenset[Vertex]


def lay_out(
    inputs: Sequence[Value],
    operands: Mapping[Value, Sequence[Value]],
    *,
    node_height: float,
    lane_height: float,
) -> Layout:
    """Lay out the graph whose edges lead to each key of `operands` from its operands.

    The keys are in topological order, and each of the `inputs` is an operand of some key. Within a column, a node
    takes up `node_height`, and a dummy vertex takes up `lane_height`.
    """
    columns = _assign_columns(inputs, operands)
    nodes = [Vertex(node, column) for node, column in columns.items()]
    edges = _short_edges(operands, columns)
    sizes = {vertex: lane_height for edge in edges for vertex in edge}
    sizes |= dict.fromkeys(nodes, node_height)
    return Layout(_assign_heights(sizes, edges), edges, frozenset(nodes))


def _assign_columns(inputs: Sequence[Value], operands: Mapping[Value, Sequence[Value]]) -> dict[Value, int]:
    """Put each operation one column right of its rightmost operand, and each input one left of its leftmost user."""
    columns = dict.fromkeys(inputs, 0)
    for user, sources in operands.items():
        columns[user] = 1 + max((columns[source] for source in sources), default=0)
    for node in inputs:
        users = [user for user, sources in operands.items() if node in sources]
        columns[node] = min(columns[user] for user in users) - 1
    return columns


def _short_edges(
    operands: Mapping[Value, Sequence[Value]], columns: Mapping[Value, int]
) -> list[tuple[Vertex, Vertex]]:
    """Return the edges, cut at each column that they cross. The edges from one node share their dummy vertices."""
    edges: list[tuple[Vertex, Vertex]] = []
    for user, sources in operands.items():
        for source in sources:
            lane = [Vertex(source, column) for column in range(columns[source], columns[user])]
            edges += itertools.pairwise([*lane, Vertex(user, columns[user])])
    return list(dict.fromkeys(edges))


def _assign_heights(
    sizes: Mapping[Vertex, float], edges: Sequence[tuple[Vertex, Vertex]]
) -> dict[Vertex, float]:
    """Order each column by the barycentre heuristic, and return the height of each vertex's centre."""
    predecessors: dict[Vertex, list[Vertex]] = defaultdict(list)
    successors: dict[Vertex, list[Vertex]] = defaultdict(list)
    for start, end in edges:
        predecessors[end].append(start)
        successors[start].append(end)
    columns: list[list[Vertex]] = [[] for _ in range(1 + max(vertex.column for vertex in sizes))]
    for vertex in sizes:
        columns[vertex.column].append(vertex)

    heights = dict.fromkeys(sizes, 0.0)

    def reorder(column: list[Vertex], neighbours: Mapping[Vertex, list[Vertex]]) -> None:
        def barycentre(vertex: Vertex) -> float:
            # A vertex with no neighbours on this side stays where it is.
            return statistics.fmean(heights[other] for other in neighbours[vertex] or [vertex])

        column.sort(key=barycentre)
        heights.update(_stacked(column, sizes))

    for _ in range(_SWEEPS):
        for column in reversed(columns):
            reorder(column, successors)
        for column in columns:
            reorder(column, predecessors)
    return heights


def _stacked(column: Sequence[Vertex], sizes: Mapping[Vertex, float]) -> dict[Vertex, float]:
    """Return the centres of the vertices when they are stacked in this order, and the stack is centred on 0."""
    top = -sum(sizes[vertex] for vertex in column) / 2
    centres = {}
    for vertex in column:
        centres[vertex] = top + sizes[vertex] / 2
        top += sizes[vertex]
    return centres
