"""Picks expressions out of an e-graph by their estimated error on sample points, and their cost.

Every class has one real value per point. The first pass finds it, as the value of whichever node has
the least running error there. That fixes how much each node magnifies its operands' errors, so the
second pass is a shortest-path problem, solved for many groups of points and prices of speed at once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra import conditioning
from poseidon_lab.candidates.algebra.conditioning import HOPELESS
from poseidon_lab.candidates.algebra.constants import is_power_of_two
from poseidon_lab.candidates.algebra.egraph import EGraph
from poseidon_lab.candidates.algebra.rules import Rule
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Array, Type
from poseidon_lab.targets.arrays import apply, evaluate

_MAX_DEPTH = 48
# What doubling the cost is worth, in bits: from accuracy at almost any price to speed alone.
_BITS_PER_COST = np.array([0.05, 0.5, 4.0, 1000.0], np.float32)
_ROOT_VARIANTS = 16


@dataclass(frozen=True)
class _Nodes:
    """An e-graph's nodes as arrays. Missing operands point at an extra class that is exact and free."""

    classes: Array
    children: Array
    # Where each class's nodes begin.
    starts: Array
    cost: Array
    # By node, operand and point; and by node and point.
    magnification: Array
    rounding: Array


def extract(
    graph: EGraph, columns: Mapping[str, Array], type_: Type, prices: Mapping[str, float]
) -> dict[Expr, list[Rule]]:
    """Expressions with the rules that made their nodes. `prices` are shares of the seed's cost."""
    with np.errstate(all="ignore"):
        nodes = _analyse(graph, columns, type_, prices)
        alone = _Paths(
            graph, nodes, nodes.magnification[..., None], nodes.rounding[..., None], _BITS_PER_COST[:1]
        )
        together = _Paths(
            graph, nodes, nodes.magnification[:, :, None], nodes.rounding[:, None], _BITS_PER_COST
        )
    return dict([*together.best(), *together.root_variants(), *alone.best()])


def _least(scores: Array, rows: Array, classes: Array) -> tuple[Array, Array, Array]:
    """The classes that `rows` belong to, and for each, per column, the best score and its position."""
    owners = classes[rows]
    first = np.r_[True, owners[1:] != owners[:-1]]
    starts = np.flatnonzero(first)
    least = np.minimum.reduceat(scores, starts)
    positions = np.where(scores == least[np.cumsum(first) - 1], np.arange(len(rows))[:, None], len(rows) - 1)
    return owners[starts], least, np.minimum.reduceat(positions, starts)


def _analyse(graph: EGraph, columns: Mapping[str, Array], type_: Type, prices: Mapping[str, float]) -> _Nodes:
    count, points = len(graph.nodes), len(next(iter(columns.values())))
    classes = np.array([node.eclass for node in graph.nodes])
    spare = classes[-1] + 1
    children = np.array([(*node.children, spare, spare, spare)[:3] for node in graph.nodes])
    ops = np.array([node.op for node in graph.nodes])
    values, errors = np.zeros((spare + 1, points), type_.dtype), np.full((spare + 1, points), np.inf)
    magnification, rounding = np.zeros((count, 3, points)), np.zeros((count, points))
    scaling, errors[spare] = np.zeros(spare + 1, bool), 0
    for index, node in enumerate(graph.nodes):
        if node.leaf:
            values[node.eclass] = evaluate(node.leaf, columns, type_)
            errors[node.eclass] = rounding[index] = conditioning.constant_error(node.leaf, type_)
            scaling[node.eclass] = node.op == "num" and is_power_of_two(node.leaf.value)
    scales = (scaling[children[:, 0]] & (ops == "mul")) | (
        scaling[children[:, 1]] & np.isin(ops, ["mul", "div"])
    )
    changed = np.r_[errors[:-1, 0] < np.inf, False]
    for _ in range(_MAX_DEPTH):
        rows = np.flatnonzero(changed[children].any(axis=1) & (errors[children, 0] < np.inf).all(axis=1))
        if not len(rows):
            break
        results = np.empty((len(rows), points), type_.dtype)
        for op in np.unique(ops[rows]).tolist():
            among = ops[rows] == op
            own = rows[among]
            operands = [values[children[own, j]].ravel() for j in range(len(graph.nodes[own[0]].children))]
            result = apply(op, type_, *operands)
            results[among] = result.reshape(-1, points)
            for j, factor in enumerate(conditioning.magnifications(op, operands, result, type_)):
                magnification[own, j] = factor.reshape(-1, points)
            rounding[own] = conditioning.rounding(op, results[among], type_, scales[own, None])
        error = np.fmin(rounding[rows] + (magnification[rows] * errors[children[rows]]).sum(axis=1), HOPELESS)
        owners, least, position = _least(error, rows, classes)
        # Once a value has ten good digits, a better one would not change any magnification.
        better = (least < errors[owners] / 16) & (errors[owners] * type_.format.unit_roundoff > 2.0**-10)
        values[owners] = np.where(better, np.take_along_axis(results, position, 0), values[owners])
        errors[owners] = np.where(better, least, errors[owners])
        changed[:] = False
        changed[owners] = better.any(axis=1)
    cost = np.array([prices[node.op] if node.children else 0.0 for node in graph.nodes], np.float32)
    starts = np.searchsorted(classes, np.arange(spare))
    return _Nodes(
        classes, children, starts, cost, magnification.astype(np.float32), rounding.astype(np.float32)
    )


