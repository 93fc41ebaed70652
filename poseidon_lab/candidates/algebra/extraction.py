"""Picks expressions out of an e-graph by their estimated error on sample points, and their cost.

Once `node_errors` has fixed how much each node rounds and magnifies, a term's error and cost follow from those
of its operands. Finding the best term of each class is then like a shortest-path problem, and is solved by
rounds of relaxation, as in the Bellman-Ford algorithm. It is solved for several objectives at once: accuracy at
each single point, and mean accuracy at each of several prices of speed, which say how many bits of error a
saving in cost is worth.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra.conditioning import MAX_ERROR
from poseidon_lab.candidates.algebra.egraph import EGraph
from poseidon_lab.candidates.algebra.node_errors import MAX_DEPTH, NodeErrors, analyse, least_by_class
from poseidon_lab.candidates.algebra.problem import Columns
from poseidon_lab.candidates.algebra.rules import Rule
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Array, Type

# Doubling the cost is worth this many bits of error: from accuracy at almost any price to speed alone.
_BITS_PER_COST = np.array([0.05, 0.5, 4.0, 1000.0], np.float32)
# This many of the root's nodes are extracted beside the best. Each result must then be measured.
_RUNNERS_UP = 16
# A smaller gain in score may be binary32 rounding, and would keep the relaxation going for nothing.
_MIN_GAIN = 1e-4
# This stands in place of a node's index where a class kept its best term in a round.
_UNCHANGED = -1


class _Objectives(NamedTuple):
    """What to minimise: for each objective, the mean bits of error on its points plus a multiple of the cost.

    The last two axes of `condition` and `rounding` are the objective and its points. In all three arrays,
    an objective axis of length 1 is shared by every objective.
    """

    condition: Array
    rounding: Array
    bits_per_cost: Array


class _Term(NamedTuple):
    expr: Expr
    # The rules that made its nodes.
    rules: list[Rule]


def extract(
    graph: EGraph, columns: Columns, type_: Type, prices: Mapping[str, float]
) -> dict[Expr, list[Rule]]:
    """Return promising expressions for the graph's root, each with the rules that made its nodes.

    `prices` has each operator's cost, as a share of the cost of the expression that the graph grew from.
    """
    costs = np.array([prices[node.op] if node.children else 0.0 for node in graph.nodes], np.float32)
    with np.errstate(all="ignore"):
        nodes = analyse(graph, columns, type_)
        # Each point is an objective of its own, at the lowest price of speed.
        each_point = _Objectives(nodes.condition[..., None], nodes.rounding[..., None], _BITS_PER_COST[:1])
        # Each price of speed is an objective, over all the points.
        each_price = _Objectives(nodes.condition[:, :, None], nodes.rounding[:, None], _BITS_PER_COST)
        by_point = _BestTerms(graph, nodes, costs, each_point)
        by_price = _BestTerms(graph, nodes, costs, each_price)
    terms = [*by_price.winners(), *by_price.runners_up(), *by_point.winners()]
    return {term.expr: term.rules for term in terms}


class _BestTerms:
    """Finds the best term of every class under each objective."""

    def __init__(self, graph: EGraph, nodes: NodeErrors, node_costs: Array, objectives: _Objectives) -> None:
        self._graph = graph
        self._nodes = nodes
        self._node_costs = node_costs
        self._objectives = objectives
        self._objective_count = max(objectives.rounding.shape[1], len(objectives.bits_per_cost))

        # These describe the best term so far, by class and objective, and the errors also by point.
        # `nodes.absent` is an extra class that stands for a missing operand, and is exact and free.
        shape = (nodes.absent + 1, self._objective_count)
        self._errors = np.zeros((*shape, objectives.rounding.shape[2]), np.float32)
        self._scores = np.full(shape, np.inf, np.float32)
        self._costs = np.full(shape, np.inf, np.float32)
        self._costs[nodes.absent] = 0

        # For each round, this has the node that became each class's best, by objective. That node's operands
        # are the best terms of earlier rounds, so an extracted term is finite even where the graph has cycles.
        self._rounds: list[Array] = []
        # Each node's latest score under the first objective.
        self._node_scores = np.full(len(nodes.classes), np.inf)
        self._relax_until_stable()

    def _relax_until_stable(self) -> None:
        """Score the leaves, and then in each round the users of the classes that have just improved."""
        children = self._nodes.children
        is_leaf = children[:, 0] == self._nodes.absent
        pending = np.flatnonzero(is_leaf)
        while len(pending) and len(self._rounds) < MAX_DEPTH:
            new_best = self._relax(pending)
            self._rounds.append(new_best)
            changed = new_best.max(axis=1) != _UNCHANGED
            has_operands = self._costs[children, 0].max(axis=1) < np.inf
            pending = np.flatnonzero(changed[children].any(axis=1) & has_operands)

    def _relax(self, pending: Array) -> Array:
        """Score the `pending` nodes, and update each class's best term where one of those nodes beats it.

        Return the index of the new best node by class and objective, or `_UNCHANGED` where there is none.
        """
        objectives = self._objectives
        children = self._nodes.children[pending]
        inherited = (objectives.condition[pending] * self._errors[children]).sum(axis=1)
        errors = np.fmin(objectives.rounding[pending] + inherited, np.float32(MAX_ERROR))
        costs = self._node_costs[pending, None] + self._costs[children].sum(axis=1)
        scores = np.log2(1 + errors).mean(axis=2) + objectives.bits_per_cost * costs
        self._node_scores[pending] = scores[:, 0]

        best = least_by_class(scores, self._nodes.classes[pending])
        improved, objective = np.nonzero(best.scores < self._scores[best.classes] - _MIN_GAIN)
        eclass = best.classes[improved]
        row = best.rows[improved, objective]
        self._errors[eclass, objective] = errors[row, objective]
        self._costs[eclass, objective] = costs[row, objective]
        self._scores[eclass, objective] = scores[row, objective]
        new_best = np.full(self._scores.shape, _UNCHANGED, np.int32)
        new_best[eclass, objective] = pending[row]
        return new_best

    def winners(self) -> Iterator[_Term]:
        """Yield the root's best term under each objective, unless all its terms use an excluded operator."""
        root = self._graph.root
        for objective in range(self._objective_count):
            if self._scores[root, objective] < np.inf:
                builder = _TermBuilder(self._graph, [new_best[:, objective] for new_best in self._rounds])
                yield _Term(builder.of_class(root, len(self._rounds)), builder.rules)

    def runners_up(self) -> Iterator[_Term]:
        """Yield a term for each of the root's best nodes under the first objective.

        The error estimate is a bound and often too high, so these deserve a measurement too.
        """
        root_nodes = np.flatnonzero(self._nodes.classes == self._graph.root).tolist()
        root_nodes.sort(key=lambda node: self._node_scores[node])
        first_objective_rounds = [new_best[:, 0] for new_best in self._rounds]
        for node in root_nodes[:_RUNNERS_UP]:
            if self._node_scores[node] < np.inf:
                builder = _TermBuilder(self._graph, first_objective_rounds)
                yield _Term(builder.of_node(node, len(self._rounds)), builder.rules)


class _TermBuilder:
    """Builds one term from the new best nodes of each round, and collects the rules that made its nodes."""

    def __init__(self, graph: EGraph, rounds: list[Array]) -> None:
        self._graph = graph
        self._rounds = rounds
        self._built: dict[tuple[int, int], Expr] = {}
        self.rules: list[Rule] = []

    def of_class(self, eclass: int, before_round: int) -> Expr:
        """Return the best term that the class had before the given round."""
        rounds = reversed(range(before_round))
        latest = next(number for number in rounds if self._rounds[number][eclass] != _UNCHANGED)
        return self.of_node(int(self._rounds[latest][eclass]), latest)

    def of_node(self, index: int, before_round: int) -> Expr:
        """Return the node applied to the best terms that its operands had before the given round."""
        key = (index, before_round)
        if key not in self._built:
            node = self._graph.nodes[index]
            operands = tuple(self.of_class(child, before_round) for child in node.children)
            self._built[key] = node.leaf or Expr(node.op, operands)
            if node.rule:
                self.rules.append(node.rule)
        return self._built[key]
