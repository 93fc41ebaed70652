"""Running error analysis of a whole e-graph: how much each node rounds, and magnifies its operands' errors.

A node's condition numbers depend on its operands' values. Every class has one real value at each point, and
the best estimate of it is the value of whichever node has the least running error there. So values are
propagated from the leaves, and improved as better nodes are reached, until nothing changes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra import conditioning
from poseidon_lab.candidates.algebra.conditioning import MAX_ERROR
from poseidon_lab.candidates.algebra.constants import is_power_of_two
from poseidon_lab.candidates.algebra.egraph import EGraph
from poseidon_lab.candidates.algebra.problem import Columns, length
from poseidon_lab.ir.types import Array, Type
from poseidon_lab.targets.arrays import apply, evaluate

# A pass over the graph goes one level up, so this is the depth of the deepest term that is considered.
MAX_DEPTH = 48
_MAX_ARITY = 3
# A class takes a new value only if that has this many times less error, so that the iteration ends soon.
_IMPROVEMENT = 16
# Once a value has ten good bits, a better one would not change any condition number.
_GOOD_ENOUGH = 2.0**-10


@dataclass(frozen=True)
class NodeErrors:
    """An e-graph's nodes as arrays, whose first axis is the node."""

    classes: Array
    # Each node has three children. A missing one is the class `absent`, which is exact and free.
    children: Array
    # The axes are node, operand and point.
    condition: Array
    # The axes are node and point.
    rounding: Array

    @property
    def absent(self) -> int:
        """The number of the extra class, which follows the real ones."""
        return int(self.classes[-1]) + 1


class ClassMinima(NamedTuple):
    """For each of some classes, and each column of scores, the least score of a node and that node's row."""

    classes: Array
    scores: Array
    rows: Array


def least_by_class(scores: Array, classes: Array) -> ClassMinima:
    """Return the least score of each class in each column of `scores`, and the row that has it.

    `scores` has a row for each node. `classes` has the class of each row, and is sorted.
    """
    begins_class = np.r_[True, classes[1:] != classes[:-1]]
    starts = np.flatnonzero(begins_class)
    least = np.minimum.reduceat(scores, starts)
    # NumPy has no argmin by segments, so this takes the least index among the rows that reach the minimum.
    is_least = scores == least[np.cumsum(begins_class) - 1]
    indices = np.where(is_least, np.arange(len(classes))[:, None], len(classes) - 1)
    return ClassMinima(classes[starts], least, np.minimum.reduceat(indices, starts))


def analyse(graph: EGraph, columns: Columns, type_: Type) -> NodeErrors:
    """Return each node's rounding error and condition numbers at the points, when computing in `type_`."""
    return _Analysis(graph, columns, type_).run()


class _Analysis:
    """The state of `analyse`: the best known value and error of each class, and what follows for each node."""

    def __init__(self, graph: EGraph, columns: Columns, type_: Type) -> None:
        self._graph = graph
        self._type = type_
        self._points = length(columns)
        # Nodes are sorted by class, so this is the first unused number. It stands for a missing operand.
        absent = graph.nodes[-1].eclass + 1
        padding = (absent,) * _MAX_ARITY

        # These arrays are by node.
        self._ops = np.array([node.op for node in graph.nodes])
        self._classes = np.array([node.eclass for node in graph.nodes])
        self._children = np.array([(node.children + padding)[:_MAX_ARITY] for node in graph.nodes])
        self._is_scaling = self._exact_scalings(absent + 1)
        self._condition = np.zeros((len(graph.nodes), _MAX_ARITY, self._points))
        self._rounding = np.zeros((len(graph.nodes), self._points))

        # These are by class and point. Errors are relative, in unit roundoffs, and infinite while a class has no value.
        self._values = np.zeros((absent + 1, self._points), type_.dtype)
        self._errors = np.full((absent + 1, self._points), np.inf)
        self._errors[absent] = 0
        for index, node in enumerate(graph.nodes):
            if node.leaf:
                self._rounding[index] = conditioning.leaf_error(node.leaf, type_)
                self._values[node.eclass] = evaluate(node.leaf, columns, type_)
                self._errors[node.eclass] = self._rounding[index]

    def _exact_scalings(self, class_count: int) -> Array:
        """Return a mask of the nodes that multiply or divide by a power of two."""
        is_power = np.zeros(class_count, bool)
        for node in self._graph.nodes:
            if node.leaf:
                is_power[node.eclass] = node.op == "num" and is_power_of_two(node.leaf.value)
        by_first = is_power[self._children[:, 0]] & (self._ops == "mul")
        by_second = is_power[self._children[:, 1]] & np.isin(self._ops, ["mul", "div"])
        return by_first | by_second

    def run(self) -> NodeErrors:
        """Evaluate the users of each class whose value has changed, until none changes, and return the analysis."""
        # At first the classes of the leaves count as changed. The absent class never does.
        changed = np.r_[self._errors[:-1, 0] < np.inf, False]
        for _ in range(MAX_DEPTH):
            has_operands = (self._errors[self._children, 0] < np.inf).all(axis=1)
            nodes = np.flatnonzero(changed[self._children].any(axis=1) & has_operands)
            if not len(nodes):
                break
            changed = self._improve_classes(nodes, self._evaluate(nodes))
        condition = self._condition.astype(np.float32)
        return NodeErrors(self._classes, self._children, condition, self._rounding.astype(np.float32))

    def _evaluate(self, nodes: Array) -> Array:
        """Return the values of the `nodes`, and record their condition numbers and rounding errors."""
        results = np.empty((len(nodes), self._points), self._type.dtype)
        for op in np.unique(self._ops[nodes]).tolist():
            has_op = self._ops[nodes] == op
            batch = nodes[has_op]
            arity = len(self._graph.nodes[batch[0]].children)
            operands = [self._values[self._children[batch, position]].ravel() for position in range(arity)]
            result = apply(op, self._type, *operands)
            results[has_op] = result.reshape(-1, self._points)
            conditions = conditioning.condition_numbers(op, operands, result, self._type)
            for position, condition in enumerate(conditions):
                self._condition[batch, position] = condition.reshape(-1, self._points)
            self._rounding[batch] = conditioning.rounding_error(
                op, results[has_op], self._type, is_scaling=self._is_scaling[batch, None]
            )
        return results

    def _improve_classes(self, nodes: Array, results: Array) -> Array:
        """Update each class's value and error from its best node, and return a mask of the classes that changed.

        `results` has the values of the `nodes`. A class changes only at points where its value is still inaccurate,
        and the node's is clearly better.
        """
        inherited = (self._condition[nodes] * self._errors[self._children[nodes]]).sum(axis=1)
        best = least_by_class(np.fmin(self._rounding[nodes] + inherited, MAX_ERROR), self._classes[nodes])
        old_errors = self._errors[best.classes]
        is_inaccurate = old_errors * self._type.format.unit_roundoff > _GOOD_ENOUGH
        improves = is_inaccurate & (best.scores < old_errors / _IMPROVEMENT)
        new_values = np.take_along_axis(results, best.rows, axis=0)
        self._values[best.classes] = np.where(improves, new_values, self._values[best.classes])
        self._errors[best.classes] = np.where(improves, best.scores, old_errors)
        changed = np.zeros(len(self._errors), bool)
        changed[best.classes] = improves.any(axis=1)
        return changed