class _Paths:
    """The best node of each class for each group. Array axes end in (group, point of the group)."""

    def __init__(
        self, graph: EGraph, nodes: _Nodes, magnification: Array, rounding: Array, weights: Array
    ) -> None:
        self.graph, classes = graph, len(nodes.starts)
        self.groups, points = max(rounding.shape[1], len(weights)), rounding.shape[2]
        errors = np.zeros((classes + 1, self.groups, points), np.float32)
        costs = np.full((classes + 1, self.groups), np.inf, np.float32)
        scores = costs.copy()
        costs[classes] = 0
        # Per round, the node that each class took in it, or -1. Its operands are those of the round
        # before, so the extracted term is finite even where the graph has cycles.
        self.history: list[Array] = []
        self.node_scores = np.full(len(nodes.classes), np.inf)
        rows = np.flatnonzero(nodes.children[:, 0] == classes)
        while len(rows) and len(self.history) < _MAX_DEPTH:
            children = nodes.children[rows]
            inherited = (magnification[rows] * errors[children]).sum(axis=1)
            error = np.fmin(rounding[rows] + inherited, np.float32(HOPELESS))
            cost = nodes.cost[rows, None] + costs[children].sum(axis=1)
            score = np.log2(1 + error).mean(axis=2) + weights * cost
            self.node_scores[rows] = score[:, 0]
            owners, least, position = _least(score, rows, nodes.classes)
            owner, group = np.nonzero(least < scores[owners] - 1e-4)
            position, owner = position[owner, group], owners[owner]
            errors[owner, group], costs[owner, group] = error[position, group], cost[position, group]
            scores[owner, group] = score[position, group]
            self.history.append(np.full((classes + 1, self.groups), -1, np.int32))
            self.history[-1][owner, group] = rows[position]
            changed = self.history[-1].max(axis=1) >= 0
            reached = costs[nodes.children, 0].max(axis=1) < np.inf
            rows = np.flatnonzero(changed[nodes.children].any(axis=1) & reached)

    def best(self) -> Iterator[tuple[Expr, list[Rule]]]:
        for group in range(self.groups):
            if any(taken[self.graph.root, group] >= 0 for taken in self.history):
                yield self._term(group, None)

    def root_variants(self) -> Iterator[tuple[Expr, list[Rule]]]:
        """The estimate is a bound and often too high, so the runners-up deserve a measurement too."""
        rows = [i for i, node in enumerate(self.graph.nodes) if node.eclass == self.graph.root]
        for row in sorted(rows, key=self.node_scores.__getitem__)[:_ROOT_VARIANTS]:
            if self.node_scores[row] < np.inf:
                yield self._term(0, row)

    def _term(self, group: int, root_row: int | None) -> tuple[Expr, list[Rule]]:
        built: dict[tuple[int, int], Expr] = {}
        rules: list[Rule] = []

        def of_class(eclass: int, before: int) -> Expr:
            when = next(t for t in reversed(range(before)) if self.history[t][eclass, group] >= 0)
            return of_node(int(self.history[when][eclass, group]), when)

        def of_node(row: int, when: int) -> Expr:
            if (row, when) not in built:
                node = self.graph.nodes[row]
                built[row, when] = node.leaf or Expr(node.op, tuple(of_class(c, when) for c in node.children))
                rules.extend([node.rule] if node.rule else [])
            return built[row, when]

        end = len(self.history)
        return (of_class(self.graph.root, end) if root_row is None else of_node(root_row, end)), rules
