"""What is known of each node of a subgraph's expressions: its range, and how much its errors matter.

A span is a closed interval of values. A point needs a node unless the node lies only in branches that the point
does not take.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from poseidon_lab.candidates.fitting.spans import Span, hull, image, intersection, widened
from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, partial_derivative, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import evaluate

# A fit for the range that interval arithmetic proves needs no test of its operand, but more terms. So that
# range is used unless it is this many times wider than the one observed.
_MAX_OVERESTIMATE = 3
# Otherwise the observed range gets this share of its width at each end, so that few inputs fail the test.
_OBSERVED_MARGIN = 1 / 4
# A method's error is measured against exact values at this many of a node's operands.
_KEPT_OPERANDS = 256


class NodeStatistics:
    """The ranges and error amplifications of the nodes of `roots`, which has an expression for each of the `sites`.

    `box` has the range of each input.
    """

    def __init__(self, sites: Sequence[Site], roots: Sequence[Expr], box: Mapping[str, Span]) -> None:
        nodes = walk(*roots)
        # These are the spans that follow from the inputs' ranges, by interval arithmetic.
        self.proved: dict[Expr, Span] = {}
        # These are some values of a node's operands, from points that needed it. Other nodes are absent.
        self.operands: dict[Expr, list[Array]] = {}
        # This is the relative error of the kernel's results per unit of relative error in a node.
        self.amplification = dict.fromkeys(nodes, 0.0)
        self._observed: dict[Expr, Span] = {}
        with np.errstate(all="ignore"):
            for node in nodes:
                self.proved[node] = self._proved_span(node, box)
            for site, root in zip(sites, roots):
                self._observe(site, root)

    def span(self, node: Expr) -> Span:
        """Return the range of a node's values that a fit should cover.

        That is the proved span, unless it is far wider than the observed one, which is then used with a margin.
        """
        proved = self.proved[node]
        if not node.args or node not in self._observed:
            return proved
        observed = self._observed[node]
        if proved[1] - proved[0] <= _MAX_OVERESTIMATE * (observed[1] - observed[0]):
            return proved
        return intersection(widened(observed, _OBSERVED_MARGIN), proved)

    def _proved_span(self, node: Expr, box: Mapping[str, Span]) -> Span:
        """Return the span that a node's values cannot leave, given those of its operands."""
        if node.op == "var":
            return box[node.value]
        if node.args:
            return image(node, [self.proved[arg] for arg in node.args])
        value = float(evaluate(node, {}, F64)[0])
        return value, value

    def _observe(self, site: Site, root: Expr) -> None:
        """Update the amplification, observed span and operands of each node of `root` from one site's points.

        The amplifications come from the adjoints of reverse-mode differentiation.
        """
        values = _Values(site)
        conditions = path_conditions(root)
        adjoints = {root: site.weights}
        for node in reversed(walk(root)):
            if node.op in CONDITIONS:
                # No derivative passes through a condition. So a tested value without an adjoint yet gets the
                # adjoint that makes its amplification 1.
                for arg in node.args:
                    if arg.op not in CONDITIONS and arg not in adjoints:
                        adjoints[arg] = 1 / values.of(arg) / site.visits
                continue
            is_needed = np.isfinite(values.of(node))
            if condition := conditions[node]:
                is_needed &= values.of(condition)
            adjoint = adjoints.get(node, 0.0)
            effect = np.nan_to_num(np.abs(adjoint * values.of(node)), posinf=0)
            self.amplification[node] += site.visits * float(np.mean(np.where(is_needed, effect, 0)))
            self._record_values(node, values, is_needed)
            for arg, slope in values.slopes(node):
                adjoints[arg] = adjoints.get(arg, 0.0) + np.where(is_needed, adjoint * slope, 0)

    def _record_values(self, node: Expr, values: "_Values", is_needed: Array) -> None:
        """Widen a node's observed span by its values where it is needed, and keep some operands if none are kept."""
        needed = values.of(node)[is_needed]
        if not len(needed):
            return
        earlier = self._observed.get(node, (math.inf, -math.inf))
        self._observed[node] = hull(earlier, (float(needed.min()), float(needed.max())))
        if node not in self.operands:
            self.operands[node] = [values.of(arg)[is_needed][:_KEPT_OPERANDS] for arg in node.args]


class _Values:
    """The binary64 values of expressions at one site's points."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[Expr, Array] = {}

    def of(self, expr: Expr) -> Array:
        return np.broadcast_to(evaluate(expr, self._site.columns, F64, self._known), self._site.exact.shape)

    def slopes(self, node: Expr) -> list[tuple[Expr, Array]]:
        """Return the operands that a node varies with, each with the node's derivative by it."""
        if node.op == "if":
            condition, if_true, if_false = node.args
            return [(if_true, self.of(condition)), (if_false, ~self.of(condition))]
        if node.op not in OPERATORS:
            return []
        return [
            (arg, self.of(partial_derivative(node.op, position, node.args, node)))
            for position, arg in enumerate(node.args)
            if arg.op != "num"
        ]


def path_conditions(root: Expr) -> dict[Expr, Expr | None]:
    """Return the condition under which the `if`s of `root` need each node, or None if they always do."""
    conditions: dict[Expr, Expr | None] = {root: None}
    for node in reversed(walk(root)):
        for position, arg in enumerate(node.args):
            condition = conditions[node]
            is_arm = node.op == "if" and position > 0
            if is_arm:
                test = node.args[0] if position == 1 else call("not", node.args[0])
                condition = call("and", condition, test) if condition else test
            conditions[arg] = _either(conditions[arg], condition) if arg in conditions else condition
    return conditions


def _either(a: Expr | None, b: Expr | None) -> Expr | None:
    """Return the condition that `a` or `b` holds, where None always holds."""
    if a is None or b is None:
        return None
    return a if a is b else call("or", a, b)
